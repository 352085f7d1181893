"""What changes for a job when its scheduler is an engine's."""

import asyncio

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, MEDIUM, forever, own_priority
from tests.support import errors, turns

pytestmark = pytest.mark.every_loop


async def test_what_a_hook_spawns_is_medium_by_default():
    spawned = []

    class Spawning(ka.Module):
        async def start(self, ctx):
            spawned.extend([ctx.spawn(own_priority()), ka.spawn(own_priority())])

        async def update(self, frame):
            spawned.append(ka.spawn(own_priority()))

    async with ka.Engine([Spawning()], fps=None, workers=0) as engine:
        await engine.step()
        assert await asyncio.gather(*spawned) == [MEDIUM] * 3


@pytest.mark.parametrize("through", ["the hook", "a job", "a plain task"])
async def test_what_a_modules_code_spawns_ends_with_that_module(through):
    spawned, ended_by_stop_of = [], {}

    async def spawn():
        spawned.append(ka.spawn(forever()))

    class Watching(ka.Module):
        async def stop(self, ctx):
            ended_by_stop_of[type(self)] = spawned[0].cancelled()

    class Owner(Watching):
        async def start(self, ctx):
            starts = {"a job": ka.spawn, "a plain task": asyncio.create_task}
            await starts.get(through, lambda coro: coro)(spawn())

    class Later(Watching):
        pass

    async with ka.Engine([Owner(), Later()], fps=None, workers=0):
        await turns()
    assert ended_by_stop_of == {Later: False, Owner: True}


async def test_a_module_logs_a_job_that_swallows_cancellation_and_still_stops(caplog):
    stopped = []

    async def stubborn():
        while True:
            try:
                await forever()
            except asyncio.CancelledError:
                continue

    class Rock(ka.Module):
        name = "rock"
        stop_timeout = 0.05

        async def start(self, ctx):
            ctx.spawn(stubborn(), name="limpet")

    @ka.module
    async def earlier(ctx):
        yield
        stopped.append("earlier")

    async with ka.Engine([earlier, Rock()], fps=None, workers=0):
        await turns()
    [message] = [record.getMessage() for record in errors(caplog) if "limpet" in record.getMessage()]
    assert "'rock'" in message
    assert stopped == ["earlier"]


async def test_while_frames_run_a_low_job_finishes_beside_an_endless_high_one(timer):
    class Framed(ka.Module):
        async def update(self, frame):
            pass

    async def work(steps):
        for _ in range(steps):
            timer.advance(0.001)
            await ka.maybe_yield()

    async with ka.Engine([Framed()], workers=0, timer=timer) as engine:
        endless = engine.scheduler.spawn(work(10**9), priority=HIGH)
        await engine.scheduler.spawn(work(5), priority=LOW)
        assert not endless.done()
