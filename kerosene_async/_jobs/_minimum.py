"""The minimum share: what a level earns while others run ahead of it, or pass it in a line."""

from __future__ import annotations

from typing import Any

from ._queue import JobQueue, Lane

# These stand in for a `minimum_share` of 0 during a wait that must end, and for a `time_slice` of 0.
_USUAL_SHARE = 0.05
_USUAL_SLICE = 0.0005


class Minimum:
    """A level with a job that is ready or polling earns its share of each step's time, as `credit`.

    The level is *owed* once its credit has passed a slice. Its own steps spend the credit.
    """

    __slots__ = ("_polling", "_rate", "_ready", "share", "slice", "waits")

    def __init__(self, ready: JobQueue, polling: JobQueue, time_slice: float, share: float) -> None:
        self.share = self._rate = share
        self.slice = time_slice or _USUAL_SLICE
        self.waits = 0  # the starts, stops and frames that are under way
        self._ready = ready
        self._polling = polling

    def begin_wait(self) -> None:
        """Until `end_wait`, no level starves even with a share of 0: the caller may be waiting for any."""
        self.waits += 1
        self._rate = self.share or _USUAL_SHARE

    def end_wait(self) -> None:
        self.waits -= 1
        if not (self.waits or self.share):
            self._rate = self._ready.high.credit = self._ready.medium.credit = self._ready.low.credit = 0.0

    def most_owed(self) -> Lane | None:
        ready = self._ready
        owed = None
        most = self.slice
        if ready.high.credit > most and ready.high.count:
            owed, most = ready.high, ready.high.credit
        if ready.medium.credit > most and ready.medium.count:
            owed, most = ready.medium, ready.medium.credit
        if ready.low.credit > most and ready.low.count:
            owed = ready.low
        return owed

    def seconds_owed(self) -> float:
        seconds = 0.0
        for lane in (self._ready.high, self._ready.medium, self._ready.low):
            if lane.count and lane.credit > self.slice:
                seconds += lane.credit
        return seconds

    def earn(self, seconds: float, running: Lane | None) -> None:
        """A job that became ready only during these seconds was not passed over, so `waiting` decides."""
        ready, polling = self._ready, self._polling
        earned = seconds * self._rate
        if ready.high.waiting or polling.high.count or ready.high is running:
            ready.high.credit += earned
        if ready.medium.waiting or polling.medium.count or ready.medium is running:
            ready.medium.credit += earned
        if ready.low.waiting or polling.low.count or ready.low is running:
            ready.low.credit += earned

    def charge(self, lane: Lane, seconds: float, was_out_of_turn: bool) -> None:
        """A step in turn leaves no debt. Nor does a level that has caught up save for a later burst."""
        self.earn(seconds, lane)
        lane.credit -= seconds
        if not was_out_of_turn and (lane.credit < 0 or not lane.count):
            lane.credit = 0.0


def next_in_line(line: JobQueue, rate: float) -> Any:
    """Take the next waiter of a limit or a lock, if any. Each level that waits gets `rate` of the turns."""
    lane = line.best_lane()
    if rate:
        _earn_a_turn(line.medium, lane, rate)
        _earn_a_turn(line.low, lane, rate)
        owed = line.low if line.low.credit > line.medium.credit else line.medium
        if owed.credit >= 1:
            owed.credit -= 1
            lane = owed
    return lane.pop() if lane.count else None


def _earn_a_turn(lane: Lane, best: Lane, rate: float) -> None:
    lane.credit = lane.credit + rate if lane.count and lane is not best else 0.0
