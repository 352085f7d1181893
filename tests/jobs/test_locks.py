"""Lock and Semaphore serve by priority, and lend it to their holders."""

import asyncio
import contextlib

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, MEDIUM, Gauge, forever, own_priority, wait_on
from tests.support import turns

pytestmark = pytest.mark.every_loop
both = pytest.mark.parametrize("make", [ka.Lock, ka.Semaphore])


async def hold(*locks, then=forever):
    if not locks:
        return await then()
    async with locks[0]:
        return await hold(*locks[1:], then=then)


async def note_inside(lock, log, entry):
    async with lock:
        log.append(entry)


async def spawn_and_run(jobs, coro, priority):
    job = jobs.spawn(coro, priority=priority)
    await turns(3)
    return job


@both
async def test_the_highest_waiter_is_served_first_then_the_oldest_and_a_task_is_medium(jobs, make):
    lock, log = make(), []
    await lock.acquire()
    waiters = [await spawn_and_run(jobs, note_inside(lock, log, name), LOW) for name in ("low", "raised")]
    waiters.append(asyncio.create_task(note_inside(lock, log, "task")))
    await turns()
    for name, level in (("medium", MEDIUM), ("high", HIGH)):
        waiters.append(await spawn_and_run(jobs, note_inside(lock, log, name), level))
    waiters[1].priority = HIGH
    lock.release()
    assert lock.locked()
    await asyncio.gather(*waiters)
    assert (log, lock.locked()) == (["raised", "high", "task", "medium", "low"], False)


@both
async def test_a_starved_holder_runs_at_its_waiters_priority_until_it_lets_go(jobs, timer, make):
    lock, event, seen = make(), asyncio.Event(), []

    async def low():
        async with lock:
            await event.wait()
            seen.append(ka.current_priority())
        seen.append(ka.current_priority())

    async def busy():
        while True:
            timer.advance(1)
            await ka.maybe_yield()

    await spawn_and_run(jobs, low(), LOW)
    jobs.spawn(busy())
    event.set()
    await jobs.spawn(note_inside(lock, seen, "high"), priority=HIGH)
    assert seen == [HIGH, LOW, "high"]


async def test_a_loan_goes_down_a_long_chain_and_comes_back_when_the_waiter_leaves(jobs):
    locks = [ka.Lock() for _ in range(2000)]
    chain = [jobs.spawn(hold(locks[0]), priority=LOW)]
    chain += [jobs.spawn(hold(locks[n], locks[n - 1]), priority=LOW) for n in range(1, len(locks))]
    await turns()
    waiter = await spawn_and_run(jobs, hold(locks[-1]), MEDIUM)
    assert {job.priority for job in chain} == {MEDIUM}
    waiter.priority = HIGH
    assert {job.priority for job in chain} == {HIGH}
    waiter.cancel()
    assert {job.priority for job in chain} == {LOW}


async def test_a_holder_keeps_the_best_of_its_loans_and_its_own_priority(jobs):
    first, second = ka.Lock(), ka.Lock()
    holder = await spawn_and_run(jobs, hold(first, second), LOW)
    medium = await spawn_and_run(jobs, hold(first), MEDIUM)
    high = await spawn_and_run(jobs, hold(second), HIGH)
    holder.priority = LOW
    assert holder.priority is HIGH
    high.cancel()
    assert holder.priority is MEDIUM
    holder.priority = MEDIUM
    medium.cancel()
    assert holder.priority is MEDIUM


async def test_every_holder_of_a_semaphore_gets_the_loan_and_so_does_the_next(jobs):
    semaphore, events = ka.Semaphore(2), [asyncio.Event(), asyncio.Event()]
    holders = [await spawn_and_run(jobs, hold(semaphore, then=each.wait), LOW) for each in events]
    waiters = [await spawn_and_run(jobs, hold(semaphore), level) for level in (HIGH, MEDIUM)]
    assert [job.priority for job in holders] == [HIGH, HIGH]
    events[0].set()
    await holders[0]
    waiters[0].priority = LOW
    assert [holders[1].priority, waiters[0].priority] == [MEDIUM, MEDIUM]


async def test_a_loan_reaches_the_holders_group_and_not_what_it_spawns_for_good(jobs):
    lock, event = ka.Lock(), asyncio.Event()

    async def inside():
        await event.wait()
        async with ka.JobGroup() as group:
            member = group.spawn(own_priority())
        return member.result(), ka.spawn(forever()).priority

    holder = await spawn_and_run(jobs, hold(lock, then=inside), LOW)
    await spawn_and_run(jobs, hold(lock), HIGH)
    event.set()
    assert await holder == (HIGH, LOW)


async def test_jobs_that_deadlock_can_still_be_raised_and_cancelled(jobs):
    a, b = ka.Lock(), ka.Lock()

    async def cross(first, second):
        async with first:
            await turns(2)
            await second.acquire()

    pair = [jobs.spawn(cross(*locks), priority=LOW) for locks in ((a, b), (b, a))]
    await turns()
    pair[0].priority = HIGH
    assert pair[1].priority is HIGH
    pair[0].cancel()
    await pair[1]
    assert pair[0].cancelled()


@both
@pytest.mark.parametrize("delay", range(3))
async def test_a_permit_that_passes_to_a_cancelled_waiter_goes_to_the_next(start, make, delay):
    lock = make()
    await lock.acquire()
    first, second = start(lock.acquire()), start(lock.acquire())
    await turns()
    lock.release()
    await turns(delay)
    assert await (second if first.cancel() else first) is True
    second.cancel()
    await asyncio.wait([first, second])
    lock.release()
    assert not lock.locked()


async def test_a_semaphore_bounds_jobs_and_tasks_and_can_be_used_as_a_signal(jobs):
    semaphore, gauge = ka.Semaphore(0), Gauge()

    async def worker():
        async with semaphore:
            with gauge:
                await turns(3)

    workers = [jobs.spawn(worker(), priority=level) for level in [*ka.Priority] * 3]
    for _ in range(3):
        semaphore.release()
    await asyncio.gather(*workers, worker(), worker())
    assert (gauge.peak, gauge.total) == (3, 11)


async def test_another_may_release_a_lock_whose_holder_has_ended_or_lives(jobs):
    lock = ka.Lock()
    await jobs.spawn(lock.acquire(), priority=LOW)

    async def take_and_keep():
        await lock.acquire()
        await forever()

    holder = await spawn_and_run(jobs, take_and_keep(), LOW)
    lock.release()
    waiter = await spawn_and_run(jobs, lock.acquire(), HIGH)
    assert holder.priority is HIGH
    lock.release()
    assert (holder.priority, await waiter) == (LOW, True)


async def test_a_permit_that_a_helper_took_is_the_one_released(jobs):
    semaphore, event = ka.Semaphore(2), asyncio.Event()

    async def through_a_helper():
        await ka.spawn(semaphore.acquire())
        await event.wait()
        semaphore.release()

    holder = await spawn_and_run(jobs, hold(semaphore), LOW)
    other = await spawn_and_run(jobs, through_a_helper(), LOW)
    for _ in range(2):
        await spawn_and_run(jobs, hold(semaphore), HIGH)
    event.set()
    await other
    assert holder.priority is HIGH


@pytest.mark.parametrize("is_free", [False, True])
async def test_a_lock_that_a_task_takes_for_a_job_is_that_jobs(jobs, is_free):
    lock = ka.Lock()

    async def with_a_timeout():
        await asyncio.wait_for(lock.acquire(), 3600)
        await forever()

    first = await spawn_and_run(jobs, turns(0) if is_free else hold(lock), LOW)
    holder = await spawn_and_run(jobs, with_a_timeout(), LOW)
    await turns()
    assert first.priority is LOW
    first.cancel()
    await turns()
    await spawn_and_run(jobs, hold(lock), HIGH)
    assert holder.priority is HIGH


async def test_a_task_goes_on_waiting_when_the_job_that_gave_it_the_wait_has_ended(jobs):
    lock = ka.Lock()

    async def create():
        task = asyncio.create_task(lock.acquire())
        await turns(3)
        return [task]

    holder = await spawn_and_run(jobs, hold(lock), LOW)
    (task,) = await jobs.spawn(create(), priority=HIGH)
    assert holder.priority is MEDIUM
    holder.cancel()
    assert await task
    lock.release()
    assert not lock.locked()


async def test_a_waiter_that_is_left_behind_leaves_the_line():
    lock = ka.Lock()

    async def stubborn():
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await lock.acquire()

    async with lock, ka.Scheduler(stop_timeout=0) as jobs:
        await spawn_and_run(jobs, stubborn(), LOW)
        await jobs.aclose()
    assert not lock.locked()


async def test_a_close_ends_a_job_whose_adopted_tasks_contend_for_a_lock():
    lock, tasks = ka.Lock(), []

    async def create():
        tasks.extend(asyncio.create_task(hold(lock)) for _ in range(3))
        await forever()

    async with ka.Scheduler(adopt_tasks=True) as jobs:
        job = await spawn_and_run(jobs, create(), LOW)
        await turns()
        await jobs.aclose()
    assert job.cancelled()
    assert {getattr(task, "priority", LOW) for task in tasks} == {LOW}  # an eager task has no such attribute
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_a_frame_that_needs_a_job_raises_the_holder_of_the_lock_that_it_waits_for():
    lock, seen = ka.Lock(), []

    async def until_raised():
        while ka.current_priority() is not HIGH:
            await asyncio.sleep(0.001)

    class Game(ka.Module):
        async def update(self, frame):
            if frame.index == 0:
                seen.append(frame.spawn(wait_on(lock.acquire()), priority=MEDIUM))

    async with ka.Engine([Game()], fps=None) as engine:
        await spawn_and_run(engine.scheduler, hold(lock, then=until_raised), LOW)
        await engine.step(2)
    assert seen[0].result() is True


async def test_a_condition_works_on_a_lock_with_no_scheduler():
    condition, ready = asyncio.Condition(ka.Lock()), []

    async def wait():
        async with condition:
            return await condition.wait_for(lambda: ready)

    task = asyncio.create_task(wait())
    await turns()
    async with condition:
        ready.append(1)
        condition.notify()
    assert await task == [1]


@pytest.mark.one_loop
async def test_misuse_is_refused():
    with pytest.raises(RuntimeError, match="not acquired"):
        ka.Lock().release()
    with pytest.raises(ValueError, match="at least 0, not -1"):
        ka.Semaphore(-1)
    lock = ka.Semaphore(0)
    waiter = asyncio.create_task(lock.acquire())
    await turns()
    with pytest.raises(ka.WrongThreadError, match="another event loop"):
        await asyncio.to_thread(asyncio.run, lock.acquire())
    lock.release()
    assert await waiter


@pytest.mark.parametrize("how", ["woken", "cancelled"])
@pytest.mark.parametrize("is_loan_over", [False, True])
async def test_a_sleeping_task_of_a_holder_wakes_at_the_priority_that_it_has_by_then(jobs, how, is_loan_over):
    async def sleeper():
        with contextlib.suppress(asyncio.CancelledError):
            await alarm.wait()
        return ka.current_priority()

    async def holder():
        async with lock:
            tasks.extend(asyncio.create_task(sleeper()) for _ in range(2))
            await forever()

    lock, alarm, tasks = ka.Lock(), asyncio.Event(), []
    jobs.spawn(holder(), priority=LOW)
    await turns()
    waiter = jobs.spawn(hold(lock), priority=HIGH)
    await turns()
    assert getattr(tasks[0], "priority", HIGH) is HIGH  # an eager task is a real one, with no priority
    if is_loan_over:
        waiter.cancel()
    for wake in [alarm.set] if how == "woken" else [task.cancel for task in tasks]:
        wake()
    assert await asyncio.gather(*tasks) == [LOW if is_loan_over else HIGH] * 2


@both
async def test_async_with_calls_the_methods_of_a_subclass(make):
    class Logged(make):
        async def acquire(self):
            log.append("acquire")
            return await super().acquire()

        def release(self):
            log.append("release")
            super().release()

    log = []
    async with Logged() as nothing:
        assert nothing is None
    assert log == ["acquire", "release"]


@both
async def test_an_entry_that_never_runs_takes_nothing(make):
    lock = make()
    lock.__aenter__().close()
    assert not lock.locked()
