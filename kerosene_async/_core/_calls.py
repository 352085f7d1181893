"""The path of a pool's call: out to a worker, and back to the loop."""

from __future__ import annotations

import queue
from asyncio import CancelledError
from collections import deque
from collections.abc import Callable
from contextvars import Context
from math import inf
from typing import Any, final

from .. import _checks
from .._errors import REACH_THE_LOOP, ClosedError, WrongThreadError
from ..memory import MISC_TAG, swap_tag
from ._counter import Counter
from ._current import OWNER, acting_job, default_level
from ._failure import Failure, FailureLog
from ._fast import call_in, copy_context, exact_now, new_lock, quick_now, read_variable, thread_id
from ._job import Job, is_service
from ._loans import end_loans, level_as_seen, note_callback, note_chooser, set_own_level
from ._owner import Owner
from ._promise import PENDING, Promise, parked_on
from ._queue import HIGH, PRIORITY_OF_LEVEL, READY, JobQueue, Priority, level_of
from ._requests import note_queued
from ._run_loop import Dispatcher, should_yield


@final
class Call(Promise[Any]):
    """The future of one call. Whoever takes it out of the queue runs it or drops it, so that happens once."""

    pool: CallPath
    fn: Any  # these three are None once it has ended, so that a future which is kept does not keep them
    args: Any
    context: Any
    owner: Owner | None = None  # of the code that made it, whose module's `stop` must come after it
    on_end: Callable[[], object] | None = None
    job: Job[None] | None = None  # runs it, where there are no threads
    is_overdue: bool = False  # a stop has given up waiting for it
    outcome: Any = None  # these three are written by the worker, then read by the loop
    failed: bool = False
    seconds: float = 0.0  # how long a batch took, with the trip to another process
    _tag: Any
    _counter: Counter | None
    _follows_waiter: bool  # it was given no priority

    def __repr__(self) -> str:
        state = "done" if self.done() else "pending"
        if not self.done() and self.pool.dispatcher.thread == thread_id():  # the thread that clears `fn`
            state = f"{_checks.describe(self.fn)} pending"
        return f"<call on pool {self.pool.name!r}: {state}>"

    def cancel(self, msg: object = None) -> bool:
        """A queued call never starts. A running one loses its result, and in time its worker process."""
        if self._state != PENDING:
            return False
        self.pool.dispatcher.check_thread("cancel a pool call")
        Promise.cancel(self, msg)
        self.pool.withdraw(self)
        if self in self.pool.pending:
            self.pool.abandon(self)
        return True

    def is_queued(self) -> bool:
        return self._place == READY

    def holds_a_grace(self) -> bool:
        """Not if it is a service's. The job of a map or a load stands for its calls."""
        return self.on_end is None and not (self._parked and all(map(is_service, parked_on(self))))

    def _callback_was_added(self, fn: Any, context: Any) -> None:
        note_callback(self, fn, None)

    def _follow_waiter(self, job: Job[Any]) -> None:
        if self._follows_waiter:  # down as well as up, which a loan would not do
            set_own_level(self, level_as_seen(job))

    def _set_level(self, level: int) -> None:
        """Move it to the back of another level, unless it has started."""
        if level == self._level:
            return
        is_queued = self.pool.queue.remove(self)
        self._level = level
        if is_queued:
            self.pool.queue.put(self)
            if self.job is not None:
                self.job.priority = PRIORITY_OF_LEVEL[level]
            elif level <= HIGH:
                self.pool.release_worker()


@final
class CallQueue:
    """A pool's line, for any number of threads."""

    def __init__(self) -> None:
        self._lock = new_lock()  # guards every field
        self._idle = 0  # the workers that are asleep, and that no wake-up has been sent to
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.calls = JobQueue(READY)
        self.frames: list[Any] = []  # those under way, if its workers give way; set before they start
        self.closed = False
        self.size = 0

    def put(self, call: Call) -> bool:
        """Return whether an idle worker was woken for it."""
        with self._lock:
            self.calls.push(call)
            self.size += 1
            if not self._idle:
                return False
            self._idle -= 1
        self._wake_ups.put(None)
        return True

    def take(self) -> Call | None:
        """Block until there is a call. None once closed, or if it is below HIGH and there are `frames`."""
        while True:
            with self._lock:
                if self.size and self.frames:  # a level that is owed a turn gets it after the frame
                    return self._pop(True) if self.calls.best_level() <= HIGH else None
                if self.size or self.closed:
                    return self._pop(False)
                self._idle += 1
            self._wake_ups.get()

    def take_if_any(self) -> Call | None:
        with self._lock:
            return self._pop(False)

    def has_high(self) -> bool:
        with self._lock:
            return self.calls.best_level() <= HIGH

    def remove(self, call: Call) -> bool:
        """Return False if a worker has it already."""
        with self._lock:
            was_queued = self.calls.discard(call)
            self.size -= was_queued
        return was_queued

    def close(self) -> list[Call]:
        """Have each worker end after its call, and return the calls that never started."""
        calls = []
        with self._lock:
            self.closed = True
            while (call := self._pop(True)) is not None:
                calls.append(call)
            idle, self._idle = self._idle, 0
        for _ in range(idle):
            self._wake_ups.put(None)
        return calls

    def _pop(self, strictly: bool) -> Call | None:
        if not self.size:
            return None
        self.size -= 1
        return self.calls.best_lane().pop() if strictly else self.calls.take_next()  # type: ignore[no-any-return]


class CallPath:
    """What a pool does for every call. A subclass provides the workers.

    Workers change only `queue`, `finished`, `ran_at` and the waker, and read only fields that are never
    rebound. The rest is the loop thread's. A call is in `pending` from `add` until `_end`, which happens
    once: after it ran, or when it is dropped.
    """

    dispatcher: Dispatcher  # these three are set when it opens
    failures: FailureLog
    waker: Any  # has the loop call `collect`

    def __init__(self, name: str) -> None:
        self.name = name
        self.queue = CallQueue()
        self.finished: deque[Call] = deque()
        self.pending: dict[Call, None] = {}
        self.completed = self.failed = 0
        self.ran_at: float = -inf  # in real time, when a call last ended
        self.opened = False
        self.thread = 0  # its thread's id, while it takes calls
        self.has_threads = False  # so `prepare` has nothing to do
        self.unstarted = 0  # the workers that it may still start
        # Makes a call, given its function, arguments and id, where a worker does not simply do that itself.
        self.runner: Callable[[Callable[..., Any], tuple[Any, ...], int], Any] | None = None

    def prepare(self, call: Call, priority: Priority) -> None:
        """Make the threads, or the job that runs this call."""

    def start_worker(self) -> None:
        pass

    def hold_worker(self, worker: Any) -> bool:
        """Block while a frame computes. Return whether a HIGH call ended that."""
        return False

    def release_worker(self) -> None:
        """A HIGH call has come, which one worker that is being held should take."""

    def abandon(self, call: Call) -> None:
        """A call that a worker has taken was cancelled."""

    def check_caller(self) -> None:
        if not self.thread:
            state = "is closed" if self.opened else "is not open yet"
            raise ClosedError(
                f"pool {self.name!r} {state}: use it inside its `async with` block or its module"
            )
        if self.thread != thread_id():
            raise WrongThreadError(f"pool {self.name!r} belongs to its loop's thread: {REACH_THE_LOOP}")

    def add(self, fn: Any, args: tuple[Any, ...], priority: Priority | None, counter: Counter | None) -> Call:
        _checks.plain_function("a pool", fn)
        if self.thread != thread_id():
            self.check_caller()
        level = default_level() if priority is None else level_of(priority)
        call = Call.__new__(Call)
        call._init_promise(self.dispatcher.loop)
        call._level = call._own_level = level
        call.pool, call.fn, call.args, call.context = self, fn, args, copy_context()
        call._counter, call._follows_waiter = counter, priority is None
        if priority is not None:
            note_chooser(call, acting_job())
        call.owner = read_variable(OWNER)
        call._tag = MISC_TAG if call.owner is None else call.owner.account.tag
        if not self.has_threads:
            self.prepare(call, PRIORITY_OF_LEVEL[level])  # it can fail, so nothing counts the call yet
        if counter is not None:
            counter._increase(1, False)
        self.pending[call] = None
        has_worker = self.queue.put(call)
        note_queued(call, True, has_worker or self.unstarted > 0)
        if has_worker:
            return call
        if self.unstarted:
            self.unstarted -= 1
            self.start_worker()
        elif self.queue.frames and level <= HIGH:
            self.release_worker()
        return call

    def work(self, worker: Any, referee: Any) -> bool:
        """For a worker: wait for one call and run it. Return False once the pool has closed."""
        call = self.queue.take()
        while call is None:
            if self.queue.closed:
                return False
            # Before it takes the call, which can meanwhile be cancelled, raised, or passed by a HIGH one.
            # A worker that is let go for a HIGH call may find that another has taken it, and is held again.
            if not self.hold_worker(worker):
                call = self.queue.take_if_any()
            if call is None:
                call = self.queue.take()
        worker.call = call
        if referee.is_dozing:
            referee.ring()
        self.run_here(call)
        report_from: float = referee.report_from
        if self.ran_at > report_from:
            referee.call_ended(worker, self.queue.size > 0)
        worker.call = None
        self.finished.append(call)
        # Before the wake-up, or the worker could be the last to hold the call, and would free its result.
        call = None
        if not self.waker.pending:
            self.waker.wake()
        return True

    def run_here(self, call: Call) -> None:
        instruments = self.dispatcher.instruments
        traced: bool = instruments.want_spans
        started = exact_now() if traced or type(call.fn) is Batch else 0.0
        outer = swap_tag(call._tag)
        if self.runner is None:
            call.failed, call.outcome = outcome_of(call.context, call.fn, call.args)
        else:
            call.failed, call.outcome = outcome_of(call.context, self.runner, (call.fn, call.args, id(call)))
        swap_tag(outer)
        self.ran_at = ended = exact_now()
        call.seconds = ended - started
        if traced:
            instruments.tell("span", "pool", _checks.describe(call.fn), started, ended)
        call = None  # type: ignore[assignment]  # a traceback leads back to this frame

    def collect(self) -> None:
        """Hand over the outcomes that are in now, and no more, so that workers cannot hold the loop."""
        for _ in range(len(self.finished)):
            self._hand_over(self.finished.popleft())

    def _hand_over(self, call: Call) -> None:
        outcome, call.outcome = call.outcome, None
        if call.failed:
            self.failed += 1
            source = f"the call {_checks.describe(call.fn)!r} on pool {self.name!r}"
            if call.cancelled():
                source += ", whose caller was cancelled,"
            self._end(call, Failure(source, outcome, self.failures), False)
        else:
            self.completed += 1
            call._resolve(outcome)
            self._end(call, None, False)

    def _end(self, call: Call, failure: Failure | None, is_running: bool) -> None:
        if not is_running:  # a worker that has just taken the call has yet to read these
            call.fn = call.args = call.context = None
        if self.pending.pop(call, True):
            return  # it was given up for lost, and ended after all
        call.job = call.owner = None
        if failure is not None:
            call._reject(failure)
        end_loans(call)
        if call._counter is not None:
            counter, call._counter = call._counter, None
            if failure is not None:
                counter._note_bad_end(failure, False)
            counter._decrease()
        if call.on_end is not None:
            on_end, call.on_end = call.on_end, None
            on_end()

    def withdraw(self, call: Call) -> None:
        """Drop a call, unless it has started."""
        if self.queue.remove(call):
            if call.job is not None:
                call.job.cancel()
            self._end(call, None, False)

    def give_up(self, call: Call, why: str, is_running: bool) -> None:
        error = ClosedError(f"pool {self.name!r} {why}: await its calls before it closes")
        self._end(call, Failure("", error), is_running)


def urgency_of(call: Call) -> int:
    """The level at which it runs: a higher call may wait for its worker, and a closed pool has a deadline."""
    line: CallQueue = call.pool.queue
    return HIGH if line.closed else max(HIGH, min(call._level, line.calls.best_level()))


def outcome_of(context: Context, fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[bool, Any]:
    """Whether the call failed, and its exception or result. The traceback does not lead to the Call."""
    try:
        return False, context.run(fn, *args)
    except BaseException as error:
        return True, fit_for_await(error, fn)


def fit_for_await(error: BaseException, fn: Callable[..., Any]) -> BaseException:
    """Raised from an await, these two would pass for a result and for the waiter's own cancellation."""
    if not isinstance(error, (StopIteration, CancelledError)):
        return error
    wrapped = RuntimeError(f"{_checks.describe(fn)} raised {type(error).__name__}")
    wrapped.__cause__ = error
    return wrapped


_GLANCE_AT_GATE = 0.0001  # seconds between two


@final
class Batch:
    """Calls `fn` on the items of a list until its time is up. Returns the results so far, and its seconds.

    So a batch that was sized for cheap items cannot keep its worker for long when they turn out dear.
    With `seconds` of 0 it runs in a job, whose time slice is its time.
    Each item gets its own copy of the context, so that what one sets does not reach the next.
    """

    __dict__: dict[str, Any]

    def __init__(
        self, name: str, fn: Callable[[Any], Any], seconds: float, gate: Callable[[], object]
    ) -> None:
        self.__qualname__ = name  # for logs and traces
        self.fn = fn
        self.seconds = seconds
        self.gate = gate  # gives something true while a frame needs the GIL
        self.gives_way = False  # it then ends early
        self.stopped = False  # its map has failed or ended; a copy in another process never hears of that

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.__qualname__, self.fn, self.seconds, self.gate)

    def __call__(self, items: list[Any]) -> tuple[list[Any], float]:
        if self.stopped:
            return [], 0.0
        results = []
        began: float = exact_now()
        glance_at: float = began + _GLANCE_AT_GATE
        try:
            for item in items:
                results.append(call_in(copy_context(), self.fn, item))
                if self.stopped or (not self.seconds and should_yield()):
                    break
                now: float = quick_now()
                if self.seconds and now >= glance_at:
                    # Always ask the gate: if `fn` is in C, only interpreted code lets this loop lose the GIL.
                    if now >= began + self.seconds or (self.gate() and self.gives_way):
                        break
                    glance_at = now + _GLANCE_AT_GATE
        except BaseException:
            self.stopped = True
            raise
        return results, exact_now() - began
