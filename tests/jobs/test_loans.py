"""A job borrows the priority of whoever awaits it, unless that waiter chose its priority."""

import asyncio
import gc
import weakref

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.jobs.support import HIGH, LOW, MEDIUM, forever, give, note, own_priority, wait_on
from tests.support import turns

pytestmark = pytest.mark.every_loop


async def as_completed(job):
    for each in asyncio.as_completed([job]):
        await each


WAITS = {
    "await": wait_on,
    "shield": asyncio.shield,
    "gather": asyncio.gather,
    "wait": lambda job: asyncio.wait([job]),
    "wait_for": lambda job: asyncio.wait_for(job, 60),
    "as_completed": as_completed,
    "race": ka.race,
}
every_wait = pytest.mark.parametrize("how", WAITS)


async def wait_by(how, job):
    await WAITS[how](job)


@every_wait
async def test_an_awaited_job_runs_at_its_waiters_priority(jobs, how):
    log = []
    load = jobs.spawn(note(log, "load"), priority=LOW)
    jobs.spawn(note(log, "other"))
    await jobs.spawn(wait_by(how, load), priority=HIGH)
    await turns()
    assert log == ["load", "other"]


@every_wait
@pytest.mark.parametrize("chosen", ["at the spawn", "later"])
async def test_the_waiter_that_chose_the_priority_lends_nothing_and_another_does(jobs, how, chosen):
    made = []

    async def chooser():
        made.append(ka.spawn(forever(), priority=LOW if chosen == "at the spawn" else None))
        if chosen == "later":
            made[0].priority = LOW
        await wait_by(how, made[0])

    jobs.spawn(chooser(), priority=HIGH)
    await turns()
    assert made[0].priority is LOW
    jobs.spawn(wait_by(how, made[0]))
    await turns()
    assert made[0].priority is MEDIUM


@every_wait
async def test_a_loan_follows_changes_on_either_side(jobs, how):
    load = jobs.spawn(forever())
    waiter = jobs.spawn(wait_by(how, load))
    await turns()
    seen = []
    for job, priority in [(waiter, HIGH), (waiter, MEDIUM), (load, LOW), (waiter, LOW)]:
        job.priority = priority
        seen.append(load.priority)
    assert seen == [HIGH, MEDIUM, MEDIUM, LOW]


@pytest.mark.parametrize("how", ["shield", "wait", "race"])
async def test_a_loan_ends_with_the_wait_although_the_waiter_lives_on(jobs, how):
    async def give_up_and_carry_on():
        try:
            await wait_by(how, load)
        except asyncio.CancelledError:
            await forever()

    load = jobs.spawn(forever(), priority=LOW)
    waiters = [jobs.spawn(give_up_and_carry_on(), priority=each) for each in (HIGH, HIGH, MEDIUM)]
    await turns()
    seen = []
    for waiter in waiters:
        waiter.cancel()
        await turns()
        seen.append(load.priority)
    assert seen == [HIGH, MEDIUM, LOW]


@pytest.mark.parametrize("how", ["await", "shield"])
async def test_an_adopted_task_borrows_even_if_it_has_a_done_callback(jobs, how):
    async def begin_fill():
        fill = asyncio.create_task(forever())
        fill.add_done_callback(id)
        return [fill]

    (fill,) = await jobs.spawn(begin_fill(), priority=LOW)
    if type(fill) is not ka.Job:
        fill.cancel()
        pytest.skip("a task that another factory makes borrows nothing")
    jobs.spawn(wait_by(how, fill), priority=HIGH)
    await turns()
    priority = fill.priority
    fill.cancel()
    assert priority is HIGH


async def test_a_job_is_raised_in_the_line_of_a_limit(jobs):
    log, limit, gate = [], ka.Limit(1), asyncio.Event()
    jobs.spawn(gate.wait(), limit=limit)
    other = jobs.spawn(note(log, "other"), limit=limit)
    jobs.spawn(wait_on(jobs.spawn(note(log, "load"), limit=limit, priority=LOW)), priority=HIGH)
    await turns()
    gate.set()
    await other
    assert log == ["load", "other"]


async def test_a_loan_passes_down_a_chain_of_any_length_and_on_to_the_holder_of_a_lock(jobs):
    async def hold():
        async with lock:
            await forever()

    lock = ka.Lock()
    holder = jobs.spawn(hold(), priority=LOW)
    last = jobs.spawn(hold(), priority=LOW)
    for n in range(3000):
        last = jobs.spawn(wait_by("shield" if n % 2 else "await", last), priority=LOW)
    await turns()
    last.priority = HIGH
    assert holder.priority is HIGH
    last.priority = LOW
    assert holder.priority is LOW


@pytest.mark.parametrize("how", ["await", "shield"])
async def test_a_circle_of_waits_does_not_keep_a_loan(jobs, how):
    async def link(n):
        await wait_by(how, circle[n - 1])

    circle = [jobs.spawn(link(n), priority=LOW) for n in range(3)]
    waiter = jobs.spawn(wait_by("shield", circle[0]), priority=HIGH)
    await turns()
    assert {job.priority for job in circle} == {HIGH}
    waiter.cancel()
    await turns()
    assert {job.priority for job in circle} == {LOW}


async def test_a_counter_a_plain_task_and_a_done_callback_lend_nothing(jobs):
    async def watch():
        load.add_done_callback(lambda _: None)
        await counter.wait()

    counter = ka.Counter()
    load = jobs.spawn(forever(), priority=LOW, counter=counter)
    jobs.spawn(watch(), priority=HIGH)
    task = asyncio.Task(wait_on(load))
    await turns()
    priority = load.priority
    task.cancel()
    assert priority is LOW


async def test_a_frame_hook_lends_high_and_a_start_hook_nothing():
    seen = []

    class Waiting(ka.Module):
        async def start(self, ctx):
            self.ctx = ctx
            seen.append(await ctx.spawn(own_priority()))

        async def update(self, frame):
            seen.append(await self.ctx.spawn(own_priority()))

    async with testing.engine(Waiting()) as engine:
        await engine.step()
    assert seen == [MEDIUM, HIGH]


async def test_neither_a_chooser_nor_a_job_that_was_awaited_is_kept_alive(jobs):
    references = []

    async def choose():
        references.append(weakref.ref(asyncio.current_task()))
        ka.spawn(forever(), priority=LOW)

    async def live_on():
        job = ka.spawn(give())
        references.append(weakref.ref(job))
        await asyncio.shield(job)
        del job
        await forever()

    jobs.spawn(choose())
    jobs.spawn(live_on())
    await turns()
    gc.collect()
    assert [reference() for reference in references] == [None, None]
