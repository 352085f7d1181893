"""The frame loop: what happens in one frame, and when the next begins."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from .._jobs import _ready, _spawn
from .._jobs._dispatcher import Dispatcher
from .._jobs._job import Job
from .._jobs._latch import Latch
from .._jobs._owner import OWNER, Account, Owner
from .._jobs._priority import Priority
from .._threads._post_office import PostOffice
from ._clock import MAX_DT, Clock, Stepper, next_due
from ._collector import Collector
from ._frame import Batch, Frame, Ties
from ._pacer import Pacer
from ._stats import FrameLog
from ._ticker import FrameTicker
from ._waits import Waits

FRAME_HOOKS = ("fixed_update", "update", "render")

_STALL = 0.25  # a frame this long has stalled: the collector is let back in, and a stop cuts it short


@dataclass(frozen=True, slots=True)
class Hook:
    name: str
    fn: Callable[[Frame], Awaitable[object]]
    owner: Owner  # of what the hook spawns
    runner: Owner  # of the hook's own job
    on_error: Callable[[BaseException], object]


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
        self._stepper = Stepper(fixed_hz, not self.virtual)
        self._hooks: dict[str, list[Hook]] = {kind: [] for kind in FRAME_HOOKS}
        self._tickers: list[FrameTicker] = []
        self._owner = Owner(dispatcher, "the frame loop", Account(None), True)
        self._driver: Job[None] | None = None
        self._demand = Latch()
        self._frame_ended = Latch()
        self._ticking = False
        self._single_steps: list[tuple[float, Latch]] = []
        self._late_timer: asyncio.Handle | None = None
        self._mail_seen = 0
        office.may_deliver = self._may_deliver

    def add_hook(
        self,
        kind: str,
        owner: Owner,
        fn: Callable[[Frame], Awaitable[object]],
        on_error: Callable[[BaseException], object],
    ) -> None:
        runner = Owner(self._dispatcher, owner.label, owner.account, True)
        self._hooks[kind].append(Hook(f"{owner.account.module}.{kind}", fn, owner, runner, on_error))

    def add_ticker(self, ticker: FrameTicker) -> None:
        self._tickers.append(ticker)
        self.demand()

    def demand(self) -> None:
        self._demand.open()

    def start(self) -> None:
        if not self.virtual:
            self._start_driver(self._drive())

    def _start_driver(self, coro: Coroutine[Any, Any, None]) -> Job[None]:
        self._driver = _spawn.start_first(self._owner, coro, "frames", True)
        return self._driver

    def _is_needed(self) -> bool:
        return bool(any(self._hooks.values()) or self._tickers or self.waits or self._single_steps)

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
                last = dispatcher.now()
                due = last + self.period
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
            if self._driver is not None and not self._driver.done():
                raise RuntimeError("another step() is under way: await that one first")
            done = Latch()
            self._start_driver(self._drive_virtual(frames, dt, done))._on_end = done.open
            try:
                await done.wait()
            finally:
                done.open()  # if the wait was cancelled, the frame under way is the last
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

    async def _drive_virtual(self, frames: int, dt: float, done: Latch) -> None:
        self._set_ticking(True)
        try:
            for _ in range(frames):
                if self.stopping or done.is_open:
                    break
                due = self._dispatcher.now() + min(dt, MAX_DT)
                await self._run_frame(dt)
                await self._pacer.wait_until(due)
        finally:
            self._set_ticking(False)

    async def _run_frame(self, real_dt: float) -> None:
        ties, clock = self.ties, self._clock
        self.began_at = began_at = time.perf_counter()
        ties.open_index = self.index
        ties.last_medium, ties.medium = ties.medium, Batch()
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
                await self._run_tickers(min(elapsed, MAX_DT), dt)
            steps = self._stepper.advance(dt)
            alpha = self._stepper.remainder
            for _ in range(steps if self._hooks["fixed_update"] else 0):
                await self._run_hooks(
                    "fixed_update", Frame(ties, self.index, 1 / self._fixed_hz, real_dt, alpha)
                )
            frame = Frame(ties, self.index, dt, real_dt, alpha)
            await self._run_hooks("update", frame)
            await ties.high.wait()
            for job in ties.last_medium.jobs:  # needed next frame then, so needed this frame now
                job.priority = Priority.HIGH
            await ties.last_medium.wait()
            await ties.high.wait()
            await self._run_hooks("render", frame)
            await ties.high.wait()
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

    async def _run_tickers(self, real_dt: float, dt: float) -> None:
        if self._tickers:
            self._tickers = [ticker for ticker in self._tickers if not ticker._stopped]
        for ticker in self._tickers.copy():
            await self._run_as_hook(ticker._runner, ticker._advance(real_dt, dt), ticker.name)

    async def _run_hooks(self, kind: str, frame: Frame) -> None:
        for hook in self._hooks[kind]:
            await self._run_as_hook(hook.runner, self._call(hook, frame), hook.name)

    async def _run_as_hook(self, runner: Owner, coro: Coroutine[Any, Any, None], name: str) -> None:
        self.ties.hook.add(_spawn.start_first(runner, coro, name))
        await self.ties.hook.wait()

    async def _call(self, hook: Hook, frame: Frame) -> None:
        OWNER.set(hook.owner)
        try:
            await hook.fn(frame)
        except GeneratorExit:
            raise
        except BaseException as error:
            if not (self.stopping and isinstance(error, asyncio.CancelledError)):
                hook.on_error(error)

    def _has_own_job_ready(self) -> bool:
        return any(
            job is not None and _ready.is_ready(job, self._dispatcher)
            for job in (self._driver, *self.ties.awaited())
        )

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
        self._late_timer = self._dispatcher.call_later(
            1.0 if self.virtual else max(self.period, 0.004), self._on_late
        )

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
            timer = self._dispatcher.call_later(min(timeout, _STALL), self._frame_ended.open)
            await self._frame_ended.wait()
            timer.cancel()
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
