"""How much tracking slows a loop that does little but allocate: tuples, lists, dicts, strings and floats.

The figure is CPU time, and the rounds are many, because the cost is no larger than a shared machine's noise.
"""

import sys
import time
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks._harness import Benchmark, Metric, Sample, Target, ratio, run_script, sized
from benchmarks._harness.tracking import HOOK, TRACEMALLOC, each_tracker

ENTITIES = 2000
BATCHES = sized(50, quick=2)


def allocate() -> Sample:
    letters = 0
    started = time.process_time()
    for _ in range(BATCHES):
        batch = [{"name": f"unit {n}", "at": (n * 0.5, n * 1.5), "path": [n, n + 1]} for n in range(ENTITIES)]
        letters += sum(len(entity["name"]) for entity in batch)
    elapsed = time.process_time() - started
    made = BATCHES * ENTITIES
    return Sample(
        {"time": elapsed / made * 1e9}, f"{made:,} entities, with {letters:,} letters in their names"
    )


BENCHMARK = Benchmark(
    "Tracking an allocation-heavy loop",
    [Metric("time", "ns of CPU per entity")],
    each_tracker(allocate),
    [Target("slowdown against tracemalloc's", ratio(HOOK, TRACEMALLOC), "at most", 0.25)],
    rounds=31,
    fresh=True,
)

if __name__ == "__main__":
    run_script(__file__)
