"""Threads that never call give_way(). Time limits are lifted, so a wrong park hangs the test."""

import asyncio
import contextlib
import importlib
import logging
import queue
import sys
import threading
import time
import types

import pytest

import kerosene_async as ka
from kerosene_async import Priority, _platform
from kerosene_async._gate import LoopThread, Worker, _referee, _trap, _watched, can_trap, referee
from tests.support import FakeTimer, until
from tests.threads.support import Stage, compute_until, lift_time_limits, staged

pytestmark = pytest.mark.skipif(not (_platform.has_gil() and can_trap()), reason="nothing is parked here")
USUAL_LOOK = LoopThread.look


@pytest.fixture(autouse=True)
def endless_parks(monkeypatch):
    with lift_time_limits(monkeypatch):
        yield


class Spinner:
    """Computes in Python, inside `holding`, until it is told to stop."""

    def __init__(self, holding=None):
        self.turns, self.stopped, self.thread = 0, False, None
        self._holding = holding or contextlib.nullcontext()

    def __call__(self, *token):
        with self._holding:
            self.thread = threading.get_ident()
            while not self.stopped:
                self.turns += 1

    def is_parked(self):
        return any(each.ident == self.thread and each.sleeps_on for each in list(referee.workers))

    def stays_parked(self):
        """Compute until it has stood still through a hundred switches, which would have let it run."""
        while True:
            compute_until(self.is_parked)
            turns = self.turns
            for _ in range(100):
                sum(range(3000))
            if self.turns == turns and self.is_parked():
                return True

    def goes_on(self):
        turns = self.turns
        return lambda: self.turns > turns


@contextlib.contextmanager
def spinners(count=1, holding=None):
    all_of_them = [Spinner(holding) for _ in range(count)]
    try:
        yield all_of_them
    finally:
        for each in all_of_them:
            each.stopped = True


WAYS = {
    "pool": lambda ctx, fn: ctx.pool("p", 1).submit(fn),
    "streaming": lambda ctx, fn: ctx.spawn(ctx.streaming.run(fn)),
    "map": lambda ctx, fn: ctx.spawn(ctx.pool("p", 1).map(fn, [0])),
    "to_thread": lambda ctx, fn: ctx.spawn(ka.to_thread(fn)),
    "managed": lambda ctx, fn: ctx.thread("t", fn),
}


@pytest.mark.parametrize("way", WAYS)
async def test_running_code_stands_still_in_a_frame_and_goes_on_after_it(way):
    async def update():
        assert spinner.stays_parked()

    async with staged() as stage:
        with spinners() as [spinner]:
            WAYS[way](stage.ctx, spinner)
            for _ in range(3):
                await until(spinner.goes_on())
                await stage.frame(update)


@pytest.mark.parametrize("way", ["HIGH call", "ticker"])
async def test_what_a_frame_may_need_runs_on_in_it(way):
    class Paced(Stage):
        async def update(self, frame):
            with spinners() as [spinner]:
                if way == "ticker":
                    self.ctx.ticker("t", spinner, hz=1000)
                else:
                    self.ctx.pool("p", 1).submit(spinner, priority=Priority.HIGH)
                for _ in range(100):
                    compute_until(spinner.goes_on())
                    ran.append(spinner.turns)
            self.ctx.engine.stop()

    ran = []
    async with ka.Engine(game=Paced(), workers=1) as engine:
        await engine.wait_stopped()
    assert len(set(ran)) == 100


@pytest.mark.parametrize(
    ("kind", "before_trap", "in_trap", "gil_is_taken", "is_parked"),
    [
        ("computes in Python", 0.001, 0.0, True, True),
        ("mostly waits", 0.00002, 0.0, True, False),
        ("in long calls to C", 0.001, 0.0005, True, False),
        ("in short calls to C", 0.001, 0.0, False, False),
    ],
)
def test_only_a_thread_that_computes_in_python_is_parked(
    kind, before_trap, in_trap, gil_is_taken, is_parked, monkeypatch
):
    class Trap:
        is_set = None

        def set(self, action):
            self.is_set = action
            return True

    now, cpu, parks = FakeTimer(), FakeTimer(), []
    monkeypatch.setattr(_watched._time, "now", now)
    monkeypatch.setattr(_watched._time, "cpu_clock_of_this_thread", lambda: cpu)
    worker = Worker(None, parks.append)
    worker.call = kind
    worker.trap = trap = Trap()
    for _ in range(10):
        now.advance(0.001)
        cpu.advance(before_trap)
        worker.look(now(), gil_is_taken)
        if action := trap.is_set:
            now.advance(in_trap)
            cpu.advance(in_trap)
            trap.is_set = None
            action()
    assert bool(parks) is is_parked


async def test_a_call_gives_way_to_a_higher_job_and_not_to_an_equal_one():
    async def higher():
        return spinner.stays_parked()

    async def equal():
        for _ in range(50):
            compute_until(spinner.goes_on())

    async with ka.Scheduler():
        with spinners() as [spinner]:
            ka.spawn(ka.to_thread(spinner), priority=Priority.LOW)
            await until(spinner.goes_on())
            assert await ka.spawn(higher(), priority=Priority.MEDIUM)
            await ka.spawn(equal(), priority=Priority.LOW)


async def test_a_low_call_gives_way_to_a_medium_one_and_goes_on_after_it():
    async with ka.Pool("p", 2) as pool:
        with spinners() as [low]:
            pool.submit(low, priority=Priority.LOW)
            await until(low.goes_on())
            assert await pool.run(low.stays_parked, priority=Priority.MEDIUM)
            await until(low.goes_on())


async def test_a_running_call_borrows_the_priority_of_its_waiter():
    async def wait(call):
        await call

    async with ka.Scheduler(), ka.Pool("p", 2) as pool:
        with spinners(2) as [low, medium]:
            call = pool.submit(low, priority=Priority.LOW)
            pool.submit(medium, priority=Priority.MEDIUM)
            await until(low.is_parked)
            ka.spawn(wait(call), priority=Priority.HIGH)
            await until(medium.is_parked)
            await until(low.goes_on())


async def test_equals_take_turns_and_a_lower_call_does_not_starve(monkeypatch):
    monkeypatch.setattr(_referee, "LONGEST_WAIT", 0.01)
    async with ka.Pool("p", 4) as pool:
        with spinners(4) as four:
            for each, priority in zip(
                four, [Priority.HIGH] * 2 + [Priority.MEDIUM, Priority.LOW], strict=True
            ):
                pool.submit(each, priority=priority)
            for each in four * 3:
                await until(each.is_parked)
                await until(each.goes_on())


class Holding:
    def __init__(self, acquire, release):
        self.acquire, self.release = acquire, release

    def __enter__(self):
        self.acquire()

    def __exit__(self, *exception):
        self.release()


def locks():
    handler, line, imports = logging.Handler(), queue.Queue(), importlib.import_module("_imp")
    return {
        "own": threading.Lock(),
        "logging": Holding(handler.acquire, handler.release),
        "queue": line.mutex,
        "import": Holding(imports.acquire_lock, imports.release_lock),
    }


@pytest.mark.parametrize("can_read_clocks", [True, False])
@pytest.mark.parametrize("kind", locks())
@pytest.mark.parametrize("where", ["frame", "job", "callback"])
async def test_a_lock_that_a_parked_call_holds_cannot_hang_the_loop(
    where, kind, can_read_clocks, monkeypatch
):
    def take_lock():
        compute_until(low.is_parked)
        low.stopped = True
        monkeypatch.setattr(LoopThread, "look", USUAL_LOOK)
        with lock:
            taken.set_result(True)

    async def take():
        take_lock()

    if not can_read_clocks:
        monkeypatch.setattr(_watched._time, "cpu_clock_of_this_thread", lambda: None)
    lock, taken = locks()[kind], asyncio.get_running_loop().create_future()
    async with staged() as stage:
        with spinners() as [medium], spinners(1, lock) as [low]:
            pool = stage.ctx.pool("p", 2)
            pool.submit(medium)
            await until(medium.goes_on())
            pool.submit(low, priority=Priority.LOW)
            if where == "callback":
                asyncio.get_running_loop().call_soon(take_lock)
            else:
                await until(low.is_parked)
                await (stage.frame(take) if where == "frame" else stage.ctx.spawn(take()))
            assert await taken


async def test_a_lock_that_a_parked_call_holds_cannot_hang_a_higher_call():
    def take_lock():
        low.stays_parked()
        low.stopped = True
        with lock:
            return True

    lock = threading.Lock()
    async with ka.Pool("p", 2) as pool:
        with spinners(1, lock) as [low]:
            pool.submit(low, priority=Priority.LOW)
            await until(low.goes_on())
            assert await pool.run(take_lock, priority=Priority.HIGH)


async def test_while_a_high_call_waits_a_low_holder_runs_beside_a_medium_call():
    lock = threading.Lock()
    async with ka.Pool("p", 3) as pool:
        with spinners() as [medium], spinners(1, lock) as [low]:
            pool.submit(medium)
            pool.submit(low, priority=Priority.LOW)
            await until(low.is_parked)
            low.stopped = True
            assert await pool.run(lock.acquire, priority=Priority.HIGH)


async def test_a_blocked_loop_wakes_the_latest_to_be_parked_and_then_more():
    class Sleeper:
        def __init__(self, changed_at):
            self.changed_at, self.sleeps_on = changed_at, True

        def is_computing(self):
            return True

        def wake(self):
            self.sleeps_on = None

    workers, awake = [Sleeper(number) for number in range(7)], []
    for _ in range(4):
        referee._wake_latest(workers)
        awake.append([each.changed_at for each in workers if not each.sleeps_on])
    assert awake == [[6], [5, 6], [3, 4, 5, 6], list(range(7))]


async def test_a_hosts_wait_passes_for_a_sleep_only_until_it_outlasts_a_frame():
    def wait(began, looks):
        loop.is_still = loop.is_stuck = False
        return [USUAL_LOOK(loop, began + after, closely=True) or loop.is_stuck for after in looks]

    loop = LoopThread(asyncio.get_running_loop())
    loop.is_hosted, loop.cpu, loop.is_blocked = True, lambda: 0.0, lambda: True
    loop.trap = types.SimpleNamespace(place=lambda: (wait.__code__, 2, globals()))
    assert wait(0, [0, 0.001, 0.002]) == [True, False, False]
    assert wait(1, [0, 0.02, 0.04]) == [False, False, True]
    assert wait(2, [0, 0.001, 0.002]) == [True, True, True]
    assert wait(60, [0]) == [False]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_a_trap_that_springs_at_the_recursion_limit_can_still_be_lifted(monkeypatch):
    def overflow(code):
        raise RecursionError

    trap, tool = _trap.Trap(), _trap._claim_tool()
    trap._code = overflow.__code__
    sys.monitoring.set_local_events(tool, overflow.__code__, sys.monitoring.events.LINE)
    with monkeypatch.context() as patch:
        patch.setattr(_trap, "_is_trapped", overflow)
        trap._spring(int)
    _trap.remove_all_traps()
    assert sys.monitoring.get_local_events(tool, overflow.__code__) == 0


async def test_in_a_stop_a_low_call_runs_beside_a_higher_one():
    def save():
        low()
        medium.stopped = True
        saved.append(True)

    saved = []
    with spinners(2) as [low, medium]:
        async with staged() as stage:
            pool = stage.ctx.pool("p", 2)
            pool.submit(medium)
            pool.submit(save, priority=Priority.LOW)
            await until(low.is_parked)
            stage.ctx.engine.stop()
            low.stopped = True
    assert saved


def test_a_hosts_own_code_counts_as_a_frame_and_cannot_hang_on_a_lock(monkeypatch):
    stage, lock = Stage(), threading.Lock()
    stage.script = lambda: asyncio.sleep(0)
    with ka.Engine(game=stage, workers=1).hosted() as host, spinners(1, lock) as [spinner]:
        stage.ctx.pool("p", 1).submit(spinner)
        compute_until(spinner.goes_on())
        host.tick()
        assert spinner.stays_parked()
        spinner.stopped = True
        monkeypatch.setattr(LoopThread, "look", USUAL_LOOK)
        assert lock.acquire(timeout=50)


def test_the_frames_of_an_engine_on_another_thread_park_this_ones_calls():
    async def other():
        async def update():
            seen.append(spinner.stays_parked())

        async with staged() as stage:
            await stage.frame(update)

    async def main():
        async with staged() as stage:
            stage.ctx.pool("p", 1).submit(spinner)
            await until(spinner.goes_on())
            await asyncio.to_thread(asyncio.run, other())
            await until(spinner.goes_on())
            spinner.stopped = True

    seen, spinner = [], Spinner()
    asyncio.run(main())
    assert seen == [True]


async def test_a_call_that_runs_an_engine_of_its_own_is_not_parked_for_its_frames():
    async def inner():
        async def update():
            until = time.thread_time() + 0.05
            compute_until(lambda: time.thread_time() > until)

        async with staged() as stage:
            await stage.frame(update)
        return True

    async with ka.Pool("p", 1) as pool:
        assert await pool.run(asyncio.run, inner(), priority=Priority.LOW)


async def test_a_thread_never_stops_between_two_plain_assignments():
    class Pair:
        left = right = 0

    def count():
        number = 0
        while not stopped:
            number += 1
            pair.left = number
            pair.right = number

    async def update():
        stage.compute_until_held()
        torn.append(pair.left != pair.right)

    pair, stopped, torn = Pair(), [], []
    async with staged() as stage:
        stage.ctx.pool("p", 1).submit(count)
        for _ in range(100):
            await until(lambda seen=pair.left: pair.left > seen)
            await stage.frame(update)
        stopped.append(True)
    assert torn == [False] * 100


async def test_a_call_that_keeps_leaving_by_exceptions_is_parked():
    def parse():
        while not stopped:
            with contextlib.suppress(ValueError):
                (lambda: int("9" * 3000 + "x"))()
            tries.append(None)

    async def update():
        stage.compute_until_held()

    stopped, tries = [], []
    async with staged() as stage:
        call = stage.ctx.pool("p", 1).submit(parse)
        for _ in range(10):
            await until(lambda seen=len(tries): len(tries) > seen)  # noqa: B008
            await stage.frame(update)
        stopped.append(True)
        assert await call is None


async def test_nothing_of_the_gate_is_left_once_the_workers_have_gone():
    usual, tracer = sys.getswitchinterval(), sys.gettrace()
    async with ka.Pool("p", 2) as pool:
        with spinners(2) as two:
            for each in two:
                pool.submit(each)
            await until(two[0].is_parked)
    assert sys.getswitchinterval() == pytest.approx(usual, abs=3e-6)
    assert sys.gettrace() is tracer
    if sys.version_info >= (3, 12):
        assert "kerosene_async" not in map(sys.monitoring.get_tool, range(6))


async def test_where_no_trap_can_be_set_calls_run_on_and_the_statistics_say_so(monkeypatch):
    async def update():
        for _ in range(50):
            compute_until(spinner.goes_on())

    async with ka.Pool("p", 1) as pool, ka.Pool("q", 0) as inline:
        assert (pool.stats().gives_way, inline.stats().gives_way) == (True, False)
    monkeypatch.setattr(_trap, "_UNCLAIMED_TOOLS", ())
    monkeypatch.setitem(sys.modules, "kerosene_async._gate._tracing", None)
    async with staged() as stage:
        with spinners() as [spinner]:
            pool = stage.ctx.pool("p", 1)
            pool.submit(spinner)
            await until(spinner.goes_on())
            await stage.frame(update)
            assert not pool.stats().gives_way
