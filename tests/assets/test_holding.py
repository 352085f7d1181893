"""What stays loaded, and for how long."""

import asyncio
import gc
import threading
import weakref

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.assets.support import Disk, call, opened, world


async def test_the_least_recently_used_go_once_over_budget():
    async with opened(30) as (engine, _, assets):
        disk = Disk(assets)
        for key in "abcad":
            with disk.request(key) as handle:
                await handle
        await engine.settle()
        assert (disk.loads, disk.unloads, assets.stats().bytes) == (list("abcd"), ["b"], 30)


async def test_what_an_evicted_asset_held_goes_before_newer_assets():
    async with opened(30) as (_, _, assets):
        disk = Disk(assets)
        for request in [("entity", disk.holding, "texture"), ("a",), ("b",), ("c",)]:
            with disk.request(*request) as handle:
                await handle
        assert disk.unloads == ["entity", "texture"]


async def test_held_assets_stay_beyond_the_budget_with_one_warning(caplog):
    async with opened(15) as (_, _, assets):
        disk = Disk(assets)
        for key in "abcd":
            await disk.request(key)
        assert (disk.unloads, assets.stats().held_bytes) == ([], 40)
    assert ["over its budget of 15" in each.getMessage() for each in caplog.records] == [True]


async def test_a_scene_that_closes_in_mid_load_releases_only_its_own():
    async with opened(limit=2) as (engine, ctx, assets):
        disk, scene = Disk(assets), ctx.scope("scene")
        kept = disk.request("shared", disk.gated)
        for key in "abc":
            [handle] = await scene.spawn(
                call(disk.request, key, disk.holding, "shared", (key * 2, disk.gated))
            )
        await engine.settle()
        waiter = asyncio.ensure_future(handle)
        await scene.aclose()
        with pytest.raises(ka.ClosedError, match="'c' has been released"):
            await waiter
        disk.gates["shared"].set()
        await engine.settle()
        assert (kept.value, disk.loads, assets.progress) == ("shared", ["shared", "aa"], (4, 4))
        assert (assets.stats().loading, assets.stats().waiting) == (0, 0)


async def test_a_scope_keeps_no_released_or_failed_handles():
    async def use(assets):
        with assets.request("a", int) as released:
            await released
        with pytest.raises(ValueError):
            await (failed := assets.request("b", int, "x"))
        return [weakref.ref(released), weakref.ref(failed)]

    async with opened() as (engine, ctx, assets):
        references = await ctx.spawn(use(assets))
        await engine.settle()
        gc.collect()
        assert [each() for each in references] == [None, None]


async def test_caches_close_after_stop_with_dependents_first():
    events = []

    @ka.module
    async def art(ctx):
        entities, textures = ctx.assets(1000), ctx.assets(1000)

        async def entity():
            return textures.request("t", str, "texture", unload=events.append)

        handle = entities.request("e", entity, unload=lambda need: events.append(f"user of {need.value}"))
        await (await handle)
        yield entities
        events.append(await entities.request("late", Disk(entities).holding, "in stop"))
        events.append(handle.ready)

    async with testing.engine(art) as engine:
        assets = engine.get(art)
    assert events == ["in stop", True, "user of texture", "texture"]
    with pytest.raises(ka.ClosedError, match="assets of module 'art' are closed"):
        assets.request("e", int)


async def test_a_value_that_arrives_after_the_close_is_unloaded():
    async with opened(workers=1) as (engine, ctx, _):
        scope, started, go = ctx.scope("level"), threading.Event(), threading.Event()
        disk = Disk(scope.assets(100))
        handle = disk.request("slow", lambda key: started.set() or (go.wait(30) and key))
        disk.request("queued")
        await asyncio.to_thread(started.wait, 30)
        await scope.aclose()
        with pytest.raises(ka.ClosedError, match="has closed"):
            await handle
        go.set()
        await engine.settle()
        assert (disk.loads, disk.unloads) == ([], ["slow"])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("turns", [0, 1, 3, 10, 30])
async def test_a_stop_in_mid_load_is_quiet_and_unloads_all_that_was_finished(workers, turns, caplog):
    finished = []
    async with opened(10_000, 3, workers=workers, always_yield=True) as (_, _, assets):
        disk = Disk(assets)
        for n in range(30):
            disk.request(
                n, disk.holding, f"t{n}", finish=lambda n: finished.append(n) or n, priority=ka.Priority.LOW
            )
        for _ in range(turns):
            await asyncio.sleep(0)
    textures = [key for key in disk.loads if isinstance(key, str)]
    assert sorted(disk.unloads, key=str) == sorted(finished + textures, key=str)
    assert not caplog.records


async def test_a_grace_sees_waiting_loads_through():
    async def use(disk):
        return [await handle for handle in [disk.request(key, disk.gated) for key in "abc"]]

    async with opened() as (engine, ctx, _):
        scope = ctx.scope("level")
        disk = Disk(scope.assets(100, limit=1))
        job = scope.spawn(use(disk))
        await engine.settle()
        for key in "abc":
            disk.gates[key].set()
        await scope.aclose(grace=30)
        assert job.result() == disk.unloads == list("abc")


async def test_the_console_lists_every_cache():
    async with testing.engine(world) as engine:
        ctx, execute = engine.get(world), engine.console.execute
        assert await execute("assets") == "No asset caches."
        await ctx.assets(2048).request("a", bytes, 1024)
        async with ctx.scope("level") as scope:
            scope.assets(float("inf"))
            _, first, second = (await execute("assets")).splitlines()
            assert first.split()[:5] == ["world", "2.0", "KiB", "1.0", "KiB"]
            assert second.startswith("world-level")
        assert len((await execute("assets")).splitlines()) == 2


async def test_what_a_closed_cache_held_in_another_counts_as_just_used():
    async with opened(30) as (engine, ctx, assets):
        disk = Disk(assets)
        for key in "ab":
            with disk.request(key) as handle:
                await handle
        async with ctx.scope("level") as scope:
            await scope.assets(100).request("entity", disk.holding, "entity", "texture", size=1)
        await disk.request("c")
        await engine.settle()
        assert disk.unloads == ["a"]


async def test_what_a_scene_requests_for_the_load_that_starts_it_needs_no_slot():
    @ka.module
    async def room(_):
        await disk.request("texture")
        yield

    async with opened(limit=1) as (engine, ctx, assets):
        disk = Disk(assets)
        handle = assets.request("room", ctx.start, room, size=1)
        await engine.settle()
        assert handle.ready
