"""Game time: clocks, the beat of frames, fixed steps, and the zone of all that follows one clock."""

from __future__ import annotations

import copy
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .. import _checks, _time
from .._jobs._dispatcher import Dispatcher
from .._jobs._scripts import Scripts
from .._jobs._timeline import Timeline, Timelines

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


class Zone:
    def __init__(self, outer: Zone | None, clock: Clock, timelines: Timelines, steps: StepCounter) -> None:
        self.outer = outer
        self.clock = clock
        self.timelines = timelines
        self.steps = steps
        self.dt: float | None = None  # of the frame under way; None if it stands still
        self.steps_due = 0  # in that frame
        self.steps_put_off = 0  # by a pause that began in the middle of a frame


class Zones:
    """A scope has a zone only once its clock is asked for, so that other scopes cost a frame nothing."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        scripts: Scripts,
        clock: Clock,
        steps: StepCounter,
        on_demand: Callable[[], object],
    ) -> None:
        self.engines = Zone(None, clock, scripts.engines, steps)
        self.unscaled = Timelines(dispatcher.loop, on_demand)
        # Every frame's time, with no cap. It is none of `timelines()`, since its waits are not in game time.
        self.virtual = Timeline(dispatcher.loop, lambda: None)
        self._next_limit = math.inf
        self._elapsed = 0.0  # the real time that the frame under way covers
        self._scripts = scripts
        self._loop = dispatcher.loop
        self._on_demand = on_demand
        self._all = {self.engines: None}  # each after the one around it

    def __iter__(self) -> Iterator[Zone]:
        return iter(self._all)

    def timelines(self) -> list[Timelines]:
        return [self.unscaled, *(zone.timelines for zone in self._all)]

    def open(self, outer: Zone, time: float, owners: set[Any]) -> Zone:
        """The waits that `owners` have begun move into it."""
        timelines = Timelines(self._loop, self._on_demand)
        for old, new in zip(outer.timelines.all(), timelines.all(), strict=True):
            new.now = old.now
            if owners:
                old.hand_over(new, owners)
        # At the same scale, the two then take their fixed steps together.
        zone = Zone(outer, outer.clock._new_inner(time), timelines, copy.deepcopy(outer.steps))
        zone.dt, zone.steps_due, zone.steps_put_off = outer.dt, outer.steps_due, outer.steps_put_off
        self._all[zone] = None
        return zone

    def close(self, zone: Zone) -> None:
        """A plain task may outlive its scope. Its wait goes on in the engine's time."""
        assert zone.outer is not None
        del self._all[zone]
        del zone.outer.clock._inner[zone.clock]
        for old, new in zip(zone.timelines.all(), self.engines.timelines.all(), strict=True):
            old.hand_over(new, None)

    def fastest_rate(self) -> float:
        """The most game seconds per real second of any clock, in the frame under way."""
        return max(zone.dt or 0.0 for zone in self._all) / self._elapsed if self._elapsed else 0.0

    def limit_next_frame(self, seconds: float) -> None:
        """Real time beyond this is dropped from every clock, and so from its waits and its fixed steps."""
        self._next_limit = seconds

    def advance(self, unscaled: float, elapsed: float | None) -> None:
        """A frame begins. `elapsed` is None if the engine is paused."""
        if elapsed is not None and not self.engines.clock.paused:
            elapsed = min(elapsed, self._next_limit)
        self._elapsed, self._next_limit = min(elapsed or 0.0, MAX_DT), math.inf
        self.virtual.advance(unscaled, [])
        self._scripts.begin_frame()
        self._scripts.advance(self.unscaled, min(unscaled, MAX_DT))
        for zone in self._all:
            around = elapsed if zone.outer is None else zone.outer.dt
            if around is None or zone.clock._is_held_by_scope:
                zone.dt, zone.steps_due = None, 0
            else:
                zone.dt = zone.clock._advance(around)
                zone.steps_due = zone.steps.advance(zone.dt)
                self._scripts.advance(zone.timelines, zone.dt)
