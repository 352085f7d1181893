"""A stop interrupts a job once, and still cancels one that carries on."""

import asyncio
import contextlib

import pytest

import kerosene_async as ka
from tests.jobs.support import wait_on
from tests.lifecycle.support import Noted, context, doing, forever
from tests.support import errors, turns


async def absorb_one_cancellation():
    with contextlib.suppress(asyncio.CancelledError):
        await forever()
    await forever()


async def test_a_job_that_absorbs_what_a_closing_scope_passed_on_is_cancelled_by_its_own_stop(caplog):
    async with context(grace=0, stop_timeout=3600) as ctx:
        job = ctx.spawn(absorb_one_cancellation())
        room = ctx.scope("room")
        room.spawn(wait_on(job))
        await turns()
        room.close()
        await turns()
    assert job.cancelled()
    assert not errors(caplog)


def stopping_after(refused, start):
    """Two modules. The later one stops once the earlier one's job has been refused."""
    return [Noted([], "a", start=doing(start)), Noted([], "b", stop=lambda ctx: refused.wait())]


async def when_cancelled(event):
    try:
        await forever()
    finally:
        event.set()


@pytest.mark.parametrize("pause", [0.001, 3600])
async def test_a_job_that_retries_a_halted_ticker_is_cancelled_all_the_same(pause, caplog):
    refused = asyncio.Event()

    async def orders(ticker):
        while True:
            try:
                await ticker.call(int)
            except ka.ClosedError:
                refused.set()
                await asyncio.sleep(pause)

    def start(ctx):
        ctx.service("orders", orders(ctx.ticker("world", lambda dt: None)))

    async with ka.Engine(stopping_after(refused, start), workers=1, grace=0, stop_timeout=7200):
        await turns()
    assert not errors(caplog)


async def test_a_stop_during_a_start_cancels_the_jobs_that_it_awaits_once():
    closing, counts = asyncio.Event(), []

    async def slow(ctx):
        ctx.engine.stop()
        try:
            await forever()
        finally:
            await closing.wait()
            await asyncio.sleep(0.03)
            counts.append(asyncio.current_task().cancelling())

    async def start(ctx):
        ctx.spawn(when_cancelled(closing))
        await asyncio.gather(ctx.spawn(forever()), ctx.spawn(slow(ctx)))

    async with ka.Engine([Noted([], "a", start=start)], grace=0):
        pass
    assert counts == [1]


async def test_a_service_that_a_closing_scope_takes_with_it_has_failed():
    with pytest.raises(ka.ModuleError, match=r"'lobby' of module 'm' failed.*A job of a closing scope"):
        async with context() as ctx:
            async with ctx.scope("room") as room:
                room.spawn(wait_on(ctx.service("lobby", forever())))
                await turns()
            await forever()


async def test_a_tick_in_the_last_frame_may_meet_the_stop(caplog):
    def tick(dt):
        ctx.engine.stop()
        closed.spawn(forever())

    async with context(fps=None) as ctx:
        async with ctx.scope("room") as closed:
            pass
        ctx.ticker("world", tick)
        await ctx.engine.step()
    assert not errors(caplog)


@pytest.mark.one_loop
async def test_a_crowd_of_closing_scopes_shares_one_timer():
    loop, gate = asyncio.get_running_loop(), asyncio.Event()

    async def save():
        try:
            await forever()
        finally:
            await gate.wait()

    async with context() as ctx:
        world = ctx.scope("world")
        for _ in range(200):
            world.scope("room").spawn(save())
        await turns()
        world.close()
        await turns(200)
        timers = [timer for timer in loop._scheduled if not timer.cancelled()]
        gate.set()
    assert len(timers) == 1


async def test_a_frame_job_whose_group_is_cleaning_up_is_not_cancelled_again():
    closing, jobs = asyncio.Event(), []

    async def child():
        try:
            await forever()
        finally:
            await closing.wait()
            await asyncio.sleep(0.03)

    async def parent():
        async with ka.JobGroup() as group:
            jobs.append(group.spawn(child()))

    class World(Noted):
        async def update(self, frame):
            jobs.append(frame.spawn(parent(), priority=ka.Priority.MEDIUM))
            self.ctx.spawn(when_cancelled(closing))

    async with ka.Engine([World([], "a")], fps=None) as engine:
        await engine.step()
    assert [job.cancelling() for job in jobs] == [1, 1]


async def test_a_job_that_carries_on_after_a_refusal_is_cancelled_with_whoever_gathers_it():
    refused, jobs = asyncio.Event(), []

    async def orders(ticker):
        with contextlib.suppress(ka.ClosedError):
            while True:
                await ticker.call(int)
        refused.set()
        await forever()

    def start(ctx):
        jobs.append(ctx.spawn(orders(ctx.ticker("world", lambda dt: None))))

    first, last = stopping_after(refused, start)
    middle = Noted([], "c", start=doing(lambda ctx: jobs.append(ctx.spawn(wait_on(asyncio.gather(*jobs))))))
    async with ka.Engine([first, middle, last], workers=1, grace=0, stop_timeout=7200):
        await turns()
    assert [job.cancelled() for job in jobs] == [True, True]


async def test_a_close_still_ends_a_job_if_another_scopes_cancellation_was_absorbed(caplog):
    async with context(grace=0, stop_timeout=3600) as ctx:
        first, second = ctx.scope("first"), ctx.scope("second")
        job = second.spawn(absorb_one_cancellation())
        first.spawn(wait_on(job))
        await turns()
        first.close()
        await turns()
        await second.aclose()
        assert job.cancelled()
    assert not errors(caplog)


async def test_neither_a_second_scope_nor_the_console_cancels_the_clean_up_that_a_first_began():
    saved = asyncio.Event()

    async def work():
        try:
            await forever()
        finally:
            await saved.wait()

    async with context(grace=0) as ctx:
        job = ctx.spawn(work())
        rooms = [ctx.scope("first"), ctx.scope("second")]
        for room in rooms:
            room.spawn(wait_on(job))
        for room in rooms:
            await turns()
            room.close()
        await turns()
        assert (job.done(), job.cancelling()) == (False, 1)
        rooms.append(ctx.scope("third"))
        rooms[-1].spawn(work(), name="save")
        await turns()
        rooms[-1].close()
        await turns()
        assert "is not cancelled again" in await ctx.engine.console.execute("cancel save")
        saved.set()
