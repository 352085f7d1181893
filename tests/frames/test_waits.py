import asyncio
import inspect
import math
import pickle
import time
import weakref

import anyio
import pytest

import kerosene_async as ka
from kerosene_async import Priority
from tests.frames.support import hooks, recorder
from tests.support import errors, turns, until
from tests.threads.support import hosted, on_thread, stopped_by

WAITS = pytest.mark.parametrize(
    "wait", [ka.next_frame, lambda: ka.wait_frames(2), lambda: ka.sleep(1)], ids=["next", "frames", "sleep"]
)


@pytest.mark.every_loop
@pytest.mark.parametrize("as_task", [False, True])
@pytest.mark.parametrize(
    ("wait", "argument", "scale", "frames"),
    [
        (ka.wait_frames, 1, 1, 1),
        (ka.wait_frames, 5, 0, 5),
        (ka.sleep, 0, 1, 1),
        (ka.sleep, 1, 1, 60),
        (ka.sleep, 1, 4, 15),
        (ka.sleep, 0.02, 1, 2),
    ],
)
async def test_a_wait_ends_in_the_right_frame(wait, argument, scale, frames, as_task):
    async with hosted(fps=None) as ctx:
        ctx.engine.clock.scale = scale
        waiter = (asyncio.create_task if as_task else ctx.spawn)(wait(argument))
        if as_task:
            await turns()
        await ctx.engine.step(frames - 1)
        assert not waiter.done()
        await ctx.engine.step()
        assert waiter.result() is None


async def test_a_job_sees_every_frame_and_zero_frames_do_not_suspend():
    seen = []

    async def animate():
        while True:
            await ka.wait_frames(0)
            await ka.next_frame()
            seen.append(frames[-1].index)

    frames = []
    async with ka.Engine([hooks(update=recorder(frames))], fps=None) as engine:
        engine.scheduler.spawn(animate())
        await engine.step(5)
    assert seen == [0, 1, 2, 3, 4]


async def test_cancelled_waits_leave_nothing_behind_and_spare_the_others():
    async with hosted(fps=None) as ctx:
        kept = ctx.spawn(ka.sleep(0.1))
        for _ in range(5):
            jobs = [ctx.spawn(ka.sleep(seconds)) for seconds in (0.1, math.inf, *range(1, 100))]
            await ctx.engine.step()
            for job in jobs:
                job.cancel()
        await ctx.engine.step()
        assert kept.result() is None
        assert not ctx._parts.frames.times.moments


@WAITS
@pytest.mark.parametrize("who", ["hook", Priority.HIGH, Priority.MEDIUM])
async def test_part_of_a_frame_cannot_wait_for_a_later_one(wait, who):
    refused = []

    async def attempt():
        with pytest.raises(RuntimeError, match=r"part of a frame.*ctx\.spawn"):
            await wait()
        refused.append(True)

    async def update(frame):
        await attempt() if who == "hook" else frame.spawn(attempt(), priority=who)

    async with ka.Engine([hooks(update=update)], fps=None) as engine:
        await engine.step()
    assert refused


async def through_a_job():
    await ka.spawn(ka.next_frame())


async def through_two_jobs():
    await ka.spawn(through_a_job())


async def through_a_task():
    await asyncio.create_task(ka.next_frame())


async def through_a_race():
    await ka.race(ka.next_frame(), ka.sleep(1))


async def under_a_timeout():
    async with asyncio.timeout(3600):
        await through_a_job()


OWN_LINKS = [through_a_job, through_two_jobs, through_a_task, through_a_race, under_a_timeout]


@pytest.mark.parametrize(
    ("wait", "who"),
    [
        *((wait, "hook") for wait in OWN_LINKS),
        (through_a_job, Priority.HIGH),
        (through_a_job, Priority.MEDIUM),
    ],
)
async def test_an_indirect_wait_for_a_later_frame_is_an_error_too(wait, who):
    caught, in_frame = [], asyncio.Event()

    async def attempt():
        await in_frame.wait()
        try:
            await wait()
        except Exception as error:
            caught.append(repr(error))
        engine.stop()

    async def update(frame):
        if frame.index == (who is Priority.MEDIUM):
            in_frame.set()
        if frame.index == 0:
            await attempt() if who == "hook" else frame.spawn(attempt(), priority=who)

    engine = ka.Engine([hooks(update=update)], fps=1000)
    await stopped_by(engine)
    assert "waits for a later frame" in caught[0]


async def a_timer(ctx):
    await asyncio.sleep(0.1)


async def a_load(ctx):
    await ctx.streaming.load(1, time.sleep, 0.1)


async def another_group(ctx):
    await ka.map(asyncio.sleep, [0.1])


async def a_task_group_that_cancels_its_waiter(ctx):
    async with asyncio.TaskGroup() as group:
        spinner = group.create_task(ka.next_frame())
        await asyncio.sleep(0.1)
        spinner.cancel()


@pytest.mark.parametrize("slow", [a_timer, a_load, another_group, a_task_group_that_cancels_its_waiter])
async def test_a_slow_frame_does_not_blame_waiters_that_it_is_not_waiting_for(slow, caplog):
    counter, jobs = ka.Counter(), []

    async def update(frame):
        if frame.index == 0:
            jobs.append(ka.spawn(ka.next_frame()))
            jobs.append(ka.spawn(ka.next_frame(), counter=counter))
            jobs.append(asyncio.create_task(ka.next_frame()))
            await slow(world.ctx)

    async with ka.Engine([world := hooks(update=update)], fps=1000, workers=1):
        await until(lambda: jobs)
        assert all(await asyncio.gather(*jobs))
    assert not errors(caplog)


@pytest.mark.parametrize("hook", ["start", "stop"])
async def test_a_lifecycle_hook_cannot_wait_for_a_frame(hook):
    async def wait(ctx):
        await ka.next_frame()

    with pytest.raises(ka.ModuleError, match="no frames run while modules start or stop"):
        async with ka.Engine([hooks(**{hook: wait})]):
            pass


@pytest.mark.parametrize(
    ("hook", "wait"), [("preload", through_a_job), *(("start", each) for each in OWN_LINKS)]
)
async def test_a_start_that_awaits_a_wait_for_a_frame_gets_an_error(hook, wait):
    async def attempt(ctx):
        await wait()

    with pytest.raises(ka.ModuleError, match=f"'world.{hook}' awaits it, and no frames run"):
        async with ka.Engine([hooks(**{hook: attempt})]):
            pass


async def test_a_long_start_may_spawn_waits_and_race_them_against_its_work():
    async def load():
        async with ka.timeout(5):
            await asyncio.sleep(0.35)

    async def start(ctx):
        jobs.append(ctx.spawn(ka.next_frame()))
        assert await ka.race(ka.sleep(5), load()) == (1, None)

    jobs = []
    async with ka.Engine([hooks(start=start)]):
        assert await jobs[0] > 0


async def test_a_scene_that_frames_do_not_wait_for_may_await_a_long_wait():
    async def start(scope):
        await scope.spawn(ka.next_frame())

    async with hosted(fps=None) as ctx:
        job = ctx.spawn(ctx.start(hooks("level", start=start)))
        await asyncio.sleep(0.35)
        await ctx.engine.step()
        assert (await job).error is None


@WAITS
async def test_a_plain_task_is_told_when_the_engine_stops(wait):
    async with ka.Engine(fps=None):
        task = asyncio.create_task(wait())
        await turns()
    with pytest.raises(ka.ClosedError, match="engine has stopped"):
        await task


@WAITS
async def test_a_wait_needs_an_engine_on_this_loop(wait):
    async with ka.Scheduler():
        with pytest.raises(ka.ClosedError, match=r"asyncio\.sleep"):
            await wait()
    async with ka.Engine(fps=None):
        with pytest.raises(ka.ClosedError, match="needs a running Engine"):
            await on_thread(lambda: asyncio.run(wait()))


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("wait", "value"),
    [(ka.sleep, -1), (ka.sleep, math.nan), (ka.sleep, "1"), (ka.wait_frames, -1), (ka.wait_frames, 1.5)],
)
async def test_a_bad_length_is_named(wait, value):
    async with ka.Engine(fps=None):
        with pytest.raises((TypeError, ValueError), match=f"not {value!r}"):
            await wait(value)


async def join_by_counter(coro):
    ka.spawn(coro, counter=(counter := ka.Counter()))
    await counter.wait()


async def join_by_group(coro):
    async with ka.JobGroup() as group:
        group.spawn(coro)


async def join_by_map(coro):
    await ka.map(lambda item: item, [coro], limit=1)


@pytest.mark.parametrize(
    ("outer", "inner"),
    [(join_by_counter, join_by_group), (join_by_group, join_by_map), (join_by_map, join_by_counter)],
)
async def test_a_frame_that_joins_a_waiter_gets_an_error_and_not_a_deadlock(outer, inner):
    async def update(frame):
        await outer(inner(ka.next_frame()))

    with pytest.raises(ka.ModuleError) as caught:
        async with ka.Engine([hooks(update=update)], fps=1000) as engine:
            await engine.wait_stopped()
    assert caught.value.__cause__.subgroup(lambda error: "waits for a later frame" in repr(error))


@pytest.mark.parametrize(("wait", "args"), [(ka.next_frame, ()), (ka.wait_frames, (2,)), (ka.sleep, (0.02,))])
async def test_a_wait_made_in_a_job_passes_for_a_coroutine(wait, args):
    async def misuse():
        with pytest.warns(RuntimeWarning, match=f"coroutine '{wait.__name__}' was never awaited"):
            wait(*args)
        once = wait(*args)
        assert inspect.iscoroutine(once)
        await once
        with pytest.raises(RuntimeError, match="already"):
            await once
        wait(*args).close()
        fresh = wait(*args)
        assert (fresh.__qualname__, fresh.cr_code.co_name) == (wait.__name__,) * 2
        assert inspect.getcoroutinestate(weakref.ref(fresh)()) == inspect.CORO_CREATED
        await fresh

    async def hand_on():
        job = ka.spawn(wait(*args))
        assert job.get_name() == wait.__name__
        doomed = asyncio.create_task(wait(*args))
        await asyncio.sleep(0)
        doomed.cancel()
        async with anyio.create_task_group() as group:
            group.start_soon(wait, *args)
        await asyncio.gather(job, wait(*args), asyncio.wait_for(wait(*args), 60))
        assert doomed.cancelled()

    assert inspect.iscoroutinefunction(wait)
    assert len(inspect.signature(wait).parameters) == len(args) + 1  # and unscaled
    assert pickle.loads(pickle.dumps(wait)) is wait
    async with ka.Engine(fps=None) as engine:
        jobs = [ka.spawn(misuse()), ka.spawn(hand_on())]
        await engine.step(20)
        assert [job.result() for job in jobs] == [None, None]
