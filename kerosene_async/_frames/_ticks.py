"""Frames that someone else's main loop asks for, one tick at a time."""

from __future__ import annotations

import math

from .._jobs._dispatcher import Dispatcher
from .._jobs._latch import Latch
from ._drivers import RealTimeDriver
from ._frames import Frames


class TickDriver(RealTimeDriver):
    """It stops the event loop at the end of each tick. The host runs it again for the next."""

    def __init__(self, dispatcher: Dispatcher, frames: Frames) -> None:
        super().__init__(dispatcher, frames)
        self.is_ticking = False
        self.loop_runs_since = -math.inf  # in real time; infinity while it rests. Any thread may read it
        self._dispatcher = dispatcher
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
        self._dispatcher.policy.release()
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
            await frames.present_and_run_until_idle(until, spare=budget)
            self._end_tick()

    def _end_tick(self) -> None:
        if not self._frames.stopping:
            self.is_ticking = False
            self._dispatcher.policy.hold()  # or jobs would use up the slice, and the loop's last turn
            self._dispatcher.loop.stop()
