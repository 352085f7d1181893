"""Who runs next, and when.

Policy picks the oldest ready job of the highest level, unless a level is owed its minimum share. Turns gets
turns for the jobs from the host's event loop, and leaves it turns of its own.
"""

from __future__ import annotations

import contextlib
import weakref
from asyncio import BaseEventLoop
from collections.abc import Callable, Iterator
from math import inf
from typing import TYPE_CHECKING, Any, final

from .._asyncio import is_patched_for_nesting
from .._platform import LOOP_HAS_TURNS, call_soon_for_jobs
from ._fast import empty_context, exact_now, quick_now
from ._promise import Promise
from ._queue import (
    AWAITING,
    FRAME,
    HIGH,
    NOWHERE,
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
    from ._requests import Admission
    from ._run_loop import Dispatcher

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


# Turns of the host's loop.

# A request to the host takes many loop turns, and would pay one slice for each. So after a full slice
# this many turns pass before the next, unless they take as long as a slice or something is urgent.
_BREATHING_TURNS = 8

# A loop may accept one connection in a turn, and what waits in the kernel has no priority and no bound. So
# while each turn brings a request, jobs below HIGH leave it to the server, for up to this many slices.
_SLICES_FOR_ARRIVALS = 8

# Every plain task that is ready gets its step in each loop turn, so with one slice a turn HIGH jobs would
# fall behind beside a busy host. They may therefore run for this many times as long as the host's turns.
_HIGH_TIME_PER_HOST_TIME = 50
_BUSY_TURN = 0.05  # of a slice; a host whose turn is shorter counts as idle


@final
class LoopUsers:
    """The schedulers on one loop. To each, the slices of the others would otherwise pass for a busy host."""

    __weakref__: Any

    def __init__(self, loop: object) -> None:
        self.job_seconds = 0.0  # of all their slices
        self.policies: list[weakref.ref[Policy]] = []
        self._loop = loop  # so that no other loop gets its id

    def loop_is_needed_from(self) -> float:
        """When the first of their frames is due; at once, while a frame, a start or a stop is under way."""
        first: float = inf
        for reference in self.policies:
            policy: Policy | None = reference()
            if policy is not None:
                first = min(first, -inf if policy.waits else policy.frame_due_at)
        return first


# By the ids of the loop and the timer: only schedulers with the same timer can compare their times.
_loop_users: weakref.WeakValueDictionary[tuple[int, int], LoopUsers] = weakref.WeakValueDictionary()


@final
class Turns:
    """Keeps one callback in the loop while there are jobs to run. The loop's thread only."""

    def __init__(self, dispatcher: Dispatcher, timer: Callable[[], float] | None) -> None:
        self.timer = timer
        self.scheduled = False  # `turn` is waiting in the loop, or a slice is running
        self.stamp: float = self.now()  # the last reading of the timer; during a step, when that step began
        self.awaiting = JobQueue(AWAITING)  # its lanes only count the jobs that await a foreign future
        self.wakes = 0  # how many jobs have left `awaiting`; one that steps at once is never seen to be ready
        self.expects_wake = False  # a job began to await a foreign future in this slice
        self.is_reentrant = False  # a job may run the loop inside its step, as nest_asyncio allows
        self.lulls = 0  # how often the ready jobs have run out
        self.admission: Admission | None = None
        self.has_arrivals = False  # a request has come since the last turn
        self._arrivals_first_until: float = inf  # infinite unless lower jobs are leaving the loop to arrivals
        self._high_again_at: float = -inf  # meanwhile
        self._dispatcher = dispatcher
        self._policy: Policy = dispatcher.policy
        self._loop = loop = dispatcher.loop
        self._on_turn = self.turn
        self._may_be_patched: bool = isinstance(loop, BaseEventLoop)
        self._in_slice = False  # on a loop that may be patched
        self._breaths = 0  # the turns that the host is still owed
        self._unspent = 0.0  # what is left of the last slice, for steps taken at once
        self._unspent_for_high = 0.0  # the same, of the longer time that HIGH jobs get beside a busy host
        self._users: LoopUsers = _loop_users.setdefault((id(loop), id(timer)), LoopUsers(loop))
        self._users.policies = [*[each for each in self._users.policies if each()], weakref.ref(self._policy)]
        self._call_soon = call_soon_for_jobs(loop, self._users)
        self._asked_at: float = self.stamp  # for the turn that is `scheduled`
        self._job_seconds_at_ask = 0.0  # `_users.job_seconds` then
        self._last_host_time: float = inf  # before the last turn, unless the jobs have run out since

    def now(self) -> float:
        """The time for slices and frames."""
        return exact_now() if self.timer is None else self.timer()

    def request(self) -> None:
        if not self.scheduled:
            self._asked_at = self.now()
            self._job_seconds_at_ask = self._users.job_seconds
            self._schedule()

    def _schedule(self) -> None:
        if self._loop.is_closed():
            return
        try:
            self._call_soon(self._on_turn, context=empty_context())
        except KeyboardInterrupt:
            # It can land in the stock loop's own code, and the jobs must still get their turn.
            self._call_soon(self._on_turn, context=empty_context())
            self.scheduled = True
            raise
        self.scheduled = True

    def notice_nesting(self) -> None:
        """On a re-entrant loop, keep a callback in line during each slice, for a nested run to find."""
        if self._in_slice and not self.is_reentrant and is_patched_for_nesting(self._loop):
            self.is_reentrant = True
            self.scheduled = False
            self.request()

    def count_awaiting(self, job: Job[Any], change: int) -> None:
        self.awaiting.lanes[job._level].count += change
        job._place = AWAITING if change > 0 else NOWHERE

    def may_step_at_once(self, job: Job[Any]) -> bool:
        """Whether a job that a foreign future has woken can run in that future's callback.

        That saves a callback and a loop turn. But a higher job may be about to wake later in this turn. So
        may any number of others, which together must not hold the loop for longer than a slice.
        """
        return not self.scheduled and self._unspent > 0 and self.awaiting.best_level() >= job._level

    def must_step_at_once(self, job: Job[Any]) -> bool:
        """Whether it is a HIGH job that would otherwise wait for one more turn of a busy host than a task."""
        return (
            self._unspent_for_high > 0
            and job._level == HIGH
            and not (self._in_slice or self.is_reentrant)
            and self.stamp < self._users.loop_is_needed_from()
        )

    def step_at_once(self) -> None:
        """Run one step only. It may wake a lower job, which must not pass a higher one that wakes later."""
        self._run(quick_now() if self.timer is None else self.timer(), True, False)

    def turn(self) -> None:
        """The loop's callback: run one slice, unless the host is owed this turn."""
        now, policy = self.now(), self._policy
        only_high = self._are_arrivals_first(now)
        is_urgent = now >= policy.frame_due_at or policy.best_level() <= HIGH
        is_urgent = is_urgent or (self.admission is not None and self.admission.has_high_waiting())
        self._breaths -= 1
        is_breath = self._breaths >= 0 and now - self.stamp < policy.time_slice
        if (is_breath and not is_urgent) or (only_high and (now < self._high_again_at or not is_urgent)):
            self.scheduled = False
            self._schedule()
            return
        if self.admission is not None and self.admission.backed_up:
            self.stamp = now
            self.admission.begin_requests()
        self._unspent = policy.time_slice
        self._measure_host(now - self._asked_at if self.scheduled else 0.0)
        self._run(now, False, only_high)
        if only_high:  # the server then gets as long, or a flood of HIGH requests would stay in the kernel
            self._high_again_at = 2 * self.stamp - now

    def _are_arrivals_first(self, now: float) -> bool:
        policy, has_arrivals, self.has_arrivals = self._policy, self.has_arrivals, False
        if has_arrivals and not policy.waits and now < policy.frame_due_at:
            if self._arrivals_first_until == inf:
                self._arrivals_first_until = now + _SLICES_FOR_ARRIVALS * policy.time_slice
            if now < self._arrivals_first_until:
                return True
        self._arrivals_first_until = inf
        return False

    def _measure_host(self, waited: float) -> None:
        """One long turn may be chance, such as another process's time. So the shorter of two counts."""
        self._policy.loop_has_turned(waited)
        latest = waited - (self._users.job_seconds - self._job_seconds_at_ask)
        host_time = min(latest, self._last_host_time)
        self._last_host_time = latest
        is_busy = 0 < _BUSY_TURN * self._policy.time_slice < host_time and LOOP_HAS_TURNS
        self._unspent_for_high = _HIGH_TIME_PER_HOST_TIME * host_time if is_busy else 0.0

    def _run(self, now: float, one_step: bool, only_high: bool) -> None:
        is_in_line = one_step and self.scheduled  # `turn` is still to come
        high_until: float = -1e300
        if self._unspent_for_high > 0:
            high_until = min(now + self._unspent_for_high, self._users.loop_is_needed_from())
        if not self.is_reentrant:
            self.scheduled = True  # so that jobs which become ready meanwhile add no callback
            self._in_slice = self._may_be_patched
            self.notice_nesting()
        else:
            self.scheduled = False
            if not self._policy.is_idle():
                self.request()
        self._breaths = 0
        self.expects_wake = False
        try:
            if self._dispatcher.run_slice(now, one_step, only_high, high_until) and LOOP_HAS_TURNS:
                self._breaths = _BREATHING_TURNS
        finally:
            self._end_run(self.stamp - now, is_in_line)

    def _end_run(self, seconds: float, is_in_line: bool) -> None:
        self._unspent -= seconds
        self._unspent_for_high -= seconds
        self._users.job_seconds += seconds
        if is_in_line:  # the policy has counted this time as a wait already
            self._asked_at += seconds
            self._job_seconds_at_ask += seconds
        else:
            self._asked_at = self.stamp
            self._job_seconds_at_ask = self._users.job_seconds
        self._in_slice = False
        if not self.is_reentrant:
            self.scheduled = is_in_line
        if self._policy.is_idle() and not self._wants_next_turn():
            self._breaths = 0
            self.lulls += 1
            self._last_host_time = self._arrivals_first_until = inf
        elif not self.scheduled:
            self._schedule()

    def _wants_next_turn(self) -> bool:
        """Whether to come back on the next turn although no job is ready.

        A job that began to await a foreign future has often just completed another. That one's waiter must
        queue if the host is owed its turns, or if a higher job waits too. A callback that is in the loop
        already then saves a turn.
        """
        awaiting = self.awaiting
        return self.expects_wake and (self._breaths > 0 or awaiting.best_lane().count < awaiting.size())
