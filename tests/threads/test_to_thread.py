"""ka.to_thread, and asyncio.to_thread on a loop of the engine's own."""

import asyncio
import contextvars
import gc
import threading
import time

import anyio
import pytest

import kerosene_async as ka
from kerosene_async import Priority
from kerosene_async._threads import _to_thread
from tests.support import until
from tests.threads.support import Gate, coroutine_function, fail, hosted

USER = contextvars.ContextVar("user")


def thread_name():
    return threading.current_thread().name


async def test_it_returns_raises_and_carries_the_context():
    USER.set("ann")
    async with ka.Scheduler():
        assert await ka.to_thread(USER.get) == "ann"
        assert (await ka.to_thread(thread_name)).startswith("kerosene-to_thread-")
        with pytest.raises(ValueError, match="on purpose"):
            await ka.to_thread(fail)


@pytest.mark.parametrize("has_scheduler", [True, False])
async def test_misuse_is_named(has_scheduler):
    async with ka.Scheduler() if has_scheduler else asyncio.TaskGroup():
        with pytest.raises(TypeError, match="async def"):
            await ka.to_thread(coroutine_function)
        with pytest.raises(TypeError, match="priority must be"):
            await ka.to_thread(abs, 1, priority="high")
        assert await ka.to_thread(abs, -1, priority=Priority.LOW) == 1


@pytest.mark.parametrize("way", ["to_thread", "Pool", "ctx.pool"])
async def test_five_calls_block_at_once_on_any_machine(way):
    barrier = threading.Barrier(5, timeout=50)
    async with hosted(workers=None) as ctx, ka.Pool("io") as pool:
        run = {"to_thread": ka.to_thread, "Pool": pool.run, "ctx.pool": ctx.pool("io").run}[way]
        assert sorted(await asyncio.gather(*(run(barrier.wait) for _ in range(5)))) == [0, 1, 2, 3, 4]


async def test_queued_calls_start_by_priority(monkeypatch):
    monkeypatch.setattr(_to_thread, "threads_for_blocking", lambda: 1)
    gate, order = Gate(), []
    async with ka.Scheduler():
        ka.spawn(ka.to_thread(gate))
        await until(lambda: gate.entered)
        for priority in reversed(Priority):
            job = ka.spawn(ka.to_thread(order.append, priority), priority=priority)
            await until(lambda job=job: job.get_coro().cr_suspended)
        gate.open()
    assert order == list(Priority)


async def test_a_scheduler_that_closes_finishes_the_call_of_a_plain_task():
    gate = Gate()
    async with ka.Scheduler():
        task = asyncio.create_task(ka.to_thread(gate, "saved"))
        await until(lambda: gate.entered)
        asyncio.get_running_loop().call_later(0.01, gate.open)
    assert await task == "saved"


@pytest.mark.leaves_threads
async def test_a_stuck_call_cannot_hang_the_close(caplog):
    gate = Gate()
    with anyio.CancelScope() as scope:
        async with ka.Scheduler(stop_timeout=0.01):
            ka.spawn(ka.to_thread(gate))
            await until(lambda: gate.entered)
            scope.cancel()
            await asyncio.sleep(50)
    gate.open()
    assert "left behind" in caplog.text


@pytest.mark.leaves_threads
def test_the_threads_of_a_dropped_scheduler_end():
    async def drop():
        await ka.Scheduler().__aenter__()
        return await ka.to_thread(threading.current_thread)

    async def another():
        async with ka.Scheduler():
            pass

    thread = asyncio.run(drop())
    asyncio.run(another())
    gc.collect()
    thread.join(50)
    assert not thread.is_alive()


async def test_with_no_threads_the_call_is_a_job():
    async with hosted(workers=0):
        assert await ka.to_thread(threading.get_ident) == threading.get_ident()


@pytest.mark.parametrize("to_thread", [ka.to_thread, asyncio.to_thread])
def test_a_running_autosave_ends_before_the_last_save(to_thread):
    class Game(ka.Game):
        async def setup(self, ctx):
            self.engine = ctx.engine
            ctx.spawn(self.autosave())

        async def autosave(self):
            try:
                await to_thread(self.write_old)
            finally:
                asyncio.get_running_loop().call_later(0.02, gate.open)

        def write_old(self):
            self.engine.stop()
            saves.append(gate("old"))

        async def shutdown(self, ctx):
            await to_thread(saves.append, "last")

    gate, saves = Gate(), []
    ka.run(ka.Engine(game=Game(), grace=0))
    assert saves == ["old", "last"]


@pytest.mark.parametrize("workers", [None, 0])
def test_asyncios_own_uses_the_shared_pool_in_a_job_and_always_a_thread(workers):
    class Game(ka.Game):
        async def setup(self, ctx):
            names.append(await ctx.spawn(asyncio.to_thread(lambda *, of: of(), of=thread_name)))
            ctx.engine.stop()

    names = []
    ka.run(ka.Engine(game=Game(), workers=workers))
    assert names[0].startswith("kerosene-to_thread-" if workers is None else "kerosene-asyncio-")


def test_a_hooks_call_of_asyncio_to_thread_ends_before_its_modules_stop():
    events, is_cancelled = [], threading.Event()

    def write():
        game.engine.stop()
        is_cancelled.wait(30)
        time.sleep(0.05)
        events.append("write")

    class Game(ka.Game):
        async def setup(self, ctx):
            self.engine = ctx.engine

        async def update(self, frame):
            try:
                await asyncio.to_thread(write)
            finally:
                is_cancelled.set()

        async def shutdown(self, ctx):
            events.append("shutdown")

    ka.run(ka.Engine(game=(game := Game()), grace=0), watchdog=None)
    assert events == ["write", "shutdown"]
