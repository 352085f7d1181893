"""Limit: how many are under way, who goes next, and that no slot is ever lost."""

import asyncio
import contextvars
import random
import re

import anyio
import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, MEDIUM, Gauge, clean_up_slowly, fail, forever, give, note, wait_on
from tests.support import turns

pytestmark = pytest.mark.every_loop

REQUEST = contextvars.ContextVar("request")


async def free_slots(jobs, limit):
    """How many jobs the limit would let in now."""
    started = []

    async def probe():
        started.append(None)
        await forever()

    probes = [jobs.spawn(probe(), limit=limit) for _ in range(30)]
    await turns()
    for job in probes:
        job.cancel()
    await asyncio.wait(probes)
    return len(started)


async def test_2000_spawns_under_a_limit_of_20_are_never_21_and_all_finish(jobs):
    limit, counter, gauge = ka.Limit(20), ka.Counter(), Gauge()

    async def load(n):
        with gauge:
            await turns(1 + n % 3)

    for n in range(2000):
        jobs.spawn(load(n), limit=limit, counter=counter, priority=ka.Priority(n % 3))
    await counter.wait()
    assert (gauge.peak, gauge.total, await free_slots(jobs, limit)) == (20, 2000, 20)


async def test_the_rest_wait_unstarted_and_go_by_priority_then_age(jobs):
    log, limit, gate = [], ka.Limit(1), asyncio.Event()
    jobs.spawn(gate.wait(), limit=limit, priority=LOW)
    levels = [LOW, MEDIUM, HIGH, LOW, MEDIUM, HIGH]
    waiting = [jobs.spawn(note(log, n), limit=limit, priority=level) for n, level in enumerate(levels)]
    await turns()
    assert log == []
    waiting[3].priority = HIGH
    gate.set()
    await asyncio.gather(*waiting)
    assert log == [2, 3, 5, 1, 4, 0]


async def test_a_newcomer_cannot_take_a_slot_that_was_handed_on(jobs):
    log, limit = [], ka.Limit(1)

    async def latecomer():
        await first
        await ka.spawn(note(log, "late"), limit=limit)

    first = jobs.spawn(give(), limit=limit)
    jobs.spawn(note(log, "waited"), limit=limit)
    await jobs.spawn(latecomer(), priority=HIGH)
    assert log == ["waited", "late"]


@pytest.mark.parametrize("when", ["long before", "just before", "just after", "twice"])
async def test_a_job_cancelled_as_the_slot_is_handed_to_it_passes_the_slot_on(jobs, when):
    log, limit = [], ka.Limit(1)

    async def holder():
        if when in ("just before", "twice"):
            unlucky.cancel()

    async def canceller():
        await first
        if when in ("just after", "twice"):
            assert unlucky.cancel()

    first = jobs.spawn(holder(), limit=limit)
    unlucky = jobs.spawn(note(log, "unlucky"), limit=limit)
    following = jobs.spawn(note(log, "following"), limit=limit)
    if when == "long before":
        unlucky.cancel()
    await asyncio.gather(jobs.spawn(canceller(), priority=HIGH), following)
    assert (log, unlucky.cancelled(), await free_slots(jobs, limit)) == (["following"], True, 1)


async def test_a_waiting_job_that_is_cancelled_ends_at_once_and_frees_no_slot(jobs):
    limit = ka.Limit(1)
    jobs.spawn(forever(), limit=limit)
    waiting = jobs.spawn(forever(), limit=limit)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert await free_slots(jobs, limit) == 0


async def test_uncancel_does_not_let_a_waiting_job_in_without_a_slot(jobs):
    log, limit = [], ka.Limit(1)
    jobs.spawn(forever(), limit=limit)
    waiting = jobs.spawn(note(log, "ran"), limit=limit)
    waiting.cancel()
    waiting.uncancel()
    await turns()
    assert log == []


async def test_a_slot_is_held_through_the_clean_up_and_freed_by_any_end(jobs):
    limit, gate = ka.Limit(2), asyncio.Event()
    failing = jobs.spawn(fail(KeyError()), limit=limit)
    cleaning = jobs.spawn(clean_up_slowly([], gate), limit=limit)
    await turns()
    cleaning.cancel()
    assert await free_slots(jobs, limit) == 1
    gate.set()
    await asyncio.gather(failing, cleaning, return_exceptions=True)
    assert await free_slots(jobs, limit) == 2


async def test_closing_starts_no_waiting_job_and_leaves_the_limit_fit_for_use(jobs):
    log, limit = [], ka.Limit(2)
    async with ka.Scheduler() as closed:
        for _ in range(2):
            closed.spawn(forever(), limit=limit)
        for priority in ka.Priority:
            closed.spawn(note(log, "ran"), limit=limit, priority=priority)
        await turns()
        await closed.aclose()
    assert (log, await free_slots(jobs, limit)) == ([], 2)


async def by_task_group(coro):
    async with asyncio.TaskGroup() as group:
        group.create_task(coro)


async def by_anyio_group(coro):
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: coro)


ROUTES = {
    "directly": lambda coro: coro,
    "a job with no limit": ka.spawn,
    "a job with another limit": lambda coro: ka.spawn(coro, limit=ka.Limit(1)),
    "map": lambda coro: ka.map(lambda item: item, [coro]),
    "gather": asyncio.gather,
    "wait_for": lambda coro: asyncio.wait_for(coro, 60),
    "TaskGroup": by_task_group,
    "an anyio group": by_anyio_group,
}


@pytest.mark.parametrize("route", ROUTES)
async def test_a_waiting_holder_lends_its_slot_so_nested_loads_cannot_deadlock(jobs, route):
    log, limit = [], ka.Limit(1)

    async def part(depth):
        await ka.spawn(load(depth), limit=limit)

    async def load(depth):
        if depth:
            await ROUTES[route](part(depth - 1))
        log.append(depth)

    for _ in range(2):
        jobs.spawn(load(2), limit=limit)
    await turns(300)
    assert (log, await free_slots(jobs, limit)) == ([0, 1, 2] * 2, 1)


async def test_descendants_that_nobody_waits_for_are_bounded_and_keep_their_place_in_line(jobs):
    log, limit, gauge, counter = [], ka.Limit(4), Gauge(), ka.Counter()

    async def crawl(depth):
        log.append(depth)
        with gauge:
            await turns(2)
        for _ in range(5 if depth < 3 else 0):
            ka.spawn(crawl(depth + 1), limit=limit, counter=counter)

    jobs.spawn(crawl(0), limit=limit, counter=counter)
    await counter.wait()
    assert (gauge.peak, gauge.total, log) == (4, 156, sorted(log))


@pytest.mark.parametrize("wait", ["a future", "a group", "a counter"])
async def test_a_holder_that_waits_for_something_else_lends_nothing(jobs, wait):
    limit, gauge, crawl = ka.Limit(2), Gauge(), ka.Counter()

    async def page(left):
        if left:
            ka.spawn(page(left - 1), limit=limit, counter=crawl)
        with gauge:
            if wait == "a counter":
                ka.spawn(turns(), counter=(own := ka.Counter()))
                await own.wait()
            else:
                await (asyncio.sleep(0.001) if wait == "a future" else ka.map(turns, [5]))

    jobs.spawn(page(20), limit=limit, counter=crawl)
    await crawl.wait()
    assert (gauge.peak, gauge.total) == (2, 21)


async def test_a_holder_lends_its_slot_to_the_jobs_of_a_counter_whenever_they_join_the_line(jobs):
    limit, parts = ka.Limit(1), ka.Counter()

    async def early():
        ka.spawn(give(), limit=limit, counter=parts)

    async def whole():
        await parts.wait()

    parts.add()
    waiter = jobs.spawn(whole(), limit=limit)
    await turns()
    await jobs.spawn(early(), limit=limit, counter=parts)
    parts.done()
    await waiter
    assert (limit.active, limit.waiting) == (0, 0)


async def test_a_slot_is_lent_to_one_descendant_at_a_time_by_priority(jobs):
    log, limit, counter = [], ka.Limit(1), ka.Counter()

    async def part(n):
        log.append((n, limit.active, limit.waiting))
        await turns(2)

    async def load():
        parts = [ka.spawn(part(n), limit=limit, counter=counter, priority=LOW) for n in range(3)]
        parts[2].priority = MEDIUM
        await counter.wait()

    jobs.spawn(load(), limit=limit)
    await jobs.spawn(note(log, "stranger"), limit=limit)
    assert log == [(2, 1, 3), (0, 1, 2), (1, 1, 1), "stranger"]


async def test_a_holder_that_only_gives_way_lends_nothing(jobs, timer):
    log, limit = [], ka.Limit(1)

    async def compute():
        child = ka.spawn(note(log, "child"), limit=limit, priority=HIGH)
        timer.advance(2)
        await ka.maybe_yield()
        log.append("computed")
        await child

    await jobs.spawn(compute(), limit=limit)
    assert log == ["computed", "child"]


@pytest.mark.parametrize("first_to_end", [0, 1, 2])
async def test_a_slot_that_is_lent_is_free_once_all_who_share_it_have_ended(jobs, first_to_end):
    limit, sharers = ka.Limit(1), []

    async def share(depth):
        if depth:
            sharers.append(child := ka.spawn(share(depth - 1), limit=limit))
            await asyncio.wait([child])
        await forever()

    sharers.append(jobs.spawn(share(2), limit=limit))
    await turns()
    free = []
    for job in sharers[first_to_end:] + sharers[:first_to_end]:
        job.cancel()
        await turns()
        free.append(await free_slots(jobs, limit))
    assert free == [0, 0, 1]


@pytest.mark.parametrize("wait", [wait_on, asyncio.shield, asyncio.gather])
async def test_a_holder_lends_its_slot_to_any_job_in_line_that_it_awaits(jobs, wait):
    async def material():
        await wait(texture)
        return texture.result()

    limit = ka.Limit(1)
    first = jobs.spawn(material(), limit=limit)
    texture = jobs.spawn(give("texture"), limit=limit)
    assert await first == "texture"


async def test_loads_nest_to_any_depth(jobs):
    limit = ka.Limit(2)

    async def load(depth):
        return depth and 1 + await ka.spawn(load(depth - 1), limit=limit)

    assert (await jobs.spawn(load(5000), limit=limit), limit.active) == (5000, 0)


async def test_max_waiting_neither_refuses_nor_counts_the_descendants_of_a_holder(jobs):
    limit = ka.Limit(1, max_waiting=1)

    async def request():
        for _ in range(3):
            child = ka.spawn(forever(), limit=limit, priority=LOW)
        await child

    jobs.spawn(request(), limit=limit)
    await turns()
    jobs.spawn(forever(), limit=limit)
    with pytest.raises(ka.QueueFullError, match="1 waiting"):
        jobs.spawn(forever(), limit=limit)
    assert limit.waiting == 3


class Tree:
    """Random jobs under one limit. Each works, spawns its children, and waits for them in some way or not."""

    def __init__(self, dice):
        self.dice, self.size, self.gauge, self.jobs = dice, dice.randint(1, 3), Gauge(), []
        self.limit = ka.Limit(self.size)

    def spawn(self, depth, into=ka, counter=None):
        priority = self.dice.choice([None, *ka.Priority])
        self.jobs.append(into.spawn(self.load(depth), limit=self.limit, priority=priority, counter=counter))
        return self.jobs[-1]

    async def load(self, depth):
        await self.work()
        if depth:
            ways = [self.forget, self.join, self.group, self.count, self.gather]
            await self.dice.choice(ways)([depth - 1] * self.dice.randint(1, 3))

    async def forget(self, depths):
        for depth in depths:
            self.spawn(depth)
        await self.work()

    async def work(self):
        with self.gauge:
            await turns(self.dice.randrange(3))

    async def join(self, depths):
        for job in reversed([self.spawn(depth) for depth in depths]):
            await job

    async def group(self, depths):
        async with ka.JobGroup() as group:
            for depth in depths:
                self.spawn(depth, group)

    async def count(self, depths):
        counter = ka.Counter()
        for depth in depths:
            self.spawn(depth, counter=counter)
        await counter.wait()

    async def gather(self, depths):
        route = self.dice.choice([asyncio.Task, asyncio.create_task, ka.spawn])
        await asyncio.gather(route(self.join(depths)), return_exceptions=True)


@pytest.mark.parametrize("seed", range(10))
async def test_random_trees_of_jobs_never_deadlock_and_never_have_more_at_work_than_the_limit(timer, seed):
    dice = random.Random(seed)
    for _ in range(10):
        tree = Tree(dice)
        async with ka.Scheduler(time_slice=0, timer=timer):
            for _ in range(3):
                tree.spawn(3)
            for _ in range(dice.randrange(4)):
                await turns(dice.randrange(30))
                dice.choice(tree.jobs).cancel()
        assert tree.gauge.peak <= tree.size
        assert (tree.limit.active, tree.limit.waiting) == (0, 0)


async def test_a_child_still_obeys_a_different_limit(jobs):
    outer, inner, gauge = ka.Limit(5), ka.Limit(2), Gauge()

    async def child():
        with gauge:
            await turns(3)

    async def parent():
        await asyncio.gather(*[ka.spawn(child(), limit=inner) for _ in range(4)])

    await asyncio.gather(*[jobs.spawn(parent(), limit=outer) for _ in range(10)])
    assert (gauge.peak, gauge.total) == (2, 40)


async def test_a_child_that_outlives_the_slot_has_none_to_borrow(jobs):
    limit, gate = ka.Limit(2), asyncio.Event()

    async def orphan():
        await gate.wait()
        return await free_slots(jobs, limit)

    async def parent():
        return ka.spawn(orphan())

    child = await jobs.spawn(parent(), limit=limit)
    gate.set()
    assert await child == 2


async def test_requests_behind_one_limit_see_only_their_own_context(jobs):
    limit = ka.Limit(1)

    async def read():
        seen = REQUEST.get()
        REQUEST.set("spoilt")
        return await asyncio.sleep(0, seen)

    async def request(name):
        REQUEST.set(name)
        spawned = []
        for _ in range(3):
            spawned.append(jobs.spawn(read(), limit=limit))
            await asyncio.sleep(0)
        return await asyncio.gather(*spawned)

    assert await asyncio.gather(request("a"), request("b")) == [["a"] * 3, ["b"] * 3]


async def test_a_limit_serves_one_thread_at_a_time(jobs):
    limit = ka.Limit(2)

    async def elsewhere():
        async with ka.Scheduler() as other:
            return await other.spawn(give("ran"), limit=limit)

    holder = jobs.spawn(forever(), limit=limit)
    with pytest.raises(ka.WrongThreadError, match="its own"):
        await asyncio.to_thread(asyncio.run, elsewhere())
    holder.cancel()
    await asyncio.wait([holder])
    assert await asyncio.to_thread(asyncio.run, elsewhere()) == "ran"


async def test_a_huge_limit_admits_everyone(jobs):
    assert await free_slots(jobs, ka.Limit(10**30)) == 30


@pytest.mark.parametrize("value", [0, -1, 2.5, float("inf"), "3", None, True])
def test_a_bad_size_is_named(value):
    with pytest.raises((TypeError, ValueError), match=re.escape(f"at least 1, not {value!r}")):
        ka.Limit(value)
