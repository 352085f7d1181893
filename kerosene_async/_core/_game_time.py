"""Game time: what each clock reads, its fixed steps, and the moments at which jobs and tasks wait on it.

The loop's thread only, except where a method says otherwise.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from math import inf
from operator import attrgetter
from typing import Any, final

from .. import _time
from ._failure import Failure
from ._fast import new_lock
from ._promise import RESOLVED, Promise, parked_on

EPSILON = 1e-9  # so that sixty steps of 1/60 make one second
MAX_DT = 0.25
MAX_SCALE = 1e9  # far beyond any use, and far from where game time would overflow

# What a timeline counts.
FRAMES = 0
SECONDS = 1
FIXED_STEPS = 2

order_of = attrgetter("_order")


@final
class Moment(Promise[Any]):
    """A point on a timeline, to await. The jobs of one owner share one; any other waiter has its own."""

    _at: float
    _order: int  # of two with the same `_at`, the lower is due first
    _index: int  # in the timeline's heap
    _timeline: Timeline | None  # None once it has left the heap
    _owner: Any  # whose clock it follows
    _waiter: Any = None  # unless it is shared
    _alarm: Any = None  # makes the job that waits on it, once it passes or someone asks who waits

    def pass_early(self) -> None:
        self._withdraw()
        self._resolve(None)

    def _withdraw(self) -> None:
        self._alarm = None
        if self._timeline is not None:
            self._timeline._remove(self)

    def _set_alarm(self) -> None:
        if self._alarm is not None:
            alarm, self._alarm = self._alarm, None
            job = alarm(self)
            self._blocking = False
            self._park(job)
            job._fut_waiter = self


@final
class Timeline:
    """A heap of moments. It is written out, since heapq can neither compare in C nor remove an item."""

    def __init__(self, times: GameTimes, now: float, needs_frames: bool) -> None:
        self.now = now
        self._times = times
        self._needs_frames = needs_frames
        self._heap: list[Moment] = []
        self._newest: Moment | None = None  # of the shared ones
        self._made = 0

    def shared_moment(self, distance: float, owner: object) -> Moment:
        """For a job to await at once. The job stays parked when the moment passes: see `advance`."""
        moment = self._newest
        if moment is None or moment._at != self.now + distance or moment._owner is not owner:
            moment = self._newest = self.own_moment(distance, owner, None)
            moment._is_shared = True
        return moment

    def own_moment(self, distance: float, owner: object, waiter: object) -> Moment:
        """For `waiter` to await at once. It wakes when the moment passes."""
        return self._add(distance, owner, waiter, None)

    def alarm_moment(self, distance: float, owner: object, alarm: Callable[[Moment], object]) -> Moment:
        """For a timeout, which is usually cancelled first. `alarm` makes the job that waits for it."""
        return self._add(distance, owner, None, alarm)

    def advance(self, distance: float, value: object, passed: list[Moment]) -> None:
        """Move on, and end the moments on the way with `value`. The caller unparks those in `passed`."""
        self.now += distance
        while self._heap:
            moment: Moment = self._heap[0]
            if moment._at > self.now + EPSILON:
                break
            moment._set_alarm()
            self._remove(moment)
            if moment._is_shared:
                moment._value, moment._state = value, RESOLVED
                passed.append(moment)
            else:
                moment._resolve(value)

    def _hand_over(self, other: Timeline, owners: set[Any] | None) -> None:
        """Move the moments of `owners`, or all, to `other`. Each is then as far off as it was here."""
        moving = [moment for moment in self._heap if owners is None or moment._owner in owners]
        for moment in sorted(moving, key=order_of):
            owner, waiter = moment._owner, moment._waiter
            self._remove(moment)
            moment._owner, moment._waiter = owner, waiter
            moment._at += other.now - self.now
            other._insert(moment)

    def _add(self, distance: float, owner: object, waiter: object, alarm: object) -> Moment:
        moment = Moment.__new__(Moment)
        moment._init_promise(self._times.loop)
        moment._at, moment._owner = self.now + distance, owner
        moment._waiter, moment._alarm, moment._is_shared = waiter, alarm, alarm is not None
        self._insert(moment)
        return moment

    def _insert(self, moment: Moment) -> None:
        self._made += 1
        # An alarm comes after the waits that are due at the same time, so that those do not time out.
        moment._order = self._made + (0 if moment._alarm is None else 1 << 62)
        moment._timeline = self
        self._heap.append(moment)
        self._sift_up(moment, len(self._heap) - 1)
        if self._needs_frames:
            self._times.moments += 1
            if self._times.moments == 1:
                self._times.on_demand()

    def _remove(self, moment: Moment) -> None:
        heap = self._heap
        self._times.moments -= self._needs_frames
        moment._timeline = moment._owner = moment._waiter = None
        if self._newest is moment:
            self._newest = None
        last: Moment = heap.pop()
        if last is moment:
            return
        gap = moment._index
        while 2 * gap + 1 < len(heap):  # the gap sinks to the bottom, where the last one most likely belongs
            index = 2 * gap + 1
            child: Moment = heap[index]
            if index + 1 < len(heap):
                sibling: Moment = heap[index + 1]
                if _is_before(sibling, child):
                    child, index = sibling, index + 1
            heap[gap] = child
            child._index = gap
            gap = index
        self._sift_up(last, gap)

    def _sift_up(self, moment: Moment, index: int) -> None:
        heap = self._heap
        while index > 0:
            parent: Moment = heap[(index - 1) >> 1]
            if not _is_before(moment, parent):
                break
            heap[index] = parent
            parent._index = index
            index = (index - 1) >> 1
        heap[index] = moment
        moment._index = index


def _is_before(one: Moment, other: Moment) -> bool:
    return one._at < other._at or (one._at == other._at and one._order < other._order)


_RECENT_FRAMES = 20
_NEARLY_EQUAL = 0.05  # of a step
_OVERSHOOT = 0.25  # of a step


@final
class StepCounter:
    """Turns elapsed time into a whole number of steps, and carries the rest."""

    def __init__(self, hz: float, most: int = sys.maxsize) -> None:
        self._hz = hz
        self._most = most
        self._remainder = 0.0  # live as on virtual time, so that the same frames give the same steps
        # These describe the last frames that were alike, in steps.
        self._alike = 0
        self._mean = self._last = 0.0
        self._since_jitter: int = _RECENT_FRAMES  # the frames since two differed at all
        self._is_settled = True  # there are enough of them, or they are all so far

    @property
    def alpha(self) -> float:
        """How far time is past the last step, from 0 to just under 1."""
        return min(max(self._remainder, 0.0), 1 - EPSILON)

    def copy(self) -> StepCounter:
        twin = StepCounter(self._hz, self._most)
        twin._remainder = self._remainder
        twin._alike, twin._mean, twin._last = self._alike, self._mean, self._last
        twin._since_jitter, twin._is_settled = self._since_jitter, self._is_settled
        return twin

    def advance(self, seconds: float) -> int:
        if not seconds:
            return 0
        length = min(seconds * self._hz, 1e18)
        due = self._remainder + length
        steps: int = int(due + EPSILON)
        usual: int = int(length + 0.5)
        self._note(length, usual)
        # At nearly equal rates the remainder creeps up to a whole step and lingers there, where jitter would
        # carry it back and forth. So it may overshoot a little, and is then corrected once.
        if steps != usual and -_OVERSHOOT <= due - usual < 1 + _OVERSHOOT and self._jitters_around(usual):
            steps = usual
        self._remainder = due - steps
        return min(steps, self._most)

    def _note(self, length: float, usual: int) -> None:
        if self._alike and abs(self._last - usual) > 0.5:
            self._alike, self._is_settled, self._since_jitter = 0, False, _RECENT_FRAMES
        self._since_jitter = 0 if self._alike and length != self._last else self._since_jitter + 1
        self._alike = min(self._alike + 1, _RECENT_FRAMES)
        self._mean += (length - self._mean) / self._alike
        self._last = length
        self._is_settled |= self._alike > 4

    def _jitters_around(self, steps: int) -> bool:
        is_near = steps > 0 and abs(self._mean - steps) < _NEARLY_EQUAL + _OVERSHOOT / self._alike
        has_overshot = not -EPSILON <= self._remainder < 1
        return self._is_settled and is_near and (self._since_jitter < _RECENT_FRAMES or has_overshot)


@final
class GameTime:
    """The state of one Clock. A scope's runs within the one around it."""

    steps: StepCounter  # these two are set when an engine takes it on
    timelines: list[Timeline]  # by what they count

    def __init__(self) -> None:
        self.time = 0.0
        self.paused = False
        self.scale = 1.0
        self.outer: GameTime | None = None
        self.inner: dict[GameTime, None] = {}
        self.rate = 1.0  # its scale, times those around it
        self.is_held = False  # it is paused, or a clock around it is
        self.is_held_by_scope = False  # and that one is not the engine's, so a single step does not move it
        self.single_steps = 0  # the frames that were stepped by hand while it was held
        self.is_moving = False  # in the frame under way,
        self.dt = 0.0  # by this much,
        self.steps_due = 0  # and with this many fixed steps
        self.steps_put_off = 0  # by a pause that began in the middle of a frame
        self._lock = new_lock()  # guards the next three, from which `flowing_time` counts
        self._set_at: float = _time.now()
        self._time_then = 0.0
        self._rate_since = 1.0

    def flowing_time(self) -> float:
        """Game time for tickers, which also moves between frames. Any thread."""
        now: float = _time.now()
        with self._lock:
            return self._time_then + (now - self._set_at) * self._rate_since

    def _restart_flow(self, time: float) -> None:
        now: float = _time.now()
        with self._lock:
            self._set_at, self._time_then, self._rate_since = now, time, 0.0 if self.is_held else self.rate

    def apply_settings(self) -> None:
        """Its `paused` or its `scale` has changed, which also affects those within it."""
        affected: list[GameTime] = [self]
        for each in affected:
            outer = each.outer
            each.rate = min(each.scale * (1.0 if outer is None else outer.rate), MAX_SCALE)
            each.is_held = each.paused or (outer is not None and outer.is_held)
            each.is_held_by_scope = outer is not None and (each.paused or outer.is_held_by_scope)
            each._restart_flow(each.flowing_time())
            affected += each.inner

    def _advance(self, elapsed: float, passed: list[Moment]) -> None:
        """For a frame in which the time around it has moved by `elapsed`, or for a single step."""
        if self.is_held:
            self._restart_flow(self.flowing_time() + elapsed * self.scale)
            self.single_steps += 1
        self.dt = min(elapsed * self.scale, MAX_DT)
        self.time += self.dt
        self.steps_due = self.steps.advance(self.dt)
        self._pass_time(self.dt, passed)

    def _pass_time(self, seconds: float, passed: list[Moment]) -> None:
        self.timelines[FRAMES].advance(1, seconds, passed)
        self.timelines[SECONDS].advance(seconds, None, passed)


@final
class GameTimes:
    """Those of one engine. A scope gets one when its clock is asked for, so others cost a frame nothing."""

    def __init__(
        self, loop: Any, engines: GameTime, steps: StepCounter, on_demand: Callable[[], object]
    ) -> None:
        self.loop = loop
        self.on_demand = on_demand  # called when something begins to wait for frames
        self.moments = 0  # at which something waits
        self.engines = engines
        self.unscaled = GameTime()  # only its timelines are used
        self.virtual = Timeline(self, 0.0, False)  # the time of every frame, with no cap
        self.signals = Timeline(self, 0.0, False)  # it stands still: an `emit` ends each of its moments
        self._all: dict[GameTime, None] = {engines: None}  # each after the one around it
        self._next_limit: float = inf
        self._elapsed = 0.0  # the real time that the frame under way covers
        engines.steps = steps
        engines.timelines = [Timeline(self, 0.0, True) for _ in range(3)]
        self.unscaled.timelines = [Timeline(self, 0.0, True) for _ in range(3)]

    def open(self, outer: GameTime, time: float, owners: set[Any]) -> GameTime:
        """The waits that `owners` have begun move into the new one, and a ticker can change over smoothly."""
        new = GameTime()
        new.outer, new.time, new.single_steps = outer, time, outer.single_steps
        new.steps = outer.steps.copy()  # at the same scale, the two then take their fixed steps together
        new.is_moving, new.dt = outer.is_moving, outer.dt
        new.steps_due, new.steps_put_off = outer.steps_due, outer.steps_put_off
        new.timelines = [Timeline(self, each.now, True) for each in outer.timelines]
        for old, own in zip(outer.timelines, new.timelines, strict=True) if owners else ():
            old._hand_over(own, owners)
        new._restart_flow(outer.flowing_time())
        new.apply_settings()
        outer.inner[new] = self._all[new] = None
        return new

    def close(self, game_time: GameTime) -> None:
        """A plain task may outlive its scope. Its wait goes on in the engine's time."""
        assert game_time.outer is not None
        del self._all[game_time], game_time.outer.inner[game_time]
        for old, engines in zip(game_time.timelines, self.engines.timelines, strict=True):
            old._hand_over(engines, None)

    def advance(self, unscaled: float, elapsed: float | None, passed: list[Moment]) -> None:
        """A frame begins. `elapsed` is None if the engine is paused."""
        seconds: float = elapsed or 0.0
        if not self.engines.paused:
            seconds = min(seconds, self._next_limit)
        self._elapsed, self._next_limit = min(seconds, MAX_DT), inf
        self.virtual.advance(unscaled, None, passed)
        self.unscaled._pass_time(min(unscaled, MAX_DT), passed)
        for each in self._all:
            outer = each.outer
            is_outer_moving = elapsed is not None if outer is None else outer.is_moving
            each.is_moving = is_outer_moving and not each.is_held_by_scope
            if each.is_moving:
                each._advance(seconds if outer is None else outer.dt, passed)
            else:
                each.dt, each.steps_due = 0.0, 0

    def has_fixed_waits(self) -> bool:
        return self.moments > 0 and any(each.timelines[FIXED_STEPS]._heap for each in self._all)

    def begin_fixed_steps(self) -> None:
        for each in self._all:
            if not each.is_held:
                each.steps_due, each.steps_put_off = each.steps_due + each.steps_put_off, 0

    def due_for_a_step(self, is_single_step: bool) -> list[GameTime]:
        due = [each for each in self._all if each.steps_due]
        return [each for each in due if not (each.is_held_by_scope if is_single_step else each.is_held)]

    def end_fixed_step(self, stepped: list[GameTime]) -> list[Moment]:
        """Return the shared moments that it has passed."""
        passed: list[Moment] = []
        for each in stepped:
            each.steps_due -= 1
            each.timelines[FIXED_STEPS].advance(1, None, passed)
        return passed

    def end_fixed_steps(self) -> float:
        """Return the most game seconds per real second of any clock, in the frame under way."""
        fastest = 0.0
        for each in self._all:
            each.steps_put_off += each.steps_due
            fastest = max(fastest, each.dt)
        return fastest / self._elapsed if self._elapsed else 0.0

    def limit_next_frame(self, seconds: float) -> None:
        """Real time beyond this is dropped from every clock, and so from its waits and its fixed steps."""
        self._next_limit = seconds

    def _moments(self) -> list[Moment]:
        """Timeline by timeline, in the order in which the waits began."""
        timelines = [timeline for each in (self.unscaled, *self._all) for timeline in each.timelines]
        timelines.append(self.signals)
        return [moment for each in timelines if each._heap for moment in sorted(each._heap, key=order_of)]

    def waiters(self) -> list[Any]:
        """The jobs and tasks that wait."""
        found: list[Any] = []
        for moment in self._moments():
            moment._set_alarm()
            found += parked_on(moment) if moment._is_shared else [moment._waiter]
        return found

    def refuse(self, error_for: Callable[[Any], BaseException | None]) -> None:
        """End the waits for which `error_for` gives an error. It gets the waiter, or None for any jobs."""
        for moment in self._moments():
            if (error := error_for(moment._waiter)) is not None:
                moment._set_alarm()
                moment._withdraw()
                moment._reject(Failure("", error))
