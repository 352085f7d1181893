"""The one way to wait: a job parks on a Promise, with no trip through the event loop.

Counters, groups, scopes and loads wait on a Latch, which is a promise that any thread can open. Locks and
queues wait on one that stands in a line, and game time on one that stands on a timeline.
"""

from __future__ import annotations

import threading
from asyncio import AbstractEventLoop, CancelledError, Future, InvalidStateError, get_running_loop
from collections.abc import Callable, Generator
from contextvars import Context
from types import CoroutineType, GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, final

from .._asyncio import current_loop
from .._errors import log
from ._current import calling_job
from ._failure import Failure
from ._fast import COMPILED, Byte, Index, copy_context, hot_fields, new_lock, thread_id
from ._queue import FRAME, HIGH, LIMITED, NO_LEVEL, NOWHERE, PARKED, JobQueue, Lane

if TYPE_CHECKING:
    from ._job import Job
    from ._loans import Extras

T_co = TypeVar("T_co", covariant=True)

PENDING = 0
RESOLVED = 1  # `_value` is the result
FAILED = 2  # `_value` is a Failure
CANCELLED = 3  # `_value` is the message

_PARKING = JobQueue(PARKED)  # every crowd is a lane of this queue, only so that it knows its place


class Promise(Generic[T_co]):
    """Speaks asyncio's future protocol, so plain tasks can await it too. Use it on its loop's thread.

    Jobs, pool calls and places in a line are promises, and so a promise can also stand in a Lane.
    """

    __weakref__: Any
    _loop: Any
    _state: Byte
    _value: Any
    _callbacks: list[tuple[Callable[[Any], object], Context]] | None
    _blocking: bool = False
    _last_hold: tuple[Any] | None = None  # see `_settle`; it must come after `_value`

    _parked: Index  # how many jobs are parked on it
    _first: Job[Any] | None = None  # the oldest of them, so that a single waiter needs no list
    _crowd: Lane | None = None  # the others
    _had_high: bool = False  # unless this is set, none of them is HIGH
    _is_shared: bool = False  # a cancelled job leaves a shared promise, and cancels any other

    _place: Byte
    _level: Byte
    _lane: Lane | None
    _position: Index
    _age: int

    _own_level: Byte  # its level with nothing lent to it
    _chooser: Index = 0  # the `_serial` of the job that chose its priority
    _extras: Extras | None
    __slots__ = (*hot_fields(locals()), "__dict__")

    def __init__(self) -> None:
        self._init_promise(get_running_loop())

    @classmethod
    def __class_getitem__(cls, item: Any) -> Any:
        return GenericAlias(cls, item)

    def _init_promise(self, loop: Any) -> None:
        self._loop = loop
        if not COMPILED:  # compiled, every field begins as None or zero
            self._state = PENDING
            self._value = self._callbacks = self._lane = self._extras = None
            self._parked = 0
            self._place = NOWHERE
            self._own_level = FRAME  # so that it borrows from nobody; a job or a pool call sets its own

    def done(self) -> bool:
        """Whether it has a result or an exception, or was cancelled."""
        return self._state != PENDING

    def cancelled(self) -> bool:
        """Whether it ended by cancellation."""
        return self._state == CANCELLED

    def result(self) -> T_co:
        """Return the result or raise the exception. Raises InvalidStateError before it is done."""
        error = None if self._state == RESOLVED else self.exception()
        if error is not None:  # another thread may have resolved it meanwhile
            raise error
        return self._value  # type: ignore[no-any-return]

    def exception(self) -> BaseException | None:
        """Return the exception, or None. Raises CancelledError, or InvalidStateError if not done."""
        if self._state == RESOLVED:
            return None
        if self._state == FAILED:
            failure: Failure = self._value
            return failure.take()
        if self._state == CANCELLED:
            raise self._make_cancelled_error()
        raise InvalidStateError(f"{self!r} is not done: await it first")

    def cancel(self, msg: object = None) -> bool:
        """Cancel it, unless it is done. Return whether that happened."""
        if self._state != PENDING:
            return False
        self._withdraw()
        self._settle(CANCELLED, msg)
        return True

    def get_loop(self) -> AbstractEventLoop:
        """The event loop that it belongs to."""
        return self._loop  # type: ignore[no-any-return]

    def add_done_callback(self, fn: Callable[[Self], object], *, context: Context | None = None) -> None:
        """Have the loop call `fn(self)` once it is done."""
        own_context = copy_context() if context is None else context
        if self._state != PENDING:
            self._loop.call_soon(fn, self, context=own_context)
        elif self._callbacks is None:
            self._callbacks = [(fn, own_context)]
        else:
            self._callbacks.append((fn, own_context))
        self._callback_was_added(fn, context)

    def remove_done_callback(self, fn: Callable[[Self], object]) -> int:
        """Undo `add_done_callback`. Return how many callbacks were removed."""
        callbacks = self._callbacks or []
        before = len(callbacks)
        callbacks[:] = [entry for entry in callbacks if entry[0] != fn]
        if self._extras is not None:
            self._extras.forget_callback(self, fn)
        return before - len(callbacks)

    # An await keeps no state of its own, so the promise is its own iterator and allocates nothing.

    def __await__(self) -> Generator[Any, None, T_co]:
        self._blocking = False
        return self  # type: ignore[return-value]

    def __iter__(self) -> Self:
        self._blocking = False
        return self

    def __next__(self) -> Self:
        if self._state == PENDING:
            if self._blocking:
                raise RuntimeError(f"{self!r} cannot be iterated: await it")
            self._blocking = True
            return self
        if self._state != RESOLVED:
            self.result()
        if self._value is None:
            raise StopIteration
        raise StopIteration(self._value)

    def _resolve(self, value: object) -> None:
        if self._state == PENDING:
            self._settle(RESOLVED, value)

    def _reject(self, failure: Failure) -> None:
        if self._state == PENDING:
            self._settle(FAILED, failure)

    def _settle(self, state: int, value: object) -> None:
        self._value = value  # first: another thread that sees the state reads this, which then never changes
        self._state = state
        if value is not None and isinstance(value, Promise):
            # A chain of results would be freed by recursion in C. Python bounds that for tuples.
            self._last_hold = (value,)
        while self._parked:
            self._unpark_oldest()._wake()
        if self._callbacks is not None:
            self._schedule_callbacks(self._callbacks)

    def _schedule_callbacks(self, callbacks: list[Any]) -> None:
        try:
            if self._state == FAILED:
                self._value.expect_readers(callbacks)
            for fn, context in callbacks:
                try:
                    self._loop.call_soon(fn, self, context=context)
                except TypeError:  # a loop in debug mode checks it; the job's end must go on
                    log.exception("the done callback %r cannot be called", fn)
                except RuntimeError:
                    if not self._loop.is_closed():
                        raise
        finally:
            callbacks.clear()  # in place: without a GIL, another thread may be holding the list

    def _park(self, job: Job[Any]) -> None:
        if job._level < self._own_level or self._place == LIMITED:
            job._begin_wait(self, None)
        if job._level <= HIGH:
            self._had_high = True
        if not self._parked:
            assert job._place == NOWHERE, "a job is in one place at a time"
            self._first = job
            job._place = PARKED
        else:
            if self._crowd is None:
                self._crowd = Lane(_PARKING, NO_LEVEL)
            self._crowd.push(job)
        self._parked += 1

    def _unpark(self, job: Job[Any]) -> None:
        self._parked -= 1
        if job._lane is not None:
            job._lane.remove(job)
        else:
            self._first = None
            job._place = NOWHERE

    def _unpark_oldest(self) -> Job[Any]:
        job = self._first
        if job is None:
            self._parked -= 1
            return self._crowd.pop()  # type: ignore[union-attr, no-any-return]
        self._unpark(job)
        return job

    # For subclasses.

    def _callback_was_added(self, fn: Any, context: Any) -> None:
        pass

    def _withdraw(self) -> None:
        """Nothing waits for it any more: it is being cancelled, or its last job has been interrupted."""

    def _follow_waiter(self, job: Job[Any]) -> None:
        """The only job that is parked on it has changed its level."""

    def _set_level(self, level: int) -> None:
        """Run, or wait in line, at `level` from now on. Only `_loans` decides that."""

    def _leader(self) -> Job[Any] | None:
        """The job whose priority it follows."""
        return None

    def _followers(self, only_active: bool) -> list[Any]:
        return []

    # What asyncio and anyio expect of a future beyond its public methods.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # anyio keeps the result of a finished wait from a cancel scope only if isinstance() finds a Future.
        return Future

    @property
    def _asyncio_future_blocking(self) -> bool:
        return self._blocking

    @_asyncio_future_blocking.setter
    def _asyncio_future_blocking(self, value: bool) -> None:
        self._blocking = value

    _asyncio_awaited_by = _source_traceback = None

    @property
    def _cancel_message(self) -> object:
        return self._value if self._state == CANCELLED else None

    def _make_cancelled_error(self) -> CancelledError:
        return cancelled_error(self._cancel_message)


def parked_on(promise: Promise[Any]) -> list[Job[Any]]:
    """Oldest first."""
    crowd = [] if promise._crowd is None else [job for job in promise._crowd._members if job is not None]
    return crowd if promise._first is None else [promise._first, *crowd]


def failure_of(promise: Promise[Any]) -> Failure | None:
    """Its failure, if any, without marking that as seen."""
    return promise._value if promise._state == FAILED else None


def is_awaited(promise: Promise[Any]) -> bool:
    return promise._parked > 0 or bool(promise._callbacks)


def cancelled_error(message: object) -> CancelledError:
    return CancelledError() if message is None else CancelledError(message)


def resolve(promise: Promise[None]) -> None:
    if promise._state == PENDING:
        promise._withdraw()
    promise._resolve(None)


@final
class Latch(Promise[None]):
    """Opens once. Jobs, plain tasks and threads wait on it, and any thread opens it.

    The jobs of one loop park on the latch itself. Any other waiter gets a promise or an event of its own.
    A waiter is added only under `_lock` and while the latch is shut, and the opener takes all waiters under
    `_lock`, so each is woken exactly once.
    """

    is_open: bool = False
    value: Any = None
    _lock: Any
    _thread: int = 0  # of `_loop`, once a job has joined
    _others: dict[Any, int | None] | None = None  # a promise and its thread, or a threading.Event

    def __init__(self) -> None:
        self._init_promise(None)
        self._is_shared = True
        self._lock = new_lock()

    def open(self, value: object = None) -> None:
        self._open(value)

    def _open(self, value: object) -> None:
        with self._lock:
            if self.is_open:
                return
            self.value = value
            self.is_open = True
            others = self._others
            self._others = None
        if self._thread:
            _resolve_from_any_thread(self, self._thread)
        if others is not None:
            for waiter, thread in others.items():
                if thread is None:
                    waiter.set()
                else:
                    _resolve_from_any_thread(waiter, thread)

    def join(self) -> Promise[None]:
        """A promise to await at once. Pass it to `leave` if the wait raises."""
        job = calling_job()
        if job is not None:
            with self._lock:
                if not (self.is_open or self._thread):
                    self._loop = job._loop
                    self._thread = thread_id()
                if self._loop is job._loop and not self.is_open:
                    return self
        promise: Promise[None] = Promise.__new__(Promise)
        promise._init_promise(get_running_loop())
        if not self._add_other(promise, thread_id()):
            promise._resolve(None)
        return promise

    def _add_other(self, waiter: object, thread: int | None) -> bool:
        spare: dict[Any, int | None] = {}
        with self._lock:
            if self.is_open:
                return False
            if self._others is None:
                self._others = spare
            self._others[waiter] = thread
        return True

    def leave(self, waiter: object) -> None:
        with self._lock:
            if self._others is not None:
                self._others.pop(waiter, None)

    def has_waiters(self) -> bool:
        with self._lock:
            return self._parked > 0 or bool(self._others)

    def promises(self) -> list[Promise[None]]:
        """What the waiters of the running loop are parked on. Those of other loops are for their threads."""
        with self._lock:
            others = self._others
        every = [self, *(others or {}).copy()]
        return [each for each in every if isinstance(each, Promise) and each._loop is current_loop()]

    def jobs(self) -> list[Job[Any]]:
        """The jobs of the running loop that wait for it."""
        return [job for promise in self.promises() for job in parked_on(promise)]

    async def wait(self) -> Any:
        """Suspend until it is open, and return its value."""
        if not self.is_open:
            promise = self.join()
            try:
                await promise
            finally:
                self.leave(promise)
        return self.value

    def wait_blocking(self, timeout: float | None) -> bool:
        event = threading.Event()
        try:
            return not self._add_other(event, None) or event.wait(timeout) or self.is_open
        finally:
            self.leave(event)


def _resolve_from_any_thread(promise: Promise[None], thread: int) -> None:
    if thread == thread_id():
        promise._resolve(None)
        return
    try:  # noqa: SIM105
        promise._loop.call_soon_threadsafe(resolve, promise)
    except RuntimeError:
        pass  # its loop has closed, so nothing waits there


class CoroutineLike:
    """Passes for a native coroutine, for a wait whose `async def` would cost as much as the job that waits.

    A subclass adds `__next__`, `close` and `cr_suspended`.
    """

    def __await__(self) -> Any:
        return self

    def __iter__(self) -> Any:
        return self

    def send(self, value: None) -> Any:
        return next(self)  # type: ignore[call-overload]

    def throw(self, error: Any, value: Any = None, traceback: Any = None) -> Any:
        self.close()  # type: ignore[attr-defined]
        try:
            raise value if isinstance(value, BaseException) else error
        finally:
            error = value = None

    # For inspect.iscoroutine() and getcoroutinestate(), which anyio asks of the tasks that it runs.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return CoroutineType

    cr_running = False
    cr_await = None

    @property
    def cr_frame(self) -> Any:
        return None

    @property
    def cr_state(self) -> str:
        """From Python 3.15, getcoroutinestate() reads this in place of the others."""
        if self.cr_suspended:  # type: ignore[attr-defined]
            return "CORO_SUSPENDED"
        return "CORO_CLOSED" if self.cr_frame is None else "CORO_CREATED"
