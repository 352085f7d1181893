"""What jobs wait on together: asyncio's Lock, Semaphore and Queue, served by priority, and Counter."""

from __future__ import annotations

import asyncio
import threading
import warnings
import weakref
from asyncio import QueueEmpty, QueueFull, get_running_loop
from collections import OrderedDict, deque
from collections.abc import Coroutine, Iterator
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, TypeVar, final

from .. import _checks
from .._asyncio import current_loop
from .._errors import REACH_THE_LOOP, ClosedError, WrongThreadError
from ._current import SLOTS, acting_job, calling_job
from ._failure import Failure, group_of
from ._fast import new_lock, read_variable, running, thread_id
from ._job import Job
from ._limit import note_counter_wait
from ._loans import extras_of, is_backed, level_as_seen, update_level, update_levels
from ._promise import CANCELLED, PENDING, RESOLVED, CoroutineLike, Latch, Promise
from ._queue import LIMITED, LOW, MEDIUM, NO_LEVEL, JobQueue, move_to_level
from ._requests import note_queued
from ._run_loop import TO_BACK_OF_LEVEL, is_slice_used

if TYPE_CHECKING:
    from ._run_loop import Dispatcher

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


# A counter that is only read as a gauge would otherwise hold every failure, and its frames, for ever.
_MOST_OLD_FAILURES = 100

_COUNTED_JOBS_WERE_STOPPED = (
    "a close or a stop cancelled jobs on this counter before they had finished: "
    "wait for them before it begins, or give it a longer grace"
)


@final
class Counter:
    """Counts unfinished work, and waits for zero and nothing else. It can then be used again."""

    __weakref__: Any

    def __init__(self) -> None:
        self._lock = new_lock()  # guards every field
        self._value = 0
        self._added = 0  # the part of the value that `done` may take off
        self._latch: Latch | None = None  # opens at the next zero; made by the first waiter
        self._failures: dict[Failure, None] | None = None
        self._old = 0  # the failures of this use that found no waiter in their first second
        self._stopped = False  # a close or a stop has cancelled a job since the value last left zero
        self._delivered = False  # a waiter has had the failures, so the next use starts clean

    def __repr__(self) -> str:
        return f"<Counter value={self._value}>"

    @property
    def value(self) -> int:
        """How much work is unfinished. Any thread may read it."""
        return self._value

    def add(self, n: int = 1) -> None:
        """Count `n` more pieces of work, each to be ended by `done()`. Any thread; never suspends."""
        if type(n) is not int or not 0 <= n <= 0x7FFFFFFFFFFF:
            n = _checks.whole_number("the n of Counter.add(n)", n, 0, 0x7FFFFFFFFFFF)
        if n:
            self._increase(n, True)

    def done(self) -> None:
        """End one piece of work from `add()`; at zero, wake every waiter. Any thread; never suspends."""
        with self._lock:
            has_match = self._added > 0
            self._added -= has_match
        if not has_match:
            raise ValueError(
                f"Counter.done() has no add() to match (the value is {self._value}): call add() first. "
                "A job spawned with counter= is taken off by itself."
            )
        self._decrease()

    def wait(self) -> Coroutine[Any, Any, None]:
        """Await this to suspend until the value is zero. Any loop. Cancelling it cancels no job.

        Raises an ExceptionGroup of its jobs' failures; so does each later wait, until it is used again.
        If a close or a stop has cancelled any of them, it raises ClosedError: in that group, if there is one.
        Raises RuntimeError in a job that it counts.
        """
        wait = CounterWait.__new__(CounterWait)
        wait._counter = self
        return wait

    def wait_blocking(self, timeout: float | None = None) -> bool:
        """`wait()` for a thread that runs no event loop. Returns False if `timeout` seconds pass first."""
        if timeout is not None:
            timeout = min(_checks.number("timeout", timeout, zero=True, infinite=True), threading.TIMEOUT_MAX)
        latch = self._next_zero()
        if latch is not None:
            if timeout != 0 and current_loop() is not None:
                raise WrongThreadError(
                    "wait_blocking() would freeze this thread's event loop: use `await counter.wait()`"
                )
            if not latch.wait_blocking(timeout):
                return False
        self._raise_failures(latch)
        return True

    def _increase(self, n: int, is_by_hand: bool) -> None:
        with self._lock:
            stale = self._failures  # so that they are freed outside the lock
            if self._delivered:
                self._failures, self._delivered, self._old = None, False, 0
            if not self._value:
                self._stopped = False
            self._value += n
            if is_by_hand:
                self._added += n
        del stale

    def _note_bad_end(self, failure: Failure | None, was_stopped: bool) -> None:
        """For a job or a pool call that is still counted."""
        spare: dict[Failure, None] = {}
        if failure is not None:
            failure.counter = weakref.ref(self)
        with self._lock:
            self._stopped |= was_stopped
            if failure is not None:
                if self._failures is None:
                    self._failures = spare
                self._failures[failure] = None

    def _decrease(self) -> None:
        with self._lock:
            self._value -= 1
            if self._value or self._latch is None:
                return
            latch, failures, stopped = self._latch, self._failures, self._stopped
            self._latch = None
            # Not has_waiters(): to wait for the latch's lock would let go of this one.
            self._delivered = failures is not None and bool(latch._parked or latch._others)
        latch._open((failures, stopped) if stopped or failures is not None else None)

    def _next_zero(self) -> Latch | None:
        latch = self._current_latch()
        if latch is not None or not self._value:
            return latch
        spare = Latch()
        with self._lock:
            if self._latch is None and self._value:
                self._latch = spare
            return self._latch

    def _current_latch(self) -> Latch | None:
        with self._lock:
            return self._latch

    def _is_awaited(self) -> bool:
        latch = self._current_latch()
        return latch is not None and latch.has_waiters()

    def _keep_or_forget(self, failure: Failure) -> None:
        """`failure` has been read or logged, and nobody waits for this counter."""
        with self._lock:
            if not self._delivered and self._failures is not None and failure in self._failures:
                self._old += 1
                if self._old > _MOST_OLD_FAILURES:
                    del self._failures[failure]

    def _raise_failures(self, latch: Latch | None) -> None:
        if latch is None:
            with self._lock:
                failures = None if self._value else self._failures
                stopped = self._stopped and not self._value
                self._delivered = failures is not None
        elif latch.value is None:
            return
        else:
            failures, stopped = latch.value
        if failures is not None:
            forgotten = self._old - _MOST_OLD_FAILURES
            more = f", and {forgotten} more that were read or logged earlier" if forgotten > 0 else ""
            closed = [Failure("", ClosedError(_COUNTED_JOBS_WERE_STOPPED))] if stopped else []
            raise group_of(f"jobs on this counter failed{more}", [*failures, *closed])
        if stopped:
            raise ClosedError(_COUNTED_JOBS_WERE_STOPPED)


def check_counter(counter: object) -> None:
    if not isinstance(counter, Counter):
        raise TypeError(f"counter must be a kerosene_async.Counter or None, not {_checks.describe(counter)}")


@final
class CounterWait(CoroutineLike):
    """The coroutine of `Counter.wait`."""

    _counter: Counter | None = None  # None once it has ended
    _latch: Latch | None = None  # these two are set while it is suspended
    _promise: Promise[None] | None = None

    def __next__(self) -> Promise[None]:
        counter, latch, promise = self._counter, self._latch, self._promise
        if counter is None:
            raise RuntimeError("this counter.wait() has already been awaited: call wait() again")
        if latch is None or promise is None:
            self._refuse_if_counted()
            latch = self._latch = counter._next_zero()
            if latch is not None:
                promise = self._promise = latch.join()
                if (slots := read_variable(SLOTS)) is not None:
                    note_counter_wait(counter, slots)
                if promise._state == PENDING:
                    promise._blocking = True
                    return promise
        elif promise._state == CANCELLED:
            self.throw(promise._make_cancelled_error())
        elif not latch.is_open:
            raise RuntimeError("this counter.wait() is being awaited already: call wait() for each waiter")
        self._counter = self._latch = self._promise = None
        counter._raise_failures(latch)
        raise StopIteration

    def _refuse_if_counted(self) -> None:
        dispatcher: Dispatcher | None = running()
        job = None if dispatcher is None else dispatcher.current
        # That job's step may be running an eager task, whose wait does not hold the job up.
        if job is not None and job._counter is self._counter and job is calling_job():
            self.close()
            raise RuntimeError(
                f"job {job.get_name()!r} waits on the counter that it is counted in, which cannot reach zero "
                "before the job ends: give the jobs that it waits for a Counter of their own"
            )

    def close(self) -> None:
        if self._latch is not None:
            self._latch.leave(self._promise)
        self._counter = self._latch = self._promise = None

    def __del__(self) -> None:
        if self._counter is not None and self._latch is None:
            warnings.warn("coroutine 'Counter.wait' was never awaited", RuntimeWarning, stacklevel=1)

    def __repr__(self) -> str:
        return "Counter.wait"

    @property
    def cr_suspended(self) -> bool:
        return self._latch is not None
