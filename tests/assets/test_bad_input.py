"""Bad input gets a clear error, and loses nothing else."""

import asyncio
import sys

import pytest

import kerosene_async as ka
from tests.assets.support import Disk, opened, world


def corrupt(_):
    raise OSError("corrupt")


async def corrupt_async(_):
    raise OSError("corrupt")


async def cancels_itself(_):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("options", "kind", "text", "unloads"),
    [
        ({"load": corrupt}, OSError, "corrupt", []),
        ({"load": corrupt_async}, OSError, "corrupt", []),
        ({"load": cancels_itself}, RuntimeError, "was cancelled", []),
        ({"load": lambda key: corrupt_async(key)}, TypeError, "returned a coroutine", []),
        ({"finish": corrupt}, OSError, "corrupt", []),
        ({"finish": lambda _: next(iter(()))}, RuntimeError, "StopIteration", []),
        ({"finish": lambda key: corrupt_async(key)}, TypeError, "returned a coroutine", []),
        ({"size": corrupt}, OSError, "corrupt", ["a"]),
        ({"size": str}, TypeError, "the size of asset 'a'", ["a"]),
        ({"size": lambda _: 101}, ValueError, "more than the whole budget", ["a"]),
    ],
)
async def test_a_failure_reaches_every_waiter_and_is_not_cached(options, kind, text, unloads):
    async with opened(100, 1) as (_, _, assets):
        disk = Disk(assets)
        with disk.request("other") as other:
            await other
        for handle in [disk.request("a", **options), disk.request("a")]:
            with pytest.raises(kind, match=text):
                await handle
            assert (handle.ready, handle.failed) == (False, True)
        assert disk.unloads == unloads
        assert await disk.request("a") == "a"


async def test_a_key_that_cannot_be_shown_still_loads():
    class Key:
        __repr__ = corrupt

    async with opened() as (_, _, assets):
        assert await assets.request(Key(), asyncio.sleep, 0, "a", finish=str.upper) == "A"


async def test_an_asset_known_to_be_too_large_never_loads():
    async with opened(100) as (_, _, assets):
        handle = assets.request("a", pytest.fail, size=101)
        with pytest.raises(ValueError, match="'a' takes 101 bytes"):
            await handle


@pytest.mark.parametrize(
    "options", [{"load": corrupt}, {"unload": corrupt}, {"unload": lambda key: corrupt_async(key)}]
)
async def test_a_failure_that_nobody_sees_is_logged_and_fails_a_test(options, caplog):
    with pytest.raises(AssertionError, match="load of asset 'a' of module 'world' failed unseen"):
        async with opened() as (engine, _, assets):
            disk = Disk(assets)
            disk.request("a", **options)
            disk.request("b")
            await engine.settle()
    assert (disk.unloads, len(caplog.records)) == (["b"], 1)


@pytest.mark.parametrize("keys", ["a", "ab", "abc"])
async def test_a_circle_is_named(keys):
    async with opened() as (_, _, assets):

        async def load(index):
            following = (index + 1) % len(keys)
            await assets.request(keys[following], load, following)

        for handle in [assets.request(key, load, index) for index, key in enumerate(keys)]:
            with pytest.raises(RuntimeError, match=r"in a circle: 'a' -> .*'a'"):
                await handle


async def test_an_exit_in_finish_stops_the_engine():
    with pytest.raises(SystemExit):
        async with ka.Engine([world], workers=0) as engine:
            engine.get(world).assets(100).request("a", int, finish=sys.exit)
            await engine.wait_stopped()


@pytest.mark.one_loop
async def test_misuse_is_refused_and_leaves_nothing_behind():
    async with opened() as (_, ctx, assets):
        with assets.request("a", int) as handle:
            await handle
        for kind, text, misuse in [
            (ka.ClosedError, "has been released", lambda: handle.value),
            (ValueError, "budget", lambda: ctx.assets(-1)),
            (ValueError, "limit", lambda: ctx.assets(1, limit=0)),
            (TypeError, "hashable", lambda: assets.request([], int)),
            (TypeError, "key first", lambda: assets.request(int, "1")),
            (TypeError, "not a coroutine", lambda: assets.request("a", corrupt_async(1))),
            (TypeError, "plain function", lambda: assets.request("b", int, finish=corrupt_async)),
            (ValueError, "size", lambda: assets.request("b", int, size=-1)),
            (TypeError, "priority", lambda: assets.request("b", int, priority="high")),
            (TypeError, "order", lambda: assets.request("b", int, order="near")),
            (ValueError, "nan", lambda: setattr(handle, "order", float("nan"))),
        ]:
            with pytest.raises(kind, match=text):
                misuse()
        with pytest.raises(ka.WrongThreadError):
            await asyncio.to_thread(assets.request, "a", int)
        stats = assets.stats()
        assert (stats.cached, stats.held, stats.waiting) == (1, 0, 0)
