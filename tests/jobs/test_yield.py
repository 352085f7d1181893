"""maybe_yield() and should_yield(). The slice of the `jobs` fixture is 1."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, note

pytestmark = pytest.mark.every_loop


async def test_it_suspends_only_once_the_slice_is_used_up(start, timer):
    async def body():
        log = []
        asyncio.get_running_loop().call_soon(log.append, "the loop turned")
        for _ in range(6):
            log.append(ka.should_yield())
            await ka.maybe_yield()
            timer.advance(0.25)
        return log

    assert await start(body()) == [False, False, False, False, True, "the loop turned", False]


async def test_each_job_has_a_whole_slice_from_when_it_last_resumed(jobs, timer):
    async def body():
        answers = []
        for _ in range(3):
            timer.advance(0.75)
            answers.append(ka.should_yield())
            await asyncio.sleep(0)
        return answers

    assert await asyncio.gather(jobs.spawn(body()), jobs.spawn(body())) == [[False] * 3] * 2


async def test_a_job_that_yields_goes_behind_its_level_and_stays_ahead_of_lower_ones(jobs, timer):
    log = []

    async def work(name):
        for _ in range(5):
            log.append(name)
            timer.advance(0.5)
            await ka.maybe_yield()

    jobs.spawn(work("a"))
    jobs.spawn(work("b"))
    await jobs.spawn(note(log, "low"), priority=LOW)
    assert log == [*"aabbaabbab", "low"]


async def test_a_higher_job_waits_at_most_one_slice(jobs, timer):
    log = []

    async def work():
        ka.spawn(note(log, "high"), priority=HIGH)
        for step in range(3):
            log.append(step)
            timer.advance(0.5)
            await ka.maybe_yield()

    await jobs.spawn(work(), priority=LOW)
    assert log == [0, 1, "high", 2]


async def test_with_a_slice_of_zero_it_always_suspends():
    log = []

    async def work(name):
        for _ in range(3):
            log.append(name)
            await ka.maybe_yield()

    async with ka.Scheduler(time_slice=0) as jobs:
        jobs.spawn(work("a"))
        jobs.spawn(work("b"))
    assert log == [*"ababab"]


async def test_it_notices_a_cancellation_only_when_it_suspends(start, timer):
    steps = []

    async def body():
        asyncio.current_task().cancel()
        while True:
            await ka.maybe_yield()
            steps.append(timer.now)
            timer.advance(0.5)

    job = start(body())
    await asyncio.wait([job])
    assert (job.cancelled(), steps) == (True, [0, 0.5])


async def test_a_task_started_by_a_job_that_is_out_of_time_can_yield(jobs, timer):
    async def in_task():
        for _ in range(3):
            await ka.maybe_yield()
            timer.advance(1)
        return "done"

    async def body():
        timer.advance(1)
        return await asyncio.create_task(in_task())

    assert await jobs.spawn(body()) == "done"


@pytest.mark.parametrize("where", ["job", "task", "task with no scheduler"])
async def test_on_the_real_clock_an_endless_loop_lets_a_timeout_through(where):
    async def spin():
        async with asyncio.timeout(0.002):
            while True:
                await ka.maybe_yield()

    with pytest.raises(TimeoutError):
        if where == "task with no scheduler":
            await spin()
        async with ka.Scheduler() as jobs:
            await (jobs.spawn(spin()) if where == "job" else spin())


async def test_a_thread_is_never_told_to_yield_even_while_a_job_is(jobs, timer):
    async def body():
        timer.advance(5)
        with ThreadPoolExecutor(1) as threads:
            return ka.should_yield(), threads.submit(ka.should_yield).result()

    assert await jobs.spawn(body()) == (True, False)


async def test_a_frame_that_is_due_cuts_the_slice_short(timer):
    frames, yields = [], []

    class Counting(ka.Module):
        async def update(self, frame):
            frames.append(timer.now)

    async def busy():
        while len(frames) < 4:
            timer.advance(0.001)
            if ka.should_yield():
                yields.append(timer.now)
            await ka.maybe_yield()

    async with ka.Engine([Counting()], fps=50, workers=0, time_slice=10, timer=timer) as engine:
        await engine.scheduler.spawn(busy(), priority=LOW)
    assert yields
    assert frames[3] - frames[2] == pytest.approx(0.02, abs=0.0025)


async def test_on_the_real_clock_it_is_never_early_or_late():
    """The slice begins between the two first readings, however slow the machine is."""

    async def body(spawned):
        began = time.perf_counter()
        while True:
            asked = time.perf_counter()
            if ka.should_yield():
                assert time.perf_counter() >= spawned + 0.001
                return
            assert asked < began + 0.001

    async with ka.Scheduler(0.001) as scheduler:
        for _ in range(20):
            await scheduler.spawn(body(time.perf_counter()))
