"""The flight of examples/open_world: 60 seconds at full speed across new ground, with no display.

The plain side, in _harness/plain_world.py, shares the generator, the drawing, the creatures, the search and
the save files, and has a hand-written scheduler and cache. A hole is a chunk that is on screen and not yet
loaded, counted in each frame. Memory growth is the highest resident size after the first ten seconds, against
the size then. Each chunk is in a cycle with its tiles.
"""

import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, percentile, run_script, sized
from benchmarks._harness.frames import PERIOD, Beats

SECONDS = sized(60, quick=0.3)
CREATURES = sized(1000, quick=50)

Totals = tuple[int, int]  # holes and searches


class Log:
    def __init__(self) -> None:
        self.beats = Beats()
        self.resident: list[int] = []  # once a second

    def frame(self) -> bool:
        """Say whether another frame is wanted."""
        self.beats.mark()
        if self.beats.seconds >= len(self.resident):
            self.resident.append(ka.memory.snapshot().resident or 0)
        return self.beats.seconds < SECONDS


def in_game(log: Log, folder: Path) -> Totals:
    from examples.open_world.game import OpenWorld
    from examples.open_world.world import World

    class Flight(World):
        async def update(self, frame: ka.Frame) -> None:
            if not log.frame():
                engine.stop()
            await super().update(frame)

    world = Flight(autoplay=True, creatures=CREATURES)
    ka.run(engine := ka.Engine(game=OpenWorld(folder, world), vsync=True))
    return world.holes, sum(creature.paths for creature in world.creatures)


def in_tasks(log: Log, folder: Path) -> Totals:
    import uvloop

    from benchmarks._harness.plain_world import PlainWorld

    world = PlainWorld(folder)
    uvloop.run(world.fly(CREATURES, log.frame))
    return world.holes, sum(creature.paths for creature in world.creatures)


def measure(fly: Callable[[Log, Path], Totals]) -> Sample:
    os.environ["SDL_VIDEODRIVER"] = "dummy"
    log, began = Log(), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        holes, searches = fly(log, Path(folder))
        if not os.listdir(folder):
            raise AssertionError("nothing was saved")
    intervals = [(b - a) / PERIOD for a, b in itertools.pairwise(log.beats.times)]
    settled = log.resident[len(log.resident) // 6 :]
    values = {
        "longest interval": max(intervals),
        "p99 interval": percentile(intervals, 99),
        "stalls": sum(interval >= 2 for interval in intervals),
        "holes": holes,
        "memory growth": max(settled) / max(settled[0], 1),
        "resident": max(settled) / 2**20,
        "searches": searches / log.beats.seconds,
        "CPU": time.process_time() - began,
    }
    return Sample(values, f"{SECONDS:g} s at full speed, with {CREATURES:,} creatures")


OURS = "kerosene"

BENCHMARK = Benchmark(
    "Flying across an open world",
    [
        Metric("longest interval", "frames"),
        Metric("p99 interval", "frames"),
        Metric("stalls", ""),
        Metric("holes", ""),
        Metric("memory growth", "x"),
        Metric("resident", "MiB"),
        Metric("searches", "a second", "higher"),
        Metric("CPU", "s"),
    ],
    [
        Side(OURS, partial(measure, in_game), "ours", needs=["pygame"]),
        Side("hand-written on asyncio", partial(measure, in_tasks), needs=["pygame"]),
    ],
    [
        Target("longest frame interval", figure(OURS, "longest interval"), "at most", 1.99, "frames"),
        Target("holes on screen", figure(OURS, "holes"), "at most", 0, ""),
        Target("growth of resident memory", figure(OURS, "memory growth"), "at most", 1.6),
    ],
    rounds=3,
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
