"""Counter, which waits only for zero, and hands its jobs' failures to whoever waits."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, final

from .. import _checks
from .._asyncio import current_loop
from .._errors import WrongThreadError, halt_error
from ._current import SLOTS, calling_job
from ._failure import Failure, group_of
from ._fast import new_lock, read_variable, running
from ._limit import note_counter_wait
from ._promise import CANCELLED, PENDING, CoroutineLike, Latch, Promise

if TYPE_CHECKING:
    from ._run_loop import Dispatcher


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
            closed = [Failure("", halt_error(_COUNTED_JOBS_WERE_STOPPED))] if stopped else []
            raise group_of(f"jobs on this counter failed{more}", [*failures, *closed])
        if stopped:
            raise halt_error(_COUNTED_JOBS_WERE_STOPPED)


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
