"""The order of a stop, its deadlines, and who may ask for it."""

import asyncio
import contextlib
import gc
import threading
import weakref

import pytest

import kerosene_async as ka
from tests.lifecycle.support import Noted, context, doing, every_kind, forever, generator, names, stubborn
from tests.support import FakeTimer, errors, turns, until
from tests.threads.support import Gate, occupy


@pytest.mark.parametrize("workers", [0, 1])
async def test_the_world_is_still_while_a_game_saves(workers):
    beats, seen = [], {}

    async def start(ctx):
        ctx.ticker("physics", lambda dt: beats.append("tick"), hz=1000)
        seen["module's job"] = ctx.spawn(forever())

    class Siege(ka.Game):
        async def update(self, frame):
            beats.append("frame")

        async def shutdown(self, ctx):
            ctx.ticker("late", lambda dt: beats.append("late"), hz=1000)
            before = len(beats)
            await asyncio.sleep(0.02)
            seen["still"] = len(beats) == before, loose.cancelled(), seen["module's job"].done()

    async with ka.Engine([Noted([], "a", start=start)], game=Siege(), workers=workers, grace=0) as engine:
        loose = engine.scheduler.spawn(forever())
        await until(lambda: {"tick", "frame"} <= set(beats))
    assert seen["still"] == (True, True, False)


@pytest.mark.every_loop
async def test_jobs_threads_and_pools_end_before_stop_without_blocking_the_loop():
    events, release, began = [], threading.Event(), threading.Event()

    async def job():
        try:
            await forever()
        finally:
            await turns()
            events.append("job")
            release.set()

    def thread(token):
        token.sleep(3600)
        release.wait()
        events.append("thread")

    def call():
        began.set()
        release.wait()
        events.append("call")

    async def start(ctx):
        ctx.spawn(job())
        ctx.thread("t", thread)
        ctx.pool("p").submit(call)

    async with ka.Engine([Noted(events, "a"), Noted(events, "b", start=start)], workers=1, grace=0):
        await until(began.is_set)
        await turns()
        events.clear()
    assert (set(events[:3]), events[3:]) == ({"job", "thread", "call"}, ["b.stop", "a.stop"])


@pytest.mark.parametrize("workers", [0, 1])
async def test_stop_can_use_jobs_streaming_and_earlier_modules_and_what_it_starts_ends(workers):
    got = []

    @ka.module
    async def disk(ctx):
        yield ctx.pool("io")

    async def stop(ctx):
        got.append(await ka.spawn(asyncio.sleep(0, 1)))
        got.append(await ctx.streaming.run(int, "2"))
        got.append(await ctx.get("disk").run(int, "3"))
        got.append(ctx.spawn(forever()))

    async with ka.Engine([disk, Noted([], "a", stop=stop)], workers=workers, grace=0):
        pass
    assert got[:3] == [1, 2, 3]
    assert got[3].cancelled()


async def test_a_threads_last_mail_is_handled_before_stop():
    events = []

    async def start(ctx):
        ctx.mailbox.on(str, events.append)
        ctx.thread("t", lambda token: token.sleep(3600) and ctx.mailbox.post("last words"))

    async with ka.Engine([Noted(events, "a", start=start)], workers=1):
        pass
    assert events[-2:] == ["last words", "a.stop"]


@pytest.mark.parametrize("how", ["spawn", "service", "scope", "no module", "frame job", "frame hook"])
async def test_a_job_that_swallows_every_cancellation_is_logged_and_left_behind(how, caplog):
    events = []

    class Stuck(Noted):
        async def update(self, frame):
            if how == "frame job":
                frame.spawn(stubborn())
            elif how == "frame hook":
                await stubborn()

    module = Stuck(events, "b")
    async with ka.Engine([Noted(events, "a"), module], fps=None, stop_timeout=0.1) as engine:
        if how in ("spawn", "scope", "no module"):
            {"spawn": module.ctx, "scope": module.ctx.scope("s"), "no module": engine.scheduler}[how].spawn(
                stubborn()
            )
        elif how == "service":
            module.ctx.service("s", stubborn())
        stepping = asyncio.create_task(engine.step())
        await turns(100)
    await stepping
    (record,) = errors(caplog)
    assert "left behind" in record.message
    assert "in stubborn" in record.message
    assert names(events, "stop") == "ba"
    assert engine.scheduler.jobs() == []


@every_kind
@pytest.mark.parametrize("hang", [forever, stubborn])
async def test_a_stop_that_never_returns_fails_the_run_with_its_stack_and_the_others_stop(kind, hang, caplog):
    events = []
    with pytest.raises(ka.ModuleError, match=r"stop\(\) of module 'b' failed.*left behind"):
        async with ka.Engine([Noted(events, "a", 30), kind(events, "b", stop=hang)], stop_timeout=0.05):
            pass
    record = errors(caplog)[0]
    assert "'b.stop' of module 'b' did not stop within 0.05 s" in record.message
    assert f"in {hang.__name__}" in record.message
    assert names(events, "stop") == "ba"


@pytest.mark.parametrize("kind", [Noted, generator])
async def test_a_modules_own_stop_timeout_replaces_the_engines(kind):
    with pytest.raises(ka.ModuleError, match=r"after 0\.01 s"):
        async with ka.Engine([kind([], "a", 0.01, stop=forever)], stop_timeout=3600):
            pass


async def test_by_default_a_stop_hook_gets_a_minute_and_is_named_every_five_seconds(monkeypatch, caplog):
    timer = FakeTimer()
    monkeypatch.setattr("kerosene_async._time.now", timer)
    monkeypatch.setattr("kerosene_async._jobs._timers._BEAT", 0.0001)
    worked = []

    async def save(ctx):
        while True:
            timer.advance(0.5)
            await asyncio.sleep(0.002)
            worked.append(0.5)

    with pytest.raises(ka.ModuleError, match="left behind after 60 s"):
        async with ka.Engine([Noted([], "a", stop=save)], fps=None):
            pass
    assert 40 <= sum(worked) <= 62  # a timer that fires counts as time, though this clock has stood still
    assert caplog.text.count("still waiting for stop() of module 'a'") in range(8, 12)


@pytest.mark.parametrize("workers", [0, 1])
async def test_stop_can_use_its_own_pool_once_the_earlier_calls_have_run(workers):
    saves = []

    @ka.module
    async def saver(ctx):
        pool = ctx.pool("disk", 1)
        for _ in range(3):
            pool.submit(saves.append, "autosave", priority=ka.Priority.LOW)
        ctx.engine.stop()
        yield
        await pool.run(saves.append, "last")

    async with ka.Engine([saver], workers=workers, grace=0):
        pass
    assert saves == ["autosave"] * 3 + ["last"]


@pytest.mark.leaves_threads
async def test_calls_that_never_ran_fail_the_run():
    gate = Gate()
    with pytest.raises(ka.ModuleError, match="2 submitted calls never ran"):
        async with context(grace=0, stop_timeout=0.02) as ctx:
            await occupy(pool := ctx.pool("disk", 1), gate)
            pool.submit(int)
            pool.submit(int)
    gate.open()


@every_kind
async def test_stop_begins_even_with_no_time_for_it(kind):
    events = []
    async with ka.Engine([kind(events, "a"), kind(events, "b")], stop_timeout=0, time_slice=0):
        pass
    assert names(events, "stop") == "ba"


@pytest.mark.leaves_threads
@pytest.mark.parametrize("how", ["thread", "ticker", "pool", "ticker of a closing scope"])
async def test_a_stuck_thread_is_logged_once_with_its_stack_and_stop_still_runs(how, caplog):
    events, began, release = [], threading.Event(), threading.Event()

    def stuck_here(*_):
        began.set()
        release.wait()

    module = Noted(events, "a", 0.05)
    async with ka.Engine([module], workers=1, grace=0):
        scope = module.ctx.scope("s")
        if how == "pool":
            call = module.ctx.pool("x").submit(stuck_here)
        else:
            getattr(scope if "scope" in how else module.ctx, how.split()[0])("x", stuck_here)
        await until(began.is_set)
        closing = asyncio.create_task(scope.aclose())
        await asyncio.sleep(0)
    release.set()
    await closing
    (record,) = errors(caplog)
    assert "thread 'kerosene-a-" in record.message
    assert "in stuck_here" in record.message
    assert names(events, "stop") == "a"
    assert how != "pool" or isinstance(call.exception(), ka.ClosedError)


@pytest.mark.every_loop
@pytest.mark.parametrize("hook", ["preload", "start"])
@pytest.mark.parametrize("hang", [forever, stubborn])
async def test_a_stop_ends_a_start_under_way_and_skips_its_stop(hook, hang, caplog):
    events = []

    async def ask(ctx):
        ctx.engine.stop()
        await hang()

    timeout = 0.01 if hang is stubborn else None
    modules = [Noted(events, "a"), Noted(events, "b", timeout, **{hook: ask}), Noted(events, "c")]
    async with ka.Engine(modules) as engine:
        assert (engine.running, engine.error) == (False, None)
    assert names(events, hook) == "ab"
    assert names(events, "stop") == ("a" if hook == "start" else "")
    assert len(errors(caplog)) == (hang is stubborn)


async def test_a_start_that_finishes_despite_a_stop_gets_an_uncancelled_stop():
    counts = []

    async def start(ctx):
        ctx.engine.stop()
        with contextlib.suppress(asyncio.CancelledError):
            await forever()

    stop = doing(lambda ctx: counts.append(asyncio.current_task().cancelling()))
    async with ka.Engine([Noted([], "a", start=start, stop=stop)]):
        pass
    assert counts == [0]


@pytest.mark.every_loop
async def test_stop_from_any_thread_any_number_of_times_leaves_the_body_running():
    events = []
    async with ka.Engine([Noted(events, "a")]) as engine:
        assert engine.running
        await asyncio.gather(*(asyncio.to_thread(engine.stop) for _ in range(4)))
        assert not engine.running
        await engine.wait_stopped()
        await turns()
        events.append("body")
    engine.stop()
    assert events[-2:] == ["a.stop", "body"]
    assert names(events, "stop") == "a"


async def test_an_engine_stopped_before_it_is_entered_starts_nothing():
    events = []
    engine = ka.Engine([Noted(events, "a")])
    engine.stop()
    async with engine:
        assert not engine.running
    assert events == []


async def test_another_loop_can_wait_for_the_stop():
    async with ka.Engine() as engine:
        waiting = asyncio.create_task(asyncio.to_thread(lambda: asyncio.run(engine.wait_stopped())))
        await turns()
        assert not waiting.done()
    await waiting


@pytest.mark.every_loop
async def test_any_task_may_leave():
    events = []
    engine = await asyncio.create_task(ka.Engine([Noted(events, "a")]).__aenter__())
    await turns()
    assert engine.running
    await asyncio.create_task(engine.__aexit__(None, None, None))
    assert names(events, "stop") == "a"


async def test_one_of_the_engines_own_jobs_that_leaves_is_cancelled_not_waited_out(caplog):
    engine = await ka.Engine(stop_timeout=3600).__aenter__()
    job = engine.scheduler.spawn(engine.__aexit__(None, None, None))
    await engine.wait_stopped()
    assert job.cancelled()
    assert not errors(caplog)


async def test_closing_a_generator_that_holds_an_engine_waits_for_the_stop():
    events = []

    async def holder():
        async with ka.Engine([Noted(events, "a", stop=lambda ctx: turns())]) as engine:
            yield engine

    async with contextlib.aclosing(holder()) as held:
        engine = await anext(held)
    assert engine.stats().modules["a"].state == "stopped"


@pytest.mark.every_loop
async def test_a_stop_finishes_however_often_the_host_is_cancelled():
    events, gate = [], asyncio.Event()

    async def host():
        async with ka.Engine([Noted(events, "a"), Noted(events, "b", stop=lambda ctx: gate.wait())]):
            pass

    task = asyncio.create_task(host())
    await until(lambda: "b.stop" in events)
    for _ in range(3):
        task.cancel()
        await turns()
    assert not task.done()
    gate.set()
    await asyncio.wait([task])
    assert task.cancelled()
    assert names(events, "stop") == "ba"


def test_an_engine_nobody_left_stops_in_order_when_asyncio_run_ends():
    events = []
    engine = ka.Engine([Noted(events, "a"), generator(events, "b", stop=lambda ctx: turns())])
    asyncio.run(engine.__aenter__())
    assert names(events, "stop") == "ba"
    assert engine.error is None


async def test_the_supervisor_has_one_watching_task_for_each_module_and_leaves_none():
    before = asyncio.all_tasks()
    async with ka.Engine([Noted([], "a"), Noted([], "b")]):
        added = {task.get_name() for task in asyncio.all_tasks() - before}
    assert added == {"kerosene-supervisor", *(f"kerosene-watch-{name}" for name in ("streaming", "a", "b"))}
    assert asyncio.all_tasks() == before


async def test_a_stopped_engine_is_not_kept_alive():
    async with context(grace=0) as ctx:
        ctx.thread("t", lambda token: token.sleep(3600))
        ctx.ticker("k", float)
        ctx.scope("s").spawn(forever())
        await ctx.pool("p").run(int)
    engine = weakref.ref(ctx.engine)
    del ctx
    await turns()
    gc.collect()
    assert engine() is None
