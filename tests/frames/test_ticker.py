import asyncio
import math
import threading

import pytest

import kerosene_async as ka
from kerosene_async import _time
from kerosene_async._frames import _ticker
from tests.frames.support import advance, frames_done, hooks, recorder, timed
from tests.support import FakeTimer, errors, until
from tests.threads.support import Gate, coroutine_function, fail, hosted, stopped_by, until_freed

BOTH_MODES = pytest.mark.parametrize("workers", [0, 1])


@pytest.fixture
def thread_time(monkeypatch):
    """The real time that ticker threads see. A call wakes the thread to look at it."""
    timer = FakeTimer()
    monkeypatch.setattr(_time, "now", timer)

    async def advance(ticker, seconds):
        await asyncio.wrap_future(ticker.call(timer.advance, seconds))
        await asyncio.wrap_future(ticker.call(int))

    return advance


async def test_a_ticker_has_a_named_thread_and_needs_no_frames():
    threads = []
    async with hosted() as ctx:
        ctx.ticker("physics", lambda dt: threads.append(threading.current_thread().name), hz=1000)
        await until(lambda: len(threads) > 3)
        stats = ctx.engine.stats()
    assert set(threads) == {"kerosene-host-physics"}
    assert stats.frames.count == 0
    assert [(each.name, each.hz, each.threaded) for each in stats.tickers] == [("host-physics", 1000, True)]


async def test_a_threaded_ticker_neither_drifts_nor_bursts(thread_time):
    ticks = []
    async with hosted() as ctx:
        ticker = ctx.ticker("physics", ticks.append, hz=16)
        for sixteenths in (1.25, 0.75, 0.5, 0.5, 160, 0.5, 0.5):
            await thread_time(ticker, sixteenths / 16)
    assert [dt * 16 for dt in ticks] == [1.25, 0.75, 1, 4, 1]


async def test_a_threaded_ticker_gets_game_time_and_rests_in_a_pause(thread_time):
    ticks = []
    async with hosted() as ctx:
        clock = ctx.engine.clock
        ticker = ctx.ticker("physics", ticks.append, hz=16)
        clock.scale = 0.5
        await thread_time(ticker, 1 / 16)
        clock.paused = True
        await thread_time(ticker, 100)
        clock.paused, clock.scale = False, 2
        await thread_time(ticker, 1 / 16)
    assert ticks == [1 / 32, 1 / 8]


@pytest.mark.parametrize("hz", [1, 25, 60, 1000])
async def test_on_virtual_time_it_keeps_its_own_rate_inside_the_frame(hz):
    ticks = []
    async with hosted(fps=None) as ctx:
        ctx.engine.clock.scale = 2
        ctx.ticker("physics", ticks.append, hz=hz)
        await ctx.engine.step(60)
        assert not ctx.engine.stats().threads
    assert (len(ticks), sum(ticks)) == (hz, pytest.approx(2))


async def test_without_threads_a_fast_ticker_keeps_its_rate_in_slow_frames_but_does_not_burst():
    ticks = []
    engine, timer = timed(world := hooks(update=recorder([])), fps=16, workers=0)
    async with engine:
        await frames_done(engine, 1)
        world.ctx.ticker("physics", ticks.append, hz=256)
        await advance(engine, timer, 1 / 16)
        assert ticks == [1 / 256] * 16
        await advance(engine, timer, 10)
        assert len(ticks) == 16 + 32


async def test_a_call_runs_on_the_tickers_thread_between_ticks():
    gate = Gate()
    async with hosted() as ctx:
        ticker = ctx.ticker("physics", gate, hz=1000)
        await until(lambda: gate.entered)
        reply = ticker.call(lambda: (threading.current_thread().name, len(gate.entered)))
        assert not reply.done()
        gate.open()
        assert await asyncio.wrap_future(reply) == ("kerosene-host-physics", 1)


@BOTH_MODES
async def test_calls_are_served_while_paused_and_between_rare_ticks(workers, caplog):
    async with hosted(workers=workers) as ctx:
        ctx.engine.clock.paused = True
        ticker = ctx.ticker("physics", fail, hz=1e-12)
        with pytest.raises(ValueError, match="on purpose"):
            await asyncio.wrap_future(ticker.call(fail))
        assert ticker.call(abs, -1).result() == 1
        assert ticker.call(lambda: ticker.call(abs, -2).result()).result() == 2
        assert not errors(caplog)
        ticker.call(fail)
        await until_freed(lambda: errors(caplog))
        assert ctx.engine.running


@BOTH_MODES
async def test_stop_ends_it_after_the_calls_already_made(workers):
    events, replies = [], []

    def tick(dt):
        if replies:
            replies.append(replies[0].call(events.append, "call"))
            replies[0].stop()
            events.append("tick")

    async with hosted(workers=workers, fps=1000) as ctx:
        replies.append(ticker := ctx.ticker("physics", tick, hz=1000))
        await until(lambda: len(events) == 2 and not ctx.engine.stats().threads)
        await ka.wait_frames(3)
        with pytest.raises(ka.ClosedError, match="has stopped"):
            ticker.call(int)
        ticker.stop()
    assert events == ["tick", "call"]


@BOTH_MODES
async def test_tickers_have_made_their_last_call_before_a_game_saves(workers):
    events = []

    @ka.module
    async def physics(ctx):
        yield ctx.ticker("step", bool, hz=1000)

    class Siege(ka.Game):
        async def setup(self, ctx):
            ctx.spawn(self.last_moment(ctx.get("physics")))

        async def last_moment(self, ticker):
            try:
                await asyncio.Event().wait()
            finally:
                with pytest.raises(ka.ClosedError):
                    ticker.call(int)

        async def shutdown(self, ctx):
            events.append("saved")

    async with ka.Engine([physics], game=Siege(), workers=workers) as engine:
        await engine.settle()
        engine.stop()
        engine.get("physics").call(events.append, "call")
    assert events == ["call", "saved"]


@BOTH_MODES
async def test_a_crash_is_fatal_and_refuses_waiting_calls(workers):
    tickers, replies = [], []

    def tick(dt):
        if tickers:
            replies.append(tickers[0].call(int))
            fail()

    async def start(ctx):
        tickers.append(ctx.ticker("physics", tick, hz=1000))

    with pytest.raises(ka.EngineThreadError, match="ticker 'physics'") as caught:
        await stopped_by(ka.Engine([hooks(start=start)], workers=workers))
    assert type(caught.value.__cause__) is ValueError
    assert [type(reply.exception(0)) for reply in replies] == [ka.ClosedError]


@BOTH_MODES
async def test_a_tick_that_meets_closed_error_during_its_stop_leaves_no_call_waiting(workers):
    tickers, replies = [], []

    def tick(dt):
        if tickers:
            replies.append(tickers[0].call(int))
            tickers[0].stop()
            tickers[0].call(int)

    async with hosted(workers=workers) as ctx:
        tickers.append(ctx.ticker("physics", tick, hz=1000))
        await until(lambda: replies and replies[0].done())
        assert ctx.engine.running


async def test_its_queue_of_calls_is_bounded(monkeypatch):
    monkeypatch.setattr(_ticker, "MAX_QUEUED", 3)
    async with hosted(fps=None) as ctx:
        ticker = ctx.ticker("physics", bool)
        replies = [ticker.call(abs, n) for n in range(3)]
        with pytest.raises(ka.QueueFullError, match="3 calls waiting"):
            ticker.call(int)
    assert [reply.result(0) for reply in replies] == [0, 1, 2]


@pytest.mark.one_loop
@BOTH_MODES
async def test_misuse_starts_no_ticker(workers):
    async with hosted(workers=workers) as ctx:
        for hz in (0, -1, math.nan, math.inf, None):
            with pytest.raises((TypeError, ValueError), match=f"hz must be.*not {hz}"):
                ctx.ticker("physics", bool, hz=hz)
        with pytest.raises(TypeError, match="async def"):
            ctx.ticker("physics", coroutine_function)
        assert not ctx.engine.stats().tickers
        with pytest.raises(TypeError, match="async def"):
            ctx.ticker("physics", bool).call(coroutine_function)
