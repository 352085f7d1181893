"""Waiting in game time: for frames, seconds, fixed steps, conditions, beats and timeouts."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self, TypeVar

from .. import _checks, _time
from .._errors import ClosedError
from .._jobs import _dispatcher, _spawn
from .._jobs._asyncio_private import running_loop
from .._jobs._dispatcher import Dispatcher
from .._jobs._frame_jobs import FrameJobs
from .._jobs._job import Job, owner_of
from .._jobs._job_set import JobSet
from .._jobs._loop_clock import LoopClock
from .._jobs._owner import OWNER, STARTED_BY_STOP, Owner, Role
from .._jobs._priority import Priority
from .._jobs._quick_waits import NextFrame, Sleep, WaitFrames
from .._jobs._scripts import Scripts, after_frames, after_seconds
from .._jobs._timeline import Moment, Timeline, Timelines
from ._clock import EPSILON, Beat, Zones

F = TypeVar("F")
T = TypeVar("T")

DEADLOCK = (
    "so that frame would wait for ever. Spawn the work with ctx.spawn(), and do not await it in a frame."
)


class Waits:
    """An ordinary job goes straight to `scripts`. Every other caller is checked here first."""

    def __init__(
        self, dispatcher: Dispatcher, jobs: FrameJobs, scripts: Scripts, zones: Zones, beat: Beat
    ) -> None:
        self.scripts = scripts
        self.beat = beat
        self.alarms = Owner(dispatcher, "the engine", Role.ENGINE)  # of the jobs that end timeouts
        self.have_modules_started = False
        self.on_wait: Callable[[], object] = lambda: None  # in a stop, it sees to it that the new wait ends
        self._dispatcher = dispatcher
        self._jobs = jobs
        self._zones = zones
        self._closed = False
        dispatcher.locals[Waits] = self

    def __len__(self) -> int:
        return sum(timelines.waiting() for timelines in self._zones.timelines())

    def waiters(self) -> list[Any]:
        return [waiter for timeline in self._timelines() for waiter in timeline.waiters()]

    def timelines_of(self, owner: Owner, unscaled: bool) -> Timelines:
        if unscaled is not False and _checks.flag("unscaled", unscaled):
            return self._zones.unscaled
        return self.scripts.timelines_of(owner)

    def callers_owner(self) -> Owner:
        """Whose clock the caller follows. A task's is in its context variables."""
        job = _dispatcher.calling_job()
        owner: Owner | None = (
            owner_of(job) if job is not None and owner_of(job).role is Role.USER else OWNER.get()
        )
        return owner if owner is not None and owner.dispatcher is self._dispatcher else self._dispatcher.root

    def check_caller(self, what: str) -> None:
        job = _dispatcher.calling_job()
        role = None if job is None else owner_of(job).role
        if role is Role.LIFECYCLE and (not self.have_modules_started or STARTED_BY_STOP.get()):
            raise RuntimeError(
                f"{job.get_name()!r} cannot await {what}: no frames run while modules start or stop. "
                "Spawn the work with ctx.spawn(), or use asyncio.sleep()."
            )
        if role is Role.FRAME or (job is not None and job in self._jobs):
            raise RuntimeError(f"{job.get_name()!r} cannot await {what}: it is part of a frame, {DEADLOCK}")
        if self._closed:
            raise _stopped(what)

    def moment(self, what: str, kind: str, distance: float, unscaled: bool) -> Moment:
        """`kind` names one of the Timelines."""
        self.check_caller(what)
        if self._dispatcher.stopping and STARTED_BY_STOP.get():
            raise RuntimeError(f"{what} cannot return, because frames have ended: use asyncio.sleep()")
        self.on_wait()
        job, owner = _dispatcher.calling_job(), self.callers_owner()
        timeline: Timeline = getattr(self.timelines_of(owner, unscaled), kind)
        if job is not None and owner_of(job).dispatcher is self._dispatcher:
            return timeline.shared_moment(distance, owner)
        return timeline.own_moment(distance, owner, _dispatcher.acting_job() or asyncio.current_task())

    def close(self) -> None:
        self._closed = True
        for timelines in self._zones.timelines():
            timelines.frames.refuse_all(lambda: _stopped("a wait for a frame"))
            timelines.seconds.refuse_all(lambda: _stopped("sleep()"))
            timelines.fixed_steps.refuse_all(lambda: _stopped("next_fixed_update()"))

    def _timelines(self) -> list[Timeline]:
        return [timeline for timelines in self._zones.timelines() for timeline in timelines.all()]


def _stopped(what: str) -> ClosedError:
    return ClosedError(f"{what} cannot return, because the engine has stopped")


def find_waits(what: str) -> Waits:
    owner = _spawn.current_owner()
    dispatchers = [] if owner is None else [owner.dispatcher, *reversed(_spawn.open_here.dispatchers)]
    for dispatcher in dispatchers:
        if Waits in dispatcher.locals and dispatcher.loop is running_loop():
            return dispatcher.locals[Waits]  # type: ignore[no-any-return]
    raise ClosedError(f"{what} needs a running Engine; with only a Scheduler, use asyncio.sleep()")


def _quick(kind: Callable[[Any], Any]) -> Callable[[F], F]:
    """Interpreted, a stand-in would be slower than the `async def`."""
    return kind if _dispatcher.COMPILED else lambda function: function


# Each of the three awaits its moment itself: a coroutine in between would cost as much as all the rest.


@_quick(NextFrame)
async def next_frame(*, unscaled: bool = False) -> None:
    """Suspend until the next frame that is not paused. Main thread only; can be cancelled.

    A HIGH job resumes between that frame's `update` and `render`, a MEDIUM one after `render`, and a LOW one
    in the time left. A hook or a frame's own job gets a RuntimeError, because the frame is waiting for it.

    It follows the clock of the caller's scope. With `unscaled`, it ignores every clock's pause and scale.
    """
    if unscaled is not False or (moment := after_frames(1)) is None:
        waits = find_waits("next_frame()")
        moment = waits.moment("next_frame()", "frames", 1, unscaled)
    try:
        await moment
    except BaseException:
        moment.leave()
        raise


@_quick(WaitFrames)
async def wait_frames(n: int, *, unscaled: bool = False) -> None:
    """`next_frame()`, `n` times over. With 0 it does not suspend."""
    if unscaled is not False or (moment := after_frames(n)) is None:
        n = _checks.whole_number("the n of wait_frames(n)", n, 0)
        waits = find_waits("wait_frames()")
        if not n:
            return
        moment = waits.moment("wait_frames()", "frames", n, unscaled)
    try:
        await moment
    except BaseException:
        moment.leave()
        raise


@_quick(Sleep)
async def sleep(seconds: float, *, unscaled: bool = False) -> None:
    """Suspend until the first frame after `seconds` of game time. Otherwise it is like `next_frame()`.

    The time is counted from the start of the current frame.
    """
    if unscaled is not False or (moment := after_seconds(seconds)) is None:
        seconds = _checks.number("the seconds of sleep()", seconds, zero=True, infinite=True)
        waits = find_waits("sleep()")
        moment = waits.moment("sleep()", "seconds", seconds, unscaled)
    try:
        await moment
    except BaseException:
        moment.leave()
        raise


async def next_fixed_update() -> None:
    """Suspend until the `fixed_update` hooks of the next fixed step have run. Otherwise like `next_frame()`.

    A HIGH or MEDIUM job resumes before the step after that, so a loop on it sees every step.
    """
    waits = find_waits("next_fixed_update()")
    moment = waits.moment("next_fixed_update()", "fixed_steps", 1, False)
    try:
        await moment
    except BaseException:
        moment.leave()
        raise


async def wait_until(predicate: Callable[[], T], *, unscaled: bool = False) -> T:
    """Call `predicate()` now and after each `next_frame()`, and return its first result that is true."""
    _checks.plain_function("wait_until()", predicate)
    _checks.flag("unscaled", unscaled)
    while not (result := predicate()):
        await next_frame(unscaled=unscaled)
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"wait_until() got the coroutine {_checks.describe(result)}: await that directly")
    return result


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
