"""A crowd of jobs, each with a step of its own, costs time in proportion to its size."""

import asyncio
import random
import sys
import types

import pytest

import kerosene_async as ka
from kerosene_async._assets._asset import RANK, Ranking
from kerosene_async._assets._cache import Cache
from tests.assets.support import Disk, opened

pytestmark = pytest.mark.one_loop

HIGH, MEDIUM, LOW = ka.Priority
CROWD = 500


class Order(int):
    """Counts its comparisons."""

    comparisons = 0

    def __eq__(self, other):
        Order.comparisons += 1
        return int(self) == other

    def __lt__(self, other):
        Order.comparisons += 1
        return int(self) < other

    __hash__ = int.__hash__


@pytest.mark.parametrize("action", ["request", "release", "reorder"])
async def test_each_change_compares_few_requests(action):
    async def change(n):
        if action == "request":
            disk.request("shared", order=Order(n))
        elif action == "release":
            handles[n].release()
        else:
            handles[-1].order = Order(CROWD + n)

    async with opened(10**6) as (engine, ctx, assets):
        disk = Disk(assets)
        handles = [
            disk.request(n if action == "reorder" else "shared", disk.gated, order=Order(n))
            for n in range(CROWD)
        ]
        await engine.settle()
        Order.comparisons = 0
        for n in range(CROWD):
            if action == "reorder":  # a load ends, so the line is consulted
                disk.gates[disk.loads[-1]].set()
                await engine.settle()
            await ctx.spawn(change(n), priority=LOW)
        assert Order.comparisons < 100 * CROWD


async def test_a_wait_does_not_visit_the_other_waits():
    async def wait():
        await handle

    async def calls_for(waits):
        calls, before = [], sys.getprofile()
        sys.setprofile(lambda frame, *_: "_assets" in frame.f_code.co_filename and calls.append(None))
        try:
            for _ in range(waits):
                ctx.spawn(wait())
            await engine.settle()
        finally:
            sys.setprofile(before)
        return len(calls)

    async with opened() as (engine, ctx, assets):
        disk = Disk(assets)
        handle = disk.request("shared", disk.gated)
        assert await calls_for(CROWD) < 100 * CROWD


async def test_a_load_that_ends_starts_the_next_with_no_job_between(monkeypatch):
    async def load():
        return b"data"

    async def tend(cache):
        tended.append(None)
        await real_tend(cache)

    tended, real_tend = [], Cache._tend
    monkeypatch.setattr(Cache, "_tend", tend)
    async with opened(10**6) as (engine, _, assets):
        handles = [assets.request(n, load) for n in range(CROWD)]
        await engine.settle()
        assert all(handle.ready for handle in handles) and len(tended) == 1


async def test_a_load_under_way_keeps_to_the_best_of_its_handles():
    async def load():
        jobs.append(asyncio.current_task())
        await asyncio.Event().wait()

    async with opened() as (engine, _, assets):
        jobs, seen = [], []
        first, second, *_ = [assets.request("a", load, priority=LOW) for _ in range(9)]
        await engine.settle()
        for handle, priority in [(first, HIGH), (second, MEDIUM), (first, LOW), (first, HIGH), (first, None)]:
            if priority is None:
                handle.release()
            else:
                handle.priority = priority
            await engine.settle()
            seen.append(jobs[0].priority)
        assert seen == [HIGH, HIGH, MEDIUM, HIGH, MEDIUM]


@pytest.mark.parametrize("changes", [1, 20, 2000])
def test_a_ranking_finds_its_best_after_any_number_of_changes(changes):
    dice, ranking = random.Random(changes), Ranking()
    handles = [types.SimpleNamespace(_serial=n, _ranking=None) for n in range(CROWD)]
    for _ in range(40):
        for handle in dice.choices(handles, k=changes):
            if handle._ranking is not None:
                ranking.remove(handle)
            handle._level, handle._order = dice.randrange(3), dice.randrange(100)
            ranking.add(handle)
        for _ in range(dice.randrange(len(ranking.members))):
            best = ranking.best()
            assert best is min(ranking.members.values(), key=RANK)
            ranking.remove(best)
