"""The time that jobs spend in the line of a Limit: its bound, and its place in the statistics."""

import asyncio

import pytest

import kerosene_async as ka
from tests.support import errors
from tests.virtual import now, on_jumping_clock


async def outcomes(jobs):
    results = await asyncio.gather(*jobs, return_exceptions=True)
    return ["refused" if isinstance(each, ka.QueueFullError) else each for each in results]


@on_jumping_clock
async def test_a_burst_that_clears_within_a_second_is_not_refused():
    limit = ka.Limit(1, max_wait=0.01)
    async with ka.Scheduler():
        assert await outcomes([ka.spawn(asyncio.sleep(0.1), limit=limit) for _ in range(10)]) == [None] * 10


@on_jumping_clock
async def test_once_a_line_has_stood_for_a_second_those_that_have_waited_end_unstarted():
    limit, started = ka.Limit(1, max_wait=0.1), []

    async def work():
        started.append(now())
        await asyncio.sleep(0.3)

    async with ka.Scheduler() as jobs:
        assert (
            await outcomes([ka.spawn(work(), limit=limit) for _ in range(9)]) == [None] * 4 + ["refused"] * 5
        )
        assert (started, limit.active, limit.waiting) == ([0, 0.3, 0.6, 0.9], 0, 0)
        assert (jobs.stats().refused, jobs.stats().failed) == (5, 0)


@on_jumping_clock
async def test_a_line_that_lets_jobs_through_promptly_does_not_stand_though_it_never_empties():
    limit = ka.Limit(1, max_wait=0.1)

    async def caller():
        while now() < 3:
            await ka.spawn(asyncio.sleep(0.01), limit=limit)

    async with ka.Scheduler():
        callers = [ka.spawn(caller()) for _ in range(3)]
        await asyncio.sleep(2)
        burst = [ka.spawn(asyncio.sleep(0.01), limit=limit) for _ in range(50)]
        assert await outcomes(callers + burst) == [None] * 53


@on_jumping_clock
async def test_the_lowest_priority_is_refused_and_a_higher_one_that_drains_is_not():
    limit, jobs = ka.Limit(1, max_wait=0.1), {ka.Priority.MEDIUM: [], ka.Priority.LOW: []}
    async with ka.Scheduler(on_error=lambda job, error: None):
        while now() < 3:
            for priority in (ka.Priority.MEDIUM, ka.Priority.LOW, ka.Priority.LOW):
                jobs[priority].append(ka.spawn(asyncio.sleep(0.01), priority=priority, limit=limit))
            await asyncio.sleep(0.015)
        assert set(await outcomes(jobs[ka.Priority.MEDIUM])) == {None}
        assert set(await outcomes(jobs[ka.Priority.LOW])) == {None, "refused"}


@on_jumping_clock
async def test_a_refused_job_that_nobody_awaits_is_logged(caplog):
    limit = ka.Limit(1, max_wait=0)
    async with ka.Scheduler():
        for _ in range(2):
            ka.spawn(asyncio.sleep(5), limit=limit, name="export")
    [record] = errors(caplog)
    assert "'export'" in record.getMessage() and "max_wait" in str(record.exc_info[1])


@on_jumping_clock
async def test_the_descendants_of_a_holder_are_not_refused():
    limit = ka.Limit(1, max_wait=0)

    async def parent():
        return await outcomes([ka.spawn(asyncio.sleep(2), limit=limit) for _ in range(3)])

    async with ka.Scheduler():
        assert await ka.spawn(parent(), limit=limit) == [None] * 3


@on_jumping_clock
async def test_time_in_line_counts_as_waited_while_it_passes_and_stops_at_a_cancellation():
    limit = ka.Limit(1)
    async with ka.Scheduler(timer=now) as jobs:
        _, _, last = [ka.spawn(asyncio.sleep(4), limit=limit, priority=ka.Priority.LOW) for _ in range(3)]
        await asyncio.sleep(3)
        assert jobs.stats().waited[ka.Priority.LOW] == 6
        last.cancel()
    assert jobs.stats().waited == {ka.Priority.HIGH: 0, ka.Priority.MEDIUM: 0, ka.Priority.LOW: 7}


@pytest.mark.parametrize("bad", [-1, float("nan"), "1"])
def test_a_bad_max_wait_is_refused(bad):
    with pytest.raises((TypeError, ValueError), match="max_wait"):
        ka.Limit(1, max_wait=bad)
