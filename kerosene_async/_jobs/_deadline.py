"""Deadline: how long a stop waits."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Self

from .._time import LONGEST_WAIT
from ._latch import Latch


class Deadline:
    """Passes after `seconds` of real time, unless it is cancelled first, as by leaving its `with` block."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, seconds: float, on_passed: Callable[[], object] | None = None
    ) -> None:
        self.seconds = seconds
        self.passed = False
        self._callbacks = [] if on_passed is None else [on_passed]
        self._timer = loop.call_later(min(seconds, LONGEST_WAIT), self._pass, context=Context())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    def cancel(self) -> None:
        self._timer.cancel()
        self._callbacks = []

    async def wait_for(self, latch: Latch) -> None:
        """Wait for `latch`, and open it when the deadline passes if nobody else has."""
        if not self.passed:
            self._callbacks.append(latch.open)
            await latch.wait()

    def _pass(self) -> None:
        self.passed = True
        for callback in self._callbacks:
            callback()
