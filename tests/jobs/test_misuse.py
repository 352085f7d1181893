"""Misuse must not reach C code, or leave a job half made."""

import asyncio
import inspect

import pytest

import kerosene_async as ka
from tests.jobs.support import wait_on
from tests.support import errors


async def nothing():
    pass


@pytest.mark.skipif(
    not ka.COMPILED, reason="a subclass could skip __init__, which only C code cannot survive"
)
@pytest.mark.parametrize("base", [ka.Counter, ka.Limit])
def test_a_compiled_class_cannot_be_subclassed(base):
    with pytest.raises(TypeError, match="not an acceptable base type"):
        type("Mine", (base,), {})


@pytest.mark.one_loop
async def test_a_name_that_cannot_be_shown_leaves_no_job_behind():
    class Unprintable:
        def __str__(self):
            raise LookupError

    async with ka.Scheduler() as jobs:
        with pytest.raises(LookupError):
            jobs.spawn(coro := nothing(), name=Unprintable())
        coro.close()
        assert jobs.jobs() == []


@pytest.mark.one_loop
async def test_a_method_of_job_refuses_a_task():
    with pytest.raises((TypeError, AttributeError)):
        ka.Job.uncancel(asyncio.current_task())


def test_compiled_functions_keep_their_signatures():
    assert list(inspect.signature(ka.spawn).parameters) == [
        "coro",
        "priority",
        "counter",
        "limit",
        "name",
        "share",
    ]


async def test_a_callback_that_the_loop_refuses_does_not_hang_the_exit(caplog):
    asyncio.get_running_loop().set_debug(True)
    async with ka.Scheduler() as jobs:
        jobs.spawn(nothing(), counter=(counter := ka.Counter())).add_done_callback(None)
    assert counter.value == 0
    assert len(errors(caplog)) == isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)


async def test_another_thread_cannot_list_a_schedulers_jobs():
    async with ka.Scheduler() as jobs:
        with pytest.raises(ka.WrongThreadError, match="call_soon_threadsafe"):
            await asyncio.to_thread(jobs.jobs)


async def test_an_engines_scheduler_cannot_be_closed_by_itself():
    async with ka.Engine() as engine:
        with pytest.raises(RuntimeError, match=r"call engine\.stop"):
            await engine.scheduler.aclose()
        assert await ka.spawn(nothing()) is None


async def test_a_future_of_another_loop_is_refused(jobs):
    other = asyncio.new_event_loop()
    other.close()
    with pytest.raises(RuntimeError, match="another event loop"):
        await jobs.spawn(wait_on(other.create_future()))
