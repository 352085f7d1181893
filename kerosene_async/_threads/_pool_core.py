"""PoolCore, the side of a pool that the engine sees, and the list of all that are open under one."""

from __future__ import annotations

import asyncio
import concurrent.futures
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import Context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import _checks, _platform, _time
from .._asyncio import submit_of
from .._core import (
    DEFAULT_TIME_SLICE,
    Account,
    Call,
    CallPath,
    Dispatcher,
    FailureLog,
    Latch,
    Limit,
    Owner,
    Priority,
    Role,
    call_at_end,
    calling_job,
    is_stopped,
    outcome_of,
    start_job,
)
from .._errors import ClosedError, log
from .._gate import FrameGate, LoopThread, Worker, can_trap, frame_is_computing, referee, under_way
from .._jobs import STOP_TIMEOUT, Deadline, close_owner
from ._handover import MAX_QUEUED, LoopWaker
from ._managed import leave_behind, wait_for_threads
from ._process_main import Initializer, call_on_copies, exit_if_unguarded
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


class PoolCore(CallPath):
    """Runs a pool's calls on threads, in processes, in an executor, or as jobs.

    A pool ends in two steps: `close` drops what is queued, and `end` waits for the workers.
    """

    def __init__(
        self,
        name: str,
        workers: int | None,
        processes: bool = False,
        executor: Executor | None = None,
        initializer: Initializer | None = None,
        max_queued: int = MAX_QUEUED,
        stop_timeout: float = STOP_TIMEOUT,
    ) -> None:
        super().__init__(name)
        self.max_queued = max_queued
        self.stop_timeout = stop_timeout
        self.default_workers = default_workers()  # with 0 it starts no thread, whatever it was asked for
        self.block_job: asyncio.Task[object] | None = None  # the job in its `async with`, or leaving that
        self.is_inline = False  # its calls run on the loop's thread
        self.shares_gil = False  # its calls run on other threads of this process
        self.at_once = 1  # how many calls can run together, which an executor allows without workers
        self.threads: WorkerThreads | None = None  # made for the first call
        self._processes: WorkerProcesses | None = None
        self._jobs: Owner | None = None  # owns the jobs that run the calls, where there are no threads
        self._workers = 0
        self._asked_workers = workers
        self._executor = executor
        self._initializer = initializer
        self._wants_processes = processes

    def open(self, owner: Owner | None) -> None:
        if self.opened:
            raise RuntimeError(f"pool {self.name!r} can be entered only once: make a new one")
        dispatcher = Dispatcher(DEFAULT_TIME_SLICE, None, 0.0) if owner is None else owner.dispatcher
        self.opened, self.dispatcher = True, dispatcher
        is_chosen = is_number_of_workers_set()
        if (engine := dispatcher.locals.get(EnginePools)) is not None:
            self.default_workers, is_chosen = engine.default_workers, is_chosen or engine.is_chosen
            engine.open[self] = None
        if (size := self._asked_workers) is None:
            is_for_blocking = not (is_chosen or self._wants_processes or self._executor is not None)
            size = threads_for_blocking() if is_for_blocking else self.default_workers
        if size and self.default_workers:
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

    def _choose_runner(self) -> None:
        if self._initializer is not None or self._wants_processes:
            self.runner = self._call_here  # unless the calls go elsewhere
        if self._executor is not None:
            name, submit = self.name, submit_of(self._executor)
            self.runner = lambda fn, args, _: _result_of(name, submit(fn, *args))
            self.shares_gil = isinstance(self._executor, ThreadPoolExecutor)
        elif not self._workers:
            self.is_inline = True
        elif self._wants_processes:
            from ._worker_processes import WorkerProcesses  # imports multiprocessing

            self._processes = WorkerProcesses(self.name, self._initializer)
            self.runner = self._processes.call
        else:
            self.shares_gil = True
        if self.shares_gil:
            self.queue.frames = under_way

    def _call_here(self, fn: Callable[..., Any], args: tuple[Any, ...], call_id: int) -> Any:
        if self._initializer is not None:
            self._initializer.run_here(on_copies=self._wants_processes)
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

    def double_workers(self) -> bool:
        """For calls that wait behind stuck ones. Return False if it has the most that a pool may."""
        assert self.threads is not None
        before, self._workers = self._workers, min(2 * self._workers, MOST_WORKERS)
        for number in range(before, self._workers)[: self.queue.size]:
            self.threads.order(number + 1)
        return self._workers > before

    def hold_worker(self, worker: Worker) -> bool:
        if frame_is_computing() is None:
            return False
        worker.held_for = self
        worker.sleep(is_held=True, unless=self.queue.has_high)
        was_released, worker.held_for = worker.held_for is None, None
        return was_released or self.queue.has_high()

    def release_worker(self) -> None:
        for worker in list(referee.workers):
            if worker.held_for is self:
                worker.held_for = None
                worker.wake()
                return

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
        if (engine := self.dispatcher.locals.get(EnginePools)) is not None:
            engine.open.pop(self, None)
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


class EnginePools:
    """Every pool that is open under one engine, whoever opened it."""

    def __init__(self, dispatcher: Dispatcher, default_workers: int, is_chosen: bool) -> None:
        exit_if_unguarded()
        self.default_workers = default_workers
        self.is_chosen = is_chosen  # by the user, so it is also the size of a pool of threads
        self.open: dict[PoolCore, None] = {}  # also a pool that its user has dropped, whose threads live on
        dispatcher.locals[EnginePools] = self
        self.gate = FrameGate(LoopThread.of(dispatcher.loop))

    def have_calls(self) -> bool:
        return any(pool.pending for pool in list(self.open))

    def calls(self) -> list[Call]:
        return [call for pool in list(self.open) for call in pool.pending]

    def close_abandoned(self) -> int:
        """Close the pools whose block the stop has left behind. Return how many calls never ran."""
        dropped = 0
        for pool in [pool for pool in self.open if pool.block_job is not None and pool.block_job.cancelled()]:
            dropped += pool.close()
            pool.kill_processes()
            del self.open[pool]
        return dropped

    def busy_since(self, moment: float) -> list[str]:
        """The names of the pools whose threads have been in a call since `moment`, a `_time.now()`."""
        return [pool.name for pool in list(self.open) if pool.shares_gil and pool.has_run_since(moment)]
