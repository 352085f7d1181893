"""Pool, which runs blocking calls by priority, and PoolCore, its side that the engine sees."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import AsyncIterable, Callable, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import Context
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, TypeVarTuple

from .. import _checks, _platform, _time
from .._asyncio import shielded_from_anyio, size_of_executor, submit_of
from .._core import (
    DEFAULT_TIME_SLICE,
    Account,
    Call,
    CallPath,
    Counter,
    Dispatcher,
    FailureLog,
    Latch,
    Limit,
    Owner,
    Priority,
    Role,
    call_at_end,
    calling_job,
    check_counter,
    current_owner,
    following_caller,
    is_finalising,
    is_stopped,
    outcome_of,
    start_job,
)
from .._errors import ClosedError, QueueFullError, log
from .._gate import LoopThread, Worker, can_trap, hold_for_pool, referee, release_one, under_way
from .._jobs import Deadline, Progress, close_owner, reporting, wait_through_cancel
from ._handover import MAX_QUEUED, LoopWaker
from ._initializer import Initializer
from ._managed import leave_behind, wait_for_threads
from ._pool_map import BatchedMap, seconds_for_a_batch
from ._process_main import call_on_copies, exit_if_unguarded
from ._workers import (
    MOST_WORKERS,
    SECONDS_TO_EXIT,
    WorkerThreads,
    default_workers,
    is_number_of_workers_set,
    threads_for_blocking,
)

if TYPE_CHECKING:
    from ._worker_processes import WorkerProcesses

T = TypeVar("T")
Item = TypeVar("Item")
Args = TypeVarTuple("Args")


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
    gives_way: bool
    """Whether its running calls are paused for higher work."""


class Pool:
    """Runs blocking functions on at most `workers` threads, highest priority first, inside `async with`.

    With `processes=True` each worker is a process, so functions, arguments and results must pickle. A worker
    that dies fails its call with BrokenProcessPool, and is replaced. One that is still in a call
    `stop_timeout` seconds after that was cancelled is killed, and replaced too.

    Each worker runs `initializer(*initargs)` before its first call. Once that has failed, every call raises
    BrokenExecutor.

    With `executor=`, the calls go to that executor, `workers` at a time, which defaults to the size of a
    standard executor; the pool does not shut it down.

    A normal exit waits for every call. An exception or a cancellation drops those that are queued. A running
    one then gets `stop_timeout` seconds, after which it is logged, and left running on a thread or killed in
    a process. Its loop's thread only.
    """

    def __init__(
        self,
        name: str,
        workers: int | None = None,
        *,
        processes: bool = False,
        executor: Executor | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] | list[Any] = (),
        max_queued: int = MAX_QUEUED,
        stop_timeout: float = 5.0,
    ) -> None:
        self.name = _checks.name("a pool", name)
        if workers is not None:
            workers = _checks.whole_number("workers", workers, 0, MOST_WORKERS)
        elif (size := size_of_executor(executor)) is not None:
            workers = min(size, MOST_WORKERS)
        if not isinstance(processes, bool):
            raise TypeError(
                f"processes must be True or False, not {processes!r}: `workers` gives their number"
            )
        if processes and executor is not None:
            raise ValueError("a pool takes processes=True or executor=, not both: leave one out")
        if processes:
            exit_if_unguarded()
        if executor is not None and not isinstance(executor, Executor):
            raise TypeError(
                f"executor must be a concurrent.futures.Executor, not {_checks.describe(executor)}; "
                "for a Dask client, pass client.get_executor()"
            )
        if not isinstance(initargs, tuple | list):
            raise TypeError(f"initargs must be a tuple, not {_checks.describe(initargs)}: write (value,)")
        if initializer is not None:
            _checks.plain_function("initializer=", initializer)
            if executor is not None:
                raise ValueError(
                    "a pool takes initializer= or executor=, not both: pass the initializer to the executor"
                )
        elif initargs:
            raise ValueError("initargs are for an initializer: pass initializer= too, or leave them out")
        max_queued = _checks.whole_number("max_queued", max_queued, 1)
        stop_timeout = _checks.number("stop_timeout", stop_timeout, zero=True, infinite=True)
        self._core = PoolCore(name, workers, processes, executor, max_queued, stop_timeout)
        if initializer is not None:
            self._core.initializer = Initializer(name, initializer, tuple(initargs))

    async def __aenter__(self) -> Self:
        self._core.open(current_owner())
        self._core.block_job = calling_job()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        core = self._core
        core.block_job = calling_job()
        if is_finalising(error):
            core.close()
            return
        try:
            await core.finish_queue(is_normal_exit=error is None)
        finally:
            core.close()
            # anyio would cancel on every turn, and each retry would begin the last waits anew.
            with shielded_from_anyio(), Deadline(core.dispatcher, core.stop_timeout) as limit:
                if cancelled := await wait_through_cancel(lambda: core.end(limit), lambda: None):
                    raise cancelled

    async def run(self, fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None) -> T:
        """Return `fn(*args)`, run on a worker, first waiting for room if the queue is full.

        The priority defaults as for spawn(). Loop's thread only. If the wait is cancelled, a queued call
        never starts, and a running one runs on: on a thread to its end, in a process for `stop_timeout`.
        """
        # A caller that waits for room holds its call either way, so it simply waits in the same line.
        return await self._core.add(fn, args, priority, None)  # type: ignore[no-any-return]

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
        core = self._core
        if core.queue.size >= core.max_queued:
            raise QueueFullError(
                f"pool {self.name!r} has {core.max_queued} calls queued: "
                "use `await pool.run(...)`, which waits for room, or raise max_queued"
            )
        if counter is not None:
            check_counter(counter)
        return core.add(fn, args, priority, counter)  # type: ignore[return-value]

    async def map(
        self,
        fn: Callable[[Item], T],
        items: Iterable[Item],
        *,
        priority: Priority | None = None,
        progress: bool | Progress = False,
    ) -> list[T]:
        """Return `[fn(item) for item in items]`, worked out on the workers in batches that size themselves.

        A failure drops the items that have not started and raises an ExceptionGroup; cancelling drops them
        too. An item that has started runs on. `progress=True` shows a bar on standard error; a function is
        called with `(done, total or None)` as each batch ends. Loop's thread only.
        """
        _checks.plain_function("pool.map()", fn)
        if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
            _checks.discard(items)
            hint = ": collect them in a list first" if isinstance(items, AsyncIterable) else ""
            given = _checks.describe(items)
            raise TypeError(f"pool.map() needs items for a plain `for` loop, not {given}{hint}")
        core = self._core
        core.check_caller()
        seconds = 0.0 if core.is_inline else seconds_for_a_batch(core.shares_gil)
        batches = BatchedMap(core, fn, items, core.at_once, core.max_queued, seconds)
        with (
            following_caller(priority, batches.set_level),
            reporting("pool.map(progress=...)", progress, _checks.describe(fn), batches.total) as report,
        ):
            return await batches.run(report)

    def stats(self) -> PoolStats:
        """A frozen record of its load. Any thread."""
        return self._core.stats()


class PoolHost:
    """What a pool needs of the engine under which it opens."""

    def __init__(self, dispatcher: Dispatcher, default_workers: int, is_chosen: bool) -> None:
        self.default_workers = default_workers
        self.is_chosen = is_chosen  # by the user, so it is also the size of a pool of threads
        self.open: dict[PoolCore, None] = {}  # also a pool that its user has dropped, whose threads live on
        dispatcher.locals[PoolHost] = self


class PoolCore(CallPath):
    """Runs a pool's calls on threads, in processes, in an executor, or as jobs.

    A pool ends in two steps: `close` drops what is queued, and `end` waits for the workers.
    """

    def __init__(
        self,
        name: str,
        workers: int | None,
        processes: bool,
        executor: Executor | None,
        max_queued: int,
        stop_timeout: float,
    ) -> None:
        super().__init__(name)
        self.max_queued = max_queued
        self.stop_timeout = stop_timeout
        self.initializer: Initializer | None = None  # set before it opens
        self.block_job: asyncio.Task[object] | None = None  # the job in its `async with`, or leaving that
        self.is_inline = False  # its calls run on the loop's thread
        self.shares_gil = False  # its calls run on other threads of this process
        self.at_once = 1  # how many calls can run together, which an executor allows without workers
        self.threads: WorkerThreads | None = None  # made for the first call
        self._processes: WorkerProcesses | None = None
        self._jobs: Owner | None = None  # owns the jobs that run the calls, where there are no threads
        self._host: PoolHost | None = None
        self._workers = 0
        self._asked_workers = workers
        self._default_workers = default_workers()
        self._executor = executor
        self._wants_processes = processes

    def open(self, owner: Owner | None) -> None:
        if self.opened:
            raise RuntimeError(f"pool {self.name!r} can be entered only once: make a new one")
        dispatcher = Dispatcher(DEFAULT_TIME_SLICE, None, 0.0) if owner is None else owner.dispatcher
        self.opened, self.dispatcher, self._host = True, dispatcher, dispatcher.locals.get(PoolHost)
        if self._host is not None:
            self._default_workers = self._host.default_workers
            self._host.open[self] = None
        size = self._usual_size() if self._asked_workers is None else self._asked_workers
        if size and self._default_workers:
            self._workers = self.unstarted = self.at_once = size
        else:
            account = Account(None) if owner is None else owner.account
            self._jobs = Owner(dispatcher, f"pool {self.name!r}", Role.ENGINE, account)
            self.at_once = 1 if self._executor is None else max(1, size)
            self._limit = None if self._executor is None else Limit(self.at_once)
        self._choose_runner()
        self.queue.calls.minimum_share = dispatcher.policy.minimum_share
        self.failures = FailureLog(dispatcher.loop, dispatcher.instruments)
        self.waker = LoopWaker(dispatcher.loop, self.collect)
        self.thread = dispatcher.thread

    def _usual_size(self) -> int:
        is_chosen = is_number_of_workers_set() or (self._host is not None and self._host.is_chosen)
        if is_chosen or self._wants_processes or self._executor is not None:
            return self._default_workers
        return threads_for_blocking()

    def _choose_runner(self) -> None:
        if self.initializer is not None or self._wants_processes:
            self.runner = self._call_here  # unless the calls go elsewhere
        if self._executor is not None:
            name, submit = self.name, submit_of(self._executor)
            self.runner = lambda fn, args, _: _result_of(name, submit(fn, *args))
            self.shares_gil = isinstance(self._executor, ThreadPoolExecutor)
        elif not self._workers:
            self.is_inline = True
        elif self._wants_processes:
            from ._worker_processes import WorkerProcesses  # imports multiprocessing

            self._processes = WorkerProcesses(self.name, self.initializer)
            self.runner = self._processes.call
        else:
            self.shares_gil = True
        if self.shares_gil:
            self.queue.frames = under_way

    def _call_here(self, fn: Callable[..., Any], args: tuple[Any, ...], call_id: int) -> Any:
        if self.initializer is not None:
            self.initializer.run_here(on_copies=self._wants_processes)
        return call_on_copies(fn, args) if self._wants_processes else fn(*args)

    def has_run_since(self, moment: float) -> bool:
        """Whether a call is running, or has ended since `moment` in real time."""
        # The counts are read first, because a worker stamps a call before it counts as finished.
        return len(self.pending) > self.queue.size + len(self.finished) or self.ran_at >= moment

    def prepare(self, call: Call, priority: Priority) -> None:
        if self._jobs is not None:
            run = self._run_as_job(call)
            call.job = start_job(self._jobs, False, run, priority, None, self._limit, self.name, None, None)
        else:
            self._loop_thread = LoopThread.of(self.dispatcher.loop)
            # In an empty context, or its loop and threads would keep the first caller's variables alive.
            self.threads = Context().run(WorkerThreads, self.name, self._work, self._worker_did_not_start)
            self.has_threads = True

    def start_worker(self) -> None:
        assert self.threads is not None
        self.threads.order(self._workers - self.unstarted)

    def hold_worker(self, worker: Worker) -> bool:
        return hold_for_pool(worker, self, self.queue.has_high)

    def release_worker(self) -> None:
        release_one(self)

    def _work(self) -> None:
        with referee.watching(self._loop_thread) as worker:
            # This loop is not in the core, where it would keep the GIL through a whole queue of C functions.
            while self.work(worker, referee):
                pass
        if self._processes is not None:
            self._processes.retire()

    def _worker_did_not_start(self, error: BaseException, none_left: bool) -> None:
        log.error("pool %r could not start a worker: %s", self.name, error)
        if none_left:
            LoopWaker(self.dispatcher.loop, self.close).wake()  # its calls would wait for ever

    async def _run_as_job(self, call: Call) -> None:
        if not self.queue.remove(call):
            return
        if self._executor is None:
            self.run_here(call)
        else:
            started = _time.now()
            call.failed, call.outcome = outcome_of(
                call.context, submit_of(self._executor), (call.fn, *call.args)
            )
            if not call.failed:
                ended = Latch()
                call.outcome.add_done_callback(lambda _: ended.open())
                try:
                    await ended.wait()
                except asyncio.CancelledError:
                    call.outcome.cancel()
                    self.give_up(call, "closed while the call still ran", True)
                    raise
                call.failed, call.outcome = outcome_of(call.context, _result_of, (self.name, call.outcome))
                self.ran_at = _time.now()
                call.seconds = self.ran_at - started
        self.finished.append(call)
        del call
        self.collect()

    def stats(self) -> PoolStats:
        finished, in_line = len(self.finished), self.queue.size
        queued = min(in_line, self.max_queued)
        running = max(0, len(self.pending) - in_line - finished)
        running = min(running, self._workers or running)  # the workers move on between the readings
        gives_way = self.shares_gil and self._executor is None and _platform.has_gil() and can_trap()
        waiting = in_line - queued
        return PoolStats(
            self.name, self._workers, running, queued, waiting, self.completed, self.failed, gives_way
        )

    async def finish_queue(self, is_normal_exit: bool) -> None:
        """For the job that leaves its block: wait for the calls that are not to be dropped."""
        try:
            if is_normal_exit:
                await self._wait_idle()
        finally:
            # A stop cancels the job that is in the block, but nobody has cancelled the calls it submitted.
            is_stop = self.dispatcher.stopping and is_stopped(calling_job())
            if is_stop and not all(call.done() for call in self.pending):
                await self._wait_idle()

    async def _wait_idle(self, deadline: Deadline | None = None) -> None:
        """Wait for its calls to end. A cancelled call that is running ends later than its future."""
        while self.pending and not (deadline and deadline.passed):
            ended = Latch()
            call_at_end(next(reversed(self.pending)), ended.open)
            await (ended.wait() if deadline is None else deadline.wait_for(ended))

    def drop(self, call: Call) -> bool:
        """Give up a call, unless it has started. Return whether it had not."""
        if was_queued := self.queue.remove(call):
            self.give_up(call, "ran out of time before the call started", False)
        return was_queued

    def abandon(self, call: Call) -> None:
        if (processes := self._processes) is None or self.dispatcher.loop.is_closed():
            return

        def kill() -> None:
            if processes.kill_call(call_id):
                log.warning(
                    "pool %r killed the worker process of %s, which still ran %g s after it was cancelled: "
                    "give a longer stop_timeout if such calls must finish",
                    self.name,
                    _checks.describe(call.fn),
                    self.stop_timeout,
                )

        processes.cancelled.add(call_id := id(call))
        call_at_end(call, lambda: processes.cancelled.discard(call_id))
        call_at_end(call, Deadline(self.dispatcher, self.stop_timeout, kill).cancel)

    def refuse_calls(self) -> None:
        self.thread = 0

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
            self.give_up(call, "closed before the call started", False)
        if self.threads is not None:
            self.threads.order(None)
        return len(dropped)

    async def end(self, deadline: Deadline) -> None:
        """After `close`: wait for the workers, and kill or leave behind those that outlast `deadline`."""
        await self._wait_idle(deadline)
        self.collect()
        if self.threads is not None:
            await self._end_threads(self.threads, deadline)
        elif self._jobs is not None:
            if self.pending:
                text = "pool %r leaves %d calls behind in its executor after %g s"
                log.error(text, self.name, len(self.pending), self.stop_timeout)
            close_owner(self._jobs, self.stop_timeout)
            await self._jobs.wait()
        self.collect()
        for call in list(self.pending):
            self.give_up(call, "closed while the call still ran", True)
        self.failures.report_all()
        if self._host is not None:
            self._host.open.pop(self, None)
        self.block_job = None

    async def _end_threads(self, threads: WorkerThreads, deadline: Deadline) -> None:
        if self._processes is not None and await wait_for_threads([threads.keeper], deadline):
            self.kill_processes()
        # Threads with no call are on their way out, however little of the timeout remains. A thread that is
        # stuck in a call keeps the keeper alive, so then the others get only a moment.
        is_stuck = self.pending and self._processes is None
        with Deadline(self.dispatcher, 0.05 if is_stuck else SECONDS_TO_EXIT) as grace:
            if await wait_for_threads([threads.keeper], grace):
                leave_behind(threads.at_work.copy(), self.stop_timeout, self.dispatcher.instruments)

    def kill_processes(self) -> None:
        if self._processes is not None:
            self._processes.kill(self.stop_timeout)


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


def core_of(pool: Pool) -> PoolCore:
    return pool._core
