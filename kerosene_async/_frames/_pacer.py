"""Waits for the moment that a frame is due, while background jobs have the time."""

from __future__ import annotations

import asyncio
import math
import time

from .._jobs._dispatcher import Dispatcher
from .._jobs._promise import Promise

# Loop timers are off by up to a millisecond either way, so they cover all but the last stretch. That is
# slept in short naps with a loop turn after each, and the very end, where a nap would overshoot, is spun.
_LAST_STRETCH = 0.002
_NAP = 0.0005
_SPIN = 0.00012

_QUIET_TURNS = 3  # on virtual time: turns with nothing to run before the background counts as finished


class Pacer:
    """While jobs are running, the dispatcher rings its own alarm. The pacer wakes it when it is idle."""

    def __init__(self, dispatcher: Dispatcher, minimum: float, virtual: bool) -> None:
        self._dispatcher = dispatcher
        self._minimum = minimum
        self._virtual = virtual
        self._handle: asyncio.Handle | None = None
        self._quiet_turns = 0
        self._wakes = 0  # these two are the dispatcher's, as last seen
        self._stamp = 0.0

    async def wait_until(self, due: float) -> None:
        dispatcher = self._dispatcher
        promise: Promise[None] = Promise(dispatcher.loop)
        dispatcher.alarm.set(promise, due, self._minimum, dispatcher.time_slice)
        self._quiet_turns = 0
        self._wakes = dispatcher.wakes
        self._check_in(0.0 if self._virtual else due - dispatcher.now())
        try:
            await promise
        finally:
            dispatcher.alarm.clear()
            if self._handle is not None:
                self._handle.cancel()

    def _check_in(self, remaining: float) -> None:
        dispatcher = self._dispatcher
        if remaining > _LAST_STRETCH + 0.0005:
            self._handle = dispatcher.call_later(remaining - _LAST_STRETCH, self._check)
        else:
            check = self._check_virtual if self._virtual else self._check
            self._handle = dispatcher.loop.call_soon(check, context=dispatcher.context)

    def _check(self) -> None:
        dispatcher = self._dispatcher
        due = dispatcher.alarm.due_at
        if due == math.inf:
            return  # it has rung
        remaining = due - dispatcher.now()
        # Jobs that futures wake can be busy on every turn, yet never scheduled. A nap would slow them, and
        # their single steps do not get as far as ringing the alarm.
        busy = self._any_woke() or dispatcher.stamp != self._stamp or dispatcher.scheduled
        self._stamp = dispatcher.stamp
        if not busy and remaining <= _LAST_STRETCH + 0.0005:
            if remaining > _SPIN:
                time.sleep(min(_NAP, remaining - _SPIN))
                remaining = due - dispatcher.now()
            while 0 < remaining <= _SPIN and dispatcher.timer is None:
                remaining = due - dispatcher.now()
        if remaining <= 0 and not dispatcher.scheduled:
            dispatcher.turn()
        else:
            self._check_in(remaining)

    def _any_woke(self) -> bool:
        before, self._wakes = self._wakes, self._dispatcher.wakes
        return before != self._wakes

    def _check_virtual(self) -> None:
        quiet = not self._any_woke() and self._dispatcher.is_idle()
        self._quiet_turns = self._quiet_turns + 1 if quiet else 0
        if self._quiet_turns >= _QUIET_TURNS:
            self._dispatcher.alarm.ring()
        else:
            self._check_in(0.0)
