"""A frame, and engine.stats(), beside 10,000 scopes that each have a clock and a sleeping job."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import Benchmark, Metric, Sample, Side, Target, figure, run_script, sized
from benchmarks._harness.frames import PERIOD

READINGS = sized(30, quick=3)


class World(ka.Module):
    def __init__(self, scopes: int) -> None:
        self.scopes = scopes

    async def start(self, ctx: ka.Ctx) -> None:
        for number in range(self.scopes):
            scope = ctx.scope(f"entity-{number}")
            scope.clock.scale = 1 + number % 3
            scope.spawn(ka.sleep(3600))

    async def fixed_update(self, frame: ka.Frame) -> None:
        """With this hook, every clock takes its fixed steps."""


def milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(READINGS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def sample(scopes: int) -> Sample:
    engine = ka.Engine([World(scopes)], fps=math.inf, grace=0)
    with engine.hosted() as host:
        host.tick(0, budget=10)
        times = {"frame": milliseconds(partial(host.tick, PERIOD)), "stats()": milliseconds(engine.stats)}
    return Sample(times, f"{READINGS} frames and readings")


CROWD = "10,000 scopes"
METRICS = [Metric("frame", "ms"), Metric("stats()", "ms")]

BENCHMARK = Benchmark(
    "A frame and the statistics beside many scopes",
    METRICS,
    [
        Side(CROWD, partial(sample, sized(10_000, quick=100)), "ours"),
        Side("one scope", partial(sample, 1), "reference"),
    ],
    [Target(each.name, figure(CROWD, each.name), "at most", 2, "ms", build="compiled") for each in METRICS],
    rounds=7,
)

if __name__ == "__main__":
    run_script(__file__)
