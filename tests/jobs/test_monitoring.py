"""What an operator can see of jobs: wrap, on_error, statistics, bounded lines, and asyncio's own tools."""

import asyncio
import contextvars
import gc
import subprocess
import sys

import pytest

import kerosene_async as ka
from kerosene_async._core import _failure
from tests.jobs.support import HIGH, LOW, MEDIUM, fail, forever, give, is_closed, wait_on
from tests.lifecycle.support import context
from tests.support import errors, python_command, turns, until

TENANT = contextvars.ContextVar("tenant", default=None)

needs_call_graphs = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")


async def test_wrap_runs_around_every_job_but_no_hook_task_or_pool_call():
    names = []

    async def wrap(coro):
        names.append(asyncio.current_task().get_name())
        return await coro

    async def body():
        async with ka.JobGroup() as group:
            group.spawn(give(), name="member")
        await ka.map(give, [1])
        await asyncio.create_task(turns(1))
        return await ctx.streaming.run(abs, -1)

    async with context(wrap=wrap, adopt_tasks=True, workers=0) as ctx:
        assert await ctx.service("service", body()) == 1
    assert names == ["service", "member", "give"]


async def test_a_plain_wrap_is_called_in_the_new_jobs_context():
    def wrap(coro):
        TENANT.set("wrapped")
        return coro

    async def read():
        return TENANT.get()

    async with ka.Scheduler(wrap=wrap) as jobs:
        assert (await jobs.spawn(read()), TENANT.get()) == ("wrapped", None)


async def test_a_wrapped_job_that_never_starts_leaves_no_coroutine_unawaited():
    coros = [give(), give(), give()]
    async with ka.Scheduler(wrap=wait_on) as jobs:
        limit = ka.Limit(1, max_waiting=1)
        for coro in coros[:2]:
            jobs.spawn(coro, limit=limit)
        with pytest.raises(ka.QueueFullError):
            jobs.spawn(coros[2], limit=limit)
        await jobs.aclose()
    assert all(map(is_closed, coros))


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("wrap", "error", "text"),
    [
        (lambda coro: None, TypeError, "must return a coroutine"),
        (lambda coro: 1 / 0, ZeroDivisionError, "zero"),
    ],
)
async def test_a_wrap_that_fails_refuses_the_job_and_changes_nothing(wrap, error, text):
    counter, limit, coro = ka.Counter(), ka.Limit(1), give()
    async with ka.Scheduler(wrap=wrap) as jobs:
        with pytest.raises(error, match=text):
            jobs.spawn(coro, counter=counter, limit=limit)
    assert (counter.value, limit.active, is_closed(coro)) == (0, 0, True)


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ({"wrap": 3}, "needs a function"),
        ({"wrap": lambda: None}, "one argument, coro"),
        ({"on_error": lambda error: None}, "two arguments, job and error"),
        ({"on_error": wait_on}, "plain function"),
        ({"adopt_tasks": "yes"}, "True or False"),
    ],
)
def test_bad_options_are_refused_at_once(option, text):
    for make in (ka.Scheduler, ka.Engine):
        with pytest.raises(TypeError, match=text):
            make(**option)


@pytest.fixture
def told():
    return []


@pytest.fixture
async def watched(told):
    def on_error(job, error):
        told.append((job.get_name(), job.done(), error, TENANT.get()))

    async with ka.Scheduler(on_error=on_error) as jobs:
        yield jobs


async def test_on_error_is_told_at_once_in_the_jobs_context_and_replaces_the_log(watched, told, caplog):
    error = KeyError()

    async def export():
        TENANT.set("acme")
        raise error

    job = watched.spawn(export(), name="export", counter=ka.Counter())
    await turns(2)
    assert told == [("export", True, error, "acme")]
    await watched.aclose()
    assert (len(told), errors(caplog), job.exception()) == (1, [], error)


async def by_a_group(coro):
    async with ka.JobGroup() as group:
        group.spawn(coro)
        await forever()


async def by_a_counter(coro):
    counter = ka.Counter()
    ka.spawn(coro, counter=counter)
    await counter.wait()


async def directly(coro):
    await ka.spawn(coro)


async def by_gather(coro):
    await asyncio.gather(ka.spawn(coro))


async def by_wait_for(coro):
    await asyncio.wait_for(ka.spawn(coro), 60)


@pytest.mark.parametrize("wait", [directly, by_gather, by_wait_for, by_a_group, by_a_counter])
@pytest.mark.parametrize("in_job", [False, True])
async def test_on_error_is_not_told_of_a_failure_that_is_awaited(watched, told, wait, in_job):
    async def body():
        with pytest.raises((KeyError, ExceptionGroup)):
            await wait(fail(KeyError()))

    await (watched.spawn(body()) if in_job else body())
    await watched.aclose()
    assert (told, watched.stats().failed) == ([], 1)


@pytest.mark.parametrize("waiter", ["wait", "done callback"])
async def test_on_error_is_told_later_if_the_waiter_never_reads_the_failure(
    watched, told, monkeypatch, caplog, waiter
):
    monkeypatch.setattr(_failure, "PATIENCE", 0)
    if waiter == "wait":
        await asyncio.wait([watched.spawn(fail(KeyError()))])
    else:
        watched.spawn(fail(KeyError())).add_done_callback(set().discard)
    gc.collect()
    await until(lambda: told)
    assert (len(told), errors(caplog)) == (1, [])


async def test_if_on_error_fails_both_errors_are_logged_in_the_jobs_context(caplog, monkeypatch):
    async def export():
        TENANT.set("acme")
        raise KeyError

    tenants = []
    monkeypatch.setattr(ka._errors.log, "filters", [lambda record: tenants.append(TENANT.get()) or True])
    async with ka.Scheduler(on_error=lambda job, error: 1 / 0) as jobs:
        jobs.spawn(export())
    assert [record.exc_info[0] for record in errors(caplog)] == [ZeroDivisionError, KeyError]
    assert tenants == ["acme", "acme"]


async def test_stats_add_up_the_time_that_jobs_wait_while_they_are_still_starved(jobs, timer):
    async def busy():
        for _ in range(10):
            timer.advance(1)
            await ka.maybe_yield()
        return jobs.stats()

    for _ in range(3):
        jobs.spawn(give(), priority=LOW)
    job = jobs.spawn(busy(), priority=HIGH)
    timer.advance(2)  # the host's time
    stats = await job
    assert stats.waited == {HIGH: 2, MEDIUM: 0, LOW: 36}
    assert stats.steps == {HIGH: 10, MEDIUM: 0, LOW: 0}
    await turns()
    timer.advance(100)  # nothing waits
    await jobs.spawn(give(), priority=LOW)
    assert jobs.stats().waited[LOW] == 36


@pytest.mark.parametrize("room", [0, 2])
async def test_a_full_line_refuses_a_spawn_counts_it_and_changes_nothing(jobs, room):
    limit, counter, coro = ka.Limit(2, max_waiting=room), ka.Counter(), give()
    admitted = [jobs.spawn(forever(), limit=limit) for _ in range(2 + room)]
    with pytest.raises(ka.QueueFullError, match=f"2 jobs under way and {room} waiting"):
        jobs.spawn(coro, limit=limit, counter=counter, priority=HIGH)
    assert (limit.active, limit.waiting, counter.value, is_closed(coro)) == (2, room, 0, True)
    admitted[-1].cancel()
    await turns()
    jobs.spawn(forever(), limit=limit)
    assert (limit.active, limit.waiting, jobs.stats().refused) == (2, room, 1)


async def test_the_children_of_an_admitted_job_are_not_refused(jobs):
    limit = ka.Limit(1, max_waiting=0)

    async def parent():
        return await ka.spawn(give("child"), limit=limit)

    assert await jobs.spawn(parent(), limit=limit) == "child"
    with pytest.raises(ValueError, match="max_waiting must be a whole number of at least 0"):
        ka.Limit(1, max_waiting=-1)


async def test_debug_mode_names_the_job_in_a_slow_callback(caplog):
    loop = asyncio.get_running_loop()
    loop.set_debug(True)
    loop.slow_callback_duration = 0
    async with ka.Scheduler() as jobs:
        await jobs.spawn(give(), name="the blocker")
    loop.set_debug(False)
    assert any(each.name == "asyncio" and "the blocker" in each.getMessage() for each in caplog.records)


async def waiters_in_the_call_graph():
    await turns(3)
    graph, names = asyncio.capture_call_graph(), []
    while graph.awaited_by:
        (graph,) = graph.awaited_by
        names.append(graph.future.get_name())
    return names[:2]


async def in_a_task_group(coro):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(coro)
    return task.result()


async def in_a_gather(coro):
    return (await asyncio.gather(coro))[0]


@needs_call_graphs
@pytest.mark.parametrize("adopts", [False, True])
@pytest.mark.parametrize("wait", [asyncio.create_task, ka.spawn, in_a_task_group, in_a_gather])
async def test_a_call_graph_leads_through_jobs(wait, adopts):
    async def parent():
        return await wait(waiters_in_the_call_graph())

    async def grandparent():
        return await ka.spawn(parent(), name="parent")

    async with ka.Scheduler(adopt_tasks=adopts) as jobs:
        assert await jobs.spawn(grandparent(), name="grandparent") == ["parent", "grandparent"]


@needs_call_graphs
def test_asyncio_ps_lists_jobs_and_their_tasks():
    source = """
        import asyncio, sys, kerosene_async as ka
        async def main():
            async def export():
                await asyncio.create_task(asyncio.Event().wait(), name="the-task")
            async with ka.Scheduler(adopt_tasks=True) as jobs:
                jobs.spawn(export(), name="the-job")
                await asyncio.sleep(0.3)
                print(flush=True)
                await asyncio.to_thread(sys.stdin.read)
                await jobs.aclose()
        asyncio.run(main())
    """
    with subprocess.Popen(python_command(source), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        ps = subprocess.run(
            [sys.executable, "-m", "asyncio", "ps", str(child.pid)], capture_output=True, text=True
        )
    if "permission" in (ps.stdout + ps.stderr).lower():
        pytest.skip("this system does not let one process inspect another")
    assert [line for line in ps.stdout.splitlines() if "the-task" in line and "the-job" in line], ps
    assert (ps.stdout.count("the-job"), child.returncode) == (2, 0)
