"""asyncio's Lock, Semaphore and Queue, served by priority."""

from __future__ import annotations

import asyncio
from asyncio import QueueEmpty, QueueFull, get_running_loop
from collections import OrderedDict, deque
from collections.abc import Coroutine, Iterator
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, TypeVar, final

from .. import _checks
from .._errors import REACH_THE_LOOP, ClosedError, WrongThreadError
from ._counter import Counter
from ._current import acting_job
from ._fast import thread_id
from ._job import Job
from ._loans import extras_of, is_backed, level_as_seen, update_level, update_levels
from ._promise import PENDING, RESOLVED, Promise
from ._queue import LIMITED, LOW, MEDIUM, NO_LEVEL, JobQueue, move_to_level
from ._requests import note_queued
from ._run_loop import TO_BACK_OF_LEVEL, is_slice_used

if TYPE_CHECKING:
    pass

T = TypeVar("T")


class Line:
    """Waiters by priority, then by age. A plain task waits as MEDIUM. Its waiters share one loop."""

    _only: Waiter | None = None  # a single waiter needs no queue
    _waiting: JobQueue | None = None
    _length: int = 0
    _loop: Any = None
    _thread: int = 0

    def _join(self, job: Job[Any] | None) -> Waiter:
        loop = get_running_loop() if job is None else job._loop
        if self._length and loop is not self._loop:
            raise WrongThreadError("this lock or queue has waiters on another event loop: give each its own")
        self._loop, self._thread = loop, thread_id()
        waiter = Waiter.__new__(Waiter)
        waiter._init_promise(loop)
        waiter._line, waiter._job = self, job
        waiter._level = MEDIUM if job is None else level_as_seen(job)
        self._queue_only_waiter()
        self._only = waiter
        self._length += 1
        if self._length > 1:
            self._queue_only_waiter()
        return waiter

    def _queue_only_waiter(self) -> None:
        if self._only is not None:
            if self._waiting is None:
                self._waiting = JobQueue(LIMITED)
            if self._only._job is not None:
                self._waiting.minimum_share = self._only._job._owner.dispatcher.policy.minimum_share
            self._waiting.push(self._only)
            self._only = None

    def _wake_next(self) -> bool:
        """Return whether anyone was waiting."""
        if not self._length:
            return False
        waiter: Waiter = self._waiting.take_next() if self._only is None else self._only  # type: ignore[union-attr]
        self._only = None
        self._length -= 1
        self._has_left(waiter, True)
        waiter._resolve(None)
        return True

    def _has_left(self, waiter: Waiter, is_served: bool) -> None:
        pass

    def _holders_to_update(self, may_have_lost_a_lender: bool) -> list[Any]:
        return []


@final
class Waiter(Promise[None]):
    """A place in a Line. It is resolved when its turn has come."""

    _line: Line
    _job: Job[Any] | None
    _is_for_task: bool = False  # a task waits on that job's behalf

    def is_queued(self) -> bool:
        return self._lane is not None

    def _withdraw(self) -> None:
        """At once: its job may be starved, and must lend nothing meanwhile."""
        if self._lane is not None:
            self._lane.remove(self)
        elif self._line._only is self:
            self._line._only = None
        else:
            return
        self._line._length -= 1
        self._line._has_left(self, False)

    def _follow_waiter(self, job: Job[Any]) -> None:
        if job is self._job:
            move_to_level(self, level_as_seen(job))

    def _follow_job(self) -> list[Any]:
        """Return the holders that the change of its job's level may reach."""
        move_to_level(self, MEDIUM if self._job is None else level_as_seen(self._job))
        return self._line._holders_to_update(True)

    def _job_has_ended(self) -> None:
        if self._is_for_task:
            self._job = None
            update_levels(self._follow_job())
        else:  # it was left behind
            self.cancel()


class Permits(Line):
    """A permit passes straight to the next waiter, so a newcomer cannot slip in between.

    A holder borrows the level of the highest waiter. To know that, it must have the lock in its `locks`,
    which a sole holder is spared until someone else comes.
    """

    __weakref__: Any
    _has_sole_holder: bool = False
    _sole_holder: Job[Any] | None = None
    # How many permits each job holds, oldest first. None stands for plain tasks and ended jobs.
    _holders: Any = None

    def __init__(self, free: int) -> None:
        self._free: int = free
        self._lent_level: int = NO_LEVEL

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {self._free} free, {self._length} waiting>"

    def locked(self) -> bool:
        """Whether `acquire()` would have to wait."""
        return not self._free

    def acquire(self) -> Coroutine[Any, Any, bool]:
        """Await this to take it, and get True. It suspends only if it must; cancelled, it takes nothing."""
        return self._acquire(acting_job())

    def release(self) -> None:
        """Pass a permit to the next waiter, or leave it free. Never suspends."""
        self._release(None if self._has_sole_holder else acting_job())

    async def __aenter__(self) -> None:
        if self._free and (type(self) is Lock or type(self) is Semaphore):
            self._take(acting_job())
        else:
            await self.acquire()

    async def __aexit__(self, kind: object, error: object, trace: object) -> None:
        self.release()

    async def _acquire(self, caller: Job[Any] | None) -> bool:
        job = acting = acting_job()
        # A task that is given this coroutine, as by wait_for() in Python 3.11, takes it for the caller.
        if (job is None or job._is_task) and caller is not None and caller._state == PENDING:
            job = caller
        if self._free:
            self._take(job)
            return True
        waiter = self._join(job)
        self._queue_only_waiter()  # its level is read from the queue
        note_queued(waiter, False, False)
        waiter._is_for_task = job is not acting
        if job is not None:
            extras_of(job).waiters[waiter] = None
        self._list_sole_holder()
        update_levels(self._holders_to_update(False))
        try:
            await waiter
        except BaseException:
            if waiter._state == RESOLVED:  # a permit had passed to it
                self._release(waiter._job)
            else:
                waiter._withdraw()
            raise
        return True

    def _take(self, job: Job[Any] | None) -> None:
        self._free -= 1
        if self._has_sole_holder or self._holders:
            self._list_sole_holder()
            self._add_holder(job)
        else:
            self._has_sole_holder, self._sole_holder = True, job

    def _release(self, job: Job[Any] | None) -> None:
        """Anyone may release. If `job` holds no permit, one that no job holds goes, or else the oldest."""
        if self._has_sole_holder:
            self._has_sole_holder, self._sole_holder = False, None
        elif self._holders:
            if job not in self._holders:
                job = None if None in self._holders else next(iter(self._holders))
            self._remove_holder(job)
        if not self._wake_next():
            self._free += 1

    def _has_left(self, waiter: Waiter, is_served: bool) -> None:
        if waiter._job is not None:
            del extras_of(waiter._job).waiters[waiter]
        update_levels(self._holders_to_update(True))
        if is_served:
            self._add_holder(waiter._job)

    def _holders_to_update(self, may_have_lost_a_lender: bool) -> list[Any]:
        level = NO_LEVEL if self._waiting is None else self._waiting.best_level()
        if level == self._lent_level and (
            not may_have_lost_a_lender or level >= LOW or is_backed(self._lenders(), level)
        ):
            return []
        self._lent_level = level
        return [job for job in self._holders or () if job is not None and job._loop is self._loop]

    def _lenders(self) -> Iterator[Any]:
        """The jobs of the highest waiters; None for a plain task."""
        for waiter in () if self._waiting is None else self._waiting.best_lane().newest_first():
            yield waiter._job

    def _list_sole_holder(self) -> None:
        if self._has_sole_holder:
            job, self._sole_holder, self._has_sole_holder = self._sole_holder, None, False
            self._add_holder(job if job is not None and job._state == PENDING else None)

    def _add_holder(self, job: Job[Any] | None) -> None:
        if self._holders is None:
            self._holders = OrderedDict()
        holds = self._holders[job] = self._holders.get(job, 0) + 1
        if holds == 1 and job is not None:
            extras_of(job).locks.append(self)
            if self._lent_level < job._level:
                update_level(job)

    def _remove_holder(self, job: Job[Any] | None) -> None:
        self._holders[job] -= 1
        if not self._holders[job]:
            del self._holders[job]
            if job is not None:
                extras_of(job).locks.remove(self)
                if job._level != job._own_level:
                    update_level(job)

    def _forget_holder(self, job: object) -> None:
        """It has ended, and someone else may release its permits."""
        self._holders[None] = self._holders.get(None, 0) + self._holders.pop(job)


class Lock(Permits):
    """`asyncio.Lock`, by priority. The holder runs at that of its highest waiter, until it lets go.

    A plain task can use it too, and waits as MEDIUM. With a `minimum_share`, lower waiters get that part of
    the turns. Use it on one loop's thread.
    """

    def __init__(self) -> None:
        self._free, self._lent_level = 1, NO_LEVEL

    def release(self) -> None:
        """Pass it to the next waiter, or leave it free. Raises RuntimeError if it is not locked."""
        if self._free:
            raise RuntimeError("this Lock is not acquired: release it once for each acquire()")
        self._release(None)


class Semaphore(Permits):
    """`asyncio.Semaphore`, by priority. Every holder runs at that of the highest waiter, until it lets go.

    A plain task can use it too, and waits as MEDIUM. With a `minimum_share`, lower waiters get that part of
    the turns. Use it on one loop's thread.
    """

    def __init__(self, value: int = 1) -> None:
        Permits.__init__(self, min(_checks.whole_number("the value of a Semaphore", value, 0), 1 << 62))


_QueueShutDown: type[Exception] = getattr(asyncio, "QueueShutDown", ClosedError)


class Queue(Generic[T]):
    """`asyncio.Queue`, for jobs: it wakes the waiter of the highest priority first, with no loop turn.

    `get` and `put` also give way when the caller's time slice is used up, so a loop on them cannot hold a
    frame. A `maxsize` of 0 or less is no limit. Plain tasks can use it too. Use it on one loop's thread.
    """

    __weakref__: Any

    def __init__(self, maxsize: int = 0) -> None:
        if hasattr(self, "_put") or hasattr(self, "_get"):
            raise TypeError("a ka.Queue has no _put() or _get() to override: subclass asyncio.Queue instead")
        is_unlimited = isinstance(maxsize, (int, float)) and not 0 < maxsize < 1 << 62
        self._maxsize: int = 0 if is_unlimited else _checks.whole_number("maxsize", maxsize, 0)
        items: deque[T] = deque()
        self._append = items.append
        self._popleft = items.popleft
        self._size = 0  # not counting the items that are in `_reserved`
        self._reserved = 0  # items for getters that are giving way, and room for putters that are
        self._getters = Line()
        self._putters = Line()
        self._unfinished = Counter()
        self._is_shut_down = False

    @classmethod
    def __class_getitem__(cls, item: Any) -> Any:
        return GenericAlias(cls, item)

    def __repr__(self) -> str:
        waiting = f"{self._getters._length} waiting to get, {self._putters._length} to put"
        return f"<{type(self).__name__} of {self._size} items, maxsize {self._maxsize}, {waiting}>"

    @property
    def maxsize(self) -> int:
        return self._maxsize

    def qsize(self) -> int:
        """How many items it holds."""
        return self._size

    def empty(self) -> bool:
        """Whether `get()` would have to wait."""
        return not self._size

    def full(self) -> bool:
        """Whether `put()` would have to wait."""
        return 0 < self._maxsize <= self._size + self._reserved

    async def put(self, item: T) -> None:
        """Add an item, first waiting for room if the queue is full. Cancelled, it adds nothing."""
        if is_slice_used() and not self.full():
            await self._give_way(self._putters, 0)
        while self.full() and not self._is_shut_down:
            waiter = self._putters._join(acting_job())
            try:
                await waiter
            except BaseException:
                _give_up(waiter)
                raise
        self.put_nowait(item)

    def put_nowait(self, item: T) -> None:
        """Add an item, or raise asyncio.QueueFull."""
        if self._is_shut_down:
            raise _QueueShutDown("this queue has been shut down, and takes no more items")
        if self.full():
            raise QueueFull(f"this queue holds {self._maxsize} items: await put(), or raise maxsize")
        _check_line_thread(self._getters)
        self._append(item)
        self._size += 1
        self._unfinished._increase(1, True)
        self._getters._wake_next()

    async def get(self) -> T:
        """Take the oldest item, first waiting for one if the queue is empty. Cancelled, it takes nothing."""
        if self._size and is_slice_used():
            await self._give_way(self._getters, 1)
        while not (self._size or self._is_shut_down):
            waiter = self._getters._join(acting_job())
            try:
                await waiter
            except BaseException:
                _give_up(waiter)
                raise
        return self.get_nowait()

    def get_nowait(self) -> T:
        """Take the oldest item, or raise asyncio.QueueEmpty."""
        if not self._size:
            if self._is_shut_down:
                raise _QueueShutDown("this queue has been shut down, and has no more items")
            raise QueueEmpty("this queue is empty: await get() to wait for an item")
        _check_line_thread(self._putters)
        item = self._popleft()
        self._size -= 1
        self._putters._wake_next()
        return item

    async def _give_way(self, line: Line, items: int) -> None:
        """Keep the caller's item or room meanwhile: it may have checked `empty()` or `full()` just before."""
        self._size -= items
        self._reserved += 1
        try:
            await TO_BACK_OF_LEVEL
        except BaseException:
            line._wake_next()
            raise
        finally:
            self._size += items
            self._reserved -= 1

    def task_done(self) -> None:
        """Count one item as dealt with, for `join`. Raises ValueError if none is unfinished."""
        if not self._unfinished._value:
            raise ValueError("task_done() was called too many times: call it once for each item")
        self._unfinished.done()

    async def join(self) -> None:
        """Suspend until `task_done` has been called for every item that was put. It can be cancelled."""
        await self._unfinished.wait()

    def shutdown(self, immediate: bool = False) -> None:
        """Have `put` raise, and `get` too once the queue is empty. `immediate` drops what it holds.

        They raise asyncio.QueueShutDown, or ClosedError before Python 3.13, which lacks that.
        """
        _check_line_thread(self._getters)
        _check_line_thread(self._putters)
        self._is_shut_down = True
        while immediate and self._size:
            self.get_nowait()
            if self._unfinished._value:
                self._unfinished.done()
        while self._getters._wake_next() or self._putters._wake_next():
            pass


def _give_up(waiter: Waiter) -> None:
    """Its wait has raised. If its turn had come by then, that passes to the next."""
    if waiter._state == RESOLVED:
        waiter._line._wake_next()
    else:
        waiter._withdraw()


def _check_line_thread(line: Line) -> None:
    if line._length and line._thread != thread_id():
        raise WrongThreadError(f"this Queue has waiters on another thread: {REACH_THE_LOOP}")
