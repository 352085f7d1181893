"""Game time, and the arithmetic of doing things at a steady rate."""

from __future__ import annotations

import sys
from collections import deque
from dataclasses import dataclass

from .. import _checks, _time

MAX_DT = 0.25
STALL = 0.25  # a frame this long has stalled
MAX_STEPS = 8  # ticks in one frame, for a ticker whose rate needs no more
MAX_SCALE = 1e9  # far beyond any use, and far from where game time would overflow
EPSILON = 1e-9  # so that sixty steps of 1/60 make one second

# In steps.
_NEARLY_EQUAL = 0.05
_SLACK = 0.25


class Clock:
    """Game time. Set it on the main thread; read it from any.

    A scope's clock runs within the one around it: it stands while either is paused; their scales multiply.
    """

    __slots__ = (
        "_inner",
        "_is_held",
        "_is_held_by_scope",
        "_line",
        "_outer",
        "_paused",
        "_rate",
        "_scale",
        "_single_steps",
        "_time",
    )

    def __init__(self) -> None:
        self._paused = False
        self._scale = 1.0
        self._time = 0.0
        self._single_steps = 0  # frames stepped by hand while paused
        self._outer: Clock | None = None
        self._inner: dict[Clock, None] = {}
        self._is_held = False  # it is paused, or a clock around it is
        self._is_held_by_scope = False  # and that one is not the engine's, so a single step does not move it
        self._rate = 1.0  # its scale, times those around it
        # Game time for tickers, which flows between frames too: (real time, game time then, rate since).
        self._line = (_time.now(), 0.0, 1.0)

    @property
    def time(self) -> float:
        """The sum of every frame's `dt` so far; for a scope, since it was made."""
        return self._time

    @property
    def paused(self) -> bool:
        """While True, `dt` is 0, and `fixed_update`, tickers and waits in game time hold."""
        return self._paused

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._paused = bool(paused)
        self._restart_line()

    @property
    def scale(self) -> float:
        """Game seconds per real second."""
        return self._scale

    @scale.setter
    def scale(self, scale: float) -> None:
        self._scale = _checks.number("clock.scale", scale, zero=True, most=MAX_SCALE)
        self._restart_line()

    def _advance(self, elapsed: float) -> float:
        """Return the dt of a frame in which the time around it moved by `elapsed`, or of a single step."""
        if self._is_held:
            self._line = (_time.now(), self._flowing_time() + elapsed * self._scale, 0.0)
            self._single_steps += 1
        dt = min(elapsed * self._scale, MAX_DT)
        self._time += dt
        return dt

    def _flowing_time(self) -> float:
        real, game, rate = self._line
        return game + (_time.now() - real) * rate

    def _restart_line(self) -> None:
        clocks = [self]
        for clock in clocks:
            outer = clock._outer
            clock._rate = min(clock._scale * (1.0 if outer is None else outer._rate), MAX_SCALE)
            clock._is_held = clock._paused or (outer is not None and outer._is_held)
            clock._is_held_by_scope = outer is not None and (clock._paused or outer._is_held_by_scope)
            clock._line = (_time.now(), clock._flowing_time(), 0.0 if clock._is_held else clock._rate)
            clocks += clock._inner

    def _new_inner(self, time: float) -> Clock:
        """A ticker can change over to it without a jump."""
        clock = Clock()
        clock._outer, clock._time = self, time
        clock._line, clock._single_steps = self._line, self._single_steps
        clock._restart_line()
        self._inner[clock] = None
        return clock


@dataclass(frozen=True, slots=True)
class Beat:
    """How frames follow each other under a driver."""

    period: float
    fixed_hz: float
    is_exact: bool  # each dt is given, not measured

    @property
    def patience(self) -> float:
        """The seconds after which a frame under way is late."""
        return min(max(self.period, 0.004), STALL)


class StepCounter:
    """Turns elapsed time into a whole number of steps, and carries the rest."""

    def __init__(self, hz: float, is_exact: bool, most: int = sys.maxsize) -> None:
        self._hz = hz
        self._most = most
        # Real frames are a hair long or short. Starting half a step in keeps equal rates at one step a
        # frame, where starting at zero would give 0, 2, 0, 2.
        self._remainder = 0.0 if is_exact else 0.5
        self._lengths: deque[float] = deque(maxlen=20)  # in steps, of the last frames that were alike
        self._is_settled = True  # enough of them, or all so far

    @property
    def alpha(self) -> float:
        """How far time is past the last step, from 0 to just under 1."""
        return min(max(self._remainder, 0.0), 1 - EPSILON)

    def advance(self, seconds: float) -> int:
        if not seconds:
            return 0
        length = seconds * self._hz
        due = self._remainder + length
        steps = int(due + EPSILON)
        self._note(length)
        # At nearly equal rates the remainder creeps up to a whole step and lingers there, where jitter would
        # carry it back and forth. So it may overshoot a little, and is then corrected once.
        usual = round(length)
        if steps != usual and -_SLACK <= due - usual < 1 + _SLACK and self._jitters_around(usual):
            steps = usual
        self._remainder = due - steps
        return min(steps, self._most)

    def _note(self, length: float) -> None:
        if self._lengths and round(length) != round(self._lengths[-1]):
            self._lengths.clear()
            self._is_settled = False
        self._lengths.append(length)
        self._is_settled |= len(self._lengths) > 4

    def _jitters_around(self, steps: int) -> bool:
        lengths = self._lengths
        is_near = steps > 0 and abs(sum(lengths) / len(lengths) - steps) < _NEARLY_EQUAL + _SLACK / len(
            lengths
        )
        has_jitter, has_overshot = min(lengths) != max(lengths), not -EPSILON <= self._remainder < 1
        return self._is_settled and is_near and (has_jitter or has_overshot)


def next_due(due: float, now: float, period: float) -> float:
    """The beat after the one that was `due` and began `now`: no drift, and no burst after a stall."""
    return (now if now - due > period / 2 else due) + period
