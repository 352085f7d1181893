"""Game time, and the arithmetic of doing things at a steady rate."""

from __future__ import annotations

import time

from .. import _checks

MAX_DT = 0.25
MAX_STEPS = 8
EPSILON = 1e-9  # so that sixty steps of 1/60 make one second


class Clock:
    """Game time. Set it on the main thread; read it from any."""

    __slots__ = ("_line", "_paused", "_scale", "_single_steps", "_time")

    def __init__(self) -> None:
        self._paused = False
        self._scale = 1.0
        self._time = 0.0
        self._single_steps = 0  # frames stepped by hand while paused
        # Game time for tickers, which flows between frames too: (real time, game time then, rate since).
        self._line = (time.perf_counter(), 0.0, 1.0)

    @property
    def time(self) -> float:
        """The sum of every frame's `dt` so far."""
        return self._time

    @property
    def paused(self) -> bool:
        """While True, `dt` is 0, and `fixed_update`, tickers and waits in game time hold."""
        return self._paused

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._paused = bool(paused)
        self._bend()

    @property
    def scale(self) -> float:
        """Game seconds per real second."""
        return self._scale

    @scale.setter
    def scale(self, scale: float) -> None:
        self._scale = _checks.number("clock.scale", scale, zero=True)
        self._bend()

    def _flowing_time(self) -> float:
        real, game, rate = self._line
        return game + (time.perf_counter() - real) * rate

    def _bend(self, jump: float = 0.0) -> None:
        self._line = (time.perf_counter(), self._flowing_time() + jump, 0.0 if self._paused else self._scale)


class Stepper:
    """Turns elapsed time into a whole number of steps, and carries the rest."""

    def __init__(self, hz: float, jittery: bool, most: int = MAX_STEPS) -> None:
        self._hz = hz
        self._most = most
        # Real frames are a hair long or short. Starting half a step in keeps equal rates at one step a
        # frame, where starting at zero would give 0, 2, 0, 2.
        self.remainder = 0.5 if jittery else 0.0

    def advance(self, seconds: float) -> int:
        due = self.remainder + seconds * self._hz
        steps = int(due + EPSILON)
        self.remainder = max(0.0, due - steps)
        return min(steps, self._most)


def next_due(due: float, now: float, period: float) -> float:
    """The beat after the one that was `due` and began `now`: no drift, and no burst after a stall."""
    return (now if now - due > period / 2 else due) + period


class CountingTimer:
    """Stands in for real time when frames are stepped: each reading is 10 µs later than the last.

    Slices are then counted in steps and yield checks, and end at the same place on every run.
    """

    def __init__(self) -> None:
        self._readings = 0

    def __call__(self) -> float:
        self._readings += 1
        return self._readings * 1e-5
