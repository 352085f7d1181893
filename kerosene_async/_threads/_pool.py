"""Pool: blocking calls on worker threads, by priority."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self, TypeVar, TypeVarTuple

from .. import _checks
from .._errors import QueueFullError, log
from .._jobs import _spawn
from .._jobs._cancellation import is_finalising, wait_through_cancel
from .._jobs._counter import Counter, check_counter
from .._jobs._dispatcher import Dispatcher
from .._jobs._owner import Account, Owner
from .._jobs._priority import Priority
from .._jobs._task_slice import DEFAULT_TIME_SLICE
from ._crew import Crew
from ._managed import leave_behind, wait_for_threads
from ._workers import MOST_WORKERS, default_workers
from ._workshop import Workshop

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

    With `executor=`, the calls go to that executor, `workers` at a time, which defaults to the size of a
    standard executor; the pool does not shut it down.

    A normal exit waits for the calls for as long as one ends every `stop_timeout` seconds; an exception
    drops those that are queued. A call that outlasts the timeout is logged and left running. If the exit is
    cancelled, it drops the queued calls and still waits for the running ones. Its loop's thread only.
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
                "for a Dask client, pass client.get_executor(pure=False)"
            )
        if self._asked is None and type(size := getattr(executor, "_max_workers", None)) is int:
            self._asked = min(size, MOST_WORKERS)
        self._max_queued = _checks.whole_number("max_queued", max_queued, 1)
        self._stop_timeout = _checks.number("stop_timeout", stop_timeout, zero=True, infinite=True)
        self._workshop = Workshop(self.name, executor)
        self._pending = self._workshop.pending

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
            if not is_finalising(error):
                until = deadline or time.monotonic() + self._stop_timeout
                if cancelled := await wait_through_cancel(lambda: self._wait_stopped(until), lambda: None):
                    raise cancelled

    async def run(self, fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None) -> T:
        """Return `fn(*args)`, run on a worker, first waiting for room if the queue is full.

        The priority defaults as for spawn(). Loop's thread only. If the wait is cancelled, a queued call
        never starts, and a running one runs on and keeps its worker.
        """
        # A caller that waits for room holds its call either way, so it simply waits in the same line.
        return await self._workshop.add(fn, args, priority, None)  # type: ignore[no-any-return]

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
        workshop = self._workshop
        if workshop.queue.size >= self._max_queued:
            raise QueueFullError(
                f"pool {self.name!r} has {self._max_queued} calls queued: "
                "use `await pool.run(...)`, which waits for room, or raise max_queued"
            )
        if counter is not None:
            check_counter(counter)
        return workshop.add(fn, args, priority, counter)  # type: ignore[return-value]

    def stats(self) -> PoolStats:
        """A frozen record of its load. Loop's thread only."""
        workshop = self._workshop
        if workshop.opened:
            workshop.dispatcher.check_thread("read a pool's statistics")
        finished = len(workshop.finished)
        in_line = workshop.queue.size
        queued = min(in_line, self._max_queued)
        running = max(0, len(self._pending) - in_line - finished)
        return PoolStats(
            self.name,
            workshop.workers,
            min(running, workshop.workers or running),  # the workers move on between the readings
            queued,
            in_line - queued,
            workshop.completed,
            workshop.failed,
        )

    @property
    def _crew(self) -> Crew | None:
        return self._workshop.crew

    def _open(self, owner: Owner | None) -> None:
        if self._workshop.opened:
            raise RuntimeError(f"pool {self.name!r} can be entered only once: make a new one")
        dispatcher: Any = Dispatcher(DEFAULT_TIME_SLICE, None) if owner is None else owner.ready
        if (parts := dispatcher.parts) is not None:
            self._default = parts.workers
            parts.pools[self] = None
        size = self._default if self._asked is None else self._asked
        account = Account(None) if owner is None else owner.account
        self._workshop.open(dispatcher, account, size, threaded=bool(size and self._default))

    async def _drain(self) -> bool:
        """Wait for the calls. Return False if none ends for `stop_timeout`."""
        workshop = self._workshop
        while self._pending:
            before = workshop.completed + workshop.failed
            await workshop.wait_idle(self._stop_timeout)
            if self._pending and before == workshop.completed + workshop.failed:
                if workshop.queue.size:
                    log.error("pool %r is stuck, and drops %d queued calls", self.name, workshop.queue.size)
                return False
        return True

    def _request_stop(self) -> None:
        self._workshop.close()

    async def _wait_stopped(self, deadline: float) -> None:
        workshop = self._workshop
        await workshop.wait_idle(max(0.0, deadline - time.monotonic()))
        workshop.collect()
        if workshop.crew is not None:
            # With no call left, the threads are on their way out, however little of the timeout remains.
            grace = time.monotonic() + (0.05 if self._pending else 1.0)
            if await wait_for_threads([workshop.crew.keeper], grace):
                leave_behind(workshop.crew.at_work.copy(), self._stop_timeout)
        elif workshop.jobs is not None:
            if self._pending:
                log.error(
                    "pool %r leaves %d calls behind in its executor after %g s",
                    self.name,
                    len(self._pending),
                    self._stop_timeout,
                )
            workshop.jobs.close(self._stop_timeout)
            await workshop.jobs.wait_idle()
        workshop.collect()
        for call in list(self._pending):
            workshop.give_up(call, "closed while the call still ran")
        workshop.failures.report_all()
        if workshop.dispatcher.parts is not None:
            workshop.dispatcher.parts.pools.pop(self, None)
