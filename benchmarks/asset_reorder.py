"""The player moves: 10,000 waiting asset requests each get a new order, and the nearest then loads."""

import asyncio
import heapq
import random
import statistics
import sys
import time
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, run_script, sized
from benchmarks._harness.hosts import on_uvloop

REQUESTS = 10_000
MOVES = sized(20, quick=2)


def distances() -> list[list[float]]:
    dice = random.Random(0)
    return [[dice.random() for _ in range(REQUESTS + MOVES)] for _ in range(MOVES)]


def sample(seconds: list[float], nearest: list[int]) -> Sample:
    return Sample(
        {"time": statistics.mean(seconds) * 1000}, f"{MOVES} moves, chunks summing to {sum(nearest)}"
    )


@ka.module
async def cache(ctx: ka.Ctx):
    yield ctx.assets(2**30, limit=1)


async def with_assets() -> Sample:
    started: asyncio.Queue[tuple[int, float]] = asyncio.Queue()
    may_end = asyncio.Semaphore(0)

    async def load(chunk: int) -> None:
        started.put_nowait((chunk, time.perf_counter()))
        await may_end.acquire()

    async with ka.Engine([cache], grace=0) as engine:  # the last load never ends
        assets = engine.get(cache)
        assets.request(-1, load, -1)
        handles = [assets.request(chunk, load, chunk) for chunk in range(REQUESTS + MOVES)]
        await started.get()
        seconds, nearest = [], []
        for move in distances():
            began = time.perf_counter()
            for handle, distance in zip(handles, move, strict=True):
                handle.order = distance
            may_end.release()
            chunk, ended = await started.get()
            seconds.append(ended - began)
            nearest.append(chunk)
    return sample(seconds, nearest)


async def with_a_heap() -> Sample:
    waiting = dict.fromkeys(range(REQUESTS + MOVES))
    seconds, nearest = [], []
    for move in distances():
        began = time.perf_counter()
        heap = [(move[chunk], chunk) for chunk in waiting]
        heapq.heapify(heap)
        _, chunk = heapq.heappop(heap)
        del waiting[chunk]
        seconds.append(time.perf_counter() - began)
        nearest.append(chunk)
    return sample(seconds, nearest)


OURS = "kerosene assets"

BENCHMARK = Benchmark(
    "Changing the order of 10,000 waiting requests",
    [Metric("time", "ms per move")],
    [Side(OURS, on_uvloop(with_assets), "ours"), Side("a new heap of keys", on_uvloop(with_a_heap))],
    [Target("time for one move", figure(OURS, "time"), "at most", 5, "ms")],
    rounds=7,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
