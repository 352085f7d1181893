"""What it costs to resume a script: 10,000 of them wait for the next frame, or for a span of game time.

Frames follow each other at once, and the scripts only count their steps. Sleeps are of 1 to 10 frames, each
script with a length of its own.
"""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial

import uvloop

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, ratio, run_script, sized
from benchmarks._harness.frames import PERIOD
from benchmarks._harness.timing import TALLY

SCRIPTS = sized(10_000, quick=100)
FRAMES = sized(40, quick=12)
NAPS = [(1 + 9 * (n + 0.5) / SCRIPTS) * PERIOD for n in range(SCRIPTS)]

Frame = Callable[[], object]


def measure(frame: Frame) -> tuple[float, int]:
    """Nanoseconds for each resume, and how many there were."""
    for _ in range(3):
        frame()
    TALLY.count = 0
    started = time.perf_counter()
    for _ in range(FRAMES):
        frame()
    return (time.perf_counter() - started) / TALLY.count * 1e9, TALLY.count


def sample(run: Callable[[bool], tuple[float, int]]) -> Sample:
    (frame_cost, frame_steps), (sleep_cost, sleep_steps) = run(False), run(True)
    work = f"{frame_steps:,} waits for a frame and {sleep_steps:,} sleeps"
    return Sample({"next frame": frame_cost, "sleep": sleep_cost}, work)


def in_engine(sleeps: bool) -> tuple[float, int]:
    async def each_frame() -> None:
        while True:
            await ka.next_frame()
            TALLY.count += 1

    async def napper(seconds: float) -> None:
        while True:
            await ka.sleep(seconds)
            TALLY.count += 1

    with ka.Engine(fps=math.inf).hosted() as host:
        for seconds in NAPS:
            ka.spawn(napper(seconds) if sleeps else each_frame())
        host.tick(0, budget=10)
        return measure(partial(host.tick, PERIOD))


def in_tasks(sleeps: bool) -> tuple[float, int]:
    """The scripts await their futures directly, with no function of their own in between."""

    async def each_frame() -> None:
        while True:
            await frame_began
            TALLY.count += 1

    async def napper(seconds: float) -> None:
        while True:
            future = loop.create_future()
            heapq.heappush(sleepers, (now + seconds, next(order), future))
            await future
            TALLY.count += 1

    async def advance() -> None:
        nonlocal frame_began, now
        now += PERIOD
        woken, frame_began = frame_began, loop.create_future()
        woken.set_result(None)
        while sleepers and sleepers[0][0] <= now:
            heapq.heappop(sleepers)[2].set_result(None)
        await asyncio.sleep(0)

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        loop, now, order = runner.get_loop(), 0.0, itertools.count()
        frame_began: Awaitable[None] = loop.create_future()
        sleepers: list[tuple[float, int, asyncio.Future[None]]] = []
        tasks = [loop.create_task(napper(seconds) if sleeps else each_frame()) for seconds in NAPS]
        loop.run_until_complete(asyncio.sleep(0))
        result = measure(lambda: loop.run_until_complete(advance()))
        del tasks
        return result


OURS, TASKS = "kerosene", "tasks on futures"

BENCHMARK = Benchmark(
    "Resuming 10,000 scripts",
    [Metric("next frame", "ns"), Metric("sleep", "ns")],
    [
        Side(OURS, partial(sample, in_engine), "ours"),
        Side(
            TASKS,
            partial(sample, in_tasks),
            note="one future a frame, so cancelling one script cancels all; a heap of futures for sleeps",
        ),
    ],
    [
        Target(
            "next_frame() against one future",
            ratio(TASKS, OURS, "next frame"),
            "at least",
            2.5,
            build="compiled",
        ),
        Target(
            "sleep() against a heap of futures", ratio(TASKS, OURS, "sleep"), "at least", 2, build="compiled"
        ),
    ],
    rounds=3,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
