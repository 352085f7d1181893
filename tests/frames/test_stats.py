import dataclasses

import pytest

from kerosene_async._time import Meter, Percentiles, percentiles
from tests.frames.support import PERIOD, hooks, timed
from tests.threads.support import hosted, stopped_by


async def test_stats_count_frames_overruns_and_the_time_of_each_module():
    costs = [PERIOD, 2 * PERIOD, PERIOD, 4 * PERIOD, 0]

    async def update(frame):
        timer.advance(costs[frame.index])
        if frame.index == 4:
            engine.stop()

    engine, timer = timed(hooks("slow", update=update), hooks("idle"))
    await stopped_by(engine)
    stats = engine.stats()
    assert (stats.frames.count, stats.frames.overruns, len(stats.frames.recent)) == (5, 2, 5)
    assert (stats.frames.interval.p50, stats.frames.interval.max) == (PERIOD, 4 * PERIOD)
    assert stats.frames.time.max == max(stats.frames.recent)
    assert (stats.modules["slow"].seconds, stats.modules["idle"].seconds) == (sum(costs), 0)
    assert stats.gc.method == "python"
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.frames.count = 0


@pytest.mark.parametrize("workers", [0, 1])
async def test_stats_count_ticks_and_messages_and_keep_a_bounded_history(workers):
    async with hosted(fps=None, workers=workers) as ctx:
        ctx.mailbox.on(float, bool)
        ctx.ticker("physics", ctx.mailbox.post, hz=120)
        await ctx.engine.step(700)
        await ctx.engine.settle()
        stats = ctx.engine.stats()
    assert (stats.tickers[0].ticks, stats.mail.delivered, stats.mail.pending) == (1400, 1400, 0)
    assert (stats.frames.messages_per_frame, len(stats.frames.recent)) == (2, 600)


def test_percentiles_are_nearest_rank():
    assert percentiles(range(100, 0, -1)) == Percentiles(50, 95, 99, 100)
    assert percentiles([]) == Percentiles(0, 0, 0, 0)


@pytest.mark.parametrize("hz", [0.1, 60, 5000])
def test_a_meter_gives_the_recent_rate_and_zero_after_a_silence(hz):
    meter = Meter()
    assert meter.rate(0) == 0
    for n in range(1000):
        meter.mark(n / hz, 3)
    assert meter.rate(999.5 / hz) == pytest.approx(3 * hz)
    assert meter.rate(1002 / hz + 3) == 0
