"""A Starlette application whose engine fails on request, for test_lifespan.py."""

import asyncio
import contextlib
import sys

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.routing import Route

import kerosene_async as ka
from kerosene_async import asgi
from tests.support import until


class Fragile(ka.Module):
    name = "fragile"

    def __init__(self, fails_at):
        self.fails_at = fails_at

    async def start(self, ctx):
        if self.fails_at == "start":
            raise ConnectionError("no database")
        self.ctx = ctx

    async def stop(self, ctx):
        if self.fails_at == "stop":
            raise ConnectionError("cannot save")


def create_app(fails_at=None):
    engine = ka.Engine([fragile := Fragile(fails_at)], grace=30)
    state = {"requests": 0}

    async def fail():
        raise ConnectionError("the database has gone")

    async def leave():
        sys.exit(7)

    async def outlast():
        await until(lambda: not engine.running)
        await asyncio.sleep(0.2)
        print("the job finished", flush=True)

    async def act(request):
        match request.path_params["action"]:
            case "fail":
                fragile.ctx.service("database", fail())
            case "exit":
                ka.spawn(leave())
            case "stop":
                engine.stop()
            case "spawn":
                ka.spawn(outlast())
            case "outlast":
                state["requests"] += 1
                await outlast()
            case "stopped":
                state["requests"] += 1
                await engine.wait_stopped()
                await asyncio.sleep(0.2)
        return JSONResponse(state)

    @contextlib.asynccontextmanager
    async def lifespan(app):
        try:
            async with asgi.lifespan(engine):
                yield
        finally:
            await asyncio.sleep(0.01)
            print("cleaned", flush=True)

    def choose(scope):
        return ka.Priority.HIGH if scope["path"].startswith("/job/") else None

    return Starlette(
        routes=[Route("/{placement}/{action}", act)],
        middleware=[Middleware(asgi.PriorityMiddleware, choose)],
        lifespan=lifespan,
    )


def failing_at_start():
    return create_app("start")


def failing_at_stop():
    return create_app("stop")
