"""A stop is orderly whatever state it meets, and loses nothing in silence."""

import asyncio
import contextlib
import logging
import sys
import threading
import types

import pytest

import kerosene_async as ka
from kerosene_async import _time
from tests.lifecycle.support import Noted, context, doing, forever, names, stubborn
from tests.support import FakeTimer, errors, turns, until
from tests.threads.support import Gate, occupy


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


@pytest.mark.parametrize("caller", ["service", "job", "group", "thread"])
async def test_calling_a_ticker_that_the_stop_has_halted_is_no_failure(caller, caplog):
    refused = threading.Event()

    def call(ticker):
        try:
            return ticker.call(int)
        except ka.ClosedError:
            refused.set()
            raise

    async def orders(ticker):
        while True:
            await call(ticker)

    async def in_group(ticker):
        async with ka.JobGroup() as group:
            group.spawn(orders(ticker))

    def on_thread(ticker):
        while True:
            call(ticker).result()

    def start(ctx):
        ticker = ctx.ticker("world", float)
        if caller == "thread":
            ctx.thread("orders", lambda token: on_thread(ticker))
        elif caller == "job":
            ctx.spawn(orders(ticker))
        else:
            ctx.service("orders", (orders if caller == "service" else in_group)(ticker))

    async def wait_for_refusal(ctx):
        await until(refused.is_set)
        await asyncio.sleep(0.005)  # for a thread to report its end

    modules = [Noted([], "a", start=doing(start)), Noted([], "b", stop=wait_for_refusal)]
    async with ka.Engine(modules, workers=1, grace=0):
        await turns()
    assert warnings(caplog) == []


async def test_a_job_that_spawns_in_a_loop_while_the_engine_stops_logs_nothing(caplog):
    async def spawner():
        engine.stop()
        while True:
            ka.spawn(asyncio.sleep(0))

    async with ka.Engine(grace=0) as engine:
        job = engine.scheduler.spawn(spawner())
        await engine.wait_stopped()
    assert warnings(caplog) == []
    assert isinstance(job.exception(), ka.ClosedError)


async def test_what_a_job_spawns_after_the_halt_is_excused_like_that_job(caplog):
    halted, done = asyncio.Event(), asyncio.Event()

    async def order(ticker):
        await ticker.call(int)

    async def orders(ticker):
        await halted.wait()
        await asyncio.wait([ka.spawn(order(ticker))])
        done.set()

    async def stop(ctx):
        halted.set()
        await done.wait()

    start = doing(lambda ctx: ctx.spawn(orders(ctx.ticker("world", float))))
    async with ka.Engine([Noted([], "a", start=start), Noted([], "b", stop=stop)], workers=1, grace=0):
        pass
    assert warnings(caplog) == []


async def test_work_that_a_stop_hook_starts_is_not_excused(caplog):
    first = Noted([], "a")

    async def save(ticker):
        await ticker.call(int)

    async def stop(ctx):
        await asyncio.wait([first.ctx.spawn(save(ticker))])

    async with ka.Engine([first, Noted([], "b", stop=stop)], workers=1):
        ticker = first.ctx.ticker("world", float)
    assert [type(each.exc_info[1]) for each in errors(caplog)] == [ka.ClosedError]


async def test_map_in_a_clean_up_at_the_stop_names_the_way_out(caplog):
    async def job():
        try:
            await forever()
        finally:
            await ka.map(asyncio.sleep, [0])

    async with context(grace=0) as ctx:
        ctx.spawn(job())
        await turns()
    assert len(errors(caplog)) == 1
    assert "await each call in a loop; or move the work to the module's stop" in caplog.text


@pytest.mark.parametrize("reached", ["directly", "through an await", "through gather", "through a group"])
async def test_the_work_of_a_frames_job_is_cancelled_once(reached):
    go_on, seen = asyncio.Event(), []

    async def work():
        try:
            await forever()
        finally:
            await go_on.wait()
            seen.append(asyncio.current_task().cancelling())

    async def tied():
        if reached == "through a group":
            async with ka.JobGroup() as group:
                group.spawn(work())
        await {"directly": work, "through an await": lambda: ka.spawn(work())}.get(
            reached, lambda: asyncio.gather(ka.spawn(work()))
        )()

    async def set_when_cancelled():
        try:
            await forever()
        finally:
            await turns()
            go_on.set()

    class World(Noted):
        async def update(self, frame):
            frame.spawn(tied(), priority=ka.Priority.MEDIUM)
            self.ctx.spawn(set_when_cancelled())

    async with ka.Engine([World([], "a")], fps=None) as engine:
        await engine.step()
    assert seen == [1]


async def test_a_circle_of_waits_keeps_no_module_from_its_stop(caplog):
    events = []

    async def wait_for_all(ctx):
        await asyncio.gather(*ctx.engine.scheduler.jobs())

    start = doing(lambda ctx: ctx.spawn(wait_for_all(ctx)))
    async with ka.Engine([Noted(events, "a", start=start), Noted(events, "b", start=start)], grace=0):
        await turns()
    assert (names(events, "stop"), warnings(caplog)) == ("ba", [])


async def test_scopes_nest_to_any_depth(caplog):
    events = []
    async with ka.Engine([module := Noted(events, "a")], grace=0, stop_timeout=3600) as engine:
        scope = module.ctx
        for _ in range(5000):
            scope = scope.scope("level")
        job = scope.spawn(forever())
        assert engine.stats().modules["a"].scopes == 5000
        assert repr(scope) == "<Ctx of scope 'level', 5000 deep in module 'a'>"
    assert job.cancelled()
    assert (names(events, "stop"), warnings(caplog)) == ("a", [])


async def test_a_step_of_the_stop_that_fails_keeps_no_other_module_from_its_stop(caplog):
    events = []
    with pytest.raises(ZeroDivisionError):
        async with ka.Engine([Noted(events, "a"), module := Noted(events, "b")]):
            module.ctx._life.cleanups.append(lambda: 1 / 0)
    assert names(events, "stop") == "ba"
    assert len(errors(caplog)) == 1


@pytest.mark.parametrize(
    ("debugger", "stalls", "saved"), [(False, 1, True), (True, 3, True), (False, 3, False)]
)
async def test_time_at_a_breakpoint_does_not_count_against_the_stop_timeout(
    monkeypatch, debugger, stalls, saved
):
    timer, events = FakeTimer(), []
    monkeypatch.setattr(_time, "now", timer)
    monkeypatch.setattr("kerosene_async._jobs._timers._BEAT", 0.001)
    monkeypatch.delitem(sys.modules, "bdb", raising=False)
    if debugger:
        monkeypatch.setitem(sys.modules, "bdb", types.ModuleType("bdb"))

    async def stop(ctx):
        for _ in range(stalls):
            timer.advance(600)
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.005 if saved else 3600)
        events.append("saved")

    with contextlib.nullcontext() if saved else pytest.raises(ka.ModuleError, match="left behind"):
        async with ka.Engine([Noted([], "a", stop=stop)], stop_timeout=60):
            pass
    assert events == ["saved"] * saved


async def test_jobs_that_only_wait_for_their_turn_get_their_clean_up_past_the_timeout(caplog):
    cleaned = []

    async def entity(wait):
        try:
            await wait()
        finally:
            cleaned.append(None)

    async with ka.Engine(fps=None, grace=0, stop_timeout=0, time_slice=0) as engine:
        for wait in [forever, ka.next_frame] * 100:
            engine.scheduler.spawn(entity(wait))
        await engine.settle()
    assert (len(cleaned), warnings(caplog)) == (200, [])


async def test_a_crowd_that_is_left_behind_gets_ten_stacks_and_one_count(caplog):
    async with ka.Scheduler(stop_timeout=0) as jobs:
        crowd = [jobs.spawn(stubborn()) for _ in range(50)]
        await jobs.spawn(asyncio.sleep(0))  # behind them all, however many slices they take
        await jobs.aclose()
    assert all(job.cancelled() for job in crowd)
    assert ["in stubborn" in text for text in warnings(caplog)] == [True] * 10 + [False]
    assert "40 more jobs are left behind too: 'stubborn' of the scheduler (40)" in caplog.text


async def test_a_close_runs_the_queued_calls_whether_or_not_anything_awaits_them(caplog):
    gate, done = Gate(), []
    async with context() as ctx:
        async with ctx.scope("world") as world:
            pool = world.pool("save", 1)
            await occupy(pool, gate)
            awaited = asyncio.ensure_future(pool.run(done.append, "awaited"))
            await turns()
            pool.submit(done.append, "forgotten")
            world.close()
            gate.open()
        await awaited
    assert (done, warnings(caplog)) == (["awaited", "forgotten"], [])


@pytest.mark.parametrize(("cancelled", "logs"), [("its future", 1), ("itself", 0), ("its scope", 0)])
async def test_a_service_that_ends_by_a_cancellation_meant_for_something_else_has_failed(
    cancelled, logs, caplog
):
    async def consume():
        await reply

    async with context() as ctx:
        reply, scope = asyncio.Future(), ctx.scope("s")
        service = scope.service("consume", consume())
        await turns()
        {"its future": reply.cancel, "itself": service.cancel, "its scope": scope.close}[cancelled]()
        with contextlib.suppress(asyncio.CancelledError):
            await service
        assert (ctx.engine.running, scope.error is not None) == (True, logs)
    assert ["service 'consume' of scope 's'" in text for text in warnings(caplog)] == [True] * logs


async def write_late(pool, stopping):
    await stopping.wait()
    await pool.run(int)


@pytest.mark.parametrize("closing", ["engine", "scope"])
async def test_jobs_whose_work_is_refused_in_a_grace_fail_aloud_with_one_traceback(closing, caplog):
    stopping = asyncio.Event()
    async with ka.Engine([module := Noted([], "a")], workers=1, grace=60) as engine:
        scope = module.ctx.scope("room")
        async with ka.Pool("disk", 1) as pool:
            for _ in range(3):
                scope.spawn(write_late(pool, stopping))
        asyncio.get_running_loop().call_soon(stopping.set)
        if closing == "scope":
            await scope.aclose(grace=60)
        else:
            engine.stop()
    assert engine.stats().jobs.failed == 3
    assert [type(each.exc_info[1]) for each in errors(caplog) if each.exc_info] == [ka.ClosedError]
    assert "pool 'disk' is closed" in caplog.text
    assert "failed 2 more times" in caplog.text


@pytest.mark.parametrize("needed", ["scripts", "scene"])
async def test_a_job_in_the_grace_that_needs_the_halted_world_ends_quietly(needed, caplog):
    stopping = asyncio.Event()

    async def job(ctx):
        scripts = ka.Counter()
        ctx.spawn(ka.sleep(1000), counter=scripts)
        await stopping.wait()
        await (scripts.wait() if needed == "scripts" else ctx.start(Noted([], "next")))

    async with context(grace=60) as ctx:
        ended = ctx.spawn(job(ctx))
        await turns()
        ctx.engine.stop()
        stopping.set()
    assert ctx.engine.stats().jobs.failed == 0
    assert warnings(caplog) == []
    assert isinstance(ended.exception(), ka.ClosedError)
