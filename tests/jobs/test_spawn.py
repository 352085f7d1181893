"""Starting a job, and every way to get that wrong."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import re
from collections.abc import Coroutine

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, MEDIUM, forever, give, is_closed, note, own_priority
from tests.support import turns

pytestmark = pytest.mark.every_loop

REQUEST = contextvars.ContextVar("request", default=None)


@pytest.fixture(params=["scheduler", "function", "group"])
async def spawn(request, jobs):
    """Each of the three ways to spawn."""
    if request.param == "group":
        return (await ka.JobGroup().__aenter__()).spawn
    return jobs.spawn if request.param == "scheduler" else ka.spawn


async def test_spawn_returns_a_job_and_never_runs_it_inline(spawn):
    log = []
    job = spawn(note(log, "ran"), priority=HIGH)
    assert isinstance(job, ka.Job)
    assert log == []
    await job
    assert log == ["ran"]


async def test_priority_defaults_to_medium_outside_any_job(spawn):
    assert await spawn(own_priority()) is MEDIUM


@pytest.mark.parametrize("priority", ka.Priority)
async def test_priority_defaults_to_that_of_the_calling_job(spawn, priority):
    async def parent():
        return await spawn(own_priority()), await spawn(own_priority(), priority=HIGH)

    assert await spawn(parent(), priority=priority) == (priority, HIGH)


async def test_a_plain_task_inside_a_job_has_no_priority_to_pass_on(jobs):
    async def in_task():
        return await ka.spawn(own_priority())

    async def parent():
        return await asyncio.Task(in_task())

    assert await jobs.spawn(parent(), priority=LOW) is MEDIUM


async def test_a_job_runs_in_a_copy_of_the_callers_context(spawn):
    async def body():
        seen = [REQUEST.get()]
        REQUEST.set("inner")
        for wait in (asyncio.sleep(0), asyncio.sleep(0.001), ka.spawn(give())):
            await wait
            seen.append(REQUEST.get())
        return seen

    REQUEST.set("at spawn")
    job = spawn(body())
    REQUEST.set("later")
    assert await job == ["at spawn", "inner", "inner", "inner"]
    assert REQUEST.get() == "later"
    assert job.get_context()[REQUEST] == "inner"


async def test_a_cancelled_job_cleans_up_in_its_own_context(jobs):
    async def body():
        REQUEST.set("mine")
        try:
            await forever()
        except asyncio.CancelledError:
            return REQUEST.get()

    job = jobs.spawn(body())
    await turns()
    job.cancel()
    assert await job == "mine"


async def test_the_scheduler_keeps_an_unreferenced_job_alive(jobs):
    jobs.spawn(forever(), name="unreferenced")
    await turns()
    gc.collect()
    assert [job.get_name() for job in jobs.jobs()] == ["unreferenced"]


async def test_any_implementation_of_the_coroutine_protocol_can_be_spawned(spawn):
    class Wrapped(Coroutine):
        def __init__(self, inner):
            self.inner = inner

        def send(self, value):
            return self.inner.send(value)

        def throw(self, *error):
            return self.inner.throw(*error)

        def __await__(self):
            return self.inner.__await__()

    assert await spawn(Wrapped(asyncio.sleep(0.001, "slept"))) == "slept"


async def numbers():
    yield 1


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (give, r"not the function give: call it"),
        (functools.partial(give, 1), r"call it"),
        (print, r"plain function print: make it `async def`"),
        (numbers(), r"needs a coroutine, not numbers"),
        ((n for n in ()), r"needs a coroutine"),
        (None, r"needs a coroutine, not None"),
        (42, r"needs a coroutine, not 42"),
    ],
)
async def test_what_is_no_coroutine_is_refused_with_the_way_out(jobs, spawn, value, message):
    counter = ka.Counter()
    with pytest.raises(TypeError, match=message):
        spawn(value, counter=counter)
    assert (counter.value, jobs.jobs()) == (0, [])


@pytest.mark.one_loop
async def test_a_job_or_a_future_is_refused_and_left_alone(jobs):
    for awaitable in (jobs.spawn(forever()), asyncio.Future()):
        with pytest.raises(TypeError, match="needs a coroutine"):
            jobs.spawn(awaitable)
        assert not awaitable.done()


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("option", "value", "way_out"),
    [
        ("priority", 7, "Priority.HIGH"),
        ("priority", 0, "Priority.HIGH"),
        ("priority", True, "Priority.HIGH"),
        ("priority", "high", "Priority.HIGH"),
        ("counter", 3, "Counter"),
        ("limit", 20, "Limit(n)"),
        ("limit", 0, "Limit(n)"),
    ],
)
async def test_a_bad_option_is_named_and_nothing_is_half_done(jobs, spawn, option, value, way_out):
    counter, limit, coro = ka.Counter(), ka.Limit(1), give()
    with pytest.raises((TypeError, ValueError), match=re.escape(repr(value))) as caught:
        spawn(coro, **{"counter": counter, "limit": limit, option: value})
    assert way_out in str(caught.value)
    assert is_closed(coro)
    assert (counter.value, jobs.jobs()) == (0, [])
    assert await spawn(give("the slot is free"), limit=limit)


@pytest.mark.one_loop
@pytest.mark.parametrize("value", [7, None, "low"])
async def test_a_bad_priority_leaves_a_job_as_it_was(jobs, value):
    job = jobs.spawn(own_priority(), priority=LOW)
    with pytest.raises((TypeError, ValueError), match=repr(value)):
        job.priority = value
    assert await job is LOW


async def test_spawning_from_another_thread_points_to_the_mailbox(jobs, spawn):
    coro, counter = give(), ka.Counter()
    with pytest.raises(ka.WrongThreadError, match="mailbox"):
        await asyncio.to_thread(spawn, coro, counter=counter)
    assert is_closed(coro)
    assert (counter.value, jobs.jobs()) == (0, [])


async def test_spawning_after_close_is_refused(jobs, spawn):
    await jobs.aclose()
    coro, counter = give(), ka.Counter()
    with pytest.raises(ka.ClosedError):
        spawn(coro, counter=counter)
    assert is_closed(coro)
    assert counter.value == 0


async def test_spawning_before_a_scheduler_is_open_says_to_open_one():
    for spawn in (ka.Scheduler().spawn, ka.spawn):
        coro = give()
        with pytest.raises(ka.ClosedError, match="async with"):
            spawn(coro)
        assert is_closed(coro)


async def test_a_coroutine_spawned_twice_fails_only_the_second_job(jobs):
    coro = give(1)
    first, second = jobs.spawn(coro), jobs.spawn(coro)
    assert await first == 1
    with pytest.raises(RuntimeError, match="reuse"):
        await second


def test_a_job_cannot_be_made_directly():
    with pytest.raises(TypeError, match="spawn"):
        ka.Job()


async def test_a_loop_that_runs_inside_another_spawns_on_its_own_scheduler(jobs):
    async def inner():
        async with ka.Scheduler():
            return await ka.spawn(give("inner"))

    def nest():
        asyncio._set_running_loop(None)
        try:
            with contextlib.closing(asyncio.new_event_loop()) as nested:
                outcome = nested.run_until_complete(inner())
        except Exception as error:
            outcome = error
        asyncio._set_running_loop(outer)
        done.set_result(outcome)

    await ka.spawn(give())
    outer = asyncio.get_running_loop()
    done = outer.create_future()
    outer.call_soon(nest)
    assert await done == "inner"
    assert await ka.spawn(give("outer")) == "outer"
