"""Deadline: how long a stop waits."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Self

from .. import _platform, _time
from ._latch import Latch

_BEAT = 0.25
_STALL = 0.5  # a beat this late means that the loop stood still


class Deadline:
    """Passes after `seconds` of real time, unless it is cancelled first, as by leaving its `with` block.

    While the loop stands still, at a breakpoint or in a suspended process, nothing can use its time. So the
    first stall is not counted, and with a debugger loaded each later one counts as a single beat. To
    forgive them all would let a job that blocks in every step hold a stop for ever.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, seconds: float, on_passed: Callable[[], object] | None = None
    ) -> None:
        self.seconds = seconds
        self.passed = False
        self._loop = loop
        self._left = seconds
        self._has_stalled = False
        self._callbacks = [] if on_passed is None else [on_passed]
        self._set_timer()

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

    def _set_timer(self) -> None:
        delay = min(self._left, _BEAT)
        self._timer = self._loop.call_later(delay, self._beat, _time.now(), delay, context=Context())

    def _beat(self, set_at: float, delay: float) -> None:
        elapsed = max(delay, _time.now() - set_at)
        if elapsed - delay > _STALL:
            if not self._has_stalled:
                elapsed = 0.0
            elif _platform.debugger_is_loaded():
                elapsed = delay
            self._has_stalled = True
        self._left -= elapsed
        if self._left > 0:
            self._set_timer()
            return
        self.passed = True
        for callback in self._callbacks:
            callback()
