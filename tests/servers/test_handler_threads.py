"""Plain `def` handlers, on anyio's threads as in FastAPI, and on the loop's executor as in Litestar."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import kerosene_async as ka
from kerosene_async import _gate, asgi
from tests.servers.support import HIGH, LOW, MEDIUM, answer, by_scope, call, status
from tests.support import until

either_kind = pytest.mark.parametrize("to_thread", [anyio.to_thread.run_sync, asyncio.to_thread])


def threaded(to_thread):
    async def app(scope, receive, send):
        await answer(send, str(await to_thread(scope["handler"])))

    return asgi.PriorityMiddleware(app, by_scope, max_wait=None)


@either_kind
@pytest.mark.parametrize(("lower", "higher"), [(LOW, MEDIUM), (MEDIUM, HIGH)])
async def test_a_request_never_waits_for_the_threads_of_lower_ones(to_thread, lower, higher):
    app, go_on, entered = threaded(to_thread), threading.Event(), []
    anyio.to_thread.current_default_thread_limiter().total_tokens = 3
    async with ka.Scheduler() as jobs:
        hogs = [
            status(app, priority=lower, handler=lambda: entered.append(1) or go_on.wait()) for _ in range(60)
        ]
        hogs = asyncio.gather(*hogs)
        try:
            await until(lambda: len(entered) >= 3)
            assert await status(app, priority=higher, handler=int) == 200
            assert sum(job.get_stack()[1:] == [] for job in jobs.jobs()) >= 10  # these have not started
        finally:
            go_on.set()
        assert await hogs == [200] * 60


@either_kind
@pytest.mark.skipif(
    not _gate.can_trap() or not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="no parking"
)
async def test_a_handler_that_computes_is_parked_while_a_higher_job_runs(to_thread):
    app, done = threaded(to_thread), []

    def spin():
        while not done:
            pass

    async with ka.Scheduler():
        request = asyncio.create_task(status(app, priority=LOW, handler=spin))

        async def until_parked():
            while not any(each.sleeps_on for each in list(_gate.referee.workers)):
                await ka.maybe_yield()

        try:
            await ka.spawn(until_parked(), priority=HIGH)
        finally:
            done.append(True)
        assert await request == 200


@either_kind
async def test_a_handler_can_spawn_at_its_requests_priority_and_is_refused_like_any_other(to_thread):
    app, limit, seen = threaded(to_thread), ka.Limit(1, max_waiting=0), []

    async def note():
        seen.append(ka.current_priority())
        await go_on.wait()

    def handler():
        assert ka.current_priority() is HIGH
        ka.spawn(note(), limit=limit)
        jobs.spawn(note(), priority=LOW)

    go_on = asyncio.Event()
    async with ka.Scheduler() as jobs:
        assert [await status(app, priority=HIGH, handler=handler) for _ in range(2)] == [200, 503]
        go_on.set()
    assert seen == [HIGH, LOW]


async def test_a_handler_can_still_call_back_through_anyio():
    app = threaded(anyio.to_thread.run_sync)
    async with ka.Scheduler():
        sent = await call(app, handler=lambda: anyio.from_thread.run(asyncio.sleep, 0, "from the loop"))
    assert sent[1]["body"] == b"from the loop"


async def test_anyio_and_the_switch_interval_are_as_before_once_the_scheduler_has_closed():
    def state():
        return vars(anyio._backends._asyncio.AsyncIOBackend)[
            "run_sync_in_worker_thread"
        ], sys.getswitchinterval()

    await anyio.to_thread.run_sync(int)
    before = state()
    async with ka.Scheduler():
        await call(threaded(anyio.to_thread.run_sync), handler=int)
    assert (state(), await asyncio.to_thread(int)) == (before, 0)


@pytest.mark.parametrize("is_chosen", [False, True])
async def test_asyncios_to_thread_is_ours_unless_the_program_chose_an_executor(is_chosen):
    await asyncio.to_thread(int)
    if is_chosen:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(99, "chosen"))
    async with ka.Scheduler():
        sent = await call(threaded(asyncio.to_thread), handler=lambda: threading.current_thread().name)
    assert sent[1]["body"].startswith(b"chosen" if is_chosen else b"kerosene-to_thread")
