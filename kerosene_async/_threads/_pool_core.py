"""The path of a pool's calls: into the queue, through a worker or a job, and back to their futures."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import math
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import Context
from typing import TYPE_CHECKING, Any

from .. import _checks
from .._errors import ClosedError, WrongThreadError, log
from .._jobs import _counter, _dispatcher, _fast, _queue, _relations, _spawn
from .._jobs._counter import Counter
from .._jobs._dispatcher import Dispatcher
from .._jobs._failure import Failure, FailureLog
from .._jobs._latch import Latch
from .._jobs._limit import Limit
from .._jobs._owner import OWNER, Account, Owner, Role
from .._jobs._priority import Priority
from .._jobs._queue import PRIORITY_OF_LEVEL
from ..memory import _tags
from . import _calls
from ._calls import Batch, Call, CallQueue
from ._gate import hold, release_one, under_way
from ._process_main import call_on_copies
from ._reply import LoopWaker
from ._workers import WorkerThreads

if TYPE_CHECKING:
    from ._worker_processes import WorkerProcesses

# Bound here so that the compiled module keeps them in C variables.
_OWNER = OWNER
_swap_tag = _tags.swap
_check_function = _checks.plain_function


class PoolCore:
    """Workers change only `queue`, `finished`, `_ran_at` and the waker. The rest is the loop thread's.

    A call is in `pending` from `add` until `_end`, which happens once: after it ran, or when it is dropped.
    """

    def __init__(self, name: str, executor: Executor | None, processes: bool) -> None:
        self.name = name
        self.queue = CallQueue()
        self.finished: deque[Call] = deque()
        self.pending: dict[Call, None] = {}
        self.threads: WorkerThreads | None = None  # made for the first call
        self.jobs: Owner | None = None  # of the jobs that run the calls, where there are no threads
        self.processes: WorkerProcesses | None = None
        self.is_inline = False  # its calls run on the loop's thread
        self.shares_gil = False  # its calls run on other threads of this process
        self.at_once = 1  # how many calls can run together, which an executor allows without workers
        self.workers = self.completed = self.failed = 0
        self.opened = False
        self._executor = executor
        self._wants_processes = processes
        # Makes a call, given its function and arguments, where a worker does not simply do that itself.
        self._runner: Callable[[Callable[..., Any], tuple[Any, ...]], Any] | None = None
        self._has_high = self.queue.has_high
        self._ran_at = -math.inf  # in real time, when a call last ended
        self._workers_started = 0
        self._thread = 0  # its thread's id, while it takes calls

    def open(self, dispatcher: Dispatcher, account: Account, at_once: int, threaded: bool) -> None:
        self.opened = True
        self.dispatcher = dispatcher
        self.queue.minimum_share = dispatcher.policy.minimum.share
        self.failures = FailureLog(dispatcher.loop, dispatcher.instruments)
        self.at_once = max(1, at_once) if threaded or self._executor is not None else 1
        if threaded:
            self.workers = at_once
        else:
            self.jobs = Owner(dispatcher, f"pool {self.name!r}", Role.ENGINE, account)
            self._limit = None if self._executor is None else Limit(self.at_once)
        self._choose_runner(threaded)
        self._loop = dispatcher.loop
        self._waker = LoopWaker(self._loop, self.collect)
        self._thread = _fast.thread_id()

    def _choose_runner(self, threaded: bool) -> None:
        if self._executor is not None:
            name, submit = self.name, _submit_of(self._executor)
            self._runner = lambda fn, args: _result_of(name, submit(fn, *args))
            self.shares_gil = isinstance(self._executor, ThreadPoolExecutor)
        elif not threaded:
            self._runner = call_on_copies if self._wants_processes else None
            self.is_inline = True
        elif self._wants_processes:
            from ._worker_processes import WorkerProcesses  # imports multiprocessing

            self.processes = WorkerProcesses(self.name)
            self._runner = self.processes.call
        else:
            self.shares_gil = True
        if self.shares_gil:
            self.queue.frames = under_way

    def has_run_since(self, moment: float) -> bool:
        """Whether a call is running, or has ended since `moment` in real time."""
        # In this order: a worker stamps a call before it counts as finished.
        return len(self.pending) > self.queue.size + len(self.finished) or self._ran_at >= moment

    def check_caller(self) -> None:
        if not self._thread:
            state = "is closed" if self.opened else "is not open yet"
            raise ClosedError(
                f"pool {self.name!r} {state}: use it inside its `async with` block or its module"
            )
        if self._thread != _fast.thread_id():
            raise WrongThreadError(f"pool {self.name!r} belongs to its loop's thread: use mailbox.call()")

    def add(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        priority: Priority | None,
        counter: Counter | None,
    ) -> Call:
        _check_function("a pool", fn)
        if self._thread != _fast.thread_id():
            self.check_caller()
        level = _spawn.default_level() if priority is None else _queue.level_of(priority)
        call = Call.__new__(Call)
        call._init_call(self, self._loop, level, fn, args)
        call.counter = counter
        call.follows_waiter = priority is None
        if priority is not None:
            _relations.note_chooser(call, _dispatcher.acting_job())
        owner = _fast.read_variable(_OWNER)
        if owner is not None:
            call.owner = owner
            call.tag = owner.account.tag
        # Whatever can fail comes before the call is counted anywhere.
        if self.jobs is not None:
            run = self._run_as_job(call)
            call.job = _spawn.start(self.jobs, run, PRIORITY_OF_LEVEL[level], self.name, None, self._limit)
        elif self.threads is None:
            # In an empty context, or its loop and threads would keep the first caller's variables alive.
            self.threads = Context().run(WorkerThreads, self.name, self._work, self._worker_did_not_start)
        if counter is not None:
            _counter.count_in(counter)
        self.pending[call] = None
        if self.queue.put(call):
            return call
        if self._workers_started < self.workers and self.threads is not None:
            self._workers_started += 1
            self.threads.order(self._workers_started)
        elif self.queue.frames and level <= _queue.HIGH:
            release_one(self._has_high)
        return call

    def _work(self) -> bool:
        """Wait for one call and run it. Return False once the pool has closed."""
        if not self._run_next():
            if self.processes is not None:
                self.processes.retire()
            return False
        # Only now: a worker that still held the call when the loop was done with it would free its result.
        if not self._waker.pending:
            self._waker.wake()
        return True

    def _run_next(self) -> bool:
        call = self.queue.take()
        while call is None:
            if self.queue.closed:
                return False
            # Before it takes the call, which can meanwhile be cancelled, raised, or passed by a HIGH one.
            # A worker that is let go for a HIGH call may find that another has taken it, and is held again.
            if not hold(self._has_high):
                call = self.queue.take_if_any()
            if call is None:
                call = self.queue.take()
        self._execute(call)
        self.finished.append(call)
        del call  # a traceback leads back to this frame
        return True

    def _execute(self, call: Call) -> None:
        traced = self.dispatcher.instruments.want_spans
        started = _fast.now() if traced or type(call.fn) is Batch else 0.0
        outer = _swap_tag(call.tag)
        if self._runner is None:
            call.failed, call.outcome = _calls.outcome_of(call.context, call.fn, call.args)
        else:
            call.failed, call.outcome = _calls.outcome_of(call.context, self._runner, (call.fn, call.args))
        _swap_tag(outer)
        self._ran_at = ended = _fast.now()
        call.seconds = ended - started
        if traced:
            self.dispatcher.instruments.tell("span", "pool", _checks.describe(call.fn), started, ended)
        del call  # a traceback leads back to this frame

    def _worker_did_not_start(self, error: BaseException, none_left: bool) -> None:
        log.error("pool %r could not start a worker: %s", self.name, error)
        if none_left:
            LoopWaker(self._loop, self.close).wake()  # its calls would wait for ever

    async def _run_as_job(self, call: Call) -> None:
        if not self.queue.remove(call):
            return
        if self._executor is None:
            self._execute(call)
        else:
            started = _fast.now()
            call.failed, call.outcome = _calls.outcome_of(
                call.context, _submit_of(self._executor), (call.fn, *call.args)
            )
            if not call.failed:
                ended = Latch()
                call.outcome.add_done_callback(lambda _: ended.open())
                try:
                    await ended.wait()
                except asyncio.CancelledError:
                    call.outcome.cancel()
                    self.give_up(call, "closed while the call still ran")
                    raise
                call.failed, call.outcome = _calls.outcome_of(
                    call.context, _result_of, (self.name, call.outcome)
                )
                self._ran_at = _fast.now()
                call.seconds = self._ran_at - started
        self.finished.append(call)
        del call
        self.collect()

    def collect(self) -> None:
        """Hand over the outcomes that are in now, and no more, so that workers cannot hold the loop."""
        finished = self.finished
        for _ in range(len(finished)):
            self._hand_over(finished.popleft())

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
            call._succeed(outcome)
            self._end(call, None, False)

    def _end(self, call: Call, failure: Failure | None, running: bool) -> None:
        if not running:  # a worker that has just taken the call has yet to read these
            call.fn = call.args = call.context = None
        if self.pending.pop(call, True):
            return  # it was given up for lost, and ended after all
        call.job = call.owner = None
        if failure is not None:
            call._fail(failure)
        _relations.end_call(call)
        if call.counter is not None:
            _counter.count_out(call.counter, failure)
            call.counter = None
        if call.on_end is not None:
            on_end, call.on_end = call.on_end, None
            on_end()

    def withdraw(self, call: Call) -> None:
        """Drop a call, unless it has started."""
        if self.queue.remove(call):
            if call.job is not None:
                call.job.cancel()
            self._end(call, None, False)

    def move(self, call: Call, level: int) -> None:
        """Change a call's own level."""
        _relations.set_own_level(call, level)

    def requeue(self, call: Call) -> None:
        """Put back a call that has left the queue to change its level."""
        self.queue.put(call)
        if call.job is not None:
            call.job.priority = PRIORITY_OF_LEVEL[call._level]
        elif call._level <= _queue.HIGH:
            release_one(self._has_high)

    def give_up(self, call: Call, why: str, running: bool = True) -> None:
        error = ClosedError(f"pool {self.name!r} {why}: await its calls before it closes")
        self._end(call, Failure("", error), running)

    def drop(self, call: Call) -> bool:
        """Give up a call, unless it has started. Return whether it had not."""
        if was_queued := self.queue.remove(call):
            self.give_up(call, "ran out of time before the call started", running=False)
        return was_queued

    def refuse_calls(self) -> None:
        self._thread = 0

    def close(self) -> int:
        """Refuse new calls, and have each worker end after its call. Drop the queued ones, and count them."""
        self.refuse_calls()
        dropped = self.queue.close()
        if lost := [call for call in dropped if call.on_end is None]:  # a map or a load reports for itself
            log.warning(
                "pool %r closed, and dropped %d queued calls, from %s on: "
                "await the calls that must run before anything ends the pool's block",
                self.name,
                len(lost),
                _checks.describe(lost[0].fn),
            )
        for call in dropped:
            self.give_up(call, "closed before the call started", running=False)
        if self.threads is not None:
            self.threads.order(None)
        return len(dropped)


def _submit_of(executor: Executor) -> Callable[..., Future[Any]]:
    """Unless it is told otherwise, Dask takes equal calls for one, and runs that once."""
    dask = sys.modules.get("distributed.cfexecutor")
    is_dask = dask is not None and isinstance(executor, dask.ClientExecutor)
    return functools.partial(executor.submit, pure=False) if is_dask else executor.submit


def _result_of(pool: str, future: Future[Any]) -> Any:
    try:
        return future.result()
    except concurrent.futures.CancelledError:
        if not future.cancelled():
            raise
        raise ClosedError(
            f"the executor of pool {pool!r} cancelled the call: close the pool before the executor"
        ) from None
    finally:
        del future  # it holds the exception, whose traceback leads back to this frame
