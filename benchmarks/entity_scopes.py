"""A scope for each entity: what its life costs, and a frame beside 10,000 with a sleeping script."""

import math
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import uvloop

import kerosene_async as ka
from benchmarks._harness import (
    TALLY,
    Benchmark,
    Metric,
    Sample,
    Side,
    Target,
    figure,
    run_script,
    sized,
    timed,
)
from benchmarks._harness.frames import PERIOD

LIVES, CROWD, FRAMES = sized((300, 10_000, 200), quick=(10, 100, 5))


@ka.module
async def world(ctx: ka.Ctx) -> AsyncIterator[ka.Ctx]:
    yield ctx


async def script() -> None:
    TALLY.count += 1


async def one_life() -> float:
    async def once() -> None:
        for _ in range(LIVES):
            async with ctx.scope("entity") as scope:
                await scope.spawn(script())

    async with ka.Engine([world]) as engine:
        ctx = engine.get(world)
        return (await timed(once, LIVES, "lives")).values["time"] / 1000


def one_frame(scopes: int) -> float:
    engine = ka.Engine([world], fps=math.inf, grace=0)
    with engine.hosted() as host:
        for _ in range(scopes):
            engine.get(world).scope("entity").spawn(ka.sleep(3600))
        host.tick(0, budget=10)
        started = time.perf_counter()
        for _ in range(FRAMES):
            host.tick(PERIOD)
        return (time.perf_counter() - started) / FRAMES * 1000


def sample() -> Sample:
    return Sample({LIFE: uvloop.run(one_life()), FRAME: one_frame(CROWD)}, f"{CROWD:,} scopes")


OURS, LIFE, FRAME = "kerosene", "open, one script, close", "a whole frame beside 10,000"

BENCHMARK = Benchmark(
    "A scope for each entity",
    [Metric(LIFE, "µs"), Metric(FRAME, "ms")],
    [Side(OURS, sample, "ours")],
    [Target(FRAME, figure(OURS, FRAME), "at most", 1, "ms", build="compiled")],
    rounds=7,
)

if __name__ == "__main__":
    run_script(__file__)
