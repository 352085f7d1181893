"""Small ASGI applications, and a stand-in for their server."""

import asyncio
import contextlib

import kerosene_async as ka

HIGH, MEDIUM, LOW = ka.Priority.HIGH, ka.Priority.MEDIUM, ka.Priority.LOW


async def answer(send, text="done"):
    body = text.encode()
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def hello(scope, receive, send):
    await answer(send)


class Gated:
    """An application whose requests wait to be let through."""

    def __init__(self):
        self.gate = asyncio.Event()
        self.entered = self.left = 0

    async def __call__(self, scope, receive, send):
        self.entered += 1
        try:
            await self.gate.wait()
            await answer(send)
        finally:
            self.left += 1


async def call(app, kind="http", receive=None, **extra):
    """Be the server for one request, and return what the application sent."""
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": kind, "path": "/", "headers": [], **extra}
    await app({"method": "GET"} | scope if kind == "http" else scope, receive or asyncio.Event().wait, send)
    return sent


async def status(app, **extra):
    return (await call(app, **extra))[0]["status"]


def by_scope(scope):
    return scope.get("priority", MEDIUM)


@contextlib.asynccontextmanager
async def lifespan_of(app):
    """Be the server for the lifespan. The block gets the queue of what the application sends later."""
    inbox, outbox = asyncio.Queue(), asyncio.Queue()
    inbox.put_nowait({"type": "lifespan.startup"})
    task = asyncio.create_task(app({"type": "lifespan", "state": {}}, inbox.get, outbox.put))
    assert await outbox.get() == {"type": "lifespan.startup.complete"}
    try:
        yield outbox
    finally:
        inbox.put_nowait({"type": "lifespan.shutdown"})
        await task
