"""The time between two frames, which belongs to the background jobs."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable

from .. import _time
from .._jobs._dispatcher import Dispatcher
from .._jobs._idle import QUIET_TURNS_BESIDE_FUTURES, IdleWatch

# Loop timers are off by up to a millisecond either way, so they cover all but the last stretch. That is
# slept in short naps with a loop turn after each, and the very end, where a nap would overshoot, is spun.
_LAST_STRETCH = 0.002
_NAP = 0.0005
_SPIN = 0.00012

_BUSY_TURN = 0.00005  # a loop turn this long has run something, though it may be no job


class Background:
    """While jobs run, the policy starts the next frame by itself. This class covers the idle time."""

    def __init__(self, dispatcher: Dispatcher, minimum: float) -> None:
        self._dispatcher = dispatcher
        self._policy = dispatcher.policy
        self._turns = dispatcher.turns
        self._minimum = minimum
        self._is_real_time = self._turns.timer is None
        self._quiet_turns = QUIET_TURNS_BESIDE_FUTURES if self._is_real_time else 3
        self._checked_at = 0.0
        self._handle: asyncio.Handle
        self._watch: IdleWatch
        self._stamp = 0.0  # `Turns.stamp`, as last seen

    async def run(self, until: float, spare: float, ends_when_idle: bool) -> None:
        """The three priorities' minimums shrink to fit into `spare` seconds, though never to nothing."""
        minimum = min(self._minimum, max(spare / 3, self._minimum / 10))
        frame_start = self._policy.set_frame_due(until, minimum)
        self._watch = IdleWatch(self._dispatcher, self._quiet_turns)
        if ends_when_idle:
            self._checked_at = _time.now()
            self._on_next_turn(self._check_idle)
        else:
            self._check_time_in(until - self._turns.now())
        try:
            await frame_start
        finally:
            self._policy.clear_frame_due()
            self._handle.cancel()
            self._watch.close()

    def _on_next_turn(self, check: Callable[[], None]) -> None:
        self._handle = self._dispatcher.call_soon(check)

    def _check_idle(self) -> None:
        if self._is_real_time:
            before, self._checked_at = self._checked_at, _time.now()
            if self._checked_at >= self._policy.frame_due_at:
                self._turns.request()  # the policy starts the frame, once it has paid the minimums
            elif self._checked_at - before > _BUSY_TURN:
                self._watch.note_work()
        if self._watch.is_idle():
            self._policy.start_frame()
        else:
            self._on_next_turn(self._check_idle)

    def _check_time_in(self, remaining: float) -> None:
        if remaining > _LAST_STRETCH + _NAP:
            self._handle = self._dispatcher.call_later(remaining - _LAST_STRETCH, self._check_time)
        else:
            self._on_next_turn(self._check_time)

    def _check_time(self) -> None:
        turns, due = self._turns, self._policy.frame_due_at
        if due == math.inf:
            return  # the frame has started
        remaining = due - turns.now()
        # Jobs that futures wake can be busy on every turn, yet never scheduled. A nap would slow them, and
        # their single steps do not get as far as starting the frame.
        busy = self._watch.saw_work() or turns.stamp != self._stamp or turns.scheduled
        self._stamp = turns.stamp
        if not busy and remaining <= _LAST_STRETCH + _NAP:
            if remaining > _SPIN:
                _time.nap(min(_NAP, remaining - _SPIN))
                remaining = due - turns.now()
            while 0 < remaining <= _SPIN and turns.timer is None:
                remaining = due - turns.now()
        if remaining <= 0 and not turns.scheduled:
            turns.turn()
        else:
            self._check_time_in(remaining)
