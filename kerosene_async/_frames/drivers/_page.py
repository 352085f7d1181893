"""Frames that a page's refreshes begin."""

from __future__ import annotations

import math
import statistics
from collections import deque

from ..._core import TIED, Dispatcher
from ..._platform import PageDisplay
from .._clock import STALL, USUAL_PERIOD
from .._frames import Frames
from ._plain import RealTimeDriver

_NEARLY_WHOLE = 0.04  # of a frame's period; 59.94 Hz and 60 must not beat against each other


class Cadence:
    """Chooses the refreshes that get a frame: each that is the nearest to a beat of `period`."""

    def __init__(self, period: float) -> None:
        self.refresh: float | None = None  # the display's period
        self.missed = 0
        self._period = period
        self._intervals: deque[float] = deque(maxlen=30)
        self._last_refresh: float | None = None
        self._last_frame: float | None = None
        self._due = 0.0

    @property
    def budget(self) -> float:
        """How long a frame may take. Slow frames slow the refreshes, and must not raise it thereby."""
        return max(self._period, self._step)

    @property
    def longest_gap(self) -> float:
        """Between two frames that are both on time."""
        return self._refreshes_in_period(self._step) * self._step

    @property
    def _step(self) -> float:
        return min(self.refresh or USUAL_PERIOD, USUAL_PERIOD)

    def _refreshes_in_period(self, refresh: float) -> int:
        return max(1, math.ceil(self._period * (1 - _NEARLY_WHOLE) / refresh))

    def restart(self) -> None:
        """Leave the time until the next refresh out of game time."""
        self._last_refresh = self._last_frame = None

    def note_refresh(self, time: float) -> None:
        if self._last_refresh is not None and time > self._last_refresh:
            self._intervals.append(time - self._last_refresh)
            # A mean, since some browsers round the times. Missed refreshes are left out of it.
            limit = 1.5 * sorted(self._intervals)[len(self._intervals) // 4]
            self.refresh = statistics.fmean(each for each in self._intervals if each < limit)
        self._last_refresh = time

    def take_frame(self, time: float) -> float | None:
        """The seconds since the last frame, if the refresh at `time` is to have one."""
        refresh = self.refresh or USUAL_PERIOD
        if self._last_frame is None:
            self._last_frame, self._due = time - self.budget, time
        if time + self._step / 2 < self._due:
            return None
        elapsed, self._last_frame = time - self._last_frame, time
        refreshes = self._refreshes_in_period(refresh)
        self.missed += max(0, round(elapsed / refresh) - refreshes)
        is_whole = refreshes * refresh < self._period * (1 + _NEARLY_WHOLE)
        is_late = time - self._due > self._step
        self._due = (time if is_whole or is_late else self._due) + self._period
        return elapsed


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
