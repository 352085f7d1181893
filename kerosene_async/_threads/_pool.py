"""Pool, which runs blocking calls by priority, and how a stop waits for the pools of one owner."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterable, Callable, Iterable
from concurrent.futures import Executor
from types import TracebackType
from typing import Any, Self, TypeVar, TypeVarTuple

from .. import _checks
from .._asyncio import shielded_from_anyio, size_of_executor
from .._core import (
    Call,
    Counter,
    Latch,
    Owner,
    Priority,
    call_at_end,
    calling_job,
    check_counter,
    current_owner,
    following_caller,
    is_finalising,
)
from .._errors import QueueFullError, log
from .._jobs import Deadline, Progress, Timeouts, reminders, reporting, wait_through_cancel
from ._handover import MAX_QUEUED
from ._pool_core import PoolCore, PoolStats
from ._pool_map import BatchedMap
from ._process_main import Initializer, exit_if_unguarded
from ._workers import MOST_WORKERS

T = TypeVar("T")
Item = TypeVar("Item")
Args = TypeVarTuple("Args")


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
        first = None if initializer is None else Initializer(name, initializer, tuple(initargs))
        self._core = PoolCore(name, workers, processes, executor, first, max_queued, stop_timeout)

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
        self._core.check_caller()
        batches = BatchedMap(self._core, fn, items)
        with (
            following_caller(priority, batches.set_level),
            reporting("pool.map(progress=...)", progress, _checks.describe(fn), batches.total) as report,
        ):
            return await batches.run(report)

    def stats(self) -> PoolStats:
        """A frozen record of its load. Any thread."""
        return self._core.stats()


def core_of(pool: Pool) -> PoolCore:
    return pool._core


class PoolSet:
    """The pools of one module or scope."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._pools: list[PoolCore] = []
        self._grace = 0.0  # the longest that any of them was given

    def open(self, pool: Pool, grace: float) -> None:
        pool._core.open(self._owner)
        self._pools.append(pool._core)
        self._grace = max(self._grace, grace)

    def calls(self) -> list[Call]:
        return [call for pool in self._pools for call in pool.pending]

    def refuse_calls(self) -> None:
        for pool in self._pools:
            pool.refuse_calls()

    async def finish_calls(self, timeouts: Timeouts, elsewhere: list[Call]) -> int:
        """Wait for their calls, and for the calls `elsewhere`. Return how many of their own never ran.

        The queue gets `timeouts.at_work`. Running calls get `timeouts.ignoring` from when one last ended.
        """
        left = {call: None for call in self.calls() + elsewhere if not call.is_overdue}
        if not left:
            return 0
        timeouts = Timeouts(*(max(seconds, self._grace) for seconds in timeouts))
        dispatcher, dropped = self._owner.dispatcher, 0
        longest = timeouts.at_work if any(call.is_queued() for call in left) else timeouts.ignoring

        def on_end(call: Call) -> None:
            if call in left:
                del left[call]
                one_ended.open()

        for call in left:
            call_at_end(call, functools.partial(on_end, call))
        with (
            reminders(dispatcher, f"the pool calls of {self._owner.label}", longest),
            Deadline(dispatcher, timeouts.at_work) as for_queue,
        ):
            while left:
                has_queue = any(call.is_queued() for call in reversed(left))
                one_ended = Latch()
                with Deadline(dispatcher, timeouts.ignoring) as for_one:
                    await for_one.wait_for(one_ended)
                if has_queue and for_queue.passed:
                    dropped += self._give_up_queued(left)
                    has_queue = False
                if for_one.passed and not has_queue:
                    break
        self._mark_overdue(list(left), timeouts.ignoring)
        return dropped

    def _give_up_queued(self, left: dict[Call, None]) -> int:
        """Take the calls that have not started out of `left`. Return how many were dropped."""
        dropped = sum(pool.drop(call) for pool in self._pools for call in list(pool.pending) if call in left)
        # The others are on pools that stay open, where they still run before any later call.
        for call in [call for call in left if call.is_queued()]:
            call.owner = None  # so that its module does not wait for it again
            del left[call]
        return dropped

    def _mark_overdue(self, running: list[Call], seconds: float) -> None:
        """Its own pools report their workers when they end, so only calls on other pools are logged here."""
        for call in running:
            call.is_overdue = True
        if late := [call for call in running if call.pool not in self._pools]:
            log.error(
                "%s stops without waiting any longer for %s, which is still running after %g s",
                self._owner.label,
                ", ".join(f"{_checks.describe(call.fn)!r} on pool {call.pool.name!r}" for call in late),
                seconds,
            )

    async def close(self, timeout: float) -> None:
        """After `finish_calls`, so a call that still runs has had its time."""
        while self._pools:
            pool = self._pools.pop()
            pool.close()
            with Deadline(pool.dispatcher, 0.0 if pool.pending else timeout) as deadline:
                await pool.end(deadline)
