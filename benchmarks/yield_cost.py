"""What it costs to offer to yield, on each pass of a loop that does nothing else.

maybe_yield() suspends only when the job's slice is spent. sleep(0) suspends every time.
"""

import asyncio
import time

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Side, Target, ratio, run_script, timed
from benchmarks._harness.hosts import in_scheduler, on_uvloop

PASSES = 5000

# The tally is the loop variable, because an addition on each pass would be a large part of what is timed.


async def with_maybe_yield() -> None:
    for TALLY.count in range(1, PASSES + 1):
        await ka.maybe_yield()


async def with_sleep() -> None:
    for TALLY.count in range(1, PASSES + 1):
        await asyncio.sleep(0)


async def with_own_clock() -> None:
    due = time.perf_counter() + 0.0005
    for TALLY.count in range(1, PASSES + 1):
        if time.perf_counter() >= due:
            await asyncio.sleep(0)
            due = time.perf_counter() + 0.0005


async def with_nothing() -> None:
    for TALLY.count in range(1, PASSES + 1):
        pass


WORK = (PASSES, "passes")
NOT_DUE = "maybe_yield, never due"

BENCHMARK = Benchmark(
    "A yield that is not due",
    [Metric("time", "ns per pass")],
    [
        Side(NOT_DUE, in_scheduler(timed, with_maybe_yield, *WORK, time_slice=3600), "ours"),
        Side("maybe_yield, due every 0.5 ms", in_scheduler(timed, with_maybe_yield, *WORK), "ours"),
        Side("sleep(0)", on_uvloop(timed, with_sleep, *WORK)),
        Side("sleep(0) behind a clock check", on_uvloop(timed, with_own_clock, *WORK)),
        Side("the loop alone", on_uvloop(timed, with_nothing, *WORK), "reference"),
    ],
    [Target("speed against sleep(0)", ratio("sleep(0)", NOT_DUE), "at least", 15, build="compiled")],
    rounds=7,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
