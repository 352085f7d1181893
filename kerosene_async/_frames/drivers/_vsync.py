"""Frames that follow the display."""

from __future__ import annotations

import math

from ..._core import Dispatcher
from .._clock import next_due
from .._frames import Frames
from ._background import SHORTEST_GAP
from ._plain import RealTimeDriver
from ._refresh import Refresh

_CATCH_UP = 0.01  # each frame closes this share of the gap between game time and real time
_LONGEST_LEAN = 0.1


class Snapper:
    """Rounds each frame's length to whole refreshes, and carries the difference so that no time is lost."""

    def __init__(self) -> None:
        self._owed = 0.0

    def snap(self, real_dt: float, period: float | None) -> float:
        self._owed += real_dt
        if period is None:
            elapsed = max(self._owed, real_dt / 2)
        else:
            # A frame can begin late by most of a period, but hardly early.
            elapsed = max(1, math.floor(self._owed / period + 0.25)) * period
            elapsed += _CATCH_UP * max(self._owed - elapsed, -period)
        self._owed -= elapsed
        return elapsed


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
