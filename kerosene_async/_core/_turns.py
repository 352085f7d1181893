"""When jobs run: getting turns for them from the host's event loop, and leaving it turns of its own."""

from __future__ import annotations

import weakref
from asyncio import BaseEventLoop
from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Any, final

from .._asyncio import is_patched_for_nesting
from .._platform import LOOP_HAS_TURNS, SHORT_SWITCH_INTERVAL, call_soon_for_jobs, switch_interval
from ._fast import empty_context, exact_now, quick_now
from ._policy import Policy
from ._queue import (
    AWAITING,
    HIGH,
    NOWHERE,
    JobQueue,
)

if TYPE_CHECKING:
    from ._job import Job
    from ._requests import Admission
    from ._run_loop import Dispatcher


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
        self._is_sharing_gil = False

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
            if self._breaths or self._is_sharing_gil:
                self.share_gil_while_busy()
            self._end_run(self.stamp - now, is_in_line)

    def share_gil_while_busy(self) -> None:
        """Keep the switch interval below a slice, from when one is used up until the jobs have run out.

        Each turn of the loop lets go of the GIL, too briefly for another thread to take it. That also starts
        the thread's wait for an interval anew, so with a longer one it could wait for seconds.
        """
        is_busy = not (self._policy.is_idle() or self._policy.is_held or self._dispatcher.is_closed)
        if is_busy != self._is_sharing_gil:
            self._is_sharing_gil = is_busy
            switch_interval.limit(id(self), SHORT_SWITCH_INTERVAL if is_busy else None)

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
