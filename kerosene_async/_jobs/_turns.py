"""Getting turns from the host's event loop, and leaving it turns of its own."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable
from math import inf

from .._platform import _browser
from . import _fast, _queue
from ._policy import Policy
from ._queue import JobQueue, Node


class LoopUsers:
    """The schedulers on one loop. To each, the slices of the others would otherwise pass for a busy host."""

    __slots__ = ("__weakref__", "_loop", "_policies", "job_seconds")

    def __init__(self, loop: object) -> None:
        self.job_seconds = 0.0  # of all their slices
        self._loop = loop  # so that no other loop gets its id
        self._policies: list[weakref.ref[Policy]] = []

    def add(self, policy: Policy) -> None:
        self._policies = [*[each for each in self._policies if each() is not None], weakref.ref(policy)]

    def loop_is_needed_from(self) -> float:
        """For the first frame, start or stop of any of them."""
        first = inf
        for reference in self._policies:
            policy = reference()
            if policy is not None:
                first = min(first, policy.needs_loop_from())
        return first


# By id, since a loop as a key would be kept alive by its value.
_by_loop_id: weakref.WeakValueDictionary[tuple[int, int], LoopUsers] = weakref.WeakValueDictionary()


def users_of(loop: object, timer: object) -> LoopUsers:
    """Only schedulers with the same timer can compare their times."""
    return _by_loop_id.setdefault((id(loop), id(timer)), LoopUsers(loop))


# A request to the host takes many loop turns, and would pay one slice for each. So after a full slice
# this many turns pass before the next, unless they take as long as a slice or something is urgent.
BREATHING_TURNS = 8 if _browser.LOOP_HAS_TURNS else 0

# Every plain task that is ready gets its step in each loop turn, so with one slice a turn HIGH jobs would
# fall behind beside a busy host. They may therefore run for this many times as long as the host's turns.
HIGH_TIME_PER_HOST_TIME = 50 if _browser.LOOP_HAS_TURNS else 0
BUSY_TURN = 0.05  # of a slice; a host whose turn is shorter counts as idle


class SliceRunner:
    """What Turns needs of the Stepper, which is built on top of it."""

    __slots__ = ()

    def run_slice(self, now: float, one_step: bool, high_until: float) -> bool:
        """Step jobs from `now`, keeping `Turns.stamp` up to date. Return whether the slice was used up.

        Until `high_until` it goes on past its end, for as many steps as there are HIGH jobs ready now.
        """
        raise NotImplementedError


class Turns:
    """Keeps one callback in the loop while there are jobs to run. The loop's thread only."""

    def __init__(self, policy: Policy, timer: Callable[[], float] | None) -> None:
        self.timer = timer
        self.runner = SliceRunner()
        self.scheduled = False  # `turn` is waiting in the loop, or a slice is running
        self.stamp = self.now()  # the last reading of the timer; during a step, when that step began
        self.awaiting = JobQueue(_queue.AWAITING)
        self.wakes = 0  # how many jobs have left `awaiting`; one that steps at once is never seen to be ready
        self.is_reentrant = False  # a job may run the loop inside its step, as nest_asyncio allows
        self.lulls = 0  # how often the ready jobs have run out
        self.longest_step = inf  # whoever lowers this is told of a user's longer step, and of its job's name
        self.longest_stepper = ""
        self._policy = policy
        self._loop = asyncio.get_running_loop()
        self._on_turn = self.turn
        self._may_be_patched = isinstance(self._loop, asyncio.BaseEventLoop)
        self._in_slice = False  # on a loop that may be patched
        self._breaths = 0
        self._unspent = 0.0  # what is left of the last slice, for steps taken at once
        self._unspent_for_high = 0.0  # the same, of the longer time that HIGH jobs get beside a busy host
        self._users = users_of(self._loop, timer)
        self._users.add(policy)
        self._call_soon = _browser.call_soon_for_jobs(self._loop, self._users)
        self._asked_at = self.stamp  # for the turn that is `scheduled`
        self._job_seconds_at_ask = 0.0  # `_users.job_seconds` then
        self._last_host_time: float = inf  # before the last turn, unless the jobs have run out since
        self._expects_wake = False  # a job began to await a foreign future in this slice

    def now(self) -> float:
        """The time for slices and frames."""
        if self.timer is None:
            return _fast.now()
        return self.timer()

    def make_ready(self, node: Node) -> None:
        self._policy.ready.push(node)
        if not self.scheduled:
            self.request()

    def request(self) -> None:
        if not self.scheduled:
            self._asked_at = self.now()
            self._job_seconds_at_ask = self._users.job_seconds
            self._schedule()  # apart, since its `try` would slow the usual case

    def _schedule(self) -> None:
        if self._loop.is_closed():
            return
        try:
            self._call_soon(self._on_turn, context=_fast.empty_context())
        except KeyboardInterrupt:
            # It can land in the stock loop's own code, and the jobs must still get their turn.
            self._call_soon(self._on_turn, context=_fast.empty_context())
            self.scheduled = True
            raise
        self.scheduled = True

    def notice_nesting(self) -> None:
        """On a re-entrant loop, keep a callback in line during each slice, for a nested run to find."""
        if self._in_slice and not self.is_reentrant and hasattr(self._loop, "_nest_patched"):
            self.is_reentrant = True
            self.scheduled = False
            self.request()

    def await_future(self, node: Node) -> None:
        self.awaiting.push(node)
        self._expects_wake = True

    def may_step_at_once(self, node: Node) -> bool:
        """Whether a job that a foreign future has woken can run in that future's callback.

        That saves a callback and a loop turn. But a higher job may be about to wake later in this turn. So
        may any number of others, which together must not hold the loop for longer than a slice.
        """
        return not self.scheduled and self._unspent > 0 and self.awaiting.best_level() >= node._level

    def must_step_at_once(self, node: Node) -> bool:
        """Whether it is a HIGH job that would otherwise wait for one more turn of a busy host than a task."""
        return (
            self._unspent_for_high > 0
            and node._level == _queue.HIGH
            and not (self._in_slice or self.is_reentrant)
            and self.stamp < self._users.loop_is_needed_from()
        )

    def step_at_once(self) -> None:
        """One step only: what it makes ready may be lower than a job that wakes later in this turn."""
        self._run(self.now(), True)

    def turn(self) -> None:
        """The loop's callback: run one slice, unless the host is owed this turn."""
        now = self.now()
        if self._breaths > 0:
            self._breaths -= 1
            if now - self.stamp < self._policy.time_slice and not self._policy.is_urgent(now):
                self.scheduled = False
                self._schedule()
                return
        self._unspent = self._policy.time_slice
        self._measure_host(now - self._asked_at if self.scheduled else 0.0)
        self._run(now, False)

    def _measure_host(self, waited: float) -> None:
        """One long turn may be chance, such as another process's time. So the shorter of two counts."""
        self._policy.loop_has_turned(waited)
        latest = waited - (self._users.job_seconds - self._job_seconds_at_ask)
        host_time = min(latest, self._last_host_time)
        self._last_host_time = latest
        is_busy = 0 < BUSY_TURN * self._policy.time_slice < host_time
        self._unspent_for_high = HIGH_TIME_PER_HOST_TIME * host_time if is_busy else 0.0

    def _run(self, now: float, one_step: bool) -> None:
        is_in_line = one_step and self.scheduled  # `turn` is still to come
        high_until = -inf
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
        self._expects_wake = False
        try:
            if self.runner.run_slice(now, one_step, high_until):
                self._breaths = BREATHING_TURNS
        finally:
            self._unspent -= self.stamp - now
            self._unspent_for_high -= self.stamp - now
            self._users.job_seconds += self.stamp - now
            if is_in_line:  # the policy has counted this time as a wait already
                self._asked_at += self.stamp - now
                self._job_seconds_at_ask += self.stamp - now
            else:
                self._asked_at = self.stamp
                self._job_seconds_at_ask = self._users.job_seconds
            self._in_slice = False
            if not self.is_reentrant:
                self.scheduled = is_in_line
            if not self._policy.is_idle() or self._wants_next_turn():
                if not self.scheduled:
                    self._schedule()
            else:
                self._breaths = 0
                self.lulls += 1
                self._last_host_time = inf

    def _wants_next_turn(self) -> bool:
        """Whether to come back on the next turn although no job is ready.

        A job that began to await a foreign future has often just completed another. That one's waiter must
        queue if the host is owed its turns, or if a higher job waits too. A callback that is in the loop
        already then saves a turn.
        """
        return self._expects_wake and (self._breaths > 0 or self.awaiting.is_mixed())
