"""What is fatal, what is not, and what leaving raises."""

import asyncio
import sys

import anyio
import pytest

import kerosene_async as ka
from tests.lifecycle.support import Boom, Noted, boom, context, crash, doing, every_kind, forever, names
from tests.support import errors, turns, until


def five(events, third):
    return [Noted(events, "a"), Noted(events, "b"), third, Noted(events, "d"), Noted(events, "e")]


@every_kind
@pytest.mark.every_loop
async def test_a_failed_start_stops_the_started_in_reverse_and_raises(kind, caplog):
    events = []
    with pytest.raises(ka.ModuleError, match=r"start\(\) of module 'c' failed: Boom") as caught:
        async with ka.Engine(five(events, kind(events, "c", start=boom))):
            events.append("body")
    assert (names(events, "start"), names(events, "stop")) == ("abc", "ba")
    assert (caught.value.module, type(caught.value.__cause__)) == ("c", Boom)
    assert "body" not in events
    assert len(errors(caplog)) == 1
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize(("hook", "stopped"), [("preload", ""), ("start", "ba"), ("stop", "edcba")])
async def test_generator_exit_from_a_hook_is_fatal_like_any_exception(hook, stopped, caplog):
    async def leave(ctx):
        raise GeneratorExit

    events = []
    with pytest.raises(ka.ModuleError, match=f"'c.{hook}' of module 'c' failed: GeneratorExit"):
        async with ka.Engine(five(events, Noted(events, "c", **{hook: leave}))):
            pass
    assert names(events, "stop") == stopped
    assert len(errors(caplog)) == 1


@pytest.mark.parametrize(("hook", "expected"), [("preload", "cba"), ("start", "edcba")])
async def test_after_a_failed_start_every_ctx_is_closed_in_reverse(hook, expected):
    events = []

    async def hold(name):
        try:
            await forever()
        finally:
            events.append(f"{name}.closed")

    class Holder(Noted):
        async def preload(self, ctx):
            ctx.spawn(hold(self.name), priority=ka.Priority.HIGH)
            await turns()
            await super().preload(ctx)

    modules = [Holder(events, name, **({hook: boom} if name == "c" else {})) for name in "abcde"]
    with pytest.raises(ka.ModuleError, match=hook):
        async with ka.Engine(modules):
            pass
    assert names(events, "closed") == expected
    assert names(events, "stop") == ("ba" if hook == "start" else "")


@pytest.mark.every_loop
@pytest.mark.parametrize("hook", ["preload", "start"])
async def test_a_host_cancelled_during_the_start_rolls_back(hook, caplog):
    events = []
    task = asyncio.create_task(ka.Engine(five(events, Noted(events, "c", **{hook: forever}))).__aenter__())
    await until(lambda: f"c.{hook}" in events)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert names(events, "stop") == ("ba" if hook == "start" else "")
    assert not errors(caplog)


@pytest.mark.every_loop
@pytest.mark.parametrize(
    ("begin", "kind", "workers"),
    [
        (lambda ctx: ctx.service("x", boom()), ka.ModuleError, 1),
        (lambda ctx: ctx.thread("x", crash), ka.EngineThreadError, 1),
        (lambda ctx: ctx.ticker("x", crash), ka.EngineThreadError, 1),
        (lambda ctx: ctx.ticker("x", crash), ka.EngineThreadError, 0),
    ],
    ids=["service", "thread", "ticker", "ticker without threads"],
)
async def test_a_fatal_error_is_logged_at_once_stops_in_order_and_ends_the_body(begin, kind, workers, caplog):
    events, logged = [], []
    first, last = (
        Noted(events, "a"),
        Noted(events, "b", stop=doing(lambda ctx: logged.extend(errors(caplog)))),
    )
    with pytest.raises(kind, match="'x' of module 'a' failed") as caught:
        async with ka.Engine([first, last], workers=workers) as engine:
            begin(first.ctx)
            await forever()
    assert type(caught.value) is kind
    assert caught.value is engine.error
    assert [record.exc_info[1] for record in logged] == [caught.value.__cause__]
    assert errors(caplog) == logged
    assert names(events, "stop") == "ba"
    assert asyncio.current_task().cancelling() == 0
    await turns()


@pytest.mark.parametrize("hook", ["fixed_update", "update", "render"])
async def test_a_failed_frame_hook_is_fatal_and_step_raises_it(hook, caplog):
    events = []
    module = Noted(events, "a")
    setattr(module, hook, boom)
    with pytest.raises(ka.ModuleError, match=rf"^{hook}\(\) of module 'a'"):
        async with ka.Engine([module], fps=None) as engine:
            await engine.step(5)
            events.append("body")
    assert events[-2:] == ["a.start", "a.stop"]
    assert len(errors(caplog)) == 1


async def test_a_games_errors_name_the_hooks_that_it_wrote():
    class Siege(ka.Game):
        setup = boom

    with pytest.raises(ka.ModuleError, match=r"setup\(\) of module 'Siege'"):
        await Siege().__aenter__()


async def test_failed_jobs_calls_and_handlers_are_logged_and_not_fatal(caplog):
    async with context() as ctx:
        ctx.spawn(boom())
        ctx.pool("p").submit(crash)
        ctx.mailbox.on(int, crash)
        ctx.mailbox.post(1)
        assert await ctx.service("returns", asyncio.sleep(0, 7)) == 7
        ctx.service("cancelled", forever()).cancel()
        await ctx.engine.settle()
        assert ctx.engine.running
    assert [type(record.exc_info[1]) for record in errors(caplog)] == [Boom] * 3


@every_kind
async def test_a_stop_that_raises_is_logged_the_others_stop_and_leaving_raises_the_first(kind, caplog):
    events = []
    with pytest.raises(ka.ModuleError, match=r"stop\(\) of module 'c'"):
        async with ka.Engine(
            [Noted(events, "a"), kind(events, "b", stop=boom), kind(events, "c", stop=boom)]
        ):
            pass
    assert names(events, "stop") == "cba"
    assert len(errors(caplog)) == 2


@pytest.mark.parametrize("own", [KeyError, ka.ClosedError])
async def test_the_bodys_own_exception_wins_over_a_later_one_from_stop(own, caplog):
    with pytest.raises(own):
        async with ka.Engine([Noted([], "a", stop=boom)]):
            raise own
    assert [type(record.exc_info[1]) for record in errors(caplog)] == [Boom]


@pytest.mark.parametrize(("own", "logged"), [(KeyError, [Boom, KeyError]), (ka.ClosedError, [Boom])])
async def test_a_fatal_error_wins_over_a_later_one_from_the_body(own, logged, caplog):
    with pytest.raises(ka.ModuleError):
        async with context() as ctx:
            ctx.service("x", boom())
            try:
                await forever()
            finally:
                raise own
    assert [type(record.exc_info[1]) for record in errors(caplog)] == logged


async def test_a_failed_service_that_a_hook_awaits_is_reported_once(caplog):
    with pytest.raises(ka.ModuleError, match="service 'x'"):
        await Noted([], "a", start=lambda ctx: ctx.service("x", boom())).__aenter__()
    assert len(errors(caplog)) == 1


async def test_a_hook_that_awaits_a_cancelled_job_has_failed():
    jobs = []
    start = doing(lambda ctx: jobs.append(ctx.spawn(forever())))
    with pytest.raises(ka.ModuleError, match=r"stop\(\).*awaited something that was"):
        async with Noted([], "a", start=start, stop=lambda ctx: jobs[0]):
            pass


async def test_a_module_cancelled_between_preload_and_start_has_failed():
    jobs = []
    first = Noted([], "a", preload=doing(lambda ctx: jobs.append(asyncio.current_task())))

    async def cancel_it(ctx):
        jobs[0].cancel()
        await turns()

    with pytest.raises(ka.ModuleError, match="module 'a' failed: it was cancelled"):
        await ka.Engine([first, Noted([], "b", preload=cancel_it)]).__aenter__()


async def test_an_exception_that_cannot_be_shown_is_still_fatal():
    class Shy(Exception):
        __repr__ = crash

    async def start(ctx):
        raise Shy

    with pytest.raises(ka.ModuleError, match="failed: Shy"):
        await Noted([], "a", start=start).__aenter__()


@pytest.mark.every_loop
@pytest.mark.parametrize("delay", range(8))
async def test_two_failures_and_a_cancelled_host_make_one_stop_and_lose_nothing(delay, caplog):
    events, go, caught = [], asyncio.Event(), []

    async def fail():
        try:
            events.append("waiting")
            await go.wait()
        finally:  # on a slow machine the stop can come between the two
            raise Boom

    async def host():
        start = doing(lambda ctx: ctx.service("x", fail()))
        try:
            async with ka.Engine([Noted(events, name, start=start) for name in "ab"]):
                events.append("body")
                await forever()
        except ka.ModuleError as error:
            caught.append(error)
        await forever()

    task = asyncio.create_task(host())
    await until(lambda: "body" in events and events.count("waiting") == 2)
    go.set()
    await turns(delay)
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), task.cancelling()) == (True, 1)
    assert [error.__cause__ for error in caught] == [errors(caplog)[0].exc_info[1]]
    assert len(errors(caplog)) == 2
    assert names(events, "stop") == "ba"


@pytest.mark.every_loop
@pytest.mark.parametrize("scope", ["asyncio", "anyio"])
@pytest.mark.parametrize("fails", [False, True])
async def test_a_timeout_around_the_engine_takes_its_cancellation_back(scope, fails):
    engine = ka.Engine([Noted([], "a", stop=boom if fails else lambda ctx: turns())])
    with pytest.raises(ka.ModuleError if fails else TimeoutError):
        if scope == "asyncio":
            async with asyncio.timeout(None) as timeout, engine:
                timeout.reschedule(0)
                await forever()
        else:
            with anyio.fail_after(3600) as timeout:
                async with engine:
                    timeout.deadline = 0
                    await forever()
    await turns()
    assert asyncio.current_task().cancelling() == 0


async def test_a_watcher_learns_of_the_error_when_the_task_that_entered_has_ended():
    module = Noted([], "a")
    engine = await asyncio.create_task(ka.Engine([module], workers=1).__aenter__())
    module.ctx.thread("x", crash)
    await engine.wait_stopped()
    assert isinstance(engine.error, ka.EngineThreadError)
    with pytest.raises(ka.ClosedError):
        engine.scheduler.spawn(forever())
    with pytest.raises(ka.EngineThreadError):
        await engine.__aexit__(None, None, None)


async def leave(*_):
    sys.exit(3)


@pytest.mark.parametrize(
    ("actions", "stopped"),
    [
        ({"preload": leave}, ""),
        ({"start": leave}, "a"),
        ({"start": lambda ctx: ctx.spawn(leave())}, "a"),
        ({"start": doing(lambda ctx: ctx.spawn(leave()))}, "ba"),
        ({"start": doing(lambda ctx: ctx.service("x", leave()))}, "ba"),
        ({"start": doing(lambda ctx: ctx.scope("s").service("x", leave()))}, "ba"),
        ({"start": doing(lambda ctx: ctx.ticker("x", lambda dt: sys.exit(3)))}, "ba"),
        ({"start": doing(lambda ctx: ctx.engine.stop()), "stop": leave}, "ba"),
    ],
    ids=["preload", "start", "awaited job", "job", "service", "scope", "ticker", "stop"],
)
async def test_system_exit_is_raised_again_after_an_orderly_stop(actions, stopped, caplog):
    events = []
    with pytest.raises(SystemExit) as caught:
        async with ka.Engine([Noted(events, "a"), Noted(events, "b", **actions)]):
            await forever()
    assert caught.value.code == 3
    assert names(events, "stop") == stopped
    assert not caplog.records


@pytest.mark.parametrize("first", ["body", "module"])
async def test_an_exit_that_comes_second_is_logged(first, caplog):
    modules = [Noted([], "a", stop=leave), *([Noted([], "b", stop=boom)] if first == "module" else [])]
    with pytest.raises(Boom if first == "body" else ka.ModuleError):
        async with ka.Engine(modules):
            if first == "body":
                raise Boom
    assert "SystemExit(3)" in caplog.records[-1].message


@pytest.mark.parametrize("where", ["a job", "the body", "a host"])
def test_a_clean_exit_does_not_hide_a_stop_that_fails(where):
    async def leave():
        raise SystemExit(0)

    async def main():
        async with engine:
            await (leave() if where == "the body" else asyncio.wait([engine.scheduler.spawn(leave())]))

    engine = ka.Engine([Noted([], "a", stop=boom)], workers=0)
    with pytest.raises(ka.ModuleError, match=r"stop\(\) of module 'a' failed"):
        if where == "a host":
            with engine.hosted():
                raise SystemExit
        asyncio.run(main())
