"""Which job runs next."""

import asyncio
import random

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, MEDIUM, give, note, wait_on
from tests.support import turns

pytestmark = pytest.mark.every_loop


def test_sorting_priorities_puts_high_first():
    assert sorted([LOW, HIGH, MEDIUM]) == [ka.Priority.HIGH, ka.Priority.MEDIUM, ka.Priority.LOW]


async def test_higher_priority_runs_first_and_a_level_is_first_in_first_out(jobs):
    log = []
    spawned = [
        jobs.spawn(note(log, (priority, index)), priority=priority)
        for index, priority in enumerate([LOW, MEDIUM, HIGH] * 5)
    ]
    await asyncio.gather(*spawned)
    assert len(log) == 15
    assert log == sorted(log)


async def test_a_new_high_job_overtakes_the_queue_but_not_the_running_job(jobs):
    log = []

    async def first():
        ka.spawn(note(log, "high"), priority=HIGH)
        log.append("first")

    jobs.spawn(first(), priority=LOW)
    await jobs.spawn(note(log, "second"), priority=LOW)
    assert log == ["first", "high", "second"]


@pytest.mark.parametrize("waits_for", ["counter", "job", "future", "event"])
async def test_priority_holds_at_every_resume(jobs, waits_for):
    log = []
    counter, future, event = ka.Counter(), asyncio.Future(), asyncio.Event()
    counter.add()
    job = jobs.spawn(wait_on(future))
    wait = {"counter": counter.wait, "job": lambda: job, "future": lambda: future, "event": event.wait}

    async def waiter(priority):
        await wait[waits_for]()
        log.append(priority)

    waiters = []
    for priority in (LOW, MEDIUM, HIGH):
        waiters.append(jobs.spawn(waiter(priority), priority=priority))
        await turns()
    counter.done()
    future.set_result(None)
    event.set()
    await asyncio.gather(*waiters)
    assert log == [HIGH, MEDIUM, LOW]


async def test_a_job_woken_by_a_foreign_future_overtakes_busy_lower_jobs_on_the_next_turn(jobs, timer):
    log = []
    future = asyncio.Future()

    async def urgent():
        await future
        log.append("urgent")

    async def busy():
        future.set_result(None)
        for step in range(3):
            log.append(step)
            timer.advance(1)
            await ka.maybe_yield()

    await asyncio.gather(jobs.spawn(urgent(), priority=HIGH), jobs.spawn(busy(), priority=LOW))
    assert log == [0, "urgent", 1, 2]


async def test_a_job_woken_by_a_foreign_future_takes_as_few_turns_as_a_task(start):
    future = asyncio.Future()
    waiter = start(wait_on(future))
    await turns()
    future.set_result(None)
    await turns(1)
    assert waiter.done()


@pytest.mark.parametrize("change", ["raised", "lowered"])
async def test_jobs_woken_in_one_turn_run_by_the_priority_that_they_have_by_then(jobs, change):
    log, event = [], asyncio.Event()

    async def waiter(name):
        await event.wait()
        log.append(name)

    first, second = jobs.spawn(waiter("first")), jobs.spawn(waiter("second"))
    await turns()
    if change == "raised":
        second.priority = HIGH
    else:
        first.priority = LOW
    event.set()
    await asyncio.gather(first, second)
    assert log == ["second", "first"]


async def test_what_a_woken_job_spawns_lower_waits_for_the_others_woken_in_that_turn(jobs):
    log, event = [], asyncio.Event()

    async def waiter(name):
        await event.wait()
        log.append(name)
        await ka.spawn(note(log, "low"), priority=LOW)

    waiters = [jobs.spawn(waiter(name)) for name in "abc"]
    await turns()
    event.set()
    await asyncio.gather(*waiters)
    assert log == ["a", "b", "c", "low", "low", "low"]


async def test_jobs_woken_in_one_turn_hold_the_loop_for_one_slice_and_keep_their_order(jobs, timer):
    log, event = [], asyncio.Event()

    async def costly(index):
        await event.wait()
        log.append(index)
        timer.advance(0.25)

    waiters = [jobs.spawn(costly(index)) for index in range(20)]
    await turns()
    event.set()
    await turns(1)
    assert timer.now == 1
    await asyncio.gather(*waiters)
    assert log == list(range(20))


@pytest.mark.parametrize(("options", "waits"), [({}, 20), ({"minimum_share": 0}, 500)])
async def test_a_busy_level_starves_those_below_it_only_with_no_minimum_share(timer, options, waits):
    async def busy():
        for _ in range(500):
            timer.advance(1)
            await ka.maybe_yield()

    async def when():
        return timer.now

    async with ka.Scheduler(1, timer=timer, **options) as jobs:
        jobs.spawn(busy())
        assert await jobs.spawn(when(), priority=LOW) == pytest.approx(waits, abs=1)


async def test_a_level_earns_nothing_from_the_step_that_makes_it_ready(jobs, timer):
    log = []

    async def long_step():
        timer.advance(100)
        await asyncio.gather(*[ka.spawn(note(log, level), priority=level) for level in (LOW, HIGH)])

    await jobs.spawn(long_step())
    assert log == [HIGH, LOW]


async def test_short_bursts_stay_in_strict_order_however_many_there_are(jobs, timer):
    log = []

    async def costly():
        timer.advance(3)
        log.append(HIGH)

    for _ in range(20):
        low = jobs.spawn(note(log, LOW), priority=LOW)
        await asyncio.gather(low, *[jobs.spawn(costly(), priority=HIGH) for _ in range(2)])
    assert log == [HIGH, HIGH, LOW] * 20


@pytest.mark.parametrize("cost", [0, 1e-5])
async def test_with_a_slice_of_zero_a_burst_is_in_order_and_neither_level_starves(timer, cost):
    log = []

    async def spin(level):
        while len(log) < 1200:
            log.append(level)
            timer.advance(cost)
            await ka.maybe_yield()

    async with ka.Scheduler(0, timer=timer) as jobs:
        for level in (LOW, HIGH):
            jobs.spawn(spin(level), priority=level)
    assert LOW not in log[:500]
    assert 0 < log[-100:].count(LOW) < 10


@pytest.mark.parametrize("moved", range(5))
@pytest.mark.parametrize("origin", [HIGH, LOW])
async def test_a_queued_job_keeps_its_age_when_its_priority_changes(jobs, moved, origin):
    log = []
    spawned = [jobs.spawn(note(log, n), priority=origin if n == moved else MEDIUM) for n in range(5)]
    spawned[moved].priority = MEDIUM
    await asyncio.gather(*spawned)
    assert log == [0, 1, 2, 3, 4]


async def test_a_job_keeps_its_age_through_any_number_of_changes(jobs):
    log = []
    spawned = [jobs.spawn(note(log, n)) for n in range(6)]
    spawned[3].priority = LOW
    spawned[3].priority = MEDIUM
    for _ in range(200):
        for job in (spawned[4], spawned[1]):
            job.priority = HIGH
            job.priority = MEDIUM
    await asyncio.gather(*spawned)
    assert log == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("seed", range(3))
async def test_a_crowd_that_is_moved_to_and_fro_still_runs_oldest_first(jobs, seed):
    log, dice = [], random.Random(seed)
    crowd = [jobs.spawn(note(log, index)) for index in range(300)]
    for _ in range(5000):
        dice.choice(crowd).priority = dice.choice([HIGH, MEDIUM, LOW])
    await asyncio.gather(*crowd)
    assert log == sorted(range(300), key=lambda index: crowd[index].priority)


async def test_priority_can_be_set_while_waiting_running_or_done(jobs, timer):
    log = []
    counter = ka.Counter()
    counter.add()

    async def changing():
        await counter.wait()
        log.append("raised")
        asyncio.current_task().priority = LOW
        timer.advance(1)
        await ka.maybe_yield()
        log.append("lowered")

    job = jobs.spawn(changing(), priority=LOW)
    await turns()
    job.priority = HIGH
    jobs.spawn(note(log, "medium"))
    counter.done()
    await job
    assert log == ["raised", "medium", "lowered"]
    job.priority = HIGH
    assert job.priority is HIGH


async def test_sleep_zero_waits_for_a_real_loop_turn(start):
    async def body():
        log = []
        asyncio.get_running_loop().call_soon(log.append, "callback")
        await asyncio.sleep(0)
        return list(log)

    assert await start(body()) == ["callback"]


async def test_lower_levels_do_not_run_during_a_few_sleep_zeros(jobs):
    log = []

    async def poller():
        await turns(20)
        log.append("poller")

    low = jobs.spawn(note(log, "low"), priority=LOW)
    await asyncio.gather(jobs.spawn(poller()), low)
    assert log == ["poller", "low"]


@pytest.mark.parametrize("levels", [(HIGH,), (MEDIUM,), (HIGH, MEDIUM), (HIGH, HIGH, MEDIUM, LOW)])
async def test_jobs_that_poll_for_a_lower_job_do_not_hang(jobs, levels):
    async def poll():
        while not low.done():
            await asyncio.sleep(0)
        return low.result()

    pollers = [jobs.spawn(poll(), priority=level) for level in levels]
    low = jobs.spawn(give("loaded"), priority=LOW)
    assert await asyncio.gather(*pollers) == ["loaded"] * len(levels)


async def test_a_polling_job_gives_lower_levels_one_slice_at_a_time(jobs, timer):
    log = []

    async def busy():
        for _ in range(3):
            log.append("low")
            timer.advance(1)
            await ka.maybe_yield()

    async def poll():
        while not low.done():
            log.append(".")
            await asyncio.sleep(0)

    low = jobs.spawn(busy(), priority=LOW)
    await jobs.spawn(poll(), priority=HIGH)
    polls = "".join(log).split("low")
    assert len(polls) == 4
    assert min(len(run) for run in polls) >= 20


@pytest.mark.parametrize("priority", ka.Priority)
async def test_busy_jobs_leave_the_host_a_turn_after_every_slice(jobs, timer, priority):
    async def costly():
        timer.advance(1)

    spawned = [jobs.spawn(costly(), priority=priority) for _ in range(20)]
    seen = {timer.now}
    while not spawned[-1].done():
        await asyncio.sleep(0)
        seen.add(timer.now)
    assert seen == set(range(21))


async def test_a_job_that_is_raised_while_it_polls_goes_before_those_it_has_passed(jobs):
    async def poll():
        await asyncio.sleep(0)
        log.append("raised")

    async def promote():
        poller.priority = HIGH

    log = []
    poller = jobs.spawn(poll())
    await asyncio.wait([poller, jobs.spawn(promote()), *(jobs.spawn(note(log, each)) for each in range(3))])
    assert log == ["raised", 0, 1, 2]
