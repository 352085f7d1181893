"""How a pool opens and closes, and what it does with an executor."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import kerosene_async as ka
from kerosene_async import Priority
from kerosene_async._threads._workers import _KeeperLoop
from tests.support import FAST_LOOP, errors, run_python, turns, until
from tests.threads.support import (
    Gate,
    fail,
    hosted,
    occupy,
)


async def test_an_exception_in_the_block_drops_queued_calls_and_waits_for_running_ones():
    gate = Gate()
    with pytest.raises(KeyError):
        async with ka.Pool("p", 1) as pool:
            (running,) = await occupy(pool, gate)
            queued = pool.submit(gate)
            queued.add_done_callback(lambda _: gate.open())
            raise KeyError
    assert running.result() is None
    with pytest.raises(ka.ClosedError, match="before the call started"):
        queued.result()
    assert len(gate.entered) == 1


async def test_closing_an_async_generator_sees_the_workers_of_its_pool_out():
    async def threads():
        async with ka.Pool("p", 1) as pool:
            yield await pool.run(threading.current_thread)

    generator = threads()
    worker = await anext(generator)
    await generator.aclose()
    assert not worker.is_alive()


async def test_a_cancelled_exit_still_sees_the_workers_out():
    gate = Gate()

    async def use():
        async with pool:
            await occupy(pool, gate)
            queued.append(pool.submit(gate))

    pool, queued = ka.Pool("p", 1), []
    task = asyncio.create_task(use())
    await until(lambda: queued)
    task.cancel()
    await until(queued[0].done)
    assert not task.done()
    gate.open()
    await asyncio.wait([task])
    assert task.cancelled()


@pytest.mark.leaves_threads
async def test_a_stuck_worker_is_logged_with_its_stack_and_left_behind(caplog):
    gate = Gate()
    async with hosted(stop_timeout=0.05) as ctx:
        (call,) = await occupy(ctx.pool("io", 1), gate)
    gate.open()
    (record,) = errors(caplog)
    assert "kerosene-host-io-1" in record.getMessage()
    assert "_opened.wait" in record.getMessage()
    assert isinstance(call.exception(), ka.ClosedError)


async def test_a_pool_whose_threads_cannot_start_fails_its_calls(monkeypatch, caplog):
    start = threading.Thread.start

    def refuse_workers(thread):
        if thread.name != "kerosene-keeper":
            raise RuntimeError("can't start new thread")
        start(thread)

    async with ka.Pool("p", 2) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse_workers)
            with pytest.raises(ka.ClosedError):
                await pool.run(int)
    assert "could not start a worker" in errors(caplog)[0].getMessage()


async def test_no_two_threads_wake_the_keeper_at_once(monkeypatch):
    send, sending, was_alone = _KeeperLoop._write_to_self, threading.Lock(), []

    def slow_send(loop):
        was_alone.append(alone := sending.acquire(blocking=False))
        if alone:
            time.sleep(0.01)  # leaves room for another thread to come in
            sending.release()
        send(loop)

    monkeypatch.setattr(_KeeperLoop, "_write_to_self", slow_send)
    together = threading.Barrier(2)
    async with ka.Pool("p", 2) as pool:
        await asyncio.gather(pool.run(together.wait, 50), pool.run(together.wait, 50))
    assert set(was_alone) == {True}


async def test_a_pool_carries_on_with_the_workers_that_could_start(monkeypatch, caplog):
    start, started, gate = threading.Thread.start, [], Gate()

    def allow_one_worker(thread):
        if len(started) == 2:
            raise RuntimeError("can't start new thread")
        started.append(thread)
        start(thread)

    async with ka.Pool("p", 3) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", allow_one_worker)
            calls = [pool.submit(gate, n) for n in range(3)]
            await until(lambda: len(errors(caplog)) == 2)
        gate.open()
        assert await asyncio.gather(*calls) == [0, 1, 2]


@pytest.mark.parametrize("threads", ["0", "2"])
async def test_an_executor_gets_the_calls_and_stays_open(threads, monkeypatch, caplog):
    monkeypatch.setenv("KEROSENE_THREADS", threads)
    with ThreadPoolExecutor(2, "foreign") as executor:
        async with ka.Pool("p", executor=executor) as pool:
            assert await pool.run(lambda: threading.current_thread().name.startswith("foreign"))
            with pytest.raises(ValueError, match="on purpose"):
                await pool.run(fail)
            with pytest.raises(RuntimeError, match="StopIteration"):
                await pool.run(next, iter(()))
            with pytest.raises(SystemExit):
                await pool.run(sys.exit)
        assert executor.submit(abs, -1).result() == 1
    assert not errors(caplog)


@pytest.mark.parametrize("threads", ["0", "1"])
async def test_a_standard_executor_is_used_to_the_full_by_default(threads, monkeypatch):
    monkeypatch.setenv("KEROSENE_THREADS", threads)
    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as executor:
        async with ka.Pool("p", executor=executor) as pool:
            places = await asyncio.gather(*[pool.submit(together.wait, 50) for _ in range(4)])
    assert sorted(places) == [0, 1, 2, 3]


@pytest.mark.parametrize("threads", ["0", "2"])
async def test_priority_and_the_worker_limit_hold_in_front_of_an_executor(threads, monkeypatch):
    monkeypatch.setenv("KEROSENE_THREADS", threads)
    gate, order = Gate(), []
    with ThreadPoolExecutor(4) as executor:
        async with ka.Pool("p", 1, executor=executor) as pool:
            await occupy(pool, gate)
            for priority in reversed(Priority):
                pool.submit(order.append, priority, priority=priority)
            pool.submit(order.append, "cancelled").cancel()
            await turns()
            gate.open()
    assert order == list(Priority)


@pytest.mark.parametrize("threads", ["0", "2"])
async def test_an_executor_that_shuts_down_fails_the_calls(threads, monkeypatch):
    monkeypatch.setenv("KEROSENE_THREADS", threads)
    gate = Gate()
    with ThreadPoolExecutor(1) as executor:
        async with ka.Pool("p", 2, executor=executor) as pool:
            await occupy(pool, gate)
            call = pool.submit(int)
            await until(executor._work_queue.qsize)
            executor.shutdown(wait=False, cancel_futures=True)
            gate.open()
            with pytest.raises(ka.ClosedError, match="executor of pool 'p' cancelled"):
                await call
            with pytest.raises(RuntimeError, match="after shutdown"):
                await pool.run(int)


async def test_a_call_stuck_in_an_executor_is_left_behind_without_threads_too(caplog):
    gate = Gate()
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(ValueError, match="on purpose"):
            async with ka.Pool("p", 0, executor=executor, stop_timeout=0.05) as pool:
                (call,) = await occupy(pool, gate)
                fail()
        gate.open()
    assert isinstance(call.exception(), ka.ClosedError)
    assert ["behind" in each.getMessage() for each in errors(caplog)] == [True]


async def test_a_pool_works_only_while_it_is_open_and_opens_once():
    pool = ka.Pool("p", 1)
    with pytest.raises(ka.ClosedError, match="not open yet"):
        pool.submit(int)
    async with pool:
        pass
    with pytest.raises(ka.ClosedError, match="is closed"):
        await pool.run(int)
    with pytest.raises(RuntimeError, match="only once"):
        await pool.__aenter__()


@pytest.mark.parametrize("runner", ["asyncio", FAST_LOOP or "uvloop"])
def test_a_worker_that_finishes_after_the_loop_has_closed_is_quiet(runner):
    pytest.importorskip(runner)
    child = run_python(f"""
        import asyncio, contextlib, logging, threading, {runner}, kerosene_async as ka
        logging.getLogger("kerosene_async").addHandler(logging.NullHandler())
        entered, release = threading.Event(), threading.Event()

        async def main():
            with contextlib.suppress(ValueError):
                async with ka.Pool("p", 1, stop_timeout=0.01) as pool:
                    pool.submit(lambda: (entered.set(), release.wait()))
                    entered.wait()
                    raise ValueError

        {runner}.run(main())
        release.set()
        for thread in threading.enumerate():
            if thread.name.startswith("kerosene"):
                thread.join()
    """)
    assert (child.returncode, child.stderr) == (0, "")


@pytest.mark.parametrize("start", ["ka.run(engine)", "asyncio.run(host())"])
def test_a_worker_and_a_thread_that_sleep_for_an_hour_do_not_delay_exit(start):
    child = run_python(f"""
        import asyncio, threading, time, kerosene_async as ka

        @ka.module
        async def sleepy(ctx):
            entered = threading.Event()
            ctx.pool("io", 1).submit(lambda: (entered.set(), time.sleep(3600)))
            ctx.thread("deaf", lambda token: time.sleep(3600))
            entered.wait()
            asyncio.get_running_loop().call_soon(engine.stop)
            yield

        async def host():
            async with engine:
                await engine.wait_stopped()

        engine = ka.Engine([sleepy], workers=1, stop_timeout=0.05)
        {start}
    """)
    assert child.returncode == 0
    assert "kerosene-sleepy-io-1" in child.stderr
    assert "kerosene-sleepy-deaf" in child.stderr
