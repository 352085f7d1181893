"""The time that unstarted jobs spend in lines, and the bound on it.

The bound follows CoDel. A line that drains is doing its job, which is to absorb a burst. A line *stands* once
it has gone for `BURST` seconds without emptying or letting a job through promptly. Only then does it refuse.
Each level stands or drains by itself, so the lowest is refused first.
"""

from __future__ import annotations

from collections import deque
from math import inf
from typing import TYPE_CHECKING, Any, final

from .._errors import QueueFullError
from .._time import CountingTimer
from ._queue import HIGH, LIMITED, JobQueue, Lane

if TYPE_CHECKING:
    from ._job import Job
    from ._requests import ServerRequest
    from ._run_loop import Dispatcher

BURST = 1.0
_LEAST_SWEEP_GAP = 0.005
_REFUSALS_IN_A_TURN = 4  # each costs a server an answer, and a crowd of those would hold up HIGH work
_WATCH_CLIENT_AFTER = 0.1  # to watch costs a task, and few clients give up sooner


@final
class Stay:
    """One job's time in one line."""

    def __init__(self, job: Job[Any], max_wait: float, request: ServerRequest | None) -> None:
        self.job = job
        self.max_wait = max_wait
        self.request = request
        self.level: int = max(job._level, HIGH)  # under which its time is counted
        self.lane: Lane | None = None  # None once it has ended
        self.began_at = 0.0
        self.look_at: float = inf  # when a sweep should next look at it


@final
class Lines:
    """The stays of one dispatcher's jobs. Bounds are in the loop's time, statistics in the scheduler's."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._tally = JobQueue(LIMITED)  # its lanes only count
        self._bounded: dict[Stay, None] = {}
        self._overdue: deque[Stay] = deque()  # unless this is empty, `refuse_overdue` is on its way
        self._timer: Any = None
        self._sweep_at: float = inf

    def waited(self, level: int) -> float:
        """The seconds that all stays at that level have taken so far. Any thread."""
        lane: Lane = self._tally.lanes[level]
        return lane.waited + lane.count * max(self._now() - lane.since, 0.0)

    def join(self, job: Job[Any], line: JobQueue, max_wait: float, request: ServerRequest | None) -> Stay:
        stay = Stay(job, max_wait, request)
        lane: Lane = line.lanes[job._level]
        is_bounded = max_wait < inf or request is not None
        if is_bounded or not lane.count:
            stay.began_at = self._dispatcher.loop.time()
        if not lane.count:
            lane.since = stay.began_at
        lane.push(job)
        stay.lane = lane
        self._count(stay, 1)
        if is_bounded:
            stay.look_at = stay.began_at + min(max_wait, inf if request is None else _WATCH_CLIENT_AFTER)
            self._bounded[stay] = None
            self._sweep_by(stay.look_at)
        return stay

    def leave(self, stay: Stay, is_let_in: bool) -> None:
        """Its job is out of the line."""
        lane, stay.lane = stay.lane, None
        if lane is None:
            return
        self._count(stay, -1)
        if self._bounded and stay in self._bounded:
            del self._bounded[stay]
            now: float = self._dispatcher.loop.time()
            # Half, because the oldest in a line that refuses has always waited a little less than the bound.
            if is_let_in and now - stay.began_at < stay.max_wait / 2:
                lane.since = now

    def _now(self) -> float:
        turns = self._dispatcher.turns
        return turns.stamp if type(turns.timer) is CountingTimer else turns.now()

    def _count(self, stay: Stay, change: int) -> None:
        if stay.job._owner.is_users:
            lane: Lane = self._tally.lanes[stay.level]
            now = self._now()
            lane.waited += lane.count * max(now - lane.since, 0.0)
            lane.since = now
            lane.count += change

    def _sweep_by(self, moment: float) -> None:
        if moment < self._sweep_at:
            if self._timer is not None:
                self._timer.cancel()
            self._sweep_at = moment
            delay = max(moment - self._dispatcher.loop.time(), _LEAST_SWEEP_GAP)
            self._timer = self._dispatcher.call_later(delay, self.sweep)

    def sweep(self) -> None:
        stay: Stay
        now: float = self._dispatcher.loop.time()
        soonest: float = inf
        self._timer, self._sweep_at = None, inf
        is_refusing = bool(self._overdue)
        for stay in list(self._bounded):
            if stay.look_at <= now and stay.lane is not None:
                stay.look_at = max(stay.began_at + stay.max_wait, stay.lane.since + BURST)
                if stay.look_at <= now:
                    stay.look_at = inf
                    self._overdue.append(stay)
                elif stay.request is not None:
                    stay.request.watch_client()
            soonest = min(soonest, stay.look_at)
        self._sweep_by(soonest)
        if not is_refusing:
            self.refuse_overdue()

    def refuse_overdue(self) -> None:
        stay: Stay
        refused = 0
        while self._overdue and refused < _REFUSALS_IN_A_TURN:
            stay = self._overdue.popleft()
            if stay.lane is None or stay.job._place != LIMITED:
                continue
            refused += 1
            self._dispatcher.refused += 1
            if stay.request is not None:
                stay.request.turn_away()
                continue
            error = QueueFullError(
                f"the job never started: it had waited for its Limit's max_wait of {stay.max_wait:g} s, in a "
                "line that was not draining. Refuse the work, try again later, or raise max_wait"
            )
            self._dispatcher.refuse(stay.job, error)
        if self._overdue:
            self._dispatcher.call_soon(self.refuse_overdue)
