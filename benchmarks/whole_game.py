"""Ten seconds of a game at 60 Hz: a large world, path finding by networkx, 500 scripts and an autosave.

The world has 500,000 tiles that refer back to their chunks, and 15 chunks in 100 are replaced each second.
All of it is pickled every 3 s. Each frame draws for 3 ms. A frame's time runs from when it was due until it
has been drawn. The sides are the files in game/.
"""

import importlib
import itertools
import tempfile
from pathlib import Path

from benchmarks._harness import Benchmark, Metric, Sample, percentile, programs, run_script
from benchmarks._harness.frames import PERIOD


def measure(name: str) -> Sample:
    side = importlib.import_module(f"benchmarks.game.{name}")

    class Measured(side.World):
        def render(self) -> None:
            super().render()
            if self.is_over:  # before the stop, at which every side saves in its own process
                self.memory = programs.peak_memory()

    with tempfile.TemporaryDirectory() as folder:
        side.play(world := Measured(Path(folder, "world.pickle")))
        if not world.save.stat().st_size:
            raise AssertionError("the last save is empty")
    due = [min(before + PERIOD, began) for before, began in itertools.pairwise(world.began)]
    times = [(ended - at) * 1000 for at, ended in zip(due, world.ended[1:], strict=True)]
    values = {name: percentile(times, rank) for name, rank in programs.RANKS.items()} | {
        "missed": max(0, round((world.began[-1] - world.began[0]) / PERIOD) - len(due)),
        "routes": world.routes,
        "saves": len(world.saves),
        "memory": world.memory,
        "scheduling code": programs.lines_of_code(side),
    }
    return Sample(values, f"{len(world.chunks)} chunks and {len(world.creatures)} creatures")


BENCHMARK = Benchmark(
    "A whole game: a large world, path finding, scripts and an autosave",
    [
        *(Metric(name, "ms") for name in programs.RANKS),
        Metric("missed", "frames"),
        Metric("routes", "found", "higher"),
        Metric("saves", "made", "higher"),
        *programs.COSTS,
    ],
    programs.sides(measure, ["networkx"]),
    programs.targets("worst", "routes", "saves"),
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
