"""The drivers that need no display: a beat in real time, a call of step(), and a tick of a host's loop."""

from __future__ import annotations

import math
from collections import deque

from ..._core import MAX_DT, Dispatcher, JobSet, Latch
from .._clock import next_due
from .._frames import Frames
from ._background import Background


class Driver:
    def __init__(self, dispatcher: Dispatcher, frames: Frames) -> None:
        self._dispatcher = dispatcher
        self._now = dispatcher.turns.now
        self._frames = frames
        self._background = Background(dispatcher, frames.check_delay)

    def start(self) -> None:
        """Every module has started."""

    async def step(self, count: int, dt: float) -> None:
        """Do what `Engine.step` means here. Return early if the engine stops."""
        raise NotImplementedError

    async def _present_and_run_until_idle(self, until: float, spare: float = math.inf) -> None:
        """For a driver that keeps no beat. With vsync the flip may block, so the jobs go first."""
        if not self._frames.vsync:
            await self._frames.present()
        await self._background.run_until(until, spare=spare, or_idle=True)
        if self._frames.vsync:
            await self._frames.present()


class RealTimeDriver(Driver):
    """A driver whose frames come unasked. Here step() only lets a paused game advance in some of them."""

    def __init__(self, dispatcher: Dispatcher, frames: Frames) -> None:
        super().__init__(dispatcher, frames)
        self._single_steps: deque[tuple[float, Latch]] = deque()  # the dt, and who waits

    def start(self) -> None:
        self._frames.start_driver(self._run())

    async def step(self, count: int, dt: float) -> None:
        if not self._frames.clock.paused:
            raise RuntimeError(
                "step() needs virtual time or a paused game: pass fps=None, or set clock.paused"
            )
        for _ in range(count):
            if not self._frames.stopping:
                done = Latch()
                self._single_steps.append((dt, done))
                self._frames.demand()
                await done.wait()

    async def _run(self) -> None:
        self._frames.prepare()
        try:
            await self._frames.start_newcomers()
            await self._drive()
        finally:
            for _, done in self._single_steps:
                done.open()

    async def _drive(self) -> None:
        """Run frames until the engine stops."""
        raise NotImplementedError

    async def _run_frame(self, real_dt: float, elapsed: float | None = None) -> None:
        frames, began = self._frames, self._now()
        single_step = self._single_steps[0][0] if self._single_steps else None
        await frames.run_frame(real_dt, elapsed, single_step)
        if single_step is not None:
            self._single_steps.popleft()[1].open()
        if 0 < frames.period < self._now() - began:
            frames.log.overruns += 1

    def _has_demand(self) -> bool:
        return self._frames.are_needed() or bool(self._single_steps)

    def _note_display(self, budget: float, refresh: float | None, missed: int) -> None:
        frames = self._frames
        frames.period = budget
        frames.log.refresh_rate = None if refresh is None else 1 / refresh
        frames.log.missed_refreshes = missed


class PacedDriver(RealTimeDriver):
    """Starts frames on a fixed beat, for as long as something needs them."""

    async def _drive(self) -> None:
        frames, period = self._frames, self._frames.beat.period
        due = self._now()
        last = due - period
        while not frames.stopping:
            if not self._has_demand():
                await frames.wait_for_demand()
                # A job that asks for one frame after another asks between them, and keeps the beat.
                if (now := self._now()) >= due:
                    last, due = now, now + period
            frames.set_ticking(True)
            await self._background.run_until(due)
            if frames.stopping:
                break
            now = self._now()
            due = next_due(due, now, period)
            await self._run_frame(now - last)
            await frames.present()
            last = now


class SteppedDriver(Driver):
    """Runs the frames that step() asks for, as fast as it can."""

    def __init__(self, dispatcher: Dispatcher, frames: Frames) -> None:
        super().__init__(dispatcher, frames)
        self._driving = JobSet()
        self._caller_left = False  # if frames are still being driven then, the one under way is the last
        self._spawned_before = 0  # the dispatcher's count when the last step() ended

    def start(self) -> None:
        self._frames.start_driver(self._frames.start_newcomers())

    async def step(self, count: int, dt: float) -> None:
        while self._driving.count:
            if not self._caller_left:
                raise RuntimeError("another step() is under way: await that one first")
            await self._driving.wait()
        if not count or self._frames.stopping:
            return
        dispatcher = self._dispatcher
        head_start = dispatcher.spawned != self._spawned_before and not dispatcher.policy.is_idle()
        self._caller_left = False
        self._driving = self._frames.start_driver(self._drive(count, dt, head_start))
        try:
            await self._driving.wait()
        finally:
            self._caller_left = True

    async def _drive(self, count: int, dt: float, head_start: bool) -> None:
        frames, now = self._frames, self._now
        span = min(dt, MAX_DT)
        try:
            # Jobs spawned just before step() get to their first wait, whether or not the loop has turned.
            if head_start:
                await self._background.run_until(now() + span, or_idle=True)
            frames.set_ticking(True)
            for _ in range(count):
                if frames.stopping or self._caller_left:
                    break
                due = now() + span
                await frames.run_frame(dt)
                await self._present_and_run_until_idle(due)
        finally:
            self._spawned_before = self._dispatcher.spawned
            frames.set_ticking(False)


class TickDriver(RealTimeDriver):
    """Stops the event loop at the end of each tick. The host runs the loop again for the next."""

    def __init__(self, dispatcher: Dispatcher, frames: Frames) -> None:
        super().__init__(dispatcher, frames)
        self.is_ticking = False
        self.loop_runs_since = -math.inf  # in real time; infinity while it rests. Any thread may read it
        self._asked = Latch()
        self._last_tick: float | None = None

    def begin_tick(self, dt: float | None, budget: float) -> None:
        """Call it while the loop stands still, and then run the loop until `is_ticking` is False."""
        beat, now = self._frames.beat, self._now()
        real_dt = now - self._last_tick if self._last_tick is not None else beat.period
        if beat.is_exact:
            real_dt = 1 / beat.fixed_hz if dt is None else dt
        self._last_tick = now
        self.is_ticking = True
        self._dispatcher.policy.is_held = False
        self._asked.open((real_dt, dt, now + budget, budget))

    async def step(self, count: int, dt: float) -> None:
        if not self._frames.clock.paused:
            raise RuntimeError("a hosted engine gets its frames from host.tick(): step() needs a paused game")
        await super().step(count, dt)

    async def _drive(self) -> None:
        frames = self._frames
        frames.set_ticking(True)
        while not frames.stopping:
            real_dt, dt, until, budget = await self._asked.wait()
            self._asked = Latch()
            if frames.stopping:
                break
            await self._run_frame(real_dt, dt)
            await self._present_and_run_until_idle(until, budget)
            self._end_tick()

    def _end_tick(self) -> None:
        if not self._frames.stopping:
            self.is_ticking = False
            self._dispatcher.policy.is_held = True  # or jobs would use up the slice, and the loop's last turn
            self._dispatcher.loop.stop()
