"""The scheduler that the middleware opens, and the end of requests and jobs when a lifespan ends."""

import asyncio
import contextlib
import signal
import threading

import anyio
import pytest

import kerosene_async as ka
from kerosene_async import asgi
from kerosene_async._core import open_dispatchers
from tests.servers.support import LOW, answer, call, hello, lifespan_of, status
from tests.support import run_python, turns
from tests.virtual import now, on_jumping_clock


def application(handler=hello, lifespan=contextlib.nullcontext):
    async def app(scope, receive, send):
        if scope["type"] != "lifespan":
            return await handler(scope, receive, send)
        await receive()
        async with lifespan():
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})

    return asgi.PriorityMiddleware(app)


def has_watchdog():
    return any(each.name == "kerosene-watchdog" for each in threading.enumerate())


def manages_gc():
    return any(
        ka._jobs.scheduler_stats(each).gc.method != "python"
        for each in open_dispatchers[asyncio.get_running_loop()]
    )


async def test_its_own_scheduler_has_the_collector_and_the_watchdog_and_leaves_nothing_behind():
    async with lifespan_of(app := application()):
        assert (await status(app), has_watchdog(), manages_gc()) == (200, True, True)
    loop = asyncio.get_running_loop()
    assert (has_watchdog(), loop in open_dispatchers, loop.get_task_factory()) == (False, False, None)


async def test_it_opens_none_if_the_lifespan_does_and_leaves_the_process_alone():
    jobs = ka.Scheduler()
    async with lifespan_of(app := application(lifespan=lambda: jobs)):
        assert (await status(app), jobs.stats().spawned, has_watchdog(), manages_gc()) == (
            200,
            1,
            False,
            False,
        )
        assert len(open_dispatchers[asyncio.get_running_loop()]) == 1


async def test_an_engine_in_asgi_lifespan_has_the_collector_and_the_watchdog_unless_it_says_otherwise():
    for options, expected in [({}, True), ({"manage_gc": False}, False)]:
        async with asgi.lifespan(ka.Engine(**options)):
            assert (has_watchdog(), manages_gc()) == (True, expected)


@pytest.mark.parametrize("error", [None, ValueError("only HTTP, as in Django")])
async def test_it_answers_the_lifespan_for_an_application_that_has_none(error):
    async def http_only(scope, receive, send):
        if scope["type"] == "http":
            await answer(send)
        elif error is not None:
            raise error

    async with lifespan_of(app := asgi.PriorityMiddleware(http_only)) as sent:
        assert (await status(app), has_watchdog()) == (200, True)
    assert sent.get_nowait() == {"type": "lifespan.shutdown.complete"}


async def test_a_failed_start_reaches_the_server_and_closes_the_scheduler():
    async def receive():
        return {"type": "lifespan.startup"}

    with pytest.raises(ZeroDivisionError):
        await call(application(lifespan=lambda: 1 / 0), "lifespan", receive)
    assert asyncio.get_running_loop() not in open_dispatchers


@on_jumping_clock
async def test_requests_jobs_end_before_the_lifespan_does_and_its_own_jobs_are_left_to_it(caplog):
    events = []

    async def work(name, seconds):
        try:
            await asyncio.sleep(seconds)
        finally:
            events.append((name, round(now())))

    async def handler(scope, receive, send):
        ka.spawn(work("report", 4), priority=LOW)
        await answer(send)

    async def poll():
        await asyncio.sleep(1)
        await ka.spawn(work("poller", 3600))

    @contextlib.asynccontextmanager
    async def lifespan():
        poller = ka.spawn(poll())
        ka.spawn(work("warm-up", 7))
        yield
        events.append(("database closed", round(now())))
        poller.cancel()

    async with lifespan_of(app := application(handler, lifespan)):
        await call(app)
    assert (events, caplog.text) == (
        [("report", 4), ("database closed", 4), ("poller", 4), ("warm-up", 7)],
        "",
    )


@on_jumping_clock
async def test_a_job_that_outlasts_ten_seconds_is_named_and_cancelled_before_the_lifespan_ends(caplog):
    jobs = []

    async def handler(scope, receive, send):
        jobs.append(ka.spawn(asyncio.sleep(3600), name="endless"))
        await answer(send)

    @contextlib.asynccontextmanager
    async def lifespan():
        yield
        assert jobs[0].cancelled() and round(now()) == 10

    async with lifespan_of(app := application(handler, lifespan)):
        await call(app)
    assert ["'endless'" in each for each in caplog.messages] == [True]


def test_with_no_lifespan_requests_work_on_each_new_loop_and_their_jobs_finish():
    result = run_python("""
        import asyncio, threading, warnings
        from fastapi import FastAPI
        import kerosene_async as ka
        from kerosene_async import asgi
        with warnings.catch_warnings(action="ignore"):  # it would like another HTTP library
            from fastapi.testclient import TestClient

        app, done = FastAPI(), []
        app.add_middleware(asgi.PriorityMiddleware)

        async def report():
            await asyncio.sleep(0.01)
            done.append(ka.current_priority().name)

        @app.get("/")
        def start():
            ka.spawn(report())

        print([TestClient(app).get("/").status_code for _ in range(2)], done)
        with TestClient(app) as client:
            client.get("/")
        print(TestClient(app).get("/").status_code, len(done))
        print([each.name for each in threading.enumerate() if "kerosene" in each.name])
    """)
    assert (result.stdout, result.stderr) == ("[200, 200] ['MEDIUM', 'MEDIUM']\n200 4\n[]\n", "")


# SIGTERM


@contextlib.contextmanager
def a_servers_handler():
    heard = []
    usual = signal.signal(signal.SIGTERM, handler := lambda *_: heard.append(now()))
    try:
        yield heard
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, usual)


async def endless(scope, receive, send):
    if "content-type" in scope:
        headers = [(b"Content-Type", scope["content-type"])]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
    elif scope["type"] == "websocket":
        await send({"type": "websocket.accept"})
    await asyncio.sleep(scope.get("seconds", 3600))
    await answer(send)


@pytest.mark.parametrize(
    ("scope", "ended_at", "last", "is_named"),
    [
        ({"content-type": b"text/event-stream"}, 5, {"type": "http.response.body", "body": b""}, False),
        ({"content-type": b"text/csv"}, 5, "cut short", False),
        ({"kind": "websocket"}, 5, {"type": "websocket.close", "code": 1012}, False),
        ({"method": "GET"}, 5, 503, False),
        ({"method": "POST", "seconds": 108}, 8, 200, False),
        ({"method": "POST"}, 10, 503, True),
    ],
    ids=["events", "download", "WebSocket", "long poll", "slow write", "endless write"],
)
@on_jumping_clock
async def test_sigterm_ends_each_kind_of_request_within_the_grace(scope, ended_at, last, is_named, caplog):
    with a_servers_handler() as heard:
        async with lifespan_of(app := application(endless)):
            request = asyncio.create_task(call(app, **scope))
            await asyncio.sleep(100)
            signal.raise_signal(signal.SIGTERM)
            await asyncio.wait([request])
            assert (heard, now()) == ([100], pytest.approx(100 + ended_at, abs=0.25))
    if last == "cut short":
        assert last in str(request.exception())
    else:
        assert last == (request.result()[0]["status"] if type(last) is int else request.result()[-1])
    if last == 503:
        assert (b"retry-after" in dict(request.result()[0]["headers"])) != is_named
    assert ["'POST /'" in each for each in caplog.messages] == [True] * is_named


@on_jumping_clock
async def test_an_engines_grace_is_that_of_the_requests_and_one_that_ignores_its_end_is_left_behind(caplog):
    async def stubborn(scope, receive, send):
        while True:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(3600)

    engine = ka.Engine(grace=60, stop_timeout=2, workers=0)
    async with lifespan_of(app := application(stubborn, lambda: engine)):
        request = asyncio.create_task(status(app))
        await turns()
    assert (await request, now()) == (503, pytest.approx(32, abs=0.25))
    assert ["left behind" in each for each in caplog.messages] == [True]


@on_jumping_clock
async def test_a_server_that_goes_on_after_sigterm_gives_later_requests_their_whole_time():
    with a_servers_handler():
        async with lifespan_of(app := application(endless)):
            signal.raise_signal(signal.SIGTERM)
            await asyncio.sleep(20)
            assert await status(app, seconds=4) == 200


@on_jumping_clock
async def test_a_handler_on_a_thread_that_ends_soon_after_the_grace_gives_its_answer():
    has_begun, may_end = threading.Event(), threading.Event()

    async def charge(scope, receive, send):
        await anyio.to_thread.run_sync(lambda: has_begun.set() or may_end.wait())
        await answer(send)

    with a_servers_handler():
        async with lifespan_of(app := application(charge)):
            request = asyncio.create_task(status(app, method="POST"))
            while not has_begun.is_set():
                await asyncio.sleep(0)
            signal.raise_signal(signal.SIGTERM)
            await asyncio.sleep(11)
            may_end.set()
            while not request.done():  # so that the clock stands still
                await asyncio.sleep(0)
    assert request.result() == 200
