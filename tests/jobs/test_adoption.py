"""By default a job's tasks keep its priority and share, and are otherwise asyncio's."""

import asyncio
import contextlib
import contextvars
import gc
import sys

import anyio
import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.jobs.support import HIGH, LOW, MEDIUM, clean_up_slowly, fail, forever, give, note
from tests.lifecycle.support import Noted, context
from tests.support import errors, turns

pytestmark = pytest.mark.every_loop

VARIABLE = contextvars.ContextVar("variable", default=None)


class OwnTask(asyncio.Task):
    pass


def own_factory(loop, coro, **options):
    return OwnTask(coro, loop=loop, **options)


@contextlib.contextmanager
def installed(factory):
    loop = asyncio.get_running_loop()
    before = loop.get_task_factory()
    loop.set_task_factory(factory or before)
    try:
        yield
    finally:
        loop.set_task_factory(before)


@pytest.fixture(params=[None, own_factory], ids=["alone", "over a factory"])
async def jobs(request, timer):
    with installed(request.param):
        async with ka.Scheduler(1, timer=timer) as scheduler:
            yield scheduler
            await scheduler.aclose()


async def priority():
    return ka.current_priority()


async def create(coro, **options):
    return [asyncio.create_task(coro, **options)]


async def adopted(jobs, coro, level=LOW, **options):
    return (await jobs.spawn(create(coro, **options), priority=level))[0]


@pytest.mark.parametrize("level", ka.Priority)
async def test_tasks_and_all_that_they_start_have_the_creators_priority(jobs, level):
    async def library():
        await asyncio.sleep(0)
        async with asyncio.TaskGroup() as group:
            inner = group.create_task(priority())
        return ka.current_priority(), inner.result(), await ka.spawn(priority())

    async def body():
        return await asyncio.gather(library(), library())

    assert await jobs.spawn(body(), priority=level) == [(level,) * 3] * 2


async def test_the_hosts_tasks_and_those_of_callbacks_are_untouched(jobs):
    made = [asyncio.create_task(priority())]

    async def body():
        asyncio.get_running_loop().call_soon(lambda: made.append(asyncio.create_task(priority())))
        await turns()

    await jobs.spawn(body(), priority=LOW)
    assert await asyncio.gather(*made) == [None, None]
    assert [issubclass(type(task), asyncio.Task) for task in made] == [True, True]


async def test_a_woken_low_task_waits_for_higher_jobs(jobs):
    log, event = [], asyncio.Event()

    async def wait(name):
        await event.wait()
        log.append(name)

    task = await adopted(jobs, wait("task"))
    job = jobs.spawn(wait("job"))
    await turns()
    event.set()
    await asyncio.gather(task, job)
    assert log == ["job", "task"]


async def test_a_tasks_time_counts_under_its_creators_share(jobs, timer):
    async def work():
        await asyncio.sleep(0)
        timer.advance(3)

    share = ka.Share()
    await (await jobs.spawn(create(work()), share=share))[0]
    assert share.seconds == 3


async def test_a_task_follows_its_creators_priority_until_that_ends(jobs):
    event, seen, made = asyncio.Event(), [], []

    async def watch():
        while True:
            await asyncio.sleep(0)
            seen.append(ka.current_priority())

    async def body():
        made.append(asyncio.create_task(watch()))
        await event.wait()

    job = jobs.spawn(body(), priority=LOW)
    await turns()
    job.priority = MEDIUM
    await turns()
    assert (seen[0], seen[-1]) == (LOW, MEDIUM)
    await jobs.aclose()  # which raises the job to HIGH for its clean-up
    await turns()
    assert seen[-1] is MEDIUM
    made[0].cancel()
    await asyncio.wait(made)


async def test_a_low_task_is_not_starved(jobs, timer):
    log = []

    async def busy():
        while "task" not in log:
            timer.advance(1)
            await ka.maybe_yield()
        log.append("busy")

    async def later():
        await turns(3)
        log.append("task")

    async def body():
        return [asyncio.create_task(later()), ka.spawn(busy(), priority=HIGH)]

    await asyncio.gather(*await jobs.spawn(body(), priority=LOW))
    assert log == ["task", "busy"]


async def test_a_task_outlives_the_scheduler_and_can_use_the_next(jobs):
    event = asyncio.Event()

    async def survivor():
        await event.wait()
        return await ka.spawn(give("spawned")), await asyncio.create_task(priority())

    task = await adopted(jobs, survivor())
    assert (jobs.jobs(), jobs.stats().live, jobs.stats().adopted) == ([], 0, 1)
    await jobs.aclose()
    async with ka.Scheduler():
        event.set()
        assert await task == ("spawned", None)


async def test_a_task_can_close_the_scheduler_and_waits_for_that(jobs):
    job = jobs.spawn(forever())

    async def close():
        await asyncio.sleep(0)
        await jobs.aclose()
        return job.cancelled()

    assert await (await adopted(jobs, close()))


async def test_an_unread_error_goes_to_the_loops_handler_once_the_task_is_dropped(jobs, caplog):
    told = []
    asyncio.get_running_loop().set_exception_handler(lambda _, details: told.append(details))
    unread = await adopted(jobs, fail(KeyError("unread")), name="loser")
    read = await adopted(jobs, fail(KeyError("read")))
    await asyncio.wait([unread, read])
    read.exception()
    assert told == []
    del unread, read
    await turns()
    gc.collect()
    assert [(each["exception"].args, each["future"].get_name()) for each in told] == [(("unread",), "loser")]
    assert "exception was never retrieved" in told[0]["message"]
    assert (errors(caplog), jobs.stats().failed) == ([], 0)


async def test_tasks_can_share_a_context_that_they_are_given(jobs):
    async def add_one():
        await asyncio.sleep(0)
        VARIABLE.set((VARIABLE.get() or 0) + 1)

    shared = contextvars.Context()
    await asyncio.gather(*[await adopted(jobs, add_one(), context=shared) for _ in range(3)])
    gc.collect()
    assert shared[VARIABLE] == 3


async def test_whoever_awaits_a_task_wakes_after_its_earlier_callbacks(jobs):
    async def body():
        task = asyncio.create_task(turns(1))
        live = {task}
        task.add_done_callback(live.discard)
        await task
        return set(live)

    assert await jobs.spawn(body()) == set()


async def test_the_error_that_cancelled_a_task_reaches_its_waiter(jobs):
    class Mine(asyncio.CancelledError):
        pass

    with pytest.raises(Mine):
        await (await adopted(jobs, fail(Mine())))


async def test_a_task_that_is_cancelled_at_once_leaves_no_warning(jobs):
    async def body():
        task = asyncio.create_task(forever())
        task.cancel("why")
        with pytest.raises(asyncio.CancelledError, match="why"):
            await task

    await jobs.spawn(body())
    await turns()
    gc.collect()
    assert jobs.stats().adopted == 0


async def test_what_is_no_coroutine_is_refused_as_asyncio_does(jobs):
    with pytest.raises(TypeError, match="coroutine"):
        await adopted(jobs, give)
    assert jobs.stats().adopted == 0


async def test_all_tasks_lists_jobs_that_have_suspended_and_each_task_once_while_they_live(jobs):
    before = asyncio.all_tasks()
    live = {jobs.spawn(forever()), await adopted(jobs, forever())}
    assert asyncio.all_tasks() - before == live
    for each in live:
        each.cancel()
    await asyncio.wait(live)
    assert asyncio.all_tasks() == before


@pytest.mark.parametrize("job_is_first", [True, False])
async def test_a_job_is_cancelled_once_if_a_handler_cancels_both_it_and_the_task_of_its_scheduler(
    job_is_first,
):
    log, gate, before = [], asyncio.Event(), asyncio.all_tasks()

    async def hold():
        async with ka.Scheduler() as jobs:
            jobs.spawn(clean_up_slowly(log, gate))
            await forever()

    holder = asyncio.create_task(hold())
    await turns()
    [job] = asyncio.all_tasks() - before - {holder}
    for each in (job, holder) if job_is_first else (holder, job):
        each.cancel()
    await turns()
    gate.set()
    await asyncio.wait([holder])
    assert log == ["cleaning", "cleaned"]


@pytest.mark.one_loop
def test_the_end_of_asyncio_run_leaves_an_engines_jobs_to_its_stop():
    log, stopping = [], asyncio.Event()

    async def save():
        await stopping.wait()
        log.append("saved")

    async def start(ctx):
        ctx.spawn(save())

    async def hold():
        async with ka.Engine([Noted([], "m", start=start)], grace=60) as engine:
            started.set_result(engine)
            await forever()

    async def main():
        nonlocal started
        started = asyncio.Future()
        holder = asyncio.create_task(hold())
        await started
        await turns()
        asyncio.get_running_loop().call_later(0.01, stopping.set)
        return holder

    started = None
    asyncio.run(main())
    assert log == ["saved"]


@pytest.mark.parametrize("factory", [None, own_factory])
async def test_a_task_that_outlives_the_engine_reports_refused_work_but_not_the_end_of_game_time(factory):
    told, stopped = [], asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(lambda _, details: told.append(details["exception"]))

    async def spawn_late():
        await stopped.wait()
        ctx.spawn(turns())

    async def wait_in_game_time():
        await ka.sleep(1000)

    with installed(factory):
        async with context() as ctx:
            await adopted(ctx, spawn_late())
            await adopted(ctx, wait_in_game_time())
            await turns()
        stopped.set()
        await turns()
    gc.collect()
    assert [str(error).partition(":")[0] for error in told] == ["cannot spawn turns"]


async def test_anyio_can_wait_until_jobs_are_blocked(jobs):
    job = jobs.spawn(turns())
    await anyio.wait_all_tasks_blocked()
    assert job.done()


async def test_a_factory_that_was_there_makes_every_task_and_is_put_back():
    loop = asyncio.get_running_loop()

    async def who():
        return asyncio.current_task(), ka.current_priority()

    with installed(own_factory):
        async with ka.Scheduler() as jobs:
            task = await adopted(jobs, who())
            assert (type(task), await task) == (OwnTask, (task, LOW))
        assert loop.get_task_factory() is own_factory


async def test_a_factory_that_comes_later_and_calls_ours_works_and_stays():
    loop, seen = asyncio.get_running_loop(), []
    with installed(None):
        async with ka.Scheduler() as jobs:
            ours = loop.get_task_factory()

            def later(loop, coro, **options):
                seen.append(coro.__name__)
                return ours(loop, coro, **options)

            loop.set_task_factory(later)
            assert await (await adopted(jobs, priority())) is LOW
        assert await asyncio.create_task(priority()) is None
        assert (seen, loop.get_task_factory()) == (["priority"] * 2, later)


async def test_a_factory_that_comes_later_and_replaces_ours_makes_every_task_and_stays():
    loop = asyncio.get_running_loop()
    with installed(None):
        async with ka.Scheduler() as jobs:
            loop.set_task_factory(own_factory)
            task = await adopted(jobs, priority())
            assert (type(task), await task) == (OwnTask, None)
        assert loop.get_task_factory() is own_factory


class LoopLikePyodides(asyncio.SelectorEventLoop):
    def create_task(self, coro, *, name=None, context=None):
        assert self.get_task_factory() is None, "Pyodide 0.29 raises AttributeError here"
        return OwnTask(coro, loop=self, name=name, context=context)


@pytest.mark.one_loop
def test_a_loop_that_makes_tasks_of_its_own_class_goes_on_making_them():
    async def main():
        async with ka.Scheduler() as jobs:
            tasks = [
                asyncio.create_task(priority(), name="host"),
                await adopted(jobs, priority(), name="job"),
            ]
            assert [(type(task), task.get_name(), await task) for task in tasks] == [
                (OwnTask, "host", None),
                (OwnTask, "job", LOW),
            ]
        assert "create_task" not in vars(asyncio.get_running_loop())

    with asyncio.Runner(loop_factory=LoopLikePyodides) as runner:
        runner.run(main())


async def test_schedulers_share_the_factory_in_any_order_and_one_that_opted_out_adopts_nothing():
    loop = asyncio.get_running_loop()
    before = loop.get_task_factory()
    first = await ka.Scheduler().__aenter__()
    async with ka.Scheduler() as second, ka.Scheduler(adopt_tasks=False) as plain:
        await first.aclose()
        assert await (await adopted(second, priority())) is LOW
        assert await (await adopted(plain, priority())) is None
    assert loop.get_task_factory() is before


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs eager tasks")
async def test_an_eager_factory_still_starts_tasks_at_once_and_anyio_still_avoids_that():
    async def body():
        log = []
        task = asyncio.create_task(note(log, "eager"))
        async with anyio.create_task_group() as group:
            group.start_soon(note, log, "anyio")
            log.append("creator")
        await task
        return log

    if sys.version_info[:2] == (3, 13) and not isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop):
        pytest.skip("uvloop passes `eager_start`, which the eager factory of 3.13.0 does not take")
    with installed(asyncio.eager_task_factory):
        plain = await body()
        async with ka.Scheduler() as jobs:
            assert await jobs.spawn(body()) == await body() == plain


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs eager tasks")
def test_eager_tasks_that_end_just_before_the_loop_does_leave_no_warning(recwarn):
    async def body():
        return [asyncio.create_task(priority()) for _ in range(30)]

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        async with ka.Scheduler(time_slice=0) as jobs:
            return [task.result() for task in await jobs.spawn(body())]

    assert asyncio.run(main()) == [MEDIUM] * 30
    gc.collect()
    assert not [each for each in recwarn if "never awaited" in str(each.message)]


async def test_a_task_counts_under_its_module_and_its_scope_does_not_cancel_it(timer):
    event = asyncio.Event()

    async def work():
        await event.wait()
        timer.advance(2)
        return "finished"

    async with context(timer=timer, fps=None) as ctx:
        async with ctx.scope("room") as scope:
            (task,) = await scope.spawn(create(work()))
        event.set()
        assert await task == "finished"
        assert ctx.engine.stats().modules["m"].seconds == 2


async def test_a_hooks_tasks_stay_plain():
    seen = []

    async def start(ctx):
        seen.extend([ka.current_priority(), await asyncio.create_task(priority())])

    async with ka.Engine([Noted([], "m", start=start)]):
        assert seen == [None, None]


async def test_a_task_can_wait_for_frames_and_the_test_engine_reports_one_that_is_left():
    before = asyncio.get_running_loop().get_task_factory()
    module = Noted([], "m")
    with pytest.raises(AssertionError, match="task 'forever' of module 'm' is still running"):
        async with testing.engine(module) as engine:
            script, left = await adopted(module.ctx, ka.wait_frames(2)), await adopted(module.ctx, forever())
            await engine.step(3)
            assert script.done()
    left.cancel()
    await asyncio.wait([left])
    assert asyncio.get_running_loop().get_task_factory() is before


@pytest.mark.parametrize("factory", [None, own_factory])
@pytest.mark.parametrize("how", ["asyncio.run", "ka.run", "hosted"])
def test_the_end_of_the_loop_cancels_a_task_that_is_left(how, factory):
    log = []

    async def left():
        try:
            await forever()
        finally:
            await asyncio.sleep(0)
            log.append("cleaned up")

    async def body():
        asyncio.get_running_loop().set_task_factory(factory)
        async with ka.Scheduler() as jobs:
            await adopted(jobs, left())
            await turns()

    async def start(ctx):
        await adopted(ctx, left())
        await turns()
        if how == "ka.run":
            ctx.engine.stop()

    engine = ka.Engine([Noted([], "m", start=start)])
    if how == "hosted":
        with engine.hosted() as host:
            host.tick()
    elif how == "ka.run":
        ka.run(engine)
    else:
        asyncio.run(body())
    assert log == ["cleaned up"]


@pytest.mark.parametrize("factory", [None, own_factory])
def test_a_tasks_system_exit_leaves_the_loop_and_stays_in_the_task(factory):
    made = []

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)
        async with ka.Scheduler() as jobs:
            jobs.spawn(keep())
            await forever()

    async def keep():
        made.append(asyncio.create_task(fail(SystemExit(3))))

    with pytest.raises(SystemExit):
        asyncio.run(main())
    assert made[0].exception().code == 3
