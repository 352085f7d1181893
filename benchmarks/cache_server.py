"""An aiohttp server with a cache of 2,000,000 objects in cycles, which its requests replace.

The cache is an OrderedDict of 100,000 entries. Each request replaces the 10 oldest, and another process sends
1,000 a second for 15 seconds over loopback, so the cache turns over one and a half times.
"""

import asyncio
import itertools
import json
import sys
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import (
    Benchmark,
    Metric,
    Sample,
    Side,
    Target,
    client,
    percentile,
    ratio,
    run_script,
    sized,
)
from benchmarks._harness.collecting import freeze_what_is_live
from benchmarks._harness.hosts import in_scheduler, on_uvloop

ENTRIES = sized(100_000, quick=100)
REQUESTS = sized(15_000, quick=20)
RATE = 1000
CONNECTIONS = sized(64, quick=4)


class Entry:
    def __init__(self) -> None:
        self.fields = [[self] for _ in range(18)]


async def serve(after_start_up: Callable[[], object]) -> Sample:
    from aiohttp import web

    async def warm(request: web.Request) -> web.Response:
        return web.Response(text=request.path)

    async def timed(request: web.Request) -> web.Response:
        for _ in range(10):
            cache.popitem(last=False)
            cache[next(keys)] = Entry()
        return web.Response(text=request.path)

    keys = itertools.count()
    cache: OrderedDict[int, Entry] = OrderedDict()
    while len(cache) < ENTRIES:
        cache.update((next(keys), Entry()) for _ in range(100))
        await asyncio.sleep(0)
    app = web.Application()
    app.add_routes([web.get("/warm", warm), web.get("/timed/{number}", timed)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    after_start_up()
    arguments = map(str, (runner.addresses[0][1], REQUESTS, RATE, CONNECTIONS))
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-I", client.__file__, *arguments, stdout=asyncio.subprocess.PIPE
    )
    latencies = json.loads((await process.communicate())[0])
    await runner.cleanup()
    values = {
        "p50": percentile(latencies, 50) * 1000,
        "p99.9": percentile(latencies, 99.9) * 1000,
        "worst": max(latencies) * 1000,
        "resident": (ka.memory.snapshot().resident or 0) / 2**20,
    }
    return Sample(values, f"{len(latencies)} right answers")


OURS, PLAIN, FROZEN = "kerosene", "plain asyncio", "gc.freeze() after start-up"
NEEDS = ["aiohttp"]

BENCHMARK = Benchmark(
    "A web server whose large cache turns over in cycles",
    [Metric("p50", "ms"), Metric("p99.9", "ms"), Metric("worst", "ms"), Metric("resident", "MiB")],
    [
        Side(OURS, in_scheduler(serve, int, manage_gc=True), "ours", NEEDS),
        Side(PLAIN, on_uvloop(serve, int), needs=NEEDS),
        Side(FROZEN, on_uvloop(serve, freeze_what_is_live), needs=NEEDS, note="never frees the first cache"),
    ],
    [
        Target(f"{metric} of {peer} against ours", ratio(peer, OURS, metric), "at least", goal)
        for peer, goal in ((PLAIN, 20), (FROZEN, 10))
        for metric in ("worst", "p99.9")
    ],
    rounds=3,
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
