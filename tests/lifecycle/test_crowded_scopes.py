"""A scope with very many jobs closes over many loop turns, and each job is still cancelled once."""

import asyncio
import itertools
from collections import Counter

import pytest

import kerosene_async as ka
from kerosene_async._jobs import _closing
from tests.frames.support import hooks
from tests.support import errors

CROWD = 3000


@pytest.fixture
async def scope():
    async with ka.Engine([world := hooks()], fps=None, workers=0):
        yield world.ctx.scope("level")


async def member(events, wait):
    try:
        await wait()
        events["went on"] += 1
    except asyncio.CancelledError:
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        events["cleaned up"] += 1
        raise


async def test_the_close_is_spread_over_turns(scope):
    jobs = [scope.spawn(ka.sleep(3600), priority=ka.Priority.LOW) for _ in range(CROWD)]
    await scope.engine.settle()
    scope.close()
    cancelled = [0]
    while cancelled[-1] < CROWD:
        cancelled.append(sum(bool(job.cancelling()) for job in jobs))
        await asyncio.sleep(0)
    assert max(after - before for before, after in itertools.pairwise(cancelled)) <= CROWD / 5
    await scope.wait_closed()
    assert all(job.cancelled() for job in jobs)


@pytest.mark.parametrize("way", ["event", "counter", "frame", "poll"])
async def test_no_job_goes_on_after_the_close_even_if_its_wait_ends(scope, way):
    async def poll():
        while not event.is_set():
            await asyncio.sleep(0)

    events, event, counter = Counter(), asyncio.Event(), ka.Counter()
    wait = {"event": event.wait, "counter": counter.wait, "frame": ka.next_frame, "poll": poll}[way]
    started = ka.Counter()
    started.add(CROWD)
    counter.add()

    async def begin():
        started.done()
        await wait()

    for _ in range(CROWD):
        scope.spawn(member(events, begin), priority=ka.Priority.HIGH)
    await started.wait()
    scope.close()
    event.set()
    counter.done()
    await scope.engine.step()
    await scope.wait_closed()
    assert events == {"cleaned up": CROWD}


@pytest.mark.parametrize("way", ["group", "gather", "chain", "limit"])
async def test_jobs_that_wait_for_each_other_are_each_cancelled_once(scope, way, caplog):
    def sleeper():
        return member(events, asyncio.Event().wait)

    async def parent():
        if way == "group":
            async with ka.JobGroup() as group:
                jobs.extend(group.spawn(sleeper()) for _ in range(CROWD))
        elif way == "gather":
            jobs.extend(ka.spawn(sleeper()) for _ in range(CROWD))
            await asyncio.gather(*jobs[1:])
        elif way == "chain":
            jobs.extend(ka.spawn(member(events, lambda at=at: jobs[at + 2])) for at in range(CROWD - 1))
            jobs.append(ka.spawn(sleeper()))
            await jobs[1]
        else:
            limit = ka.Limit(10)
            jobs.extend(ka.spawn(sleeper(), limit=limit) for _ in range(CROWD))
            await asyncio.Event().wait()

    events = Counter()
    jobs = [scope.spawn(parent())]
    await scope.engine.settle()
    await scope.aclose()
    assert {(job.cancelled(), job.cancelling()) for job in jobs} == {(True, 1)}
    assert events == {"cleaned up": 10 if way == "limit" else CROWD}
    assert errors(caplog) == []


@pytest.mark.parametrize("stop_timeout", [0, 5])
async def test_a_stop_or_a_timeout_in_the_middle_still_reaches_every_job(stop_timeout):
    async with ka.Engine([world := hooks()], fps=None, stop_timeout=stop_timeout) as engine:
        scope = world.ctx.scope("level")
        jobs = [scope.spawn(ka.sleep(3600)) for _ in range(CROWD)]
        await engine.settle()
        scope.close()
    assert {(job.cancelled(), job.cancelling()) for job in jobs} == {(True, 1)}


async def test_what_the_jobs_await_is_cancelled_at_once(scope):
    async def waiter(index):
        tasks.append(asyncio.create_task(asyncio.Event().wait()))
        await (asyncio.gather(tasks[-1]) if index % 2 else tasks[-1])

    tasks = []
    for index in range(CROWD):
        scope.spawn(waiter(index))
    await scope.engine.settle()
    scope.close()
    assert sum(task.cancelling() for task in tasks) == CROWD


async def test_a_crowd_of_scopes_closes_without_a_look_at_each_in_every_turn(monkeypatch):
    looks, is_yet_to_be_told = [], _closing.is_yet_to_be_told
    monkeypatch.setattr(
        _closing, "is_yet_to_be_told", lambda job: looks.append(job) or is_yet_to_be_told(job)
    )
    ticks = itertools.count(step=0.0001)  # so that a slice has a few steps
    async with ka.Engine([world := hooks()], fps=None, workers=0, timer=lambda: next(ticks)):
        level = world.ctx.scope("level")
        jobs = [level.scope("entity").spawn(asyncio.Event().wait()) for _ in range(CROWD)]
        await level.aclose()
    assert all(job.cancelled() for job in jobs) and len(looks) < 5 * CROWD
