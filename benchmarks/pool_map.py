"""One function over many items: 200,000 that take next to no time, and 600 of pure-Python arithmetic.

Every pool and executor has started its workers before the clock does.
"""

import asyncio
import itertools
import multiprocessing
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, ratio, run_script, sized
from benchmarks._harness.hosts import in_scheduler, on_uvloop

TINY_ITEMS = sized(200_000, quick=2_000)
CPU_ITEMS = sized(600, quick=10)
WINDOW = sized(0.2, quick=0.0)  # a map that takes less is repeated, and its mean counts
TINY, CPU = "tiny items", "CPU-bound items"

Work = Callable[[int], int]
Map = Callable[[Work, list[int]], Awaitable[list[int]]]


def tiny(number: int) -> int:
    return number + 1


def crunch(state: int) -> int:
    modulus = 65_537  # a local: see pool_scaling
    for _ in range(8_000):
        state = (state * 75 + 74) % modulus
    return state


def each(work: Work, part: list[int]) -> list[int]:
    return list(map(work, part))


async def measure(run: Callable[..., Awaitable[object]], map_items: Map) -> Sample:
    await asyncio.gather(run(time.sleep, 0.2), run(time.sleep, 0.2))
    await asyncio.gather(run(crunch, 0), run(crunch, 0))
    values, check = {}, 0
    for metric, work, count, unit in ((TINY, tiny, TINY_ITEMS, 1e9), (CPU, crunch, CPU_ITEMS, 1e6)):
        items = list(range(count))
        started, repetitions = time.perf_counter(), 0
        while not repetitions or time.perf_counter() - started < WINDOW:
            results = await map_items(work, items)
            repetitions += 1
        values[metric] = (time.perf_counter() - started) / repetitions / count * unit
        check += sum(place * result for place, result in enumerate(results))
    return Sample(values, f"{TINY_ITEMS:,} and {CPU_ITEMS:,} items, with the ordered checksum {check:,}")


def in_chunks(run: Callable[..., Awaitable[list[int]]], size: Callable[[int], int]) -> Map:
    async def map_items(work: Work, items: list[int]) -> list[int]:
        step = size(len(items))
        parts = [run(each, work, items[at : at + step]) for at in range(0, len(items), step)]
        return list(itertools.chain.from_iterable(await asyncio.gather(*parts)))

    return map_items


def hundred(count: int) -> int:
    return 100


def a_fiftieth(count: int) -> int:
    return max(1, count // 50)


async def with_map(workers: int, processes: bool) -> Sample:
    async with ka.Pool("map", workers, processes=processes) as pool:
        return await measure(pool.run, pool.map)


async def with_submit() -> Sample:
    async with ka.Pool("map", 2) as pool:
        return await measure(pool.run, in_chunks(pool.submit, hundred))


async def with_executor(make: Callable[[], Executor], size: Callable[[int], int]) -> Sample:
    with make() as executor:
        run = partial(asyncio.get_running_loop().run_in_executor, executor)
        return await measure(run, in_chunks(run, size))


threads = partial(ThreadPoolExecutor, 2)
processes = partial(ProcessPoolExecutor, 2, multiprocessing.get_context("spawn"))

THREAD, THREADS = "pool.map, 1 thread", "pool.map, 2 threads"
PROCESS, PROCESSES = "pool.map, 1 process", "pool.map, 2 processes"
THREAD_PEER, PROCESS_PEER = "executor, 2 threads, chunks of 100", "executor, 2 processes, chunks of 100"
TUNED = "its chunks suit this workload; an urgent call waits behind them all"

BENCHMARK = Benchmark(
    "A parallel for-loop over tiny items and over CPU-bound ones",
    [Metric(TINY, "ns per item"), Metric(CPU, "µs per item")],
    [
        Side(THREAD, in_scheduler(with_map, 1, False), "ours"),
        Side(THREADS, in_scheduler(with_map, 2, False), "ours"),
        Side(PROCESS, in_scheduler(with_map, 1, True), "ours"),
        Side(PROCESSES, in_scheduler(with_map, 2, True), "ours"),
        Side("pool.submit, 2 threads, chunks of 100", in_scheduler(with_submit), "reference"),
        Side(THREAD_PEER, on_uvloop(with_executor, threads, hundred)),
        Side(PROCESS_PEER, on_uvloop(with_executor, processes, hundred)),
        Side("executor, 2 threads, 50 chunks", on_uvloop(with_executor, threads, a_fiftieth), note=TUNED),
        Side("executor, 2 processes, 50 chunks", on_uvloop(with_executor, processes, a_fiftieth), note=TUNED),
    ],
    [
        Target(
            "tiny items on threads, against chunks of 100",
            ratio(THREAD_PEER, THREADS, TINY),
            "at least",
            4,
            build="compiled",
        ),
        Target(
            "tiny items in processes, against chunks of 100",
            ratio(PROCESS_PEER, PROCESSES, TINY),
            "at least",
            4,
            build="compiled",
        ),
        Target("CPU-bound items, two processes against one", ratio(PROCESS, PROCESSES, CPU), "at least", 1.8),
        Target(
            "CPU-bound items, two threads against one",
            ratio(THREAD, THREADS, CPU),
            "at least",
            1.8,
            build="free-threaded",
        ),
    ],
    rounds=7,
)

if __name__ == "__main__":
    run_script(__file__)
