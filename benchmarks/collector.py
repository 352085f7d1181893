"""Whether run(manage_gc=True) keeps the garbage collector from causing hitches, and at what cost in memory.

The game builds a world of 300,000 objects. Each frame then makes 1,000 reference cycles, which live for half
a second: long enough to grow old, so that only a full collection can free them.

A collection that is kept out of a frame still takes its time between two. So the figure is the worst
error, how far the time from one frame to the next was from 1/60 s, which is what a player sees.
"""

import sys
from collections import deque
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import (
    Benchmark,
    Medians,
    Metric,
    Sample,
    Side,
    Target,
    figure,
    ratio,
    run_script,
    sized,
)
from benchmarks._harness.frames import HZ, Beats

FRAMES = sized(240, quick=8)


class Particle:
    def __init__(self) -> None:
        self.trail = [self]


class Littering(ka.Game):
    async def setup(self, ctx: ka.Ctx) -> None:
        self.engine = ctx.engine
        self.world = [[number] for number in range(sized(300_000, quick=1000))]
        self.particles: deque[list[Particle]] = deque(maxlen=HZ // 2)
        self.beats = Beats()
        self.resident: list[int] = []

    async def update(self, frame: ka.Frame) -> None:
        self.beats.mark()
        self.particles.append([Particle() for _ in range(1000)])
        self.resident.append(ka.memory.snapshot().resident or 0)
        if len(self.resident) == FRAMES:
            self.collector = self.engine.stats().gc
            self.engine.stop()


def play(manage_gc: bool) -> Sample:
    game = Littering()
    ka.run(game, manage_gc=manage_gc)
    values = {
        "worst error": game.beats.error(100),
        "full collections in frames": game.collector.full_in_frames,
        "peak, first half": max(game.resident[: FRAMES // 2]) / 2**20,
        "peak, second half": max(game.resident[FRAMES // 2 :]) / 2**20,
    }
    return Sample(values, f"{len(game.resident)} frames")


def growth(medians: Medians) -> float:
    return medians[MANAGED]["peak, second half"] / medians[MANAGED]["peak, first half"]


MANAGED, UNMANAGED = "manage_gc=True", "manage_gc=False"

BENCHMARK = Benchmark(
    "Garbage collections and frames",
    [
        Metric("worst error", "ms"),
        Metric("full collections in frames", ""),
        Metric("peak, first half", "MiB"),
        Metric("peak, second half", "MiB"),
    ],
    [Side(MANAGED, partial(play, True), "ours"), Side(UNMANAGED, partial(play, False), "reference")],
    [
        Target("full collections in frames", figure(MANAGED, "full collections in frames"), "at most", 0, ""),
        Target("worst error, without against with", ratio(UNMANAGED, MANAGED, "worst error"), "at least", 1),
        Target("peak memory, second half against first", growth, "at most", 1.1),
    ],
    rounds=5,
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
