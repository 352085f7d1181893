"""Pool: blocking calls on worker threads, by priority."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import copy_context
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self, TypeVar, TypeVarTuple

from .. import _checks
from .._errors import ClosedError, QueueFullError, WrongThreadError, log
from .._jobs import _queue, _spawn
from .._jobs._cancellation import wait_through_cancel
from .._jobs._counter import Counter, check_counter
from .._jobs._dispatcher import Dispatcher
from .._jobs._failure import Failure, FailureBook
from .._jobs._latch import Latch
from .._jobs._limit import Limit
from .._jobs._owner import OWNER, Account, Owner
from .._jobs._priority import PRIORITIES, Priority
from .._jobs._task_slice import DEFAULT_TIME_SLICE
from ..memory import _tags
from ._calls import Call, CallQueue, outcome_of
from ._crew import Crew
from ._doorbell import Doorbell
from ._managed import leave_behind, wait_for_threads
from ._workers import MOST_WORKERS, default_workers

T = TypeVar("T")
Args = TypeVarTuple("Args")

MAX_QUEUED = 16_384


@dataclass(frozen=True, slots=True)
class PoolStats:
    name: str
    workers: int
    """The most that it may have; 0 where calls run as jobs."""
    running: int
    queued: int
    waiting: int
    """Callers of `run` that wait for room in the queue."""
    completed: int
    failed: int


class Pool:
    """Runs blocking functions on at most `workers` threads, highest priority first, inside `async with`.

    With `executor=`, the calls go to that executor, `workers` at a time; the pool does not shut it down.
    A normal exit waits for the calls for as long as one ends every `stop_timeout` seconds; an exception
    drops those that are queued. A call that outlasts the timeout is logged and left running.
    """

    def __init__(
        self,
        name: str,
        workers: int | None = None,
        *,
        executor: Executor | None = None,
        max_queued: int = MAX_QUEUED,
        stop_timeout: float = 5.0,
    ) -> None:
        self.name = _checks.name("a pool", name)
        self._asked = None if workers is None else _checks.whole_number("workers", workers, 0, MOST_WORKERS)
        self._default = default_workers()
        if executor is not None and not isinstance(executor, Executor):
            raise TypeError(
                f"executor must be a concurrent.futures.Executor, not {_checks.describe(executor)}; "
                "for a Dask client, pass client.get_executor()"
            )
        self._executor = executor
        self._max_queued = _checks.whole_number("max_queued", max_queued, 1)
        self._stop_timeout = _checks.number("stop_timeout", stop_timeout, zero=True, infinite=True)
        self._queue = CallQueue()
        self._finished: deque[Call] = deque()  # from the workers to the loop
        # The rest belongs to the loop's thread.
        self._pending: dict[Call, None] = {}
        self._crew: Crew | None = None
        self._workers = self._hired = self._completed = self._failed = 0
        self._thread: int | None = None  # set while it takes calls
        self._opened = False
        self._idle: Latch | None = None

    async def __aenter__(self) -> Self:
        self._open(_spawn.current_owner())
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        deadline = None
        try:
            if error is None and not await self._drain():
                deadline = time.monotonic()  # they have had their timeout
        finally:
            self._request_stop()
            if not isinstance(error, GeneratorExit):
                until = deadline or time.monotonic() + self._stop_timeout
                if cancelled := await wait_through_cancel(lambda: self._wait_stopped(until), lambda: None):
                    raise cancelled

    async def run(self, fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None) -> T:
        """Return `fn(*args)`, run on a worker, first waiting for room if the queue is full.

        The priority defaults as for spawn(). Loop's thread only. If the wait is cancelled, a queued call
        never starts, and a running one runs on and keeps its worker.
        """
        # A caller that waits for room holds its call either way, so it simply waits in the same line.
        return await self._enqueue(fn, args, priority, None)  # type: ignore[no-any-return]

    def submit(
        self,
        fn: Callable[[*Args], T],
        *args: *Args,
        priority: Priority | None = None,
        counter: Counter | None = None,
    ) -> asyncio.Future[T]:
        """Queue `fn(*args)` and return its future at once, or raise QueueFullError. Loop's thread only.

        `counter` counts the call until it has ended or been dropped. A failure nobody reads is logged.
        """
        if self._queue.size >= self._max_queued:
            raise QueueFullError(
                f"pool {self.name!r} has {self._max_queued} calls queued: "
                "use `await pool.run(...)`, which waits for room, or raise max_queued"
            )
        if counter is not None:
            check_counter(counter)
        return self._enqueue(fn, args, priority, counter)  # type: ignore[return-value]

    def stats(self) -> PoolStats:
        """A frozen record of its load. Loop's thread only."""
        in_line = self._queue.size
        queued = min(in_line, self._max_queued)
        running = len(self._pending) - in_line - len(self._finished)
        return PoolStats(
            self.name, self._workers, running, queued, in_line - queued, self._completed, self._failed
        )

    def _open(self, owner: Owner | None) -> None:
        if self._opened:
            raise RuntimeError(f"pool {self.name!r} can be entered only once: make a new one")
        self._opened = True
        ready: Any = Dispatcher(DEFAULT_TIME_SLICE, None) if owner is None else owner.ready
        self._dispatcher: Dispatcher = ready
        self._failures = FailureBook()
        self._failures.on_unseen = self._dispatcher.failures.on_unseen
        if (engine := self._dispatcher.engine) is not None:
            self._default = engine.workers
            engine.pools[self] = None
        self._workers = self._default if self._asked is None or not self._default else self._asked
        if not self._workers:
            account = Account(None) if owner is None else owner.account
            self._jobs = Owner(self._dispatcher, f"pool {self.name!r}", account, True)
            self._limit = None if self._executor is None else Limit(self._asked or 1)
        self._loop = self._dispatcher.loop
        self._bell = Doorbell(self._loop, self._collect)
        self._thread = threading.get_ident()

    def _enqueue(
        self,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        priority: Priority | None,
        counter: Counter | None,
    ) -> Call:
        _checks.plain_function("a pool", fn)
        if self._thread != threading.get_ident():
            if self._thread is not None:
                raise WrongThreadError(f"pool {self.name!r} belongs to its loop's thread: use mailbox.call()")
            state = "is closed" if self._opened else "is not open yet"
            raise ClosedError(
                f"pool {self.name!r} {state}: use it inside its `async with` block or its module"
            )
        call = Call(self._loop)
        call.level = _spawn.default_level() if priority is None else _queue.level_of(priority)
        call.fn = fn
        call.args = args
        call.context = copy_context()
        owner = OWNER.get()
        call.tag = 0 if owner is None else owner.account.tag
        call.pool = self
        call.counter = counter
        call.on_end = call.job = None
        if self._crew is None and self._workers:
            self._crew = Crew(self.name, self._work, self._hiring_failed)
        if counter is not None:
            counter._increase(1, True)
        self._pending[call] = None
        if not self._queue.put(call):
            if self._crew is None:
                call.job = _spawn.start(
                    self._jobs, self._run_as_job(call), PRIORITIES[call.level], None, self._limit, self.name
                )
            elif self._hired < self._workers:
                self._hired += 1
                self._crew.order(self._hired)
        return call

    def _work(self) -> None:
        while (call := self._queue.take()) is not None:
            self._execute(call)
            self._finished.append(call)
            call = None  # an idle worker keeps nothing alive
            if not self._bell.ringing:
                self._bell.ring()

    def _execute(self, call: Call) -> None:
        started = time.perf_counter() if self._dispatcher.listeners else None
        outer = _tags.swap(call.tag)
        if self._executor is None:
            call.failed, call.outcome = outcome_of(call.context, call.fn, call.args)
        else:
            call.failed, call.outcome = outcome_of(
                call.context, _through, (self._executor, call.fn, call.args)
            )
        _tags.swap(outer)
        if started is not None:
            self._dispatcher.report("pool", _checks.describe(call.fn), started, time.perf_counter())
        del call  # a traceback leads back to this frame

    async def _run_as_job(self, call: Call) -> None:
        if not self._queue.remove(call):
            return
        if self._executor is None:
            self._execute(call)
        else:
            try:
                call.failed, call.outcome = (
                    False,
                    await asyncio.wrap_future(self._executor.submit(call.fn, *call.args)),
                )
            except Exception as error:
                call.failed, call.outcome = True, error
            except asyncio.CancelledError:
                call.failed, call.outcome = True, ClosedError(f"a call of pool {self.name!r} was cancelled")
        self._finished.append(call)
        del call
        self._collect()

    def _collect(self) -> None:
        for _ in range(len(self._finished)):
            call = self._finished.popleft()
            outcome, call.outcome = call.outcome, None
            if call.failed:
                self._failed += 1
                source = f"the call {_checks.describe(call.fn)!r} on pool {self.name!r}"
                self._end(call, Failure(source, outcome, self._failures))
            else:
                self._completed += 1
                call._resolve(outcome)
                self._end(call, None)

    def _end(self, call: Call, failure: Failure | None) -> None:
        if call not in self._pending:
            return  # it was given up for lost, and ended after all
        del self._pending[call]
        if failure is not None:
            call._reject(failure)
        call.args = ()
        call.job = None
        if call.counter is not None:
            call.counter._decrease(True, failure)
            call.counter = None
        if call.on_end is not None:
            on_end, call.on_end = call.on_end, None
            on_end()
        if self._idle is not None and not self._pending:
            self._idle.open()

    def _withdraw(self, call: Call) -> bool:
        """Drop a call, unless it has started."""
        if not self._queue.remove(call):
            return False
        if call.job is not None:
            call.job.cancel()
        self._end(call, None)
        return True

    def _hasten(self, call: Call, level: int) -> None:
        if level < call.level and self._queue.remove(call):
            call.level = level
            self._queue.put(call)
            if call.job is not None:
                call.job.priority = PRIORITIES[level]

    def _hiring_failed(self, error: BaseException) -> None:
        log.error("pool %r could not start a worker: %s", self.name, error)
        if self._crew is not None and not self._crew.workers:
            Doorbell(self._loop, self._request_stop).ring()  # its calls would wait for ever

    async def _wait_idle(self, timeout: float) -> None:
        if self._pending:
            self._idle = Latch()
            timer = self._dispatcher.call_later(timeout, self._idle.open)
            try:
                await self._idle.wait()
            finally:
                timer.cancel()

    async def _drain(self) -> bool:
        """Wait for the calls. Return False if none ends for `stop_timeout`."""
        while self._pending:
            before = self._completed + self._failed
            await self._wait_idle(self._stop_timeout)
            if self._pending and before == self._completed + self._failed:
                if self._queue.size:
                    log.error("pool %r is stuck, and drops %d queued calls", self.name, self._queue.size)
                return False
        return True

    def _request_stop(self) -> None:
        self._thread = None
        for call in self._queue.close():
            self._give_up(call, "closed before the call started")
        if self._crew is not None:
            self._crew.order(None)

    def _give_up(self, call: Call, why: str) -> None:
        self._end(
            call, Failure("", ClosedError(f"pool {self.name!r} {why}: await its calls before it closes"))
        )

    async def _wait_stopped(self, deadline: float) -> None:
        await self._wait_idle(max(0.0, deadline - time.monotonic()))
        self._collect()
        if self._crew is not None:
            # With no call left, the threads are on their way out, however little of the timeout remains.
            grace = time.monotonic() + (0.05 if self._pending else 1.0)
            if await wait_for_threads([self._crew.keeper], grace):
                leave_behind(self._crew.at_work.copy(), self._stop_timeout)
        elif not self._workers:
            self._jobs.close(self._stop_timeout)
            await self._jobs.wait_idle()
        for call in list(self._pending):
            self._give_up(call, "closed while the call still ran")
        self._failures.report_all()
        if self._dispatcher.engine is not None:
            self._dispatcher.engine.pools.pop(self, None)


def _through(executor: Executor, fn: Callable[..., T], args: tuple[Any, ...]) -> T:
    return executor.submit(fn, *args).result()
