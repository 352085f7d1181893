"""Counter waits for zero and nothing else, on any thread."""

import asyncio
import math
import re
import threading

import anyio
import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, fail, forever, give, wait_on
from tests.support import errors, turns, until

pytestmark = pytest.mark.every_loop


def counter_at(value):
    counter = ka.Counter()
    counter.add(value)
    return counter


async def test_a_wait_at_zero_does_not_suspend():
    with pytest.raises(StopIteration):
        counter_at(0).wait().send(None)
    assert ka.Counter().wait_blocking()


async def test_a_wait_is_a_coroutine_for_one_waiter_and_warns_if_it_is_forgotten(start):
    counter = counter_at(1)
    with pytest.warns(RuntimeWarning, match="never awaited"):
        counter.wait()
    async with anyio.create_task_group() as group:
        group.start_soon(counter.wait)
        await turns()
        group.cancel_scope.cancel()
    first = start(wait_on(wait := counter.wait()))
    await turns()
    with pytest.raises(RuntimeError, match="awaited"):
        await wait
    counter.done()
    await first
    with pytest.raises(RuntimeError, match="awaited"):
        await wait


async def test_only_zero_wakes_the_waiters_and_the_counter_can_be_used_again(start):
    counter = ka.Counter()
    for _ in range(3):
        counter.add(2)
        waiters = [start(counter.wait()) for _ in range(3)]
        await turns()
        counter.done()
        counter.add()
        counter.done()
        await turns()
        assert (counter.value, any(waiter.done() for waiter in waiters)) == (1, False)
        counter.done()
        assert await asyncio.gather(*waiters) == [None] * 3


async def test_a_passing_zero_wakes_those_who_waited_for_it_and_no_later_waiter(start):
    counter = counter_at(1)
    early = start(counter.wait())
    await turns()
    counter.done()
    counter.add()
    late = start(counter.wait())
    await turns()
    assert (early.done(), late.done()) == (True, False)
    counter.done()
    await late


async def test_waiters_wake_in_the_order_they_came(start):
    log, counter = [], counter_at(1)

    async def waiter(n):
        await counter.wait()
        log.append(n)

    waiters = [start(waiter(n)) for n in range(5)]
    await turns()
    counter.done()
    await asyncio.gather(*waiters)
    assert log == [0, 1, 2, 3, 4]


async def test_a_job_counts_from_its_spawn_until_it_ends_in_any_way(jobs):
    counter = ka.Counter()
    spawned = [jobs.spawn(coro, counter=counter) for coro in (give(), fail(KeyError()), forever())]
    assert counter.value == 3
    await asyncio.wait(spawned[:2])
    assert counter.value == 1
    spawned[2].cancel()
    with pytest.raises(ExceptionGroup):
        await counter.wait()
    assert counter.value == 0


async def test_a_job_may_add_children_to_the_counter_that_it_is_on(jobs):
    counter, leaves = ka.Counter(), []

    async def branch(depth):
        if depth == 0:
            leaves.append(None)
        for _ in range(2 if depth else 0):
            ka.spawn(branch(depth - 1), counter=counter)

    jobs.spawn(branch(5), counter=counter)
    await counter.wait()
    assert len(leaves) == 32


async def test_every_waiter_gets_all_the_failures_and_only_at_zero(jobs, start):
    counter, failures = counter_at(1), (KeyError(), ValueError())
    for error in failures:
        jobs.spawn(fail(error), counter=counter)
    neighbour = jobs.spawn(asyncio.sleep(0, "not cancelled"), counter=counter)
    waiters = [start(counter.wait()) for _ in range(2)]
    await turns()
    assert await neighbour
    assert not any(waiter.done() for waiter in waiters)
    counter.done()
    for waiter in [*waiters, counter.wait(), asyncio.to_thread(counter.wait_blocking)]:
        with pytest.raises(ExceptionGroup) as caught:
            await waiter
        assert caught.value.exceptions == failures


async def test_failures_that_were_raised_do_not_reach_the_next_use(jobs):
    counter = ka.Counter()
    for error in (KeyError(), ValueError()):
        jobs.spawn(fail(error), counter=counter)
        with pytest.raises(ExceptionGroup) as caught:
            await counter.wait()
        assert caught.value.exceptions == (error,)
    jobs.spawn(give(), counter=counter)
    await counter.wait()


@pytest.mark.parametrize("cancelled_wait", [False, True])
async def test_a_failure_survives_a_zero_that_nobody_waited_for(jobs, start, caplog, cancelled_wait):
    counter, error = counter_at(1), KeyError()
    jobs.spawn(fail(error), counter=counter)
    if cancelled_wait:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(start(counter.wait()), 0.001)
    await turns()
    counter.done()
    jobs.spawn(give(), counter=counter)
    with pytest.raises(ExceptionGroup) as caught:
        await counter.wait()
    assert (caught.value.exceptions, errors(caplog)) == ((error,), [])


@pytest.mark.parametrize("cancelled", [[0], [1], [2], [0, 1, 2]])
async def test_cancelling_a_wait_touches_no_job_and_no_other_waiter(jobs, start, cancelled):
    counter, gate = ka.Counter(), asyncio.Event()
    job = jobs.spawn(gate.wait(), counter=counter)
    waiters = [start(counter.wait()) for _ in range(3)]
    await turns()
    for index in cancelled:
        waiters[index].cancel()
    waiters.append(start(counter.wait()))
    await turns()
    gate.set()
    await asyncio.wait(waiters)
    assert [index for index, waiter in enumerate(waiters) if waiter.cancelled()] == cancelled
    assert job.result()


async def test_a_waiter_that_comes_while_a_cancelled_one_is_still_queued_is_woken(jobs):
    counter = counter_at(1)
    leaving = jobs.spawn(counter.wait(), priority=LOW)
    await turns()
    leaving.cancel()
    coming = jobs.spawn(counter.wait(), priority=HIGH)
    await turns()
    counter.done()
    await coming
    assert leaving.cancelled()


@pytest.mark.parametrize("released_by", [0, 1, 500, 999])
async def test_a_thread_reaching_zero_while_1000_begin_to_wait_wakes_each_once(start, released_by):
    counter, go, woken = counter_at(1), threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait(30) and counter.done())

    async def waiter(n):
        if n == released_by:
            go.set()
        await counter.wait()
        woken.append(n)

    thread.start()
    await asyncio.wait([start(waiter(n)) for n in range(1000)])
    thread.join()
    await turns()
    assert sorted(woken) == list(range(1000))


async def test_no_wake_up_is_lost_in_a_rally_with_a_thread(start):
    ping, pong = counter_at(1), counter_at(1)

    def far_side():
        for _ in range(300):
            assert ping.wait_blocking(30)
            ping.add()
            pong.done()

    async def near_side():
        for _ in range(300):
            ping.done()
            await pong.wait()
            pong.add()

    await asyncio.gather(asyncio.to_thread(far_side), start(near_side()))
    assert (ping.value, pong.value) == (1, 1)


async def test_threads_and_jobs_count_together_without_losing_an_update(jobs):
    counter = counter_at(1)

    def churn():
        for _ in range(3000):
            counter.add(2)
            counter.done()
            counter.done()

    threads = asyncio.gather(*[asyncio.to_thread(churn) for _ in range(3)])
    await asyncio.wait([jobs.spawn(give(), counter=counter) for _ in range(300)])
    await threads
    assert counter.value == 1


async def test_one_zero_wakes_jobs_on_several_loops_and_blocked_threads(jobs):
    counter, waiting = counter_at(1), []

    async def elsewhere():
        async with ka.Scheduler() as scheduler:
            job = scheduler.spawn(counter.wait())
            await turns()
            waiting.append(job)
        return job.result() is None

    threads = [asyncio.to_thread(asyncio.run, elsewhere()) for _ in range(2)]
    everyone = asyncio.gather(*threads, asyncio.to_thread(counter.wait_blocking), jobs.spawn(counter.wait()))
    await until(lambda: len(waiting) == 2)
    counter.done()
    assert await everyone == [True, True, True, None]


def test_done_is_harmless_after_a_waiters_loop_has_closed():
    counter, loop = counter_at(1), asyncio.new_event_loop()
    waiting = counter.wait()

    async def begin():
        waiting.send(None)

    loop.run_until_complete(begin())
    loop.close()
    thread = threading.Thread(target=counter.done)
    thread.start()
    thread.join()
    waiting.close()
    assert counter.value == 0


@pytest.mark.parametrize("timeout", [0, 0.001])
def test_wait_blocking_returns_false_when_time_runs_out(timeout):
    counter = counter_at(1)
    assert counter.wait_blocking(timeout) is False
    counter.done()
    assert counter.wait_blocking(timeout) is True


def test_wait_blocking_takes_an_infinite_timeout():
    counter = counter_at(1)
    threading.Timer(0.005, counter.done).start()
    assert counter.wait_blocking(math.inf)


async def test_wait_blocking_on_a_loop_is_refused_instead_of_freezing_it():
    with pytest.raises(ka.WrongThreadError, match=r"await counter.wait\(\)"):
        counter_at(1).wait_blocking()


async def test_done_without_an_add_is_refused_and_changes_nothing(jobs):
    counter = ka.Counter()
    with pytest.raises(ValueError, match=r"value is 0.*call add\(\)"):
        counter.done()
    job = jobs.spawn(give(), counter=counter)
    with pytest.raises(ValueError, match="taken off by itself"):
        counter.done()
    assert counter.value == 1
    await job
    assert counter.value == 0


@pytest.mark.parametrize("value", [-1, 1.5, "2", None, True, 2**64])
def test_a_bad_amount_is_named_and_changes_nothing(value):
    counter = counter_at(3)
    with pytest.raises((TypeError, ValueError), match=re.escape(f"not {value!r}")):
        counter.add(value)
    assert counter.value == 3


@pytest.mark.parametrize("value", [-1, math.nan, "1"])
def test_a_bad_timeout_is_named(value):
    with pytest.raises((TypeError, ValueError), match=f"timeout.*{value!r}"):
        ka.Counter().wait_blocking(value)


async def test_a_job_that_waits_on_its_own_counter_gets_an_error(jobs):
    counter = ka.Counter()
    job = jobs.spawn(wait_on(counter.wait()), counter=counter, name="level")
    with pytest.raises(RuntimeError, match=r"'level' waits on the counter that it is counted in"):
        await job


async def test_a_task_of_a_counted_job_may_wait_on_that_counter(jobs):
    async def begin():
        return [asyncio.create_task(counter.wait())]

    counter = ka.Counter()
    (task,) = await jobs.spawn(begin(), counter=counter)
    assert await task is None


@pytest.mark.parametrize("waits_from", ["before", "after"])
async def test_a_wait_raises_if_a_close_cancelled_a_job_until_the_counter_is_used_again(jobs, waits_from):
    counter = ka.Counter()
    async with ka.Scheduler() as closing:
        closing.spawn(forever(), counter=counter)
        wait = asyncio.Task(counter.wait()) if waits_from == "before" else counter.wait()
        await turns()
        await closing.aclose()
    with pytest.raises(ka.ClosedError, match="cancelled jobs on this counter"):
        await wait
    jobs.spawn(give(), counter=counter)
    await counter.wait()


async def test_an_earlier_close_that_nobody_waited_through_does_not_fail_the_next_use(jobs):
    counter = ka.Counter()
    async with ka.Scheduler() as closing:
        closing.spawn(forever(), counter=counter)
        await closing.aclose()
    jobs.spawn(give(), counter=counter)
    assert await counter.wait() is None


async def test_a_close_is_reported_beside_real_failures():
    counter = ka.Counter()
    async with ka.Scheduler() as closing:
        closing.spawn(fail(KeyError()), counter=counter)
        for _ in range(3):
            closing.spawn(forever(), counter=counter)
        wait = asyncio.Task(counter.wait())
        await turns()
        await closing.aclose()
    with pytest.raises(ExceptionGroup) as caught:
        await wait
    assert [type(error) for error in caught.value.exceptions] == [KeyError, ka.ClosedError]
