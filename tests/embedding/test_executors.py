"""Pool(executor=...) over real worker processes: a ProcessPoolExecutor, and a Dask cluster on loopback."""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest

import kerosene_async as ka
from tests.embedding import remote
from tests.support import errors, until

pytestmark = pytest.mark.slow

HIGH, MEDIUM, LOW = ka.Priority


def process_pool(workers):
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))


@contextlib.contextmanager
def dask_client(workers, threads=1, **scheduler_settings):
    distributed = pytest.importorskip("distributed")
    import dask

    with (
        dask.config.set({f"distributed.scheduler.{key}": value for key, value in scheduler_settings.items()}),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Counting(Executor):
    def __init__(self, inner):
        self.inner = inner
        self.futures = []

    def submit(self, fn, /, *args):
        self.futures.append(future := self.inner.submit(fn, *args))
        return future


@pytest.fixture(scope="module", params=["processes", "dask"])
def three_at_once(request):
    """An executor with more room than the pools below are allowed to use."""
    if request.param == "processes":
        with process_pool(3) as executor:
            yield executor
    else:
        with dask_client(1, threads=3) as client:
            yield client.get_executor(pure=False)


@pytest.fixture(params=["threads", "no threads"])
def either_mode(request, monkeypatch):
    if request.param == "no threads":
        monkeypatch.setenv("KEROSENE_THREADS", "0")


@pytest.fixture
def executor(three_at_once, either_mode):
    return Counting(three_at_once)


@pytest.fixture
def gate(tmp_path):
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


async def occupy(pool, gate, name="held", **options):
    """Return the future of a call that is now running, and that ends once the gate is there."""
    started = gate.with_name(name)
    call = pool.submit(remote.hold, started, gate, **options)
    await until(started.exists)
    return call


async def test_calls_run_in_another_process_and_each_one_runs(executor):
    async with ka.Pool("far", 2, executor=executor) as pool:
        assert await pool.run(os.getpid) != os.getpid()
        assert len(set(await asyncio.gather(*(pool.run(remote.unique) for _ in range(4))))) == 4
    assert executor.inner.submit(abs, -1).result() == 1  # it is still its owner's to shut down


async def test_waiting_calls_go_highest_priority_first_then_in_order(executor, gate, tmp_path):
    log = tmp_path / "log"
    async with ka.Pool("far", 1, executor=executor) as pool:
        await occupy(pool, gate)
        for turn in "12":
            for priority in (LOW, MEDIUM, HIGH):
                pool.submit(remote.append, log, priority.name + turn, priority=priority)
        gate.touch()
    assert log.read_text().split() == ["HIGH1", "HIGH2", "MEDIUM1", "MEDIUM2", "LOW1", "LOW2"]


async def test_the_executor_is_given_no_more_than_workers_calls_even_if_callers_cancel(executor, gate):
    async with ka.Pool("far", 2, executor=executor) as pool:
        running = [await occupy(pool, gate, name) for name in ("first", "second")]
        dropped, kept = pool.submit(abs, -1), pool.submit(abs, -2)
        for call in (*running, dropped):
            call.cancel()
        await asyncio.wrap_future(executor.inner.submit(abs, 0))  # there was room, and time to use it
        assert len(executor.futures) == 2
        gate.touch()
        assert await kept == 2
    assert len(executor.futures) == 3


async def test_a_full_queue_refuses_submit_and_makes_run_wait(executor, gate):
    async with ka.Pool("far", 1, executor=executor, max_queued=2) as pool:
        await occupy(pool, gate)
        queued = [pool.submit(abs, -1), pool.submit(abs, -2)]
        with pytest.raises(ka.QueueFullError, match="'far' has 2 calls"):
            pool.submit(abs, -3)
        patient = asyncio.create_task(pool.run(abs, -4))
        await until(lambda: pool.stats().waiting == 1)
        gate.touch()
        assert await asyncio.gather(*queued, patient) == [1, 2, 4]


async def test_a_counter_counts_calls_and_carries_their_failures(executor, gate):
    counter = ka.Counter()
    async with ka.Pool("far", 1, executor=executor) as pool:
        await occupy(pool, gate, counter=counter)
        pool.submit(remote.fail, "no such mesh", counter=counter)
        last = pool.submit(abs, -1, counter=counter)
        assert counter.value == 3
        gate.touch()
        with pytest.RaisesGroup(pytest.RaisesExc(KeyError, match="no such mesh")):
            await counter.wait()
        assert (counter.value, last.result()) == (0, 1)


async def test_what_cannot_be_pickled_fails_only_its_call(executor):
    async with ka.Pool("far", 1, executor=executor) as pool:
        with pytest.raises(TypeError, match=r"pickle|serialize"):
            await pool.run(id, threading.Lock())
        assert await pool.run(abs, -1) == 1


async def test_a_modules_pool_runs_its_queued_calls_after_the_running_one(executor, gate):
    @ka.module
    async def bakery(ctx):
        yield ctx.pool("far", 1, executor=executor)

    async with ka.Engine([bakery], stop_timeout=30) as engine:
        pool = engine.get("bakery")
        running, queued = await occupy(pool, gate), pool.submit(abs, 0)
        engine.stop()
        gate.touch()
    assert running.result() != os.getpid()
    assert (queued.result(), len(executor.futures)) == (0, 2)


async def test_a_killed_process_fails_the_running_the_queued_and_later_calls(either_mode, gate, caplog):
    counter = ka.Counter()
    with process_pool(1) as executor:
        async with ka.Pool("far", 1, executor=executor) as pool:
            await occupy(pool, gate, counter=counter)
            pool.submit(abs, 0, counter=counter)
            os.kill(int(gate.with_name("held").read_text()), signal.SIGTERM)
            with pytest.RaisesGroup(BrokenProcessPool, BrokenProcessPool):
                await counter.wait()
            with pytest.raises(BrokenProcessPool):
                await pool.run(abs, 0)
    assert not errors(caplog)


async def test_a_process_that_exits_in_a_call_fails_that_call(either_mode):
    with process_pool(1) as executor:
        async with ka.Pool("far", 1, executor=executor) as pool:
            with pytest.raises(BrokenProcessPool):
                await pool.run(remote.die)


# Each of these starts a cluster, and what it shows does not depend on the loop.


def test_dask_runs_a_killed_workers_call_again(gate):
    async def main(executor):
        async with ka.Pool("far", 1, executor=executor) as pool:
            call = await occupy(pool, gate)
            killed = int(gate.with_name("held").read_text())
            os.kill(killed, getattr(signal, "SIGKILL", signal.SIGTERM))  # on Windows, that kills
            gate.touch()
            assert await call != killed

    with dask_client(1) as client:
        asyncio.run(main(client.get_executor(pure=False)))


def test_a_call_that_kills_dask_workers_fails_and_the_next_one_runs():
    async def main(executor):
        from distributed import KilledWorker

        async with ka.Pool("far", 1, executor=executor) as pool:
            deadly, harmless = pool.submit(remote.die), pool.submit(abs, -1)
            with pytest.raises(KilledWorker):
                await deadly
            assert await harmless == 1

    # No retry: it would kill a worker that has only just started, and Dask 2025.1 then hangs on closing.
    with dask_client(1, allowed_failures=0) as client:
        asyncio.run(main(client.get_executor(pure=False)))


def test_with_no_workers_timeout_losing_the_last_dask_worker_is_an_error(gate):
    async def main(client):
        async with ka.Pool("far", 1, executor=client.get_executor(pure=False)) as pool:
            call = await occupy(pool, gate)
            client.cluster.scale(0)
            with pytest.raises(Exception, match=r"(?i)no ?workers|without any .*workers"):
                await call

    with dask_client(1, no_workers_timeout="200ms") as client:
        asyncio.run(main(client))


@pytest.mark.leaves_threads
def test_a_call_that_dask_has_no_worker_for_holds_up_neither_its_caller_nor_the_pool(caplog):
    async def main(executor):
        with pytest.raises(TimeoutError):
            async with ka.Pool("far", 1, executor=executor, stop_timeout=0.1) as pool:
                waiting = asyncio.ensure_future(asyncio.wait_for(pool.run(abs, 0), 0.1))
                await until(lambda: executor.futures)
                queued = pool.submit(abs, 0)
                await waiting
        with pytest.raises(ka.ClosedError):
            await queued

    with dask_client(0) as client:
        asyncio.run(main(Counting(client.get_executor(pure=False))))
        assert any("far" in record.getMessage() for record in errors(caplog))


def test_closing_the_cluster_is_an_error_for_its_calls(either_mode):
    async def main(client):
        executor = Counting(client.get_executor(pure=False))
        async with ka.Pool("far", 1, executor=executor) as pool:
            call = pool.submit(abs, 0)
            await until(lambda: executor.futures)
            await asyncio.to_thread(client.shutdown)
            with pytest.raises(ka.ClosedError, match="'far'"):
                await call
            with pytest.raises(Exception, match=r"(?i)closed"):
                await pool.run(abs, 0)

    with dask_client(0) as client:
        asyncio.run(main(client))


def test_equal_calls_all_run_on_dasks_default_executor(either_mode):
    async def main(executor):
        async with ka.Pool("far", 4, executor=executor) as pool:
            return await asyncio.gather(*(pool.run(remote.unique) for _ in range(4)))

    with dask_client(1, threads=4) as client:
        kept = client.submit(remote.unique)  # Dask would answer every equal call with this one's result
        assert len({kept.result(), *asyncio.run(main(client.get_executor()))}) == 5
