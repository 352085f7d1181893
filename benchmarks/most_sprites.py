"""The most sprites with which both threads of the sprites benchmark still hold 60 a second.

A search between 500 and 128,000 narrows it down to about 9%. It gives 0 if no trial holds.
"""

import math
import sys
from collections.abc import Callable
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks._harness import Benchmark, Metric, Sample, run_script, sized
from benchmarks._harness.scene import HOLDS, Scene, sides


def search(play: Callable[[Scene], None]) -> Sample:
    low, high = sized((500, 128_000), quick=(100, 400))
    most = 0
    for _ in range(sized(6, quick=1)):
        count = round(math.sqrt(low * high))
        scene = Scene(count, sized(0.7, quick=0.1))
        play(scene)
        work = scene.check()
        if min(scene.frames.rate, scene.ticks.rate) >= HOLDS:
            low = most = count
        else:
            high = count
    return Sample({"sprites": most}, work)


BENCHMARK = Benchmark(
    "The most sprites that hold 60 and 60",
    [Metric("sprites", "", "higher")],
    sides(search),
)

if __name__ == "__main__":
    run_script(__file__)
