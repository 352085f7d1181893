"""The time between two frames, which belongs to the background jobs and to the loop's other work."""

from __future__ import annotations

import asyncio
import math
import select
import weakref
from collections.abc import Callable

from .. import _time
from .._asyncio import coarse_step, io_check, poller_descriptor, ready_callbacks
from .._core import Dispatcher
from .._jobs import QUIET_TURNS_BESIDE_FUTURES, IdleWatch
from .._platform import is_readable
from .._threads import TOLERANCE, Lateness

# Loop timers are off by up to a millisecond either way, so they cover all but the last stretch, which grows
# by as much as they prove to be late. That is slept in short naps with a loop turn after each, and the very
# end, where a nap would overshoot, is spun. Both block the loop, so neither begins while the loop has other
# work, and I/O ends a nap.
_LAST_STRETCH = 0.002
NAP = 0.0005
_SPIN = 0.00012

# However late the next frame is, jobs get a *gap* before it: as long as a nap, or the time that their levels
# are owed, up to the longest. Where a refresh or a host's budget is at stake, the gap shrinks to fit.
_LONGEST_GAP = 0.003
SHORTEST_GAP = 0.0001


class HostLoop:
    """Naps on an event loop's thread. Whatever the loop does not show counts as no work.

    The engines on one loop share one of these. Otherwise each would take the others' checks of the time for
    work, and all of them would spin.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        # For each engine whose check of the time is among the ready callbacks: when its frame is due.
        self.waiting: dict[object, float] = {}
        self.lateness = Lateness()  # of its timers
        self._loop = loop  # so that no other loop gets its id
        self._ready = ready_callbacks(loop)
        self._poller = poller_descriptor(loop)

    def has_callbacks(self) -> bool:
        return self._ready is not None and len(self._ready) > len(self.waiting)

    def time_to_other_frame(self) -> float:
        """Seconds until the first of the `waiting` engines is due."""
        return min(self.waiting.values()) - _time.now() if self.waiting else math.inf

    def call_next_turn(self, dispatcher: Dispatcher, check: Callable[[], None]) -> asyncio.Handle:
        return dispatcher.call_soon(check)

    def has_work_after(self, had_work: bool) -> bool:
        """Whether to go without a nap, given whether jobs or the host's callbacks have only just run."""
        return had_work or self.has_callbacks()

    def rest(self, at_most: float) -> bool:
        """Nap until the loop should turn. Return whether I/O or a call from another thread awaits it."""
        return self.wait_for_io(min(at_most, NAP))

    def wait_for_io(self, seconds: float) -> bool:
        """Block for at most `seconds`. Return whether I/O or a call from another thread awaits the loop."""
        if self._poller is not None:
            try:
                return bool(select.select([self._poller], [], [], seconds)[0])
            except ValueError:
                # The descriptor is too high for select(), and poll() cannot wait less than a millisecond.
                if is_readable(self._poller):
                    return True
        if seconds:
            _time.nap(seconds)
        return False


class CoarseClockLoop(HostLoop):
    """One of asyncio's own loops, with a clock that moves in coarse steps.

    Each of its turns runs every timer that is due before the next step. If it turned after each nap, a task
    or a job that polls with a short sleep would spin. So the naps go on until it has work or its clock moves.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, has_io: Callable[[], bool]) -> None:
        super().__init__(loop)
        self._has_io = has_io

    def call_next_turn(self, dispatcher: Dispatcher, check: Callable[[], None]) -> asyncio.Handle:
        """Timers come after a turn's callbacks, so only a timer can find that those have run out."""
        return dispatcher.call_later(0, check)

    def has_work_after(self, had_work: bool) -> bool:
        """Anything that past work leads to will end `rest`. The last engine in a turn naps for all."""
        return bool(self._ready)

    def rest(self, at_most: float) -> bool:
        until, step = _time.now() + at_most, self._loop.time()
        while not (self._has_io() or self._ready or super().rest(at_most)):
            if (at_most := until - _time.now()) <= 0 or self._loop.time() != step:
                return False
        return True


# By id, since a loop as a key would keep its engines alive, and through them the value.
_by_loop_id: weakref.WeakValueDictionary[int, HostLoop] = weakref.WeakValueDictionary()


def host_loop(loop: asyncio.AbstractEventLoop) -> HostLoop:
    if (host := _by_loop_id.get(id(loop))) is None:
        has_io = io_check(loop) if coarse_step(loop) else None
        host = _by_loop_id[id(loop)] = HostLoop(loop) if has_io is None else CoarseClockLoop(loop, has_io)
    return host


class Background:
    """While jobs run, the policy starts the next frame by itself. This class covers the idle time."""

    def __init__(self, dispatcher: Dispatcher, check_delay: Callable[[float], object]) -> None:
        self._dispatcher = dispatcher
        self._check_delay = check_delay
        self._policy = dispatcher.policy
        self._turns = dispatcher.turns
        self._is_real_time = self._turns.timer is None
        self._quiet_turns = QUIET_TURNS_BESIDE_FUTURES if self._is_real_time else 3
        self._handle: asyncio.Handle
        self._watch: IdleWatch
        self._stamp = 0.0  # `Turns.stamp`, as last seen
        self._host = host_loop(dispatcher.loop)
        self._follows_host = False  # callbacks of the host were ahead of the pending `_check_time`

    async def run_until(self, due: float, *, spare: float = math.inf, or_idle: bool = False) -> None:
        """`spare` is how long jobs can run without making a refresh or a host late."""
        if self._dispatcher.stopping:
            return
        gap = self._gap(spare)
        ends_at = max(due, self._turns.stamp + gap)
        frame_start = self._policy.set_frame_due(due, gap)
        self._watch = IdleWatch(self._dispatcher, self._quiet_turns)
        if or_idle:
            self._handle = self._dispatcher.call_soon(self._check_idle)
        else:
            self._check_time_in(due - self._turns.now())
        try:
            await frame_start
        finally:
            self._policy.clear_frame_due()
            self._handle.cancel()
            self._host.waiting.pop(self, None)
        self._check_delay(ends_at)

    async def run_until_set_due(self) -> None:
        """For a driver that learns only later when the frame is due, and then sets `policy.frame_due_at`."""
        try:
            await self._policy.set_frame_due(math.inf, self._gap(math.inf))
        finally:
            self._policy.clear_frame_due()

    def _gap(self, spare: float) -> float:
        return min(max(self._policy.seconds_owed(), NAP), _LONGEST_GAP, max(spare, SHORTEST_GAP))

    def _check_idle(self) -> None:
        if self._is_real_time and _time.now() >= self._policy.frame_due_at:
            self._turns.request()  # the policy starts the frame, once jobs have had their gap
        if self._watch.is_idle():
            self._policy.start_frame()
        else:
            self._handle = self._dispatcher.call_soon(self._check_idle)

    def _check_time_in(self, remaining: float) -> None:
        if delay := self._timer_for(remaining):
            self._handle = self._dispatcher.call_later(
                delay, self._on_timer, delay, _time.now(), self._policy.busy, _time.thread_cpu()
            )
            self._follows_host = False
        else:
            self._follows_host = self._host.has_callbacks()
            self._handle = self._host.call_next_turn(self._dispatcher, self._check_time)
            self._host.waiting[self] = _time.now() + remaining

    def _timer_for(self, remaining: float) -> float:
        """How much of the time that remains to leave to a loop timer; 0 for none."""
        if remaining <= _LAST_STRETCH + NAP:
            return 0.0
        return self._host.lateness.timer_for(remaining - _LAST_STRETCH)

    def _on_timer(self, delay: float, set_at: float, job_seconds: float, cpu: float) -> None:
        """The arguments date from when the timer was set. What jobs or the host did is not its lateness."""
        elapsed, job_seconds = _time.now() - set_at, self._policy.busy - job_seconds
        # Busy jobs keep the loop from sleeping, so then a timer that is on time shows nothing either.
        since_jobs = self._turns.now() - self._turns.stamp if job_seconds else elapsed
        if since_jobs > min(TOLERANCE, delay / 2):
            host_seconds = max(_time.thread_cpu() - cpu - job_seconds, 0.0)
            past_due = max(elapsed - delay - since_jobs, 0.0)  # for so long, jobs ran on after it was due
            self._host.lateness.note(delay, elapsed, excused=host_seconds + past_due)
        self._check_time()

    def _check_time(self) -> None:
        self._host.waiting.pop(self, None)
        turns, due = self._turns, self._policy.frame_due_at
        if due == math.inf:
            return  # the frame has started
        remaining = due - turns.now()
        # Jobs that futures wake can be busy on every turn, yet never scheduled. A nap would slow them, and
        # their single steps do not get as far as starting the frame.
        had_work = self._watch.saw_work() or turns.stamp != self._stamp
        self._stamp = turns.stamp
        # uvloop sends what a callback wrote, and polls the sockets that it added, only when the turn ends. So
        # a callback that has just run counts as work too.
        busy = turns.scheduled or self._host.has_work_after(had_work or self._follows_host)
        if not busy and remaining > 0 and not self._timer_for(remaining):
            remaining = self._rest(due, remaining)
        if remaining <= 0 and not turns.scheduled:
            turns.turn()
        else:
            self._check_time_in(remaining)

    def _rest(self, due: float, remaining: float) -> float:
        """Nap, and spin if the frame is then close. Return the time that remains."""
        turns, host = self._turns, self._host
        has_io = host.rest(max(min(remaining, host.time_to_other_frame()) - _SPIN, 0.0))
        remaining = due - turns.now()
        if self._is_real_time and not has_io and remaining <= host.time_to_other_frame():
            # The spin does not poll: that would give up the GIL, and a busy thread would make the frame late.
            while 0 < remaining <= _SPIN and not host.has_callbacks():
                remaining = due - turns.now()
        return remaining
