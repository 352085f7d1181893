"""Frames that follow the display: learning its refresh, and how long before each to present."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import deque

from .._core import Dispatcher
from ._clock import next_due
from ._drivers import RealTimeDriver
from ._frames import Frames

_USUAL = 0.0015  # seconds, but no more than this share of the spare time:
_SHARE = 0.125
_CUSHION = 0.0004
_MOST_FOR_OVERSHOOT = 0.75  # of the spare time: a step longer than that misses with any margin

_GROWTH = 1.6  # for each level
_MOST_LEVELS = 6
_CHEAP_LEVELS = 2

# In frames.
_HOLD = 15
_LONGEST_HOLD = 20_000


class Margin:
    """Covers the jobs that overshoot, and the time that the driver needs before a refresh.

    Nothing tells how long the driver needs, except a present that is in time and still misses. Each such
    miss raises the level, and a run of good frames lowers it. A miss just after that shows that the level
    was needed, so it is kept four times as long before the next try.

    A compositor also drops frames by chance. So above the cheap levels, a miss counts only if it directly
    follows another, or a change of level.
    """

    def __init__(self) -> None:
        self.seconds = _USUAL
        self._overshoots = deque([0.0, 0.0], maxlen=120)
        self._overshoot = 0.0  # the second longest of those, since one alone may be chance
        self._level = 0
        self._frames = 0  # since the level changed
        self._was_refused = False
        self._was_lowered = False
        self._needed_level = 0
        self._needed_for = _HOLD

    def choose(self, spare: float) -> float:
        usual = max(min(_USUAL, _SHARE * spare), _CUSHION)
        for_overshoot = min(self._overshoot + _CUSHION, _MOST_FOR_OVERSHOOT * spare)
        self.seconds = max(usual, for_overshoot) + usual * (_GROWTH**self._level - 1)
        return self.seconds

    def note(self, overshoot: float, was_refused: bool) -> None:
        """After each frame, also one in which the margin left the jobs no time, or it would never shrink."""
        oldest = self._overshoots[0]
        self._overshoots.append(overshoot)
        if max(overshoot, oldest) >= self._overshoot:
            self._overshoot = sorted(self._overshoots)[-2]
        is_no_chance = self._was_refused or not self._frames
        self._frames += 1
        self._was_refused = was_refused
        if was_refused and (is_no_chance or self._level < _CHEAP_LEVELS):
            self._raise()
        elif self._frames >= (self._needed_for if self._level == self._needed_level else _HOLD):
            if self._level < self._needed_level:
                self._needed_level, self._needed_for = 0, _HOLD
            self._was_lowered = self._level > 0
            self._level, self._frames = max(0, self._level - 1), 0

    def _raise(self) -> None:
        self._level = min(self._level + 1, _MOST_LEVELS)
        if self._was_lowered and self._frames <= _HOLD:
            before = self._needed_for if self._level == self._needed_level else _HOLD
            self._needed_level, self._needed_for = self._level, min(4 * before, _LONGEST_HOLD)
        self._was_lowered, self._frames = False, 0


_QUICK = 0.0005  # a present that returns this soon has not waited for the display
_OFF_BEAT = 0.2  # in periods: a present that returns this far from a refresh was not ended by it
_DOUBT = 0.1  # in periods: a frame that seems this late for its refresh may still catch it,
_LOST_BETS = 3  # unless this many in a row have missed theirs

_QUICK_CALLS = 4  # in a row: more than a swap chain takes without waiting
_PLAIN_CALLS = 6
_LATE_CALLS = 4
_JUST_AFTER = 0.003
_OVERSHOOT = 0.002  # a call that comes this long after its time may have spoilt the trial,
_SPOILT_TRIALS = 2  # which is then repeated, this often at most

_PROBE_EVERY = 0.5  # seconds
_LONGEST_GAP = 30  # refreshes; across a longer one, they cannot be counted
_SURE_AFTER = 60  # frames in a row that were locked
_FIRST_RETRY, _LAST_RETRY = 0.5, 16.0  # seconds


class Refresh:
    """Ask `present_at` when a frame has been rendered, and then report its `present` to `note`."""

    def __init__(self, fallback_period: float) -> None:
        self.missed = 0
        self._fallback_period = fallback_period
        self._locked_frames = 0
        self._state: _Learning | _Locked | _Unsynced = _Learning()
        self._has_locked = False
        self._spoilt_trials = 0
        self._retry_after = _FIRST_RETRY

    @property
    def period(self) -> float | None:
        """None unless presents are known to wait for the display."""
        return self._state.period if isinstance(self._state, _Locked) else None

    @property
    def is_unsynced(self) -> bool:
        """Presents do not wait for the display, so something else must pace the frames."""
        return isinstance(self._state, _Unsynced)

    def present_at(self, now: float) -> float:
        return now if isinstance(self._state, _Unsynced) else self._state.present_at(now)

    def spare(self, now: float) -> float:
        """How long the present can wait and still catch the next refresh. Infinite if none is at stake."""
        state = self._state
        return state.spare(now) if isinstance(state, _Locked) else math.inf if self.is_unsynced else 0.0

    def note(self, called: float, returned: float) -> None:
        state = self._state
        if isinstance(state, _Locked):
            self.missed += state.note(called, returned)
            self._locked_frames += 1
            if self._locked_frames == _SURE_AFTER:
                self._has_locked, self._retry_after = True, _FIRST_RETRY
            if state.is_lost():
                self._state = _Learning(state.period)
        elif isinstance(state, _Unsynced):
            if state.may_have_changed(called, returned):
                self._state = _Learning()
        elif state.note(called, returned):
            self._conclude(state, returned)

    def _conclude(self, learning: _Learning, now: float) -> None:
        if not learning.is_synced and learning.is_spoilt and self._spoilt_trials < _SPOILT_TRIALS:
            self._spoilt_trials += 1
            self._state = _Learning()
            return
        self._spoilt_trials = 0
        if learning.is_synced:
            self._state = _Locked(learning.period, learning.returns_on_beat())
            self._locked_frames = 0
            return
        # A trial is unpaced, so it needs a reason unless the presents themselves keep it slow. Having been
        # locked is one: a swap chain that is fed slower than its display shows nothing when a window is back.
        retry_at = now + self._retry_after
        needs_no_sign = self._has_locked or learning.period > 0.9 * self._fallback_period
        self._state = _Unsynced(
            learning.wait, now if self._has_locked else retry_at, retry_at if needs_no_sign else math.inf
        )
        self._retry_after = min(2 * self._retry_after, _LAST_RETRY)


class _Learning:
    """Presents at once for a few frames, then later for a few.

    One that waits for the display then takes less time, or misses and takes more. One that is merely slow
    takes as long as before. One that takes no time may belong to a game that only just keeps up, so it is
    *nudged*: called a little later once, which makes such a game miss.
    """

    def __init__(self, last_period: float = 0.0) -> None:
        self.period = self.wait = 0.0
        self._last_period = last_period
        self._waits: list[float] = []
        self._returns: list[float] = []
        self._quick_returns: list[float] = []
        self._nudges = False
        self._planned = math.inf  # when the next late call is to be made
        self.is_synced = False
        self.is_spoilt = False  # a late call came later than planned, as after a coarse timer or a stall

    def present_at(self, now: float) -> float:
        if self._nudges:
            return now + 2 * _QUICK
        if not self.period:
            return now
        is_last = len(self._returns) == _PLAIN_CALLS + _LATE_CALLS
        offset = _JUST_AFTER if is_last else -self.wait / 2
        self._planned = max(now, self._returns[-1] + self.period + offset)
        return self._planned

    def note(self, called: float, returned: float) -> bool:
        """Return whether it has seen enough."""
        self.is_spoilt |= called > self._planned + _OVERSHOOT
        if self._nudges:
            is_one_late = abs(returned - self._returns[-1] - 2 * self.period) < _OFF_BEAT * self.period
            self.is_synced = is_one_late and returned - called > max(_QUICK, self.period / 2)
            self._returns.append(returned)
            return True
        if not self._waits and returned - called < _QUICK:
            self._quick_returns.append(returned)
            if len(self._quick_returns) == _QUICK_CALLS:
                self._returns, self._nudges = self._quick_returns, True
                self.period = statistics.median(self._intervals())
            return False
        self._waits.append(returned - called)
        self._returns.append(returned)
        if len(self._returns) == _PLAIN_CALLS:
            self._estimate()
            self._nudges = statistics.median(self._waits) < _QUICK / 2
        if len(self._returns) == _PLAIN_CALLS + _LATE_CALLS:
            self.is_synced = self._late_calls_waited()
            return not (self.is_synced and self._may_span_refreshes())
        if self.is_synced:  # that one was called just after a refresh, so it has waited for a single one
            self.period /= max(1, round(self.period / max(self._intervals()[-1] - self.period, _JUST_AFTER)))
        return self.is_synced

    def _may_span_refreshes(self) -> bool:
        """As the period of a game that cannot keep up does. Finding out costs a refresh."""
        return self.wait < self.period / 2 and self.period > 1.4 * self._last_period

    def _estimate(self) -> None:
        """A long interval holds a miss. The shortest is one refresh, unless it follows a late return."""
        intervals = self._intervals()
        shortest, single = sorted(intervals)[:2]
        if shortest > _JUST_AFTER and all(
            abs(math.remainder(each, shortest)) < _OFF_BEAT * shortest for each in intervals
        ):
            single = shortest
        alike = [
            pair for pair in zip(intervals, self._waits[1:], strict=True) if 0.7 <= pair[0] / single <= 1.4
        ]
        self.period = statistics.mean(interval for interval, _ in alike)
        self.wait = statistics.median(wait for _, wait in alike)

    def _late_calls_waited(self) -> bool:
        late_calls = zip(self._waits[_PLAIN_CALLS:], self._intervals()[_PLAIN_CALLS - 1 :], strict=True)
        passes = sum(
            (wait < 0.75 * self.wait if interval < 1.5 * self.period else wait > 1.25 * self.wait)
            and abs(math.remainder(interval, self.period)) <= _OFF_BEAT * self.period
            for wait, interval in late_calls
        )
        return passes >= _LATE_CALLS - 1

    def returns_on_beat(self) -> list[tuple[int, float]]:
        """Each with the number of its refresh."""
        numbers = itertools.accumulate((round(each / self.period) for each in self._intervals()), initial=0)
        return list(dict(zip(numbers, self._returns, strict=True)).items())

    def _intervals(self) -> list[float]:
        return [after - before for before, after in itertools.pairwise(self._returns)]


class _Locked:
    """Predicts each refresh, and presents just before it.

    Presenting late would hide a display that has become faster, or has stopped blocking. So now and then,
    and after anything odd, it *probes*: it presents at once.
    """

    def __init__(self, period: float, returns: list[tuple[int, float]]) -> None:
        self.period = period
        self._returns = deque(returns, maxlen=240)  # those on the beat, each with the number of its refresh
        self._number, self._refreshed_at = returns[-1]  # the refresh that showed the last frame
        self._margin = Margin()
        self._oddities = deque([False], maxlen=6)
        self._probe_at = self._refreshed_at + _PROBE_EVERY
        self._waits_when_late = False  # a frame that has missed its refresh is held until the next
        self._misses_in_a_row = 0
        self._fit_period_at = 0  # the number of a refresh
        self._is_probe = False
        self._planned: float | None = None  # when the present was to be called, if that was not at once
        self._fit()

    def spare(self, now: float) -> float:
        due = self._refreshed_at + self.period
        if now > due + self._doubt():
            return math.inf
        return 0.0 if now >= self._probe_at else max(0.0, due - self._margin.seconds - now)

    def present_at(self, now: float) -> float:
        self._is_probe = now >= self._probe_at
        ahead = self._refreshes_until(now - self._doubt()) if self._waits_when_late else 1
        refresh = self._refreshed_at + ahead * self.period
        at = refresh - self._margin.choose(refresh - now)
        self._planned = None if self._is_probe or at <= now else at
        return now if self._planned is None else at

    def note(self, called: float, returned: float) -> int:
        """Return how many refreshes the frame has missed."""
        expected = self._refreshes_until(called)
        count = math.floor((returned - self._refreshed_at) / self.period + 0.25)
        lateness = returned - self._refreshed_at - count * self.period
        is_on_beat = count > 0 and abs(lateness) <= _OFF_BEAT * self.period
        was_refused = count > expected  # it was called in time for an earlier refresh
        came_early = lateness < -self._margin.seconds / 2
        if self._planned is not None:
            self._margin.note(called - self._planned, was_refused)
        elif not self._is_probe:
            self._margin.note(0.0, was_refused=False)
        self._misses_in_a_row = self._misses_in_a_row + 1 if count > 1 else 0
        if expected > 1:
            self._waits_when_late = is_on_beat and not came_early
        self._oddities.append(not is_on_beat or (was_refused and self._is_probe))
        if was_refused or came_early or self._oddities[-1] or (self._is_probe and self._oddities[-2]):
            self._probe_at = returned
        elif self._is_probe:
            self._probe_at = returned + _PROBE_EVERY
        self._number += count
        self._refreshed_at += count * self.period
        if count > _LONGEST_GAP:
            self._returns.clear()
        if is_on_beat or not self._returns:
            self._returns.append((self._number, returned))
            self._fit()
        return max(0, count - 1)

    def is_lost(self) -> bool:
        return sum(self._oddities) >= 3

    def _doubt(self) -> float:
        return _DOUBT * self.period if self._misses_in_a_row < _LOST_BETS else 0.0

    def _refreshes_until(self, moment: float) -> int:
        """Up to and including the first one after `moment`."""
        return max(1, math.ceil((moment - self._refreshed_at) / self.period))

    def _fit(self) -> None:
        """A present returns at its refresh or later, never sooner, so the earliest returns say the most."""
        period, returns = self.period, self._returns
        newest = sorted(
            [(at - number * period, number, at) for number, at in itertools.islice(reversed(returns), 8)]
        )
        self._refreshed_at = newest[len(newest) > 2][0] + self._number * period
        if len(returns) >= 16 and self._number >= self._fit_period_at:
            self._fit_period_at = self._number + 8
            _, first, began = min(
                (at - number * period, number, at) for number, at in itertools.islice(returns, 8)
            )
            _, last, ended = newest[0]
            self.period = (ended - began) / (last - first) if last - first >= 8 else period


class _Unsynced:
    """Presents that no longer take their usual time are a sign that they may be waiting for the display."""

    def __init__(self, usual_wait: float, retry_on_a_sign_at: float, retry_at: float) -> None:
        self._shortest = usual_wait / 4 if usual_wait >= _QUICK else 0.0
        self._longest = max(_QUICK, 3 * usual_wait)
        self._retry_on_a_sign_at = retry_on_a_sign_at
        self._retry_at = retry_at
        self._unusual: deque[bool] = deque(maxlen=12)

    def may_have_changed(self, called: float, returned: float) -> bool:
        self._unusual.append(not self._shortest <= returned - called <= self._longest)
        return returned >= (self._retry_on_a_sign_at if sum(self._unusual) >= 4 else self._retry_at)


# The gap between game time and real time closes by this share each frame, and by at most 1% of a refresh.
_CATCH_UP = 0.02
_MOST_CATCH_UP = 0.01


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
            most = _MOST_CATCH_UP * period
            elapsed += min(max(_CATCH_UP * (self._owed - elapsed), -most), most)
        self._owed -= elapsed
        return elapsed


class VsyncDriver(RealTimeDriver):
    """Starts each frame when the last one's `present` returns, or on the beat if that does not block."""

    def __init__(self, dispatcher: Dispatcher, frames: Frames) -> None:
        super().__init__(dispatcher, frames)
        self._refresh = Refresh(frames.beat.period)
        frames.spare_time = self._refresh.spare

    async def _drive(self) -> None:
        frames, refresh, snapper = self._frames, self._refresh, Snapper()
        due = self._now()
        last = due - frames.beat.period
        frames.set_ticking(True)
        await frames.run_background(due)
        while not frames.stopping:
            now = self._now()
            await self._run_frame(now - last, snapper.snap(now - last, refresh.period))
            last = now
            if refresh.is_unsynced:
                due = next_due(due, now, frames.beat.period)
                await self._present()
                await frames.run_background(due)
            else:
                now = self._now()
                await frames.run_background(refresh.present_at(now), spare=refresh.spare(now))
                await self._present()
                due = self._now()  # the next frame begins at once, and any beat starts from that

    async def _present(self) -> None:
        frames, refresh = self._frames, self._refresh
        called = self._now()
        await frames.present()
        refresh.note(called, self._now())
        frames.period = refresh.period or frames.beat.period
        frames.log.refresh_rate = None if refresh.period is None else 1 / refresh.period
        frames.log.missed_refreshes = refresh.missed
