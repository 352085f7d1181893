"""Misuse gets an error at the call that names the value and the way out, with nothing half done."""

import asyncio
import contextlib
import math

import pytest

import kerosene_async as ka
from tests.lifecycle.support import Noted, context, forever, generator, names


async def undecorated(ctx):
    yield


class PlainHook(ka.Module):
    def update(self, frame):
        pass


class YieldingHook(ka.Module):
    async def start(self, ctx):
        yield


class ForgetfulGame(ka.Game):
    def modules(self):
        pass


class AsyncGame(ka.Game):
    async def modules(self):
        return []


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"fps": math.nan}, ValueError, "fps must be a number above 0, not nan"),
        ({"fps": 0}, ValueError, "fps.*not 0"),
        ({"fps": "60"}, TypeError, "fps.*not '60'"),
        ({"fixed_hz": math.inf}, ValueError, "fixed_hz.*finite"),
        ({"workers": -1}, ValueError, "workers.*not -1"),
        ({"workers": 1.5}, TypeError, r"workers.*not 1\.5"),
        ({"stop_timeout": -1}, ValueError, "stop_timeout.*not -1"),
        ({"max_mail": 0}, ValueError, "max_mail.*not 0"),
        ({"game": ka.Game}, TypeError, r"call it, as in Game\(\)"),
        ({"game": ka.Module()}, TypeError, "instance of a Game subclass"),
        ({"game": ForgetfulGame()}, TypeError, r"Game.modules\(\) must be a list of modules, not None"),
        ({"game": AsyncGame()}, TypeError, r"Game.modules\(\) must be a list"),
        ({"modules": ka.Module()}, TypeError, r"write \[\.\.\.\]"),
        ({"modules": [ka.Module]}, TypeError, r"call it, as in Module\(\)"),
        ({"modules": [ka.Game()]}, TypeError, r"Engine\(game=\.\.\.\)"),
        ({"modules": [undecorated]}, TypeError, "decorate the function with @module"),
        ({"modules": [3]}, TypeError, "3 is not a module"),
        ({"modules": [PlainHook()]}, TypeError, "PlainHook.update.*must be `async def`"),
        ({"modules": [YieldingHook()]}, TypeError, "YieldingHook.start.*cannot `yield`"),
        ({"modules": [Noted([], "")]}, ValueError, "must not be empty"),
        ({"modules": [Noted([], 3)]}, TypeError, "must be a string, not 3"),
        ({"modules": [Noted([], "a", math.nan)]}, ValueError, "a.stop_timeout.*not nan"),
        ({"modules": [Noted([], "a"), generator([], "a")]}, ValueError, "two modules are named 'a'"),
        ({"modules": [contextlib.nullcontext()] * 2}, ValueError, "named 'nullcontext': list it once"),
    ],
)
def test_an_engine_refuses_bad_arguments(options, kind, message):
    with pytest.raises(kind, match=message):
        ka.Engine(**options)


def test_the_decorator_needs_an_async_generator_that_takes_ctx():
    async def without_ctx():
        yield

    with pytest.raises(TypeError, match=r"forever is not one.*one `yield`"):
        ka.module(forever)
    with pytest.raises(TypeError, match="without_ctx to take one argument, ctx"):
        ka.module(without_ctx)


@pytest.mark.parametrize(("count", "message"), [(0, "without a `yield`"), (2, "yielded twice")])
async def test_a_generator_must_yield_once_and_is_cleaned_up_regardless(count, message):
    cleaned = []

    @ka.module
    async def odd(ctx):
        try:
            for _ in range(count):
                yield
        finally:
            cleaned.append(True)

    with pytest.raises(ka.ModuleError, match=f"module 'odd'.*{message}"):
        async with odd:
            pass
    assert cleaned == [True]


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda ctx: ctx.spawn(forever), TypeError, "call it"),
        (lambda ctx: ctx.spawn(forever(), priority=7), ValueError, "7"),
        (lambda ctx: ctx.service("x", forever), TypeError, "call it"),
        (lambda ctx: ctx.service(forever(), "x"), TypeError, "name of a service must be a string"),
        (lambda ctx: ctx.service("x", forever(), priority=7), ValueError, "7"),
        (lambda ctx: ctx.thread("x", forever), TypeError, "plain function"),
        (lambda ctx: ctx.thread("x", forever()), TypeError, "not a coroutine"),
        (lambda ctx: ctx.thread("x", lambda: None), TypeError, "one argument, token"),
        (lambda ctx: ctx.thread(print, "x"), TypeError, "name of a thread must be a string"),
        (lambda ctx: ctx.thread("x", print, stack_size=1), ValueError, "stack_size.*not 1"),
        (lambda ctx: ctx.ticker("x", forever), TypeError, "plain function"),
        (lambda ctx: ctx.ticker("x", lambda: None), TypeError, "one argument, dt"),
        (lambda ctx: ctx.ticker("x", print, hz=0), ValueError, "hz.*not 0"),
        (lambda ctx: ctx.pool("x", -1), ValueError, "workers.*not -1"),
        (lambda ctx: ctx.command("x", 3), TypeError, "needs a function"),
        (lambda ctx: ctx.scope(""), ValueError, "must not be empty"),
    ],
)
async def test_a_ctx_refuses_bad_arguments_and_starts_nothing(misuse, kind, message):
    async with context() as ctx:
        with pytest.raises(kind, match=message):
            misuse(ctx)
        stats = ctx.engine.stats()
        assert (stats.jobs.live, stats.threads, stats.tickers, len(stats.pools)) == (0, (), (), 1)


@pytest.mark.parametrize(
    "use",
    [
        lambda ctx: ctx.spawn(forever()),
        lambda ctx: ctx.service("x", forever()),
        lambda ctx: ctx.thread("x", print),
        lambda ctx: ctx.ticker("x", print),
        lambda ctx: ctx.pool("x"),
        lambda ctx: ctx.command("x", print),
        lambda ctx: ctx.registry(),
        lambda ctx: ctx.scope("x"),
    ],
    ids=["spawn", "service", "thread", "ticker", "pool", "command", "registry", "scope"],
)
async def test_a_ctx_refuses_work_from_another_thread_and_after_it_closes(use):
    async with context() as ctx:
        with pytest.raises(ka.WrongThreadError, match=r"mailbox\.call"):
            await asyncio.to_thread(use, ctx)
        async with ctx.scope("room") as room:
            pass
        with pytest.raises(ka.ClosedError, match="scope 'room' of module 'm' is closed"):
            use(room)
    with pytest.raises(ka.ClosedError, match="module 'm' is closed"):
        use(ctx)


async def test_without_threads_ctx_thread_points_to_tickers_and_services():
    async with context(workers=0) as ctx:
        with pytest.raises(RuntimeError, match=r"ctx\.ticker\(\) or ctx\.service\(\)"):
            ctx.thread("x", print)


async def test_an_engine_is_used_only_while_open_and_entered_only_once():
    engine = ka.Engine(fps=None)
    for use in (engine.stats, lambda: engine.mailbox, lambda: engine.console):
        with pytest.raises(ka.ClosedError, match="not open yet"):
            use()
    async with engine:
        with pytest.raises(RuntimeError, match="only once"):
            await engine.__aenter__()
        for use in (engine.step, engine.settle, lambda: engine.__aexit__(None, None, None)):
            with pytest.raises(ka.WrongThreadError):
                await asyncio.to_thread(asyncio.run, use())
        with pytest.raises(RuntimeError, match="cannot await settle"):
            await engine.scheduler.spawn(engine.settle())
        assert engine.running
    with pytest.raises(ka.ClosedError, match="not running"):
        await engine.step()


async def test_a_module_runs_in_one_engine_at_a_time_and_the_first_is_unharmed():
    events = []
    module = Noted(events, "a")
    first, second = await asyncio.gather(module.__aenter__(), module.__aenter__(), return_exceptions=True)
    assert first is module
    assert "already running" in str(second)
    with pytest.raises(ka.ModuleError, match="already running"):
        await ka.Engine([module]).__aenter__()
    assert module.ctx.engine.running
    await module.__aexit__(None, None, None)
    assert not module.ctx.engine.running
    assert (names(events, "start"), names(events, "stop")) == ("a", "a")
