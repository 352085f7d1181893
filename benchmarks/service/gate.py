"""Admission by hand, for whole_service and overload."""

import asyncio
from collections.abc import Callable

from benchmarks._harness.serving import App, Message, Receive, Send, answer

MAX_WAIT = 0.1
MOST_TURNS = 50


class Gate:
    """`at_once` low requests run, each once the loop has gone quiet. The rest get 503 in time."""

    def __init__(self, app: App, is_low: Callable[[str], bool], at_once: int) -> None:
        self._app, self._is_low = app, is_low
        self._slots = asyncio.Semaphore(at_once)
        self._arrived = 0

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        self._arrived += 1
        if scope["type"] != "http" or not self._is_low(scope["path"]):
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
