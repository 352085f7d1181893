"""A FastAPI service at about 60% load, with a cache of 2,000,000 objects and slow work in libraries.

Another process sends requests in an open loop. Nearly all are HIGH lookups, each of which replaces the 10
oldest of the cache's 100,000 entries, which are cycles. Of every 500, one is an export, a plain `def` that
calls markdown-it-py, and one a reindex, which gives networkx to the loop's executor. Each takes about 75 ms.
By hand, both go to a process pool behind a gate, and the heap is frozen after start-up. The load is the
server's own processor time, and plain asyncio's is what the rate was chosen by.
"""

import asyncio
import contextlib
import itertools
import multiprocessing
import sys
import time
from collections import OrderedDict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import (
    Benchmark,
    Metric,
    Sample,
    Side,
    Target,
    libraries,
    ratio,
    run_script,
    shop,
    sized,
)
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.serving import latency, serve
from kerosene_async import asgi

ENTRIES = sized(100_000, quick=100)
SECONDS = sized(20.0, quick=0.1)
RATE = 700
CALLS = sized(3, quick=1)  # of a library, for an export or a reindex
LOOKUP, EXPORT, REINDEX = "/high/lookup", "/low/export", "/low/reindex"
PATHS = [EXPORT, *[LOOKUP] * 249, REINDEX, *[LOOKUP] * 249]
OURS, PLAIN, BY_HAND = "kerosene", "plain asyncio", "by hand"


class Entry:
    def __init__(self) -> None:
        self.fields = [[self] for _ in range(18)]


def create_app(processes: ProcessPoolExecutor | None) -> Any:
    from fastapi import FastAPI
    from fastapi.responses import PlainTextResponse

    keys = itertools.count()
    cache: OrderedDict[int, Entry] = OrderedDict()

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> Any:
        cache.update((next(keys), Entry()) for _ in range(ENTRIES))
        yield

    app = FastAPI(lifespan=lifespan)

    @app.get(LOOKUP)
    async def lookup() -> PlainTextResponse:
        for _ in range(10):
            cache.popitem(last=False)
            cache[next(keys)] = Entry()
        return PlainTextResponse(f"{LOOKUP}\n")

    @app.get(EXPORT)
    def export() -> PlainTextResponse:
        if processes is None:
            libraries.calls(1, CALLS)
        else:
            processes.submit(libraries.calls, 1, CALLS).result()
        return PlainTextResponse(f"{EXPORT}\n")

    @app.get(REINDEX)
    async def reindex() -> PlainTextResponse:
        await asyncio.get_running_loop().run_in_executor(processes, libraries.calls, 0, CALLS)
        return PlainTextResponse(f"{REINDEX}\n")

    return app


async def measure(who: str, are_new: bool) -> Sample:
    with contextlib.ExitStack() as stack:
        processes = None
        libraries.call(0)
        if who == BY_HAND:
            processes = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            processes.submit(libraries.call, 0).result()
        app = create_app(processes)
        if who == OURS:
            app.add_middleware(asgi.PriorityMiddleware, choose=shop.choose)
        elif who == BY_HAND:
            app.add_middleware(shop.Gate, at_once=4)
        began: list[float] = []
        answers = await serve(
            app,
            PATHS,
            seconds=SECONDS,
            rate=RATE,
            connections=sized(256, quick=4),
            is_framework=True,
            freezes=who == BY_HAND,
            are_new=are_new,
            on_start=lambda: began.append(time.process_time()),
        )
        load = (time.process_time() - began[0]) / SECONDS * 100
    high = [each for each in answers if each.path == LOOKUP]
    done = [
        each for each in answers if each.path != LOOKUP and each.status == 200 and each.ended <= SECONDS + 1
    ]
    values = {
        "HIGH p50": latency(high, 50),
        "HIGH p99": latency(high, 99),
        "HIGH p99.9": latency(high, 99.9),
        "HIGH refused": shop.per_cent(high, 503),
        "exports and reindexes": len(done),
        "load": load,
        "resident": (ka.memory.snapshot().resident or 0) / 2**20,
    }
    return Sample(values, f"{len(answers)} requests answered")


BENCHMARK = Benchmark(
    "A whole service: a large cache, exports and reindexing",
    [
        *(Metric(f"HIGH {rank}", "ms") for rank in ("p50", "p99", "p99.9")),
        Metric("HIGH refused", "%"),
        Metric("exports and reindexes", "done", "higher"),
        Metric("load", "%", "neither"),
        Metric("resident", "MiB"),
    ],
    [
        Side(
            f"{who}, {kind}",
            on_uvloop(measure, who, are_new),
            "ours" if who == OURS else "peer",
            shop.NEEDS + libraries.NEEDS,
            note="its pool's memory is not counted" if who == BY_HAND else "",
        )
        for kind, are_new in shop.CONNECTIONS.items()
        for who in (OURS, PLAIN, BY_HAND)
    ],
    [
        Target(
            f"{kind}: {metric}, {above} against {below}",
            ratio(f"{above}, {kind}", f"{below}, {kind}", metric),
            "at least",
            goal,
        )
        for kind in shop.CONNECTIONS
        for metric, above, below, goal in (
            ("HIGH p99", PLAIN, OURS, 10),
            ("HIGH p99.9", BY_HAND, OURS, 2),
            ("exports and reindexes", OURS, BY_HAND, 1),
        )
    ],
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
