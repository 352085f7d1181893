"""give_way(), and the wait before a call. Time limits are lifted, so a wrong hold hangs the test."""

import asyncio
import threading
import time

import pytest

import kerosene_async as ka
from kerosene_async import Priority, _platform, _time
from kerosene_async._core import current_owner
from kerosene_async._gate import LoopThread, Worker, _referee, referee, under_way
from kerosene_async._threads import EnginePools
from tests.support import until
from tests.threads.support import Gate, Stage, compute_until, hosted, lift_time_limits, occupy, staged

USUAL_LOOK = LoopThread.look
needs_gil = pytest.mark.skipif(not _platform.has_gil(), reason="there is no gate without a GIL")


@pytest.fixture(autouse=True)
def endless_holds(monkeypatch):
    with lift_time_limits(monkeypatch):
        yield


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
async def test_a_frame_that_blocks_on_a_held_thread_lets_it_go(monkeypatch):
    async def update():
        stage.ctx.thread("t", passer)
        stage.compute_until_held()
        monkeypatch.setattr(LoopThread, "look", USUAL_LOOK)
        assert passer.passed.wait(50)

    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)


@needs_gil
async def test_a_frame_that_never_ends_cannot_hold_a_thread_for_good(monkeypatch):
    async def update():
        stage.ctx.thread("t", passer)
        compute_until(passer.passed.is_set)

    monkeypatch.setattr(_referee, "LONGEST_WAIT", 0.005)
    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)
        assert not stage.held()


@needs_gil
def test_under_endless_frames_threads_keep_a_fifth_of_the_time(monkeypatch):
    monkeypatch.undo()
    hunger, free = _referee.Referee()._workers_hunger, []
    for _ in range(100_000):
        hunger.note(0.0001, waits=not hunger.is_owed)
        free.append(hunger.is_owed)
    assert free.index(True) == pytest.approx(500, abs=2)
    assert sum(free) / len(free) == pytest.approx(0.2, abs=0.01)


@needs_gil
async def test_a_thread_that_arrives_as_the_frame_ends_is_not_missed(monkeypatch):
    """The frame ends after the thread has found it computing, and before the thread has lain down."""

    def late_sleep(worker, **options):
        race()
        sleep(worker, **options)

    async def update():
        stage.ctx.thread("t", passer)
        compute_until(lambda: race.entered)

    race, passer, sleep = Gate(), Passer(), Worker.sleep
    monkeypatch.setattr(Worker, "sleep", late_sleep)
    async with staged() as stage:
        await stage.frame(update)
        race.open()
        assert passer.passed.wait(50)


@needs_gil
async def test_a_thread_of_the_programs_own_is_held_too():
    async def update():
        thread.start()
        stage.compute_until_held()
        assert not passer.passed.is_set()

    thread = threading.Thread(target=(passer := Passer()))
    async with staged() as stage:
        await stage.frame(update)
        thread.join()
    assert passer.passed.is_set()


@needs_gil
async def test_a_thread_of_the_programs_own_is_held_again_after_its_share(monkeypatch):
    """The referee's thread ends with the first hold, so no look of its can end the share."""

    async def update():
        thread = threading.Thread(target=Passer())
        thread.start()
        compute_until(lambda: not thread.is_alive())
        compute_until(lambda: not referee.frames_must_share())

    monkeypatch.setattr(_referee, "LONGEST_WAIT", 0.005)
    async with staged() as stage:
        await stage.frame(update)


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
            for worker in list(referee.workers):
                worker.held_for = None
                worker.wake()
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
        assert not under_way

    monkeypatch.setattr(_platform, "has_gil", lambda: False)
    passer = Passer()
    async with staged() as stage:
        await stage.frame(update)


@pytest.mark.parametrize("fps", [60, None])
async def test_busy_since_names_the_thread_pools_that_ran_calls(fps):
    async def find_pools():
        return current_owner().dispatcher.locals[EnginePools]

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
