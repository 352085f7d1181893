"""A synchronous 60 Hz loop gives 4 ms of each frame to 200 busy background jobs.

The error is how far a tick's length is from the budget. The background's share is of the budget.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import uvloop

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, run_script, sized
from benchmarks._harness.background import BEHIND_LOCK, BEHIND_LOCK_NOTE, WORKERS, Background
from benchmarks._harness.frames import PERIOD
from benchmarks._harness.timing import percentile

BUDGET = 0.004
SECONDS = sized(2, quick=0.1)


def main_loop(background: Background, tick: Callable[[], object]) -> Sample:
    while not background.all_started:
        tick()
    lengths: list[float] = []
    before, began = background.seconds, time.perf_counter()
    while (started := time.perf_counter()) - began < SECONDS:
        tick()
        lengths.append(time.perf_counter() - started)
        time.sleep(max(0.0, began + len(lengths) * PERIOD - time.perf_counter()))
    background.stop()
    values = {
        "rate": len(lengths) / (started - began),
        "p95 error": percentile((abs(length - BUDGET) for length in lengths), 95) * 1000,
        "background": (background.seconds - before) / (len(lengths) * BUDGET) * 100,
    }
    return Sample(values, f"all {WORKERS} background workers ran")


class World(ka.Module):
    def __init__(self) -> None:
        self.background = Background()

    async def start(self, ctx: ka.Ctx) -> None:
        self.background.as_jobs()

    async def update(self, frame: ka.Frame) -> None:
        """So that each tick pays for a hook."""


def hosted() -> Sample:
    with ka.Engine([world := World()]).hosted() as host:
        return main_loop(world.background, lambda: host.tick(budget=BUDGET))


def stepped() -> Sample:
    engine = ka.Engine([world := World()], fps=None)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(engine.__aenter__())
        try:
            return main_loop(world.background, lambda: runner.run(engine.step()))
        finally:
            runner.run(engine.__aexit__(None, None, None))


def in_tasks() -> Sample:
    async def load() -> None:
        background.as_tasks_behind_lock()

    async def spend_budget(due: float) -> None:
        background.frame_due = due
        while time.perf_counter() < due:
            await asyncio.sleep(0)

    background = Background()
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(load())
        loop = runner.get_loop()
        return main_loop(
            background, lambda: loop.run_until_complete(spend_budget(time.perf_counter() + BUDGET))
        )


OURS = "kerosene"

BENCHMARK = Benchmark(
    "A 4 ms budget in someone else's main loop",
    [
        Metric("rate", "fps", "higher"),
        Metric("p95 error", "ms"),
        Metric("background", "% of budget", "higher"),
    ],
    [
        Side(OURS, hosted, "ours"),
        Side("kerosene, step()", stepped, "reference", note="counts steps, and has no budget in real time"),
        Side(BEHIND_LOCK, in_tasks, note=BEHIND_LOCK_NOTE),
    ],
    [
        Target("p95 error", figure(OURS, "p95 error"), "at most", 0.5, "ms"),
        Target("budget given to the background", figure(OURS, "background"), "at least", 80, "%"),
    ],
)

if __name__ == "__main__":
    run_script(__file__)
