"""step() and settle() neither return while there is work, nor wait for a timer."""

import asyncio
import time

import anyio
import pytest

import kerosene_async as ka
from tests.frames.support import busy, hooks
from tests.support import turns


async def through_gather():
    await asyncio.gather(turns(1), turns(30))


async def through_wait_for():
    await asyncio.wait_for(turns(30), 3600)


async def through_wait():
    await asyncio.wait([asyncio.create_task(turns(30))])


async def through_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(turns(30))


async def through_anyio():
    async with anyio.create_task_group() as group:
        group.start_soon(turns, 30)


async def through_all():
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.wait_for(asyncio.shield(asyncio.gather(through_gather())), 3600))


@pytest.mark.parametrize("wait", ["step", "settle"])
@pytest.mark.parametrize(
    "route", [through_gather, through_wait_for, through_wait, through_task_group, through_anyio, through_all]
)
async def test_a_job_that_works_through_its_tasks_is_followed_to_its_end(wait, route):
    async def work():
        for _ in range(10):
            await route()

    async with ka.Engine(fps=None) as engine:
        job = engine.scheduler.spawn(work())
        await getattr(engine, wait)()
        assert job.done()


async def test_a_step_ends_beside_a_job_that_gathers_for_ever():
    async def work():
        while True:
            await asyncio.gather(turns(1))

    async with ka.Engine(fps=None) as engine:
        engine.scheduler.spawn(work())
        await engine.step(2, dt=0.001)
        assert engine.stats().frames.count == 2


@pytest.mark.parametrize("wait", ["step", "settle"])
async def test_a_plain_task_that_polls_for_ever_does_not_hang_the_wait(wait):
    async def work():
        await asyncio.Task(turns(10**9))

    async def heartbeat():
        while True:
            await asyncio.sleep(0.05)  # on Windows, a busy stock loop ends a sleep of under 16 ms at once

    async with ka.Engine(fps=None) as engine:
        job = engine.scheduler.spawn(work())
        beating = engine.scheduler.spawn(heartbeat())
        await getattr(engine, wait)()
        beating.cancel()
        again = asyncio.create_task(engine.step())
        await turns(40)
        assert again.done() and not job.done()


async def test_the_hosts_own_busy_task_does_not_prolong_a_step():
    async with ka.Engine(fps=None) as engine:
        engine.scheduler.spawn(asyncio.Event().wait())
        stepping = asyncio.create_task(engine.step())
        await turns(40)
        assert stepping.done()


@pytest.mark.parametrize("wait", ["step", "settle"])
async def test_a_job_is_followed_through_plain_tasks_that_take_a_few_turns(wait):
    async def work():
        for _ in range(10):
            await asyncio.gather(turns(3))

    async with ka.Engine(fps=None, adopt_tasks=False) as engine:
        job = engine.scheduler.spawn(work())
        await getattr(engine, wait)()
        assert job.done()


@pytest.mark.parametrize("disturbance", ["a stall", "the jobs command"])
async def test_real_time_and_looking_on_do_not_change_a_stepped_run(disturbance):
    async def play(disturbed):
        progress, seen = [[], []], []

        async def update(frame):
            if disturbed and disturbance == "a stall":
                engine._assembly.frames.late_watch.end()
                engine._assembly.frames.late_watch._check()
                time.sleep(0.02)
            elif disturbed:
                await engine.console.execute("jobs")
            for _ in range(10):
                await asyncio.gather(turns(1))
            seen.append([len(each) for each in progress])

        async with ka.Engine([hooks(update=update)], fps=None, workers=0) as engine:
            engine.scheduler.spawn(busy(progress=progress[0]))
            engine.scheduler.spawn(busy(progress=progress[1]), priority=ka.Priority.LOW)
            await engine.step(3)
        return seen

    assert await play(True) == await play(False)
