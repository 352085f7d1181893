import asyncio
import gc
import threading
import weakref

import pytest

import kerosene_async as ka
from tests.lifecycle.support import Boom, Noted, boom, context, crash, forever
from tests.support import errors, turns


@pytest.mark.every_loop
async def test_closing_a_scope_ends_all_that_it_started_and_nothing_else():
    unloaded = []
    async with context() as ctx:
        outside = ctx.spawn(forever())
        async with ctx.scope("level") as level:
            inner = level.scope("room")
            jobs = [level.spawn(forever()), inner.service("s", forever())]
            thread = inner.thread("t", lambda token: token.sleep(3600))
            pool = level.pool("p")
            level.ticker("k", float)
            level.registry().add("crate", unloaded.append)
            level.mailbox.on(int, crash)
        assert thread.name == "kerosene-m-level-room-t"
        assert (level.closed, inner.closed, thread.is_alive()) == (True, True, False)
        assert all(job.cancelled() for job in jobs)
        with pytest.raises(ka.ClosedError):
            pool.submit(int)
        ctx.mailbox.on(int, print)
        await ctx.engine.settle()
        stats = ctx.engine.stats()
        assert (stats.tickers, stats.threads, stats.modules["m"].scopes) == ((), (), 0)
        assert unloaded == ["crate"]
        assert not outside.done()


async def test_a_modules_scopes_close_before_its_stop_and_its_own_registry_after():
    seen = []

    async def stop(ctx):
        seen.append((room.closed, job.done(), [list(each) for each in registries]))

    async with Noted([], "a", stop=stop) as module:
        room = module.ctx.scope("room")
        job = room.spawn(forever())
        registries = [room.registry(), module.ctx.registry()]
        for registry in registries:
            registry.add("crate")
    assert seen == [(True, True, [[], ["crate"]])]
    assert not registries[1]


@pytest.mark.parametrize(
    "begin",
    [
        lambda room: room.service("x", boom()),
        lambda room: room.thread("x", crash),
        lambda room: room.ticker("x", crash),
    ],
    ids=["service", "thread", "ticker"],
)
async def test_what_would_be_fatal_closes_only_that_scope_and_is_logged(begin, caplog):
    async with context() as ctx:
        level = ctx.scope("level")
        room, neighbour = level.scope("room"), level.scope("other")
        job = room.spawn(forever())
        begin(room)
        await room.wait_closed()
        assert job.cancelled()
        assert isinstance(room.error.__cause__, Boom)
        assert (level.closed, neighbour.closed, level.error, ctx.engine.running) == (False, False, None, True)
    (record,) = errors(caplog)
    assert "'x' of scope 'room' of scope 'level' of module 'm'" in record.message


async def test_what_a_scopes_job_spawns_belongs_to_the_scope():
    async def parent():
        return ka.spawn(forever())

    async with context() as ctx:
        async with ctx.scope("room") as room:
            child = await room.spawn(parent())
        assert child.cancelled()


async def test_a_job_can_close_its_own_scope(caplog):
    async with context(stop_timeout=3600) as ctx:
        room = ctx.scope("room")
        job = room.spawn(room.aclose())
        await room.wait_closed()
        await room.aclose()
    assert job.cancelled()
    assert not errors(caplog)


@pytest.mark.parametrize("where", ["handler", "thread"])
async def test_plain_code_can_close_a_scope(where):
    async with context() as ctx:
        room = ctx.scope("room")
        job = room.spawn(forever())
        if where == "handler":
            room.mailbox.on(int, lambda _: room.close())
            room.mailbox.post(1)
        else:
            room.thread("t", lambda token: room.close())
        await room.wait_closed()
        assert (job.cancelled(), room.error) == (True, None)
    room.close()


async def test_closing_goes_on_when_its_wait_is_cancelled():
    release = threading.Event()
    async with context() as ctx:
        room = ctx.scope("room")
        thread = room.thread("t", lambda token: release.wait())
        closing = asyncio.create_task(room.aclose())
        await turns()
        closing.cancel()
        await asyncio.wait([closing])
        release.set()
        await room.wait_closed()
        assert not thread.is_alive()


async def test_a_scope_in_a_discarded_coroutine_still_closes():
    async def holder(room):
        async with room:
            await asyncio.sleep(0)

    async with context() as ctx:
        room = ctx.scope("room")
        coro = holder(room)
        coro.send(None)
        coro.close()
        await turns()
        assert room.closed


async def test_a_closed_scope_is_not_kept_alive():
    async with context() as ctx:
        async with ctx.scope("room") as room:
            room.spawn(forever())
            room.thread("t", lambda token: token.sleep(3600))
            room.mailbox.on(int, print)
            await room.pool("p").run(int)
        gone = weakref.ref(room)
        del room
        await turns()
        gc.collect()
        assert gone() is None


async def test_statistics_cover_nested_scopes_and_scenes_without_visiting_them(monkeypatch):
    def figures():
        with monkeypatch.context() as patch:
            patch.delattr("kerosene_async._modules._lifetime.Lifetime.with_scopes")
            stats = ctx.engine.stats()
        counts = {name: (each.jobs, each.scopes) for name, each in stats.modules.items()}
        return counts, [each.name for each in stats.threads], len(stats.tickers)

    async with context(fps=None, grace=0) as ctx:
        level = ctx.scope("level")
        room = level.scope("room")
        scene = await room.start(ka.Scene())
        menu = scene.scope("menu")
        for each in (ctx, room, scene, menu):
            each.spawn(asyncio.Event().wait())
        room.thread("t", lambda token: token.sleep(3600))
        menu.ticker("k", float)
        assert figures() == (
            {"streaming": (0, 0), "m": (2, 4), "Scene": (2, 1)},
            ["kerosene-m-level-room-t"],
            1,
        )
        await level.aclose()
        assert figures() == ({"streaming": (0, 0), "m": (1, 0)}, [], 0)
