"""A light future on which jobs park directly, with no trip through the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from contextvars import Context
from types import GenericAlias
from typing import Any, Self, TypeVar, cast

from .._errors import log
from . import _fast, _queue
from ._failure import Failure
from ._generic import Generic
from ._queue import Node

T_co = TypeVar("T_co", covariant=True)

PENDING = 0
RESOLVED = 1  # `_value` is the result
FAILED = 2  # `_value` is a Failure
CANCELLED = 3  # `_value` is the message


class Promise(Node, Generic[T_co]):
    """Speaks asyncio's future protocol, so plain tasks can await it too. Use it on its loop's thread."""

    __slots__ = (
        "__weakref__",
        "_blocking",
        "_callbacks",
        "_had_high",
        "_last_hold",
        "_loop",
        "_parked",
        "_shared",
        "_state",
        "_value",
    )

    def __init__(self) -> None:
        self._init_promise(asyncio.get_running_loop())

    @classmethod
    def __class_getitem__(cls, item: Any) -> Any:
        return GenericAlias(cls, item)

    def _init_promise(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        if _fast.COMPILED:
            return
        self._own_level = _queue.FRAME  # so that it borrows from nobody; a job or a pool call sets its own
        self._place = _queue.NOWHERE
        self._relations = None
        self._state = PENDING
        self._value: Any = None
        self._parked: Any = None  # the oldest in a ring of parked jobs
        self._callbacks: list[tuple[Callable[[Any], object], Context]] | None = None
        self._had_high = False  # unless this is set, no job in that ring is HIGH
        self._blocking = False
        self._shared = False  # a cancelled job leaves a shared promise, and cancels any other

    def done(self) -> bool:
        """Whether it has a result or an exception, or was cancelled."""
        return self._state != PENDING

    def cancelled(self) -> bool:
        """Whether it ended by cancellation."""
        return self._state == CANCELLED

    def result(self) -> T_co:
        """Return the result or raise the exception. Raises InvalidStateError before it is done."""
        return self._result()  # type: ignore[no-any-return]

    def _result(self) -> Any:
        error = None if self._state == RESOLVED else self.exception()
        if error is not None:  # another thread may have resolved it meanwhile
            raise error
        return self._value

    def exception(self) -> BaseException | None:
        """Return the exception, or None. Raises CancelledError, or InvalidStateError if not done."""
        if self._state == RESOLVED:
            return None
        if self._state == FAILED:
            failure: Failure = self._value
            return failure.take()
        if self._state == CANCELLED:
            raise self._make_cancelled_error()
        raise asyncio.InvalidStateError(f"{self!r} is not done: await it first")

    def cancel(self, msg: object = None) -> bool:
        """Cancel it, unless it is done. Return whether that happened."""
        if self._state != PENDING:
            return False
        self._settle(CANCELLED, msg)
        return True

    def get_loop(self) -> asyncio.AbstractEventLoop:
        """The event loop that it belongs to."""
        return self._loop

    def add_done_callback(self, fn: Callable[[Self], object], *, context: Context | None = None) -> None:
        """Have the loop call `fn(self)` once it is done."""
        self._add_callback(fn, context)

    def _add_callback(self, fn: Callable[[Any], object], context: Context | None) -> None:
        if context is None:
            context = _fast.copy_context()
        if self._state != PENDING:
            self._loop.call_soon(fn, self, context=context)
        elif self._callbacks is None:
            self._callbacks = [(fn, context)]
        else:
            self._callbacks.append((fn, context))

    def remove_done_callback(self, fn: Callable[[Self], object]) -> int:
        """Undo `add_done_callback`. Return how many callbacks were removed."""
        callbacks = self._callbacks or []
        before = len(callbacks)
        callbacks[:] = [entry for entry in callbacks if entry[0] != fn]
        if self._relations is not None:
            self._relations.forget_callback(self, fn)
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
        while self._parked is not None:
            node = self._parked
            self._unpark(node)
            node._wake()
        if self._callbacks is not None:
            self._schedule_callbacks()

    def _schedule_callbacks(self) -> None:
        callbacks: Any = self._callbacks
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

    def _park(self, node: Node) -> None:
        assert node._place == _queue.NOWHERE, "a node is in one place at a time"
        if node._level < self._own_level or self._place == _queue.LIMITED:
            node._begin_wait(self, None)
        node._place = _queue.PARKED
        if node._level <= _queue.HIGH:
            self._had_high = True
        oldest = self._parked
        if oldest is None:
            self._parked = node._prev = node._next = node
        else:
            node._prev = oldest._prev
            node._next = oldest
            oldest._prev._next = node
            oldest._prev = node

    def _parked_jobs(self) -> list[Any]:
        found: list[Any] = []
        node = self._parked
        while node is not None and not (found and node is self._parked):
            found.append(node)
            node = node._next
        return found

    def _follow_waiter(self) -> None:
        """The only job that is parked here has changed its level."""

    def _unpark(self, node: Node) -> None:
        if node._next is node:
            self._parked = None
        else:
            node._prev._next = node._next
            node._next._prev = node._prev
            if self._parked is node:
                self._parked = node._next
        node._prev = node._next = None
        node._place = _queue.NOWHERE

    # What asyncio and anyio expect of a future beyond its public methods.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # anyio keeps the result of a finished wait from a cancel scope only if isinstance() finds a Future.
        return asyncio.Future

    @property
    def _asyncio_future_blocking(self) -> bool:
        return bool(self._blocking)

    @_asyncio_future_blocking.setter
    def _asyncio_future_blocking(self, value: bool) -> None:
        self._blocking = value

    @property
    def _asyncio_awaited_by(self) -> None:
        return None

    @property
    def _source_traceback(self) -> None:
        return None

    @property
    def _cancel_message(self) -> object:
        return self._value if self._state == CANCELLED else None

    def _make_cancelled_error(self) -> asyncio.CancelledError:
        return cancelled_error(self._cancel_message)


def failure_of(promise: Promise[Any]) -> Failure | None:
    """Its failure, if any, without marking that as seen."""
    return cast(Failure, promise._value) if promise._state == FAILED else None


def is_awaited(promise: Promise[Any]) -> bool:
    return promise._parked is not None or bool(promise._callbacks)


def cancelled_error(message: object) -> asyncio.CancelledError:
    return asyncio.CancelledError() if message is None else asyncio.CancelledError(message)


def set_job_level(job: Node, level: int) -> None:
    """`_queue.set_level`, for a node that may be parked."""
    _queue.set_level(job, level)
    if job._place == _queue.PARKED and level <= _queue.HIGH:
        promise = job._fut_waiter  # type: ignore[attr-defined]
        promise._had_high = True
