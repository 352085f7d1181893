"""Nothing stays referenced after a wait is cancelled or work has ended, and big crowds cost their size."""

import asyncio
import contextlib
import contextvars
import gc
import math
import random
import sys
import weakref

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, forever, give, wait_on
from tests.support import run_python, turns

REQUEST = contextvars.ContextVar("request")


class Thing:
    pass


@pytest.fixture
def no_collector():
    """A game may hold the collector off, so letting go must not depend on it."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.every_loop
@pytest.mark.parametrize(
    "end", ["returned", "failed", "queued", "limited", "future", "counter", "job", "polling"]
)
async def test_an_ended_job_its_argument_result_and_context_are_let_go(jobs, no_collector, end):
    alive, counter, limit, busy = weakref.WeakSet(), ka.Counter(), ka.Limit(1), ka.Counter()
    busy.add()
    jobs.spawn(busy.wait(), limit=limit if end == "limited" else None)

    def watched(thing):
        alive.add(thing)
        return thing

    async def body(argument):
        if end == "returned":
            return watched(Thing())
        if end == "failed":
            raise KeyError(watched(Thing()))
        waits = {"counter": busy.wait, "job": lambda: ka.spawn(forever()), "polling": lambda: turns(10**9)}
        await waits.get(end, forever)()

    def spawn():
        REQUEST.set(watched(Thing()))
        on = None if end == "failed" else counter
        return watched(jobs.spawn(body(watched(Thing())), counter=on, limit=limit))

    job = contextvars.copy_context().run(spawn)
    if end != "queued":
        await turns()
    job.cancel()
    await turns()
    assert job.cancelled() or job.exception() or job.result()
    del job
    assert list(alive) == []


@pytest.mark.every_loop
@pytest.mark.parametrize("target", ["counter", "job", "future"])
async def test_what_lives_on_keeps_no_cancelled_waiter(jobs, start, target):
    counter, future = ka.Counter(), asyncio.Future()
    job = jobs.spawn(wait_on(future), counter=counter)
    waits = {
        "counter": counter.wait,
        "job": lambda: asyncio.wait([job]),
        "future": lambda: asyncio.wait([future]),
    }

    async def cancelled_waits():
        waiters = [start(waits[target]()) for _ in range(200)]
        await turns()
        for waiter in waiters:
            waiter.cancel()
        await turns()
        return weakref.WeakSet(waiters)

    await cancelled_waits()
    before = reachable_from(counter)
    waiters = await cancelled_waits()
    gc.collect()
    assert (list(waiters), reachable_from(counter)) == ([], before)


def reachable_from(root):
    """How many objects hang on `root`, short of loops, classes and code."""
    seen, unvisited = {}, [root]
    while unvisited:
        each = unvisited.pop()
        if id(each) not in seen and not (callable(each) or isinstance(each, asyncio.AbstractEventLoop | int)):
            seen[id(each)] = each
            unvisited += gc.get_referents(each)
    return len(seen)


def test_a_counter_keeps_nothing_of_blocking_waits_that_timed_out():
    counter = ka.Counter()
    counter.add()
    counter.wait_blocking(0)
    before = reachable_from(counter)
    for _ in range(100):
        counter.wait_blocking(0)
    assert reachable_from(counter) == before


@pytest.mark.every_loop
async def test_an_open_group_keeps_no_member_that_has_ended(jobs, no_collector):
    async with ka.JobGroup() as group:
        member = weakref.ref(group.spawn(give()))
        await turns()
        assert member() is None


@pytest.mark.every_loop
async def test_map_keeps_no_item_that_is_done_and_no_result_after_it_returns(start, no_collector):
    alive, peaks = weakref.WeakSet(), []

    def make():
        alive.add(thing := Thing())
        return thing

    async def count(item):
        peaks.append(len(alive))

    await start(ka.map(count, (make() for _ in range(100)), limit=3))
    assert max(peaks) <= 4
    await start(ka.map(lambda _: give(make()), range(10)))
    await turns()
    assert list(alive) == []


@pytest.mark.every_loop
async def test_a_child_does_not_keep_its_finished_parent(jobs, no_collector):
    async def parent():
        ka.spawn(forever())

    job = weakref.ref(jobs.spawn(parent(), limit=ka.Limit(1)))
    await turns()
    assert (job(), len(jobs.jobs())) == (None, 1)


@pytest.mark.every_loop
async def test_a_job_that_respawns_for_ever_under_a_limit_does_not_grow(jobs):
    limit, sizes = ka.Limit(2), {}

    async def link(n):
        if n in (100, 1100):
            gc.collect()
            sizes[n] = sys.getallocatedblocks()
        return ka.spawn(link(n + 1), limit=limit) if n < 1100 else None

    async def follow():
        job = jobs.spawn(link(0), limit=limit, priority=LOW)
        while job is not None:
            job = await job

    await jobs.spawn(follow())
    assert sizes[1100] - sizes[100] < 300


def test_a_closed_scheduler_does_not_keep_its_loop():
    async def main():
        async with ka.Scheduler() as jobs:
            jobs.spawn(asyncio.sleep(0))
            await ka.maybe_yield()
        return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(main())
    gc.collect()
    assert loop() is None


@pytest.mark.parametrize("block", ["collected", "held by its job", "left"])
def test_what_a_scheduler_still_had_when_its_loop_closed_is_freed(block):
    child = run_python(f"""
        import asyncio, gc, logging, warnings, weakref, kerosene_async as ka

        logging.disable()
        warnings.simplefilter("ignore")
        alive = weakref.WeakSet()

        class Thing:
            pass

        async def hold(*things):
            alive.update(things)
            await asyncio.Future()

        async def create():
            asyncio.create_task(hold(Thing()))

        async def serve():
            async with ka.Scheduler() as jobs:
                await jobs.spawn(create())
                if {block != "left"}:
                    limit = ka.Limit(1)
                    holder = asyncio.current_task() if {block == "held by its job"} else Thing()
                    jobs.spawn(hold(Thing(), holder), limit=limit)
                    alive.add(unstarted := Thing())
                    jobs.spawn(hold(unstarted), limit=limit)
                    await asyncio.Future()

        async def open_another():
            async with ka.Scheduler():
                pass

        loop = asyncio.new_event_loop()
        loop.create_task(serve())
        for _ in range(20):
            loop.run_until_complete(asyncio.sleep(0))
        assert alive
        loop.close()
        if {block != "collected"}:
            asyncio.run(open_another())
        gc.collect()
        gc.collect()
        print(len(alive))
    """)
    assert (child.returncode, child.stdout) == (0, "0\n"), child.stderr


def test_jobs_of_a_scheduler_that_was_never_closed_do_not_crash_the_collector_or_the_exit():
    child = run_python("""
        import asyncio, gc, warnings, kerosene_async as ka

        warnings.simplefilter("ignore")

        async def main():
            jobs = await ka.Scheduler().__aenter__()
            twice = asyncio.sleep(3600)
            for coro in (asyncio.Event().wait(), twice, twice):
                jobs.spawn(coro)
            await asyncio.sleep(0.001)
            jobs.spawn(asyncio.sleep(0), limit=ka.Limit(1))

        for _ in range(3):
            asyncio.run(main())
            gc.collect()
        print("survived")
    """)
    assert (child.returncode, child.stdout) == (0, "survived\n"), child.stderr


# At these sizes, work that grew with the square of the count would trip the hang guard.
CROWD = 100_000


async def all_parked(jobs):
    while any(jobs.stats().ready.values()):
        await asyncio.sleep(0)


@pytest.mark.slow
@pytest.mark.parametrize("parked_on", ["one counter", "one job", "one future", "a limit", "each other"])
async def test_100000_parked_jobs_are_cancelled_at_close(timer, no_collector, parked_on):
    counter, gate, future = ka.Counter(), ka.Counter(), asyncio.Future()
    gate.add()
    limit = ka.Limit(1) if parked_on == "a limit" else None
    async with ka.Scheduler(timer=timer, stop_timeout=math.inf) as jobs:
        job = first = jobs.spawn(forever())
        for _ in range(CROWD):
            target = {"one job": first, "one future": future, "each other": job}.get(parked_on)
            job = jobs.spawn(gate.wait() if target is None else wait_on(target), counter=counter, limit=limit)
        await all_parked(jobs)
        assert counter.value == CROWD
        await jobs.aclose()
    assert (counter.value, job.cancelled()) == (0, True)


@pytest.mark.slow
async def test_a_chain_of_100000_awaits_is_cancelled_from_its_end(jobs, no_collector):
    job = first = jobs.spawn(forever())
    for _ in range(CROWD):
        job = jobs.spawn(wait_on(job))
    await all_parked(jobs)
    job.cancel()
    await asyncio.wait([job])
    assert (first.cancelled(), jobs.jobs()) == (True, [])


async def test_a_group_cancels_a_chain_of_its_jobs_without_walking_it_for_each(jobs):
    with contextlib.suppress(ExceptionGroup):
        async with ka.JobGroup() as group:
            chain = [group.spawn(forever())]
            for _ in range(1000):
                chain.append(group.spawn(wait_on(chain[-1])))
            await all_parked(jobs)
            raise KeyError
    assert all(job.cancelled() for job in chain)
    assert sum(job.cancelling() for job in chain) <= 2 * len(chain)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, 1])
async def test_100000_queued_jobs_are_moved_and_cancelled_in_any_order(jobs, no_collector, limit):
    ran, counter, limit = [], ka.Counter(), limit and ka.Limit(limit)

    async def run(n):
        ran.append(n)

    crowd = [jobs.spawn(run(n), priority=LOW, counter=counter, limit=limit) for n in range(CROWD)]
    order = random.Random(1).sample(range(CROWD), CROWD)
    for n in order:
        crowd[n].priority = HIGH
    for n in order:
        if n % 2:
            crowd[n].cancel()
    await counter.wait()
    assert ran == list(range(0, CROWD, 2))
