"""The gate. Its limit on a hold is lifted here, so a thread that is wrongly held hangs the test."""

import asyncio
import contextlib
import sys
import threading
import time

import pytest

import kerosene_async as ka
from kerosene_async import Priority, _platform, _time
from kerosene_async._core import current_owner
from kerosene_async._threads import _gate
from kerosene_async._threads._pool import PoolHost
from tests.support import FakeTimer, until
from tests.threads.support import Gate, hosted, occupy

needs_gil = pytest.mark.skipif(not _platform.has_gil(), reason="there is no gate without a GIL")


@pytest.fixture(autouse=True)
def endless_holds(monkeypatch):
    monkeypatch.setattr(_gate, "LONGEST_HOLD", 3600.0)
    monkeypatch.setattr(_gate, "HOLD_PER_FREE_SECOND", 1e12)
    # On a busy machine, a main thread that loses its core would pass for blocked, and open the gate.
    monkeypatch.setattr(_gate, "_STIR", -1.0)
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.0002)
    yield
    sys.setswitchinterval(usual)
    assert not _gate.under_way


class Stage(ka.Game):
    """Runs the test's function as its `update`."""

    async def setup(self, ctx):
        self.ctx = ctx
        self.pools = current_owner().dispatcher.locals[PoolHost]

    async def update(self, frame):
        await self.script()

    async def frame(self, script):
        self.script = script
        await self.ctx.engine.step()

    def held(self):
        return len(self.pools.gate._waiting)

    def compute_until_held(self, threads=1):
        compute_until(lambda: self.held() == threads)


@contextlib.asynccontextmanager
async def staged():
    stage = Stage()
    async with ka.Engine(game=stage, fps=None, workers=2):
        yield stage


def compute_until(condition):
    while not condition():
        pass


class Passer:
    """Gives way once."""

    def __init__(self):
        self.passed = threading.Event()

    def __call__(self, *token):
        ka.give_way()
        self.passed.set()


def test_it_returns_at_once_without_an_engine():
    assert ka.give_way() is None


async def test_it_returns_at_once_between_frames():
    async with staged() as stage:
        await stage.frame(lambda: asyncio.sleep(0))
        passer = Passer()
        stage.ctx.thread("t", passer)

        async def busy_job():
            compute_until(passer.passed.is_set)

        await stage.ctx.spawn(busy_job(), priority=Priority.HIGH)
        assert not stage.held()


async def test_the_engines_own_thread_is_never_held():
    async def update():
        passer()

    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)
    assert passer.passed.is_set()


@needs_gil
@pytest.mark.parametrize("where", ["thread", "pool call"])
async def test_a_thread_is_held_until_the_frame_ends(where):
    async def update():
        if where == "thread":
            stage.ctx.thread("t", passer)
        else:
            stage.ctx.pool("p", 1).submit(passer, priority=Priority.HIGH)
        stage.compute_until_held()
        assert not passer.passed.is_set()

    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)
        await until(passer.passed.is_set)


@needs_gil
async def test_a_ticker_is_held_in_a_paced_frame():
    class Paced(Stage):
        async def update(self, frame):
            if not passer.passed.is_set():
                self.ctx.ticker("t", passer, hz=1000)
                self.compute_until_held()
                seen.append(passer.passed.is_set())
                await until(passer.passed.is_set)
            self.ctx.engine.stop()

    passer, seen = Passer(), []
    async with ka.Engine(game=Paced(), workers=1) as engine:
        await engine.wait_stopped()
    assert seen == [False]


@needs_gil
async def test_the_high_jobs_of_a_frame_hold_it_too():
    async def physics():
        await ka.maybe_yield()
        stage.ctx.thread("t", passer)
        stage.compute_until_held()
        return passer.passed.is_set()

    async def update():
        async with ka.JobGroup(Priority.HIGH) as group:
            job = group.spawn(physics())
        assert not job.result()

    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)
    assert passer.passed.is_set()


@needs_gil
async def test_a_busy_high_job_that_is_not_the_frames_holds_nobody():
    async def unrelated():
        while not passer.passed.is_set():
            await ka.maybe_yield()

    async def update():
        ka.spawn(unrelated(), priority=Priority.HIGH)
        call = stage.ctx.pool("p", 1).submit(passer)
        stage.compute_until_held()
        await call

    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)
    assert passer.passed.is_set()


@needs_gil
@pytest.mark.parametrize("priority", Priority)
@pytest.mark.parametrize("wait", ["call", "future", "polling", "low job"])
async def test_a_frame_that_waits_lets_the_held_go(wait, priority):
    async def spin(call):
        while not call.done():
            await ka.maybe_yield()

    async def update():
        call = stage.ctx.pool("p", 1).submit(passer, priority=priority)
        stage.compute_until_held()
        if wait == "call":
            await call
        elif wait == "future":
            await asyncio.wait([call])
        elif wait == "low job":
            await ka.spawn(spin(call), priority=Priority.LOW)
        while not call.done():
            await asyncio.sleep(0)

    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)
        assert passer.passed.is_set()


@needs_gil
@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs another thread's CPU clock")
async def test_a_frame_that_blocks_on_a_held_thread_lets_it_go(monkeypatch):
    async def update():
        stage.ctx.thread("t", passer)
        stage.compute_until_held()
        monkeypatch.setattr(_gate, "_STIR", 0.0001)
        assert passer.passed.wait(50)

    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)


@needs_gil
async def test_a_frame_that_never_ends_cannot_hold_a_thread_for_good(monkeypatch):
    async def update():
        stage.ctx.thread("t", passer)
        compute_until(passer.passed.is_set)

    monkeypatch.setattr(_gate, "LONGEST_HOLD", 0.005)
    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)
        assert not stage.held()


@needs_gil
def test_under_endless_frames_a_thread_keeps_a_fifth_of_its_time(monkeypatch):
    class Endless:
        def is_computing(self):
            return True

        def _wait(self, until, unless):
            holds.append(until - clock.now)
            clock.now = until

    def work():
        for _ in range(10_000):
            clock.advance(0.0001)
            ka.give_way()

    clock, holds = FakeTimer(), []
    monkeypatch.undo()
    monkeypatch.setattr(_time, "now", clock)
    monkeypatch.setattr(_gate, "under_way", [Endless()])
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    monkeypatch.undo()
    assert max(holds) == pytest.approx(0.05)
    assert sum(holds) == pytest.approx(0.05 + 4, abs=0.002)


@needs_gil
async def test_a_thread_that_arrives_as_the_frame_ends_is_not_missed(monkeypatch):
    """The frame ends after the thread has found it computing, and before the thread has joined the line."""

    def late_wait(until, unless):
        race()
        wait(until, unless)

    async def update():
        stage.ctx.thread("t", passer)
        compute_until(lambda: race.entered)

    race, passer = Gate(), Passer()
    async with staged() as stage:
        wait = stage.pools.gate._wait
        monkeypatch.setattr(stage.pools.gate, "_wait", late_wait)
        await stage.frame(update)
        race.open()
        assert passer.passed.wait(50)  # the loop does not turn, so nothing else can release it


@needs_gil
async def test_a_frame_that_fails_lets_the_held_go():
    async def update():
        stage.ctx.thread("t", passer)
        stage.compute_until_held()
        raise ValueError("on purpose")

    passer = Passer()
    with pytest.raises(ka.ModuleError, match="on purpose"):
        async with staged() as stage:
            await stage.frame(update)
    assert passer.passed.is_set()


@needs_gil
async def test_a_pool_starts_only_high_calls_while_a_frame_computes():
    async def update():
        later.extend(
            pool.submit(order.append, each, priority=each) for each in (Priority.LOW, Priority.MEDIUM)
        )
        stage.compute_until_held()
        pool.submit(order.append, Priority.HIGH, priority=Priority.HIGH)
        compute_until(lambda: order)
        stage.compute_until_held()
        assert order == [Priority.HIGH]

    order, later = [], []
    async with staged() as stage:
        pool = stage.ctx.pool("p", 1)
        await stage.frame(update)
        await asyncio.gather(*later)
    assert order == list(Priority)


@needs_gil
@pytest.mark.parametrize("all_wake", [False, True], ids=["one wakes", "all wake"])
async def test_a_high_call_frees_one_worker_and_no_more(all_wake):
    async def update():
        later.extend(pool.submit(order.append, "low", priority=Priority.LOW) for _ in range(3))
        stage.compute_until_held(3)
        pool.submit(order.append, "high", priority=Priority.HIGH)
        if all_wake:  # as when the others notice the call by themselves
            stage.pools.gate._release_all()
        compute_until(lambda: order)
        stage.compute_until_held(3)
        assert order == ["high"]

    order, later = [], []
    async with staged() as stage:
        pool = stage.ctx.pool("p", 3)
        await stage.frame(update)
        await asyncio.gather(*later)


@needs_gil
async def test_a_call_can_be_cancelled_while_its_worker_is_held():
    async def update():
        call = pool.submit(ran.append, "cancelled", priority=Priority.LOW)
        stage.compute_until_held()
        call.cancel()

    ran = []
    async with staged() as stage:
        pool = stage.ctx.pool("p", 1)
        await stage.frame(update)
        await pool.run(ran.append, "next")
    assert ran == ["next"]


@needs_gil
async def test_a_batch_of_a_map_ends_for_a_frame():
    def item(number):
        done.append(number)
        if number == 1000:
            race()
            time.sleep(0.0002)  # longer than a batch goes without a look at the gate
        return number

    async def update():
        race.open()
        stage.compute_until_held()
        assert done[-1] == 1000

    race, done = Gate(), []
    async with staged() as stage:
        pool = stage.ctx.pool("p", 1)
        mapping = stage.ctx.spawn(pool.map(item, range(5000)), priority=Priority.LOW)
        await until(lambda: race.entered)
        await stage.frame(update)
        assert await mapping == list(range(5000))


async def test_without_a_gil_nothing_is_held(monkeypatch):
    async def update():
        stage.ctx.pool("p", 1).submit(passer, priority=Priority.LOW)
        compute_until(passer.passed.is_set)
        assert not _gate.under_way

    monkeypatch.setattr(_platform, "has_gil", lambda: False)
    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)


@pytest.mark.parametrize("fps", [60, None])
async def test_busy_since_names_the_thread_pools_that_ran_calls(fps):
    async def find_pools():
        return current_owner().dispatcher.locals[PoolHost]

    gate = Gate()
    async with hosted(fps=fps) as ctx:
        pools = await ctx.spawn(find_pools())
        early, ended, running = (ctx.pool(name, 1) for name in ("early", "ended", "running"))
        ctx.pool("unused", 1)
        await early.run(abs, 1)
        await occupy(running, gate)
        moment = _time.now() + 1e-6  # the compiled clock can round differently
        await until(lambda: _time.now() > moment)
        await ended.run(abs, 1)
        await ctx.pool("inline", 0).run(abs, 1)
        await ctx.pool("processes", 1, processes=True).run(abs, 1)
        assert pools.busy_since(moment) == ["host-ended", "host-running"]
        assert pools.busy_since(_time.now() + 1) == ["host-running"]
        gate.open()
