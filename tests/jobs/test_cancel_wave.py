"""One request to cancel reaches each job once, however the waits are arranged."""

import asyncio
import gc

import pytest

import kerosene_async as ka
from tests.jobs.support import clean_up_slowly, forever, wait_on
from tests.support import errors, turns


async def through_gather(job):
    await asyncio.gather(job)


async def through_task(job):
    await asyncio.create_task(wait_on(job))


@pytest.mark.every_loop
@pytest.mark.parametrize("link", [wait_on, through_gather, through_task])
@pytest.mark.parametrize("length", [2, 5])
@pytest.mark.parametrize("by", ["cancel", "close"])
async def test_a_circle_of_waits_ends(jobs, caplog, link, length, by):
    circle = []

    async def wait_for_next(index):
        await link(circle[(index + 1) % length])

    circle += [jobs.spawn(wait_for_next(index)) for index in range(length)]
    await turns()
    if by == "cancel":
        circle[0].cancel()
        await asyncio.wait(circle)
    await jobs.aclose()
    assert [(job.cancelled(), job.cancelling()) for job in circle] == [(True, 1)] * length
    circle.clear()
    await turns()
    gc.collect(1)
    assert not caplog.records


async def test_a_job_that_gathers_itself_ends_with_the_others(jobs, caplog):
    async def wait_for_all():
        await asyncio.gather(*jobs.jobs())

    other, gatherer = jobs.spawn(forever()), jobs.spawn(wait_for_all())
    await turns()
    gatherer.cancel()
    await asyncio.wait([other, gatherer])
    assert other.cancelled() and gatherer.cancelled()
    assert not caplog.records


@pytest.mark.parametrize("link", [wait_on, through_gather])
async def test_a_cancellation_passes_down_a_chain_of_any_depth(jobs, link):
    chain = [jobs.spawn(forever())]
    for _ in range(3000):
        chain.append(jobs.spawn(link(chain[-1])))
    await jobs.spawn(asyncio.sleep(0))
    chain[-1].cancel()
    assert {job.cancelling() for job in chain} == {1}
    await asyncio.wait([chain[-1]])
    assert all(job.cancelled() for job in chain)


async def test_a_job_that_two_waits_lead_to_is_no_circle(jobs):
    log, gate = [], asyncio.Event()
    inner = jobs.spawn(clean_up_slowly(log, gate))
    shared = jobs.spawn(wait_on(inner))
    top = jobs.spawn(wait_on(asyncio.gather(jobs.spawn(wait_on(shared)), jobs.spawn(wait_on(shared)))))
    await turns()
    top.cancel()
    await turns()
    assert (log, shared.done()) == (["cleaning"], False)
    gate.set()
    await asyncio.wait([top])
    assert log == ["cleaning", "cleaned"]


@pytest.mark.parametrize(("error", "logs"), [(ValueError, 1), (RecursionError, 0)])
async def test_a_close_ends_a_job_whose_future_cannot_be_cancelled(jobs, caplog, error, logs):
    class Odd(asyncio.Future):
        def cancel(self, msg=None):
            raise error

    job = jobs.spawn(wait_on(Odd()))
    await turns()
    await jobs.aclose()
    assert job.cancelled()
    assert len(errors(caplog)) == logs


async def test_the_cancel_command_gives_each_job_of_a_chain_one_cancellation():
    async with ka.Engine(fps=None) as engine:
        chain = [engine.scheduler.spawn(forever(), name="link")]
        for _ in range(1000):
            chain.append(engine.scheduler.spawn(wait_on(chain[-1]), name="link"))
        await engine.settle()
        assert "1,001 jobs" in await engine.console.execute("cancel link all")
        await engine.settle()
        assert {(job.cancelled(), job.cancelling()) for job in chain} == {(True, 1)}


async def test_a_wait_for_a_counter_that_another_loop_waits_for_can_be_cancelled(jobs):
    counter, loop, parked = ka.Counter(), asyncio.get_running_loop(), asyncio.Event()
    counter.add()

    async def elsewhere():
        async with ka.Scheduler() as other:
            other.spawn(counter.wait())
            await turns()
            loop.call_soon_threadsafe(parked.set)

    thread = asyncio.create_task(asyncio.to_thread(lambda: asyncio.run(elsewhere())))
    await parked.wait()
    job = jobs.spawn(wait_on(counter.wait()))
    await turns()
    job.cancel()
    await asyncio.wait([job])
    counter.done()
    await thread
    assert job.cancelled()
