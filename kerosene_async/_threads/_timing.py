"""Waits that end on time, even where the system's timers are coarse."""

from __future__ import annotations

import threading
from collections import deque

from .. import _time

TOLERANCE = 0.002  # a timer that is later than this is late
_MOST_EARLY = 0.02  # no timer is set earlier than this to make up for its lateness
_STALL = 0.05  # no timer is this coarse, so the process stood still

# Timers count as late if, of the recent ones, as many as a pair says were later than it says. Fewer prove
# nothing: a crowded machine often delays a wake-up by a few milliseconds, and would delay a nap too.
_RECENT = 8
_ENOUGH_LATE = ((3, 0.006), (7, TOLERANCE))

_TO_PASS = 3  # timers in a trial; on a coarse tick, a short timer that follows another is always late
_FIRST_TRUST = 1.0  # seconds until the first trial
_LONGEST_TRUST = 64.0


class Lateness:
    """Learns from `note` how late one kind of timer is. One thread only.

    Unless a process asks Windows for a fine timer, a wait for I/O, a lock or an event times out only on a
    tick of 15.6 ms. A nap is exact even there, but nothing can end it. So a wait is left to the timer for as
    long as that is safe, and the rest is slept in short naps.

    Whoever naps through a whole wait sets no timer, and would never find that timers have become fine, or
    were late only while the machine was busy. So what was learnt is trusted for a time, and then put on
    *trial*: timers are used again, in short pieces. If a run of them is on time, it is forgotten. The first
    late one ends the trial. That can delay a frame, so the next trial is twice as far off.
    """

    def __init__(self) -> None:
        self.seconds = 0.0  # 0 while timers count as fine
        self._recent: deque[float] = deque(maxlen=_RECENT)  # how late each timer was, less its excuse
        self._trust = self._trial_at = 0.0
        self._passed = 0  # timers that were on time in this trial

    def timer_for(self, seconds: float, margin: float = 0.0) -> float:
        """How long a timer to set, for a wait that should be over within `seconds`; 0 for none.

        The `margin` applies only if timers are late, and covers one that is later than any so far.
        """
        if not self.seconds:
            return seconds
        if _time.now() >= self._trial_at:
            return min(seconds, TOLERANCE)
        safe = seconds - self.seconds - margin
        return safe if safe >= _time.MILLISECOND else 0.0

    def note(self, asked: float, took: float, excused: float = 0.0) -> None:
        """A timer has fired. `excused` is the time for which other work may have held it up."""
        if took < asked / 2 or took - asked > _STALL:
            return  # nothing slept on this timer, or the process stood still
        now, late = _time.now(), took - asked - excused
        self._recent.append(late)
        if self.seconds and now - took >= self._trial_at:
            self._judge_trial(late, now)
        if self.seconds:
            if late > TOLERANCE:
                self.seconds = max(self.seconds, min(took - asked, _MOST_EARLY))
        elif late > TOLERANCE and self._are_enough_late():
            self.seconds = min(max(*self._recent, took - asked), _MOST_EARLY)
            self._trust_for(_FIRST_TRUST, now)

    def _are_enough_late(self) -> bool:
        return any(sum(late > limit for late in self._recent) >= count for count, limit in _ENOUGH_LATE)

    def _judge_trial(self, late: float, now: float) -> None:
        self._passed += 1
        if late > max(TOLERANCE, self.seconds / 3):
            self._trust_for(min(2 * self._trust, _LONGEST_TRUST), now)
        elif self._passed == _TO_PASS:
            self.seconds = 0.0
            self._recent.clear()

    def _trust_for(self, seconds: float, now: float) -> None:
        self._trust, self._trial_at, self._passed = seconds, now + seconds, 0


class _ThreadLateness(Lateness, threading.local):
    """Each thread learns for itself."""


_lateness = _ThreadLateness()


def wait_on_time(event: threading.Event, seconds: float) -> bool:
    """`event.wait(seconds)`, which times out on time once it has learnt how late this thread's timers are."""
    now = _time.now()
    due = now + seconds
    while not event.is_set() and (left := due - now) > 0:
        if timer := min(_lateness.timer_for(left, TOLERANCE), threading.TIMEOUT_MAX):
            if event.wait(timer):
                return True
            _lateness.note(timer, _time.now() - now)
            if timer == left:
                break
        else:
            _time.nap(min(left, _time.MILLISECOND))  # short, since the event cannot end a nap
        now = _time.now()
    return event.is_set()
