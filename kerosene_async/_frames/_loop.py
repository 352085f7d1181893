"""The frame loop: when a frame begins and ends, and what goes on around it."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from .._errors import log
from .._jobs import _ready, _spawn
from .._jobs._dispatcher import Dispatcher
from .._jobs._job import Job
from .._jobs._latch import Latch
from .._jobs._owner import Account, Owner
from .._threads._post_office import PostOffice
from ._clock import MAX_DT, Clock, next_due
from ._collector import Collector
from ._frame import Frame, Ties
from ._pacer import Pacer
from ._sequence import FRAME_HOOKS, Sequence
from ._stats import FrameLog
from ._ticker import FrameTicker
from ._waits import Waits

__all__ = ["FRAME_HOOKS", "FrameLoop"]

_STALL = 0.25  # a frame this long has stalled: the collector is let back in, and a stop cuts it short


class FrameLoop:
    """One job, the driver, runs the frames, and each hook call is a job. Both go ahead of other HIGH jobs."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        office: PostOffice,
        clock: Clock,
        fps: float | None,
        fixed_hz: float,
        minimum: float,
    ) -> None:
        self.virtual = fps is None
        self.period = 1 / (fixed_hz if fps is None else fps)
        self.ties = Ties(dispatcher)
        self.waits = Waits(self.ties, self.demand)
        self.log = FrameLog()
        self.collector: Collector | None = None
        self.index = 0  # of the next frame, or the one under way
        self.began_at: float | None = None  # perf_counter time, while a frame is under way
        self.after_frame: Callable[[], object] | None = None
        self.stopping = False  # no further frame begins; any thread may set it
        self._dispatcher = dispatcher
        self._office = office
        self._clock = clock
        self._fixed_hz = fixed_hz
        self._minimum = minimum
        self._pacer = Pacer(dispatcher, minimum, self.virtual)
        self._sequence = Sequence(self.ties, fixed_hz, self.virtual)
        self._owner = Owner(dispatcher, "the frame loop", Account(None), True)
        self._driver: Job[None] | None = None
        self._demand = Latch()
        self._frame_ended = Latch()
        self._ticking = False
        self._single_steps: list[tuple[float, Latch]] = []
        self._late_timer: asyncio.Handle | None = None
        self._mail_seen = 0
        self._step_ended = Latch()
        self._step_abandoned = False
        self._spawned_before = 0  # the dispatcher's count when the last step() ended
        office.may_deliver = self._may_deliver

    def add_hook(
        self,
        kind: str,
        owner: Owner,
        fn: Callable[[Frame], Awaitable[object]],
        on_error: Callable[[BaseException], object],
    ) -> None:
        def failed(error: BaseException) -> None:
            if not (self.stopping and isinstance(error, asyncio.CancelledError)):
                on_error(error)

        self._sequence.add_hook(kind, owner, fn, failed)

    def add_ticker(self, ticker: FrameTicker) -> None:
        ticker._fit(self.period)
        self._sequence.tickers.append(ticker)
        self.demand()

    def demand(self) -> None:
        self._demand.open()

    def start(self) -> None:
        if not self.virtual:
            self._start_driver(self._drive())

    def _start_driver(self, coro: Coroutine[Any, Any, None]) -> None:
        self._driver = _spawn.start_first(self._owner, coro, "frames", True)
        self._driver._on_end = self._driver_ended

    def _driver_ended(self, driver: Job[None]) -> None:
        self._step_ended.open()
        if (failure := driver._failure()) and self._dispatcher.on_exit is not None:
            error = failure.take()
            if isinstance(error, Exception):
                log.error("the frame loop failed, so the engine stops", exc_info=error)
            self._dispatcher.on_exit(error)

    def _is_needed(self) -> bool:
        return bool(self._sequence.has_work() or self.waits or self._single_steps)

    async def _drive(self) -> None:
        dispatcher = self._dispatcher
        if self.collector is not None:
            self.collector.before_first_frame()
        due = dispatcher.now()
        last = due - self.period
        while not self.stopping:
            if not self._is_needed():
                self._set_ticking(False)
                self._demand = Latch()
                await self._demand.wait()
                # A job that asks for one frame after another asks between them, and keeps the beat.
                if (now := dispatcher.now()) >= due:
                    last, due = now, now + self.period
            self._set_ticking(True)
            await self._pacer.wait_until(due)
            if self.stopping:
                break
            now = dispatcher.now()
            due = next_due(due, now, self.period)
            await self._run_frame(now - last)
            last = now
            if 0 < self.period < dispatcher.now() - now:
                self.log.overruns += 1

    async def step(self, frames: int, dt: float | None) -> None:
        """Run frames on virtual time, or let a paused game advance. Returns early if the engine stops."""
        dt = 1 / self._fixed_hz if dt is None else dt
        caller = _ready.calling_job()
        if caller is not None and (caller._owner.internal or caller in self.ties):
            raise RuntimeError(
                f"{caller.get_name()!r} cannot await step(): call it from outside hooks and frames"
            )
        if self.virtual:
            await self._step_virtual(frames, dt)
            return
        if not self._clock.paused:
            raise RuntimeError(
                "step() needs virtual time or a paused game: pass fps=None, or set clock.paused"
            )
        for _ in range(frames):
            if not self.stopping:
                done = Latch()
                self._single_steps.append((dt, done))
                self.demand()
                await done.wait()

    async def _step_virtual(self, frames: int, dt: float) -> None:
        while self._driver is not None and not self._driver.done():
            if not self._step_abandoned:
                raise RuntimeError("another step() is under way: await that one first")
            await self._step_ended.wait()
        if not frames or self.stopping:
            return
        dispatcher = self._dispatcher
        head_start = dispatcher.spawned != self._spawned_before and not dispatcher.is_idle()
        self._step_abandoned = False
        self._step_ended = ended = Latch()
        self._start_driver(self._drive_virtual(frames, dt, head_start))
        try:
            await ended.wait()
        finally:
            if not ended.is_open:
                self._step_abandoned = True  # the wait was cancelled, so the frame under way is the last

    async def _drive_virtual(self, frames: int, dt: float, head_start: bool) -> None:
        dispatcher = self._dispatcher
        span = min(dt, MAX_DT)
        try:
            # Jobs spawned just before step() get to their first wait, whether or not the loop has turned.
            if head_start:
                await self._pacer.wait_until(dispatcher.now() + span)
            self._set_ticking(True)
            for _ in range(frames):
                if self.stopping or self._step_abandoned:
                    break
                due = dispatcher.now() + span
                await self._run_frame(dt)
                await self._pacer.wait_until(due)
        finally:
            self._spawned_before = dispatcher.spawned
            self._set_ticking(False)

    async def _run_frame(self, real_dt: float) -> None:
        clock = self._clock
        self.began_at = began_at = time.perf_counter()
        self.ties.open(self.index)
        self._frame_ended = Latch()
        self._watch_lateness()
        if self.collector is not None:
            self.collector.frame_began()
        stepped = None
        try:
            self._office.deliver()
            advances = not clock.paused
            elapsed = real_dt
            if self._single_steps:
                step_dt, stepped = self._single_steps.pop(0)
                if not advances:
                    advances, elapsed = True, step_dt
                    clock._bend(elapsed * clock.scale)
                    clock._single_steps += 1
            dt = min(elapsed * clock.scale, MAX_DT) if advances else 0.0
            if advances:
                clock._time += dt
                self.waits.frames.advance(1)
                self.waits.seconds.advance(dt)
                await self._sequence.run_tickers(min(elapsed, MAX_DT), dt)
            await self._sequence.run_hooks(self.index, dt, real_dt)
        finally:
            self._end_frame(began_at, real_dt)
            if stepped is not None:
                stepped.open()

    def _end_frame(self, began_at: float, real_dt: float) -> None:
        ended_at = time.perf_counter()
        self.ties.open_index = self.began_at = None
        if self._late_timer is not None:
            self._late_timer.cancel()
        delivered = self._office.meter.total
        self.log.add(began_at, ended_at - began_at, real_dt, delivered - self._mail_seen)
        self._mail_seen = delivered
        self._dispatcher.report("frame", self.index, began_at, ended_at)
        self.index += 1
        self._frame_ended.open()
        if self.after_frame is not None:
            self.after_frame()
        if self.collector is not None:
            self.collector.frame_ended()

    def _has_own_job_ready(self) -> bool:
        ties, driver = self.ties, () if self._driver is None else (self._driver,)
        jobs = itertools.chain(driver, ties.hook.jobs, ties.high.jobs, ties.last_medium.jobs)
        return any(_ready.is_ready(job, self._dispatcher) for job in jobs)

    def _set_ticking(self, ticking: bool) -> None:
        self._ticking = ticking
        if not ticking and self._office.queue:
            self._office.bell.ring()

    def _may_deliver(self) -> bool:
        if self.began_at is None:
            return not self._ticking
        if self._has_own_job_ready():
            self._office.bell.ring()  # ask again next turn: by then that job may be waiting for this mail
            return False
        return True

    def _watch_lateness(self) -> None:
        # On virtual time a real timer would make runs differ, so there it only guards against a hang.
        delay = 1.0 if self.virtual else min(max(self.period, 0.004), _STALL)
        self._late_timer = self._dispatcher.call_later(delay, self._on_late)

    def _on_late(self) -> None:
        if not self._has_own_job_ready():
            self._dispatcher.alarm.grant(self._minimum)  # it may wait for a job that higher levels starve
            self.waits.break_deadlocks()
        if self.collector is not None and time.perf_counter() - (self.began_at or 0.0) > _STALL:
            self.collector.let_in()
        self._watch_lateness()

    def abort(self) -> None:
        """After a fatal error: call no further hook."""
        self.stopping = True
        if self._driver is not None:
            self._driver.cancel()

    async def halt(self, timeout: float) -> None:
        """Let the frame under way end, unless it has stalled; then cancel all that is tied to frames."""
        self.stopping = True
        if self.began_at is not None:
            await self._frame_ended.wait_at_most(min(timeout, _STALL), self._dispatcher)
        ties = self.ties
        owners = [self._owner, *(job._owner for job in ties.hook.jobs)]
        for owner in owners:
            owner.close(timeout)
        for job in [*ties.high.jobs, *ties.medium.jobs, *ties.last_medium.jobs]:
            job._evict()
        self._set_ticking(False)
        while self._single_steps:
            self._single_steps.pop()[1].open()
        for owner in owners:
            await owner.wait_idle()
