"""A FastAPI application for the admission benchmarks, and the ways of putting it behind a door.

One request in eight is HIGH, and one in three of either priority has a plain `def` handler. A handler takes
three steps of computing, with a wait after each.
"""

import asyncio
import time
from typing import Any, NamedTuple

import kerosene_async as ka
from kerosene_async import asgi

from .background import burn
from .open_client import Answer
from .serving import STEPS, App, Message, Receive, Send, answer, serve
from .timing import sized

NEEDS = ["fastapi", "uvicorn", "httptools"]
PATHS = [f"/{'low' if n % 8 else 'high'}/{'async' if n % 3 else 'def'}" for n in range(24)]
MAX_WAIT = 0.1
MOST_TURNS = 50


class Handlers(NamedTuple):
    step: float
    pause: float
    at_once: int
    """The size of the gate, large enough to keep the core busy."""


HANDLERS = {
    "1 ms": Handlers(0.0003, 0.001, 8),
    "0.1 ms": Handlers(0.00003, 0.001, 32),
    "10 ms": Handlers(0.003, 0.001, 2),
    "waiting": Handlers(0.0001, 0.03, 128),
}
CONNECTIONS = {"kept alive": False, "new": True}


def bare(handlers: Handlers) -> Any:
    from fastapi import FastAPI
    from fastapi.responses import PlainTextResponse

    app = FastAPI()

    @app.get("/{priority}/async")
    async def on_loop(priority: str) -> PlainTextResponse:
        for _ in range(STEPS):
            burn(handlers.step)
            await asyncio.sleep(handlers.pause)
        return PlainTextResponse(f"/{priority}/async\n")

    @app.get("/{priority}/def")
    def on_thread(priority: str) -> PlainTextResponse:
        for _ in range(STEPS):
            burn(handlers.step)
            time.sleep(handlers.pause)
        return PlainTextResponse(f"/{priority}/def\n")

    return app


def is_high(path: str) -> bool:
    return path.startswith("/high")


def choose(scope: Message) -> ka.Priority:
    return ka.Priority.HIGH if is_high(scope["path"]) else ka.Priority.LOW


def with_middleware(handlers: Handlers) -> App:
    app = bare(handlers)
    app.add_middleware(asgi.PriorityMiddleware, choose=choose)
    return app


class Gate:
    """By hand: `at_once` LOW requests run, each once the loop has gone quiet. The rest get 503 in time."""

    def __init__(self, app: App, at_once: int) -> None:
        self._app = app
        self._slots = asyncio.Semaphore(at_once)
        self._arrived = 0

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        self._arrived += 1
        if scope["type"] != "http" or is_high(scope["path"]):
            return await self._app(scope, receive, send)
        try:
            async with asyncio.timeout(MAX_WAIT):
                await self._slots.acquire()
        except TimeoutError:
            return await answer(scope, send, 503)
        try:
            for _ in range(MOST_TURNS):
                seen = self._arrived
                await asyncio.sleep(0)
                if seen == self._arrived:
                    break
            await self._app(scope, receive, send)
        finally:
            self._slots.release()


def with_gate(handlers: Handlers) -> App:
    app = bare(handlers)
    app.add_middleware(Gate, at_once=handlers.at_once)
    return app


async def capacity_of(handlers: Handlers, are_new: bool) -> float:
    """The requests a second that the bare application serves in a closed loop."""
    seconds = sized(1.5, quick=0.15)
    answers = await serve(
        bare(handlers),
        PATHS,
        seconds=seconds,
        rate=None,
        connections=sized(2 * handlers.at_once + 8, quick=4),
        is_framework=True,
        are_new=are_new,
    )
    return sum(seconds / 3 < each.ended <= seconds for each in answers) / (seconds * 2 / 3) or 1 / seconds


def per_cent(answers: list[Answer], status: int) -> float:
    return sum(each.status == status for each in answers) / len(answers) * 100
