"""Frames while a world of 100,000 tiles with back-references is pickled and saved every 2 s."""

import asyncio
import itertools
import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, run_script, sized
from benchmarks._harness.frames import HZ, PERIOD, Beats

TILES, EVERY, FRAMES = sized((100_000, 2, 9 * HZ), quick=(100, 0.05, 15))


class Tile:
    def __init__(self, world: list["Tile"]) -> None:
        self.world, self.height, self.items = world, float(len(world)), ["grass"]


class Saving(ka.Game):
    def __init__(self, path: Path, way: str) -> None:
        self.path, self.way, self.beats = path, way, Beats()
        self.world: list[Tile] = []
        self.world.extend(Tile(self.world) for _ in range(TILES))

    async def setup(self, ctx: ka.Ctx) -> None:
        self.engine, snapshot = ctx.engine, partial(pickle.dumps, self.world)
        if self.way == "thread":
            ctx.autosave(self.path, partial(asyncio.to_thread, snapshot), every=EVERY)
        else:
            ctx.autosave(self.path, snapshot, every=EVERY, fork=self.way == "fork")

    async def update(self, frame: ka.Frame) -> None:
        self.beats.mark()
        for tile in self.world[frame.index % 100 :: 100]:  # each page that is touched has to be copied
            tile.height += frame.dt
        if frame.index >= FRAMES and self.path.exists():
            self.engine.stop()


def sample(way: str) -> Sample:
    with tempfile.TemporaryDirectory() as folder:
        ka.run(game := Saving(Path(folder, "world.pickle"), way), watchdog=None)
        saved = len(pickle.loads(game.path.read_bytes()))
    longest = max(after - before for before, after in itertools.pairwise(game.beats.times))
    return Sample({"longest": longest / PERIOD, "rate": game.beats.rate}, f"{saved:,} tiles saved")


OURS = "fork=True"

BENCHMARK = Benchmark(
    "Saving a large world during play",
    [Metric("longest", "frames"), Metric("rate", "fps", "higher")],
    [
        Side(OURS, partial(sample, "fork"), "ours"),
        Side("pickled on a thread", partial(sample, "thread")),
        Side("pickled on the loop", partial(sample, "loop")),
    ],
    [Target("longest frame", figure(OURS, "longest"), "at most", 1.2, "frames")],
    rounds=3,
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
