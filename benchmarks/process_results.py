"""A 50 MB result from a worker process, beside a task that wakes every millisecond.

The stall is the longest time between two of its wake-ups during one call, so it includes that millisecond.
"""

import asyncio
import multiprocessing
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, run_script, sized
from benchmarks._harness.hosts import in_scheduler, on_uvloop

SIZE = sized(50, quick=1) * 2**20
CALLS = sized(5, quick=1)
SMALL_CALLS = sized(2000, quick=10)

Run = Callable[..., Awaitable[Any]]


def make_array(size: int) -> Any:
    import numpy

    return numpy.ones(size, "uint8")


def make_bytes(size: int) -> bytes:
    return b"1" * size


MAKERS = {"array": make_array, "bytes": make_bytes}


async def time_call(run: Run, make: Callable[[int], Any]) -> tuple[float, float, int]:
    """The longest stall and the call's time, in milliseconds, and the size of its result."""
    call = asyncio.ensure_future(run(make, SIZE))
    started = woke = time.perf_counter()
    stall = 0.0
    while not call.done():
        await asyncio.sleep(0.001)
        before, woke = woke, time.perf_counter()
        stall = max(stall, woke - before)
    return stall * 1000, (woke - started) * 1000, len(call.result())


async def measure(run: Run) -> Sample:
    values, received = {}, 0
    for kind, make in MAKERS.items():
        await run(make, 1)  # starts the worker, and imports numpy in both processes
        stalls, times, sizes = zip(*[await time_call(run, make) for _ in range(CALLS)], strict=True)
        values[f"{kind} stall"], values[f"{kind} call"] = statistics.median(stalls), statistics.median(times)
        received += sum(sizes)
    started = time.perf_counter()
    for _ in range(SMALL_CALLS):
        received += len(await run(make_bytes, 1))
    values["small call"] = (time.perf_counter() - started) / SMALL_CALLS * 1e6
    return Sample(values, f"{received:,} bytes received")


async def with_pool() -> Sample:
    async with ka.Pool("results", 1, processes=True) as pool:
        return await measure(pool.run)


async def with_executor() -> Sample:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return await measure(partial(asyncio.get_running_loop().run_in_executor, executor))


OURS = "kerosene Pool, processes=True"

BENCHMARK = Benchmark(
    "A 50 MB result from a worker process",
    [Metric(f"{kind} {what}", "ms") for kind in MAKERS for what in ("stall", "call")]
    + [Metric("small call", "µs")],
    [
        Side(OURS, in_scheduler(with_pool), "ours", needs=["numpy"]),
        Side("ProcessPoolExecutor", on_uvloop(with_executor), needs=["numpy"]),
    ],
    [Target(f"longest stall, {kind}", figure(OURS, f"{kind} stall"), "at most", 6, "ms") for kind in MAKERS],
    rounds=5,
)

if __name__ == "__main__":
    run_script(__file__)
