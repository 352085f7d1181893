"""Take and release a lock that nobody else wants, with `async with`."""

import asyncio
import sys
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import kerosene_async as ka
from benchmarks._harness import TALLY, Benchmark, Metric, Side, Target, ratio, run_script, timed
from benchmarks._harness.hosts import in_scheduler, on_uvloop

TURNS = 10_000


async def take_turns(kind: type[ka.Lock | asyncio.Lock]) -> None:
    lock = kind()
    for _ in range(TURNS):
        async with lock:
            TALLY.count += 1


BENCHMARK = Benchmark(
    "A free lock",
    [Metric("time", "ns per turn")],
    [
        Side("ka.Lock", in_scheduler(timed, partial(take_turns, ka.Lock), TURNS, "turns"), "ours"),
        Side("asyncio.Lock", on_uvloop(timed, partial(take_turns, asyncio.Lock), TURNS, "turns")),
    ],
    [Target("time against asyncio's", ratio("ka.Lock", "asyncio.Lock"), "at most", 1, build="compiled")],
    rounds=21,
    warm_up=True,
)

if __name__ == "__main__":
    run_script(__file__)
