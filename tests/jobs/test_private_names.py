"""One test for each private name that the core takes from asyncio, or shows to asyncio and anyio.

If one fails on a new Python or anyio, that name has changed its meaning.
"""

import asyncio
import sys
import threading

import anyio
import pytest

import kerosene_async as ka
from kerosene_async._asyncio import _tasks
from tests.jobs.support import forever, give, wait_on
from tests.support import run_python, turns

pytestmark = pytest.mark.every_loop


async def in_callback(fn):
    future = asyncio.Future()

    def call():
        try:
            future.set_result(fn())
        except Exception as error:
            future.set_exception(error)

    asyncio.get_running_loop().call_soon(call)
    return await future


async def test_swap_current_task_or_current_tasks_installs_one_job_over_another(jobs):
    async def current():
        return [asyncio.current_task()]

    pair = [jobs.spawn(current()), jobs.spawn(current())]
    assert await asyncio.gather(*pair) == [[job] for job in pair]


async def test_leave_task_leaves_no_current_task(jobs):
    await jobs.spawn(give())
    assert await in_callback(asyncio.current_task) is None


async def test_get_running_loop_answers_none_instead_of_raising():
    assert _tasks.running_loop() is asyncio.get_running_loop()
    assert await asyncio.to_thread(_tasks.running_loop) is None


async def test_asyncio_future_blocking_is_set_by_an_await_and_cleared_by_the_waiter(start):
    future = asyncio.Future()
    job = start(wait_on(future))
    assert job._asyncio_future_blocking is False
    assert next(job.__await__()) is job
    assert job._asyncio_future_blocking is True
    job._asyncio_future_blocking = False
    await turns()
    assert future._asyncio_future_blocking is False
    future.set_result(1)
    assert await job == 1


async def test_fut_waiter_is_what_it_waits_for(start):
    async def body():
        await future
        return asyncio.current_task()._fut_waiter

    future = asyncio.Future()
    job = start(body())
    assert job._fut_waiter is None
    await turns()
    assert job._fut_waiter is future
    future.set_result(None)
    assert await job is None


async def test_must_cancel_is_true_until_the_cancellation_is_delivered(start):
    async def body():
        me = asyncio.current_task()
        seen = [me._must_cancel]
        me.cancel()
        seen.append(me._must_cancel)
        assert anyio.get_current_task().has_pending_cancellation()
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            return [*seen, me._must_cancel]

    assert await start(body()) == [False, True, False]


async def test_make_cancelled_error_carries_the_message_to_gather(start):
    job = start(forever())
    job.cancel("why")
    with pytest.raises(asyncio.CancelledError, match="why"):
        await asyncio.gather(job)


async def test_cancel_message_is_what_gather_returns(jobs):
    job = jobs.spawn(forever())
    job.cancel("why")
    [error] = await asyncio.gather(job, return_exceptions=True)
    assert (job._cancel_message, error.args) == ("why", ("why",))


def test_loop_lets_anyio_take_a_job_for_the_root_task():
    loop, seen = asyncio.new_event_loop(), []

    async def call():
        try:
            seen.append(await anyio.to_thread.run_sync(threading.current_thread))
        finally:
            loop.call_soon(loop.stop)

    scheduler = loop.run_until_complete(ka.Scheduler().__aenter__())
    job = scheduler.spawn(call())
    loop.run_forever()
    loop.run_until_complete(scheduler.aclose())
    loop.close()
    assert job.exception() is None
    [worker] = seen
    if hasattr(worker, "root_task"):  # from anyio 4.17, a worker belongs to no task
        worker.join(30)
        assert (worker.root_task, worker.is_alive()) == (job, False)


async def test_class_passes_for_a_task(start):
    job = start(give())
    assert isinstance(job, asyncio.Task)
    await job


@pytest.mark.parametrize("waits_for", ["job", "counter"])
async def test_class_keeps_an_anyio_scope_from_losing_a_wait_that_has_ended(jobs, start, waits_for):
    log, counter, gate, scope = [], ka.Counter(), asyncio.Event(), anyio.CancelScope()

    async def cancel_scope():
        scope.cancel()

    async def work():
        await gate.wait()
        ka.spawn(cancel_scope(), priority=ka.Priority.HIGH)

    async def body():
        with scope:
            await (job if waits_for == "job" else counter.wait())
            log.append("kept")
            await forever()

    job = jobs.spawn(work(), counter=counter)
    waiter = start(body())
    await turns()
    gate.set()
    await waiter
    assert log == ["kept"]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="call graphs came with Python 3.14")
async def test_asyncio_awaited_by_lets_a_waiting_jobs_call_graph_be_printed(jobs):
    job = jobs.spawn(forever())
    await turns()
    assert "forever" in asyncio.format_call_graph(job)


def run_after(change):
    """Make `change` to asyncio's `tasks` module, then import the package and run jobs."""
    return run_python(f"""
        import asyncio
        from asyncio import tasks
        {change}
        import kerosene_async as ka

        async def who():
            await asyncio.sleep(0)
            return [asyncio.current_task()], asyncio.current_task() in asyncio.all_tasks()

        async def main():
            async with ka.Scheduler() as jobs:
                pair = [jobs.spawn(who()), jobs.spawn(who())]
                assert await asyncio.gather(*pair) == [([job], True) for job in pair]

        asyncio.run(main())
    """)


@pytest.mark.one_loop
@pytest.mark.parametrize(
    "name", ["_swap_current_task", "_register_eager_task", "_unregister_eager_task", "_current_tasks"]
)
def test_a_shortcut_that_has_gone_is_replaced_by_the_documented_functions(name):
    if name == "_current_tasks" and sys.version_info < (3, 12):
        change = "asyncio.current_task = lambda loop=None, table=vars(tasks).pop('_current_tasks'): "
        child = run_after(change + "table.get(asyncio.get_running_loop())")
    else:
        child = run_after(f"vars(tasks).pop({name!r}, None)")
    assert child.returncode == 0, child.stderr


@pytest.mark.one_loop
@pytest.mark.parametrize(
    "change",
    [
        "del tasks._enter_task",
        "tasks._leave_task = lambda task: None",
        "tasks._swap_current_task, tasks._current_tasks = lambda loop, task: None, {}",
        "asyncio.all_tasks = set",
        "asyncio.Task = type('Task', (), {'__init__': lambda *_, **__: None})",
    ],
)
def test_a_change_that_cannot_be_survived_is_refused_by_the_import(change):
    assert "ImportError: kerosene_async cannot run on Python" in run_after(change).stderr


@pytest.mark.one_loop
def test_the_import_leaves_a_running_loop_and_its_task_as_they_were():
    child = run_python("""
        import asyncio

        async def main():
            before = asyncio.get_running_loop(), asyncio.current_task(), asyncio.all_tasks()
            import kerosene_async
            assert before == (asyncio.get_running_loop(), asyncio.current_task(), asyncio.all_tasks())

        asyncio.run(main())
    """)
    assert (child.returncode, child.stderr) == (0, "")
