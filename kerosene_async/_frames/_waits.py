"""Waiting in game time: next_frame, wait_frames and sleep."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Callable
from typing import Any

from .. import _checks
from .._errors import ClosedError
from .._jobs import _dispatcher, _spawn, _wait_graph
from .._jobs._asyncio_private import running_loop
from .._jobs._dispatcher import Dispatcher
from .._jobs._job import owner_of
from .._jobs._latch import Latch
from .._jobs._owner import Role
from ._clock import EPSILON
from ._frame import FrameJobs

_DEADLOCK = (
    "so that frame would wait for ever. Spawn the work with ctx.spawn(), and do not await it in a frame."
)


class Timeline:
    """Latches that open as a value, a frame count or a time, passes theirs."""

    def __init__(self) -> None:
        self.now = 0.0
        self.latches: dict[float, Latch] = {}
        self._heap: list[float] = []  # the keys of `latches`, and some that have left it

    async def wait(self, distance: float) -> bool:
        """Return False if the timeline was closed instead."""
        at = self.now + distance
        if (latch := self.latches.get(at)) is None:
            if len(self._heap) > 2 * len(self.latches) + 64:
                self._heap = sorted(self.latches)
            latch = self.latches[at] = Latch()
            heapq.heappush(self._heap, at)
        try:
            return bool(await latch.wait())
        finally:
            if not latch.has_waiters() and self.latches.get(at) is latch:
                del self.latches[at]

    def advance(self, distance: float) -> None:
        self.now += distance
        while self._heap and self._heap[0] <= self.now + EPSILON:
            if latch := self.latches.pop(heapq.heappop(self._heap), None):
                latch.open(True)

    def close(self) -> None:
        while self.latches:
            self.latches.popitem()[1].open(False)


class Waits:
    def __init__(self, dispatcher: Dispatcher, jobs: FrameJobs, on_demand: Callable[[], object]) -> None:
        self.frames = Timeline()
        self.seconds = Timeline()
        self._jobs = jobs
        self._on_demand = on_demand
        self._waiters: dict[Any, None] = {}  # jobs and tasks, oldest first
        self._closed = False
        dispatcher.locals[Waits] = self

    def __bool__(self) -> bool:
        return bool(self.frames.latches or self.seconds.latches)

    async def wait(self, what: str, timeline: Timeline, distance: float) -> None:
        job = _dispatcher.calling_job()
        role = None if job is None else owner_of(job).role
        if role is Role.LIFECYCLE:
            raise RuntimeError(
                f"{job.get_name()!r} cannot await {what}: no frames run while modules start or stop. "
                "Spawn the work with ctx.spawn(), or use asyncio.sleep()."
            )
        if role is Role.FRAME or (job is not None and job in self._jobs):
            raise RuntimeError(f"{job.get_name()!r} cannot await {what}: it is part of a frame, {_DEADLOCK}")
        if not self._closed:
            self._on_demand()
            waiter = job or asyncio.current_task()
            self._waiters[waiter] = None
            try:
                if await timeline.wait(distance):
                    return
            finally:
                self._waiters.pop(waiter, None)
        raise ClosedError(f"{what} cannot return, because the engine has stopped")

    def advance(self, dt: float) -> None:
        self.frames.advance(1)
        self.seconds.advance(dt)

    def break_deadlocks(self) -> None:
        """Raise in whatever waits for a later frame while this frame, which has stalled, waits for it."""
        if self._waiters:
            problem = f"waits for a later frame, but a frame awaits it, {_DEADLOCK}"
            _wait_graph.break_deadlocks(self._jobs.awaited(), self._waiters, problem)

    def close(self) -> None:
        self._closed = True
        self.frames.close()
        self.seconds.close()


def _waits(what: str) -> Waits:
    owner = _spawn.current_owner()
    dispatchers = [] if owner is None else [owner.dispatcher, *reversed(_spawn.open_here.dispatchers)]
    for dispatcher in dispatchers:
        if Waits in dispatcher.locals and dispatcher.loop is running_loop():
            return dispatcher.locals[Waits]  # type: ignore[no-any-return]
    raise ClosedError(f"{what} needs a running Engine; with only a Scheduler, use asyncio.sleep()")


async def next_frame() -> None:
    """Suspend until the next frame that is not paused begins. Main thread only; can be cancelled.

    A hook or a frame's own job gets a RuntimeError, because the frame is waiting for it.
    """
    waits = _waits("next_frame()")
    await waits.wait("next_frame()", waits.frames, 1)


async def wait_frames(n: int) -> None:
    """`next_frame()`, `n` times over. With 0 it does not suspend."""
    n = _checks.whole_number("the n of wait_frames(n)", n, 0)
    waits = _waits("wait_frames()")
    if n:
        await waits.wait("wait_frames()", waits.frames, n)


async def sleep(seconds: float) -> None:
    """Suspend until the first frame after `seconds` of game time. Otherwise it is like `next_frame()`.

    The time is counted from the start of the current frame.
    """
    seconds = _checks.number("the seconds of sleep()", seconds, zero=True, infinite=True)
    waits = _waits("sleep()")
    await waits.wait("sleep()", waits.seconds, seconds)
