"""What begins each frame, and gives the jobs the time between two. An engine has one driver."""

from __future__ import annotations

import math
from collections import deque

from .._core import MAX_DT, TIED, Dispatcher, JobSet, Latch
from .._platform import PageDisplay
from ._background import SHORTEST_GAP, Background
from ._clock import STALL, next_due
from ._frames import Frames
from ._refresh import Cadence, Refresh, Snapper

_LONGEST_LEAN = 0.1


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

    _NEEDS_A_PAUSE = "step() needs virtual time or a paused game: pass fps=None, or set clock.paused"

    def __init__(self, dispatcher: Dispatcher, frames: Frames) -> None:
        super().__init__(dispatcher, frames)
        self._single_steps: deque[tuple[float, Latch]] = deque()  # the dt, and who waits

    def start(self) -> None:
        self._frames.start_driver(self._run())

    async def step(self, count: int, dt: float) -> None:
        if not self._frames.clock.paused:
            raise RuntimeError(self._NEEDS_A_PAUSE)
        for _ in range(count):
            if not self._frames.stopping:
                done = Latch()
                self._single_steps.append((dt, done))
                self._frames.demand()
                await done.wait()

    async def _run(self) -> None:
        self._frames.collector.before_first_frame()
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
        self._frames.period = budget
        self._frames.log.refresh_rate = None if refresh is None else 1 / refresh
        self._frames.log.missed_refreshes = missed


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

    _NEEDS_A_PAUSE = "a hosted engine gets its frames from host.tick(): step() needs a paused game"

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
            if not frames.stopping:
                self.is_ticking = False
                self._dispatcher.policy.is_held = True  # or jobs would use up the loop's last turn
                self._dispatcher.loop.stop()


class VsyncDriver(RealTimeDriver):
    """Starts each frame when the last one's `present` returns, or on the beat if that does not block.

    A frame with no time to spare before its refresh is *lean*: it puts off the background jobs and the
    collection of young objects. A run of lean frames ends after `_LONGEST_LEAN`.
    """

    def __init__(self, dispatcher: Dispatcher, frames: Frames) -> None:
        super().__init__(dispatcher, frames)
        self._refresh = Refresh(frames.beat.period)
        self._is_lean = False
        self._lean_until = math.inf
        frames.has_spare_time = self._has_spare_time

    def _has_spare_time(self) -> bool:
        now, refresh = self._now(), self._refresh
        is_tight = not refresh.is_unsynced and refresh.present_at(now) - now < SHORTEST_GAP
        self._is_lean = is_tight and now < self._lean_until
        if not self._is_lean or self._lean_until == math.inf:
            self._lean_until = now + _LONGEST_LEAN
        return not self._is_lean

    async def _drive(self) -> None:
        frames, refresh, snapper = self._frames, self._refresh, Snapper()
        due = self._now()
        last = due - frames.beat.period
        frames.set_ticking(True)
        await self._background.run_until(due)
        while not frames.stopping:
            now = self._now()
            await self._run_frame(now - last, snapper.snap(now - last, refresh.period))
            last = now
            if refresh.is_unsynced:
                due = next_due(due, now, frames.beat.period)
                await self._present()
                await self._background.run_until(due)
            else:
                now = self._now()
                at = refresh.present_at(now)
                if at > now or not self._is_lean:
                    await self._background.run_until(at, spare=at - now)
                await self._present()
                due = self._now()  # the next frame begins at once, and any beat starts from that

    async def _present(self) -> None:
        frames, refresh = self._frames, self._refresh
        called = self._now()
        await frames.present()
        refresh.note(called, self._now())
        self._note_display(refresh.period or frames.beat.period, refresh.period, refresh.missed)


class PageDriver(RealTimeDriver):
    """Runs each frame inside the callback of its refresh, so that the page paints it whole, and at once.

    A hidden page has no refreshes, and so no frames. Its jobs and mail go on.
    """

    def __init__(self, dispatcher: Dispatcher, frames: Frames, display: PageDisplay, period: float) -> None:
        """With a `period` of 0, every refresh gets a frame."""
        super().__init__(dispatcher, frames)
        self._display = display
        self._cadence = Cadence(period)
        self._wants_refreshes = self._is_between_frames = False
        self._elapsed: float | None = None  # of a frame that is due, and has not begun
        self._began_at: float | None = None  # of the last frame, unless the page has rested since

    async def _drive(self) -> None:
        frames = self._frames
        self._display.open(self._on_refresh, self._on_visibility)
        try:
            while not frames.stopping:
                if not self._has_demand():
                    await self._wait_for_demand()
                elapsed = await self._wait_for_refresh()
                if frames.stopping:
                    break
                self._began_at = self._now()
                await self._run_frame(elapsed)
                await frames.present()
        finally:
            self._wants_refreshes, self._elapsed = False, None
            self._display.close()

    async def _wait_for_demand(self) -> None:
        self._wants_refreshes = False
        await self._frames.wait_for_demand()
        # A job that asks for one frame after another asks between them, and keeps the beat.
        if self._began_at is not None and self._now() - self._began_at >= self._cadence.longest_gap:
            self._restart()

    async def _wait_for_refresh(self) -> float:
        frames, cadence = self._frames, self._cadence
        self._wants_refreshes = self._is_between_frames = True
        frames.set_ticking(not self._display.is_hidden)
        self._display.request_refresh()
        try:
            await self._background.run_until_set_due()
        finally:
            self._is_between_frames = False
        self._note_display(cadence.budget, cadence.refresh, cadence.missed)
        if self._began_at is not None:
            frames.check_delay(self._began_at + cadence.longest_gap)
        elapsed, self._elapsed = self._elapsed, None
        assert elapsed is not None
        return elapsed

    def _restart(self) -> None:
        self._began_at = None
        self._cadence.restart()

    def _on_visibility(self) -> None:
        self._restart()
        if self._wants_refreshes:
            self._frames.set_ticking(not self._display.is_hidden)

    def _on_refresh(self, time: float) -> None:
        if not self._wants_refreshes:
            return
        self._display.request_refresh()
        self._cadence.note_refresh(time)
        if not self._is_between_frames:
            return
        if self._elapsed is None:
            self._elapsed = self._cadence.take_frame(time)
            if self._elapsed is None:
                return
            self._dispatcher.policy.frame_due_at = self._now()
        # The frame may be due from an earlier refresh, which came while time.sleep() suspended a job's step.
        with self._frames.late_watch.put_off():  # a page's timers are costly, even if cancelled
            self._step_through_frame()

    def _step_through_frame(self) -> None:
        """A frame that waits or stalls goes on in the loop's callbacks."""
        dispatcher, give_up_at = self._dispatcher, self._now() + STALL
        while (
            self._elapsed is not None or dispatcher.level_of_work() <= TIED
        ) and dispatcher.current is None:
            dispatcher.turns.step_at_once()
            if dispatcher.turns.stamp >= give_up_at:
                return
