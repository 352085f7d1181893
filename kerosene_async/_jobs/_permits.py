"""The permits of a Lock or a Semaphore: who holds them, who waits, and the priority lent between them."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from .._errors import WrongThreadError
from . import _dispatcher, _promise, _queue, _relations
from ._promise import Promise
from ._queue import JobQueue


class Waiter(Promise):  # type: ignore[type-arg]  # Cython needs a bare base
    """One call of `acquire`, in its lock's queue. It is resolved when a permit has passed to it."""

    __slots__ = ("is_for_task", "job", "permits")

    def _init_waiter(self, permits: Permits, job: Any) -> None:
        self._init_promise(asyncio.get_running_loop())
        self._prev = self._next = self._lane = None
        self._level = _queue.MEDIUM if job is None else _relations.level_as_seen(job)
        self.permits = permits
        self.job = job
        self.is_for_task = job is not _dispatcher.acting_job()  # a task waits on that job's behalf

    def cancel(self, msg: object = None) -> bool:
        self.permits.withdraw(self)  # now: its job may be starved, and must lend nothing meanwhile
        return Promise.cancel(self, msg)

    def follow_job(self) -> list[Any]:
        _queue.set_level(self, _relations.level_as_seen(self.job))
        return self.permits.holders_to_update(True)

    def job_has_ended(self) -> None:
        if self.is_for_task:
            self.job = None
            _queue.set_level(self, _queue.MEDIUM)
            _relations.update_all(self.permits.holders_to_update(True))
        else:  # it was left behind
            self.cancel()

    def behind(self) -> Any:
        return self._next


class Permits:
    """A permit passes straight to the next waiter, so a newcomer cannot slip in between."""

    __slots__ = ("_holders", "_lent_level", "_loop", "_minimum_share", "free", "waiting")

    def __init__(self, free: int) -> None:
        self.free = free
        self.waiting = JobQueue(_queue.LIMITED)
        # How many permits each job holds, oldest first. None stands for plain tasks and ended jobs.
        self._holders: OrderedDict[Any, int] = OrderedDict()
        self._lent_level = _queue.NO_LEVEL
        self._loop: Any = None  # of the waiters
        self._minimum_share = 0.0  # that of the scheduler whose job last had to wait

    def take_if_free(self, job: Any) -> bool:
        if not self.free:
            return False
        self.free -= 1
        self._add_holder(job)
        return True

    def join(self, job: Any) -> Waiter:
        waiter = Waiter.__new__(Waiter)
        waiter._init_waiter(self, job)
        if len(self.waiting) and waiter._loop is not self._loop:
            raise WrongThreadError("this lock has waiters on another event loop: give each loop its own")
        self._loop = waiter._loop
        self.waiting.push(waiter)
        if waiter.job is not None:
            self._minimum_share = waiter.job._owner.dispatcher.policy.minimum.share
            _relations.of(waiter.job).waiters[waiter] = None
        _relations.update_all(self.holders_to_update(False))
        return waiter

    def withdraw(self, waiter: Waiter) -> None:
        if self.waiting.discard(waiter):
            self._has_left(waiter)

    def give_up(self, waiter: Waiter) -> None:
        """Its wait has raised, perhaps after a permit had passed to it."""
        if waiter._state == _promise.RESOLVED:
            self.release(waiter.job)
        else:
            self.withdraw(waiter)

    def release(self, job: Any) -> None:
        """Anyone may release. If `job` holds no permit, one that no job holds goes, or else the oldest."""
        if self._holders:
            if job not in self._holders:
                job = None if None in self._holders else next(iter(self._holders))
            self._remove_holder(job)
        waiter = _queue.next_in_line(self.waiting, self._minimum_share)
        if waiter is None:
            self.free += 1
            return
        self._has_left(waiter)
        self._add_holder(waiter.job)
        waiter._resolve(None)

    def holders_to_update(self, may_have_lost_a_lender: bool) -> list[Any]:
        level = self.waiting.best_level()
        if level == self._lent_level and (
            not may_have_lost_a_lender or level >= _queue.LOW or _relations.is_backed(self.lenders(), level)
        ):
            return []
        self._lent_level = level
        jobs = []
        for job in self._holders:
            if job is not None and job._loop is self._loop:
                jobs.append(job)
        return jobs

    def lenders(self) -> Iterator[Any]:
        """The jobs of the highest waiters; None for a plain task."""
        return _jobs_in(self.waiting.best_lane())

    def forget_holder(self, job: Any) -> None:
        """It has ended, and someone else may release its permits."""
        self._holders[None] = self._holders.get(None, 0) + self._holders.pop(job)

    def _has_left(self, waiter: Waiter) -> None:
        if waiter.job is not None:
            del _relations.of(waiter.job).waiters[waiter]
        _relations.update_all(self.holders_to_update(True))

    def _add_holder(self, job: Any) -> None:
        holds = self._holders[job] = self._holders.get(job, 0) + 1
        if holds == 1 and job is not None:
            _relations.of(job).locks.append(self)
            if self._lent_level < job._level:
                _relations.update(job)

    def _remove_holder(self, job: Any) -> None:
        self._holders[job] -= 1
        if self._holders[job]:
            return
        del self._holders[job]
        if job is not None:
            _relations.of(job).locks.remove(self)
            if job._level != job._own_level:
                _relations.update(job)


def _jobs_in(lane: Any) -> Iterator[Any]:
    waiter = lane.head
    while waiter is not None:
        yield waiter.job
        waiter = waiter.behind()
    for waiter in lane.moved.values():
        yield waiter.job
