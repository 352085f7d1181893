"""2,000 sprites are moved and animated on a second thread at 60 Hz, and drawn on the main one at 60 fps."""

import sys
from collections.abc import Callable
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks._harness import Benchmark, Metric, Sample, Target, figure, run_script, sized
from benchmarks._harness.scene import HOLDS, OURS, Scene, sides

SPRITES = sized(2000, quick=200)


def measure(play: Callable[[Scene], None]) -> Sample:
    scene = Scene(SPRITES, sized(1.7, quick=0.1))
    play(scene)
    values = {
        "main thread": scene.frames.rate,
        "second thread": scene.ticks.rate,
        "p99 error": scene.frames.error(99),
        "messages": scene.posted / scene.ticks.marks,
    }
    return Sample(values, f"{SPRITES:,} sprites; {scene.check()}")


BENCHMARK = Benchmark(
    "2,000 sprites animated on a second thread",
    [
        Metric("main thread", "fps", "higher"),
        Metric("second thread", "Hz", "higher"),
        Metric("p99 error", "ms"),
        Metric("messages", "per tick", "neither"),
    ],
    sides(measure),
    [
        Target("rate of the main thread", figure(OURS, "main thread"), "at least", HOLDS, "fps"),
        Target("rate of the second thread", figure(OURS, "second thread"), "at least", HOLDS, "Hz"),
    ],
)

if __name__ == "__main__":
    run_script(__file__)
