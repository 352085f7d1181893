"""Who runs next."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from math import inf
from typing import Any

from . import _queue, _share
from ._promise import Promise
from ._queue import JobQueue, Minimum, Node
from ._share import Allotment, Share

# A test's clock may stand still, and no wait may become endless for that. So a step in which the clock has
# not moved counts as this many seconds,
_UNSEEN_STEP = 1e-5
# and a loop turn for which a polling job holds lower levels back counts as this part of a slice.
_POLLING_TURN = 0.2


class Policy:
    """The oldest ready job of the highest level runs, unless a level is owed its `minimum`. Loop's thread.

    A job that polls with sleep(0) counts as ready, so lower levels wait with it for the loop's next turn.
    A frame that is due goes ahead of all levels. Once a share is used, each level is split by share.
    """

    def __init__(self, time_slice: float, minimum_share: float) -> None:
        self.time_slice = time_slice
        self.ready = JobQueue(_queue.READY)
        self.polling = JobQueue(_queue.POLLING)
        self.minimum = Minimum(self.ready, self.polling, time_slice, minimum_share)
        # Each share that has been used here, with its seconds as of the close.
        self._shares: weakref.WeakKeyDictionary[Share, float] = weakref.WeakKeyDictionary()
        self._has_shares = False
        self.busy = 0.0  # the time that all steps have taken
        self.yield_at = 0.0  # when the job that was picked last should give way
        self._picked = self.ready.frame  # the lane that that job was taken from
        self._booked = self.ready.frame  # the lane of its own level, which differs for a script
        self._is_out_of_turn = False
        self._polls = 0
        self._gap = 0.0  # how much longer jobs may run although the next frame is due
        self._patience = 0.0  # how much longer the frame under way keeps owed levels behind its own jobs
        self._scripts_until = inf  # from then on, a script in the FRAME lane should give way at once
        self._frame_is_new = self._is_held = False
        self.clear_frame_due()

    def is_idle(self) -> bool:
        return self.ready.best_level() == _queue.NO_LEVEL and self.polling.best_level() == _queue.NO_LEVEL

    def is_urgent(self, now: float) -> bool:
        """Whether a frame is due, or a job at HIGH or above wants to run."""
        return (
            now >= self.frame_due_at or min(self.ready.best_level(), self.polling.best_level()) <= _queue.HIGH
        )

    def needs_loop_from(self) -> float:
        """When its next frame is due; at once, while a frame, a start or a stop is under way."""
        return -inf if self.minimum.waits else self.frame_due_at

    def begin_slice(self, loop_has_turned: bool) -> None:
        self._frame_is_new = False
        while loop_has_turned and self.polling.best_level() != _queue.NO_LEVEL:
            self.ready.push(self.polling.best_lane().pop())
        self._polls = self.polling.pushes  # until this changes, no job has polled in this slice

    def pick(self, now: float) -> Any:
        """Take the next job out of the ready queue and set `yield_at`. None ends the slice."""
        if self._is_held and not self.ready.frame.count:
            return None
        if now < self.frame_due_at:
            return self._take(now, self.frame_due_at)
        node = self._take(now, now + self._gap) if self._gap > 0 or self.ready.frame.count else None
        # The loop turns between two frames, or frames that are always late would keep it from doing so.
        if node is None and not self._frame_is_new:
            self.start_frame()
            node = self._take(now, inf)
        return node

    def _take(self, now: float, until: float) -> Any:
        lane = self.ready.best_lane()
        if not lane.count:
            return None
        has_polled = self.polling.pushes != self._polls
        best_level = min(lane.level, self.polling.best_level()) if has_polled else lane.level
        owed = self.minimum.most_owed()
        if owed is not None and owed.level > best_level and not self._frame_goes_first(best_level):
            self._is_out_of_turn = True
            lane = owed
            node = lane.take_next()
        elif best_level < lane.level:
            self._wait_for_poller()
            return None
        else:
            self._is_out_of_turn = False
            node = lane.pop() if lane.splitter is None else lane.splitter.pop(has_polled)
            if node is None:
                self._wait_for_poller()
                return None
        self._picked = self._booked = lane
        if node._level != lane.level:  # a script
            self._booked = self.ready.lane(node._level)
            until = min(until, self._scripts_until)
        self.yield_at = min(now + self.time_slice, until)
        return node

    def _frame_goes_first(self, best_level: int) -> bool:
        """The FRAME lane always runs out. Jobs that are tied to a late frame may be spinning for another."""
        return best_level == _queue.FRAME or (best_level == _queue.TIED and self._patience > 0)

    def _wait_for_poller(self) -> None:
        seconds = _POLLING_TURN * self.minimum.slice
        self._patience -= seconds
        self.note_waiting()
        self.minimum.earn(seconds, None)

    def note_waiting(self) -> None:
        """The jobs that are ready now wait for the whole of the step that is about to begin."""
        ready = self.ready
        ready.high.waiting = ready.high.count
        ready.medium.waiting = ready.medium.count
        ready.low.waiting = ready.low.count

    def loop_has_turned(self, seconds: float) -> None:
        """The host has had the loop for `seconds` while jobs waited."""
        self.note_waiting()
        self._count_wait(seconds)
        if self._has_shares:
            for level in range(_queue.HIGH, _queue.NO_LEVEL):
                self.ready.lane(level).splitter.loop_has_turned(seconds)  # type: ignore[union-attr]

    def _count_wait(self, seconds: float) -> None:
        ready = self.ready
        ready.high.waited += ready.high.waiting * seconds
        ready.medium.waited += ready.medium.waiting * seconds
        ready.low.waited += ready.low.waiting * seconds

    def charge(self, node: Node, seconds: float) -> None:
        """Book a step to its job's share, and to the level that the job had when it was picked."""
        self.busy += seconds
        self._booked.seconds += seconds
        self._booked.steps += 1
        self._count_wait(seconds)
        counted = seconds if seconds > 0 else _UNSEEN_STEP
        self.minimum.charge(self._picked, counted, self._is_out_of_turn)
        self._patience -= counted
        if self._picked.level != _queue.FRAME:
            self._gap -= counted
        if self._has_shares:
            self._charge_share(node, seconds, counted)

    def _charge_share(self, node: Node, seconds: float, counted: float) -> None:
        if self._booked.splitter is not None:
            self._booked.splitter.charge(node, counted)
        allotment = node._share
        if allotment is not None:
            allotment.charge(seconds)

    def allotment_of(self, share: Share) -> Allotment:
        allotment = share._allotments.get(self.ready)
        if allotment is None:
            if not self._has_shares:
                self._has_shares = True
                for level in range(_queue.HIGH, _queue.NO_LEVEL):
                    _share.split_by_share(self.ready.lane(level))
            allotment = share._allotments[self.ready] = Allotment(share, self.ready)
            self._shares[share] = 0.0
        return allotment

    def seconds_by_share(self) -> dict[Share, float]:
        seconds = dict(self._shares)
        for share in seconds:
            allotment = share._allotments.get(self.ready)
            if allotment is not None:
                seconds[share] = allotment.seconds
        return seconds

    def release_shares(self) -> None:
        """The scheduler has closed, and a share that outlives it must not keep its queues alive."""
        self._shares.update(self.seconds_by_share())
        for share in list(self._shares):
            share._allotments.pop(self.ready, None)

    @contextlib.contextmanager
    def starving_none(self) -> Iterator[None]:
        """For a start or a stop, which must end even with a `minimum_share` of 0."""
        self.minimum.begin_wait()
        try:
            yield
        finally:
            self.minimum.end_wait()

    def begin_frame(self, now: float, patience: float) -> None:
        """The frame is late after `patience` seconds."""
        self.minimum.begin_wait()
        self._patience = patience
        self._scripts_until = now + patience

    def end_frame(self) -> None:
        self.minimum.end_wait()
        self._patience = 0.0

    def set_frame_due(self, due_at: float, gap: float) -> Promise[None]:
        """Return a promise that is resolved at `due_at`, once jobs have run for `gap` seconds or run out."""
        self.frame_due_at = due_at
        self._gap = gap
        self._frame_is_new = True
        self._frame_start: Promise[None] | None = Promise()
        return self._frame_start

    def make_frame_due(self, now: float) -> None:
        """Bring the time of `set_frame_due` forward."""
        self.frame_due_at = now

    def clear_frame_due(self) -> None:
        self._frame_start = None
        self.frame_due_at = inf

    def start_frame(self) -> None:
        """Resolve the promise of `set_frame_due` now."""
        # Frames may leave less time than the levels earn. The level that this frame cuts short gives up the
        # rest, so that another goes first next time, and none saves up without end.
        self._picked.credit = min(self._picked.credit, self.minimum.slice)
        promise = self._frame_start
        self.clear_frame_due()
        if promise is not None:
            promise._resolve(None)

    def hold(self) -> None:
        """Pick only from the FRAME lane until `release`."""
        self._is_held = True

    def release(self) -> None:
        self._is_held = False
