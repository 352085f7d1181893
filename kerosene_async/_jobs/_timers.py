"""Timers that are never early, and the deadlines of a stop, which a stalled loop does not use up.

On Windows before Python 3.13, the clock of asyncio's own loops moves every 15.6 ms. Such a loop counts a
delay from the last step, and in each turn runs the timers that are due before the next. So while anything
keeps it turning, a timer is up to two steps early. There, ours are set again for the real time that is left.
Any other loop is believed, since its time may be a test's, which jumps.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

from .. import _time
from .._asyncio import coarse_step
from .._core import Dispatcher, Job, Latch
from .._errors import log
from .._platform import debugger_is_loaded

_BEAT = 0.25
_REMINDER = 5.0
_STALL = 0.75  # this long between two readings means that the loop stood still


class Timer(Protocol):
    def cancel(self) -> object: ...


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

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, loop = dispatcher, dispatcher.loop
        self._step = coarse_step(loop)
        self._read: Callable[[], float] = _time.now if self._step else loop.time
        self._made_at = self._read()

    def now(self) -> float:
        return self._read() - self._made_at

    def call_later(self, seconds: float, fn: Callable[[], object]) -> Timer:
        return call_after(self._dispatcher, seconds, fn)

    async def sleep(self, seconds: float) -> None:
        due = self.now() + seconds
        await asyncio.sleep(min(seconds, _time.LONGEST_WAIT))
        while self._step and (left := due - self.now()) > 0:
            await asyncio.sleep(min(left, _time.LONGEST_WAIT))


class Deadline:
    """Passes after `seconds` of real time, unless it is cancelled first, as by leaving its `with` block."""

    def __init__(
        self, dispatcher: Dispatcher, seconds: float, on_passed: Callable[[], object] | None = None
    ) -> None:
        self.seconds = seconds
        self.passed = False
        self._callbacks = [] if on_passed is None else [on_passed]
        if _DeadlineClock not in dispatcher.locals:
            dispatcher.locals[_DeadlineClock] = _DeadlineClock(dispatcher)
        self._clock: _DeadlineClock = dispatcher.locals[_DeadlineClock]
        self._clock.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    def cancel(self) -> None:
        self._clock.discard(self)
        self._callbacks = []

    async def wait_for(self, latch: Latch) -> None:
        """Wait for `latch`, and open it when the deadline passes if nobody else has."""
        if not self.passed:
            self._callbacks.append(latch.open)
            await latch.wait()

    async def wait_for_jobs(self, jobs: list[Job[Any]]) -> None:
        for job in jobs:
            if not job.done():
                job.add_done_callback((ended := Latch()).open)
                await self.wait_for(ended)

    def _pass(self) -> None:
        self.passed = True
        for callback in self._callbacks:
            callback()


@contextlib.contextmanager
def reminders(dispatcher: Dispatcher, what: str, most: float) -> Iterator[None]:
    """Log at intervals what a stop is waiting for, so that it does not pass for a hang."""
    deadlines: list[Deadline] = []

    def remind() -> None:
        if 0 < (waited := len(deadlines) * _REMINDER) < most:
            log.warning("still waiting for %s, after %g s of at most %g", what, waited, most)
        deadlines.append(Deadline(dispatcher, _REMINDER, remind))

    remind()
    try:
        yield
    finally:
        deadlines[-1].cancel()


class _DeadlineClock:
    """One timer for all the deadlines of a dispatcher, which runs only while there are any.

    While the loop stands still, at a breakpoint or in a suspended process, nothing can use its time. So the
    first stall is not counted, and with a debugger loaded each later one counts as a single beat. To
    forgive them all would let a job that blocks in every step hold a stop for ever.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._pending: dict[Deadline, float] = {}  # with the time at which each passes
        self._time = self._read_at = 0.0
        self._has_stalled = False
        self._timer: Timer | None = None
        self._timer_at = math.inf

    def add(self, deadline: Deadline) -> None:
        if not self._pending:
            self._read_at, self._has_stalled = _time.now(), False
        self._advance()
        due = self._pending[deadline] = self._time + deadline.seconds
        if self._timer is None or due < self._timer_at:
            self._set_timer(due)

    def discard(self, deadline: Deadline) -> None:
        self._pending.pop(deadline, None)
        if not self._pending:
            self._set_timer(None)

    def _advance(self) -> bool:
        """Count the time since the last reading. Return whether that was a stall."""
        before, self._read_at = self._read_at, _time.now()
        elapsed = self._read_at - before
        stalled = elapsed > _STALL
        if not stalled:
            self._time += elapsed
        elif self._has_stalled:
            self._time += _BEAT if debugger_is_loaded() else elapsed
        self._has_stalled |= stalled
        return stalled

    def _set_timer(self, due: float | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if due is not None:
            self._timer_at = min(due, self._time + _BEAT)
            self._timer = call_after(self._dispatcher, max(self._timer_at - self._time, 0.0), self._beat)

    def _beat(self) -> None:
        if not self._advance():
            self._time = max(self._time, self._timer_at)  # a loop's timers may fire a little early
        passed = [deadline for deadline, due in self._pending.items() if due <= self._time]
        self._set_timer(min((due for due in self._pending.values() if due > self._time), default=None))
        for deadline in sorted(passed, key=self._pending.__getitem__):
            if deadline in self._pending:
                self.discard(deadline)
                deadline._pass()
