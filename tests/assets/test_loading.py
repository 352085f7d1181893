"""What loads, when and where."""

import asyncio
import contextlib
import contextvars
import copy
import functools
import gc
import itertools
import random
import threading
import time

import pytest

import kerosene_async as ka
from tests.assets.support import Disk, opened, world

HIGH, MEDIUM, LOW = ka.Priority


@pytest.mark.parametrize("workers", [0, 2])
async def test_a_key_loads_once_on_the_pool_and_finishes_on_the_main_thread(workers):
    async with opened(workers=workers) as (engine, _, assets):
        here = threading.get_ident()
        first = assets.request("a", threading.get_ident, finish=lambda there: (there, threading.get_ident()))
        second = assets.request("a", pytest.fail)
        with pytest.raises(asyncio.InvalidStateError, match="'a' has not loaded"):
            _ = first.value
        await engine.settle()
        assert first.ready and not first.failed and first.value is await second
        assert (first.value[0] == here, first.value[1]) == (not workers, here)
        assert (assets.stats().hits, assets.stats().misses) == (1, 1)


@pytest.mark.parametrize("limit", [1, 20])
async def test_loads_go_by_priority_then_order_then_age_as_last_set(limit):
    async with opened(limit=limit) as (engine, _, assets):
        disk = Disk(assets)
        handles = {key: disk.request(key, order=5) for key in "abcdef"}
        handles["e"].order = 1.5
        handles["a"].priority = LOW
        disk.request("f", priority=HIGH, order=99)
        disk.request("d", priority=HIGH).release()
        handles["c"].release()
        await engine.step()
        assert disk.loads == list("febda")


@pytest.mark.one_loop
async def test_a_crowd_keeps_its_order_through_moves_requests_and_releases():
    async with opened(10**6, 1) as (engine, _, assets):
        disk, dice = Disk(assets), random.Random(0)
        waiting = {key: disk.request(key, disk.gated) for key in range(2000)}
        await engine.settle()
        del waiting[0]
        for handle in waiting.values():
            handle.order = dice.randrange(300)
        disk.gates[0].set()
        await engine.settle()
        del waiting[disk.loads[1]]
        waiting |= {
            key: disk.request(key, disk.gated, order=dice.randrange(300)) for key in range(2000, 2200)
        }
        for key in dice.sample(list(waiting), 200):
            waiting.pop(key).release()
        for key in range(2200):
            disk.gates[key].set()
        await engine.settle()
        assert disk.loads[2:] == sorted(waiting, key=lambda key: waiting[key].order)


async def test_calls_that_are_queued_on_the_pool_can_still_be_reordered_and_released():
    async with opened(limit=4, workers=1) as (engine, _, assets):
        disk, started, go = Disk(assets), threading.Event(), threading.Event()
        assets.request("block", lambda: started.set() or go.wait(30))
        handles = {key: disk.request(key) for key in "abcde"}
        await asyncio.to_thread(started.wait, 30)
        handles["e"].order = -2
        handles["c"].order = -1
        handles["b"].release()
        await ka.spawn(asyncio.sleep(0), priority=LOW)
        go.set()
        await engine.settle()
        assert disk.loads == list("ecad")


async def test_a_load_that_is_queued_on_the_pool_takes_a_new_priority_there():
    async with opened(workers=1) as (engine, ctx, assets):
        disk, started, go = Disk(assets), threading.Event(), threading.Event()
        assets.request("block", lambda: started.set() or go.wait(30))
        handles = {key: disk.request(key) for key in "abc"}
        await asyncio.to_thread(started.wait, 30)
        ctx.spawn(ctx.streaming.run(disk.loads.append, "x"))
        handles["a"].priority = LOW
        handles["c"].priority = HIGH
        await ka.spawn(asyncio.sleep(0), priority=LOW)
        go.set()
        await engine.settle()
        assert (disk.loads[0], disk.loads[-1], len(disk.loads)) == ("c", "a", 4)


async def test_the_limit_counts_only_top_level_loads_and_so_does_progress():
    async with opened(limit=2) as (engine, _, assets):
        disk = Disk(assets)
        assert assets.progress == (0, 0)
        entities = [
            disk.request(n, disk.holding, (f"m{n}", disk.holding, ("t", disk.gated))) for n in range(5)
        ]
        await engine.settle()
        assert (assets.stats().loading, assets.stats().waiting, assets.progress) == (5, 3, (0, 5))
        entities.pop().release()
        assert assets.progress == (1, 5)
        disk.gates["t"].set()
        assert await asyncio.gather(*entities) == [0, 1, 2, 3]
        assert (disk.loads.count("t"), assets.progress) == (1, (5, 5))
        disk.request("next")
        assert assets.progress == (0, 1)


async def test_a_load_can_await_a_handle_that_waits_for_its_slot():
    async def borrow(handle):
        return await handle

    async with opened(limit=1) as (_, _, assets):
        assert await assets.request("a", borrow, Disk(assets).request("b", order=1)) == "b"


async def test_a_dependency_follows_the_best_of_those_that_want_it():
    async with opened() as (engine, _, assets):
        seen, needs = [], []

        async def texture():
            seen.append(asyncio.current_task())
            await asyncio.Event().wait()

        async def material():
            needs.append(assets.request("t", texture, order=1))
            await needs[-1]

        far = assets.request("far", material, priority=LOW, order=7)
        await engine.settle()
        assert (seen[0].priority, needs[0].order) == (LOW, 8)
        near = assets.request("near", material, priority=HIGH)
        far.order = 3
        await engine.settle()
        assert (seen[0].priority, needs[0].order) == (HIGH, 4)
        near.release()
        await engine.settle()
        assert [job.priority for job in seen] == [LOW]


async def test_a_handle_follows_the_job_that_awaits_it_and_outlives_a_cancelled_wait():
    async with opened() as (engine, ctx, assets):
        disk, handles = Disk(assets), []

        async def want():
            handles.append(disk.request("a", disk.gated))
            await handles[0]

        job = ctx.spawn(want(), priority=LOW)
        await engine.settle()
        assert handles[0].priority is LOW
        job.priority = HIGH
        assert handles[0].priority is HIGH
        other = asyncio.ensure_future(handles[0])
        job.cancel()
        await engine.settle()
        disk.gates["a"].set()
        assert await other == "a"


async def test_an_unwanted_async_load_is_cancelled_and_starts_over_if_wanted_in_its_clean_up():
    async with opened() as (engine, _, assets):
        events, cleaned = [], asyncio.Event()

        async def load():
            events.append("start")
            try:
                return len(events) > 1 or await asyncio.Event().wait()
            finally:
                await cleaned.wait()
                events.append("end")

        with assets.request("a", load):
            await engine.settle()
        await engine.settle()
        again = assets.request("a", load)
        await engine.settle()
        cleaned.set()
        assert await again is True
        assert events == ["start", "end", "start", "end"]


@pytest.mark.parametrize("priority", ka.Priority)
async def test_frames_run_between_the_finishes_of_a_burst(priority):
    now, frames, finished_in = [0.0], [], []

    def finish(value):
        now[0] += 0.02
        finished_in.append(len(frames))

    class Game(ka.Game):
        async def update(self, frame):
            frames.append(frame.index)

    async with ka.Engine(
        [world], game=Game(), workers=0, timer=lambda: time.perf_counter() + now[0]
    ) as engine:
        assets = engine.get(world).assets(1000)
        await asyncio.gather(*[assets.request(n, int, finish=finish, priority=priority) for n in range(10)])
    assert len(set(finished_in)) == 10


@pytest.mark.parametrize("workers", [0, 1])
def test_it_works_between_hosted_ticks(workers):
    engine = ka.Engine([world], workers=workers)
    with engine.hosted() as host:
        disk = Disk(engine.get(world).assets(100))
        handle = disk.request("a", disk.holding, "b", finish=str.upper)
        while not handle.ready:
            host.tick()
    assert disk.unloads == ["A", "b"]


@pytest.mark.parametrize("error", [OSError("in clean-up"), ExceptionGroup("tasks", [ka.ClosedError()])])
async def test_a_request_during_a_clean_up_that_fails_gets_a_new_load(error, caplog):
    async def load():
        if started.is_set():
            return "second"
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cleaning.set()
            await requested.wait()
            raise copy.copy(error)

    started, cleaning, requested = asyncio.Event(), asyncio.Event(), asyncio.Event()
    async with ka.Engine([world], workers=0) as engine:
        assets = engine.get(world).assets(100)
        with assets.request("a", load):
            await started.wait()
        await cleaning.wait()
        again = assets.request("a", load)
        requested.set()
        assert await again == "second"
    assert [each.exc_info[0] for each in caplog.records] == ([OSError] if type(error) is OSError else [])


async def test_a_partial_of_an_async_callable_runs_as_a_job():
    class Reader:
        async def __call__(self, name):
            return name

    async with opened() as (_, _, assets):
        assert await assets.request("a", functools.partial(Reader(), "a")) == "a"


@pytest.mark.parametrize("wait", [lambda handle: handle, asyncio.shield], ids=["await", "shield"])
async def test_a_load_borrows_from_a_waiter_that_did_not_choose_its_priority(wait):
    async with opened() as (engine, ctx, assets):
        disk, handles = Disk(assets), []

        async def want(*, chooses):
            if chooses:
                handles.append(disk.request("a", disk.gated, priority=LOW))
            await (handles[0] if chooses else wait(handles[0]))

        chooser = ctx.spawn(want(chooses=True), priority=HIGH)
        await engine.settle()
        assert handles[0].priority is LOW
        ctx.spawn(want(chooses=False), priority=HIGH)
        await engine.settle()
        assert handles[0].priority is HIGH
        disk.gates["a"].set()
        assert await chooser is None


async def test_a_loan_to_a_load_ends_with_the_wait():
    async with opened() as (engine, ctx, assets):
        disk = Disk(assets)
        handle = disk.request("a", disk.gated, priority=LOW)

        async def want():
            await handle

        waiter = ctx.spawn(want(), priority=HIGH)
        await engine.settle()
        assert handle.priority is HIGH
        waiter.cancel()
        await engine.settle()
        assert handle.priority is LOW
        handle.release()


@pytest.mark.parametrize(("share", "place"), [(0.125, 7), (0, 50)])
@pytest.mark.parametrize("has_dependencies", [False, True])
async def test_a_low_load_gets_the_minimum_share_of_the_starts(share, place, has_dependencies):
    async with opened(limit=1, minimum_share=share) as (engine, _, assets):
        disk = Disk(assets)
        disk.request("low", priority=LOW)
        for key in range(50):
            disk.request(key, *(disk.holding, f"part {key}") * has_dependencies, priority=HIGH)
        await engine.settle()
        assert [key for key in disk.loads if "part" not in str(key)].index("low") == place


@pytest.mark.parametrize("backlog", [2, 50])
async def test_a_low_load_ends_beside_high_ones_that_never_do(backlog):
    async with opened(workers=1) as (_, ctx, assets):
        keys, low = itertools.count(), []

        async def stream():
            while not (low and low[0].ready) and (key := next(keys)) < 2000:
                if key == backlog:
                    low.append(assets.request("low", str, priority=LOW))
                with assets.request(key, time.sleep, 0.0005, size=0, order=-key) as handle:
                    await handle

        streams = [ctx.spawn(stream(), priority=HIGH) for _ in range(backlog)]
        await asyncio.gather(*streams)
        assert next(keys) < 2000


async def test_a_load_that_polls_a_handle_holds_it_once():
    gc.collect()  # the handles of its run on the other loop
    async with opened() as (_, _, assets):
        disk = Disk(assets)

        async def poll():
            for _ in range(20):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0):
                        await given
            return sum(type(each) is ka.AssetHandle and "'given'" in repr(each) for each in gc.get_objects())

        given = disk.request("given", disk.gated)
        assert await assets.request("poller", poll) == 2
        disk.gates["given"].set()


async def test_a_failure_that_was_seen_through_failed_is_not_logged(caplog):
    async with opened() as (engine, _, assets):
        handle = assets.request("a", int, "not a number")
        await engine.settle()
        assert handle.failed
    assert not caplog.records


@pytest.mark.parametrize("workers", [0, 1])
async def test_each_load_runs_in_the_context_of_its_own_request(workers):
    user, seen = contextvars.ContextVar("user"), []

    def note(name):
        seen.append(user.get() == name)
        return name

    async def load(name):
        return note(name)

    async with opened(limit=1, workers=workers) as (_, _, assets):
        handles = []
        for name, fn in zip("abcd", (note, note, load, load), strict=True):
            user.set(name)
            handles.append(assets.request(name, fn, name, finish=note, size=lambda name: len(note(name))))
        await asyncio.gather(*handles)
    assert seen == [True] * 12
