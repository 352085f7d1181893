"""Counter: waits for zero and nothing else.

counter = Counter()
for spec in specs:
    spawn(load(spec), counter=counter)
await counter.wait()
"""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from .. import _checks
from .._errors import ClosedError, WrongThreadError
from . import _dispatcher, _fast, _latch, _limit, _promise
from ._coroutine_like import CoroutineLike
from ._failure import Failure, group_of
from ._latch import Latch
from ._limit import SLOTS
from ._promise import Promise
from ._resting import current_loop

# A counter that is only read as a gauge would otherwise hold every failure, and its frames, for ever.
MOST_OLD_FAILURES = 100

_SLOTS = SLOTS  # bound here so that the compiled module keeps it in a C variable

_STOPPED = (
    "a close or a stop cancelled jobs on this counter before they had finished: "
    "wait for them before it begins, or give it a longer grace"
)


class Counter:
    """Counts unfinished work. It can be used again after it has reached zero."""

    __slots__ = (
        "__weakref__",
        "_delivered",
        "_failures",
        "_latch",
        "_lock",
        "_old",
        "_spawned",
        "_stopped",
        "_value",
    )

    def __init__(self) -> None:
        self._lock = _fast.new_lock()  # guards every field; see there for what a locked section may do
        self._value = 0
        self._spawned = 0  # the part of the value that jobs and pool calls will take off themselves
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
            self._increase(n, False)

    def done(self) -> None:
        """End one piece of work from `add()`; at zero, wake every waiter. Any thread; never suspends."""
        self._decrease(False, None)

    def wait(self) -> Coroutine[Any, Any, None]:
        """Await this to suspend until the value is zero. Any loop. Cancelling it cancels no job.

        Raises an ExceptionGroup of its jobs' failures; so does each later wait, until it is used again.
        If a close or a stop has cancelled any of them, it raises ClosedError: in that group, if there is one.
        Raises RuntimeError in a job that it counts.
        """
        wait = CounterWait.__new__(CounterWait)
        wait._counter = self
        wait._latch = None
        wait._promise = None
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

    def _increase(self, n: int, spawned: bool) -> None:
        stale = None
        _fast.acquire(self._lock)
        try:
            if self._delivered:
                stale = self._failures
                self._failures = None
                self._delivered = False
                self._old = 0
            if self._value == 0:
                self._stopped = False
            self._value += n
            if spawned:
                self._spawned += n
        finally:
            _fast.release(self._lock)
        del stale

    def _note_stop(self) -> None:
        """A close or a stop has cancelled a job, which is still counted."""
        _fast.acquire(self._lock)
        self._stopped = True
        _fast.release(self._lock)

    def _decrease(self, spawned: bool, failure: Failure | None) -> None:
        spare: dict[Failure, None] | None = None
        if failure is not None:
            spare = {}
            failure.counter = weakref.ref(self)
        latch = None
        failures = None
        stopped = False
        _fast.acquire(self._lock)
        try:
            if spawned:
                self._spawned -= 1
            elif self._value == self._spawned:
                raise ValueError(
                    f"Counter.done() has no add() to match (the value is {self._value}): call add() first. "
                    "A job spawned with counter= is taken off by itself."
                )
            self._value -= 1
            if failure is not None:
                if self._failures is None:
                    self._failures = spare
                self._failures[failure] = None  # type: ignore[index]
            if self._value == 0 and self._latch is not None:
                latch = self._latch
                self._latch = None
                failures = self._failures
                stopped = self._stopped
                self._delivered = failures is not None and latch.has_waiters()
        finally:
            _fast.release(self._lock)
        if latch is not None:
            latch.open((failures, stopped) if stopped or failures is not None else None)

    def _next_zero(self) -> Latch | None:
        if self._value == 0:
            return None
        latch = self._current_latch()
        if latch is not None:
            return latch
        spare = _latch.new_latch()
        _fast.acquire(self._lock)
        try:
            if self._latch is None and self._value != 0:
                self._latch = spare
            return self._latch
        finally:
            _fast.release(self._lock)

    def _current_latch(self) -> Latch | None:
        _fast.acquire(self._lock)
        latch = self._latch
        _fast.release(self._lock)
        return latch

    def _is_awaited(self) -> bool:
        latch = self._current_latch()
        return latch is not None and latch.has_waiters()

    def _keep_or_forget(self, failure: Failure) -> None:
        """`failure` has been read or logged, and nobody waits for this counter."""
        _fast.acquire(self._lock)
        try:
            if not self._delivered and self._failures is not None and failure in self._failures:
                self._old += 1
                if self._old > MOST_OLD_FAILURES:
                    del self._failures[failure]
        finally:
            _fast.release(self._lock)

    def _raise_failures(self, latch: Latch | None) -> None:
        if latch is not None:
            failures, stopped = latch.value or (None, False)
        else:
            _fast.acquire(self._lock)
            try:
                failures = self._failures if self._value == 0 else None
                stopped = self._stopped and self._value == 0
                self._delivered = failures is not None
            finally:
                _fast.release(self._lock)
        if failures is not None:
            forgotten = self._old - MOST_OLD_FAILURES
            more = f", and {forgotten} more that were read or logged earlier" if forgotten > 0 else ""
            closed = [Failure("", ClosedError(_STOPPED))] if stopped else []
            raise group_of(f"jobs on this counter failed{more}", [*failures, *closed])
        if stopped:
            raise ClosedError(_STOPPED)


class CounterWait(CoroutineLike):
    """The coroutine of `Counter.wait`, written out: as an `async def` it would weigh as much as the job."""

    __slots__ = ("_counter", "_latch", "_promise")

    if TYPE_CHECKING:
        _counter: Counter | None  # None once it has ended
        _latch: Latch | None  # these two are set while it is suspended
        _promise: Promise[None] | None

    def __next__(self) -> Promise[None]:
        promise = self._advance()
        if promise is None:
            raise StopIteration
        return promise

    def _advance(self) -> Promise[None] | None:
        counter = self._counter
        if counter is None:
            raise RuntimeError("this counter.wait() has already been awaited: call wait() again")
        latch = self._latch
        if latch is None:
            self._refuse_if_counted()
            latch = self._latch = counter._next_zero()
            if latch is not None:
                promise = self._promise = latch.join()
                if (slots := _fast.read_variable(_SLOTS)) is not None:
                    _limit.note_counter_wait(counter, slots)
                if promise._state == _promise.PENDING:
                    promise._blocking = True
                    return promise
        elif self._promise._state == _promise.CANCELLED:  # type: ignore[union-attr]
            self.throw(self._promise._make_cancelled_error())  # type: ignore[union-attr]
        elif not latch.is_open:
            raise RuntimeError("this counter.wait() is being awaited already: call wait() for each waiter")
        self._counter = None
        self._latch = None
        self._promise = None
        counter._raise_failures(latch)
        return None

    def _refuse_if_counted(self) -> None:
        running = _dispatcher.running()
        job = None if running is None else running.current
        # That job's step may be running an eager task, whose wait does not hold the job up.
        if job is not None and job._is_counted_in(self._counter) and job is _dispatcher.calling_job():
            self.close()
            raise RuntimeError(
                f"job {job.get_name()!r} waits on the counter that it is counted in, which cannot reach zero "
                "before the job ends: give the jobs that it waits for a Counter of their own"
            )

    def close(self) -> None:
        if self._latch is not None:
            self._latch.leave(self._promise)
        self._counter = None
        self._latch = None
        self._promise = None

    def _is_unawaited(self) -> bool:
        if not _fast.COMPILED and not hasattr(self, "_latch"):  # it was made with __new__ alone
            return False
        return self._counter is not None and self._latch is None

    def __del__(self) -> None:
        if self._is_unawaited():
            warnings.warn("coroutine 'Counter.wait' was never awaited", RuntimeWarning, stacklevel=1)

    def __repr__(self) -> str:
        return "Counter.wait"

    @property
    def cr_suspended(self) -> bool:
        return self._latch is not None


def count_in(counter: Counter) -> None:
    """Count a job or a pool call, which `count_out` will take off."""
    counter._increase(1, True)


def count_out(counter: Counter, failure: Failure | None) -> None:
    counter._decrease(True, failure)


def check_counter(counter: object) -> None:
    if not isinstance(counter, Counter):
        raise TypeError(f"counter must be a kerosene_async.Counter or None, not {_checks.describe(counter)}")
