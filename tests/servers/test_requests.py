"""A request as a job: its placement, its errors, and what it must not pass on to the server."""

import asyncio
import contextlib
import contextvars
import socket

import anyio
import pytest

import kerosene_async as ka
from kerosene_async import asgi
from tests.embedding.support import PATIENCE
from tests.servers.support import HIGH, LOW, MEDIUM, Gated, answer, call, hello, status
from tests.support import turns, until

uvicorn = pytest.importorskip("uvicorn")
pytest.importorskip("starlette")

from starlette.middleware.base import BaseHTTPMiddleware  # noqa: E402
from starlette.responses import StreamingResponse  # noqa: E402


async def is_charged_to(share):
    """Whether the caller's own steps, and those of a job that it spawns, count under `share`."""

    async def grows():
        before = share.seconds
        for _ in range(3):
            await asyncio.sleep(0.001)
        return share.seconds > before

    return await grows(), await ka.spawn(grows())


async def test_requests_stay_on_their_scheduler_when_the_application_opens_another():
    app = asgi.PriorityMiddleware(hello, lambda scope: LOW)
    async with ka.Scheduler() as jobs:
        assert await status(app) == 200
        async with ka.Scheduler() as private:
            assert await status(app) == 200
    assert (jobs.stats().spawned, private.stats().spawned) == (2, 0)


async def test_requests_run_on_the_first_scheduler_that_the_lifespan_opened():
    async def inner(scope, receive, send):
        if scope["type"] == "http":
            return await answer(send)
        async with ka.Scheduler() as jobs, ka.Scheduler() as private:
            await send({"type": "lifespan.startup.complete"})
            assert (await status(app), jobs.stats().spawned, private.stats().spawned) == (200, 1, 0)

    app = asgi.PriorityMiddleware(inner, lambda scope: LOW)
    async with ka.Scheduler():
        assert await call(app, "lifespan") == [{"type": "lifespan.startup.complete"}]


async def test_a_refusal_inside_a_group_is_a_503_unless_something_else_failed_too():
    async def fail(scope, receive, send):
        raise ExceptionGroup("failed", scope["errors"])

    app = asgi.PriorityMiddleware(fail, lambda scope: LOW)
    async with ka.Scheduler():
        assert (await call(app, errors=[ka.QueueFullError()]))[0]["status"] == 503
        with pytest.raises(ExceptionGroup):
            await call(app, errors=[ka.QueueFullError(), KeyError()])


async def test_in_a_full_line_a_higher_request_takes_the_place_of_the_last_and_of_no_other_job():
    gated, limit = Gated(), ka.Limit(1, max_waiting=2)
    app = asgi.PriorityMiddleware(gated, lambda scope: scope["priority"], limit=limit)

    async def request(priority):
        task = asyncio.create_task(call(app, priority=priority))
        await turns()
        return task

    async with ka.Scheduler() as jobs:
        requests = [await request(priority) for priority in (LOW, LOW, LOW, LOW, MEDIUM)]
        assert [each.done() for each in requests] == [False, False, True, True, False]
        requests.pop(1).cancel()
        other = jobs.spawn(turns(), priority=LOW, limit=limit)
        requests.append(await request(MEDIUM))
        gated.gate.set()
        assert [sent[0]["status"] for sent in await asyncio.gather(*requests)] == [200, 503, 503, 200, 503]
        await other
        assert (gated.entered, jobs.stats().refused) == (2, 3)


@pytest.mark.every_loop
@pytest.mark.parametrize("adopt_tasks", [False, True])
@pytest.mark.parametrize("spec_version", ["2.3", "2.4"])  # before 2.4, a stream has a task of its own
async def test_priority_and_share_reach_inner_middleware_and_a_streamed_body(adopt_tasks, spec_version):
    share, seen = ka.Share(), {}

    async def note(where):
        seen[where] = ka.current_priority(), await is_charged_to(share)

    async def chunks():
        yield "one"
        await note("body")
        yield "two"

    async def endpoint(scope, receive, send):
        await note("endpoint")
        await StreamingResponse(chunks())(scope, receive, send)

    async def dispatch(request, call_next):
        await note("middleware")
        return await call_next(request)

    app = asgi.PriorityMiddleware(BaseHTTPMiddleware(endpoint, dispatch), lambda scope: (LOW, share))
    async with ka.Scheduler(adopt_tasks=adopt_tasks):
        sent = await call(app, asgi={"spec_version": spec_version})
    assert b"".join(message.get("body", b"") for message in sent) == b"onetwo"
    assert seen == dict.fromkeys(["middleware", "endpoint", "body"], (LOW, (True, True)))
    assert type(asyncio.get_running_loop().get_task_factory()).__name__ != "TaskFactory"


@pytest.mark.parametrize(
    ("chosen", "priority"), [(HIGH, HIGH), ((LOW,), LOW), (asgi.Placement(), MEDIUM), (None, None)]
)
async def test_choose_may_return_a_priority_a_tuple_a_placement_or_none(chosen, priority):
    async def endpoint(scope, receive, send):
        await answer(send, repr(ka.current_priority()))

    async with ka.Scheduler():
        sent = await call(asgi.PriorityMiddleware(endpoint, lambda scope: chosen))
    assert sent[1]["body"].decode() == repr(priority)


async def test_a_request_left_plain_needs_no_scheduler_and_takes_no_slot():
    app = asgi.PriorityMiddleware(inner := Gated(), lambda scope: None, limit=ka.Limit(1, max_waiting=0))
    requests = asyncio.gather(status(app), status(app))
    await until(lambda: inner.entered == 2)
    inner.gate.set()
    assert await requests == [200, 200]


@pytest.mark.every_loop
@pytest.mark.parametrize("is_default", [False, True])
async def test_a_full_line_answers_503_until_there_is_room(is_default):
    limit, inner = ka.Limit(1, max_waiting=1), Gated()
    if is_default:
        app = asgi.PriorityMiddleware(inner, lambda scope: HIGH, limit=limit)
    else:
        app = asgi.PriorityMiddleware(inner, lambda scope: (HIGH, None, limit), limit=ka.Limit(9))
    async with ka.Scheduler():
        requests = asyncio.gather(status(app), status(app))
        await until(lambda: limit.waiting)
        start, body = await call(app)
        headers = dict(start["headers"])
        assert (start["status"], headers[b"retry-after"]) == (503, b"1")
        assert int(headers[b"content-length"]) == len(body["body"])
        inner.gate.set()
        assert (await requests, await status(app)) == ([200, 200], 200)


async def test_nested_middleware_keeps_the_outer_share_and_slot():
    share, limit = ka.Share(), ka.Limit(1, max_waiting=0)

    async def endpoint(scope, receive, send):
        assert (ka.current_priority(), await is_charged_to(share)) == (LOW, (True, True))
        await answer(send)

    inner = asgi.PriorityMiddleware(endpoint, lambda scope: LOW, limit=limit)
    async with ka.Scheduler():
        assert await status(asgi.PriorityMiddleware(inner, lambda scope: (HIGH, share, limit))) == 200


@pytest.mark.parametrize("kind", [ka.QueueFullError, ka.ClosedError, ValueError])
@pytest.mark.parametrize("has_begun", [False, True])
async def test_only_a_refusal_before_the_response_becomes_503(kind, has_begun):
    async def endpoint(scope, receive, send):
        if has_begun:
            await send({"type": "http.response.start", "status": 200})
        raise kind("from the application")

    app = asgi.PriorityMiddleware(endpoint, lambda scope: HIGH)
    async with ka.Scheduler():
        if has_begun or kind is not ka.QueueFullError:  # a ClosedError is a bug, unless there is a stop
            with pytest.raises(kind, match="from the application"):
                await call(app)
        else:
            assert await status(app) == 503


@pytest.mark.every_loop
async def test_a_close_answers_503_to_running_waiting_and_later_requests():
    limit = ka.Limit(1)
    app = asgi.PriorityMiddleware(inner := Gated(), lambda scope: HIGH, limit=limit)
    async with ka.Scheduler() as jobs:
        requests = asyncio.gather(status(app), status(app))
        await until(lambda: inner.entered and limit.waiting)
        await jobs.aclose()
    assert (await requests, await status(app), inner.entered) == ([503, 503], 503, 1)


async def test_in_a_grace_new_requests_get_503_and_those_under_way_finish():
    app = asgi.PriorityMiddleware(inner := Gated(), lambda scope: HIGH)
    async with ka.Engine(grace=PATIENCE) as engine:
        request = asyncio.create_task(status(app))
        await until(lambda: inner.entered)
        engine.stop()
        assert await status(app) == 503
        inner.gate.set()
        assert await request == 200


async def test_an_engine_that_stopped_before_the_first_request_answers_503():
    async def application(scope, receive, send):
        async with ka.Engine():
            await send({"type": "lifespan.startup.complete"})

    app = asgi.PriorityMiddleware(application, lambda scope: HIGH)
    assert await call(app, "lifespan") == [{"type": "lifespan.startup.complete"}]
    assert await status(app) == 503


@pytest.mark.every_loop
async def test_the_servers_cancellation_ends_the_request_and_frees_its_place():
    limit = ka.Limit(1)
    app = asgi.PriorityMiddleware(inner := Gated(), lambda scope: HIGH, limit=limit)
    async with ka.Scheduler():
        running, waiting = asyncio.create_task(call(app)), asyncio.create_task(call(app))
        await until(lambda: inner.entered and limit.waiting)
        for request in (waiting, running):
            request.cancel()
            await asyncio.wait([request])
            assert request.cancelled()
        assert (inner.entered, inner.left, limit.active, limit.waiting) == (1, 1, 0, 0)


async def test_a_timeout_and_an_error_pass_through_the_servers_receive_and_send():
    cleaned = []

    async def receive():
        try:
            await asyncio.Event().wait()
        finally:
            await turns(2)
            cleaned.append("receive")

    async def send(message):
        await turns(2)
        raise ConnectionResetError

    async def endpoint(scope, receive, send):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await receive()
        with pytest.raises(ConnectionResetError):
            await answer(send)
        cleaned.append(ka.current_priority())

    async with ka.Scheduler():
        await asgi.PriorityMiddleware(endpoint, lambda scope: LOW)(
            {"type": "http", "path": "/"}, receive, send
        )
    assert cleaned == ["receive", LOW]


async def test_a_refused_websocket_is_closed_if_the_server_cannot_send_it_a_response():
    app = asgi.PriorityMiddleware(Gated(), lambda scope: HIGH)
    async with ka.Engine() as engine:
        engine.stop()
        assert await call(app, "websocket") == [{"type": "websocket.close", "code": 1013}]


@pytest.mark.one_loop
async def test_misuse_says_what_to_write():
    async def later(scope):
        return HIGH

    for choose, options, text in [
        (later, {}, "choose"),
        (HIGH, {}, "choose"),
        (lambda: HIGH, {}, "scope"),
        (lambda scope: HIGH, {"limit": 3}, r"write Limit\("),
        (None, {"max_wait": "soon"}, "max_wait"),
    ]:
        with pytest.raises(TypeError, match=text):
            asgi.PriorityMiddleware(hello, choose, **options)
    async with ka.Scheduler() as jobs:
        for chosen, text in [
            ("high", "return a Priority"),
            ((HIGH, None, None, None), "return a Priority"),
            (("high",), "priority"),
            ((HIGH, "acme"), "Share"),
            ((HIGH, None, 3), "Limit"),
        ]:
            with pytest.raises((TypeError, ValueError), match=text):
                await call(asgi.PriorityMiddleware(hello, lambda scope, chosen=chosen: chosen))
        with pytest.raises(TypeError, match="needs an Engine"):
            async with asgi.lifespan(jobs):
                pass


# uvicorn, on the test's own loop


@contextlib.asynccontextmanager
async def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(
            app, lifespan="off", log_config=None, ws="websockets-sansio", interface="asgi3"
        )
        server = uvicorn.Server(config)
        task = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started or task.done())
        try:
            yield listener.getsockname()
        finally:
            server.should_exit = True
            await task


@pytest.mark.parametrize("adopt_tasks", [False, True])
@pytest.mark.parametrize("is_pipelined", [False, True])
async def test_a_request_inherits_nothing_from_the_last_on_its_connection(adopt_tasks, is_pipelined):
    share, limit = ka.Share(), ka.Limit(1, max_waiting=0)
    placements = {
        "/first": (LOW, share, limit),
        "/plain": None,
        "/high": HIGH,
        "/limited": (LOW, None, limit),
    }
    seen, outside, finished = {}, [], asyncio.Event()

    async def endpoint(scope, receive, send):
        await turns()
        while (await receive()).get("more_body"):
            pass
        seen[scope["path"]] = ka.current_priority(), await is_charged_to(share)
        await answer(send)
        if scope["path"] == "/first":
            await finished.wait()  # as a background task of Starlette's does, which needs no slot

    def choose(scope):
        outside.append(ka.current_priority())
        return placements[scope["path"]]

    async def read_status():
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
        return int(head.split()[1])

    # A large body makes uvicorn pause, and then start reading again from within the request.
    requests = [
        f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {size}\r\n\r\n".encode() + bytes(size)
        for path, size in zip(placements, [300_000, 0, 0, 0], strict=True)
    ]
    statuses = []
    async with (
        ka.Scheduler(adopt_tasks=adopt_tasks),
        serving(asgi.PriorityMiddleware(endpoint, choose)) as at,
    ):
        reader, writer = await asyncio.open_connection(*at)
        try:
            if is_pipelined:
                writer.write(b"".join(requests))
            for request in requests:
                if not is_pipelined:
                    writer.write(request)
                statuses.append(await read_status())
        finally:
            finished.set()
            writer.close()
    assert (statuses, outside) == ([200] * 4, [None] * 4)
    assert seen == {
        "/first": (LOW, (True, True)),
        "/plain": (None, (False, False)),
        "/high": (HIGH, (False, False)),
        "/limited": (LOW, (False, False)),
    }


async def test_a_websocket_keeps_its_priority_and_holds_a_slot_only_until_it_is_accepted():
    websockets = pytest.importorskip("websockets")
    limit, may_accept = ka.Limit(1, max_waiting=0), asyncio.Event()

    async def echo(scope, receive, send):
        await receive()
        await may_accept.wait()
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            await send({"type": "websocket.send", "text": f"{message['text']} {ka.current_priority().name}"})

    app = asgi.PriorityMiddleware(echo, lambda scope: LOW, limit=limit)
    async with ka.Scheduler(), serving(app) as (host, port):
        connecting = asyncio.ensure_future(websockets.connect(f"ws://{host}:{port}/", proxy=None))
        await until(lambda: limit.active)
        with pytest.raises(websockets.InvalidStatus, match="503"):
            await websockets.connect(f"ws://{host}:{port}/", proxy=None)
        may_accept.set()
        async with await connecting as client:
            await client.send("hello")
            assert (await client.recv(), limit.active) == ("hello LOW", 0)


@pytest.mark.parametrize("raises_again", [False, True])
@pytest.mark.parametrize(("kind", "expected"), [(ka.QueueFullError, 503), (KeyError, 500)])
async def test_a_refusal_is_a_503_even_if_a_framework_answers_it_with_500(kind, expected, raises_again):
    async def framework(scope, receive, send):
        try:
            raise kind
        except kind:
            await send({"type": "http.response.start", "status": 500})
            await send({"type": "http.response.body"})
            if raises_again and kind is not KeyError:
                raise

    async with ka.Scheduler():
        sent = await call(asgi.PriorityMiddleware(framework))
    assert [message.get("status") for message in sent] == [expected, None]


async def test_wrap_gets_a_coroutine_that_is_named_for_the_request():
    names = []

    async def observe(coro):
        names.append(coro.__qualname__)
        return await coro

    async with ka.Scheduler(wrap=observe):
        await call(asgi.PriorityMiddleware(hello), path="/cart")
    assert names == ["GET /cart"]


async def test_an_application_may_return_any_awaitable():
    app = asgi.PriorityMiddleware(lambda *args: asyncio.ensure_future(hello(*args)))
    async with ka.Scheduler():
        assert await status(app) == 200


async def test_in_the_manuals_order_a_refusal_has_cors_headers_and_is_seen_by_metrics():
    from starlette.applications import Starlette
    from starlette.middleware.cors import CORSMiddleware

    async def count(request, call_next):
        seen.append((response := await call_next(request)).status_code)
        return response

    app, seen = Starlette(), []
    app.add_middleware(asgi.PriorityMiddleware)
    app.add_middleware(BaseHTTPMiddleware, dispatch=count)
    app.add_middleware(CORSMiddleware, allow_origins=["*"])
    async with ka.Engine() as engine:
        engine.stop()
        start, *_ = await call(app, headers=[(b"origin", b"http://shop.test")])
    assert (seen, dict(start["headers"])[b"access-control-allow-origin"]) == ([503], b"*")


@pytest.mark.parametrize("is_waiting", [False, True])
async def test_an_outer_cancel_scope_respects_the_handlers_shields(is_waiting):
    events, limit = [], ka.Limit(1)

    async def handler(scope, receive, send):
        try:
            with anyio.CancelScope(shield=True):
                outer.cancel()
                await turns()
                events.append("committed")
            await asyncio.Event().wait()
        finally:
            with anyio.CancelScope(shield=True):
                await turns()
                events.append("cleaned up")

    async with ka.Scheduler() as jobs:
        with anyio.CancelScope() as outer:
            if is_waiting:
                jobs.spawn(asyncio.Event().wait(), limit=limit)
                outer.cancel()
            await call(asgi.PriorityMiddleware(handler, limit=limit))
        assert (outer.cancelled_caught, limit.waiting) == (True, 0)
        assert events == ([] if is_waiting else ["committed", "cleaned up"])
        await jobs.aclose()


async def test_outer_middleware_sees_the_context_variables_that_a_handler_sets_and_none_of_ours():
    user = contextvars.ContextVar("user")

    async def log_in(scope, receive, send):
        user.set("ann")

    async with ka.Scheduler():
        await call(asgi.PriorityMiddleware(log_in, lambda scope: (LOW, ka.Share())))
        assert (user.get(), ka.current_share()) == ("ann", None)


async def test_a_500_that_is_sent_after_a_refused_spawn_has_been_handled_is_a_503():
    limit = ka.Limit(1, max_waiting=0)

    async def like_django(scope, receive, send):
        with contextlib.suppress(Exception):
            for _ in range(2):
                ka.spawn(turns(), limit=limit)
        await send({"type": "http.response.start", "status": 500})

    async with ka.Scheduler():
        assert await status(asgi.PriorityMiddleware(like_django)) == 503
