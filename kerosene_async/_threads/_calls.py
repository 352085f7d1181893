"""A pool call, the queue that a pool's workers share, and the function that a map gives them."""

from __future__ import annotations

import queue
from collections.abc import Callable
from contextvars import Context
from typing import Any

from .. import _checks
from .._jobs import _fast, _queue, _relations
from .._jobs._counter import Counter
from .._jobs._failure import Failure
from .._jobs._job import Job, is_service
from .._jobs._promise import Promise
from .._jobs._queue import JobQueue
from .._jobs._yield import should_yield
from ._gate import gate_to_wait_at
from ._reply import fit_for_await

_GLANCE = 0.0001


class Call(Promise):  # type: ignore[type-arg]  # Cython needs a bare base
    """The future of one call. Whoever takes it out of the queue runs it or drops it, so that happens once."""

    def _init_call(self, core: Any, loop: Any, level: int, fn: Any, args: Any) -> None:
        self._init_promise(loop)
        self._level = self._own_level = level
        self._prev = self._next = self._lane = self._led = None
        self._chooser = 0
        self._follows = False
        self.core = core
        # These three are None once it has ended, so that a future which is kept does not keep them.
        self.fn = fn
        self.args = args
        self.context: Any = _fast.copy_context()
        self.tag = 0
        self.owner: Any = None  # of the code that made it, whose module's `stop` must come after it
        self.is_overdue = False  # a stop has given up waiting for it
        self.counter: Counter | None = None
        self.on_end: Callable[[], object] | None = None
        self.job: Job[None] | None = None  # runs it, where there are no threads
        self.outcome: Any = None  # these two are written by the worker, then read by the loop
        self.failed = False
        self.follows_waiter = False  # it was given no priority
        self.seconds = 0.0  # how long a batch took, with the trip to another process

    def __repr__(self) -> str:
        state = "done" if self.done() else "pending"
        # Only on the thread that clears `fn`.
        if not self.done() and self.core.dispatcher.thread == _fast.thread_id():
            state = f"{_checks.describe(self.fn)} pending"
        return f"<call on pool {self.core.name!r}: {state}>"

    def cancel(self, msg: object = None) -> bool:
        """A queued call never starts. A running one cannot be stopped: its result is dropped."""
        if self.done():
            return False
        self.core.dispatcher.check_thread("cancel a pool call")
        Promise.cancel(self, msg)
        self.core.withdraw(self)
        return True

    def is_queued(self) -> bool:
        return self._place == _queue.READY

    def holds_a_grace(self) -> bool:
        """Not if it is a service's. The job of a map or a load stands for its calls."""
        jobs = self._parked_jobs()
        return self.on_end is None and not (jobs and all(map(is_service, jobs)))

    def add_done_callback(self, fn: Callable[[Any], object], *, context: Context | None = None) -> None:
        """Have the loop call `fn(self)` once it is done."""
        self._add_callback(fn, context)
        _relations.note_callback(self, fn)

    def _succeed(self, result: object) -> None:
        self._resolve(result)

    def _fail(self, failure: Failure) -> None:
        self._reject(failure)

    def _follow_waiter(self) -> None:
        if self.follows_waiter:  # down as well as up, which a loan would not do
            _relations.set_own_level(self, _relations.level_as_seen(self._parked))

    def _set_level(self, level: int) -> None:
        """Move it to the back of another level, unless it has started."""
        if level == self._level:
            return
        is_queued = self.core.queue.remove(self)
        self._level = level
        if is_queued:
            self.core.requeue(self)


def outcome_of(context: Context, fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[bool, Any]:
    """Whether the call failed, and its exception or result. The traceback does not lead to the Call."""
    try:
        return False, context.run(fn, *args)
    except BaseException as error:
        return True, fit_for_await(error, fn)


class CallQueue:
    """Highest priority first, then oldest, with a minimum share for each level. For any number of threads."""

    __slots__ = ("_calls", "_idle", "_lock", "_wake_ups", "closed", "frames", "minimum_share", "size")

    def __init__(self) -> None:
        self._lock = _fast.new_lock()  # guards every field; see there for what a locked section may do
        self._calls = JobQueue(_queue.READY)
        self._idle = 0  # workers that are asleep, and that no wake-up has been sent to
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.frames: list[Any] = []  # those under way, if its workers give way; set before they start
        self.minimum_share = 0.0  # of the turns; also set before they start
        self.closed = False
        self.size = 0

    def put(self, call: Call) -> bool:
        """Return whether an idle worker was woken for it."""
        _fast.acquire(self._lock)
        try:
            self._calls.push(call)
            self.size += 1
            if not self._idle:
                return False
            self._idle -= 1
        finally:
            _fast.release(self._lock)
        self._wake_ups.put(None)
        return True

    def take(self) -> Call | None:
        """Block until there is a call. None once closed, or if it is below HIGH and there are `frames`."""
        while True:
            _fast.acquire(self._lock)
            try:
                if self.size and self.frames:  # a level that is owed a turn gets it after the frame
                    return self._pop(0.0) if self._calls.best_level() <= _queue.HIGH else None
                if self.size:
                    return self._pop(self.minimum_share)
                if self.closed:
                    return None
                self._idle += 1
            finally:
                _fast.release(self._lock)
            self._wake_ups.get()

    def take_if_any(self) -> Call | None:
        _fast.acquire(self._lock)
        try:
            return self._pop(self.minimum_share) if self.size else None
        finally:
            _fast.release(self._lock)

    def has_high(self) -> bool:
        _fast.acquire(self._lock)
        try:
            return self._calls.best_level() <= _queue.HIGH
        finally:
            _fast.release(self._lock)

    def remove(self, call: Call) -> bool:
        """Return False if a worker has it already."""
        _fast.acquire(self._lock)
        try:
            if not self._calls.discard(call):
                return False
            self.size -= 1
            return True
        finally:
            _fast.release(self._lock)

    def close(self) -> list[Call]:
        """Have each worker end after its call, and return the calls that never started."""
        calls = []
        _fast.acquire(self._lock)
        try:
            self.closed = True
            while self.size:
                calls.append(self._pop(0.0))
            idle = self._idle
            self._idle = 0
        finally:
            _fast.release(self._lock)
        for _ in range(idle):
            self._wake_ups.put(None)
        return calls

    def _pop(self, minimum_share: float) -> Call:
        self.size -= 1
        return _queue.next_in_line(self._calls, minimum_share)  # type: ignore[no-any-return]


class Batch:
    """Calls `fn` on the items of a list until its time is up. Returns the results so far, and its seconds.

    So a batch that was sized for cheap items cannot keep its worker for long when they turn out dear.
    With `seconds` of 0 it runs in a job, whose time slice is its time.
    Each item gets its own copy of the context, so that what one sets does not reach the next.
    """

    def __init__(self, name: str, fn: Callable[[Any], Any], seconds: float, gives_way: bool) -> None:
        self.__qualname__ = name  # for logs and traces
        self.fn = fn
        self.seconds = seconds
        self.gives_way = gives_way  # it ends early when a frame needs the GIL
        self.stopped = False  # its map has failed or ended; a copy in another process never hears of that

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.__qualname__, self.fn, self.seconds, self.gives_way)

    def __call__(self, items: list[Any]) -> tuple[list[Any], float]:
        if self.stopped:
            return [], 0.0
        began = _fast.now()
        try:
            results = self._for_a_time(items, began) if self.seconds else self._for_a_slice(items)
        except BaseException:
            self.stopped = True
            raise
        return results, _fast.now() - began

    def _for_a_time(self, items: list[Any], now: float) -> list[Any]:
        fn = self.fn
        results = []
        ends_at = now + self.seconds
        glance_at = now + _GLANCE
        quiet_from = quiet_until = 0.0  # the cycles in which the clock need not be read
        for item in items:
            results.append(_fast.copy_context().run(fn, item))
            if self.stopped:
                break
            if _fast.HAS_CYCLES:
                cycles = _fast.cycles()
                if quiet_from <= cycles < quiet_until:
                    continue
                quiet_from = cycles
                quiet_until = cycles + _GLANCE * _fast.CYCLES_PER_SECOND
            now = _fast.now()
            if now >= glance_at:
                # Always ask the gate: only in interpreted code can this loop lose the GIL if `fn` is in C.
                if now >= ends_at or (gate_to_wait_at() is not None and self.gives_way):
                    break
                glance_at = now + _GLANCE
        return results

    def _for_a_slice(self, items: list[Any]) -> list[Any]:
        results = []
        for item in items:
            results.append(_fast.copy_context().run(self.fn, item))
            if should_yield():
                break
        return results
