"""A job follows the rules of asyncio.Task. Each test that takes `start` runs against both."""

import asyncio
import io
import sys
import types
import weakref

import pytest

import kerosene_async as ka
from tests.jobs.support import LOW, clean_up_slowly, fail, fail_when_cancelled, forever, give, wait_on
from tests.support import turns

pytestmark = pytest.mark.every_loop


async def test_a_job_has_every_public_method_of_a_task(jobs):
    job = jobs.spawn(give())
    assert [name for name in dir(asyncio.Task) if name[0] != "_" and not hasattr(job, name)] == []


@pytest.mark.parametrize("value", [None, 0, (), (1, 2), StopIteration(1), KeyError("returned"), []])
async def test_any_result_reaches_every_waiter_unchanged(jobs, value):
    job = jobs.spawn(asyncio.sleep(0, value))

    async def boxed():
        return [await job]

    results = await asyncio.gather(boxed(), boxed(), jobs.spawn(boxed()), jobs.spawn(boxed()))
    assert all(result is value for [result] in results)
    assert (job.result() is value, await job is value, job.exception()) == (True, True, None)


async def test_it_has_no_outcome_before_it_is_done_and_none_can_be_set(start):
    job = start(give(1))
    assert (job.done(), job.cancelled()) == (False, False)
    for method in (job.result, job.exception):
        with pytest.raises(asyncio.InvalidStateError):
            method()
    for method in (job.set_result, job.set_exception):
        with pytest.raises(RuntimeError):
            method(KeyError())
    assert await job == 1


async def test_it_knows_its_name_coroutine_and_loop_and_can_be_weakly_referenced(start):
    async def body():
        return [asyncio.current_task()]

    job = start(coro := body())
    job.set_name(42)
    job.label = "any attribute"
    assert (job.get_name(), job.get_coro(), job.get_loop()) == ("42", coro, asyncio.get_running_loop())
    assert weakref.ref(job)() is job
    assert await job == [job]


async def test_a_job_is_named_after_its_coroutine_and_shows_its_state(jobs):
    job, named = jobs.spawn(forever(), priority=LOW), jobs.spawn(give(), name="two\nlines")
    assert repr(job) == "<Job 'forever' LOW ready>"
    await turns()
    assert repr(job) == "<Job 'forever' LOW waiting>"
    assert repr(named) == r"<Job 'two\nlines' MEDIUM done>"
    assert ka.Job[int].__origin__ is ka.Job


async def test_its_stack_shows_where_it_waits_or_failed(start):
    waiting, failed = start(forever()), start(fail(KeyError()))
    await turns()
    waiting.print_stack(file=(text := io.StringIO()))
    assert "in forever" in text.getvalue()
    assert [frame.f_code.co_name for frame in waiting.get_stack() + failed.get_stack()] == ["forever", "fail"]
    waiting.cancel()
    await asyncio.gather(waiting, failed, return_exceptions=True)
    assert waiting.get_stack() == []


async def test_done_callbacks_run_in_order_through_the_loop_and_can_be_removed(start):
    log = []
    job = start(give())
    job.add_done_callback(lambda done: log.append(("first", done)))
    job.add_done_callback(log.append)
    job.add_done_callback(log.append)
    job.add_done_callback(lambda done: log.append(("second", done)))
    assert job.remove_done_callback(log.append) == 2
    await job
    job.add_done_callback(lambda done: log.append(("late", done)))
    assert log == [("first", job), ("second", job)]
    await turns()
    assert log[2:] == [("late", job)]


@pytest.mark.parametrize("state", ["queued", "limited", "running", "polling", "future", "counter", "job"])
async def test_cancelled_in_any_state_it_ends_once_and_its_counter_drops_once(jobs, state):
    counter, gate, limit, ends = ka.Counter(), ka.Counter(), ka.Limit(1), []
    counter.add()
    gate.add()

    async def body():
        if state == "running":
            asyncio.current_task().cancel("why")
        while state == "polling":
            await asyncio.sleep(0)
        await (gate.wait() if state == "counter" else ka.spawn(forever()) if state == "job" else forever())

    holder = jobs.spawn(gate.wait(), limit=limit if state == "limited" else None)
    job = jobs.spawn(body(), counter=counter, limit=limit)
    job.add_done_callback(ends.append)
    if state != "queued":
        await turns()
    if state != "running":
        assert job.cancel("why")
    with pytest.raises(asyncio.CancelledError, match="why"):
        await job
    assert not job.cancel()
    await turns()
    assert (job.cancelled(), ends, counter.value, jobs.jobs()) == (True, [job], 1, [holder])
    gate.done()
    assert await jobs.spawn(give("the slot is free"), limit=limit)


async def test_cancelled_before_its_first_step_it_never_starts(start):
    job = start(fail(AssertionError("it started")))
    assert job.cancel()
    assert not job.done()
    await asyncio.wait([job])
    for method in (job.result, job.exception):
        with pytest.raises(asyncio.CancelledError):
            method()


async def test_cancelling_it_when_done_changes_nothing(start):
    job = start(give(1))
    await job
    assert (job.cancel(), job.cancelling(), job.cancelled(), job.result()) == (False, 0, False, 1)


async def test_it_may_refuse_a_cancellation_and_requests_are_counted(start):
    async def body():
        try:
            await forever()
        except asyncio.CancelledError:
            me = asyncio.current_task()
            counts = [me.cancelling(), me.uncancel(), me.uncancel(), me.uncancel()]
        return await asyncio.sleep(0, counts)

    job = start(body())
    await turns()
    job.cancel()
    job.cancel()
    assert await job == [2, 1, 0, 0]


async def test_uncancel_takes_back_a_request_that_has_not_been_delivered(jobs):
    job = jobs.spawn(give("ran"))
    job.cancel()
    job.uncancel()
    assert await job == "ran"


async def test_cancelling_itself_just_before_it_returns_cancels_it(start):
    async def body():
        asyncio.current_task().cancel()

    job = start(body())
    await asyncio.wait([job])
    assert job.cancelled()


async def test_a_second_cancellation_interrupts_the_clean_up(start):
    log = []
    job = start(clean_up_slowly(log, asyncio.Event()))
    for _ in range(2):
        await turns()
        job.cancel()
    await asyncio.wait([job])
    assert (job.cancelled(), log) == (True, ["cleaning"])


@pytest.mark.parametrize("delay", range(3))
async def test_a_cancellation_that_races_with_a_result_is_not_lost(start, delay):
    async def body():
        await future
        await forever()

    future = asyncio.Future()
    job = start(body())
    await turns()
    future.set_result(None)
    await turns(delay)
    job.cancel()
    await asyncio.wait([job])
    assert job.cancelled()


@pytest.mark.parametrize("inner_kind", ["job", "task"])
async def test_cancellation_passes_to_what_it_awaits_and_waits_for_it(jobs, start, inner_kind):
    log, gate = [], asyncio.Event()
    inner = (jobs.spawn if inner_kind == "job" else asyncio.create_task)(clean_up_slowly(log, gate))
    outer = start(wait_on(inner))
    await turns()
    outer.cancel("why")
    await turns()
    assert (log, outer.done(), outer.cancelling(), inner.cancelling()) == (["cleaning"], False, 1, 1)
    gate.set()
    with pytest.raises(asyncio.CancelledError, match="why"):
        await outer
    assert inner.cancelled()


async def test_what_it_awaits_may_turn_the_cancellation_into_an_error(start):
    outer = start(wait_on(start(fail_when_cancelled(KeyError("instead")))))
    await turns()
    outer.cancel()
    with pytest.raises(KeyError, match="instead"):
        await outer


async def test_jobs_that_await_each_other_can_be_cancelled(jobs):
    async def await_next(index):
        await ring[(index + 1) % 3]

    ring = [jobs.spawn(await_next(index)) for index in range(3)]
    await turns()
    ring[0].cancel()
    await asyncio.wait(ring)
    assert all(job.cancelled() for job in ring)


@pytest.mark.parametrize("what", ["itself", "another loop", "a bad yield"])
async def test_an_impossible_await_raises_inside_it(start, what):
    @types.coroutine
    def bad_yield():
        yield "from another framework"

    async def body():
        other = asyncio.new_event_loop()
        other.close()
        waits = {"itself": asyncio.current_task, "another loop": other.create_future}
        with pytest.raises(RuntimeError):
            await waits.get(what, bad_yield)()
        return await asyncio.sleep(0, "carried on")

    assert await start(body()) == "carried on"


async def test_another_thread_may_not_cancel_or_reprioritise_it(jobs):
    job = jobs.spawn(forever())
    for call in [(job.cancel,), (setattr, job, "priority", LOW)]:
        with pytest.raises(ka.WrongThreadError, match="mailbox"):
            await asyncio.to_thread(*call)
    assert (job.cancelling(), job.priority) == (0, ka.Priority.MEDIUM)


async def test_gather_collects_results_errors_and_cancellations(start):
    error = KeyError()
    members = [start(asyncio.sleep(0, 1)), start(fail(error)), start(forever())]
    members[2].cancel()
    results = await start(wait_on(asyncio.gather(*members, members[0], return_exceptions=True)))
    assert (results[0], results[1], type(results[2]), results[3]) == (1, error, asyncio.CancelledError, 1)


async def test_cancelling_a_gather_cancels_its_members(start):
    members = [start(forever()), start(forever())]
    outer = start(wait_on(asyncio.gather(*members)))
    await turns()
    outer.cancel()
    await asyncio.wait([outer, *members])
    assert all(job.cancelled() for job in [outer, *members])


async def test_wait_and_as_completed_tell_who_is_done(start):
    future = asyncio.Future()
    slow, quick = start(wait_on(future)), start(give("quick"))
    assert await start(asyncio.wait([slow, quick], return_when=asyncio.FIRST_COMPLETED)) == ({quick}, {slow})
    assert await start(asyncio.wait([slow], timeout=0.001)) == (set(), {slow})
    completed = asyncio.as_completed([slow, quick])
    future.set_result("slow")
    assert [await each for each in completed] == ["quick", "slow"]


@pytest.mark.parametrize("timeout", [0, 0.001])
async def test_wait_for_gives_the_result_or_cancels_it(start, timeout):
    assert await start(asyncio.wait_for(start(give(1)), 60)) == 1
    slow = start(forever())
    with pytest.raises(TimeoutError):
        await start(asyncio.wait_for(slow, timeout))
    assert slow.cancelled()


async def test_shield_keeps_a_cancellation_from_it(start):
    future = asyncio.Future()
    inner = start(wait_on(future))
    outer = start(wait_on(asyncio.shield(inner)))
    await turns()
    outer.cancel()
    await asyncio.wait([outer])
    future.set_result("safe")
    assert (outer.cancelled(), await asyncio.shield(inner)) == (True, "safe")


async def test_asyncio_takes_it_for_a_future(start):
    job = start(give())
    assert asyncio.isfuture(job)
    assert asyncio.ensure_future(job) is job
    assert asyncio.wrap_future(job) is job
    await job


@pytest.mark.skipif(sys.version_info < (3, 14), reason="call graphs came with Python 3.14")
async def test_its_call_graph_can_be_captured(start):
    async def body():
        return asyncio.capture_call_graph()

    job = start(body())
    assert (await job).future is job


@pytest.mark.parametrize("result", [0, (), (1, 2), StopIteration(3), ValueError("no failure")], ids=repr)
async def test_any_value_comes_through_an_await_unchanged(jobs, start, result):
    assert await start(wait_on(jobs.spawn(give(result)))) is result
