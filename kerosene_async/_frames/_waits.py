"""Waiting in game time: next_frame, wait_frames and sleep."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from .. import _checks
from .._errors import ClosedError
from .._jobs import _dispatcher, _spawn
from .._jobs._asyncio_private import running_loop
from .._jobs._dispatcher import Dispatcher
from .._jobs._job import owner_of
from .._jobs._owner import Role
from .._jobs._quick_waits import NextFrame, Sleep, WaitFrames
from .._jobs._scripts import Scripts, after_frames, after_seconds
from .._jobs._timeline import Moment, Timeline
from ._frame import FrameJobs

F = TypeVar("F")

DEADLOCK = (
    "so that frame would wait for ever. Spawn the work with ctx.spawn(), and do not await it in a frame."
)


class Waits:
    """An ordinary job goes straight to `scripts`. Every other caller is checked here first."""

    def __init__(self, dispatcher: Dispatcher, jobs: FrameJobs, on_demand: Callable[[], object]) -> None:
        self.scripts = Scripts(dispatcher, on_demand)
        self._dispatcher = dispatcher
        self._jobs = jobs
        self._closed = False
        dispatcher.locals[Waits] = self

    def __len__(self) -> int:
        return self.scripts.frames.waiting + self.scripts.seconds.waiting

    def waiters(self) -> list[Any]:
        return self.scripts.frames.waiters() + self.scripts.seconds.waiters()

    def moment(self, what: str, timeline: Timeline, distance: float) -> Moment:
        job = _dispatcher.calling_job()
        role = None if job is None else owner_of(job).role
        if role is Role.LIFECYCLE:
            raise RuntimeError(
                f"{job.get_name()!r} cannot await {what}: no frames run while modules start or stop. "
                "Spawn the work with ctx.spawn(), or use asyncio.sleep()."
            )
        if role is Role.FRAME or (job is not None and job in self._jobs):
            raise RuntimeError(f"{job.get_name()!r} cannot await {what}: it is part of a frame, {DEADLOCK}")
        if self._closed:
            raise _stopped(what)
        if job is not None and owner_of(job).dispatcher is self._dispatcher:
            return timeline.shared_moment(distance)
        return timeline.own_moment(distance, job or asyncio.current_task())

    def close(self) -> None:
        self._closed = True
        self.scripts.frames.refuse_all(lambda: _stopped("a wait for a frame"))
        self.scripts.seconds.refuse_all(lambda: _stopped("sleep()"))


def _stopped(what: str) -> ClosedError:
    return ClosedError(f"{what} cannot return, because the engine has stopped")


def _waits(what: str) -> Waits:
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
async def next_frame() -> None:
    """Suspend until the next frame that is not paused. Main thread only; can be cancelled.

    A HIGH job resumes between that frame's `update` and `render`, a MEDIUM one after `render`, and a LOW one
    in the time left. A hook or a frame's own job gets a RuntimeError, because the frame is waiting for it.
    """
    if (moment := after_frames(1)) is None:
        waits = _waits("next_frame()")
        moment = waits.moment("next_frame()", waits.scripts.frames, 1)
    try:
        await moment
    except BaseException:
        moment.leave()
        raise


@_quick(WaitFrames)
async def wait_frames(n: int) -> None:
    """`next_frame()`, `n` times over. With 0 it does not suspend."""
    if (moment := after_frames(n)) is None:
        n = _checks.whole_number("the n of wait_frames(n)", n, 0)
        waits = _waits("wait_frames()")
        if not n:
            return
        moment = waits.moment("wait_frames()", waits.scripts.frames, n)
    try:
        await moment
    except BaseException:
        moment.leave()
        raise


@_quick(Sleep)
async def sleep(seconds: float) -> None:
    """Suspend until the first frame after `seconds` of game time. Otherwise it is like `next_frame()`.

    The time is counted from the start of the current frame.
    """
    if (moment := after_seconds(seconds)) is None:
        seconds = _checks.number("the seconds of sleep()", seconds, zero=True, infinite=True)
        waits = _waits("sleep()")
        moment = waits.moment("sleep()", waits.scripts.seconds, seconds)
    try:
        await moment
    except BaseException:
        moment.leave()
        raise
