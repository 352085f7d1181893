"""What steady cyclic garbage costs a game in late frames and in memory, with and without `manage_gc`.

The game builds a world of 300,000 objects. Each frame then makes 1,000 reference cycles, which live for half
a second: long enough to grow old, so that no young collection can free them.

A collection that is kept out of a frame still takes its time between two. So the figures are of the time from
one frame to the next, which is what a player sees: its worst error, and how often it was two frames or more.
"""

import gc
import itertools
import sys
from collections import deque
from contextlib import ExitStack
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
from benchmarks._harness.collecting import held_off_in_frames
from benchmarks._harness.frames import HZ, PERIOD, Beats

FRAMES = sized(480, quick=8)
LIFETIME = sized(HZ // 2, quick=2)  # in frames


class Particle:
    def __init__(self) -> None:
        self.trail = [self]


def full_collections() -> int:
    return gc.get_stats()[2]["collections"]


class Littering(ka.Game):
    def __init__(self, as_first_release: bool) -> None:
        self.as_first_release = as_first_release
        self.policy = ExitStack()

    async def setup(self, ctx: ka.Ctx) -> None:
        self.engine = ctx.engine
        self.world = [[number] for number in range(sized(300_000, quick=1000))]
        self.particles: deque[list[Particle]] = deque(maxlen=LIFETIME)
        self.beats = Beats()
        self.resident: list[int] = []
        self.full_in_frames = 0
        self.frame = self.litter
        if self.as_first_release:
            self.frame = self.policy.enter_context(held_off_in_frames(self.litter))

    async def update(self, frame: ka.Frame) -> None:
        if frame.index == 0:
            self.before = self.engine.stats().gc
        if not self.frame():
            self.after = self.engine.stats().gc
            self.engine.stop()

    def litter(self) -> bool:
        self.beats.mark()
        before = full_collections()
        self.particles.append([Particle() for _ in range(1000)])
        self.full_in_frames += full_collections() - before
        self.resident.append(ka.memory.snapshot().resident or 0)
        return len(self.resident) < FRAMES


def play(manage_gc: bool, as_first_release: bool = False) -> Sample:
    game = Littering(as_first_release)
    with game.policy:
        ka.run(game, manage_gc=manage_gc, watchdog=None)
    values = {
        "worst error": game.beats.error(100),
        "stalls": sum(b - a >= 2 * PERIOD for a, b in itertools.pairwise(game.beats.times)),
        "collecting": (game.after.seconds - game.before.seconds) * 1000,
        "full collections in frames": game.full_in_frames,
        "live": game.resident[LIFETIME - 1] / 2**20,  # no particle has died yet
        "peak": max(game.resident) / 2**20,
    }
    return Sample(values, f"{len(game.resident)} frames")


def growth(medians: Medians) -> float:
    return medians[MANAGED]["peak"] / medians[MANAGED]["live"]


MANAGED, UNMANAGED = "manage_gc=True", "manage_gc=False"

BENCHMARK = Benchmark(
    "Garbage collections and frames",
    [
        Metric("worst error", "ms"),
        Metric("stalls", ""),
        Metric("collecting", "ms"),
        Metric("full collections in frames", ""),
        Metric("live", "MiB", "neither"),
        Metric("peak", "MiB"),
    ],
    [
        Side(MANAGED, partial(play, True), "ours"),
        Side("kerosene, start-up frozen", partial(play, False, True), "reference"),
        Side(UNMANAGED, partial(play, False), "reference"),
    ],
    [
        Target("full collections in frames", figure(MANAGED, "full collections in frames"), "at most", 0, ""),
        Target("worst error, without against with", ratio(UNMANAGED, MANAGED, "worst error"), "at least", 1),
        Target("peak memory against what is live", growth, "at most", 2.2),
    ],
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
