"""Wakes the loop from other threads, once for any number of rings."""

import asyncio
import contextlib
from collections.abc import Callable
from contextvars import Context


class Doorbell:
    """One call_soon_threadsafe per item would be slow, and would fill the pipe that also carries signals.

    A sender (1) queues its item, then (2) rings unless `ringing` is set. The loop (a) clears `ringing`,
    then (b) reads the queue. If 2 finds it set, then a has yet to happen, so b will see the item.
    """

    __slots__ = ("_answer", "_context", "_loop", "ringing")

    def __init__(self, loop: asyncio.AbstractEventLoop, answer: Callable[[], object]) -> None:
        self._loop = loop
        self._answer = answer
        self._context = Context()
        self.ringing = False

    def ring(self) -> None:
        if not self.ringing:
            self.ringing = True
            with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is left to tell
                self._loop.call_soon_threadsafe(self._on_loop, context=self._context)

    def _on_loop(self) -> None:
        self.ringing = False
        self._answer()
