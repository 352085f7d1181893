"""Who runs next: the oldest ready job of the highest level, unless a level is owed its minimum share."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from math import inf
from typing import TYPE_CHECKING, Any, final

from ._promise import Promise
from ._queue import (
    FRAME,
    HIGH,
    POLLING,
    READY,
    TIED,
    JobQueue,
    Lane,
    Rounds,
    Share,
    ShareLanes,
)

if TYPE_CHECKING:
    from ._job import Job

DEFAULT_MINIMUM_SHARE = 0.05  # it also stands in for a share of 0, during a wait that must end
USUAL_SLICE = 0.0005  # it also stands in for a `time_slice` of 0, as what a level must earn

# A test's clock may stand still, and no wait may become endless for that. So a step in which the clock has
# not moved counts as this many seconds,
_UNSEEN_STEP = 1e-5
# and a loop turn for which a polling job holds lower levels back counts as this part of a slice.
_POLLING_TURN = 0.2


@final
class Policy:
    """A level with a job that is ready or polling earns its share of each step's time, as `credit`.

    The level is *owed* once its credit has passed a slice, and its own steps spend the credit. A job that
    polls with sleep(0) counts as ready, so lower levels wait with it for the loop's next turn. A frame that
    is due goes ahead of all levels. The loop's thread only.
    """

    __weakref__: Any

    def __init__(self, time_slice: float, minimum_share: float) -> None:
        self.time_slice = time_slice
        self.minimum_share = minimum_share
        self.ready = JobQueue(READY)
        self.polling = JobQueue(POLLING)
        self.until: float = inf  # the job that was picked last should give way then, whatever its slice
        self._lane_until: float = inf  # the same for its lane
        self.frame_due_at: float = inf
        self.waits = 0  # the starts, stops and frames that are under way
        self._rate = minimum_share
        self._owed_from: float = time_slice or USUAL_SLICE
        self._picked: Lane = self.ready.frame  # the lane that the last job was taken from
        self._booked: Lane = self.ready.frame  # the lane of that job's own level, which differs for a script
        self._is_out_of_turn = False
        self._polls = 0  # until `polling.pushes` differs from this, no job has polled in this slice
        # Each share that has been used here, with its seconds as of the close.
        self._shares: weakref.WeakKeyDictionary[Share, float] = weakref.WeakKeyDictionary()
        self._frame_start: Promise[None] | None = None
        self._gap = 0.0  # how much longer jobs may run although the next frame is due
        self._patience = 0.0  # how much longer the frame under way keeps owed levels behind its own jobs
        self._scripts_until: float = inf  # from then on, a script in the FRAME lane should give way at once
        self._frame_is_new = False
        self.is_held = False  # only the FRAME lane runs

    @property
    def busy(self) -> float:
        """The time that all steps have taken."""
        return sum([lane.seconds for lane in self.ready.lanes])

    def best_level(self) -> int:
        return min(self.ready.best_level(), self.polling.best_level())

    def is_idle(self) -> bool:
        return not (self.ready.size() or self.polling.size())

    def begin_slice(self, loop_has_turned: bool) -> None:
        self._frame_is_new = False
        if loop_has_turned or self.is_held or self._lane_until != self.frame_due_at:
            self.ready.only_lane = None
        while loop_has_turned and self.polling.size():
            lane = self.polling.best_lane()
            while lane.count:
                job: Job[Any] = lane.pop()
                self.ready.lanes[lane.level].push(job)
        self._polls = self.polling.pushes

    def poll(self, job: Job[Any]) -> None:
        self.polling.lanes[job._level].push(job)
        if self.ready.only_lane is not None and self.ready.only_lane.level != job._level:
            self.ready.only_lane = None

    def pick(self, now: float) -> Any:
        """Take the next job out of the ready queue. None ends the slice."""
        lane = self.ready.only_lane
        if lane is not None and lane.count and now < self._lane_until:
            lane.waiting = lane.count - 1
            if lane.level != FRAME:
                return lane.pop()
            script: Job[Any] = lane.pop()
            return self._book(script)
        self.ready.only_lane = None
        if self.is_held and not self.ready.frame.count:
            return None
        if now < self.frame_due_at:
            return self._take(self.frame_due_at)
        job = self._take(now + self._gap) if self._gap > 0 or self.ready.frame.count else None
        # The loop turns between two frames, or frames that are always late would keep it from doing so.
        if job is None and not self._frame_is_new:
            self.start_frame()
            job = self._take(inf)
        return job

    def _take(self, until: float) -> Job[Any] | None:
        job: Job[Any] | None = None
        ready = self.ready
        lane = ready.best_lane()
        if not lane.count:
            return None
        has_polled = self.polling.pushes != self._polls
        best_level = min(lane.level, self.polling.best_level()) if has_polled else lane.level
        owed = self._most_owed()
        # The FRAME lane always runs out. Jobs that are tied to a late frame may be spinning for another.
        frame_goes_first = best_level == FRAME or (best_level == TIED and self._patience > 0)
        is_out_of_turn = False
        if owed is not None and owed.level > best_level and not frame_goes_first:
            lane, is_out_of_turn = owed, True
        if is_out_of_turn or best_level == lane.level:
            job = lane.pop() if lane.rounds is None else lane.rounds.pop(has_polled and not is_out_of_turn)
        self._note_waiting()
        if job is None:  # the turn belongs to a job that is polling
            self._patience -= _POLLING_TURN * self._owed_from
            self._earn(_POLLING_TURN * self._owed_from, None)
            return None
        self._picked, self._is_out_of_turn, self._lane_until = lane, is_out_of_turn, until
        if self._has_nothing_to_weigh(lane):
            ready.only_lane = lane
        return self._book(job)

    def _book(self, job: Job[Any]) -> Job[Any]:
        """A script steps in the FRAME lane, but on the account of its own level."""
        lane: Lane = self.ready.lanes[job._level]
        self._booked, self.until = lane, self._lane_until
        if lane is not self._picked and self._scripts_until < self.until:
            self.until = self._scripts_until
        return job

    def _has_nothing_to_weigh(self, lane: Lane) -> bool:
        """Whether the rule comes down to the order of this one lane, until a job arrives elsewhere."""
        if lane.credit or self.ready.low.rounds is not None or (self._gap > 0 and lane.level != FRAME):
            return False
        return self.ready.size() == lane.count and self.polling.size() == self.polling.lanes[lane.level].count

    def _most_owed(self) -> Lane | None:
        high, medium, low = self.ready.high, self.ready.medium, self.ready.low
        owed, most = None, self._owed_from
        if high.credit > most and high.count:
            owed, most = high, high.credit
        if medium.credit > most and medium.count:
            owed, most = medium, medium.credit
        return low if low.credit > most and low.count else owed

    def seconds_owed(self) -> float:
        return sum([lane.credit for lane in self.ready.lanes if lane.count and lane.credit > self._owed_from])

    def charge(self, job: Job[Any], seconds: float) -> None:
        """Book a step to its job's share, and to the level that the job had when it was picked."""
        lane = self._booked
        lane.seconds += seconds
        lane.steps += 1
        if self.ready.only_lane is not None:
            lane.waited += lane.waiting * seconds
            if self.waits:
                self._patience -= seconds or _UNSEEN_STEP
            return
        self._count_wait(seconds)
        counted = seconds if seconds > 0 else _UNSEEN_STEP
        if lane.rounds is not None:
            lane.rounds.charge(job, counted)
        if job._share is not None:
            job._share.seconds += seconds
            job._share.share._seconds += seconds
        lane = self._picked
        self._earn(counted, lane)
        lane.credit -= counted
        # A step in turn leaves no debt. Nor does a level that has caught up save for a later burst.
        if not self._is_out_of_turn and (lane.credit < 0 or not lane.count):
            lane.credit = 0.0
        self._patience -= counted
        if lane.level != FRAME:
            self._gap -= counted

    def loop_has_turned(self, seconds: float) -> None:
        """The host has had the loop for `seconds` while jobs waited."""
        self._note_waiting()
        self._count_wait(seconds)
        if self.ready.low.rounds is not None:
            for lane in self.ready.lanes[HIGH:]:
                lane.rounds.loop_has_turned(seconds)  # type: ignore[union-attr]

    def _note_waiting(self) -> None:
        """The jobs that are ready now wait for the whole of the step that is about to begin."""
        high, medium, low = self.ready.high, self.ready.medium, self.ready.low
        high.waiting, medium.waiting, low.waiting = high.count, medium.count, low.count

    def _count_wait(self, seconds: float) -> None:
        high, medium, low = self.ready.high, self.ready.medium, self.ready.low
        high.waited += high.waiting * seconds
        medium.waited += medium.waiting * seconds
        low.waited += low.waiting * seconds

    def _earn(self, seconds: float, stepped: Lane | None) -> None:
        """A job that became ready only during these seconds was not passed over, so `waiting` decides."""
        ready, polling = self.ready, self.polling
        earned = seconds * self._rate
        if ready.high.waiting or polling.high.count or ready.high is stepped:
            ready.high.credit += earned
        if ready.medium.waiting or polling.medium.count or ready.medium is stepped:
            ready.medium.credit += earned
        if ready.low.waiting or polling.low.count or ready.low is stepped:
            ready.low.credit += earned

    def lanes_of(self, share: Share) -> ShareLanes:
        lanes = share._lanes.get(self.ready)
        if lanes is None:
            if self.ready.low.rounds is None:
                self.ready.only_lane = None
                for lane in self.ready.lanes[HIGH:]:
                    Rounds(lane)
            lanes = share._lanes[self.ready] = ShareLanes(share, self.ready)
            self._shares[share] = 0.0
        return lanes

    def seconds_by_share(self) -> dict[Share, float]:
        """Any thread."""
        shares = [each() for each in self._shares.keyrefs()]
        seconds = {share: self._shares[share] for share in shares if share is not None}
        for share in seconds:
            if (lanes := share._lanes.get(self.ready)) is not None:
                seconds[share] = lanes.seconds
        return seconds

    def release_shares(self) -> None:
        """The scheduler has closed, and a share that outlives it must not keep its queues alive."""
        self._shares.update(self.seconds_by_share())
        for share in list(self._shares):
            share._lanes.pop(self.ready, None)

    @contextlib.contextmanager
    def starving_none(self) -> Iterator[None]:
        """For a start or a stop, which must end even with a `minimum_share` of 0."""
        self._count_waits(1)
        try:
            yield
        finally:
            self._count_waits(-1)

    def _count_waits(self, change: int) -> None:
        """While there is a wait, no level starves even with a share of 0: the wait may be for any of them."""
        self.waits += change
        self._rate = self.minimum_share or (DEFAULT_MINIMUM_SHARE if self.waits else 0.0)
        if not self._rate:
            self.ready.high.credit = self.ready.medium.credit = self.ready.low.credit = 0.0

    # For the frame driver.

    def begin_frame(self, now: float, patience: float) -> None:
        """The frame is late after `patience` seconds."""
        self._count_waits(1)
        self._patience = patience
        self._scripts_until = now + patience

    def end_frame(self) -> None:
        self._count_waits(-1)
        self._patience = 0.0

    def set_frame_due(self, due_at: float, gap: float) -> Promise[None]:
        """Return a promise that is resolved at `due_at`, once jobs have run for `gap` seconds or run out."""
        self.frame_due_at = due_at
        self.ready.only_lane = None
        self._gap = gap
        self._frame_is_new = True
        self._frame_start = Promise()
        return self._frame_start

    def clear_frame_due(self) -> None:
        self._frame_start = None
        self.frame_due_at = inf

    def start_frame(self) -> None:
        """Resolve the promise of `set_frame_due` now."""
        # Frames may leave less time than the levels earn. The level that this frame cuts short gives up the
        # rest, so that another goes first next time, and none saves up without end.
        self._picked.credit = min(self._picked.credit, self._owed_from)
        promise = self._frame_start
        self.clear_frame_due()
        if promise is not None:
            promise._resolve(None)
