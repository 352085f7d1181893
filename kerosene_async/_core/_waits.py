"""The hot side of each wait in game time: it finds the caller's clock, and the moment to await there."""

from __future__ import annotations

import contextlib
import functools
import warnings
from asyncio import CancelledError, current_task
from math import floor, inf
from typing import Any, Self, final

from .._asyncio import running_loop
from .._errors import ClosedError, halt_error
from ._current import (
    STARTED_BY_STOP,
    acting_job,
    calling_job,
    current_owner,
    default_level,
    open_dispatchers,
)
from ._fast import copy_context, running
from ._game_time import EPSILON, FIXED_STEPS, FRAMES, SECONDS, GameTime, Moment, Timeline
from ._job import Job
from ._owner import JobSet, Owner
from ._promise import PENDING, RESOLVED, CoroutineLike, Promise
from ._queue import MEDIUM, Priority
from ._scripts import Scripts
from ._spawn import new_job


def _scripts_here() -> Scripts | None:
    owner = current_owner()
    if owner is not None and owner.dispatcher.loop is running_loop():
        if owner.dispatcher.scripts is not None:
            return owner.dispatcher.scripts
        for dispatcher in reversed(open_dispatchers.get(owner.dispatcher.loop, ())):
            if dispatcher.scripts is not None:
                return dispatcher.scripts
    return None


def find_scripts(what: str) -> Scripts:
    """Those of the caller's engine, or else of the newest on this loop."""
    scripts = _scripts_here()
    if scripts is None:
        raise ClosedError(f"{what} needs a running Engine; with only a Scheduler, use asyncio.sleep()")
    return scripts


def _calling_script() -> Job[Any] | None:
    """The calling job, if it is an ordinary one and no stop has begun, so that it needs no further check."""
    job = calling_job()
    if job is None or not job._owner.is_counted or (job._set is not None and job._set.is_part_of_frame):
        return None
    return None if job._owner.dispatcher.stopping else job


def moment_after(what: Any, unit: int, distance: float, unscaled: bool) -> Moment:
    """The moment for the caller to await at once. `what` names the wait in errors."""
    job = _calling_script()
    scripts = None if job is None else job._owner.dispatcher.scripts
    if job is not None and scripts is not None:
        return scripts.timeline(job._owner, unit, unscaled).shared_moment(distance, job._owner)
    scripts = find_scripts(what)
    owner = scripts.check_caller(what)
    if scripts.dispatcher.stopping and STARTED_BY_STOP.get():
        raise RuntimeError(f"{what} cannot return, because frames have ended: use asyncio.sleep()")
    scripts.note_wait()
    job, timeline = calling_job(), scripts.timeline(owner, unit, unscaled)
    if job is not None and job._owner.dispatcher is scripts.dispatcher:
        return timeline.shared_moment(distance, owner)
    return timeline.own_moment(distance, owner, acting_job() or current_task())


def promise_for_signal() -> Promise[None]:
    """For the caller to await at once. Under an engine it is a moment, so that a stop ends the wait."""
    scripts = _scripts_here()
    if scripts is None:
        return Promise()
    owner = scripts.check_caller("a signal")
    scripts.note_wait()
    return scripts.times.signals.own_moment(inf, owner, acting_job() or current_task())


def is_callers_clock_held() -> bool:
    scripts = _scripts_here()
    if scripts is None:
        return False
    game_time: GameTime = scripts.check_caller("a signal").game_time or scripts.times.engines
    return game_time.is_held


@final
class Every:
    """What `every()` returns. It is no async generator, so a `break` leaves nothing to close."""

    def __init__(self, seconds: float, unscaled: bool) -> None:
        self._seconds = seconds
        self._unscaled = unscaled
        self._due = 0.0  # of the last beat
        self._last = 0.0  # when that was taken
        self._timeline: Timeline | None = None  # that the caller followed last
        self._offset = 0.0  # from that timeline's time to the two above

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> float:
        job = _calling_script()
        scripts = None if job is None else job._owner.dispatcher.scripts
        if job is None or scripts is None:
            scripts = find_scripts("every()")
            owner = scripts.check_caller("every()")
        else:
            owner = job._owner
        now = self._now(scripts, owner, 0.0)
        due = self._next_due(now, scripts.period)
        await moment_after("every()", SECONDS, max(due - now, 0.0), self._unscaled)
        before, self._due = self._last, due
        self._last = self._now(scripts, owner, max(due, before + self._seconds))
        return max(self._last - before, 0.0)

    def _now(self, scripts: Scripts, owner: Owner, at_least: float) -> float:
        """A task that outlives its scope goes on in the engine's time, which has another reading."""
        before = self._timeline
        timeline = self._timeline = scripts.timeline(owner, SECONDS, self._unscaled)
        if before is None:
            self._due = self._last = timeline.now
        elif timeline is not before and timeline is scripts.times.engines.timelines[SECONDS]:
            self._offset = max(before.now + self._offset, at_least) - timeline.now
        return timeline.now + self._offset

    def _next_due(self, now: float, period: float) -> float:
        due = min(self._due, now) + self._seconds
        # A beat about as short as a frame is often just past, through jitter alone. That one is not skipped.
        slack = self._seconds if self._seconds < 2 * period else 0.0
        if due + slack <= now + EPSILON:
            due += self._seconds * (floor((now - due + EPSILON) / self._seconds) + 1)
        return due


@final
class AlarmOf(JobSet):
    """Tells a search for deadlocks that a task may have only this job to end its wait."""

    def __init__(self, task: Any) -> None:
        JobSet.__init__(self)
        self._task = task

    def waiters(self) -> list[Any]:
        return [self._task]


@final
class Timeout:
    """What `timeout()` returns. Its alarm is a job, which is made only if the time runs out."""

    _task: Any = None
    _cancelling_at_entry: int = 0
    _scripts: Scripts
    _level: int
    _moment: Moment | None = None
    _alarm: Job[None] | None = None
    _error: Exception | None = None  # for leaving to raise, once the alarm has cancelled the task

    def __init__(self, seconds: float | None, unscaled: bool) -> None:
        self._seconds = seconds
        self._unscaled = unscaled

    def expired(self) -> bool:
        """Whether the time ran out."""
        return isinstance(self._error, TimeoutError)

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise RuntimeError("a timeout can be entered only once: call timeout() again")
        self._task = current_task()
        self._cancelling_at_entry = self._task.cancelling()
        if self._seconds is not None:
            scripts = self._scripts = find_scripts("timeout()")
            owner = scripts.check_caller("anything under timeout()")
            # A script no higher than its task, so that waits which were due sooner in a frame end first.
            self._level = max(default_level(), MEDIUM)
            timeline = scripts.timeline(owner, SECONDS, self._unscaled)
            self._moment = timeline.alarm_moment(self._seconds, owner, self._make_alarm)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        moment, alarm, self._moment, self._alarm = self._moment, self._alarm, None, None
        if alarm is None and moment is not None:
            moment.cancel()
        elif alarm is not None and not alarm.done():
            alarm.priority = Priority.HIGH
            alarm.cancel()
        is_ours = self._error is not None and self._task.uncancel() <= self._cancelling_at_entry
        if is_ours and isinstance(error, CancelledError):
            raise type(self._error)(*self._error.args) from error  # type: ignore[misc, union-attr]

    def _make_alarm(self, moment: Moment) -> Job[None]:
        ringing = self._ring_at(moment)
        ringing.send(None)  # up to its wait, where the caller parks it
        self._alarm = new_job(self._scripts.alarms, ringing, copy_context(), self._level)
        self._alarm._name = "timeout"
        AlarmOf(self._task).add(self._alarm)
        return self._alarm

    async def _ring_at(self, moment: Moment) -> None:
        try:
            await moment
        except ClosedError:
            self._error = halt_error("the wait under timeout() is ended, because the engine has stopped")
        except RuntimeError as deadlock:
            self._error = deadlock.with_traceback(None)
        else:
            self._error = TimeoutError(f"{self._seconds:g} s of game time have passed")
        self._task.cancel()


_NOT_GIVEN = object()


@final
class QuickWait:
    """Stands in for the `async def` of a wait in game time, whose coroutine would cost more than the rest.

    It serves a job that gives ordinary arguments, and leaves every other call to the `async def`. It has the
    attributes by which `inspect` knows an `async def`.
    """

    __dict__: dict[str, Any]
    __weakref__: Any

    def __init__(self, unit: int, function: Any) -> None:
        self._unit = unit
        self._function = function
        self._takes_distance: bool = function.__code__.co_argcount > 0
        self._what = f"{function.__name__}()"
        like_a_function = ("__code__", "__defaults__", "__kwdefaults__", *functools.WRAPPER_ASSIGNMENTS)
        functools.update_wrapper(self, function, like_a_function)

    def __call__(
        self, distance: Any = _NOT_GIVEN, /, *, unscaled: Any = False, n: Any = None, seconds: Any = None
    ) -> Any:
        if not self._takes_distance:
            is_ordinary = distance is _NOT_GIVEN and (unscaled is False or self._unit != FIXED_STEPS)
        elif type(distance) is int:
            is_ordinary = 0 < distance < 0x7FFFFFFF
        else:
            is_ordinary = type(distance) is float and self._unit == SECONDS and distance >= 0
        if is_ordinary and type(unscaled) is bool and n is None and seconds is None and running() is not None:
            wait = Wait.__new__(Wait)
            wait._kind, wait._unscaled = self, unscaled
            wait._distance = distance if self._takes_distance else 1.0
            return wait
        options = {key: value for key, value in (("n", n), ("seconds", seconds)) if value is not None}
        if unscaled is not False:
            options["unscaled"] = unscaled
        return self._function(**options) if distance is _NOT_GIVEN else self._function(distance, **options)

    def __repr__(self) -> str:
        return repr(self._function)

    def __reduce__(self) -> Any:
        return self._function.__name__


@final
class Wait(CoroutineLike):
    """The coroutine of a QuickWait."""

    __weakref__: Any
    _kind: QuickWait
    _distance: float
    _unscaled: bool
    _has_begun: bool = False
    _moment: Moment | None = None  # while it is suspended

    def __next__(self) -> Any:
        kind, moment = self._kind, self._moment
        if moment is not None and moment._state == RESOLVED:
            self._moment = None
            if kind._unit == FRAMES and not kind._takes_distance:
                raise StopIteration(moment._value)
            raise StopIteration
        if not self._has_begun:
            self._has_begun = True
            moment = self._moment = moment_after(kind._what, kind._unit, self._distance, self._unscaled)
            moment._blocking = True
            return moment
        if moment is None or moment._state == PENDING:
            raise RuntimeError(f"this {kind._what} has already been awaited: call it again for each wait")
        self._moment = None
        return moment.result()  # raises why it was refused

    def close(self) -> None:
        self._moment = None
        self._has_begun = True

    def __del__(self) -> None:
        if not self._has_begun and self._kind is not None:
            warnings.warn(f"coroutine '{self!r}' was never awaited", RuntimeWarning, stacklevel=1)

    def __repr__(self) -> str:
        return str(self._kind._function.__name__)

    def __getattr__(self, name: str) -> Any:
        if name not in ("cr_code", "__name__", "__qualname__"):
            raise AttributeError(f"'coroutine' object has no attribute {name!r}")
        return getattr(self._kind._function, "__code__" if name == "cr_code" else name)

    @property
    def cr_frame(self) -> Any:
        """Until it begins, that of the `async def`, or inspect would take it for closed."""
        if self._has_begun:
            return None
        arguments = [self._distance] * self._kind._takes_distance
        with contextlib.closing(self._kind._function(*arguments)) as real:
            return real.cr_frame

    @property
    def cr_suspended(self) -> bool:
        return self._moment is not None


@final
class Motion:
    """What a tween does in each frame. It adds up no `dt`s, since a LOW script may miss frames."""

    def __init__(self, target: object, moves: list[Any], seconds: float, ease: Any, unscaled: bool) -> None:
        """Each move is an attribute's name, its start, its change and its end."""
        self._target: Any = target
        self._moves: list[Any] = moves
        self._seconds: float = seconds
        self._ease: Any = ease
        self._unscaled: bool = unscaled
        self._scripts: Scripts = find_scripts("tween()")
        self._owner: Owner = self._scripts.check_caller("tween()")
        self._timeline: Timeline = self._scripts.timeline(self._owner, SECONDS, unscaled)
        self._began_at: float = self._timeline.now
        self._elapsed: float = 0.0

    def next_frame(self) -> Moment:
        return moment_after("tween()", FRAMES, 1, self._unscaled)

    def step(self) -> Moment | None:
        """Move the attributes, and return the next frame to await. None once the time is up."""
        timeline: Timeline = self._scripts.timeline(self._owner, SECONDS, self._unscaled)
        # A scope's new clock goes on from the reading of the one around it. The engine's has its own.
        if timeline is not self._timeline and self._owner.game_time is None:
            self._began_at = timeline.now - self._elapsed
        self._timeline, self._elapsed = timeline, timeline.now - self._began_at
        if self._elapsed >= self._seconds - EPSILON:
            return None
        part: Any = self._elapsed / self._seconds
        if self._ease is not None:
            part = self._ease(part)
        for name, start, change, _ in self._moves:
            setattr(self._target, name, start + change * part)
        return self.next_frame()
