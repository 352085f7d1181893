"""A change of a job's priority reaches what took its priority from that job."""

import asyncio

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, MEDIUM, forever, wait_on
from tests.support import turns, until
from tests.threads.support import Gate, hosted, occupy


async def order_after(change, *requests):
    """Queue each `request(ctx, call)` as a job of its priority behind a busy worker, then `change(*jobs)`."""
    gate, order = Gate(), []
    async with hosted(workers=1) as ctx:
        ctx.spawn(ctx.streaming.run(gate))
        await until(lambda: gate.entered)
        jobs = []
        for level, request in requests:
            jobs.append(ctx.spawn(request(ctx, order.append), priority=level))
            await turns()
        change(*jobs)
        await turns()
        gate.open()
        await asyncio.wait(jobs)
    return "".join(order)


def run(name, **options):
    return lambda ctx, call: ctx.streaming.run(call, name, **options)


def load(name, **options):
    return lambda ctx, call: ctx.streaming.load(name, call, name, **options)


def pool_map(name, **options):
    return lambda ctx, call: ctx.streaming._pool.map(call, [name], **options)


def in_a_map(name, **options):
    return lambda ctx, call: ka.map(lambda item: ctx.streaming.run(call, item), [name], **options)


def last_to(priority):
    return lambda *jobs: setattr(jobs[-1], "priority", priority)


every_request = pytest.mark.parametrize("ask", [run, load, pool_map, in_a_map])


@every_request
async def test_a_queued_call_follows_its_job_up_and_down(ask):
    assert await order_after(last_to(HIGH), (MEDIUM, run("a")), (LOW, ask("b"))) == "ba"
    assert await order_after(last_to(LOW), (MEDIUM, run("a")), (HIGH, ask("b"))) == "ab"


@every_request
async def test_a_call_that_was_given_a_priority_keeps_it(ask):
    assert await order_after(last_to(HIGH), (MEDIUM, run("a")), (LOW, ask("b", priority=LOW))) == "ab"


@pytest.mark.parametrize("change", [last_to(LOW), lambda *jobs: jobs[-1].cancel()])
async def test_a_shared_load_falls_back_when_its_urgent_request_goes(change):
    assert await order_after(change, (LOW, load("f")), (MEDIUM, load("n")), (HIGH, load("f"))) == "nf"


async def test_a_shared_load_stays_high_while_one_urgent_request_lives():
    requests = (MEDIUM, load("n")), (HIGH, load("f")), (HIGH, load("f"))
    assert await order_after(last_to(LOW), *requests) == "fn"


@pytest.mark.parametrize("wait", [wait_on, asyncio.shield, asyncio.gather])
@pytest.mark.parametrize("workers", [0, 1])
async def test_a_queued_call_borrows_from_any_waiter_but_the_one_that_chose_its_priority(wait, workers):
    gate, order = Gate(), []

    async def borrowed():
        await wait(others)

    async def chosen():
        await wait(pool.submit(order.append, "chosen", priority=LOW))

    async with ka.Scheduler(minimum_share=0) as jobs, ka.Pool("p", workers) as pool:
        await occupy(pool, gate, workers)
        pool.submit(order.append, "medium")
        others = pool.submit(order.append, "borrowed", priority=LOW)
        waiters = [jobs.spawn(each(), priority=HIGH) for each in (chosen, borrowed)]
        await turns()
        gate.open()
        await asyncio.gather(*waiters)
    assert order == ["borrowed", "medium", "chosen"]


async def test_a_queued_call_falls_back_when_its_waiter_leaves():
    gate, order = Gate(), []

    async def wait():
        await asyncio.shield(call)

    async with ka.Scheduler() as jobs, ka.Pool("p", 1) as pool:
        await occupy(pool, gate)
        call = pool.submit(order.append, "low", priority=LOW)
        pool.submit(order.append, "medium")
        waiter = jobs.spawn(wait(), priority=HIGH)
        await turns()
        waiter.cancel()
        await turns()
        gate.open()
    assert order == ["medium", "low"]


@every_request
async def test_a_loan_to_a_job_reaches_the_call_that_it_awaits(ask):
    def await_the_last(*jobs):
        ka.spawn(wait_on(jobs[-1]), priority=HIGH)

    assert await order_after(await_the_last, (MEDIUM, run("a")), (LOW, ask("b"))) == "ba"


async def test_a_change_that_leaves_a_lent_priority_as_it_was_moves_no_call():
    lock = ka.Lock()

    async def holding(ctx, call):
        async with lock:
            await ctx.streaming.run(call, "a")

    requests = (LOW, holding), (HIGH, lambda ctx, call: lock.acquire()), (HIGH, run("b"))
    assert await order_after(lambda holder, *_: setattr(holder, "priority", MEDIUM), *requests) == "ab"


async def test_a_change_reaches_nested_groups_and_spares_jobs_with_a_priority_of_their_own():
    made = {}

    async def nest(depth):
        async with ka.JobGroup() as group:
            made[depth] = group.spawn(nest(depth - 1) if depth else forever())

    async def parent():
        made["spawned"] = ka.spawn(forever())
        async with ka.JobGroup() as group, ka.JobGroup(LOW) as fixed:
            group.spawn(nest(1500))
            made["given"] = group.spawn(forever(), priority=LOW)
            made["group's"] = fixed.spawn(forever())
            made["set"] = group.spawn(forever())
            made["set"].priority = LOW

    async with ka.Scheduler() as jobs:
        job = jobs.spawn(parent(), priority=LOW)
        await until(lambda: 0 in made)
        job.priority = HIGH
        assert {key for key, each in made.items() if each.priority is HIGH} == set(range(1501))
        job.priority = MEDIUM
        assert made[0].priority is MEDIUM
        await jobs.aclose()
