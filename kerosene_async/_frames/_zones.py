"""Zones: the engine's clock, and that of each scope which has one, with all that follows each."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

from .._jobs._dispatcher import Dispatcher
from .._jobs._scripts import Scripts
from .._jobs._timeline import Timeline, Timelines
from ._clock import MAX_DT, Clock, StepCounter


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
