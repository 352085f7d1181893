"""Waiting in game time: for frames, seconds, fixed steps and conditions."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _checks
from .._errors import ClosedError
from .._jobs import _dispatcher, _spawn
from .._jobs._asyncio_private import running_loop
from .._jobs._dispatcher import Dispatcher
from .._jobs._frame_jobs import FrameJobs
from .._jobs._job import owner_of
from .._jobs._owner import OWNER, STARTED_BY_STOP, Owner, Role
from .._jobs._quick_waits import NextFrame, Sleep, WaitFrames
from .._jobs._scripts import Scripts, after_frames, after_seconds
from .._jobs._timeline import Moment, Timeline, Timelines
from ._clock import Beat
from ._zones import Zones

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
