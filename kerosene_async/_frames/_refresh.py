"""What a display shows of its refreshes, and how frames fit those. Nothing here reads a clock.

A page tells of each refresh, and `Cadence` chooses among them. Elsewhere `Refresh` learns from `present`.
A *trial* finds out whether presents wait for the display. If they do, a *lock* predicts each refresh, until
the display stops matching it. If they do not, `fps` paces the frames until there is cause for another trial.
"""

from __future__ import annotations

import math
import statistics
from collections import Counter, deque
from collections.abc import Generator
from typing import NamedTuple, TypeVar

from .._threads import TOLERANCE
from ._clock import USUAL_PERIOD

T = TypeVar("T")

_USUAL_MARGIN = 0.0015  # seconds,
_MARGIN_SHARE = 0.125  # or this share of the spare time if that is less
_QUICK = 0.0004  # a present that returns this soon has not waited for the display; also the least margin
_JUST_AFTER = 2 * _QUICK  # a call this long after a refresh is sure to have missed it
_OFF_BEAT = 0.2  # in periods: a present that returns this far from a refresh was not ended by that refresh
_RUN = 4  # so many presents are no chance, and are more than a swap chain takes without waiting
_MEMORY = 120  # the frames from which the period and the jobs' overshoot are judged
_HOLD = 15  # frames without a miss, before a smaller margin is tried
_PROBE_EVERY = 0.5  # seconds; also the least time between two trials
_LAST_RETRY = 16.0  # the most seconds between two trials
_CATCH_UP = 0.01  # each frame closes this share of the gap between game time and real time
_NEARLY_WHOLE = 0.04  # of a frame's period; 59.94 Hz and 60 must not beat against each other


class Flip(NamedTuple):
    """One call of `present`."""

    called: float
    returned: float
    interval: float  # since the previous one returned

    @property
    def wait(self) -> float:
        return self.returned - self.called


def _is_on_beat(seconds: float, period: float) -> bool:
    return abs(math.remainder(seconds, period)) <= _OFF_BEAT * period


class Margin:
    """How long before a refresh the jobs stop. It covers long steps, and the graphics driver's needs.

    Nothing tells how long that driver needs, except a present that is *refused*: it is called in time, and
    still misses. A refusal raises the level, and a spell without one lowers it. If the lower level is refused
    too, the higher one is held four times as long before the next try.

    A compositor also drops frames by chance. So above the lowest level, a refusal counts only if it directly
    follows another, or a change of level.
    """

    def __init__(self) -> None:
        self._overshoots = deque([0.0, 0.0], maxlen=_MEMORY)
        self._level = 0
        self._frames = 0  # since the level changed
        self._was_lowered = False
        self._is_wary = False  # the next refusal would be no chance
        self._failed_tries: Counter[int] = Counter()  # to leave each level, in a row

    def within(self, spare: float) -> float:
        usual = max(min(_USUAL_MARGIN, _MARGIN_SHARE * spare), _QUICK)
        overshoot = sorted(self._overshoots)[-2]  # the longest alone may be chance
        return max(usual, min(overshoot + _QUICK, spare / 2)) + _QUICK * (2.0**self._level - 1)

    def note(self, overshoot: float, was_refused: bool) -> None:
        """After each frame, also one in which the margin left the jobs no time, or it would never shrink."""
        self._overshoots.append(overshoot)
        counts, self._is_wary = was_refused and (self._is_wary or not self._level), was_refused
        self._frames += 1
        if counts:
            self._level += 1
            self._failed_tries[self._level] += self._was_lowered
            self._frames, self._was_lowered = 0, False
        elif self._frames >= _HOLD:
            self._failed_tries[self._level + 1], self._was_lowered = 0, False
            if self._level and self._frames >= _HOLD * 4 ** self._failed_tries[self._level]:
                self._level -= 1
                self._frames, self._was_lowered, self._is_wary = 0, True, True


class Lock:
    """Predicts each refresh, and presents a margin before it.

    Presenting late would hide a display that has become faster, or has stopped blocking. So now and then,
    and after anything odd, the lock *probes*: it presents at once.
    """

    def __init__(self, period: float, flips: list[Flip]) -> None:
        self._number = sum(round(flip.interval / period) for flip in flips[1:])  # of the last refresh
        self._refreshed_at = flips[-1].returned
        self._history = deque([(0, flips[0].returned)], maxlen=_MEMORY)  # refreshes, by number and time
        self.period = (self._refreshed_at - flips[0].returned) / self._number
        self._margin = Margin()
        self._oddities = deque([False], maxlen=2 * _RUN)
        self._probe_at = self._refreshed_at + _PROBE_EVERY
        self._is_behind = False  # the last frame missed its refresh, and was held until a later one
        self._is_probe = False
        self._planned: float | None = None  # when the present was to be called, if that was not at once

    @property
    def is_lost(self) -> bool:
        return sum(self._oddities) >= _RUN

    def present_at(self, now: float) -> float:
        refresh = self._refreshed_at + self.period * (self._refreshes_until(now) if self._is_behind else 1)
        at = refresh - self._margin.within(refresh - now)
        self._is_probe = now >= self._probe_at
        self._planned = None if self._is_probe or at <= now else at
        return now if self._planned is None else at

    def note(self, flip: Flip) -> int:
        """Return how many refreshes the frame has missed."""
        elapsed = flip.returned - self._refreshed_at
        count = math.floor(elapsed / self.period + _OFF_BEAT)
        lateness = elapsed - count * self.period
        is_on_beat = count > 0 and _is_on_beat(elapsed, self.period)
        was_refused = count > self._refreshes_until(flip.called)
        came_early = lateness < -_QUICK / 2 and flip.wait < _QUICK
        if self._planned is not None:
            self._margin.note(flip.called - self._planned, was_refused)
        elif not self._is_probe:
            self._margin.note(0.0, was_refused=False)
        self._is_behind = count > 1 and is_on_beat and not came_early
        self._oddities.append(not is_on_beat or (was_refused and self._is_probe))
        if was_refused or came_early or self._oddities[-1] or (self._is_probe and self._oddities[-2]):
            self._probe_at = flip.returned
        elif self._is_probe:
            self._probe_at = flip.returned + _PROBE_EVERY
        self._number += count
        self._refreshed_at += count * self.period
        if is_on_beat:
            self._correct(lateness)
        return max(0, count - 1)

    def _refreshes_until(self, moment: float) -> int:
        """Up to and including the first one after `moment`."""
        return max(1, math.ceil((moment - self._refreshed_at) / self.period))

    def _correct(self, lateness: float) -> None:
        """A present returns at its refresh or later, never sooner, so a late return counts for less."""
        self._refreshed_at += min(lateness, lateness / _RUN)
        number, at = self._history[0]
        self.period = (self._refreshed_at - at) / (self._number - number)
        self._history.append((self._number, self._refreshed_at))


# A step of the learning. It yields the earliest time for each present, and is sent how that present went.
Learning = Generator[float, Flip, T]
_AT_ONCE = -math.inf


class Refresh:
    """Ask `present_at` when a frame has been rendered, and then report its `present` to `note`."""

    def __init__(self, fallback_period: float) -> None:
        self.missed = 0
        self.is_unsynced = False  # presents do not wait for the display, so `fps` must pace the frames
        self._fallback_period = fallback_period
        self._lock: Lock | None = None
        self._returned = -math.inf  # the last present
        self._was_spoilt = False  # a call in the last trial came later than planned, as after a coarse timer
        self._learning = self._learn()
        self._not_before = next(self._learning)

    @property
    def period(self) -> float | None:
        """None unless presents are known to wait for the display."""
        return None if self._lock is None else self._lock.period

    def present_at(self, now: float) -> float:
        return max(now, self._not_before) if self._lock is None else self._lock.present_at(now)

    def note(self, called: float, returned: float) -> None:
        flip, self._returned = Flip(called, returned, returned - self._returned), returned
        self._was_spoilt |= _AT_ONCE < self._not_before < called - TOLERANCE
        self._not_before = self._learning.send(flip)

    def _learn(self) -> Learning[None]:
        has_locked, retry_after = False, _PROBE_EVERY
        while True:
            self._was_spoilt = False
            usual = yield from self._usual_flip()
            if lock := (yield from self._try(usual)):
                if (yield from self._follow(lock)) > _MEMORY / 2:  # a false lock is lost sooner
                    has_locked, retry_after = True, _PROBE_EVERY
                continue
            # A trial is a burst of unpaced frames, so it is repeated only for a cause, or if it was slow.
            # A past lock is a cause: a swap chain that is fed slowly gives no sign when its window is back.
            is_slow = usual.interval > (1 - _OFF_BEAT) * self._fallback_period
            retry_at = self._returned + retry_after
            anyway_at = retry_at if has_locked or self._was_spoilt or is_slow else math.inf
            yield from self._pace(usual, _AT_ONCE if has_locked else retry_at, anyway_at)
            retry_after = min(2 * retry_after, _LAST_RETRY)

    def _usual_flip(self) -> Learning[Flip]:
        """Present at once. If any of the first run waits, that run may only have filled a swap chain."""
        flips: list[Flip] = []
        while len(flips) < (2 * _RUN if any(flip.wait >= _QUICK for flip in flips) else _RUN):
            flips.append((yield _AT_ONCE))
        # A long interval holds a miss, and the shortest may follow a late return.
        return sorted(flips[-_RUN:], key=lambda flip: flip.interval)[1]

    def _try(self, usual: Flip) -> Learning[Lock | None]:
        """Present later than usual. Return a lock if the display still decides when the presents return.

        A present that is merely slow takes as long as before. One that waits for the display takes less time,
        or misses and takes more.
        """
        period, can_tell = usual.interval, usual.wait >= _QUICK
        flips = [Flip(self._returned, self._returned, 0.0)]  # the lock counts refreshes from this return
        passes = 0
        while can_tell and passes < _RUN - 1:
            flips.append(flip := (yield self._returned + period - usual.wait / 2))
            passes += _is_on_beat(flip.interval, period) and abs(flip.wait - usual.wait) > usual.wait / 4
            if len(flips) - passes > 2:  # two have failed
                return None
        if usual.wait < period / 2 or not can_tell:
            # The game only just keeps up, or takes several refreshes. A call just after a refresh waits for
            # exactly one, so it tells which. That costs a refresh.
            flips.append(flip := (yield self._returned + period + _JUST_AFTER))
            refresh = flip.interval - period
            has_waited = flip.wait > max(2 * _JUST_AFTER, refresh / 2)
            if has_waited and _JUST_AFTER < refresh < 2 * period and _is_on_beat(period, refresh):
                period /= round(period / refresh)
            elif can_tell and flip.wait < usual.wait / 2:
                flips.pop()  # a swap chain took it without waiting
            else:
                return None
        return Lock(period, flips)

    def _follow(self, lock: Lock) -> Learning[int]:
        """Return for how many frames the lock has held."""
        self._lock, frames = lock, 0
        while not lock.is_lost:
            flip = yield _AT_ONCE
            self.missed += lock.note(flip)
            frames += 1
        self._lock = None
        return frames

    def _pace(self, usual: Flip, on_a_sign_at: float, anyway_at: float) -> Learning[None]:
        """Until the next trial. A run of presents that take an unusual time is a sign that they now wait."""
        self.is_unsynced, signs = True, 0
        while self._returned < (on_a_sign_at if signs >= _RUN else anyway_at):
            wait = (yield _AT_ONCE).wait
            is_unusual = wait > max(_QUICK, 3 * usual.wait) or usual.wait > max(_QUICK, 3 * wait)
            signs = signs + 1 if is_unusual else 0
        self.is_unsynced = False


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
