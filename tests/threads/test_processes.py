"""Pools with `processes=True`. A process takes long to start, so these run on one loop."""

import asyncio
import copyreg
import itertools
import multiprocessing
import operator
import os
import pickle
import re
import signal
import socket
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest

import kerosene_async as ka
from kerosene_async import Priority, testing
from kerosene_async._threads import _worker_processes
from tests.support import WINDOWS, errors, until
from tests.threads import in_worker
from tests.threads.in_worker import hold, holders, is_alive
from tests.threads.support import Host, hosted

pytestmark = pytest.mark.one_loop
WITH_AND_WITHOUT = pytest.mark.parametrize("workers", [1, 0])


@pytest.fixture(autouse=True)
def no_process_left():
    yield
    assert not multiprocessing.active_children()


@pytest.fixture(autouse=True)
def exceptions_pickle_as_usual(monkeypatch):
    """Importing Dask, as other tests do, changes that for the whole process."""
    for kind in [kind for kind in copyreg.dispatch_table if issubclass(kind, BaseException)]:
        monkeypatch.delitem(copyreg.dispatch_table, kind)


async def occupy(pool, folder, workers=1):
    calls = [pool.submit(hold, folder) for _ in range(workers)]
    await until(lambda: len(holders(folder)) == workers)
    return calls


async def test_calls_and_maps_run_in_as_many_processes_as_asked(tmp_path):
    async with hosted() as ctx:
        pool = ctx.pool("p", 2, processes=True)
        assert not multiprocessing.active_children()
        calls = await occupy(pool, tmp_path, 2)
        (tmp_path / "go").touch()
        pids = set(await asyncio.gather(*calls, *[pool.submit(os.getpid) for _ in range(50)]))
        assert len(pids - {os.getpid()}) == len(pids) == 2
        assert await pool.map(str, range(50_000)) == [str(n) for n in range(50_000)]
        assert await pool.run(bytes.upper, b"a" * 5_000_000) == b"A" * 5_000_000
        assert await pool.run(ka.give_way) is None


@pytest.mark.skipif(not WINDOWS, reason="only Windows has priority classes")
async def test_a_worker_is_below_normal_and_the_game_keeps_its_class():
    from tests import windows

    before = windows.priority()
    async with ka.Pool("p", 1, processes=True) as pool:
        assert await pool.run(windows.priority) == windows.BELOW_NORMAL_PRIORITY
    assert windows.priority() == before


async def test_a_program_that_a_finished_call_started_outlives_the_pool():
    async with ka.Pool("p", 1, processes=True) as pool:
        pid = await pool.run(in_worker.start_a_program)
    assert is_alive(pid)
    in_worker.kill(pid)


@pytest.mark.skipif(WINDOWS, reason="Windows has priority classes instead")
async def test_a_worker_has_a_low_priority_and_the_game_keeps_its_own():
    before = os.nice(0)
    async with ka.Pool("p", 1, processes=True) as pool:
        assert await pool.run(os.nice, 0) >= min(before + 10, 19)
    assert os.nice(0) == before


async def test_calls_wait_by_priority_and_a_cancelled_one_never_starts(tmp_path):
    order = []
    async with ka.Pool("p", 1, processes=True) as pool:
        await occupy(pool, tmp_path)
        for each in reversed(Priority):
            call = pool.submit(operator.index, each, priority=each)
            call.add_done_callback(lambda call: order.append(call.result()))
        pool.submit(os.mkdir, tmp_path / "cancelled").cancel()
        (tmp_path / "go").touch()
        await until(lambda: len(order) == 3)
    assert order == list(Priority)
    assert not (tmp_path / "cancelled").exists()


@WITH_AND_WITHOUT
async def test_an_exception_arrives_with_its_traceback_and_costs_no_worker(workers):
    async with ka.Pool("p", workers, processes=True) as pool:
        pid = await pool.run(os.getpid)
        with pytest.raises(ValueError, match="on purpose") as caught:
            await pool.run(in_worker.fail)
        assert "in_worker.py" in str(caught.value.__cause__)
        call = pool.submit(sys.exit, 4)
        await asyncio.wait([call])
        assert call.exception().code == 4
        with pytest.raises(RuntimeError, match="StopIteration"):
            await pool.run(next, iter(()))
        assert await pool.run(os.getpid) == pid


@WITH_AND_WITHOUT
async def test_what_will_not_pickle_is_named_and_costs_no_worker(workers):
    def local():
        pass

    going, coming = pickle.PicklingError, pickle.UnpicklingError
    async with ka.Pool("p", workers, processes=True) as pool:
        pid = await pool.run(os.getpid)
        for call, kind, text in [
            ((local,), going, r"the function .*local.*top level of a module"),
            ((max, 1, threading.Lock()), going, "argument 2 of max, of type lock.*plain data"),
            ((id, in_worker.Unloadable()), coming, "cannot load a call.*on purpose.*can be imported"),
            ((in_worker.make_lock,), going, "the result of make_lock, of type lock.*plain data"),
            ((in_worker.Unloadable,), coming, "the result of Unloadable cannot be rebuilt.*on purpose"),
            ((in_worker.raise_with_lock,), going, "raise_with_lock raised ValueError.*with a lock"),
            ((in_worker.raise_needs_two,), coming, "raised NeedsTwo: this and that.*its own `args`"),
        ]:
            with pytest.raises(kind, match=text):
                await pool.run(*call)
        for fn, item, text in [
            (lambda item: item, 1, r"the function map\(.*lambda"),
            (id, threading.Lock(), r"an item of map\(id\).*lock"),
            (in_worker.make_lock, 1, r"the result of map\(make_lock\) cannot.*lock"),
        ]:
            with pytest.raises(ExceptionGroup) as caught:
                await pool.map(fn, [item])
            assert caught.group_contains(going, match=text)
        assert await pool.run(os.getpid) == pid


async def test_without_workers_a_call_runs_here_on_copies():
    items = []
    async with hosted(workers=0) as ctx:
        pool = ctx.pool("p", 2, processes=True)
        assert await pool.run(os.getpid) == os.getpid()
        await pool.run(list.append, items, 1)
        assert await pool.map(abs, range(0, -5000, -1)) == list(range(5000))
    assert items == []


@pytest.mark.parametrize("workers", [None, 1])
async def test_on_virtual_time_settle_waits_for_a_call(workers):
    host = Host()
    async with testing.engine(host, workers=workers) as engine:
        job = host.ctx.spawn(host.ctx.pool("p", 1, processes=True).run(os.getpid))
        await engine.settle()
        assert (job.result() == os.getpid()) == (workers is None)


async def test_a_death_fails_only_the_call_that_it_hit(tmp_path):
    async with ka.Pool("p", 2, processes=True) as pool:
        calls = await occupy(pool, tmp_path, 2)
        queued = [pool.submit(abs, -n) for n in range(5)]
        victim, other = holders(tmp_path)
        in_worker.kill(victim)
        (hit,), (spared,) = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        cause = "Windows, with status 0xC0000005," if WINDOWS else "SIGKILL"
        with pytest.raises(BrokenProcessPool, match=f"pool 'p' was killed by {cause} during hold"):
            await hit
        assert await asyncio.gather(*queued) == list(range(5))  # on the replacement
        (tmp_path / "go").touch()
        assert await spared == other


async def test_a_death_between_calls_fails_none():
    async with ka.Pool("p", 1, processes=True) as pool:
        first = await pool.run(os.getpid)
        in_worker.kill(first)
        await until(lambda: not is_alive(first))
        assert await pool.run(os.getpid) != first


async def test_a_death_fails_a_map_and_not_its_pool():
    async with ka.Pool("p", 1, processes=True) as pool:
        with pytest.raises(ExceptionGroup) as caught:
            await pool.map(in_worker.exit_at_three, range(4))
        assert caught.group_contains(BrokenProcessPool, match=r"exited with code 3 during map\(exit_at_three")
        assert await pool.map(abs, [-1]) == [1]


async def test_a_process_that_cannot_start_fails_its_call_and_the_next_tries_again(monkeypatch):
    def refuse(process):
        raise OSError("no room for a process")

    async with ka.Pool("p", 1, processes=True) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(_worker_processes._SPAWN.Process, "start", refuse)
            with pytest.raises(BrokenProcessPool, match=r"could not start.*no room.*fewer workers"):
                await pool.run(abs, -1)
        assert await pool.run(abs, -1) == 1


async def test_a_stop_waits_for_a_running_call_and_runs_a_queued_one(tmp_path):
    async with hosted() as ctx:
        pool = ctx.pool("p", 1, processes=True)
        (running,) = await occupy(pool, tmp_path)
        queued = pool.submit(os.getpid)
        ctx.service("go", asyncio.Event().wait()).add_done_callback(lambda _: (tmp_path / "go").touch())
    assert [running.result()] == [queued.result()] == holders(tmp_path)


@pytest.mark.parametrize("processes", [True, False])
@WITH_AND_WITHOUT
async def test_an_engine_stops_quietly_in_the_middle_of_a_map(workers, processes, caplog):
    async with hosted(workers=workers, grace=0) as ctx:
        pool = ctx.pool("p", processes=processes)
        mapping = ctx.spawn(pool.map(abs, itertools.count()))
        await until(lambda: pool.stats().completed > 2)
    assert mapping.cancelled()
    assert not caplog.records


@pytest.mark.parametrize("fn", [hold, in_worker.hold_in_a_program])
async def test_a_call_that_outlasts_the_stop_is_killed_with_what_it_started(fn, tmp_path, caplog):
    async with hosted(stop_timeout=0.05) as ctx:
        call = ctx.pool("p", 1, processes=True).submit(fn, tmp_path)
        await until(lambda: holders(tmp_path))
    assert not multiprocessing.active_children()
    await until(lambda: not is_alive(*holders(tmp_path)))
    with pytest.raises(ka.ClosedError, match=r"killed the worker process of hold.*0\.05 s"):
        await call
    assert ["killed the worker" in str(each.exc_info[1]) for each in errors(caplog)] == [True]


@pytest.mark.leaves_threads
async def test_a_worker_that_starts_as_the_pool_kills_is_not_missed(tmp_path, monkeypatch):
    """The kill comes after the thread has begun to start its process, and before it has listed it."""

    def start_late(worker):
        starting.set()
        assert killed.wait(50)
        start(worker)

    def kill_and_tell(processes, timeout):
        kill(processes, timeout)
        killed.set()

    starting, killed = threading.Event(), threading.Event()
    start, kill = _worker_processes._Worker.__init__, _worker_processes.WorkerProcesses.kill
    monkeypatch.setattr(_worker_processes._Worker, "__init__", start_late)
    monkeypatch.setattr(_worker_processes.WorkerProcesses, "kill", kill_and_tell)
    async with hosted(grace=0, stop_timeout=0) as ctx:
        call = ctx.pool("p", 1, processes=True).submit(hold, tmp_path)
        await until(starting.is_set)
    assert isinstance(call.exception(), ka.ClosedError)
    await until(lambda: not multiprocessing.active_children())


def test_bad_options_are_refused_with_the_way_out():
    with pytest.raises(TypeError, match="`workers` gives their number"):
        ka.Pool("p", processes=4)
    with ThreadPoolExecutor(1) as executor, pytest.raises(ValueError, match="leave one out"):
        ka.Pool("p", processes=True, executor=executor)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
async def test_a_worker_outlasts_a_request_to_stop_and_the_programs_that_it_starts_do_not(name, tmp_path):
    number = signal.Signals[name]
    usual = signal.signal(number, signal.SIG_DFL)  # under nohup, the programs would ignore it too
    try:
        async with ka.Pool("p", 1, processes=True) as pool:
            call = pool.submit(in_worker.hold, tmp_path)
            await until(lambda: in_worker.holders(tmp_path))
            [worker] = in_worker.holders(tmp_path)
            os.kill(worker, number)
            (tmp_path / "go").touch()
            assert await call == worker
            assert await pool.run(in_worker.signal_a_program, number) == -number
    finally:
        signal.signal(number, usual)


@WITH_AND_WITHOUT
async def test_buffers_of_any_size_make_the_round_trip(workers):
    async with ka.Pool("p", workers, processes=True) as pool:
        for size in (0, 1, 2**14, 2**16, 2**18, 2**18 + 1, 3_000_001):
            data = os.urandom(size)
            sent = (data, {"inside": bytearray(data)}, data.hex(), list(data[:100_000]))
            back = await pool.run(in_worker.echo, *sent)
            assert back == sent
            assert (type(back[0]), type(back[1]["inside"])) == (bytes, bytearray)


@WITH_AND_WITHOUT
async def test_an_array_arrives_as_a_copy_that_is_writable_if_it_was(workers):
    numpy = pytest.importorskip("numpy")
    grid = numpy.arange(600_000.0).reshape(1000, 600)
    frozen = numpy.frombuffer(grid.tobytes())
    sent = (grid, grid.T, grid[::2, ::3], grid[:1], grid[:0], frozen)
    async with ka.Pool("p", workers, processes=True) as pool:
        for old, new in zip(sent, await pool.run(in_worker.echo, *sent), strict=True):
            assert numpy.array_equal(old, new)
            assert not numpy.shares_memory(old, new)
            assert (new.flags.writeable, new.flags.aligned) == (old.flags.writeable, True)


@pytest.mark.parametrize("kind", ["bytes", "bytearray", "array"])
async def test_the_game_makes_no_extra_copy_of_a_large_argument_or_result(kind):
    """A copy is what would hold the GIL."""
    make = pytest.importorskip("numpy").ones if kind == "array" else {"bytes": bytes}.get(kind, bytearray)
    data = make(8_000_000)
    async with ka.Pool("p", 1, processes=True) as pool:
        await pool.run(in_worker.echo, make(1))
        tracemalloc.start()
        try:
            await pool.run(in_worker.echo, data)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert 1 <= peak / memoryview(data).nbytes < 1.4


async def test_a_large_message_that_cannot_be_rebuilt_costs_no_worker():
    async with ka.Pool("p", 1, processes=True) as pool:
        pid = await pool.run(os.getpid)
        with pytest.raises(pickle.UnpicklingError, match=r"cannot load a call.*on purpose"):
            await pool.run(in_worker.echo, *in_worker.before_much_data(in_worker.Unloadable))
        with pytest.raises(pickle.UnpicklingError, match=r"cannot be rebuilt.*on purpose"):
            await pool.run(in_worker.before_much_data, in_worker.Unloadable)
        assert await pool.run(os.getpid) == pid


async def test_a_death_in_the_middle_of_a_result_fails_only_its_call():
    async with ka.Pool("p", 1, processes=True) as pool:
        with pytest.raises(BrokenProcessPool, match="during before_much_data"):
            await pool.run(in_worker.before_much_data, in_worker.Fatal)
        assert await pool.run(abs, -1) == 1


async def test_a_default_timeout_for_sockets_does_not_reach_the_connection():
    socket.setdefaulttimeout(1e-6)
    try:
        async with ka.Pool("p", 1, processes=True) as pool:
            for _ in range(2):
                assert len(await pool.run(bytes, 5_000_000)) == 5_000_000
    finally:
        socket.setdefaulttimeout(None)


@pytest.mark.parametrize("fn", [hold, in_worker.hold_in_a_program])
@pytest.mark.parametrize("as_map", [False, True])
async def test_a_cancelled_call_that_runs_on_is_killed_with_what_it_started(fn, as_map, tmp_path, caplog):
    async with ka.Pool("p", 1, processes=True, stop_timeout=0.01) as pool:
        call = asyncio.ensure_future(pool.map(fn, [tmp_path] * 3) if as_map else pool.run(fn, tmp_path))
        await until(lambda: holders(tmp_path))
        call.cancel()
        assert await pool.run(abs, -1) == 1
        await until(lambda: not is_alive(*holders(tmp_path)))
    (record,) = caplog.records
    assert re.search(
        r"'p' killed the worker process of .*hold.* 0\.01 s after it was cancelled", record.message
    )


async def test_a_map_that_fails_frees_the_workers_of_its_other_batches(tmp_path):
    async with ka.Pool("p", 2, processes=True, stop_timeout=0) as pool:
        (tmp_path / "a").mkdir()
        (tmp_path / "b").mkdir()
        mapping = asyncio.ensure_future(pool.map(hold, [tmp_path / "a", tmp_path / "b"]))
        await until(lambda: holders(tmp_path / "a") and holders(tmp_path / "b"))
        in_worker.kill(*holders(tmp_path / "a"))
        with pytest.raises(ExceptionGroup):
            await mapping
        await until(lambda: not pool.stats().running)
        assert not is_alive(*holders(tmp_path / "b"))


async def test_a_cancelled_call_that_ends_in_time_keeps_its_worker(tmp_path, caplog):
    async with ka.Pool("p", 1, processes=True, stop_timeout=3600) as pool:
        (call,) = await occupy(pool, tmp_path)
        call.cancel()
        (tmp_path / "go").touch()
        assert [await pool.run(os.getpid)] == holders(tmp_path)
    assert not caplog.records


async def test_a_kill_that_comes_after_its_call_spares_the_next(tmp_path, monkeypatch, caplog):
    def kill_late(processes, call_id):
        (tmp_path / "go").touch()
        while not holders(second):  # this blocks the loop, which so has not heard of the first call's end
            time.sleep(0.001)
        kills.append(kill_call(processes, call_id))

    kills, kill_call = [], _worker_processes.WorkerProcesses.kill_call
    monkeypatch.setattr(_worker_processes.WorkerProcesses, "kill_call", kill_late)
    (second := tmp_path / "second").mkdir()
    async with ka.Pool("p", 1, processes=True, stop_timeout=0) as pool:
        (call,) = await occupy(pool, tmp_path)
        following = pool.submit(hold, second)
        call.cancel()
        await until(lambda: kills)
        (second / "go").touch()
        assert ([await following], kills) == (holders(tmp_path), [False])


async def test_a_kill_that_comes_as_its_call_answers_spares_the_next(tmp_path, monkeypatch):
    def receive_and_wait(worker):
        reply = receive(worker)
        if reply[-1] == "1":
            answered.set()
            assert killed.wait(50)
        return reply

    answered, killed, receive = threading.Event(), threading.Event(), _worker_processes._Worker.receive
    monkeypatch.setattr(_worker_processes._Worker, "receive", receive_and_wait)
    # The process outlives this kill, as it may outlive a real one for a moment.
    monkeypatch.setattr(_worker_processes._Worker, "kill", lambda worker: killed.set())
    async with ka.Pool("p", 1, processes=True, stop_timeout=0) as pool:
        first = await pool.run(os.getpid)
        call, following = pool.submit(str, 1), pool.submit(os.getpid)
        await until(answered.is_set)
        call.cancel()
        assert await following != first


async def test_a_call_that_is_cancelled_while_its_worker_starts_is_skipped(tmp_path, caplog):
    options = {"initializer": hold, "initargs": (tmp_path,), "stop_timeout": 0}
    async with ka.Pool("p", 1, processes=True, **options) as pool:
        call = pool.submit(os.mkdir, tmp_path / "cancelled")
        await until(lambda: holders(tmp_path))
        call.cancel()
        (tmp_path / "go").touch()
        assert [await pool.run(os.getpid)] == holders(tmp_path)
    assert not (tmp_path / "cancelled").exists()
    assert not caplog.records


async def test_a_worker_can_have_a_process_pool():
    async with ka.Pool("p", 1, processes=True) as pool:
        inner, outer = await pool.run(in_worker.use_a_pool)
    assert len({inner, outer, os.getpid()}) == 3
