"""A failure reaches a waiter or the log, once, and harms nobody else."""

import asyncio
import gc
import traceback

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, fail, fail_when_cancelled, forever, give, wait_on
from tests.support import errors, turns

pytestmark = pytest.mark.every_loop


class Odd(BaseException):
    pass


def logged(caplog):
    gc.collect()
    return [record.exc_info[1] for record in errors(caplog)]


@pytest.mark.parametrize("kind", [KeyError, Odd, GeneratorExit, StopAsyncIteration, TimeoutError])
async def test_a_failure_of_any_kind_harms_no_neighbour(jobs, kind):
    before, failed, after = jobs.spawn(asyncio.sleep(0, 1)), jobs.spawn(fail(kind())), jobs.spawn(give(2))
    assert await asyncio.gather(before, after) == [1, 2]
    assert type(failed.exception()) is kind


async def test_stop_iteration_is_not_mistaken_for_a_result(start):
    with pytest.raises(RuntimeError, match="StopIteration"):
        await start(fail(StopIteration("not a result")))


@pytest.mark.parametrize("through", ["task", "job", "exception()", "gather", "counter", "group", "map"])
async def test_a_failure_that_reaches_someone_is_not_logged(jobs, caplog, through):
    error, counter = KeyError(), ka.Counter()

    async def receive():
        if through == "map":
            await ka.map(fail, [error])
        if through == "group":
            async with ka.JobGroup() as group:
                group.spawn(fail(error))
        job = jobs.spawn(fail(error), counter=counter)
        if through == "counter":
            await counter.wait()
        if through == "exception()":
            await turns()
            raise job.exception()
        await (
            jobs.spawn(wait_on(job))
            if through == "job"
            else job
            if through == "task"
            else asyncio.gather(job)
        )

    with pytest.raises((KeyError, ExceptionGroup)) as caught:
        await receive()
    assert getattr(caught.value, "exceptions", (caught.value,)) == (error,)
    await jobs.aclose()
    assert logged(caplog) == []


@pytest.mark.parametrize("after", ["nothing", "a bare future", "a future", "a failed future", "a failed job"])
async def test_a_failure_that_nobody_can_await_is_logged_at_once_with_name_and_traceback(
    jobs, caplog, after, request
):
    if after == "a failed future" and "eager" in request.node.name and not ka.COMPILED:
        pytest.skip("a cycle then holds the job, so the log comes a second later")

    async def culprit():
        if after == "a bare future":
            future = asyncio.Future()
            future.get_loop().call_soon(future.set_result, None)
            await future
        if after == "a future":
            await asyncio.gather(give())
        if after == "a failed future":
            await asyncio.gather(fail(KeyError()))
        if after == "a failed job":
            await ka.spawn(fail(KeyError()))
        raise KeyError

    gc.disable()
    try:
        jobs.spawn(culprit(), name="100% goblin")
        await turns()
        [record] = errors(caplog)
    finally:
        gc.enable()
    assert "100% goblin" in record.getMessage()
    assert "in culprit" in caplog.text
    await jobs.aclose()
    assert len(logged(caplog)) == 1


@pytest.mark.parametrize("holder", ["job", "counter"])
async def test_a_failure_is_logged_when_the_last_way_to_await_it_goes(jobs, caplog, holder):
    error = KeyError()
    held = {"counter": ka.Counter()}
    held["job"] = jobs.spawn(fail(error), counter=held["counter"])
    held = {holder: held[holder]}
    await turns()
    assert logged(caplog) == []
    held.clear()
    assert logged(caplog) == [error]


@pytest.mark.parametrize("when", ["before", "draining", "cancelling"])
async def test_a_failure_is_logged_once_by_the_close_and_a_late_await_gets_it_too(caplog, when):
    error = KeyError()
    async with ka.Scheduler() as jobs:
        job = jobs.spawn(fail_when_cancelled(error) if when == "cancelling" else fail(error))
        if when != "draining":
            await turns()
            await jobs.aclose()
    assert logged(caplog) == [error]
    with pytest.raises(KeyError) as caught:
        await job
    assert caught.value is error
    del job, caught
    assert logged(caplog) == [error]


async def test_a_late_await_gives_the_error_that_the_counter_gave(jobs, caplog):
    counter = ka.Counter()
    job = jobs.spawn(fail(KeyError()), counter=counter)
    with pytest.raises(ExceptionGroup) as group:
        await counter.wait()
    with pytest.raises(KeyError) as late:
        await job
    assert group.value.exceptions == (late.value,)
    await jobs.aclose()
    assert logged(caplog) == []


@pytest.mark.parametrize("through", ["job", "counter"])
async def test_a_failure_is_logged_if_its_waiter_is_cancelled_before_it_resumes(jobs, caplog, through):
    error, counter = KeyError(), ka.Counter()

    async def fail_and_cancel():
        ka.spawn(cancel(waiter), priority=HIGH)
        raise error

    async def cancel(job):
        job.cancel()

    failing = jobs.spawn(fail_and_cancel(), counter=counter, priority=LOW)
    waiter = jobs.spawn(wait_on(failing) if through == "job" else counter.wait())
    await asyncio.wait([waiter])
    await jobs.aclose()
    assert waiter.cancelled()
    assert logged(caplog) == [error]


async def test_a_cancelled_job_is_not_a_failure(jobs, caplog):
    jobs.spawn(forever()).cancel()
    jobs.spawn(fail(asyncio.CancelledError()))
    await turns()
    await jobs.aclose()
    assert logged(caplog) == []


async def test_the_traceback_leads_to_the_job_and_does_not_grow_with_each_await(jobs):
    job = jobs.spawn(fail(KeyError()))
    await turns()
    traces = []
    for _ in range(3):
        with pytest.raises(KeyError) as caught:
            await job
        traces.append([frame.name for frame in traceback.extract_tb(caught.value.__traceback__)])
    assert traces[0][-1] == "fail"
    assert traces[0] == traces[1] == traces[2]


async def test_one_jobs_handled_exception_is_not_the_context_of_anothers(jobs):
    async def handling():
        try:
            raise ValueError
        except ValueError:
            await forever()

    cancelled = jobs.spawn(forever())
    await turns()
    cancelled.cancel()
    jobs.spawn(handling())
    with pytest.raises(KeyError) as caught:
        await jobs.spawn(fail(KeyError()))
    assert caught.value.__context__ is None
