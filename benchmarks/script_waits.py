"""The other waits in game time, beside next_frame(): 2,000 scripts each make one wait in every frame."""

import asyncio
import math
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Sample, Side, Target, ratio, run_script, sized
from benchmarks._harness.frames import PERIOD

SCRIPTS = sized(2000, quick=50)
FRAMES = sized(40, quick=5)


async def each_frame() -> None:
    while True:
        await ka.next_frame()
        TALLY.count += 1


async def each_unscaled_frame() -> None:
    while True:
        await ka.next_frame(unscaled=True)
        TALLY.count += 1


async def each_fixed_step() -> None:
    while True:
        await ka.next_fixed_update()
        TALLY.count += 1


async def each_beat() -> None:
    async for _ in ka.every(PERIOD):
        TALLY.count += 1


async def each_frame_under(timeout: Callable[[float], asyncio.Timeout]) -> None:
    while True:
        async with timeout(10):
            await ka.next_frame()
        TALLY.count += 1


def sample(script: Callable[[], Awaitable[None]]) -> Sample:
    with ka.Engine(fps=math.inf, grace=0).hosted() as host:
        for _ in range(SCRIPTS):
            ka.spawn(script())
        for _ in range(3):
            host.tick(PERIOD, budget=10)
        TALLY.count = 0
        started = time.perf_counter()
        for _ in range(FRAMES):
            host.tick(PERIOD)
        return Sample({"time": (time.perf_counter() - started) / TALLY.count * 1e9}, f"{TALLY.count:,} waits")


PLAIN = "next_frame()"
OTHERS = {"unscaled=True": each_unscaled_frame, "next_fixed_update()": each_fixed_step, "every()": each_beat}

BENCHMARK = Benchmark(
    "Each kind of wait in game time",
    [Metric("time", "ns per wait")],
    [
        Side(PLAIN, partial(sample, each_frame), "reference"),
        *(Side(name, partial(sample, script), "ours") for name, script in OTHERS.items()),
        Side("ka.timeout", partial(sample, partial(each_frame_under, ka.timeout)), "ours"),
        Side("asyncio.timeout", partial(sample, partial(each_frame_under, asyncio.timeout))),
    ],
    [
        *(Target(f"time of {name} against {PLAIN}", ratio(name, PLAIN), "at most", 2) for name in OTHERS),
        Target("time of ka.timeout against asyncio's", ratio("ka.timeout", "asyncio.timeout"), "at most", 1),
    ],
    rounds=15,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
