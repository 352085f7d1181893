"""Has the loop call a function, once for any number of requests from any thread."""

import asyncio
import contextlib
from collections.abc import Callable
from contextvars import Context


class LoopWaker:
    """One call_soon_threadsafe per item would be slow, and would fill the pipe that also carries signals.

    A sender (1) queues its item, then (2) wakes the loop unless `pending` is set. The loop (a) clears
    `pending`, then (b) reads the queue. If 2 finds it set, then a has yet to happen, so b will see the item.
    """

    __slots__ = ("_callback", "_loop", "pending")

    def __init__(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
        self._loop = loop
        self._callback = callback
        self.pending = False

    def wake(self) -> None:
        if not self.pending:
            self.pending = True
            with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is left to tell
                self._loop.call_soon_threadsafe(self._on_loop, context=Context())

    def _on_loop(self) -> None:
        self.pending = False
        self._callback()
