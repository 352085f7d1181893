"""Timeouts and beats in game time, and delays on virtual time."""

from __future__ import annotations

import asyncio
import math
from types import TracebackType
from typing import Any, Self

from .. import _checks, _time
from .._errors import ClosedError
from .._jobs import _spawn
from .._jobs._dispatcher import Dispatcher
from .._jobs._job import Job
from .._jobs._job_set import JobSet
from .._jobs._loop_clock import LoopClock
from .._jobs._priority import Priority
from .._jobs._timeline import Moment, Timeline
from ._clock import EPSILON
from ._waits import Waits, find_waits, sleep


class _AlarmOf(JobSet):
    """Tells a search for deadlocks that a task may have only this job to end its wait."""

    def __init__(self, task: Any) -> None:
        super().__init__()
        self._task = task

    def waiters(self) -> list[Any]:
        return [self._task]


class Timeout:
    """What `timeout()` returns."""

    def __init__(self, seconds: float | None, unscaled: bool) -> None:
        self._seconds = seconds
        self._unscaled = unscaled
        self._task: Any = None
        self._cancelling_at_entry = 0
        self._alarm: tuple[Job[None], Moment] | None = None
        self._error: Exception | None = None  # for leaving to raise, once the alarm has cancelled the task

    def expired(self) -> bool:
        """Whether the time ran out."""
        return isinstance(self._error, TimeoutError)

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise RuntimeError("a timeout can be entered only once: call timeout() again")
        self._task = asyncio.current_task()
        self._cancelling_at_entry = self._task.cancelling()
        if self._seconds is not None:
            waits = find_waits("timeout()")
            waits.check_caller("anything under timeout()")
            owner = waits.callers_owner()
            moment = waits.timelines_of(owner, self._unscaled).seconds.shared_moment(self._seconds, owner)
            ringing = self._ring_at(moment, max(_spawn.current_priority() or Priority.HIGH, Priority.MEDIUM))
            self._alarm = _spawn.start(waits.alarms, ringing, Priority.HIGH, "timeout"), moment
            _AlarmOf(self._task).add(self._alarm[0])
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._alarm is not None:
            (job, moment), self._alarm = self._alarm, None
            moment.leave()
            if not job.done():
                job.priority = Priority.HIGH
                job.cancel()
        is_ours = self._error is not None and self._task.uncancel() <= self._cancelling_at_entry
        if is_ours and isinstance(error, asyncio.CancelledError):
            raise type(self._error)(*self._error.args) from error  # type: ignore[misc, union-attr]

    async def _ring_at(self, moment: Moment, priority: Priority) -> None:
        """As a script no higher than its task, so that waits which were due sooner in a frame end first."""
        job: Any = asyncio.current_task()
        job.priority = priority
        try:
            await moment
        except ClosedError:
            self._error = ClosedError("the wait under timeout() is ended, because the engine has stopped")
        except RuntimeError as deadlock:
            self._error = deadlock.with_traceback(None)
        else:
            self._error = TimeoutError(f"{self._seconds:g} s of game time have passed")
        self._task.cancel()


def timeout(seconds: float | None, *, unscaled: bool = False) -> Timeout:
    """`asyncio.timeout` in game time: `async with` it, and it raises TimeoutError. None is no limit.

    It ends in the frame in which `sleep(seconds)` would, and can be used wherever that can.
    """
    if seconds is not None:
        seconds = _checks.number("the seconds of timeout()", seconds, zero=True, infinite=True)
    return Timeout(seconds, _checks.flag("unscaled", unscaled))


class Every:
    """What `every()` returns. It is no async generator, so a `break` leaves nothing to close."""

    def __init__(self, seconds: float, unscaled: bool) -> None:
        self._seconds = seconds
        self._unscaled = unscaled
        self._due: float | None = None  # of the last beat
        self._last = 0.0  # when that was taken
        self._timeline: Timeline | None = None  # that the caller followed last
        self._offset = 0.0  # from that timeline's time to the two above

    def __aiter__(self) -> Self:
        return self

    def _now(self, waits: Waits, at_least: float = 0.0) -> float:
        """A task that outlives its scope goes on in the engine's time, which has another reading."""
        timeline = waits.timelines_of(waits.callers_owner(), self._unscaled).seconds
        before, self._timeline = self._timeline or timeline, timeline
        if timeline is not before and timeline is waits.scripts.engines.seconds:
            self._offset = max(before.now + self._offset, at_least) - timeline.now
        return timeline.now + self._offset

    async def __anext__(self) -> float:
        waits = find_waits("every()")
        waits.check_caller("every()")
        seconds, now = self._seconds, self._now(waits)
        if self._due is None:
            self._due = self._last = now
        due = min(self._due, now) + seconds
        # A beat about as short as a frame is often just past, through jitter alone. That one is not skipped.
        slack = seconds if seconds < 2 * waits.beat.period else 0.0
        if due + slack <= now + EPSILON:
            due += seconds * (math.floor((now - due + EPSILON) / seconds) + 1)
        await sleep(max(due - now, 0.0), unscaled=self._unscaled)
        self._due = due
        before, self._last = self._last, self._now(waits, max(due, self._last + seconds))
        return max(self._last - before, 0.0)


def every(seconds: float, *, unscaled: bool = False) -> Every:
    """For `async for`: a beat in game time, first after one period. Each item is the time since the last.

    It does not drift. Beats that pass in a stall or in the loop's body are skipped, and there is at most one
    in a frame. Otherwise it is like `sleep()`.
    """
    return Every(_checks.number("the seconds of every()", seconds), _checks.flag("unscaled", unscaled))


class VirtualClock:
    """A LoopClock for `fps=None`: each frame moves it by its length, whatever the pause and the scale.

    No frames run while modules start or stop, so a sleep then ends in real time.
    """

    def __init__(self, dispatcher: Dispatcher, waits: Waits) -> None:
        self._dispatcher = dispatcher
        self._waits = waits
        self._timeline = waits._zones.virtual
        self._offset = -self._timeline.now
        self._timer: asyncio.Handle

    def now(self) -> float:
        return self._timeline.now + self._offset

    async def sleep(self, seconds: float) -> None:
        if seconds <= 0:
            await asyncio.sleep(0)
            return
        due = self.now() + seconds
        moment = self._timeline.own_moment(seconds, None, None)
        self._set_timer(min(seconds, _time.LONGEST_WAIT), moment)
        try:
            await moment
        finally:
            self._timer.cancel()
            moment.leave()
        self._offset += max(due - self.now(), 0.0)

    def _set_timer(self, seconds: float, moment: Moment) -> None:
        self._timer = self._dispatcher.call_later(seconds, self._end_unless_running, seconds, moment)

    def _end_unless_running(self, seconds: float, moment: Moment) -> None:
        if self._waits.have_modules_started and not self._dispatcher.stopping:
            self._set_timer(seconds, moment)
        else:
            moment.pass_early()


def new_clock(dispatcher: Dispatcher) -> LoopClock | VirtualClock:
    """For one job's delays that are not in game time. It reads 0 now."""
    waits: Waits = dispatcher.locals[Waits]
    return VirtualClock(dispatcher, waits) if waits.beat.is_exact else LoopClock(dispatcher.loop)
