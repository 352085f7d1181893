"""Where a pool's calls run: on threads, in processes, in an executor, or as jobs."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import Context
from typing import TYPE_CHECKING, Any

from .. import _checks, _time
from .._core import (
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
    outcome_of,
    start_job,
)
from .._errors import ClosedError, log
from ._gate import hold, release_one, under_way
from ._process_main import call_on_copies
from ._reply import LoopWaker
from ._workers import WorkerThreads

if TYPE_CHECKING:
    from ._worker_processes import WorkerProcesses


class PoolCore(CallPath):
    def __init__(self, name: str, executor: Executor | None, processes: bool) -> None:
        super().__init__(name)
        self.threads: WorkerThreads | None = None  # made for the first call
        self.jobs: Owner | None = None  # of the jobs that run the calls, where there are no threads
        self.processes: WorkerProcesses | None = None
        self.is_inline = False  # its calls run on the loop's thread
        self.shares_gil = False  # its calls run on other threads of this process
        self.at_once = 1  # how many calls can run together, which an executor allows without workers
        self.workers = 0
        self._executor = executor
        self._wants_processes = processes
        self._has_high = self.queue.has_high

    def open(self, dispatcher: Dispatcher, account: Account, at_once: int, threaded: bool) -> None:
        self.opened = True
        self.dispatcher = dispatcher
        self.queue.calls.minimum_share = dispatcher.policy.minimum_share
        self.failures = FailureLog(dispatcher.loop, dispatcher.instruments)
        self.at_once = max(1, at_once) if threaded or self._executor is not None else 1
        if threaded:
            self.workers = self.unstarted = at_once
        else:
            self.jobs = Owner(dispatcher, f"pool {self.name!r}", Role.ENGINE, account)
            self._limit = None if self._executor is None else Limit(self.at_once)
        self._choose_runner(threaded)
        self.waker = LoopWaker(dispatcher.loop, self.collect)
        self.thread = dispatcher.thread

    def _choose_runner(self, threaded: bool) -> None:
        if self._executor is not None:
            name, submit = self.name, _submit_of(self._executor)
            self.runner = lambda fn, args: _result_of(name, submit(fn, *args))
            self.shares_gil = isinstance(self._executor, ThreadPoolExecutor)
        elif not threaded:
            self.runner = call_on_copies if self._wants_processes else None
            self.is_inline = True
        elif self._wants_processes:
            from ._worker_processes import WorkerProcesses  # imports multiprocessing

            self.processes = WorkerProcesses(self.name)
            self.runner = self.processes.call
        else:
            self.shares_gil = True
        if self.shares_gil:
            self.queue.frames = under_way

    def has_run_since(self, moment: float) -> bool:
        """Whether a call is running, or has ended since `moment` in real time."""
        # In this order: a worker stamps a call before it counts as finished.
        return len(self.pending) > self.queue.size + len(self.finished) or self.ran_at >= moment

    def prepare(self, call: Call, priority: Priority) -> None:
        if self.jobs is not None:
            run = self._run_as_job(call)
            call.job = start_job(self.jobs, False, run, priority, None, self._limit, self.name, None)
        else:
            work = self.work if self.processes is None else self._work_with_process
            # In an empty context, or its loop and threads would keep the first caller's variables alive.
            self.threads = Context().run(WorkerThreads, self.name, work, self._worker_did_not_start)
            self.has_threads = True

    def start_worker(self) -> None:
        assert self.threads is not None
        self.threads.order(self.workers - self.unstarted)

    def hold_worker(self) -> bool:
        return hold(self._has_high)

    def release_worker(self) -> None:
        release_one(self._has_high)

    def _work_with_process(self) -> bool:
        if not (goes_on := self.work()) and self.processes is not None:
            self.processes.retire()
        return goes_on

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
                call.context, _submit_of(self._executor), (call.fn, *call.args)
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

    def drop(self, call: Call) -> bool:
        """Give up a call, unless it has started. Return whether it had not."""
        if was_queued := self.queue.remove(call):
            self.give_up(call, "ran out of time before the call started", False)
        return was_queued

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
