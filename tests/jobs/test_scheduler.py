"""Opening and closing a scheduler, and several of them side by side."""

import asyncio
import contextvars
import dataclasses
import math
import os
import signal
import sys
import threading

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, MEDIUM, clean_up_slowly, forever, give, note, wait_on
from tests.support import errors, run_python, turns

pytestmark = pytest.mark.every_loop


async def test_a_normal_exit_waits_for_the_jobs_and_for_what_they_spawn():
    log = []

    async def parent():
        await asyncio.sleep(0.001)
        ka.spawn(note(log, "child"), priority=LOW)

    async with ka.Scheduler() as jobs:
        jobs.spawn(parent())
    assert log == ["child"]
    assert jobs.jobs() == []


@pytest.mark.parametrize("how", ["exception", "aclose", "cancelled body", "cancelled exit"])
async def test_any_other_exit_cancels_the_jobs_and_waits_for_their_clean_up(how):
    log, gate = [], asyncio.Event()

    async def host():
        async with ka.Scheduler(stop_timeout=math.inf) as jobs:
            jobs.spawn(clean_up_slowly(log, gate))
            await turns()
            if how == "exception":
                raise KeyError("body")
            if how == "aclose":
                await jobs.aclose()
                assert log[-1] == "cleaned"
            if how == "cancelled body":
                await forever()

    task = asyncio.create_task(host())
    await turns(50)
    if how.startswith("cancelled"):
        task.cancel()
    await turns()
    assert (log, task.done()) == (["cleaning"], False)
    gate.set()
    [outcome] = await asyncio.gather(task, return_exceptions=True)
    assert log == ["cleaning", "cleaned"]
    assert type(outcome) is {"exception": KeyError, "aclose": type(None)}.get(how, asyncio.CancelledError)


async def test_closing_again_or_cancelling_the_close_does_not_cut_a_clean_up_short(jobs):
    log, gate = [], asyncio.Event()
    jobs.spawn(clean_up_slowly(log, gate))
    await turns()
    first, second = asyncio.create_task(jobs.aclose()), asyncio.create_task(jobs.aclose())
    for _ in range(3):
        await turns()
        first.cancel()
    assert not first.done()
    gate.set()
    await asyncio.wait([first, second])
    assert log == ["cleaning", "cleaned"]
    assert (first.cancelled(), second.result()) == (True, None)


@pytest.mark.parametrize("through", ["await", "group", "group with a waiting body", "map"])
@pytest.mark.parametrize("priority", ka.Priority)
async def test_closing_cancels_a_child_once_so_its_clean_up_finishes(jobs, through, priority):
    log, gate = [], asyncio.Event()

    async def parent():
        if through == "await":
            await ka.spawn(clean_up_slowly(log, gate), priority=priority)
        elif through == "map":
            await ka.map(lambda _: clean_up_slowly(log, gate), [1], priority=priority)
        else:
            async with ka.JobGroup(priority) as group:
                group.spawn(clean_up_slowly(log, gate))
                if through != "group":
                    await forever()

    jobs.spawn(parent())
    await turns()
    closing = asyncio.create_task(jobs.aclose())
    await turns()
    gate.set()
    await closing
    assert log == ["cleaning", "cleaned"]


async def test_a_job_may_close_its_own_scheduler(jobs):
    other, closer = jobs.spawn(forever()), jobs.spawn(jobs.aclose())
    await asyncio.wait([other, closer])
    assert other.cancelled()
    assert closer.cancelled()


async def test_a_scheduler_in_an_async_generator_closes_with_it(jobs):
    async def stream():
        async with ka.Scheduler() as inner:
            yield inner.spawn(forever())

    generator = stream()
    job = await anext(generator)
    await turns()
    await generator.aclose()
    assert job.cancelled()
    later = ka.spawn(forever())
    assert jobs.jobs() == [later]


async def test_a_job_that_swallows_cancellation_is_logged_and_left_behind(caplog):
    async def stubborn():
        while True:
            try:
                await forever()
            except asyncio.CancelledError:
                continue

    counter, limit = ka.Counter(), ka.Limit(1)
    async with ka.Scheduler(stop_timeout=0.01) as jobs:
        job = jobs.spawn(stubborn(), name="limpet", counter=counter, limit=limit)
        await turns()
        await jobs.aclose()
    [record] = errors(caplog)
    assert "limpet" in record.getMessage()
    assert "in stubborn" in record.getMessage()
    assert (job.cancelled(), counter.value) == (True, 0)
    async with ka.Scheduler() as jobs:
        assert await jobs.spawn(give("the slot is free"), limit=limit)


@pytest.mark.parametrize("wait", ["asyncio.sleep(3600)", "asyncio.sleep(0)", "ka.maybe_yield()"])
def test_a_job_that_swallows_everything_does_not_keep_the_process_alive(wait):
    child = run_python(f"""
        import asyncio, kerosene_async as ka

        async def stubborn(started):
            started.set()
            while True:
                try:
                    await {wait}
                except BaseException:
                    pass

        async def main():
            async with ka.Scheduler(stop_timeout=0.01) as jobs:
                jobs.spawn(stubborn(started := asyncio.Event()))
                await started.wait()
                await jobs.aclose()

        asyncio.run(main())
    """)
    assert child.returncode == 0, child.stderr
    assert child.stderr.count("left behind") == 1


def test_sys_exit_in_a_job_ends_the_process_after_the_others_have_cleaned_up():
    child = run_python("""
        import asyncio, sys, kerosene_async as ka

        async def other():
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0)
                print("cleaned")

        async def leave():
            sys.exit(3)

        async def main():
            async with ka.Scheduler() as jobs:
                jobs.spawn(other())
                jobs.spawn(leave())

        asyncio.run(main())
    """)
    assert (child.returncode, child.stdout, child.stderr) == (3, "cleaned\n", "")


async def test_without_adoption_it_patches_nothing():
    loop = asyncio.get_running_loop()

    def settings():
        return (
            loop.get_task_factory(),
            loop.get_exception_handler(),
            dict(getattr(loop, "__dict__", {})).keys(),
            dict(vars(asyncio.tasks)),
            (asyncio.Task, asyncio.Future, asyncio.current_task, asyncio.sleep),
            (sys.getswitchinterval(), sys.get_asyncgen_hooks(), signal.getsignal(signal.SIGINT)),
            asyncio.all_tasks(),
            dict(contextvars.copy_context()),
        )

    before, threads = settings(), set(threading.enumerate())
    async with ka.Scheduler(adopt_tasks=False) as jobs:
        await jobs.spawn(asyncio.sleep(0))
        assert settings() == before
        assert set(threading.enumerate()) <= threads
    assert settings() == before


@pytest.mark.parametrize("end", ["runs out", "is cancelled by the close"])
async def test_a_thread_can_demand_the_gil_within_a_slice_for_as_long_as_jobs_are_busy(end):
    async def compute():
        while not is_done:
            await ka.maybe_yield()

    usual, is_done = sys.getswitchinterval(), False
    async with ka.Scheduler() as jobs:
        job = jobs.spawn(compute(), priority=ka.Priority.LOW)
        await turns()
        assert sys.getswitchinterval() < (0.0011 if sys.platform == "win32" else 0.0005)
        is_done = end == "runs out"
        await (job if is_done else jobs.aclose())
        assert sys.getswitchinterval() == pytest.approx(usual, abs=3e-6)


def test_an_idle_scheduler_gives_the_loop_nothing_to_do():
    class CountingLoop(asyncio.SelectorEventLoop):
        calls = 0

        def call_soon(self, *args, **options):
            self.calls += 1
            return super().call_soon(*args, **options)

        def call_at(self, *args, **options):
            self.calls += 1
            return super().call_at(*args, **options)

    async def cost_of_waiting():
        loop = asyncio.get_running_loop()
        await turns()
        before = loop.calls
        await asyncio.sleep(0.02)
        return loop.calls - before

    async def main():
        alone = await cost_of_waiting()
        async with ka.Scheduler() as jobs:
            assert await cost_of_waiting() == alone
            jobs.spawn(wait_on(jobs.spawn(forever())))
            assert await cost_of_waiting() == alone
            await jobs.aclose()

    with asyncio.Runner(loop_factory=CountingLoop) as runner:
        runner.run(main())


async def test_jobs_are_listed_by_the_scheduler_until_they_end(jobs):
    waiting, ended = jobs.spawn(forever()), jobs.spawn(give())
    assert jobs.jobs() == [waiting, ended]
    await ended
    assert jobs.jobs() == [waiting]


async def test_statistics_are_a_frozen_record_of_queues_and_run_time(jobs, timer):
    async def costly(seconds):
        timer.advance(seconds)

    spawned = [jobs.spawn(costly(n), priority=level) for n, level in [(1, HIGH), (2, LOW), (4, LOW)]]
    before = jobs.stats()
    await asyncio.gather(*spawned)
    after = jobs.stats()
    assert (before.live, before.ready) == (3, {HIGH: 1, MEDIUM: 0, LOW: 2})
    assert (after.live, after.spawned, after.seconds) == (0, 3, {HIGH: 1, MEDIUM: 0, LOW: 6})
    with pytest.raises(dataclasses.FrozenInstanceError):
        after.live = 1


async def test_spawn_uses_the_calling_jobs_scheduler_else_the_newest(jobs):
    async def spawn_child():
        return ka.spawn(forever())

    async with ka.Scheduler() as newest:
        outside = ka.spawn(forever())
        inside = await jobs.spawn(spawn_child())
        assert (jobs.jobs(), newest.jobs()) == ([inside], [outside])
        await newest.aclose()
    later = ka.spawn(forever())
    assert jobs.jobs() == [inside, later]


async def test_spawn_passes_over_a_newer_scheduler_that_is_closing(jobs):
    gate = asyncio.Event()
    async with ka.Scheduler() as newest:
        newest.spawn(clean_up_slowly([], gate))
        await turns()
        closing = asyncio.create_task(newest.aclose())
        await turns()
        gate.set()
        job = ka.spawn(forever())
        await closing
    assert jobs.jobs() == [job]


async def test_schedulers_on_one_loop_share_jobs_counters_and_limits(jobs):
    log, counter, limit = [], ka.Counter(), ka.Limit(1)
    async with ka.Scheduler() as other:
        assert await jobs.spawn(wait_on(other.spawn(give("across")))) == "across"
        for n, scheduler in enumerate([jobs, other] * 3):
            scheduler.spawn(note(log, n), counter=counter, limit=limit)
        await asyncio.gather(jobs.spawn(counter.wait()), other.spawn(counter.wait()))
    assert log == [0, 1, 2, 3, 4, 5]


async def test_a_job_may_open_a_scheduler_of_its_own(jobs):
    async def host():
        async with ka.Scheduler() as inner:
            job = inner.spawn(asyncio.sleep(0, "inner"))
        return job.result()

    assert await jobs.spawn(host()) == "inner"


async def test_schedulers_in_several_threads_keep_to_their_own():
    barrier = threading.Barrier(3, timeout=30)

    async def child(log, n):
        await asyncio.sleep(0)
        log.append((n, threading.get_ident()))

    async def parent(log):
        barrier.wait()  # so that every thread is inside a job at once
        for n in range(200):
            ka.spawn(child(log, n))
        barrier.wait()

    async def main():
        log = []
        async with ka.Scheduler() as jobs:
            jobs.spawn(parent(log))
        return log, threading.get_ident()

    for log, thread in await asyncio.gather(*[asyncio.to_thread(asyncio.run, main()) for _ in range(3)]):
        assert log == [(n, thread) for n in range(200)]


async def test_closing_from_another_loop_is_refused(jobs):
    with pytest.raises(ka.WrongThreadError, match="own loop"):
        await asyncio.to_thread(asyncio.run, jobs.aclose())
    assert await jobs.spawn(give("still open"))


async def test_a_scheduler_is_entered_only_once(jobs):
    with pytest.raises(RuntimeError, match="make a new one"):
        await jobs.__aenter__()
    assert await jobs.spawn(give("still open"))


@pytest.mark.parametrize(
    ("option", "value"),
    [("time_slice", value) for value in (-1, math.nan, math.inf, "1", None, True)]
    + [("stop_timeout", -1), ("stop_timeout", math.nan), ("timer", 5)],
)
def test_a_bad_setting_is_named(option, value):
    with pytest.raises((TypeError, ValueError), match=f"{option}.*{value!r}"):
        ka.Scheduler(**{option: value})


def test_the_interpreted_core_can_be_chosen_and_says_so():
    source = "import kerosene_async as ka; print(ka.COMPILED, type(ka.spawn).__name__)"
    child = run_python(source, env={**os.environ, "KEROSENE_INTERPRETED": "1"})
    assert child.stdout == "False function\n"
    assert ka.COMPILED is (type(ka.spawn).__name__ != "function")


def test_spawn_on_another_loop_of_the_same_thread_finds_no_scheduler():
    async def outer():
        loop = asyncio.get_running_loop()
        async with ka.Scheduler():
            other = asyncio.new_event_loop()
            asyncio._set_running_loop(other)  # as a synchronous wrapper of async code does
            try:
                with pytest.raises(ka.ClosedError, match="needs an open scheduler"):
                    ka.spawn(asyncio.sleep(0))
            finally:
                asyncio._set_running_loop(loop)
                other.close()

    asyncio.run(outer())
