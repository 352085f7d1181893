"""Pure-Python arithmetic on one worker thread, and on two. Only a free-threaded Python can gain.

It is written twice. Free-threaded 3.14 counts references to the larger constants of an imported module, so
threads that load one on every pass fight over its count. Kept in a local, it is loaded once.
"""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, ratio, run_script, sized
from benchmarks._harness.hosts import in_scheduler, on_uvloop

CALLS = sized(100, quick=4)
ALONE, CONTENDED = "sharing nothing", "on a shared constant"


def crunch(state: int) -> int:
    modulus = 65_537
    for _ in range(40_000):
        state = (state * 75 + 74) % modulus
    return state


def crunch_on_a_constant(state: int) -> int:
    for _ in range(40_000):
        state = (state * 75 + 74) % 65_537
    return state


async def measure(submit: Callable[..., Awaitable[int]]) -> Sample:
    values, results = {}, []
    for metric, work in ((ALONE, crunch), (CONTENDED, crunch_on_a_constant)):
        started = time.perf_counter()
        results += await asyncio.gather(*[submit(work, seed) for seed in range(CALLS)])
        values[metric] = (time.perf_counter() - started) / CALLS * 1000
    return Sample(values, f"{len(results)} calls whose results sum to {sum(results):,}")


async def with_pool(workers: int) -> Sample:
    async with ka.Pool("crunch", workers) as pool:
        return await measure(pool.submit)


async def with_executor(workers: int) -> Sample:
    with ThreadPoolExecutor(workers) as executor:
        return await measure(partial(asyncio.get_running_loop().run_in_executor, executor))


ONE, TWO = "kerosene Pool, 1 worker", "kerosene Pool, 2 workers"

BENCHMARK = Benchmark(
    "CPU-bound calls on one worker and on two",
    [Metric(ALONE, "ms per call"), Metric(CONTENDED, "ms per call")],
    [
        Side(ONE, in_scheduler(with_pool, 1), "ours"),
        Side(TWO, in_scheduler(with_pool, 2), "ours"),
        Side("run_in_executor, 1 worker", on_uvloop(with_executor, 1)),
        Side("run_in_executor, 2 workers", on_uvloop(with_executor, 2)),
    ],
    [
        Target(
            "two workers against one, sharing nothing",
            ratio(ONE, TWO, ALONE),
            "at least",
            1.7,
            build="free-threaded",
        )
    ],
    rounds=15,
)

if __name__ == "__main__":
    run_script(__file__)
