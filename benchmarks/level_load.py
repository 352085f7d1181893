"""The level of examples/level_load.py, loaded 20 entities at a time, and all 2,000 at once.

Each sample loads it twice: once for the time, and once under tracemalloc for the peak memory. That is the
memory of Python's objects. It leaves out the decoded pixels, which are the same on both sides.
"""

import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, run_script, sized


def load(limit: int | None) -> Sample:
    from examples.level_load import Loading, draw_images, plan_level

    with tempfile.TemporaryDirectory() as folder:
        entities = plan_level(draw_images(Path(folder), sized(200, quick=6)), sized(2000, quick=60))
        ka.run(game := Loading(entities, limit))
        tracemalloc.start()
        ka.run(Loading(entities, limit))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    level = game.level
    values = {
        "time": game.seconds * 1000,
        "peak jobs": level.peak_jobs,
        "peak memory": peak / 2**20,
        "worst heartbeat delay": max(game.delays, default=0) * 1000,
    }
    return Sample(
        values,
        f"{level.entities:,} entities, {len(level.textures)} textures from {len(level.decoded)} decodes",
    )


BENCHMARK = Benchmark(
    "Loading 2,000 entities, with a limit and without",
    [
        Metric("time", "ms"),
        Metric("peak jobs", ""),
        Metric("peak memory", "MiB"),
        Metric("worst heartbeat delay", "ms"),
    ],
    [
        Side("20 at a time", partial(load, 20), "ours", needs=["PIL"]),
        Side("no limit", partial(load, None), "reference", needs=["PIL"]),
    ],
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
