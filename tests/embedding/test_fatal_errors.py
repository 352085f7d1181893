"""After a fatal error inside a host that goes on serving, the log says so at once and nothing hangs."""

import asyncio
import contextlib
import signal
import threading

import pytest

import kerosene_async as ka
from tests.embedding.support import server_process
from tests.support import errors, python_command, send_signal, until

uvicorn = pytest.importorskip("uvicorn")
fastapi = pytest.importorskip("fastapi")
httpx = pytest.importorskip("httpx")

CAUSES = {
    "thread": ka.EngineThreadError,
    "ticker": ka.EngineThreadError,
    "service": ka.ModuleError,
    "update": ka.ModuleError,
}


class Fragile(ka.Module):
    def __init__(self, cause):
        self.cause = cause
        self.broken = threading.Event()
        self.may_stop = asyncio.Event()

    def check(self, place):
        if place == self.cause and self.broken.is_set():
            raise OSError("the disk is on fire")

    async def start(self, ctx):
        self.ctx = ctx
        self.pool = ctx.pool("calls", 1)
        self.room = ctx.scope("room")
        self.ticker = ctx.ticker("tick", lambda dt: self.check("ticker"), hz=200)
        ctx.mailbox.on(str, len)
        ctx.thread("watch", self.watch)
        ctx.service("serve", self.serve())

    def watch(self, token):
        while not token.sleep(0.001):
            self.check("thread")

    async def serve(self):
        while True:
            await asyncio.sleep(0.001)
            self.check("service")

    async def update(self, frame):
        self.check("update")

    async def stop(self, ctx):
        await self.may_stop.wait()


@contextlib.asynccontextmanager
async def hosted(engine, uses):
    """A client of a FastAPI app whose lifespan holds the engine. `/NAME` tries `uses[NAME]`."""

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with engine:
            yield

    app = fastapi.FastAPI(lifespan=lifespan)

    @app.get("/{name}")
    async def use(name: str):
        try:
            outcome = uses[name]()
            if hasattr(outcome, "__await__"):
                await outcome
        except (Exception, asyncio.CancelledError) as error:
            return type(error).__name__
        return "worked"

    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", 0, ws="none", lifespan="on", log_config=None))
    serving = asyncio.create_task(server.serve())
    await until(lambda: server.started)
    port = server.servers[0].sockets[0].getsockname()[1]
    try:
        async with httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False, verify=False
        ) as client:
            yield client
    finally:
        server.should_exit = True
        await serving


@pytest.mark.parametrize("cause", CAUSES)
async def test_it_is_logged_at_once_and_every_later_use_raises_closed_error(cause, caplog):
    fragile = Fragile(cause)
    engine = ka.Engine([fragile], workers=2)
    uses = {
        "scheduler.spawn": lambda: engine.scheduler.spawn(asyncio.sleep(0)),
        "ka.spawn": lambda: ka.spawn(asyncio.sleep(0)),
        "ctx.spawn": lambda: fragile.ctx.spawn(asyncio.sleep(0)),
        "scope.spawn": lambda: fragile.room.spawn(asyncio.sleep(0)),
        "ctx.service": lambda: fragile.ctx.service("brief", asyncio.sleep(0)),
        "ctx.scope": lambda: fragile.ctx.scope("brief").aclose(),
        "ctx.thread": lambda: fragile.ctx.thread("brief", id),
        "map": lambda: ka.map(asyncio.sleep, [0]),
        "pool.run": lambda: fragile.pool.run(abs, 0),
        "pool.submit": lambda: fragile.pool.submit(abs, 0),
        "streaming.load": lambda: fragile.ctx.streaming.load("key", abs, 0),
        "mailbox.post": lambda: engine.mailbox.post("letter"),
        "mailbox.call": lambda: asyncio.wrap_future(engine.mailbox.call(abs, 0)),
        "ticker.call": lambda: asyncio.wrap_future(fragile.ticker.call(abs, 0)),
        "next_frame": ka.next_frame,
        "sleep": lambda: ka.sleep(0),
    }
    async with hosted(engine, uses) as client:

        async def outcomes():
            return {name: (await client.get(f"/{name}")).json() for name in uses}

        assert await outcomes() == dict.fromkeys(uses, "worked")
        fragile.broken.set()
        await until(lambda: engine.error)
        (record,) = errors(caplog)  # the module's stop has not ended yet
        assert "the disk is on fire" in record.getMessage()
        assert (await client.get("/scheduler.spawn")).json() == "ClosedError"
        fragile.may_stop.set()
        await engine.wait_stopped()
        assert await outcomes() == dict.fromkeys(uses, "ClosedError")
    assert type(engine.error) is CAUSES[cause] and isinstance(engine.error.__cause__, OSError)
    assert len(errors(caplog)) == 1


async def test_requests_that_were_waiting_on_the_engine_are_released():
    fragile = Fragile("thread")
    fragile.may_stop.set()
    engine = ka.Engine([fragile], workers=2, grace=0)
    counter, waiting, worker_may_go = ka.Counter(), [], threading.Event()

    def for_ever(**options):
        return engine.scheduler.spawn(asyncio.sleep(3600), **options)

    waits = {
        "job": (for_ever, "CancelledError"),
        "module's job": (lambda: fragile.ctx.spawn(asyncio.sleep(3600)), "CancelledError"),
        "counter": (lambda: (for_ever(counter=counter), counter.wait())[1], "ClosedError"),
        "map": (lambda: ka.map(asyncio.sleep, [3600]), "CancelledError"),
        "queued call": (lambda: fragile.pool.run(abs, 0), "worked"),
        "game time": (lambda: ka.sleep(3600), "ClosedError"),
        "scope": (lambda: fragile.room.wait_closed(), "worked"),
    }
    uses = {name: lambda wait=wait: waiting.append(wait) or wait() for name, (wait, _) in waits.items()}
    async with hosted(engine, uses) as client:
        fragile.pool.submit(worker_may_go.wait, 30)
        requests = {name: asyncio.create_task(client.get(f"/{name}")) for name in uses}
        await until(lambda: len(waiting) == len(waits))
        fragile.broken.set()
        await requests["module's job"]
        worker_may_go.set()
        outcomes = {name: (await request).json() for name, request in requests.items()}
    assert outcomes == {name: expected for name, (_, expected) in waits.items()}


@pytest.mark.slow
def test_a_lifespan_can_end_the_process_with_no_hold_on_the_server():
    source = """
        import asyncio, contextlib, signal
        import fastapi, uvicorn
        import kerosene_async as ka

        @ka.module
        async def fragile(ctx):
            ctx.thread("doomed", lambda token: token.sleep(0.1) or 1 / 0)
            yield
            print("stopped in order", flush=True)

        @contextlib.asynccontextmanager
        async def lifespan(app):
            try:
                async with ka.Engine([fragile], workers=1):
                    yield
            except ka.ModuleError:
                signal.raise_signal(signal.SIGTERM)
                raise

        uvicorn.run(fastapi.FastAPI(lifespan=lifespan), host="127.0.0.1", port=0, ws="none")
    """
    with server_process(python_command(source)) as server:
        assert server.exit_status() != 0
        assert "stopped in order" in server.output and "ZeroDivisionError" in server.output


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_stuck_work_does_not_keep_a_host_from_exiting(number):
    source = """
        import asyncio, contextlib, time
        import fastapi, uvicorn
        import kerosene_async as ka

        async def stubborn():
            while True:
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(3600)

        @ka.module
        async def stuck(ctx):
            ctx.thread("deaf", lambda token: time.sleep(3600))
            ctx.pool("calls", 1).submit(time.sleep, 3600)
            ctx.spawn(stubborn())
            yield
            print("stopped in order", flush=True)

        @contextlib.asynccontextmanager
        async def lifespan(app):
            async with ka.Engine([stuck], workers=1, stop_timeout=0.2):
                yield

        uvicorn.run(fastapi.FastAPI(lifespan=lifespan), host="127.0.0.1", port=0, ws="none")
    """
    with server_process(python_command(source)) as server:
        assert server.address
        send_signal(server.process, number)
        server.exit_status()
        for expected in ("kerosene-stuck-deaf", "stubborn", "stopped in order", "shutdown complete"):
            assert expected in server.output
