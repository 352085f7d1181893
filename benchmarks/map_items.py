"""An async function over 2,000 items, 20 at a time, with the results in order.

Each item suspends once: in sleep(0), or on a future that the loop resolves in its next turn, as I/O would.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Sample, Side, Target, ratio, run_script, timed
from benchmarks._harness.hosts import in_scheduler, on_uvloop, on_zuvloop

ITEMS = list(range(2000))
LIMIT = 20

Function = Callable[[int], Awaitable[int]]
Map = Callable[[Function], Awaitable[list[int]]]


async def after_a_turn(item: int) -> int:
    await asyncio.sleep(0)
    return item


async def from_a_future(item: int) -> int:
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    loop.call_soon(future.set_result, item)
    return await future


async def with_map(fn: Function) -> list[int]:
    return await ka.map(fn, ITEMS, limit=LIMIT)


async def with_workers(fn: Function) -> list[int]:
    async def work() -> None:
        for index, item in waiting:
            results[index] = await fn(item)

    results, waiting = [0] * len(ITEMS), enumerate(ITEMS)
    async with asyncio.TaskGroup() as group:
        for _ in range(LIMIT):
            group.create_task(work())
    return results


async def with_semaphore(fn: Function) -> list[int]:
    async def in_turn(item: int) -> int:
        async with slots:
            return await fn(item)

    slots = asyncio.Semaphore(LIMIT)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(in_turn(item)) for item in ITEMS]
    return [task.result() for task in tasks]


async def measure(map_with: Map, fn: Function) -> Sample:
    async def once() -> None:
        TALLY.count = len(ITEMS) if await map_with(fn) == ITEMS else 0

    return await timed(once, len(ITEMS), "results in order")


async def measure_both(map_with: Map) -> Sample:
    turn, future = await measure(map_with, after_a_turn), await measure(map_with, from_a_future)
    return Sample({"sleep(0)": turn.values["time"], "future": future.values["time"]}, turn.work)


OURS, WORKERS = "kerosene map", "worker tasks"
METRICS = [Metric("sleep(0)", "ns per item"), Metric("future", "ns per item")]

BENCHMARK = Benchmark(
    "A map over items that suspend",
    METRICS,
    [
        Side(OURS, in_scheduler(measure_both, with_map), "ours"),
        Side(
            WORKERS, on_uvloop(measure_both, with_workers), note="items share their worker's task and context"
        ),
        Side("worker tasks, zuvloop", on_zuvloop(measure_both, with_workers), needs=["zuvloop"]),
        Side("a task an item, behind a Semaphore", on_uvloop(measure_both, with_semaphore)),
    ],
    [
        Target(f"{name} against worker tasks", ratio(WORKERS, OURS, name), "at least", 0.75, build="compiled")
        for name in (metric.name for metric in METRICS)
    ],
    rounds=21,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
