"""Managed threads: daemons that a stop waits for, and can leave behind. Their waits end on time."""

from __future__ import annotations

import asyncio
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Collection
from contextvars import copy_context
from dataclasses import dataclass

from .. import _checks, _platform, _time
from .._core import Instruments, Owner
from .._errors import ClosedError, log
from .._gate import LoopThread, referee
from .._jobs import Deadline

_stack_size_lock = threading.Lock()  # threading.stack_size() is one setting for the whole process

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


class StopToken:
    """Tells a managed thread when to return. Any thread may use it."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event = threading.Event()

    @property
    def stopped(self) -> bool:
        """Whether a stop has been asked for."""
        return self._event.is_set()

    def sleep(self, seconds: float) -> bool:
        """Block for `seconds`. Return True as soon as a stop is asked for, else False."""
        seconds = _checks.number("the seconds of token.sleep()", seconds, zero=True, infinite=True)
        return wait_on_time(self._event, seconds)


@dataclass(frozen=True, slots=True)
class ThreadStats:
    name: str
    module: str
    stopping: bool


class ThreadSet:
    """One owner's threads. They are daemons, so that one which is left behind cannot delay the exit."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._tokens: dict[threading.Thread, StopToken] = {}

    def start(
        self,
        name: str,
        fn: Callable[[StopToken], object],
        on_crash: Callable[[BaseException], object],
        stack_size: int | None = None,
        *,
        parks: bool = True,
    ) -> tuple[threading.Thread, StopToken]:
        token, loop = StopToken(), LoopThread.of(self._owner.dispatcher.loop)

        def run() -> None:
            with _stack_size_lock:  # or the referee, which this thread may start, would get its stack size
                pass
            try:
                with referee.watching(loop, fn, parks=parks):
                    fn(token)
            except BaseException as error:
                was_told = isinstance(error, ClosedError) and token.stopped
                if not (was_told or self._owner.excuses(error, copy_context())):
                    on_crash(error)

        args = (self._owner.new_context(), run)
        thread = threading.Thread(target=self._owner.call, args=args, name=name, daemon=True)
        _start(thread, stack_size)
        self._tokens = {each: its for each, its in self._tokens.items() if each.is_alive()}
        self._tokens[thread] = token
        return thread, token

    def request_stop(self) -> None:
        for token in self._tokens.values():
            request_stop(token)

    async def wait(self, deadline: Deadline) -> None:
        """Wait for the threads, and leave behind those that outlast `deadline`."""
        stuck = await wait_for_threads(list(self._tokens), deadline)
        # A closing scope and a halting engine can both be waiting for one ticker; the first reports it.
        stuck = [thread for thread in stuck if self._tokens.pop(thread, None)]
        leave_behind(stuck, deadline.seconds, self._owner.dispatcher.instruments)

    def stats(self) -> list[ThreadStats]:
        module = self._owner.account.module or ""
        return [
            ThreadStats(each.name, module, token.stopped)
            for each, token in self._tokens.copy().items()
            if each.is_alive()
        ]


def request_stop(token: StopToken) -> None:
    token._event.set()


def _start(thread: threading.Thread, stack_size: int | None) -> None:
    with _stack_size_lock:
        if stack_size is None:
            thread.start()
            return
        usual = _platform.set_stack_size(stack_size)
        try:
            thread.start()
        finally:
            threading.stack_size(usual)


async def wait_for_threads(threads: list[threading.Thread], deadline: Deadline) -> list[threading.Thread]:
    """Wait until they have ended or the deadline has passed. Return those still alive.

    It polls: a thread can announce that it is about to end, but not that it has.
    """
    pause = _time.MILLISECOND
    while (threads := [thread for thread in threads if thread.is_alive()]) and not deadline.passed:
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return threads


def leave_behind(threads: Collection[threading.Thread], timeout: float, instruments: Instruments) -> None:
    frames = sys._current_frames() if threads else {}
    for thread in threads:
        frame = frames.get(thread.ident or 0)
        stack = "".join(traceback.format_stack(frame)).rstrip() if frame else ""
        log.error(
            "thread %r did not stop within %g s and is left behind, at:\n%s", thread.name, timeout, stack
        )
        instruments.tell("left_behind", "thread", repr(thread.name))
