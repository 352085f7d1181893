"""One shop in FastAPI, with the middleware's own scheduler, and in Litestar, with an engine.

Each notes what happens in the file `events` of the folder $SHOP. A held request waits for a file there.
"""

import asyncio
import contextlib
import math
import os
import time
from pathlib import Path

import kerosene_async as ka
from kerosene_async import asgi
from tests.support import until

FOLDER = Path(os.environ["SHOP"])
LIMITS = {"impatient": ka.Limit(1), "patient": ka.Limit(1, max_wait=math.inf)}


def note(event):
    with (FOLDER / "events").open("a") as events:
        events.write(f"{event}\n")


def choose(scope):
    _, first, *rest = scope["path"].split("/")
    if first == "held":
        note(f"arrived {rest[0]}")
        return asgi.Placement(limit=LIMITS.get(rest[0]))
    return ka.Priority.HIGH if first == "high" else ka.Priority.LOW


def noting_refusals(app):
    async def outer(scope, receive, send):
        async def note_and_send(message):
            if message.get("status") == 503:
                note(f"refused {scope['path']}")
            await send(message)

        await app(scope, receive, note_and_send)

    return outer


async def priority(level: str) -> str:
    return ka.current_priority().name


def on_thread(level: str) -> str:
    async def report():
        note(f"spawned at {ka.current_priority().name}")

    ka.spawn(report())
    return "spawned"


async def held(name: str) -> str:
    note(f"ran {name}")
    await until((FOLDER / name).exists)
    return name


async def export() -> str:
    async def finish_late():
        await until((FOLDER / "export").exists)
        await asyncio.to_thread(time.sleep, 0.2)
        note("exported")

    ka.spawn(finish_late())
    return "started"


async def ticks():
    while True:
        yield "data: tick\n\n"
        await asyncio.sleep(0.05)


async def echo(socket):
    await socket.accept()
    with contextlib.suppress(Exception):  # each framework has its own for a disconnection
        while True:
            await socket.send_text(f"{await socket.receive_text()} {ka.current_priority().name}")
    note("socket closed")


def with_fastapi():
    from fastapi import BackgroundTasks, FastAPI, WebSocket
    from fastapi.responses import PlainTextResponse, StreamingResponse

    @contextlib.asynccontextmanager
    async def lifespan(app):
        note("started")
        yield
        note("saved")

    app = FastAPI(lifespan=lifespan, default_response_class=PlainTextResponse)
    app.add_middleware(asgi.PriorityMiddleware, choose=choose)
    app.add_middleware(noting_refusals)
    app.get("/{level}/priority")(priority)
    app.get("/{level}/thread")(on_thread)
    app.post("/held/{name}")(held)
    app.post("/export")(export)
    app.get("/events")(lambda: StreamingResponse(ticks(), media_type="text/event-stream"))
    app.get("/download")(lambda: StreamingResponse(ticks(), media_type="text/csv"))

    @app.post("/later")
    async def later(tasks: BackgroundTasks):
        tasks.add_task(held, "later")
        tasks.add_task(note, "background done")

    @app.websocket("/high/echo")
    async def socket(socket: WebSocket):
        await echo(socket)

    return app


def with_litestar():
    from litestar import Litestar, Response, WebSocket, get, post, websocket
    from litestar.background_tasks import BackgroundTask, BackgroundTasks
    from litestar.response import Stream

    @ka.module
    async def store(ctx):
        note("started")
        yield
        note("saved")

    @get("/events")
    async def events() -> Stream:
        return Stream(ticks(), media_type="text/event-stream")

    @get("/download")
    async def download() -> Stream:
        return Stream(ticks(), media_type="text/csv")

    @post("/later", status_code=200)
    async def later() -> Response:
        tasks = [BackgroundTask(held, "later"), BackgroundTask(note, "background done")]
        return Response("", background=BackgroundTasks(tasks))

    @websocket("/high/echo")
    async def socket(socket: WebSocket) -> None:
        await echo(socket)

    routes = [
        get("/{level:str}/priority")(priority),
        get("/{level:str}/thread", sync_to_thread=True)(on_thread),
        post("/held/{name:str}", status_code=200)(held),
        post("/export", status_code=200)(export),
    ]
    engine = ka.Engine([store], grace=4)
    app = Litestar([*routes, events, download, later, socket], lifespan=[lambda app: asgi.lifespan(engine)])
    return noting_refusals(asgi.PriorityMiddleware(app, choose))


app = {"fastapi": with_fastapi, "litestar": with_litestar}[os.environ["SHOP_FRAMEWORK"]]()
