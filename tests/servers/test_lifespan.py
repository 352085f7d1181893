"""asgi.lifespan: in this process, and under the real `uvicorn` command."""

import asyncio
import contextlib
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import kerosene_async as ka
from kerosene_async import asgi
from tests.embedding.support import PATIENCE, server_process
from tests.support import TERMINATED, WINDOWS, run_python, send_signal, turns, until

httpx = pytest.importorskip("httpx")
pytest.importorskip("uvicorn")
pytest.importorskip("starlette")


async def test_cancelling_a_lifespan_that_is_stopping_cuts_the_grace_short():
    engine, jobs = ka.Engine(grace=3600), []

    async def serve():
        async with asgi.lifespan(engine):
            jobs.append(engine.scheduler.spawn(asyncio.Event().wait()))

    task = asyncio.create_task(serve())
    await until(lambda: jobs)
    task.cancel()
    await asyncio.wait([task])
    assert jobs[0].cancelled()


async def test_lifespan_starts_and_stops_the_engine_even_if_it_is_cancelled():
    events = []

    @ka.module
    async def part(ctx):
        yield
        await turns()
        events.append("stopped")

    async def live():
        async with asgi.lifespan(ka.Engine([part])) as engine:
            events.append(engine.running)
            await asyncio.Event().wait()

    task = asyncio.create_task(live())
    await until(lambda: events)
    task.cancel()
    await asyncio.wait([task])
    assert (events, task.cancelled()) == ([True, "stopped"], True)


@pytest.mark.parametrize("kind", [ka.ModuleError, ka.ClosedError])
async def test_lifespan_raises_if_the_engine_does_not_start(kind):
    @ka.module
    async def part(ctx):
        if kind is ka.ModuleError:
            raise OSError("no database")
        ctx.engine.stop()
        yield

    with pytest.raises(kind):
        async with asgi.lifespan(ka.Engine([part])):
            pytest.fail("it must not serve")


UNDER_TEST_CLIENTS = """
    import asyncio, warnings
    import httpx
    import kerosene_async as ka
    from tests.servers.fragile_app import create_app

    with warnings.catch_warnings(action="ignore"):  # it would like another HTTP library
        from starlette.testclient import TestClient

    async def with_transport(app):
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
        async with app.router.lifespan_context(app), client:
            await client.get("/plain/fail")
            await client.get("/plain/stopped")
            print((await client.get("/job/state")).status_code)

    def with_test_client(app):
        with TestClient(app) as client:
            client.get("/plain/fail")
            client.get("/plain/stopped")
            print(client.get("/job/state").status_code)

    for use in (lambda app: asyncio.run(with_transport(app)), with_test_client):
        try:
            use(create_app())
        except ka.ModuleError:
            print("raised")
"""


def test_under_a_test_client_a_fatal_error_is_raised_and_the_process_lives():
    result = run_python(UNDER_TEST_CLIENTS)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == ["503", "cleaned", "raised"] * 2


# lifespan, under the `uvicorn` command


@contextlib.contextmanager
def command(factory="create_app", *options):
    target = f"tests.servers.fragile_app:{factory}"
    with server_process(
        [sys.executable, "-m", "uvicorn", "--factory", target, "--port", "0", *options]
    ) as it:
        yield it


def get(server, path):
    return httpx.get(f"http://{server.address}{path}", timeout=PATIENCE, trust_env=False)


@pytest.mark.slow
def test_a_failure_at_the_start_ends_the_command():
    with command("failing_at_start", "--loop", "asyncio") as server:
        assert server.exit_status() == 3
        assert "no database" in server.output and "Uvicorn running" not in server.output


@pytest.mark.slow
def test_sigterm_gives_jobs_their_grace():
    with command() as server:
        assert get(server, "/job/spawn").status_code == 200
        send_signal(server.process, signal.SIGTERM)
        assert server.exit_status() == TERMINATED  # uvicorn raises it again once it has finished
        assert "the job finished" in server.output and "Traceback" not in server.output


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["asyncio", "auto"])
def test_a_fatal_error_lets_requests_finish_and_exits_with_status_1(loop):
    with command("create_app", "--loop", loop) as server, ThreadPoolExecutor() as threads:
        requests = [threads.submit(get, server, path) for path in ("/job/outlast", "/plain/stopped")]
        while json.loads(get(server, "/job/state").text)["requests"] < 2:
            pass
        get(server, "/plain/fail")
        assert [request.result().status_code for request in requests] == [200, 200]
        assert server.exit_status() == 1
        assert "the database has gone" in server.output
        assert "cleaned" in server.output  # the rest of the application's lifespan was not cut short
        assert "Finished server process" in server.output.splitlines()[-1]


@pytest.mark.slow
def test_a_failure_in_the_stop_exits_with_status_1():
    with command("failing_at_stop") as server:
        get(server, "/job/state")
        send_signal(server.process, signal.SIGTERM)
        assert server.exit_status() == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "expected"), [("/plain/stop", 0 if WINDOWS else TERMINATED), ("/plain/exit", 7)]
)
def test_the_engine_can_end_the_command(path, expected):
    with command() as server:
        get(server, path)
        assert server.exit_status() == expected
