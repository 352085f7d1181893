"""Which request starts next, and which is refused. Handlers model their cost by moving the loop's clock."""

import asyncio
import socket
from collections import Counter

import pytest

import kerosene_async as ka
from kerosene_async import asgi
from tests.servers.support import HIGH, LOW, MEDIUM, Gated, answer, by_scope, call, status
from tests.support import FakeTimer, turns, until
from tests.virtual import now, on_jumping_clock


async def computing(scope, receive, send):
    scope.get("started", []).append(scope)
    asyncio.get_running_loop()._selector.now += scope.get("cost", 0.01)
    await asyncio.sleep(scope.get("pause", 0))
    await answer(send)


async def offer(app, rate, seconds, scopes):
    """An open loop, going round `scopes`. Return each request's scope, status and latency."""

    async def ask(scope, due):
        return scope, await status(app, **scope), now() - due

    began, requests = now(), []
    for number in range(round(rate * seconds)):
        if (due := began + number / rate) > now():
            await asyncio.sleep(due - now())
        requests.append(asyncio.create_task(ask(scopes[number % len(scopes)], due)))
    return await asyncio.gather(*requests)


@pytest.mark.parametrize("cost", [0.001, 0.01, 0.03])
@pytest.mark.parametrize("pause", [0, 0.3])
@on_jumping_clock
async def test_at_twice_the_capacity_high_is_quick_and_the_excess_is_refused_unstarted(cost, pause):
    started = []
    scopes = [
        {"priority": each, "cost": cost, "pause": pause, "started": started} for each in [HIGH] + [LOW] * 7
    ]
    async with ka.Scheduler(timer=now) as jobs:
        answers = await offer(asgi.PriorityMiddleware(computing, by_scope), 2 / cost, 5, scopes)
    statuses = Counter(code for _, code, _ in answers)
    assert (statuses[200], statuses[503]) == (len(started), jobs.stats().refused)
    assert 5 <= statuses[200] * cost < 6.5
    assert all(code == 200 and took < pause + 8 * cost for scope, code, took in answers if scope is scopes[0])
    assert max(took for _, _, took in answers) < 1.2 + pause + 10 * cost


@on_jumping_clock
async def test_high_requests_are_refused_too_if_they_alone_are_too_many():
    async with ka.Scheduler(timer=now):
        answers = await offer(asgi.PriorityMiddleware(computing, by_scope), 200, 5, [{"priority": HIGH}])
    assert {code for _, code, _ in answers} == {200, 503} and max(took for _, _, took in answers) < 1.3


@pytest.mark.parametrize(("requests", "max_wait"), [(99, 0.1), (500, None)])
@on_jumping_clock
async def test_a_burst_is_not_refused_if_it_clears_within_a_second_or_there_is_no_bound(requests, max_wait):
    app = asgi.PriorityMiddleware(computing, max_wait=max_wait)
    async with ka.Scheduler(timer=now):
        assert await asyncio.gather(*[status(app) for _ in range(requests)]) == [200] * requests


@on_jumping_clock
async def test_requests_that_wait_for_io_hold_up_no_other():
    app = asgi.PriorityMiddleware(computing)
    async with ka.Scheduler(timer=now):
        answers = await offer(app, 500, 3, [{"cost": 0.001, "pause": 10}])
    assert {code for _, code, _ in answers} == {200} and max(took for _, _, took in answers) < 10.1


@on_jumping_clock
async def test_busy_background_jobs_do_not_keep_requests_of_their_priority_out():
    async def crunch():
        while True:
            asyncio.get_running_loop()._selector.now += 0.0005
            await ka.maybe_yield()

    async with ka.Scheduler(timer=now) as jobs:
        for _ in range(20):
            ka.spawn(crunch())
        answers = await offer(asgi.PriorityMiddleware(computing), 50, 3, [{"cost": 0.001, "pause": 1}])
        await jobs.aclose()
    assert {code for _, code, _ in answers} == {200}


@on_jumping_clock
async def test_a_tenant_that_floods_the_server_has_only_its_own_requests_refused():
    hog, small = ka.Share(), ka.Share()
    app = asgi.PriorityMiddleware(computing, lambda scope: (MEDIUM, scope["share"]))
    async with ka.Scheduler(timer=now):
        answers = await offer(app, 300, 4, [{"share": small}] + [{"share": hog}] * 9)
    assert {(scope["share"], code) for scope, code, _ in answers} == {(small, 200), (hog, 200), (hog, 503)}


@pytest.mark.parametrize("trouble", ["a semaphore", "computing"])
@on_jumping_clock
async def test_a_route_that_is_stuck_or_computes_for_long_is_refused_and_spares_the_others(trouble):
    connections = ka.Semaphore(2)

    async def routes(scope, receive, send):
        if scope["path"].startswith("/orders"):
            scope["path_params"] = {"customer": scope["path"].split("/")[2]}
            if trouble == "a semaphore":
                async with connections:
                    await asyncio.sleep(0.05)
            for _ in range(50 * (trouble == "computing")):
                asyncio.get_running_loop()._selector.now += 0.001
                await ka.maybe_yield()
        await answer(send)

    paths = [path for name in "abcdefghijklmnopqrst" for path in (f"/orders/{name}", f"/items/{name}")]
    async with ka.Scheduler(timer=now):
        answers = await offer(asgi.PriorityMiddleware(routes), 200, 4, [{"path": each} for each in paths])
    outcomes = {(scope["path"].split("/")[1], code) for scope, code, _ in answers}
    assert outcomes == {("items", 200), ("orders", 200), ("orders", 503)}
    assert max(took for _, _, took in answers) < 2


@on_jumping_clock
async def test_a_line_that_its_own_refusals_have_emptied_gets_no_new_second_to_grow_in():
    async def slow(scope, receive, send):
        for _ in range(4):
            asyncio.get_running_loop()._selector.now += 0.005
            await ka.maybe_yield()
        await answer(send)

    async with ka.Scheduler(timer=now):
        answers = await offer(asgi.PriorityMiddleware(slow), 100, 6, [{"path": "/a"}, {"path": "/b"}])
    assert max(took for _, code, took in answers[200:] if code == 503) < 0.3


@pytest.mark.parametrize(("own_bound", "refused_at"), [(None, 1), (3, 3)])
@on_jumping_clock
async def test_the_wait_behind_a_limit_has_the_limits_bound_or_else_the_middlewares(own_bound, refused_at):
    app = asgi.PriorityMiddleware(inner := Gated(), limit=ka.Limit(1, max_wait=own_bound))
    async with ka.Scheduler(timer=FakeTimer()):
        holder = asyncio.create_task(status(app))
        await turns()
        assert (await status(app), now()) == (503, pytest.approx(refused_at, abs=0.02))
        inner.gate.set()
        assert await holder == 200


async def test_a_high_request_waits_only_for_the_slots_of_other_high_requests():
    limit = ka.Limit(2)
    app = asgi.PriorityMiddleware(inner := Gated(), by_scope, limit, None)
    async with ka.Scheduler():
        requests = asyncio.gather(*[status(app, priority=each) for each in [LOW] * 3 + [HIGH] * 3])
        await turns()
        assert (inner.entered, limit.active, limit.waiting) == (4, 4, 2)
        inner.gate.set()
        assert (await requests, limit.active) == ([200] * 6, 0)


async def test_a_slot_is_free_once_the_response_has_ended_and_not_before():
    limit, steps = ka.Limit(1), asyncio.Queue()

    async def stream_then_linger(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "more_body": True})
        await steps.get()
        await send({"type": "http.response.body"})
        await steps.get()

    async with ka.Scheduler():
        request = asyncio.create_task(call(asgi.PriorityMiddleware(stream_then_linger, limit=limit)))
        for active in (1, 0):
            await turns()
            assert (limit.active, request.done()) == (active, False)
            steps.put_nowait(None)
        await request


@pytest.mark.parametrize("has_limit", [False, True])
@on_jumping_clock
async def test_a_client_that_has_gone_leaves_the_line_and_one_that_stays_keeps_its_whole_body(has_limit):
    lock, bodies = ka.Lock(), []

    async def read_all(scope, receive, send):
        async with lock:
            body, message = b"", {"more_body": True}
            while message.get("more_body"):
                body += (message := await receive())["body"]
            bodies.append(body)
            await answer(send)

    def ask(*messages):
        inbox = asyncio.Queue()
        for each in messages:
            inbox.put_nowait(each)
        return asyncio.create_task(status(app, receive=inbox.get)), inbox

    def part(body, more_body=False):
        return {"type": "http.request", "body": body, "more_body": more_body}

    app = asgi.PriorityMiddleware(read_all, limit=ka.Limit(1) if has_limit else None)
    async with ka.Scheduler(timer=FakeTimer()):
        async with lock:
            first = [ask(part(b""))[0] for _ in range(8)]
            gone, _ = ask(part(b"gone"), {"type": "http.disconnect"})
            slow, slows_inbox = ask(part(b"sl", True))
            large, larges_inbox = ask(*[part(bytes(50_000), True)] * 9, part(b""))
            await asyncio.sleep(0.2)
            assert gone.done() and larges_inbox.qsize() == 8
        await asyncio.sleep(0.1)
        slows_inbox.put_nowait(part(b"ow"))
        assert await asyncio.gather(*first, slow, large) == [200] * 10
    assert bodies == [b""] * 8 + [b"slow", bytes(450_000)]


async def test_a_waiting_request_that_expects_100_continue_is_not_read():
    app = asgi.PriorityMiddleware(inner := Gated(), limit=ka.Limit(1))
    inbox = asyncio.Queue()
    inbox.put_nowait({"type": "http.request"})
    async with ka.Scheduler():
        requests = asyncio.gather(status(app), status(app, receive=inbox.get, headers=[(b"expect", b"100")]))
        await turns()
        inner.gate.set()
        assert (await requests, inbox.qsize()) == ([200, 200], 1)


async def test_a_high_request_on_a_new_connection_passes_those_that_connected_before_it():
    uvicorn = pytest.importorskip("uvicorn")
    served = []

    async def note(scope, receive, send):
        served.append(scope["path"])
        await answer(send)

    app = asgi.PriorityMiddleware(note, lambda scope: ka.Priority[scope["path"][1:]], max_wait=None)
    listener = socket.create_server(("127.0.0.1", 0), backlog=128)
    clients = [socket.create_connection(listener.getsockname()) for _ in range(60)]
    for client in clients:
        client.sendall(
            b"GET /%s HTTP/1.1\r\nHost: test\r\n\r\n" % (b"HIGH" if client is clients[-1] else b"LOW")
        )
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, ws="none"))
    async with ka.Scheduler(time_slice=60):
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: len(served) == len(clients))
        server.should_exit = True
        await serving
    for client in clients:
        client.close()
    assert served[0] == "/HIGH"
