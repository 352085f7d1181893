"""The kinds of module, their order, and what they provide."""

import asyncio
import contextlib
import contextvars
import dataclasses
import functools
import threading

import anyio
import pytest

import kerosene_async as ka
from tests.lifecycle.support import Boom, Foreign, Noted, boom, doing, forever, generator, names
from tests.support import errors


@pytest.mark.every_loop
async def test_preloads_end_before_any_start_and_stop_is_the_exact_reverse():
    events = []

    class Siege(ka.Game):
        def modules(self):
            return [Foreign(events, "c"), Noted(events, "d", preload=lambda ctx: asyncio.sleep(0))]

        async def preload(self, ctx):
            events.append("G.preload")

        async def setup(self, ctx):
            events.append("G.start")

        async def shutdown(self, ctx):
            events.append("G.stop")

    async with ka.Engine([Noted(events, "a"), generator(events, "b")], game=Siege()) as engine:
        modules = engine.stats().modules.values()
        assert [each.phase for each in modules] == [ka.Phase.ENGINE, *[ka.Phase.MODULES] * 4, ka.Phase.GAME]
        assert {each.state for each in modules} == {"running"}
    assert events[:3] == ["a.preload", "d.preload", "G.preload"]
    assert (names(events, "start"), names(events, "stop")) == ("abcdG", "Gdcba")
    assert {each.state for each in engine.stats().modules.values()} == {"stopped"}


@pytest.mark.parametrize("workers", [0, 2])
async def test_preload_can_use_jobs_pools_and_streaming(workers):
    got = []

    async def preload(ctx):
        got.append(await ctx.spawn(asyncio.sleep(0, 1)))
        got.append(await ctx.pool("p").run(int, "2"))
        got.append(await ctx.streaming.load("key", int, "3"))

    async with ka.Engine([Noted([], "a", preload=preload)], workers=workers):
        assert got == [1, 2, 3]


async def test_a_start_that_awaits_a_low_job_ends_beside_a_busy_one():
    async def busy():
        while True:
            await ka.maybe_yield()

    async def start(ctx):
        ctx.spawn(busy())
        await ctx.spawn(asyncio.sleep(0), priority=ka.Priority.LOW)

    async with ka.Engine([Noted([], "a", start=start)]) as engine:
        assert engine.running


async def test_get_gives_the_instance_the_yielded_value_or_what_aenter_returned():
    @ka.module
    async def number(ctx):
        yield 7

    first, last = Noted([], "first"), Noted([], "last")
    async with ka.Engine([first, number, contextlib.nullcontext(b"x"), last]) as engine:
        for source in (engine, last.ctx, last.ctx.scope("room")):
            assert source.get(Noted) is source.get("first") is first
            assert source.get(int) == source.get("number") == 7
            assert source.get(bytes) == source.get("nullcontext") == b"x"
        with pytest.raises(LookupError, match=r"module 'first' found no module that provides 'last'.*before"):
            first.ctx.get("last")
        with pytest.raises(TypeError, match="a class or a module's name, not 3"):
            engine.get(3)


async def test_names_default_to_the_class_or_the_function_and_none_is_reserved():
    @dataclasses.dataclass(frozen=True)
    class Audio(ka.Module):
        volume: int

    async def lobby(size, ctx):
        yield await ctx.streaming.run(int, size)

    nulls = [contextlib.nullcontext(), contextlib.nullcontext()]
    own = Noted([], "streaming")
    async with ka.Engine([Audio(1), ka.module(functools.partial(lobby, 1)), *nulls, own]) as engine:
        assert list(engine.stats().modules)[1:5] == ["Audio", "lobby", "nullcontext", "nullcontext-2"]
        assert engine.get("streaming") is own


async def test_a_module_entered_by_itself_gets_a_private_engine_each_time():
    events = []
    module = Noted(events, "a")
    for _ in range(2):
        async with module as entered:
            assert entered is module
            assert module.ctx.engine.running
        assert not module.ctx.engine.running
    assert events == ["a.preload", "a.start", "a.stop"] * 2


async def test_a_game_entered_by_itself_starts_its_modules_and_runs_frames():
    events, ticked = [], asyncio.Event()

    class Siege(ka.Game):
        def modules(self):
            return [Noted(events, "a")]

        async def update(self, frame):
            ticked.set()

    async with Siege():
        await ticked.wait()
    assert names(events, "stop") == "a"


async def test_a_generator_module_gives_its_value_alone_and_serves_many_engines():
    @ka.module
    async def fresh(ctx):
        yield [ctx.name]

    async with fresh as value, ka.Engine([fresh]) as one, ka.Engine([fresh]) as two:
        assert value == one.get(list) == ["fresh"]
        assert one.get(list) is not two.get(list)


async def test_a_generator_stopped_before_its_yield_can_be_entered_again():
    @ka.module
    async def quitter(ctx):
        ctx.engine.stop()
        await forever()
        yield

    for _ in range(2):
        with pytest.raises(ka.ClosedError, match="stopped before its `yield`"):
            await quitter.__aenter__()


@pytest.mark.parametrize("alone", [True, False])
async def test_overrides_of_aenter_and_aexit_run_once_around_the_hooks(alone):
    events = []

    class Wrapped(Noted):
        async def __aenter__(self):
            events.append("enter")
            return await super().__aenter__()

        async def __aexit__(self, *exit):
            await super().__aexit__(*exit)
            events.append("exit")

    module = Wrapped(events, "a")
    async with module if alone else ka.Engine([module]):
        events.remove("a.preload")
    assert events == ["enter", "a.start", "a.stop", "exit"]


async def test_one_job_enters_and_leaves_a_module():
    variable, seen = contextvars.ContextVar("variable"), []

    @ka.module
    async def scoped(ctx):
        token = variable.set(1)
        with anyio.CancelScope():
            seen.append(asyncio.current_task())
            yield
            seen.append(asyncio.current_task())
        variable.reset(token)

    async with ka.Engine([scoped]):
        assert variable.get(None) is None
    assert seen[0] is seen[1]
    assert isinstance(seen[0], ka.Job)


@pytest.mark.every_loop
@pytest.mark.parametrize("library", ["asyncio", "anyio", "kerosene"])
async def test_a_group_that_fails_around_a_yield_is_fatal_and_stops_in_its_turn(library, caplog):
    events, go = [], asyncio.Event()

    async def child():
        await go.wait()
        raise Boom

    make, add = {
        "asyncio": (asyncio.TaskGroup, lambda group: group.create_task(child())),
        "anyio": (anyio.create_task_group, lambda group: group.start_soon(child)),
        "kerosene": (ka.JobGroup, lambda group: group.spawn(child())),
    }[library]

    @ka.module
    async def grouped(ctx):
        try:
            async with make() as group:
                add(group)
                yield
        finally:
            events.append("b.stop")

    with pytest.raises(ka.ModuleError, match="module 'grouped'") as caught:
        async with ka.Engine([Noted(events, "a"), grouped, Noted(events, "c")]) as engine:
            go.set()
            await engine.wait_stopped()
    assert isinstance(caught.value.__cause__.exceptions[0], Boom)
    assert names(events, "stop") == "cba"
    assert len(errors(caplog)) == 1


@pytest.mark.every_loop
async def test_an_engine_can_be_a_module_of_another():
    events, go = [], asyncio.Event()

    async def fail_later():
        await go.wait()
        await boom()

    inner = ka.Engine([Noted(events, "b", start=doing(lambda ctx: ctx.service("s", fail_later())))])
    with pytest.raises(ka.ModuleError) as caught:
        async with ka.Engine([Noted(events, "a"), inner]):
            go.set()
            await forever()
    assert caught.value.__cause__ is inner.error
    assert names(events, "stop") == "ba"


async def test_what_a_modules_code_spawns_belongs_to_it_at_medium_priority():
    jobs = []

    async def spawns():
        jobs.append(ka.spawn(forever()))

    async def start(ctx):
        await spawns()
        await asyncio.create_task(spawns())
        await ctx.spawn(spawns())
        jobs.append(ctx.engine.scheduler.spawn(forever()))

    async with ka.Engine([Noted([], "a", start=start)]) as engine:
        assert engine.stats().modules["a"].jobs == 4
        assert {job.priority for job in jobs} == {ka.Priority.MEDIUM}
    assert all(job.cancelled() for job in jobs)


def test_engines_run_side_by_side_on_other_threads():
    together, done = threading.Barrier(2, timeout=30), []

    async def main():
        events = []
        async with ka.Engine([Noted(events, "a")]):
            together.wait()
        done.append(events)

    threads = [threading.Thread(target=lambda: asyncio.run(main())) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert done == [["a.preload", "a.start", "a.stop"]] * 2
