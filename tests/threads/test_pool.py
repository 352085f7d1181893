import asyncio
import contextvars
import functools
import sys
import sysconfig
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio.to_thread
import pytest

import kerosene_async as ka
from kerosene_async import Priority
from kerosene_async._core._calls import CallQueue
from kerosene_async._threads import LoopWaker
from tests.support import errors, turns, until
from tests.threads.support import (
    Gate,
    Thing,
    coroutine_function,
    fail,
    hosted,
    occupy,
    on_thread,
    until_freed,
)

SIZES = pytest.mark.parametrize("workers", [0, 1, 2, 8])
VARIABLE = contextvars.ContextVar("variable", default=None)


@SIZES
@pytest.mark.every_loop
async def test_every_call_gives_its_own_result(workers):
    async with ka.Pool("p", workers) as pool:
        assert await pool.run(pow, 2, 5) == 32
        assert await pool.run(lambda: (1, 2)) == (1, 2)
        assert await asyncio.gather(*[pool.submit(abs, -n) for n in range(500)]) == list(range(500))
        assert pool.stats().completed == 502


@pytest.mark.parametrize("workers", [1, 2, 8])
async def test_it_uses_as_many_named_anyio_workers_as_asked_and_no_more(workers):
    together = threading.Barrier(workers)

    def work():
        together.wait(50)
        return threading.current_thread()

    async with hosted() as ctx:
        pool = ctx.pool("io", workers)
        threads = set(await asyncio.gather(*[pool.submit(work) for _ in range(workers * 5)]))
    assert {each.name for each in threads} == {f"kerosene-host-io-{n + 1}" for n in range(workers)}
    assert all(type(each).__module__.startswith("anyio") and each.daemon for each in threads)


async def test_a_worker_and_its_thread_local_state_serve_one_pool_and_end_with_it():
    state = threading.local()

    def swap(user):
        before, state.user = getattr(state, "user", None), user
        return before, threading.current_thread()

    await anyio.to_thread.run_sync(swap, "host")
    for name in ("first", "second"):
        async with ka.Pool(name, 1) as pool:
            before, thread = await pool.run(swap, name)
        assert before is None
        assert not thread.is_alive()
    before, _ = await anyio.to_thread.run_sync(swap, "host")
    assert before in ("host", None)


async def test_an_unused_pool_starts_no_thread():
    before = set(threading.enumerate())
    async with ka.Pool("p", 4):
        assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("workers", [0, 1])
async def test_calls_run_by_priority_then_in_order(workers):
    gate, order = Gate(), []
    async with ka.Pool("p", workers) as pool:
        await occupy(pool, gate, workers)
        for n, priority in enumerate([Priority.LOW, None, Priority.HIGH] * 2):
            pool.submit(order.append, n, priority=priority)
        gate.open()
    assert order == [2, 5, 1, 4, 0, 3]


@pytest.mark.parametrize(("share", "place"), [(0.25, 3), (0, 10)])
async def test_a_low_call_gets_the_minimum_share_of_the_turns(share, place):
    gate, order = Gate(), []
    async with ka.Scheduler(minimum_share=share), ka.Pool("p", 1) as pool:
        await occupy(pool, gate)
        for priority in [Priority.LOW] + [Priority.HIGH] * 10:
            pool.submit(order.append, priority, priority=priority)
        gate.open()
    assert order.index(Priority.LOW) == place


async def test_a_call_takes_the_priority_of_the_calling_job():
    gate, order = Gate(), []
    async with ka.Scheduler() as jobs, ka.Pool("p", 1) as pool:
        await occupy(pool, gate)
        for priority in reversed(Priority):
            jobs.spawn(pool.run(order.append, priority), priority=priority)
            await turns()
        gate.open()
    assert order == list(Priority)


@SIZES
@pytest.mark.parametrize("kind", [ValueError, SystemExit, GeneratorExit, KeyboardInterrupt])
async def test_a_failing_call_never_costs_a_worker(workers, kind, caplog):
    def work():
        raise kind

    async with ka.Pool("p", workers) as pool:
        calls = [pool.submit(work) for _ in range(20)]
        await asyncio.wait(calls)
        assert all(type(call.exception()) is kind for call in calls)
        assert await pool.run(abs, -1) == 1
        assert pool.stats().failed == 20
    assert not errors(caplog)


@SIZES
@pytest.mark.parametrize("kind", [StopIteration, asyncio.CancelledError])
async def test_an_exception_that_an_await_would_misread_is_wrapped(workers, kind):
    def work():
        raise kind

    async with ka.Pool("p", workers) as pool:
        with pytest.raises(RuntimeError, match=kind.__name__) as caught:
            await pool.run(work)
    assert type(caught.value.__cause__) is kind


@SIZES
async def test_a_failure_that_nobody_can_read_is_logged_at_once(workers, caplog):
    async with ka.Pool("p", workers) as pool:
        pool.submit(fail)
        await until(lambda: errors(caplog))
    (record,) = errors(caplog)
    assert "'fail' on pool 'p'" in record.getMessage()
    assert record.exc_info[0] is ValueError


@SIZES
async def test_a_failure_that_is_kept_but_never_read_is_logged_at_close(workers, caplog):
    async with ka.Pool("p", workers) as pool:
        call = pool.submit(fail)
        await until(call.done)
        assert not errors(caplog)
    assert len(errors(caplog)) == 1


@SIZES
async def test_a_counter_counts_calls_however_they_end(workers, caplog):
    counter = ka.Counter()
    async with ka.Pool("p", workers) as pool:
        pool.submit(int, counter=counter)
        pool.submit(fail, counter=counter)
        assert counter.value == 2
        pool.submit(int, counter=counter).cancel()
        with pytest.raises(ExceptionGroup) as caught:
            await counter.wait()
    assert [type(each) for each in caught.value.exceptions] == [ValueError]
    assert not errors(caplog)


@SIZES
async def test_a_call_runs_in_a_copy_of_its_callers_context(workers):
    def work():
        seen = VARIABLE.get()
        VARIABLE.set("changed")
        return seen

    async def request(value):
        VARIABLE.set(value)
        return await pool.run(work), VARIABLE.get()

    async with ka.Pool("p", workers) as pool:
        assert await asyncio.gather(request(1), request(2)) == [(1, 1), (2, 2)]


async def test_a_full_queue_refuses_submit_and_makes_run_wait():
    gate, counter = Gate(), ka.Counter()
    async with ka.Pool("p", 1, max_queued=2) as pool:
        await occupy(pool, gate)
        queued = [pool.submit(abs, n) for n in range(2)]
        with pytest.raises(ka.QueueFullError, match=r"2 calls queued.*pool\.run"):
            pool.submit(int, counter=counter)
        assert counter.value == 0
        waiting = asyncio.create_task(pool.run(abs, 2))
        await turns()
        stats = pool.stats()
        assert (stats.workers, stats.running, stats.queued, stats.waiting) == (1, 1, 2, 1)
        gate.open()
        assert await asyncio.gather(*queued, waiting) == [0, 1, 2]


@pytest.mark.parametrize("as_jobs", [False, True])
async def test_cancelled_callers_never_free_a_busy_worker_and_their_queued_calls_never_start(as_jobs):
    gate = Gate()
    async with ka.Scheduler() as jobs, ka.Pool("p", 2) as pool:
        spawn = jobs.spawn if as_jobs else asyncio.create_task
        for _ in range(20):
            callers = [spawn(pool.run(gate)) for _ in range(5)]
            await turns()
            await until(lambda: len(gate.entered) >= 2)
            for caller in callers:
                caller.cancel()
            await asyncio.wait(callers)
            assert all(caller.cancelled() for caller in callers)
            assert (pool.stats().running, pool.stats().queued) == (2, 0)
        gate.open()
    assert len(gate.entered) == 2


async def test_a_cancelled_call_never_starts_without_threads():
    ran = []
    async with ka.Pool("p", 0) as pool:
        call = pool.submit(ran.append, 1)
        assert call.cancel()
        assert not call.cancel()
    assert call.cancelled()
    assert not ran


async def test_a_call_that_fails_after_its_caller_left_is_logged(caplog):
    gate = Gate()
    async with ka.Pool("p", 1) as pool:
        call = pool.submit(lambda: fail(gate()))
        await until(lambda: gate.entered)
        call.cancel()
        gate.open()
    assert ["caller was cancelled" in each.getMessage() for each in errors(caplog)] == [True]


@SIZES
async def test_finished_work_keeps_no_argument_function_context_or_result(workers):
    async def request():
        argument, captured, variable = Thing(), Thing(), Thing()
        VARIABLE.set(variable)
        kept.append(pool.submit(lambda _: bool(captured), argument))
        kept.append(pool.submit(id, argument))
        kept[-1].cancel()
        result = await pool.run(Thing)
        return [weakref.ref(each) for each in (argument, captured, variable, result)]

    kept = []
    async with ka.Pool("p", workers) as pool:
        references = await asyncio.create_task(request())
        await asyncio.wait(kept)
        await until_freed(lambda: not any(each() for each in references))
        assert kept[0].result() is True


@pytest.mark.skipif(sysconfig.get_config_var("Py_GIL_DISABLED") == 1, reason="there its maker frees it")
async def test_a_result_is_freed_on_the_loops_thread(monkeypatch):
    """The loop is woken, and is done with the call, before the worker goes on."""
    freed_on, waking, wake = [], Gate(), LoopWaker.wake

    class Texture:
        def __del__(self):
            freed_on.append(threading.current_thread())

    monkeypatch.setattr(LoopWaker, "wake", lambda waker: waking(wake(waker)))
    async with ka.Pool("p", 1) as pool:
        await pool.run(Texture)
        await turns()
        waking.open()
    assert freed_on == [threading.current_thread()]


async def test_the_loop_runs_between_calls_of_c_functions():
    """No such call lets go of the GIL by itself. Together they would take many seconds."""
    gate = Gate()
    async with ka.Pool("p", 1) as pool:
        await occupy(pool, gate)
        calls = [pool.submit(sum, range(100_000)) for _ in range(10_000)]
        gate.open()
        await calls[0]
        assert pool.stats().queued > 0
        for call in calls:
            call.cancel()


async def test_a_call_queued_as_the_worker_falls_asleep_is_not_lost():
    """The worker has counted itself idle, but has not yet blocked."""
    dozing = Gate()
    async with ka.Pool("p", 1) as pool:
        queue = pool._core.queue
        wake_ups = queue._wake_ups

        class Slow:
            put = wake_ups.put

            def get(self):
                dozing()
                wake_ups.get()

        queue._wake_ups = Slow()
        await pool.run(int)
        await until(lambda: dozing.entered)
        call = pool.submit(abs, -3)
        dozing.open()
        assert await call == 3


async def test_a_call_that_ends_while_the_loop_collects_another_is_not_lost():
    """The loop has been woken and has counted the finished calls."""
    first, second = Gate(), Gate()
    async with ka.Pool("p", 2) as pool:
        early, late = pool.submit(first), pool.submit(second, "late")

        def finish_the_second():
            second.open()
            while not pool._core.finished:
                threading.Event().wait(0.001)

        early.on_end = finish_the_second
        first.open()
        assert await late == "late"


@pytest.mark.skipif(ka.COMPILED, reason="a compiled method cannot be patched")
async def test_a_call_given_up_just_as_a_worker_takes_it_still_gets_its_arguments(caplog, monkeypatch):
    taken, seen = Gate(), []
    take = CallQueue.take
    monkeypatch.setattr(CallQueue, "take", lambda queue: taken(take(queue)))
    with pytest.raises(KeyError):  # a normal exit would wait for the call
        async with ka.Pool("p", 1, stop_timeout=0) as pool:
            call = pool.submit(seen.append, "argument")
            await until(lambda: taken.entered)
            raise KeyError
    taken.open()
    await until(lambda: not pool._core.threads.keeper.is_alive())
    assert seen == ["argument"]
    assert isinstance(call.exception(), ka.ClosedError)
    assert ["left behind" in each.getMessage() for each in errors(caplog)] == [True]


@pytest.mark.parametrize("workers", [1, 2, 8])
async def test_racing_cancellations_end_each_call_exactly_once(workers):
    ran, counter, calls = [], ka.Counter(), []
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        async with ka.Pool("p", workers) as pool:
            for n in range(3000):
                calls.append(pool.submit(ran.append, n, counter=counter, priority=Priority(n % 3)))
                if n % 2:
                    calls[n // 2 + n // 3].cancel()
                if n % 50 == 0:
                    await asyncio.sleep(0)
            await counter.wait()
            assert pool.stats().completed == len(ran) == len(set(ran))
    finally:
        sys.setswitchinterval(usual)
    assert {n for n, call in enumerate(calls) if not call.cancelled()} <= set(ran)


@pytest.mark.parametrize(
    ("arguments", "kind", "text"),
    [
        ({"name": 3}, TypeError, "string, not 3"),
        ({"name": ""}, ValueError, "empty"),
        ({"workers": -1}, ValueError, "0 to 1024, not -1"),
        ({"workers": 100_000}, ValueError, "100000"),
        ({"workers": 1.5}, TypeError, "1.5"),
        ({"workers": True}, TypeError, "True"),
        ({"executor": ThreadPoolExecutor}, TypeError, "Executor, not ThreadPoolExecutor"),
        ({"max_queued": 0}, ValueError, "max_queued.*0"),
        ({"stop_timeout": float("nan")}, ValueError, "stop_timeout.*nan"),
    ],
)
def test_a_bad_setting_is_named(arguments, kind, text):
    with pytest.raises(kind, match=text):
        ka.Pool(**{"name": "p", **arguments})


@SIZES
async def test_a_refused_call_leaves_nothing_half_done(workers):
    counter = ka.Counter()
    async with ka.Pool("p", workers) as pool:
        for fn, text in [
            (coroutine_function, "async def"),
            (functools.partial(coroutine_function), "async def"),
            (coroutine_function(), "not a coroutine"),
            (3, "not 3"),
        ]:
            with pytest.raises(TypeError, match=text):
                pool.submit(fn, counter=counter)
        with pytest.raises(ValueError, match="not 7"):
            pool.submit(int, priority=7, counter=counter)
        with pytest.raises(TypeError, match="Counter"):
            pool.submit(int, counter=1)
        with pytest.raises(ka.WrongThreadError, match="mailbox"):
            await on_thread(lambda: pool.submit(int, counter=counter))
        stats = pool.stats()
    assert (counter.value, stats.running, stats.queued, stats.completed) == (0, 0, 0, 0)


async def test_a_call_cannot_be_cancelled_from_another_thread():
    gate = Gate()
    async with ka.Pool("p", 1) as pool:
        call = pool.submit(gate, 1)
        with pytest.raises(ka.WrongThreadError, match="mailbox"):
            await on_thread(call.cancel)
        gate.open()
        assert await call == 1
