"""The jobs of a frame: those that it waits for, and scripts, which wait for it in game time."""

from __future__ import annotations

import contextlib
import functools
import warnings
from asyncio import CancelledError, current_task
from collections.abc import Callable, Coroutine, Iterator
from contextvars import Context
from math import floor, inf
from typing import Any, Self, TypeVar, final

from .. import _checks
from .._asyncio import running_loop
from .._errors import ClosedError
from ..memory import swap_tag
from ._calls import Call
from ._current import (
    OWNER,
    STARTED_BY_STOP,
    acting_job,
    calling_job,
    current_owner,
    default_level,
    open_dispatchers,
)
from ._fast import copy_context, running
from ._game_time import EPSILON, FIXED_STEPS, FRAMES, SECONDS, GameTime, GameTimes, Moment, Timeline
from ._job import Job
from ._loans import tie_to_frame
from ._owner import Account, JobSet, Owner, Role
from ._promise import PENDING, RESOLVED, CoroutineLike, Promise, parked_on
from ._queue import FRAME, HIGH, LOW, MEDIUM, PRIORITY_OF_LEVEL, READY, TIED, Priority, age_of
from ._run_loop import Dispatcher
from ._spawn import new_job, start_job

T = TypeVar("T")


def start_in_frame(jobs: JobSet, owner: Owner, coro: Any, name: str, context: Context) -> None:
    """Add to `jobs` a new one at the FRAME level, in a copy of `context`."""
    job = new_job(owner, coro, context.copy(), FRAME)
    job._name = name
    jobs.add(job)
    job._wake()


def tie_running_job() -> None:
    """`tie_to_frame`, as the first act of a job, which therefore has nobody to pass its level on to."""
    job: Job[Any] = running().current
    job._level = job._own_level = TIED


@final
class HookChain(JobSet):
    """Holds the job of the hook, or of the ticker's turn, that is under way.

    The frame's driver starts a hook, and queues behind it. Most hooks end at once. Such a hook starts the
    next and sends the driver to the back again, so that a row of them costs the driver one step in all.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        JobSet.__init__(self)
        self.name: Any = ""  # of the hook that was started last
        self._dispatcher = dispatcher
        self._hooks: Any = None
        self._call: Any = None
        self._driver: Job[Any] | None = None  # set between `start_row` and `end_row`
        self._until = 0.0

    def start_row(self, hooks: Iterator[Any], call: Callable[[Any], Any], until: float) -> bool:
        """For the driver, which must then give way, and call `end_row`. False if no hook was left.

        A hook has an `owner`, a `name` and a `context`, and its job runs `call(hook)`. One that ends at
        `until` or later leaves the next to the driver.
        """
        self._hooks, self._call, self._until = hooks, call, until
        self._driver = self._dispatcher.current
        return self._start_next()

    def end_row(self) -> None:
        """No hook starts another from now on. The last one may still be waiting."""
        self._hooks = self._call = self._driver = None

    def _remove(self, job: Job[Any]) -> None:
        JobSet._remove(self, job)
        driver = self._driver
        # After a fatal error the driver is cancelled, and no further hook may run.
        if job._state != RESOLVED or driver is None or driver._place != READY or driver._cancel_pending:
            return
        if self._dispatcher.turns.now() < self._until and self._start_next():
            self._dispatcher.policy.ready.discard(driver)
            driver._wake()

    def _start_next(self) -> bool:
        for hook in self._hooks:
            owner: Owner = hook.owner
            if not owner.closed:
                self.name = hook.name
                outer = swap_tag(owner.account.tag)  # or the last hook's module would be charged for it
                start_in_frame(self, owner, self._call(hook), self.name, hook.context)
                swap_tag(outer)
                return True
        return False


def _new_frame_set() -> JobSet:
    jobs = JobSet()
    jobs.is_part_of_frame = True
    return jobs


@final
class FrameJobs:
    """The jobs that are tied to frames. Their failures are left to the log."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.root: Owner = dispatcher.root
        self.open_index: int | None = None  # the frame under way
        self.hook = HookChain(dispatcher)
        self.high: JobSet = _new_frame_set()
        self.medium: JobSet = _new_frame_set()
        self.last_medium: JobSet = _new_frame_set()  # the previous frame's, which this one waits for

    def open(self, index: int) -> None:
        self.open_index = index
        self.last_medium, self.medium = self.medium, _new_frame_set()

    def awaited(self) -> list[Job[Any]]:
        """What the frame under way cannot end without."""
        return [*self.hook.jobs(), *self.high.jobs(), *self.last_medium.jobs()]

    def __contains__(self, job: Job[Any]) -> bool:
        return job in self.high or job in self.medium or job in self.last_medium


class FrameSpawner:
    """The `spawn` of Frame. Inherited, because a forwarding call would add a quarter to its cost."""

    __slots__ = ()

    def spawn(
        self, coro: Coroutine[Any, Any, T], *, priority: Priority | None = None, name: str | None = None
    ) -> Job[T]:
        """Spawn a job tied to this frame: a HIGH one ends within it, a MEDIUM one within the next.

        The default is HIGH. No frame waits for a LOW one. Main thread only; never suspends. Raises
        ClosedError once the frame has ended.
        """
        frame: Any = self  # a Frame, which has the fields
        jobs: FrameJobs = frame._jobs
        if jobs.open_index != frame.index:
            _checks.discard(coro)
            raise ClosedError(
                f"frame {frame.index} has ended: use the frame given to the hook, or ctx.spawn()"
            )
        priority = PRIORITY_OF_LEVEL[HIGH] if priority is None else priority
        job = start_job(jobs.root, True, coro, priority, None, None, name, None, None)
        if job._level == HIGH:
            tie_to_frame(job)
            jobs.high.add(job)
        elif job._level == MEDIUM:
            jobs.medium.add(job)
        return job


# Scripts. A frame steps them at its own pace once their moment has passed.

DEADLOCK = (
    "so that frame would wait for ever. Spawn the work with ctx.spawn(), and do not await it in a frame."
)

# In one phase of a frame, scripts wake others this many times over. Two could do so for ever.
_MOST_ROUNDS = 16


@final
class Scripts:
    """A script whose moment has passed is held where it is parked, until the frame releases it.

    It then takes one step in the FRAME lane, and keeps its own level. So does a HIGH or MEDIUM job that the
    frame's own code has spawned or woken, since it would otherwise step whenever real time allows. The loop's
    thread only.
    """

    def __init__(self, dispatcher: Dispatcher, times: GameTimes, jobs: FrameJobs, period: float) -> None:
        self.dispatcher = dispatcher
        self.times = times
        self.period = period  # of the frames
        self.behind = 0  # the times that a LOW script had not taken its step when the next frame began
        self.woken = 0  # the scripts whose waits the last frame ended
        self.have_modules_started = False
        self.is_closed = False
        self.on_wait: Callable[[], object] | None = None  # in a stop, it sees to it that the new wait ends
        self._jobs = jobs
        self.alarms = Owner(dispatcher, "the engine", Role.ENGINE)  # of the jobs that end timeouts
        self._held: list[Moment] = []
        self._first_low = 1  # the ages of the LOW scripts that were released last, which follow each other
        self._last_low = 0
        self.newcomers: set[Account] = set()  # modules and scenes that have just started
        self._high_seen = self._medium_seen = 0  # the age up to which ready jobs are none of this frame's
        self._rounds = 0
        dispatcher.scripts = self

    def begin_frame(self, unscaled: float, elapsed: float | None) -> None:
        """Move every clock on, as `GameTimes.advance` does."""
        oldest: Job[Any] | None = self.dispatcher.policy.ready.low.oldest()
        if oldest is not None:
            self.behind += max(0, self._last_low + 1 - max(oldest._age, self._first_low))
        self._first_low = self._last_low + 1
        self.times.advance(unscaled, elapsed, self._held)
        self.woken = sum([moment._parked for moment in self._held])

    def note_frame_start(self) -> None:
        self._high_seen = self._medium_seen = self.dispatcher.policy.ready.pushes
        self._rounds = 0

    def release_newcomers(self) -> bool:
        """Between frames: let the HIGH and MEDIUM jobs that they have spawned take their first step.

        The engine's own jobs count too: one may close a scope for a HIGH job that has had that step already.
        """
        ready, started, self.newcomers = self.dispatcher.policy.ready, self.newcomers, set()
        jobs = ready.high.younger_than(0) + ready.medium.younger_than(0)
        theirs = [job for job in jobs if job._owner.account in started or job._owner.role is Role.ENGINE]
        return self._step_in_frame([job for job in theirs if not job._has_stepped])

    def release_woken(self, only_high: bool) -> bool:
        """Put the jobs that this frame has spawned or woken in the FRAME lane. Return whether it did."""
        ready = self.dispatcher.policy.ready
        if self._rounds < _MOST_ROUNDS and (ready.high.count or (ready.medium.count and not only_high)):
            jobs = ready.high.younger_than(self._high_seen)
            self._high_seen = ready.pushes
            if not only_high:
                jobs += ready.medium.younger_than(self._medium_seen)
                self._medium_seen = ready.pushes
            self._rounds += 1
            if self._step_in_frame(jobs):
                return True
        self._rounds = 0
        return False

    def _step_in_frame(self, jobs: list[Job[Any]]) -> bool:
        ready = self.dispatcher.policy.ready
        scripts = sorted([job for job in jobs if _steps_as_script(job)], key=age_of)
        for level in (HIGH, MEDIUM) if scripts else ():
            for job in scripts:
                if job._level == level:
                    ready.discard(job)
                    ready.frame.push(job)
                    job._is_guest = True
        return bool(scripts)

    def held(self) -> list[Job[Any]]:
        return [job for moment in self._held for job in parked_on(moment)]

    def release_one(self, job: Job[Any]) -> None:
        """Let a held script step now."""
        moment: Moment = job._fut_waiter
        moment._unpark(job)
        self.dispatcher.policy.ready.frame.push(job)
        self.dispatcher.turns.request()

    def release_high(self) -> bool:
        """Put the held HIGH scripts in the FRAME lane, and return whether there were any."""
        before = self.dispatcher.policy.ready.frame.count
        for moment in self._held:
            if moment._had_high:  # a walk through a crowd misses the cache
                moment._had_high = False
                for job in parked_on(moment):
                    if job._level <= HIGH:
                        self.release_one(job)
        return self.dispatcher.policy.ready.frame.count > before

    def release_all(self) -> bool:
        """LOW scripts go to the back of their own lane. Return whether any others went to the FRAME lane."""
        if not self._held:
            return False
        had_high = self.release_high()
        moments, self._held = self._held, []
        return self.release(moments, True) or had_high

    def release(self, moments: list[Moment], counts_as_behind: bool) -> bool:
        """`release_all`, for moments that are not held."""
        ready = self.dispatcher.policy.ready
        low: list[Job[Any]] = []
        before = ready.frame.count
        for moment in moments:
            while moment._parked:
                job = moment._unpark_oldest()
                if job._level == LOW:
                    low.append(job)
                else:
                    ready.frame.push(job)
        if counts_as_behind:
            self._first_low, self._last_low = ready.pushes + 1, ready.pushes + len(low)
        for job in low:
            ready.low.push(job)
        self.dispatcher.turns.request()
        return ready.frame.count > before

    def note_wait(self) -> None:
        """Something begins a wait that only a running engine can end."""
        if self.on_wait is not None:
            self.on_wait()

    def check_caller(self, what: str) -> Owner:
        """Raise if the caller cannot wait in game time. Otherwise return the owner whose clock it follows."""
        job = calling_job()
        role = None if job is None else job._owner.role
        if job is not None and (role is Role.FRAME or job in self._jobs):
            raise RuntimeError(f"{job.get_name()!r} cannot await {what}: it is part of a frame, {DEADLOCK}")
        is_lifecycle = role is Role.LIFECYCLE
        if job is not None and is_lifecycle and (not self.have_modules_started or STARTED_BY_STOP.get()):
            raise RuntimeError(
                f"{job.get_name()!r} cannot await {what}: no frames run while modules start or stop. "
                "Spawn the work with ctx.spawn(), or use asyncio.sleep()."
            )
        if self.is_closed:
            raise ClosedError(f"{what} cannot return, because the engine has stopped")
        owner: Owner | None = job._owner if job is not None and job._owner.is_counted else OWNER.get()
        return owner if owner is not None and owner.dispatcher is self.dispatcher else self.dispatcher.root

    def timeline(self, owner: Owner, unit: int, unscaled: bool) -> Timeline:
        game_time: GameTime | None = self.times.unscaled if unscaled else owner.game_time
        if game_time is None:
            game_time = self.times.engines
        return game_time.timelines[unit]


def _steps_as_script(job: Job[Any]) -> bool:
    """Not one that has only given way, or that I/O or a thread has woken."""
    is_set_apart = job._set is not None and (job._set.is_bulk or job._set.is_part_of_frame)
    if is_set_apart or not job._owner.steps_in_frames:
        return False
    if not job._has_stepped or job._throw is not None:
        return True
    return isinstance(job._fut_waiter, Promise) and type(job._fut_waiter) is not Call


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
            self._error = ClosedError("the wait under timeout() is ended, because the engine has stopped")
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
