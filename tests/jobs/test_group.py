"""JobGroup follows the rules of asyncio.TaskGroup. Each test that takes `Group` runs against both."""

import asyncio
import threading

import anyio
import pytest

import kerosene_async as ka
from kerosene_async._core import stop_jobs
from tests.jobs.support import (
    HIGH,
    LOW,
    clean_up_slowly,
    fail,
    fail_when_cancelled,
    forever,
    give,
    is_closed,
    own_priority,
)
from tests.support import errors, turns

pytestmark = pytest.mark.every_loop


class TaskGroup(asyncio.TaskGroup):
    spawn = asyncio.TaskGroup.create_task


@pytest.fixture(params=[ka.JobGroup, TaskGroup], name="Group")
def group_class(request):
    return request.param


async def failures_of(awaitable):
    with pytest.raises(BaseExceptionGroup) as caught:
        await awaitable
    return caught.value.exceptions


async def fail_later(error):
    await turns(3)
    raise error


async def test_leaving_waits_for_every_member_and_those_added_meanwhile(start, Group):
    members = []

    async def add_more(group, depth):
        await asyncio.sleep(0)
        if depth:
            members.append(group.spawn(add_more(group, depth - 1)))
        return depth

    async def body():
        async with Group():
            pass
        async with Group() as group:
            members.append(group.spawn(add_more(group, 2)))
        return [member.result() for member in members]

    assert await start(body()) == [2, 1, 0]


@pytest.mark.parametrize("body_waits", [True, False])
async def test_a_failure_cancels_the_others_and_the_body_and_waits_for_them(start, Group, body_waits):
    log, gate, error = [], asyncio.Event(), KeyError()

    async def body():
        try:
            async with Group() as group:
                group.spawn(clean_up_slowly(log, gate))
                group.spawn(fail_later(error))
                if body_waits:
                    await forever()
        except ExceptionGroup as caught:
            return await asyncio.sleep(0, caught.exceptions)

    parent = start(body())
    await turns(40)
    assert (log, parent.done()) == (["cleaning"], False)
    gate.set()
    assert await parent == (error,)
    assert log == ["cleaning", "cleaned"]


async def test_a_failure_leaves_no_cancellation_behind_on_the_parent(start):
    async def body(waits):
        with pytest.raises(ExceptionGroup):
            async with ka.JobGroup() as group:
                group.spawn(fail(KeyError()))
                if waits:
                    await forever()
        return await asyncio.sleep(0, asyncio.current_task().cancelling())

    assert [await start(body(True)), await start(body(False))] == [0, 0]


async def test_the_errors_of_the_body_and_of_clean_ups_all_leave_together(start, Group):
    first, second = KeyError(), ValueError()

    async def body():
        async with Group() as group:
            group.spawn(fail_when_cancelled(second))
            await turns()
            raise first

    assert set(await failures_of(start(body()))) == {first, second}


async def test_a_body_that_awaits_the_failing_member_gets_its_error_once(start, Group):
    error = KeyError()

    async def body():
        async with Group() as group:
            await group.spawn(fail_later(error))

    assert await failures_of(start(body())) == (error,)


async def test_cancelling_one_member_harms_nothing(start, Group):
    async def body():
        async with Group() as group:
            cancelled, other = group.spawn(forever()), group.spawn(asyncio.sleep(0.001, "done"))
            cancelled.cancel()
        return cancelled.cancelled(), other.result()

    assert await start(body()) == (True, "done")


@pytest.mark.parametrize("body_waits", [True, False])
async def test_cancelling_the_parent_cancels_the_members_once_and_waits(start, Group, body_waits):
    log, gate = [], asyncio.Event()

    async def body():
        async with Group() as group:
            group.spawn(clean_up_slowly(log, gate))
            if body_waits:
                await forever()

    parent = start(body())
    for _ in range(3):
        await turns()
        assert parent.cancel()
    gate.set()
    await asyncio.wait([parent])
    assert (parent.cancelled(), log) == (True, ["cleaning", "cleaned"])


async def test_a_timeout_around_a_group_becomes_a_timeout_error(start, Group):
    async def body():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.001), Group() as group:
                member = group.spawn(forever())
        return member.cancelled(), asyncio.current_task().cancelling()

    assert await start(body()) == (True, 0)


async def test_nested_groups_nest_their_errors(start, Group):
    outer_error, inner_error = KeyError(), ValueError()

    async def body():
        async with Group() as outer:
            outer.spawn(fail_later(outer_error))
            async with Group() as inner:
                inner.spawn(fail_when_cancelled(inner_error))

    first, second = await failures_of(start(body()))
    assert (first, second.exceptions) == (outer_error, (inner_error,))


async def test_a_cancellation_from_outside_is_not_lost_to_an_error(start):
    log = []

    async def body():
        try:
            async with ka.JobGroup() as group:
                group.spawn(fail_when_cancelled(KeyError()))
        except* KeyError:
            log.append("error")
        await forever()

    parent = start(body())
    await turns()
    parent.cancel()
    await turns()
    assert (log, parent.cancelled()) == (["error"], True)


@pytest.mark.parametrize("scope", ["asyncio", "anyio"])
@pytest.mark.parametrize("caught", ["inside", "outside"])
async def test_a_timeout_that_meets_an_error_stays_inside_its_scope(start, scope, caught):
    log = []

    async def work(expire):
        try:
            async with ka.JobGroup() as group:
                group.spawn(fail_when_cancelled(KeyError()))
                await turns()
                expire()
        except* KeyError:
            log.append("error")
            if caught == "outside":
                raise
        await forever()

    async def body():
        with pytest.raises(TimeoutError if caught == "inside" else ExceptionGroup):
            if scope == "asyncio":
                async with asyncio.timeout(None) as timeout:
                    await work(lambda: timeout.reschedule(0))
            else:
                with anyio.fail_after(60) as timeout:
                    await work(lambda: setattr(timeout, "deadline", 0))
        await turns()

    parent = start(body())
    await asyncio.wait([parent])
    assert (log, parent.cancelled(), parent.cancelling()) == (["error"], False, 0)
    await parent


async def test_system_exit_in_the_body_leaves_bare_after_the_members_have_ended(start, Group):
    async def body():
        with pytest.raises(SystemExit):
            async with Group() as group:
                member = group.spawn(forever())
                raise SystemExit(3)
        return member.cancelled()

    assert await start(body())


async def test_a_group_in_an_async_generator_ends_its_jobs_when_that_is_closed(start):
    async def stream():
        async with ka.JobGroup() as group:
            yield group.spawn(forever())

    async def body():
        generator = stream()
        member = await anext(generator)
        await turns()
        await generator.aclose()
        return member.cancelled()

    assert await start(body())


async def test_the_groups_priority_is_the_default_of_its_jobs(jobs):
    async with ka.JobGroup(priority=LOW) as group:
        members = [group.spawn(own_priority()), group.spawn(own_priority(), priority=HIGH)]
    assert [member.result() for member in members] == [LOW, HIGH]


async def test_a_failure_starts_none_of_the_members_behind_a_limit(jobs, caplog):
    limit, counter, error = ka.Limit(1), ka.Counter(), KeyError()

    async def body():
        async with ka.JobGroup() as group:
            group.spawn(fail(error), limit=limit, counter=counter)
            for _ in range(3):
                group.spawn(fail(AssertionError("it started")), limit=limit, counter=counter)

    assert await failures_of(body()) == (error,)
    assert await jobs.spawn(give("the slot is free"), limit=limit)
    await jobs.aclose()
    assert (counter.value, errors(caplog)) == (0, [])


async def test_a_group_takes_jobs_only_while_it_is_open_and_sound(jobs):
    group = ka.JobGroup()

    def refused(state):
        with pytest.raises(ka.ClosedError, match=state):
            group.spawn(coro := give())
        assert is_closed(coro)

    refused("not entered")
    with pytest.raises(ExceptionGroup) as caught:
        async with group:
            group.spawn(fail(KeyError()))
            try:
                await forever()
            finally:
                refused("shutting down")
    assert [type(error) for error in caught.value.exceptions] == [KeyError]
    refused("finished")
    with pytest.raises(RuntimeError, match="make a new one"):
        await group.__aenter__()


@pytest.mark.one_loop
async def test_a_group_needs_a_scheduler_and_a_real_priority():
    with pytest.raises(ka.ClosedError, match="Scheduler"):
        await ka.JobGroup().__aenter__()
    with pytest.raises(ValueError, match="not 7"):
        ka.JobGroup(7)


@pytest.mark.parametrize("closed", range(3))
async def test_open_groups_still_follow_their_job_whichever_of_them_closes_first(jobs, closed):
    async def lead():
        groups = [await ka.JobGroup().__aenter__() for _ in range(3)]
        gates = [asyncio.Event() for _ in groups]
        members = [group.spawn(gate.wait()) for group, gate in zip(groups, gates, strict=True)]
        gates.pop(closed).set()
        await groups.pop(closed).__aexit__(None, None, None)
        del members[closed]
        asyncio.current_task().priority = HIGH
        seen = [member.priority for member in members]
        for group, gate in zip(groups, gates, strict=True):
            gate.set()
            await group.__aexit__(None, None, None)
        return seen

    assert await jobs.spawn(lead(), priority=LOW) == [HIGH, HIGH]


async def test_a_failure_cancels_the_members_that_are_left_oldest_first(jobs):
    cancelled = []

    async def member(number):
        try:
            await (give(None) if number in (0, 2, 5) else forever())
        except asyncio.CancelledError:
            cancelled.append(number)
            raise

    with pytest.raises(ExceptionGroup):
        async with ka.JobGroup() as group:
            await [group.spawn(member(number)) for number in range(6)][-1]
            group.spawn(member(6))
            raise KeyError(await group.spawn(give(None)))
    assert cancelled == [1, 3, 4, 6]


@pytest.mark.parametrize("priority", [HIGH, LOW])
async def test_pool_calls_of_nested_groups_keep_their_order_through_a_change_of_priority(jobs, priority):
    ran, is_busy, go = [], threading.Event(), threading.Event()

    async def lead():
        async with ka.JobGroup() as outer, ka.JobGroup() as inner:
            for number, group in enumerate([outer, outer, inner, inner]):
                group.spawn(pool.run(ran.append, number))

    async with ka.Pool("p", 1) as pool:
        pool.submit(lambda: is_busy.set() or go.wait(30))
        await asyncio.to_thread(is_busy.wait, 30)
        leader = jobs.spawn(lead())
        while pool.stats().queued < 4:
            await asyncio.sleep(0)
        leader.priority = priority
        go.set()
        await leader
    assert ran == [0, 1, 2, 3]


@pytest.mark.parametrize("by", ["the body", "the body's last line", "a member", "a member, late", "earlier"])
async def test_cancel_ends_the_jobs_and_the_body_and_the_caller_carries_on(start, by):
    async def cancel(group):
        group.cancel()

    async def run():
        group, members = ka.JobGroup(), []
        if by == "earlier":
            group.cancel()
        async with group:
            if by.startswith("a member"):
                members += [group.spawn(forever()), group.spawn(cancel(group))]
            elif by.startswith("the body"):
                group.cancel()
                group.cancel()
            if by in ("the body", "a member", "earlier"):
                await forever()
        group.cancel()
        await turns()
        return all(job.cancelled() for job in members), asyncio.current_task().cancelling()

    assert await start(run()) == (True, 0)


async def test_cancel_hides_neither_another_cancellation_nor_a_failure(start):
    async def run(member):
        async with ka.JobGroup() as group:
            group.spawn(member)
            await turns()
            group.cancel()
            asyncio.current_task().cancel()
            await forever()

    cancelled = start(run(forever()))
    await asyncio.wait([cancelled])
    assert cancelled.cancelled()
    error = KeyError()
    assert await failures_of(start(run(fail_when_cancelled(error)))) == (error,)


@pytest.mark.parametrize("kind", ["group", "map"])
async def test_when_a_stop_cancels_a_member_the_rest_run_on_and_leaving_raises(start, kind):
    log = []

    async def work(n):
        if n == 0:
            stop_jobs([asyncio.current_task()])
        await turns(3)
        log.append(n)

    async def run():
        if kind == "map":
            await ka.map(work, range(3), limit=2)
        else:
            async with ka.JobGroup() as group:
                for n in range(2):
                    group.spawn(work(n))
                await turns()
                await work(2)
        log.append("as if all were done")

    caller = start(run())
    await asyncio.wait([caller])
    assert (log, caller.cancelled()) == ([1, 2], True)


async def test_a_stop_is_passed_up_through_jobs_that_it_did_not_cancel_itself():
    counter, leaves = ka.Counter(), []

    async def nest(depth):
        async with ka.JobGroup() as group:
            leaves.append(group.spawn(nest(depth - 1) if depth else forever()))

    async with ka.Scheduler() as jobs:
        jobs.spawn(nest(2), counter=counter)
        closing = asyncio.Task(jobs.aclose(grace=60))
        await turns()
        stop_jobs(leaves[-1:])
        await closing
    with pytest.raises(ka.ClosedError):
        await counter.wait()


async def test_the_jobs_that_a_group_cancels_clean_up_at_the_priority_of_its_body():
    seen = []

    async def child():
        try:
            await forever()
        finally:
            seen.append(ka.current_priority())

    async def request():
        with anyio.CancelScope() as scope:  # it cancels the body again in every turn, which keeps that ready
            async with ka.JobGroup(LOW) as group:
                group.spawn(child())
                await asyncio.sleep(0.001)
                scope.cancel()

    async with ka.Scheduler(0, minimum_share=0) as jobs:
        jobs.spawn(request(), priority=HIGH)
    assert seen == [HIGH]
