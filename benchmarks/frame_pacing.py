"""How steady 60 frames a second stay, with 4 ms of work in each and 200 busy jobs in the background.

The error is how far the time between two frames is from 1/60 s. The background's share is its work as a
part of the time that the frames' own work leaves over.
"""

import sys
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks._harness import Benchmark, Metric, Side, Target, figure, ratio, run_script
from benchmarks._harness.background import (
    BEHIND_LOCK,
    BEHIND_LOCK_NOTE,
    HAND_WRITTEN,
    HAND_WRITTEN_NOTE,
    Background,
)
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.pacing import METRICS, in_game, in_tasks

SECONDS = 3
OURS, TASKS = "kerosene", "plain tasks"

BENCHMARK = Benchmark(
    "60 Hz frames beside 200 busy LOW jobs",
    [*METRICS, Metric("background", "% of spare", "higher")],
    [
        Side(OURS, partial(in_game, SECONDS), "ours"),
        Side(
            BEHIND_LOCK, on_uvloop(in_tasks, Background.as_tasks_behind_lock, SECONDS), note=BEHIND_LOCK_NOTE
        ),
        Side(TASKS, on_uvloop(in_tasks, Background.as_tasks, SECONDS)),
        Side(HAND_WRITTEN, on_uvloop(in_tasks, Background.as_one_worker, SECONDS), note=HAND_WRITTEN_NOTE),
    ],
    [
        Target("frame rate", figure(OURS, "rate"), "at least", 59.95, "fps"),
        *(
            Target(f"p99 error of {peer} against ours", ratio(peer, OURS, "p99 error"), "at least", 40)
            for peer in (BEHIND_LOCK, TASKS)
        ),
        Target("p99 error", figure(OURS, "p99 error"), "at most", 0.5, "ms"),
        Target("spare time given to the background", figure(OURS, "background"), "at least", 85, "%"),
    ],
    rounds=5,
)

if __name__ == "__main__":
    run_script(__file__)
