"""Timers that are not early, on a loop whose clock moves in coarse steps.

On Windows before Python 3.13, the clock of asyncio's own loops moves every 15.6 ms. Such a loop counts a
delay from the last step, and in each turn runs the timers that are due before the next. So while anything
keeps it turning, a timer is up to two steps early. There, ours are set again for the real time that is left.

Any other loop is believed, since its time may be a test's, which jumps.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, Protocol

from .. import _time
from ._dispatcher import Dispatcher

_FINE_STEP = 0.001


def coarse_step(loop: asyncio.AbstractEventLoop) -> float:
    """The step of the loop's clock; 0 if it is too small to matter."""
    step: float = getattr(loop, "_clock_resolution", 0.0)
    if step <= _FINE_STEP or (step == _time.MONOTONIC_STEP and not _has_usual_clock(loop)):
        return 0.0  # a loop with a clock of its own still has the system's step
    return step


def _has_usual_clock(loop: asyncio.AbstractEventLoop) -> bool:
    return getattr(loop.time, "__func__", None) is asyncio.BaseEventLoop.time


def refine_clock(loop: Any) -> None:
    """For a loop that is ours to change. Then `asyncio.sleep()` and timeouts are not early either."""
    if coarse_step(loop) and _has_usual_clock(loop):
        offset = loop.time() - _time.now()
        loop.time, loop._clock_resolution = lambda: _time.now() + offset, 1e-7


class Timer(Protocol):
    def cancel(self) -> None: ...


def call_after(dispatcher: Dispatcher, delay: float, fn: Callable[..., object], *args: object) -> Timer:
    """`dispatcher.call_later`, but not early."""
    if coarse_step(dispatcher.loop):
        return _CheckedTimer(dispatcher, delay, lambda: fn(*args))
    return dispatcher.call_later(delay, fn, *args)


class _CheckedTimer:
    def __init__(self, dispatcher: Dispatcher, delay: float, fn: Callable[[], object]) -> None:
        self._dispatcher = dispatcher
        self._due = _time.now() + delay
        self._handle = dispatcher.call_later(delay, self._check, fn)

    def cancel(self) -> None:
        self._handle.cancel()

    def _check(self, fn: Callable[[], object]) -> None:
        if (left := self._due - _time.now()) > 0:
            self._handle = self._dispatcher.call_later(left, self._check, fn)
        else:
            fn()


class LoopClock:
    """The loop's time since this was made, and `asyncio.sleep`, with real time in place of a coarse clock."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._step = coarse_step(loop)
        self._read: Callable[[], float] = _time.now if self._step else loop.time
        self._made_at = self._read()

    def now(self) -> float:
        return self._read() - self._made_at

    async def sleep(self, seconds: float) -> None:
        due = self.now() + seconds
        await asyncio.sleep(min(seconds, _time.LONGEST_WAIT))
        while self._step and (left := due - self.now()) > 0:
            await asyncio.sleep(min(left, _time.LONGEST_WAIT))
