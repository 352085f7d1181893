"""JobSet: the one way to wait for a number of jobs, and to cancel each of them once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _latch, _promise, _relations
from ._dispatcher import Dispatcher
from ._latch import Latch
from ._promise import Promise
from ._queue import Node


class CancelWave:
    """Reaches each job once, however deep the waits go and even if they form a circle.

    A job cancels the future that it awaits, which may call `cancel()` on other jobs, as gather() does.
    While a wave spreads, `Job.cancel` hands those to `reach` and returns, so nothing recurses.
    """

    __slots__ = ("_dispatcher", "_evicts", "_next", "_reached", "_together")

    def __init__(self, dispatcher: Dispatcher, together: set[Any] | None, evicts: bool) -> None:
        self._dispatcher = dispatcher
        self._together = together  # the jobs that are cancelled as one; None for a single cancel()
        self._evicts = evicts
        self._reached: set[Any] = set()
        self._next: list[tuple[Any, object]] = []

    def reach(self, job: Any, message: object) -> None:
        self._next.append((job, message))

    def spread(self, first: Any, message: object) -> None:
        outer = self._dispatcher.cancel_wave
        self._dispatcher.cancel_wave = self
        try:
            self._walk(first, message)
        finally:
            self._dispatcher.cancel_wave = outer

    def _walk(self, first: Any, message: object) -> None:
        path: set[Any] = set()  # the jobs through which the request came to the one in hand
        stack: list[Any] = [(first, message, None)]  # a job, its message, and the job that awaits it
        while stack:
            job, message, waiter = stack.pop()
            if job is None:  # all that `waiter` awaits has been dealt with
                path.remove(waiter)
            elif job in path:  # a circle, which nothing else would ever end
                waiter._stop_waiting(message)
            elif job not in self._reached:
                self._reached.add(job)
                job._take_cancel(message, self._together, self._evicts)
                if self._next:
                    path.add(job)
                    stack.append((None, None, job))
                    while self._next:
                        stack.append((*self._next.pop(), job))


def cancel_together(jobs: list[Any], evicts: bool) -> None:
    """Cancel each job once, even where one awaits another. To evict is to cancel for a close or a stop."""
    if jobs:
        wave = CancelWave(jobs[0]._owner.dispatcher, set(jobs), evicts)
        for job in jobs:
            wave.spread(job, None)


class JobSet:
    """Live jobs, each of which leaves as it ends. The loop's thread only.

    A job is in its Owner, which is a JobSet, and in at most one other: that of a group, a frame or a service,
    or that of the tasks which one job has created.
    `on_no_result(job)` is called at once, not through the loop, when a member fails or is cancelled.
    """

    __slots__ = ("_latch", "_newest_member", "_wakes_below", "count", "leader", "led_before", "on_no_result")

    def __init__(self, on_no_result: Callable[[Any], object] | None = None) -> None:
        self.on_no_result = on_no_result
        self.count = 0
        self.leader: Any = None  # the job whose priority some of its members follow
        self.led_before: Any = None  # the next older set with the same leader
        self._newest_member: Any = None
        self._latch: Latch | None = None
        self._wakes_below = 0

    def __contains__(self, job: Any) -> bool:
        return job._set is self

    def add(self, job: Node) -> None:
        job._set = self
        newest = self._newest_member
        if newest is not None:
            newest._newer_in_set = job
            job._older_in_set = newest
        self._newest_member = job
        self.count += 1

    def set_leader(self, leader: Node) -> None:
        if self.leader is None:
            self.leader = leader
            self.led_before = leader._led
            leader._led = self

    def follow(self, job: Node, leader: Node) -> None:
        """Have a member, which took its priority from `leader`, keep in step with that."""
        self.set_leader(leader)
        job._follows = True
        if leader._level < job._level:
            _relations.update(job)

    def dismiss_leader(self) -> None:
        """For a set that is empty."""
        if self.leader is None:
            return
        if self.leader._led is self:
            self.leader._led = self.led_before
        else:
            newer_set = self.leader._led
            while newer_set.led_before is not self:
                newer_set = newer_set.led_before
            newer_set.led_before = self.led_before
        self.leader = self.led_before = None

    def remove(self, job: Promise[Any]) -> None:
        job._set = None
        job._follows = False
        older = job._older_in_set
        newer = job._newer_in_set
        if newer is None:
            self._newest_member = older
        else:
            newer._older_in_set = older
            job._newer_in_set = None
        if older is not None:
            older._newer_in_set = newer
            job._older_in_set = None
        self.count -= 1
        if job._state != _promise.RESOLVED and self.on_no_result is not None:
            self.on_no_result(job)
        self._wake_waiters()

    def jobs(self) -> list[Any]:
        """Oldest first."""
        found = []
        node = self._newest_member
        while node is not None:
            found.append(node)
            node = node._older_in_set
        found.reverse()
        return found

    async def wait(self, fewer_than: int = 1) -> None:
        """Suspend until it is empty, or has `fewer_than` that many jobs."""
        while self.count >= fewer_than:
            promise = self.join_below(fewer_than)
            try:
                await promise
            finally:
                self.leave(promise)

    def join_below(self, count: int) -> Promise[None]:
        """A promise to await at once, then to `leave`. It settles below `count` jobs, or sooner."""
        if self._latch is None:
            self._latch = _latch.new_latch()
        self._wakes_below = max(self._wakes_below, count)
        return self._latch.join()

    def leave(self, promise: Promise[None]) -> None:
        if self._latch is not None:
            self._latch.leave(promise)

    def waiters(self) -> list[Promise[None]]:
        """The promises that callers of `wait` are parked on."""
        return [] if self._latch is None else self._latch.promises()

    def evict(self) -> None:
        evict(self.jobs())

    def _wake_waiters(self) -> None:
        if self.count < self._wakes_below:
            latch = self._latch
            self._latch = None
            self._wakes_below = 0
            latch.open()  # type: ignore[union-attr]


def evict(jobs: list[Any]) -> None:
    """Cancel jobs for a close or a stop. They clean up at HIGH, so that nothing starves them."""
    jobs = sorted(jobs, key=_level)
    for job in jobs:
        _relations.raise_for_clean_up(job)
    cancel_together(jobs, True)


def _level(node: Node) -> int:
    return node._level
