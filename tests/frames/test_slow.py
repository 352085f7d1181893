"""A slow frame says where its time went."""

import asyncio
import gc
import logging
import threading
from unittest import mock

import pytest

import kerosene_async as ka
from kerosene_async import _platform, _time
from kerosene_async._frames._stats import SlowFrames, _Usage
from tests.frames.support import PERIOD, busy, frames_done, hooks, timed

SLOW = 0.05


async def slow_frames(make_module, frames=3):
    """Run on a fake timer, which a LOW job moves on. `make_module` gets a call that takes SLOW seconds."""

    async def pace(frame):
        pass

    workers = int(make_module is in_mail)  # without workers, a post calls its handler at once
    engine, timer = timed(
        make_module(lambda *_, seconds=SLOW: timer.advance(seconds)),
        hooks("pace", update=pace),
        workers=workers,
    )
    with mock.patch.object(_time, "process_cpu", lambda: 0.0):  # other threads run in real time
        async with engine:
            engine.scheduler.spawn(busy(timer, 0.0005), priority=ka.Priority.LOW)
            await frames_done(engine, frames + 2)
            return engine.stats().frames.slow, await engine.console.execute("frame")


def in_hook(kind):
    def make(work):
        async def hook(frame):
            work()

        return hooks(**{kind: hook})

    return make


def in_frame_job(work):
    async def cull():
        work()

    async def update(frame):
        frame.spawn(cull(), name="cull")

    return hooks(update=update)


def in_script(priority):
    def make(work):
        async def script():
            while True:
                await ka.next_frame()
                work()

        async def start(ctx):
            ctx.spawn(script(), priority=priority, name="guard")

        return hooks(start=start)

    return make


def in_mail(work):
    async def start(ctx):
        ctx.mailbox.on(str, work)

    async def update(frame):
        world.ctx.mailbox.post("hello")

    return (world := hooks(start=start, update=update))


def in_ticker(work):
    async def start(ctx):
        ctx.ticker("physics", work, hz=16)

    return hooks(start=start)


def in_awaited_job(work):
    async def load():
        work()

    async def update(frame):
        await ka.spawn(load(), priority=ka.Priority.MEDIUM, name="load")

    return hooks(update=update)


def in_many_awaited_steps(work):
    async def load():
        for _ in range(100):
            work(seconds=SLOW / 100)
            await ka.maybe_yield()

    async def update(frame):
        await ka.spawn(load(), priority=ka.Priority.MEDIUM)

    return hooks(update=update)


def in_callback_within_a_frame(work):
    async def update(frame):
        asyncio.get_running_loop().call_soon(work)
        await asyncio.sleep(0)

    return hooks(update=update)


@pytest.mark.parametrize(
    ("make", "cause", "culprit", "option"),
    [
        (in_hook("update"), "hook", "world.update", "ctx.spawn()"),
        (in_hook("render"), "hook", "world.render", "vsync=True"),
        (in_frame_job, "frame jobs", "cull", "ctx.spawn()"),
        (in_script(ka.Priority.HIGH), "scripts", "guard", "priority=LOW"),
        (in_script(ka.Priority.MEDIUM), "scripts", "guard", "priority=LOW"),
        (in_script(ka.Priority.LOW), "background job", "guard", "maybe_yield()"),
        (in_mail, "mail", "", "handlers"),
        (in_ticker, "ticker", "world-physics", "hz"),
        (in_awaited_job, "background job", "load", "maybe_yield()"),
        (in_many_awaited_steps, "waiting", "world.update", "later frame"),
        (in_callback_within_a_frame, "plain tasks", "", "priority=LOW"),
    ],
)
async def test_the_cause_the_culprit_and_the_remedy_are_named(make, cause, culprit, option):
    slow, shown = await slow_frames(make, frames=6)
    assert {(each.cause, each.culprit) for each in slow} == {(cause, culprit)}
    last = slow[-1]
    assert option in last.advice
    assert last.seconds >= SLOW - PERIOD
    assert sum(last.parts.values()) == pytest.approx(last.seconds, abs=0.001)
    assert f"slow: frame {last.index}, " in shown
    assert cause in shown
    assert culprit in shown
    assert last.advice in shown


async def test_frames_within_their_period_and_stepped_frames_are_never_slow():
    slow, shown = await slow_frames(lambda work: hooks())
    assert slow == ()
    assert "slow" not in shown
    async with ka.Engine([in_hook("update")(lambda: _time.nap(0.03))], fps=None) as engine:
        await engine.step(2)
    assert engine.stats().frames.slow == ()


async def test_only_the_last_sixteen_are_kept():
    slow, _ = await slow_frames(in_hook("update"), frames=20)
    assert [each.index for each in slow] == list(range(slow[0].index, slow[0].index + 16))


def run_until_slow(cause, start=None, **functions):
    """In real time, since the collector and the GIL are the subject. Other causes may come by chance."""

    async def render(frame):
        if found := [each for each in engine.stats().frames.slow if each.cause == cause]:
            result.append(found[0])
            engine.stop()

    result = []
    engine = ka.Engine([hooks(**functions, render=render, **{"start": start} if start else {})], workers=1)
    ka.run(engine, watchdog=None, manage_gc=False)
    return result[0]


def compute(seconds):
    until = _time.thread_cpu() + seconds
    while _time.thread_cpu() < until:
        sum(range(1000))


def test_the_collector_is_told_from_the_hook_that_it_ran_in():
    async def update(frame):
        until = _time.now() + 0.03
        while _time.now() < until:
            gc.collect()

    assert "manage_gc" in run_until_slow("collector", update=update).advice


def test_plain_tasks_between_frames_are_told_from_a_blocking_call():
    def calling(fn):
        async def update(frame):
            asyncio.get_running_loop().call_later(0.003, fn, 0.04)

        return update

    assert run_until_slow("plain tasks", update=calling(compute)).culprit == ""
    assert "pool" in run_until_slow("blocked", update=calling(_time.nap)).advice


def test_mail_that_is_delivered_while_a_hook_waits_counts_as_mail():
    async def update(frame):
        await world[0].mailbox.call(compute, 0.04)

    async def start(ctx):
        world.append(ctx)

    world = []
    assert run_until_slow("mail", start, update=update).parts["mail"] >= 0.03


@pytest.mark.skipif(not _platform.has_gil(), reason="there is no GIL to wait for")
def test_a_wait_for_the_gil_names_the_managed_threads_if_no_pool_was_busy():
    async def start(ctx):
        for name in "abc":
            ctx.ticker(name, lambda dt: compute(0.01), hz=1000)

    async def update(frame):
        compute(0.01)

    assert "world-a" in run_until_slow("GIL", start, update=update).culprit


@pytest.mark.skipif(not _platform.has_gil(), reason="there is no GIL to wait for")
def test_a_wait_for_the_gil_names_the_pool_that_held_it():
    def crunch():
        while not done.is_set():
            sum(range(1000))

    async def start(ctx):
        pool = ctx.pool("paths", 3)
        for _ in range(3):
            pool.submit(crunch, priority=ka.Priority.HIGH)
        ctx.pool("idle", 1)
        ctx.spawn(end_crunch())

    async def end_crunch():
        try:
            await asyncio.Event().wait()
        finally:
            done.set()

    async def update(frame):
        compute(0.01)

    done = threading.Event()
    slow = run_until_slow("GIL", start, update=update)
    assert "paths" in slow.culprit
    assert "idle" not in slow.culprit
    assert "Below HIGH" in slow.advice


@pytest.mark.skipif(not _platform.has_gil(), reason="there is no GIL to wait for")
@pytest.mark.parametrize(("own_steps", "waited"), [(1, 0), (0, 1 / 64)])
def test_the_step_of_a_coarse_cpu_clock_is_not_taken_for_a_wait(own_steps, waited, monkeypatch):
    """In 30 ms, Windows' clock steps once or twice. Another thread runs on another core."""
    monkeypatch.setattr(_platform, "CPU_CLOCK_STEP", 1 / 64)
    monkeypatch.setattr(_platform, "COUNTS_SLEEPS", False)
    slow = SlowFrames.__new__(SlowFrames)
    slow._usage = _Usage(0, 0, 0, 0)
    slow._read_usage = lambda: _Usage(0.03, own_steps / 64, (own_steps + 1) / 64, 0)
    assert slow._cpu_and_gil(0.03)[1] == waited


@pytest.mark.parametrize(("cost", "said"), [(0.03, "frames are often slow"), (20, "frame 0 was slow")])
def test_the_watchdog_reports_a_long_frame_and_a_cause_that_persists_once(cost, said, caplog):
    async def update(frame):
        timer.advance(cost if frame.index == 0 or cost < 1 else PERIOD)
        if frame.index == 100:
            engine.stop()

    engine, timer = timed(hooks(update=update))
    ka.run(engine, watchdog=10)
    (report,) = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    assert said in report
    assert "hook (world.update)" in report
    assert "ctx.spawn()" in report


def test_a_job_that_drains_a_full_queue_is_told_that_get_does_not_give_way(caplog):
    async def drain():
        queue = asyncio.Queue()
        while "drain" not in caplog.text:
            queue.put_nowait(None)
            await queue.get()
        engine.stop()

    async def start(ctx):
        ctx.spawn(drain(), priority=ka.Priority.LOW)

    ka.run(engine := ka.Engine([hooks(start=start)], workers=1), watchdog=0.02)
    assert "drain" in caplog.text
    assert "Queue.get()" in caplog.text


@pytest.mark.skipif(_platform.FREE_THREADED, reason="no young collection follows the frame")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("on_request", [False, True])
def test_the_watchdog_blames_a_long_collection_on_the_collector_unless_it_was_asked_for(
    on_request, workers, caplog
):
    class Slow:
        def __del__(self):
            _time.nap(0.25)

    async def update(frame):
        if frame.index == 2:
            garbage = Slow()
            garbage.cycle = garbage
            del garbage
            if on_request:
                engine.collect()
        elif frame.index == 10:
            engine.stop()

    ka.run(engine := ka.Engine([hooks(update=update)], workers=workers))
    assert ("collector" in caplog.text) is not on_request
    assert "held the main thread" not in caplog.text


def test_the_collection_before_the_first_frame_is_blamed_on_no_job(caplog):
    class Slow:
        def __del__(self):
            _time.nap(0.3)

    async def start(ctx):
        garbage = Slow()
        garbage.cycle = garbage
        kept.append(garbage)
        gc.collect(1)  # old now, so that only a full collection frees it
        kept.clear()

    async def update(frame):
        engine.stop()

    kept = []
    ka.run(engine := ka.Engine([hooks(start=start, update=update)], workers=0), watchdog=0.02)
    assert "'frames' held the main thread" not in caplog.text
