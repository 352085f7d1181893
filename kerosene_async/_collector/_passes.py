"""Passes through the old generation: a LOW job does the slices, and a heap that outgrows it forces more."""

from __future__ import annotations

import contextlib
import gc
import math
import sys
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import TYPE_CHECKING

from .. import _time
from .._core import TO_BACK_OF_LEVEL, Dispatcher, Job, Owner, Priority, Role, end_now, should_yield, spawn_in
from .._platform import GC_KIND
from ._heap import HeapGauge
from ._pauses import Pauses

if TYPE_CHECKING:
    import kerosene_async._collector._slices as slices

SLICE = 0.0005  # seconds
_STEP = 4000  # units of work between two looks at the clock
_FIRST_GUESS = 1e-7  # the seconds of a pass for each block, and of freeing for each unit of work
_MOST_FORCED = 10  # times as long as the program has just run, so that no pause depends on the heap's size
_GUARD = 0.25  # seconds; once the loop has not turned for this long, other threads free their own garbage


def new_slicer() -> slices.Slicer | None:
    """None where slices cannot work."""
    with contextlib.suppress(ImportError, RuntimeError, MemoryError):
        if GC_KIND == "generational":
            import kerosene_async._collector._slices as slices

            return slices.Slicer(gc.collect, _time.now)
    return None


def outside_any_job(dispatcher: Dispatcher, fn: Callable[..., object], *args: object) -> None:
    """Finalisers run inside `fn`. What they spawn is the program's, and must not belong to a job of ours."""
    before = dispatcher.carry(None, None)
    try:
        Context().run(fn, *args)
    finally:
        dispatcher.carry(*before)


def _freeze_mark() -> int:
    """Only `gc.freeze()` and a full collection change this, as they alone reset the count."""
    return int(gc.get_stats()[1]["collections"]) - gc.get_count()[2]


class Passes:
    """The loop's thread only."""

    def __init__(
        self, dispatcher: Dispatcher, slicer: slices.Slicer, gauge: HeapGauge, pauses: Pauses
    ) -> None:
        self.slicer = slicer
        self._dispatcher = dispatcher
        self._gauge = gauge
        self._pauses = pauses
        self._owner = Owner(dispatcher, "the collector", Role.ENGINE)
        self._job: Job[None] | None = None
        self._seconds_per_block = self._seconds_per_work = _FIRST_GUESS
        self._kept_up_at = _time.now()
        self._abandoned = 0  # passes in a row
        # Of the pass under way. `_blocks` is 0 when none is to be accounted for.
        self._blocks = self._mark = self._work_ahead = 0
        self._spent = 0.0

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        callback = self.slicer.on_collection
        gc.callbacks.append(callback)
        self.slicer.guard_until(_time.now() + _GUARD)
        try:
            yield
        finally:
            with contextlib.suppress(ValueError):  # the program has cleared the list
                gc.callbacks.remove(callback)
            self.slicer.close()

    def end_job(self) -> None:
        if self._job is not None:
            end_now(self._job)

    def start_over(self) -> None:
        """A full collection has done the work of any pass."""
        self._abandoned = self._blocks = 0
        self._pauses.passes = self.slicer.passes

    @property
    def keep_failing(self) -> bool:
        return self._abandoned > 1

    def stand_still(self) -> None:
        """The program has switched collection off. If that lasts, nothing may stay held."""
        if _time.now() - self._kept_up_at > _GUARD:
            self.slicer.close()
            self._blocks = 0

    def keep_up(self) -> None:
        """Begin a pass if one is due, and do now what the job has had no time for."""
        slicer = self.slicer
        if self._blocks and not slicer.is_at_work:
            self._end_pass()
        if not slicer.is_at_work and not self.keep_failing and self._gauge.is_pass_due():
            slicer.begin(sys.maxsize)
            self._gauge.pass_began()
            self._blocks, self._mark = self._gauge.blocks, _freeze_mark()
            self._work_ahead, self._spent = 0, 0.0
        if slicer.is_at_work and self._blocks:
            forced = self._seconds_owed(_time.now() - self._kept_up_at)
            if forced > 0:
                self._slice(forced, False)
        if slicer.is_at_work and not self._owner.count:
            self._job = spawn_in(self._owner, self._use_spare_time(), Priority.LOW, "garbage collection")
        self._kept_up_at = _time.now()
        slicer.guard_until(self._kept_up_at + _GUARD)

    def _seconds_owed(self, program_ran: float) -> float:
        """The pass keeps an even pace with the heap, so as to be done when half of the room is used.

        Its cost is a guess. If that was too low, it takes nearly all of the time as the limit nears.
        """
        used = self._gauge.pressure
        urgency = math.inf if used >= 1 else used / (1 - used)
        behind = used * max(2, urgency / 2) * self._seconds_per_block * self._blocks - self._spent
        return min(behind, min(urgency, _MOST_FORCED) * program_ran)

    async def _use_spare_time(self) -> None:
        """A large cycle that would delay a frame is left for the next job, which begins after that frame."""
        while self.slicer.is_at_work and gc.isenabled():
            outside_any_job(self._dispatcher, self._slice, SLICE, True)
            await TO_BACK_OF_LEVEL
            left = self._dispatcher.policy.frame_due_at - self._dispatcher.turns.now()
            if self._work_ahead and self._work_ahead * self._seconds_per_work > left:
                return

    def _slice(self, seconds: float, in_spare_time: bool) -> None:
        slicer, pauses = self.slicer, self._pauses
        if _freeze_mark() != self._mark:
            slicer.abandon()  # what is frozen must stay so
            self._mark, self._blocks = _freeze_mark(), 0
        in_collections = pauses.seconds
        began = now = _time.now()
        while slicer.is_at_work:
            step_began, work, self._work_ahead = now, self._work_ahead, slicer.step(_STEP)
            now = _time.now()
            if work:
                self._seconds_per_work = (now - step_began) / work
            if now - began >= seconds or (in_spare_time and (self._work_ahead or should_yield())):
                break
        took = now - began
        self._spent += took
        pauses.recent.append(took)
        pauses.slice_seconds += took
        pauses.other_seconds += took - (pauses.seconds - in_collections)

    @property
    def live_part(self) -> float:
        """Of the objects that the pass began with, as far as it knows yet."""
        return 1 - self.slicer.freed / (self.slicer.walked + 1)

    def _end_pass(self) -> None:
        slicer, blocks, self._blocks = self.slicer, self._blocks, 0
        if slicer.passes == self._pauses.passes:
            self._abandoned += 1
            return
        self._pauses.passes, self._abandoned = slicer.passes, 0
        self._seconds_per_block = self._spent / blocks
        with self._pauses.measuring():
            self._gauge.pass_ended(self.live_part)
