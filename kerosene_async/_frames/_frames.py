"""One frame, and the background time after it. A driver says when each begins."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from .. import _time
from .._errors import log
from .._jobs import _promise, _spawn
from .._jobs._deadline import Deadline
from .._jobs._dispatcher import Dispatcher
from .._jobs._job import Job, owner_of, state_of
from .._jobs._job_set import JobSet
from .._jobs._latch import Latch
from .._jobs._owner import Owner, Role
from .._threads._gate import FrameGate
from .._threads._mail_queue import MailQueue
from ._background import Background
from ._clock import MAX_DT, Beat, Clock
from ._collector import Collector
from ._frame import FrameJobs
from ._sequence import Sequence
from ._stats import FrameLog
from ._waits import Waits

_STALL = 0.25  # a frame this long has stalled: the collector is let back in, and a stop cuts it short


class Frames:
    """`run_frame` and `run_background` are for a driver, which calls them in a job from `start_driver`."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        mail: MailQueue,
        gate: FrameGate,
        clock: Clock,
        beat: Beat,
        background_minimum: float,
        collector: Collector | None,
        on_fatal: Callable[[BaseException], object],
    ) -> None:
        self.clock = clock
        self.beat = beat
        self.jobs = FrameJobs(dispatcher)
        self.sequence = Sequence(self.jobs, beat, self.demand)
        self.waits = Waits(dispatcher, self.jobs, self.demand)
        self.log = FrameLog()
        self.index = 0  # of the next frame, or the one under way
        self.began_at: float | None = None  # in real time, while a frame is under way
        self.stopping = False  # no further frame begins; any thread may set it
        self.halted = False  # the world stands still, for the modules to stop
        self._dispatcher = dispatcher
        self._mail = mail
        self._gate = gate
        self._minimum = background_minimum
        self._collector = collector
        self._on_fatal = on_fatal
        self._background = Background(dispatcher, background_minimum)
        self._driver_owner = Owner(dispatcher, "the frame loop", Role.ENGINE)
        self._drivers = JobSet(self._driver_gave_no_result)
        self._demand = Latch()
        self._frame_ended = Latch()
        self._ticking = False
        self._late_timer: asyncio.Handle
        self._mail_seen = 0
        mail.may_deliver = self._may_deliver

    def start_driver(self, coro: Coroutine[Any, Any, None]) -> JobSet:
        """Run `coro` ahead of every other job. Return a set that holds that job until it ends."""
        owner = self._driver_owner
        self._drivers.add(_spawn.start_in_frame(owner, coro, "frames", owner.new_context()))
        return self._drivers

    def _driver_gave_no_result(self, driver: Job[None]) -> None:
        if failure := _promise.failure_of(driver):
            error = failure.take()
            if isinstance(error, Exception):
                log.error("the frame loop failed, so the engine stops", exc_info=error)
            self._on_fatal(error)

    def are_needed(self) -> bool:
        return self.sequence.has_work() or bool(self.waits)

    def demand(self) -> None:
        self._demand.open()

    async def wait_for_demand(self) -> None:
        self.set_ticking(False)
        self._demand = Latch()
        await self._demand.wait()

    def set_ticking(self, ticking: bool) -> None:
        """While frames follow each other, mail waits for the next."""
        self._ticking = ticking
        if not ticking and self._mail.queue:
            self._mail.waker.wake()

    def prepare(self) -> None:
        """For a driver that keeps real time, before its first frame."""
        if self._collector is not None:
            self._collector.before_first_frame()

    async def run_background(self, until: float, *, ends_when_idle: bool = False) -> None:
        await self._background.run(until, ends_when_idle)

    async def run_frame(self, real_dt: float, single_step: float | None = None) -> None:
        """With `single_step`, a paused game advances by that many seconds."""
        clock = self.clock
        self._begin_frame()
        try:
            self._mail.deliver()
            elapsed = single_step if clock.paused else real_dt
            dt = 0.0
            if elapsed is not None:
                dt = clock._advance(elapsed)
                self.waits.advance(dt)
                await self.sequence.run_tickers(min(elapsed, MAX_DT), dt)
            await self.sequence.run_hooks(self.index, dt, real_dt)
        finally:
            self._end_frame(real_dt)

    def _begin_frame(self) -> None:
        dispatcher = self._dispatcher
        self.began_at = _time.now()
        self._gate.begin()
        self.jobs.open(self.index)
        self._frame_ended = Latch()
        # A late frame may be waiting for a job that higher levels starve.
        interval = min(max(self.beat.period, 0.004), _STALL)
        dispatcher.policy.relieve_every(
            dispatcher.turns.stamp, interval, self._minimum, self._has_own_job_ready
        )
        self._late_timer = dispatcher.call_later(self.beat.late_after, self._on_late)
        if self._collector is not None:
            self._collector.frame_began()

    def _end_frame(self, real_dt: float) -> None:
        began_at, ended_at = self.began_at or 0.0, _time.now()
        self.jobs.open_index = self.began_at = None
        if not self.stopping:  # a stop has set its own
            self._dispatcher.policy.stop_relieving()
        self._late_timer.cancel()
        delivered = self._mail.meter.total
        self.log.add(began_at, ended_at - began_at, real_dt, delivered - self._mail_seen)
        self._mail_seen = delivered
        self.index += 1
        self._frame_ended.open()
        if self._dispatcher.instruments.want_spans:
            self._dispatcher.instruments.tell("span", "frame", self.index - 1, began_at, ended_at)
        if self._collector is not None:
            self._collector.frame_ended()
        self._gate.end()

    def _has_own_job_ready(self) -> bool:
        return any(state_of(job) == "ready" for job in (*self._drivers.jobs(), *self.jobs.awaited()))

    def _may_deliver(self) -> bool:
        if self.began_at is None:
            return not self._ticking
        if self._has_own_job_ready():
            self._mail.waker.wake()  # ask again next turn: by then that job may be waiting for this mail
            return False
        return True

    def _on_late(self) -> None:
        if not self._has_own_job_ready():
            self.waits.break_deadlocks()
        if self._collector is not None and _time.now() - (self.began_at or 0.0) > _STALL:
            self._collector.let_in()
        self._late_timer = self._dispatcher.call_later(self.beat.late_after, self._on_late)

    def abort(self) -> None:
        """After a fatal error: call no further hook."""
        self.stopping = True
        self._drivers.evict()

    async def halt(self, timeout: float) -> None:
        """Let the frame under way end, unless it has stalled; then evict all that is tied to frames."""
        self.stopping = True
        if self.began_at is not None:
            with Deadline(self._dispatcher, min(timeout, _STALL)) as deadline:
                await deadline.wait_for(self._frame_ended)
        owners = [self._driver_owner, *map(owner_of, self.jobs.hook.jobs())]
        for owner in owners:
            owner.close(timeout)
        for jobs in (self.jobs.high, self.jobs.medium, self.jobs.last_medium):
            jobs.evict()
        self.set_ticking(False)
        for owner in owners:
            await owner.wait()
        self.halted = True
