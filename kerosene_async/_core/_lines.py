"""The time that unstarted jobs spend in a line, be it a limit's or a server's, and the bound on it."""

from __future__ import annotations

from collections import deque
from heapq import heappop, heappush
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
_WATCH_CLIENT_AFTER = 0.1  # to watch costs a task, and few clients give up sooner


@final
class Stay:
    """One job's time in one line."""

    def __init__(self, job: Job[Any], max_wait: float, request: ServerRequest | None) -> None:
        self.job: Any = job  # None once it has ended, as are `lane` and `request`
        self.max_wait = max_wait
        self.request = request
        self.level: int = max(job._level, HIGH)  # under which its time is counted
        self.lane: Lane | None = None
        self.began_at = 0.0
        self.number = 0  # in the order of their beginning
        self.is_bounded: bool = max_wait < inf or request is not None


def _first_look_at(stay: Stay) -> float:
    return stay.began_at + min(stay.max_wait, _WATCH_CLIENT_AFTER)


@final
class Lines:
    """The stays of one dispatcher's jobs. Bounds are in the loop's time, statistics in the scheduler's.

    The bound follows CoDel. A line that drains is doing its job, which is to absorb a burst. A line *stands*
    once it has gone for `BURST` seconds without emptying or letting a job through promptly. Only then does it
    refuse. Its own refusals may empty it, so it stands until it has refused none for `BURST` seconds. Each
    level stands or drains by itself, so the lowest is refused first.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._tally = JobQueue(LIMITED)  # its lanes only count
        self._fresh: list[Stay] = []  # bounded, and begun since the last sweep; most end before the next
        self._looks: list[tuple[float, int, Stay]] = []  # a heap, by when a sweep should look at each
        self._overdue: deque[Stay] = deque()  # unless this is empty, `refuse_overdue` is on its way
        self._timer: Any = None
        self._sweep_at: float = inf
        self._joined = 0  # since the last refusals

    def waited(self, level: int) -> float:
        """The seconds that all stays at that level have taken so far. Any thread."""
        lane: Lane = self._tally.lanes[level]
        return lane.waited + lane.count * max(self._now() - lane.since, 0.0)

    def join(self, job: Job[Any], line: JobQueue, max_wait: float, request: ServerRequest | None) -> Stay:
        stay = Stay(job, max_wait, request)
        lane: Lane = line.lanes[job._level]
        if stay.is_bounded or not lane.count:
            stay.began_at = self._dispatcher.loop.time()
        if not lane.count:
            lane.since = stay.began_at
        lane.push(job)
        stay.lane = lane
        self._count(stay, 1)
        if stay.is_bounded:
            stay.number = self._tally.pushes = self._tally.pushes + 1
            self._fresh.append(stay)
            self._joined += bool(self._overdue)
            self._sweep_by(_first_look_at(stay))
        return stay

    def move(self, stay: Stay, line: JobQueue) -> None:
        """Its job has been taken out of one line, and goes on waiting in another, which stands if it did."""
        job: Job[Any] = stay.job
        lane: Lane = line.lanes[job._level]
        if not lane.count and stay.lane is not None:
            lane.since = min(stay.began_at, stay.lane.since)
        lane.push(job)
        stay.lane = lane

    def leave(self, stay: Stay, is_let_in: bool) -> None:
        """Its job is out of the line."""
        lane, stay.lane = stay.lane, None
        if lane is None:
            return
        self._count(stay, -1)
        stay.job = stay.request = None
        if stay.is_bounded and is_let_in:
            now: float = self._dispatcher.loop.time()
            # Half, because the oldest in a line that refuses has always waited a little less than the bound.
            if now - stay.began_at < stay.max_wait / 2:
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
        now: float = self._dispatcher.loop.time()
        self._timer, self._sweep_at = None, inf
        is_refusing, looks = bool(self._overdue), self._looks
        for stay in self._fresh:
            if stay.lane is not None:
                heappush(looks, (_first_look_at(stay), stay.number, stay))
        self._fresh.clear()
        while looks and looks[0][0] <= now:
            stay = heappop(looks)[2]
            if stay.lane is None:
                continue
            due: float = stay.began_at + stay.max_wait
            if now >= stay.lane.stands_until:
                due = max(due, stay.lane.since + BURST)
            if due <= now:
                stay.lane.stands_until = now + BURST
                self._overdue.append(stay)
                continue
            if due < inf:
                heappush(looks, (due, stay.number, stay))
            if stay.request is not None:
                stay.request.protocol.watch_client()
        if looks:
            self._sweep_by(looks[0][0])
        if not is_refusing:
            self.refuse_overdue()

    def refuse_overdue(self) -> None:
        """As many in a turn as have joined. Each costs a server an answer, and a crowd would hold up HIGH."""
        refused, most, self._joined = 0, max(self._joined, 1), 0
        while self._overdue and refused < most:
            stay: Stay = self._overdue.popleft()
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
