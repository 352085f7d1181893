"""How steady 60 frames a second stay, with 4 ms of work in each and 200 busy jobs in the background.

The error is how far the time between two frames is from 1/60 s. The background's share is its work as a
part of the time that the frames' own work leaves over.
"""

from functools import partial

from benchmarks._harness import Benchmark, Side, Target, figure, run_script
from benchmarks._harness.background import BEHIND_LOCK, BEHIND_LOCK_NOTE, Background
from benchmarks._harness.hosts import on_uvloop
from benchmarks._harness.pacing import METRICS, in_game, in_tasks

OURS = "kerosene"

BENCHMARK = Benchmark(
    "60 Hz frames beside 200 busy LOW jobs",
    METRICS,
    [
        Side(OURS, partial(in_game, Background, Background.as_jobs), "ours"),
        Side(
            BEHIND_LOCK,
            on_uvloop(in_tasks, Background, Background.as_tasks_behind_lock, True),
            note=BEHIND_LOCK_NOTE,
        ),
        Side("plain tasks", on_uvloop(in_tasks, Background, Background.as_tasks, False), "plain"),
    ],
    [
        Target("frame rate", figure(OURS, "rate"), "at least", 59.95, "fps"),
        Target("p99 error", figure(OURS, "p99 error"), "at most", 0.5, "ms"),
        Target("spare time given to the background", figure(OURS, "background"), "at least", 85, "%"),
    ],
)

if __name__ == "__main__":
    run_script(__file__)
