"""frame_pacing again, while a second thread runs 8 ms of pure Python 60 times a second.

With a GIL the two threads share one core, so the ticker's work comes out of the spare time.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import uvloop

from benchmarks._harness import Benchmark, Metric, Sample, Side, run_script
from benchmarks._harness.background import HAND_WRITTEN, HAND_WRITTEN_NOTE, Background, Load, burn
from benchmarks._harness.frames import Beats
from benchmarks._harness.pacing import METRICS, Tick, in_game, in_tasks

SECONDS = 2
TICK_WORK = 0.008


def beside_ticker(play: Callable[[Tick], Sample]) -> Sample:
    def tick(dt: float) -> None:
        ticks.mark()
        burn(TICK_WORK)

    ticks = Beats()
    sample = play(tick)
    return Sample({**sample.values, "ticker": ticks.rate}, sample.work)


def with_kerosene() -> Sample:
    return beside_ticker(partial(in_game, SECONDS))


def with_asyncio(load: Load) -> Sample:
    return beside_ticker(lambda tick: uvloop.run(in_tasks(load, SECONDS, tick)))


BENCHMARK = Benchmark(
    "60 Hz frames beside 200 busy LOW jobs and a busy ticker",
    [*METRICS, Metric("background", "% of spare", "higher"), Metric("ticker", "Hz", "higher")],
    [
        Side("kerosene", with_kerosene, "ours"),
        Side("plain tasks", partial(with_asyncio, Background.as_tasks)),
        Side(HAND_WRITTEN, partial(with_asyncio, Background.as_one_worker), note=HAND_WRITTEN_NOTE),
    ],
    rounds=5,
)

if __name__ == "__main__":
    run_script(__file__)
