"""Waiting in game time: next_frame, wait_frames and sleep."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Callable
from typing import Any

from .. import _checks
from .._errors import ClosedError
from .._jobs import _ready, _spawn
from .._jobs._asyncio_private import running_loop
from .._jobs._latch import Latch
from ._clock import EPSILON
from ._deadlocks import DEADLOCK, break_deadlocks
from ._frame import Ties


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
    def __init__(self, ties: Ties, on_demand: Callable[[], object]) -> None:
        self.frames = Timeline()
        self.seconds = Timeline()
        self._ties = ties
        self._on_demand = on_demand
        self._waiters: dict[Any, None] = {}  # jobs and tasks, oldest first
        self._closed = False

    def __bool__(self) -> bool:
        return bool(self.frames.latches or self.seconds.latches)

    async def wait(self, what: str, timeline: Timeline, distance: float) -> None:
        job = _ready.calling_job()
        if job is not None and job._owner.internal and job not in self._ties.hook.jobs:
            raise RuntimeError(
                f"{job.get_name()!r} cannot await {what}: no frames run while modules start or stop. "
                "Spawn the work with ctx.spawn(), or use asyncio.sleep()."
            )
        if job is not None and (job._owner.internal or job in self._ties):
            raise RuntimeError(f"{job.get_name()!r} cannot await {what}: it is part of a frame, {DEADLOCK}")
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

    def break_deadlocks(self) -> None:
        """Raise in whatever waits for a later frame while this frame, which has stalled, waits for it."""
        if self._waiters:
            break_deadlocks(self._ties, self._waiters)

    def close(self) -> None:
        self._closed = True
        self.frames.close()
        self.seconds.close()


def _waits(what: str) -> Waits:
    owner = _spawn.current_owner()
    dispatchers: list[Any] = [] if owner is None else [owner.ready, *reversed(_spawn.open_here.dispatchers)]
    for dispatcher in dispatchers:
        if dispatcher.parts is not None and dispatcher.loop is running_loop():
            return dispatcher.parts.frames.waits  # type: ignore[no-any-return]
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
    """Suspend until the first frame at least `seconds` of game time later. Otherwise as `next_frame()`."""
    seconds = _checks.number("the seconds of sleep()", seconds, zero=True, infinite=True)
    waits = _waits("sleep()")
    await waits.wait("sleep()", waits.seconds, seconds)
