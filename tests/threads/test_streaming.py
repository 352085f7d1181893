import asyncio
import weakref

import pytest

import kerosene_async as ka
from kerosene_async import Priority
from tests.support import errors, turns, until
from tests.threads.support import Gate, Thing, coroutine_function, fail, hosted, on_thread, until_freed


@pytest.mark.parametrize(("workers", "size"), [(0, 0), (1, 1), (4, 4), (16, 4)])
async def test_streaming_has_at_most_four_workers(workers, size):
    async with hosted(workers=workers) as ctx:
        assert await ctx.streaming.run(abs, -1) == 1
        assert [pool.workers for pool in ctx.engine.stats().pools] == [size]


@pytest.mark.parametrize("workers", [0, 1, 4])
async def test_concurrent_requests_for_a_key_share_one_load_and_nothing_is_cached(workers):
    async with hosted(workers=workers) as ctx:
        load = ctx.streaming.load
        things = await asyncio.gather(*[load(n % 2, Thing) for n in range(20)])
        assert things == things[:2] * 10
        assert things[0] is not things[1]
        assert await load(0, Thing) is not things[0]
        reference = weakref.ref(things.pop(0))
        things.clear()
        await turns()
        await until_freed(lambda: reference() is None)


@pytest.mark.parametrize("workers", [0, 2])
async def test_a_failed_load_reaches_every_request_and_can_be_tried_again(workers, caplog):
    async with hosted(workers=workers) as ctx:
        requests = [ctx.streaming.load("key", fail) for _ in range(3)]
        outcomes = await asyncio.gather(*requests, return_exceptions=True)
        assert [type(each) for each in outcomes] == [ValueError] * 3
        assert await ctx.streaming.load("key", abs, -1) == 1
    assert not errors(caplog)


async def test_cancelled_requests_leave_a_running_load_to_later_ones():
    gate = Gate()
    async with hosted() as ctx:
        first = ctx.spawn(ctx.streaming.load("key", gate, "texture"))
        await until(lambda: gate.entered)
        first.cancel()
        await asyncio.wait([first])
        second, third = (ctx.spawn(ctx.streaming.load("key", gate, "again")) for _ in range(2))
        await turns()
        second.cancel()
        gate.open()
        assert await third == "texture"
    assert gate.entered == ["texture"]


async def test_a_queued_load_that_nobody_wants_any_more_never_starts():
    gate = Gate()
    async with hosted(workers=1) as ctx:
        ctx.spawn(ctx.streaming.run(gate, "busy"))
        await until(lambda: gate.entered)
        async with ctx.scope("level") as level:
            for _ in range(3):
                level.spawn(ctx.streaming.load("key", gate, "unwanted"))
            await turns()
        gate.open()
        assert await ctx.streaming.load("key", gate, "wanted") == "wanted"
    assert gate.entered == ["busy", "wanted"]


async def test_a_shared_load_has_the_highest_priority_of_its_requests():
    gate = Gate()
    async with hosted(workers=1) as ctx:
        jobs = [ctx.spawn(ctx.streaming.run(gate, "busy"))]
        await until(lambda: gate.entered)
        for key, priority in [
            ("a", Priority.LOW),
            ("b", Priority.MEDIUM),
            ("a", Priority.HIGH),
            ("a", Priority.LOW),
        ]:
            jobs.append(ctx.spawn(ctx.streaming.load(key, gate, key), priority=priority))
            await turns()
        gate.open()
        await asyncio.gather(*jobs)
    assert gate.entered == ["busy", "a", "b"]


@pytest.mark.parametrize("workers", [0, 2])
async def test_streaming_serves_from_the_first_preload_to_the_last_stop(workers):
    loaded = []

    class Assets(ka.Module):
        async def preload(self, ctx):
            loaded.append(await ctx.streaming.load("key", str, "preload"))

        async def stop(self, ctx):
            self.streaming = ctx.streaming
            loaded.append(await ctx.streaming.load("key", str, "stop"))

    async with ka.Engine([assets := Assets()], workers=workers):
        pass
    assert loaded == ["preload", "stop"]
    with pytest.raises(ka.ClosedError):
        await assets.streaming.load("key", str)


async def test_misuse_is_refused_even_when_the_key_is_loading():
    gate = Gate()
    async with hosted() as ctx:
        load = ctx.streaming.load
        job = ctx.spawn(load("key", gate))
        await until(lambda: gate.entered)
        with pytest.raises(TypeError, match=r"hashable key, not \[1\]"):
            await load([1], str)
        with pytest.raises(TypeError, match="async def"):
            await load("key", coroutine_function)
        with pytest.raises(ValueError, match="not 7"):
            await load("key", str, priority=7)
        with pytest.raises(ka.WrongThreadError):
            await on_thread(lambda: asyncio.run(load("key", str)))
        gate.open()
        await job
