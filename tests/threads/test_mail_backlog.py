"""Slow handlers cost fake time, which the scheduler and the deadlines of a stop both read."""

import asyncio
import contextlib
import logging
import re
import threading
import time
from dataclasses import dataclass

import pytest

import kerosene_async as ka
from kerosene_async._threads import _mailbox
from tests.frames.support import PERIOD, advance, frames_done, hooks, timed
from tests.support import FakeTimer, errors, turns, until
from tests.threads.support import hosted

COST = 1 / 256  # five of them are the first to take longer than a frame
A_FRAMES_WORTH = 5


@dataclass
class Save:
    pass


@pytest.fixture
def timer(monkeypatch):
    timer = FakeTimer()

    class DeadlineOnTheTimer(contextlib.AbstractContextManager):
        def __init__(self, dispatcher, seconds):
            self._at = timer() + seconds

        def __exit__(self, *exception):
            pass

        @property
        def passed(self):
            return timer() >= self._at

    monkeypatch.setattr(_mailbox, "Deadline", DeadlineOnTheTimer)
    return timer


@contextlib.asynccontextmanager
async def losing_mail(*modules, **options):
    with pytest.raises(ka.ModuleError, match=r"the last mail of .* allow longer with stop_timeout"):
        async with hosted(*modules, **options) as ctx:
            yield ctx


def slow(timer, seen, cost=COST):
    def handle(message):
        timer.advance(cost)
        seen.append(message)

    return handle


def from_a_thread(fn, items):
    """The loop does not turn meanwhile."""
    results = []
    thread = threading.Thread(target=lambda: results.extend(map(fn, items)))
    thread.start()
    thread.join()
    return results


def counting_frames(seen, counts):
    """A module that notes how many messages each frame handled."""

    async def update(frame):
        counts.append(len(seen) - sum(counts))

    return hooks(update=update)


async def test_a_frame_gives_a_backlog_one_period_and_the_rest_follows_in_order():
    seen, counts = [], []
    engine, timer = timed(counting_frames(seen, counts), workers=1)
    async with engine:
        await frames_done(engine, 1)
        engine.mailbox.on(int, slow(timer, seen))
        from_a_thread(engine.mailbox.post, range(100))
        timer.advance(PERIOD)
        await until(lambda: sum(counts) == 100)
    assert seen == list(range(100))
    assert max(counts) == A_FRAMES_WORTH


@pytest.mark.parametrize("fps", [4, 64, 1024])
async def test_mail_that_fits_in_a_period_or_a_sixtieth_all_arrives_before_update(fps):
    seen, counts = [], []
    engine, timer = timed(counting_frames(seen, counts), workers=1, fps=fps)
    async with engine:
        await frames_done(engine, 1)
        engine.mailbox.on(int, slow(timer, seen, max(1 / fps, 1 / 60) / 5001))
        from_a_thread(engine.mailbox.post, range(5000))
        await advance(engine, timer, 1 / fps)
    assert counts[1] == 5000


async def test_slow_messages_among_quick_ones_overrun_a_frame_by_only_a_few():
    seen, counts = [], []
    engine, timer = timed(counting_frames(seen, counts), workers=1)
    async with engine:
        await frames_done(engine, 1)
        engine.mailbox.on(int, slow(timer, seen))
        engine.mailbox.on(str, len)
        from_a_thread(engine.mailbox.post, [*"quick" * 100, *range(100)])
        timer.advance(PERIOD)
        await until(lambda: sum(counts) == 100)
    assert max(counts) <= 8


async def test_a_game_that_posts_more_than_a_frames_worth_itself_never_fills_the_mailbox():
    seen = []

    async def update(frame):
        for n in range(20):
            engine.mailbox.post(n)

    async def start(ctx):
        ctx.mailbox.on(int, slow(timer, seen))

    engine, timer = timed(hooks(start=start, update=update), workers=1, max_mail=20, stop_timeout=3600)
    async with engine:
        await frames_done(engine, 1)
        timer.advance(PERIOD)
        await frames_done(engine, 30)
    assert seen == list(range(20)) * engine.stats().frames.count


async def test_a_workers_backlog_leaves_room_for_the_main_thread():
    seen, saves = [], []

    async def update(frame):
        if frame.index == 1:
            from_a_thread(engine.mailbox.post, range(A_FRAMES_WORTH))
            assert engine.stats().mail.pending == 50
            engine.mailbox.post(Save())

    engine, timer = timed(hooks(update=update), workers=1, max_mail=50)
    async with engine:
        await frames_done(engine, 1)
        engine.mailbox.on(int, slow(timer, seen))
        engine.mailbox.on(Save, saves.append)
        from_a_thread(engine.mailbox.post, range(50))
        timer.advance(PERIOD)
        await until(lambda: saves)
    assert len(seen) == 50 + A_FRAMES_WORTH


async def test_a_backlog_shrinks_even_beside_a_game_that_posts_more_than_a_frames_worth():
    seen, pending = [], []

    async def update(frame):
        if frame.index:
            pending.append(engine.stats().mail.pending)
            for n in range(20):
                engine.mailbox.post(n)

    engine, timer = timed(hooks(update=update), workers=1, stop_timeout=3600)
    async with engine:
        await frames_done(engine, 1)
        engine.mailbox.on(int, slow(timer, seen))
        from_a_thread(engine.mailbox.post, range(50))
        timer.advance(PERIOD)
        await frames_done(engine, 11)
    assert pending[:10] == list(range(45, 35, -1))


async def test_without_frames_the_loop_turns_during_a_backlog(timer):
    seen = []
    async with hosted(timer=timer) as ctx:
        ctx.mailbox.on(int, slow(timer, seen))
        from_a_thread(ctx.mailbox.post, range(100))
        await until(lambda: seen)
        await ctx.engine.settle()
        from_a_thread(ctx.mailbox.post, range(100, 200))
        await turns(5)
        assert 100 < len(seen) < 120
        await ctx.engine.settle()
        assert seen == list(range(200))


async def test_a_stepped_frame_delivers_all_of_its_mail_however_slow(timer):
    seen, counts = [], []
    async with hosted(counting_frames(seen, counts), fps=None, timer=timer) as ctx:
        ctx.mailbox.on(int, slow(timer, seen))
        from_a_thread(ctx.mailbox.post, range(100))
        await ctx.engine.step()
    assert counts == [100]


async def test_the_main_thread_gets_a_reply_from_behind_a_backlog(timer):
    seen = []
    async with hosted(timer=timer) as ctx:
        ctx.mailbox.on(int, slow(timer, seen))
        from_a_thread(ctx.mailbox.post, range(100))
        assert ctx.mailbox.call(len, seen).result() == 100


@pytest.mark.parametrize("fps", [60, None])
async def test_a_stop_gives_mail_its_timeout_and_fails_with_what_it_drops(fps, timer, caplog):
    seen = []
    async with losing_mail(fps=fps, timer=timer, stop_timeout=1) as ctx:
        ctx.mailbox.on(int, slow(timer, seen))
        from_a_thread(ctx.mailbox.post, range(2000))
    assert seen == list(range(len(seen))) and 1 <= timer() < 1.25
    assert ctx.engine.stats().mail.dropped == 2000 - len(seen)
    [record] = errors(caplog)
    assert f"the message 'int' ({2000 - len(seen)})" in record.getMessage()


@pytest.mark.parametrize("fps", [60, None])
async def test_a_stop_that_is_asked_for_during_a_delivery_bounds_that_delivery(fps, timer):
    seen = []
    async with losing_mail(fps=fps, timer=timer, stop_timeout=1) as ctx:
        ctx.mailbox.on(int, slow(timer, seen))
        ctx.mailbox.on(Save, lambda message: ctx.engine.stop())
        from_a_thread(ctx.mailbox.post, [Save(), *range(2000)])
        await ctx.engine.wait_stopped()
    assert 1 <= timer() < 1.25


async def test_the_loop_turns_while_a_stop_works_through_its_mail(timer):
    seen = []
    async with hosted(timer=timer, stop_timeout=3600) as ctx:
        ctx.mailbox.on(int, slow(timer, seen))
        from_a_thread(ctx.mailbox.post, range(300))
        ctx.engine.stop()
        sizes = set()
        while len(seen) < 300:
            sizes.add(len(seen))
            await asyncio.sleep(0)
    assert len(sizes) > 50


async def test_each_caller_gets_its_answer_or_an_error(timer, caplog):
    seen = []
    handle = slow(timer, seen)
    async with losing_mail(timer=timer, stop_timeout=1) as ctx:
        replies = from_a_thread(lambda n: ctx.mailbox.call(handle, n), range(1000))
        assert replies.pop().cancel()
    assert [reply.result(0) for reply in replies[: len(seen)]] == [None] * len(seen)
    for reply in replies[len(seen) :]:
        with pytest.raises(ka.ClosedError, match=r"was dropped.* stop_timeout of 1 s"):
            reply.result(0)
    [record] = errors(caplog)
    assert f"the call 'slow.<locals>.handle' ({999 - len(seen)})" in record.getMessage()


async def test_threads_that_wait_for_room_or_a_reply_are_not_left_behind(timer, caplog):
    seen = []
    handle = slow(timer, seen, 1)

    def post(token):
        while not token.stopped:
            ctx.mailbox.post(1)

    def call(token):
        while not token.stopped:
            ctx.mailbox.call(handle, 1).result()

    async with losing_mail(timer=timer, max_mail=500, stop_timeout=30) as ctx:
        ctx.mailbox.on(int, handle)
        ctx.thread("poster", post)
        ctx.thread("caller", call)
        await until(lambda: ctx.engine.stats().mail.pending > 100)
    assert {"the last mail" in each.getMessage() for each in errors(caplog)} == {True}


async def test_a_backlog_costs_a_stop_hook_no_call_and_no_object_its_unload(timer):
    saves, unloaded = [], []

    @ka.module
    async def saver(ctx):
        ctx.mailbox.on(int, slow(timer, []))
        registry = ctx.registry()
        for n in range(200):
            registry.add(n, slow(timer, unloaded))
        yield
        await ctx.mailbox.call(saves.append, "saved")

    async with losing_mail(saver, timer=timer, stop_timeout=1) as ctx:
        from_a_thread(ctx.mailbox.post, range(2000))
    assert (saves, len(unloaded)) == (["saved"], 200)


async def test_a_breakpoint_in_a_handler_does_not_lose_the_mail_behind_it(monkeypatch):
    seen, real_time = [], time.perf_counter

    def stand_still(message):
        monkeypatch.setattr("kerosene_async._time.now", lambda: real_time() + 600)

    timer = FakeTimer()
    async with hosted(timer=timer, stop_timeout=60) as ctx:
        ctx.mailbox.on(Save, stand_still)
        ctx.mailbox.on(int, slow(timer, seen))
        from_a_thread(ctx.mailbox.post, [*range(100), Save(), *range(100)])
    assert len(seen) == 200


async def test_a_drain_counts_only_what_it_lost_and_names_the_commonest_kinds(timer):
    kinds = [type(f"Kind{n}", (), {}) for n in range(100)]
    seen = []
    async with hosted(timer=timer) as ctx:
        registry = ctx.registry()
        gone = registry.add("gone")
        for kind in kinds:
            ctx.mailbox.on(kind, slow(timer, seen))
            for _ in range(20):
                ctx.mailbox.post(kind())
            ctx.mailbox.post(kind(), about=gone)
        registry.unload(gone)
        summary = await ctx.mailbox._mail.drain(1)
    assert re.match(r"the message 'Kind\d+' \(20\), ", summary)
    assert summary.endswith(f" and others, {2000 - len(seen):,} in all")


async def test_a_module_with_a_longer_timeout_gets_that_long_for_its_mail(timer, caplog):
    seen = []

    @ka.module(stop_timeout=60)
    async def saver(ctx):
        ctx.mailbox.on(int, slow(timer, seen))
        yield

    async with hosted(saver, timer=timer, stop_timeout=1) as ctx:
        from_a_thread(ctx.mailbox.post, range(2000))
    assert len(seen) == 2000
    assert not errors(caplog)


async def test_quick_mail_is_delivered_even_with_a_timeout_of_zero(timer, caplog):
    seen = []
    async with hosted(timer=timer, stop_timeout=0) as ctx:
        ctx.mailbox.on(int, seen.append)
        from_a_thread(ctx.mailbox.post, range(2000))
    assert len(seen) == 2000


async def test_mail_that_comes_after_the_last_delivery_is_logged(caplog):
    async with ka.Engine(workers=1) as engine:
        engine.mailbox.on(Save, engine.mailbox.post)
        engine.mailbox.post(Save())
    [record] = [each for each in caplog.records if each.levelno >= logging.WARNING]
    assert "after its last delivery: the message 'Save' (1)" in record.getMessage()
