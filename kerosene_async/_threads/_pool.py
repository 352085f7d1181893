"""Pools, which run blocking calls by priority: a program's own, and the engine's for streaming."""

from __future__ import annotations

import asyncio
import collections
import functools
from collections.abc import AsyncIterable, Callable, Hashable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from types import TracebackType
from typing import Self, TypeVar, TypeVarTuple

import anyio

from .. import _checks
from .._core import (
    DEFAULT_TIME_SLICE,
    Account,
    Call,
    Counter,
    Dispatcher,
    Latch,
    Owner,
    Priority,
    call_at_end,
    calling_job,
    check_counter,
    current_owner,
    following_caller,
    is_finalising,
    is_stopped,
    set_own_level,
)
from .._errors import ClosedError, QueueFullError, log
from .._jobs import Deadline, Progress, Timeouts, close_owner, reminders, reporting, wait_through_cancel
from ._gate import FrameGate
from ._pool_core import PoolCore
from ._pool_map import BatchedMap
from ._process_main import exit_if_unguarded
from ._workers import MOST_WORKERS, default_workers, leave_behind, wait_for_threads

T = TypeVar("T")
Item = TypeVar("Item")
Args = TypeVarTuple("Args")

MAX_QUEUED = 16_384


MOST_STREAMING_WORKERS = 4  # more only make a disk seek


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

    With `processes=True` each worker is a process, so functions, arguments and results must pickle. A worker
    that dies fails its call with BrokenProcessPool, and is replaced.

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
        max_queued: int = MAX_QUEUED,
        stop_timeout: float = 5.0,
    ) -> None:
        self.name = _checks.name("a pool", name)
        self._asked = None if workers is None else _checks.whole_number("workers", workers, 0, MOST_WORKERS)
        self._default = default_workers()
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
        if self._asked is None and type(size := getattr(executor, "_max_workers", None)) is int:
            self._asked = min(size, MOST_WORKERS)
        self._max_queued = _checks.whole_number("max_queued", max_queued, 1)
        self._stop_timeout = _checks.number("stop_timeout", stop_timeout, zero=True, infinite=True)
        self._leaver: asyncio.Task[object] | None = None  # that is in its block, or leaving it
        self._core = PoolCore(self.name, executor, processes)

    async def __aenter__(self) -> Self:
        self._open(current_owner())
        self._leaver = calling_job()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        core = self._core
        self._leaver = calling_job()
        try:
            if not is_finalising(error):
                await self._finish_queue(error)
        finally:
            core.close()
            if not is_finalising(error):
                # anyio would cancel on every turn, and each retry would begin the last waits anew.
                with anyio.CancelScope(shield=True), Deadline(core.dispatcher, self._stop_timeout) as limit:
                    if cancelled := await wait_through_cancel(lambda: self._end(limit), lambda: None):
                        raise cancelled

    async def run(self, fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None) -> T:
        """Return `fn(*args)`, run on a worker, first waiting for room if the queue is full.

        The priority defaults as for spawn(). Loop's thread only. If the wait is cancelled, a queued call
        never starts, and a running one runs on and keeps its worker.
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
        if core.queue.size >= self._max_queued:
            raise QueueFullError(
                f"pool {self.name!r} has {self._max_queued} calls queued: "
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
        batches = BatchedMap(self._core, fn, items, self._max_queued)
        with (
            following_caller(priority, batches.set_level),
            reporting("pool.map(progress=...)", progress, _checks.describe(fn), batches.total) as report,
        ):
            return await batches.run(report)

    def stats(self) -> PoolStats:
        """A frozen record of its load. Loop's thread only."""
        core = self._core
        if core.opened:
            core.dispatcher.check_thread("read a pool's statistics")
        finished = len(core.finished)
        in_line = core.queue.size
        queued = min(in_line, self._max_queued)
        running = max(0, len(core.pending) - in_line - finished)
        return PoolStats(
            self.name,
            core.workers,
            min(running, core.workers or running),  # the workers move on between the readings
            queued,
            in_line - queued,
            core.completed,
            core.failed,
        )

    def _open(self, owner: Owner | None) -> None:
        if self._core.opened:
            raise RuntimeError(f"pool {self.name!r} can be entered only once: make a new one")
        dispatcher = Dispatcher(DEFAULT_TIME_SLICE, None, 0.0) if owner is None else owner.dispatcher
        if engine_pools := dispatcher.locals.get(EnginePools):
            self._default = engine_pools.default_workers
            engine_pools.open[self] = None
        size = self._default if self._asked is None else self._asked
        account = Account(None) if owner is None else owner.account
        self._core.open(dispatcher, account, size, threaded=bool(size and self._default))

    async def _finish_queue(self, error: BaseException | None) -> None:
        try:
            if error is None:
                await _wait_idle(self._core)
        finally:
            # A stop cancels the job that is in the block, but nobody has cancelled the calls it submitted.
            is_stop = self._core.dispatcher.stopping and is_stopped(calling_job())
            if is_stop and not all(call.done() for call in self._core.pending):
                await _wait_idle(self._core)

    async def _end(self, deadline: Deadline) -> None:
        """Once its core has closed: see the workers out."""
        core = self._core
        await _wait_idle(core, deadline)
        core.collect()
        if core.threads is not None:
            if core.processes is not None and await wait_for_threads([core.threads.keeper], deadline):
                core.processes.kill(self._stop_timeout)
            # With no call left, the threads are on their way out, however little of the timeout remains.
            with Deadline(core.dispatcher, 0.05 if core.pending and not core.processes else 1.0) as grace:
                if await wait_for_threads([core.threads.keeper], grace):
                    leave_behind(core.threads.at_work.copy(), self._stop_timeout, core.dispatcher.instruments)
        elif core.jobs is not None:
            if core.pending:
                text = "pool %r leaves %d calls behind in its executor after %g s"
                log.error(text, self.name, len(core.pending), self._stop_timeout)
            close_owner(core.jobs, self._stop_timeout)
            await core.jobs.wait()
        core.collect()
        for call in list(core.pending):
            core.give_up(call, "closed while the call still ran", True)
        core.failures.report_all()
        if engine_pools := core.dispatcher.locals.get(EnginePools):
            engine_pools.open.pop(self, None)
        self._leaver = None


class PoolSet:
    """The pools of one module or scope."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._pools: list[Pool] = []
        self._grace = 0.0  # the longest that any of them was given

    def open(self, pool: Pool, grace: float) -> None:
        pool._open(self._owner)
        self._pools.append(pool)
        self._grace = max(self._grace, grace)

    def calls(self) -> list[Call]:
        return [call for pool in self._pools for call in pool._core.pending]

    def refuse_calls(self) -> None:
        for pool in self._pools:
            pool._core.refuse_calls()

    async def finish_calls(self, timeouts: Timeouts, elsewhere: list[Call]) -> int:
        """Wait for their calls, and for some on other pools. Return how many of theirs never ran.

        A queue gets the time for what is at work. A running call gets the time for what ignores a stop,
        counted from when the queue last moved.
        """
        own, timeouts = self.calls(), Timeouts(*(max(seconds, self._grace) for seconds in timeouts))
        left = {call: None for call in own + elsewhere if not call.is_overdue}
        if not left:
            return 0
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
                if for_queue.passed and has_queue:
                    dropped = sum(
                        pool._core.drop(call)
                        for pool in self._pools
                        for call in list(pool._core.pending)
                        if call in left
                    )
                    for call in [call for call in left if call.is_queued()]:
                        call.owner = None  # so that its maker does not wait for it again
                        del left[call]  # on a pool that stays open, it still runs before any later call
                    has_queue = False
                if for_one.passed and not has_queue:
                    break
        for call in left:
            call.is_overdue = True
        if late := [call for call in set(elsewhere).difference(own) if call in left]:
            log.error(
                "%s stops without waiting any longer for %s, which is still running after %g s",
                self._owner.label,
                ", ".join(f"{_checks.describe(call.fn)!r} on pool {call.pool.name!r}" for call in late),
                timeouts.ignoring,
            )
        return dropped

    async def close(self, timeout: float) -> None:
        while self._pools:
            core = (pool := self._pools.pop())._core
            core.close()
            with Deadline(core.dispatcher, 0.0 if core.pending else timeout) as deadline:
                await pool._end(deadline)


class EnginePools:
    """Every pool that is open under one engine, whoever opened it."""

    def __init__(self, dispatcher: Dispatcher, default_workers: int) -> None:
        exit_if_unguarded()
        self.default_workers = default_workers
        self.gate = FrameGate(dispatcher)
        self.open: dict[Pool, None] = {}  # also one that its user has dropped, since its threads live on
        dispatcher.locals[EnginePools] = self

    def have_calls(self) -> bool:
        return any(pool._core.pending for pool in list(self.open))

    def calls(self) -> list[Call]:
        return [call for pool in list(self.open) for call in pool._core.pending]

    def close_abandoned(self) -> int:
        """Close the pools whose block the stop has left behind. Return how many calls never ran."""
        dropped = 0
        for pool in [pool for pool in self.open if pool._leaver is not None and pool._leaver.cancelled()]:
            dropped += pool._core.close()
            if pool._core.processes is not None:
                pool._core.processes.kill(pool._stop_timeout)
            del self.open[pool]
        return dropped

    def busy_since(self, moment: float) -> list[str]:
        """The names of the pools whose threads have been in a call since `moment`, a `_time.now()`."""
        cores = (pool._core for pool in list(self.open))
        return [core.name for core in cores if core.shares_gil and core.has_run_since(moment)]


class Streaming:
    """`ctx.streaming`: a pool of at most four workers that every module shares. Engine's thread only."""

    def __init__(self) -> None:
        self._opened: Pool | None = None
        # For each key: its call, a latch that opens at the end, and how many requests are live at each level.
        self._loads: dict[Hashable, tuple[Call, Latch, collections.Counter[int]]] = {}

    async def run(self, fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None) -> T:
        """`Pool.run` on the streaming pool: it suspends; cancelled, it drops a queued call."""
        return await self._pool.run(fn, *args, priority=priority)

    async def load(
        self, key: Hashable, fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None
    ) -> T:
        """`run`, but requests for one `key` that overlap in time share one call. It is not a cache.

        The call has the highest priority among those that are live. Cancelling one request leaves the
        others; when all are cancelled, a call that has not started is dropped.
        """
        core = self._pool._core
        if callable(key) and not callable(fn):
            raise TypeError("streaming.load() takes a key first: write load(key, fn, *args)")
        _checks.plain_function("streaming.load()", fn)
        core.check_caller()
        try:
            load = self._loads.get(key)
        except TypeError:
            raise TypeError(
                f"streaming.load() needs a hashable key, not {_checks.describe(key)}: use a string or a tuple"
            ) from None
        if load is None:
            load = self._loads[key] = core.add(fn, args, priority, None), Latch(), collections.Counter()
            load[0].on_end = lambda: self._loads.pop(key)[1].open()
        call, ended, requests = load
        counted: list[int] = []  # the level of this request, while it is live

        def set_level(*level: int) -> None:
            requests.subtract(counted)
            counted[:] = level
            requests.update(counted)
            if levels := +requests:
                set_own_level(call, min(levels))
            else:
                core.withdraw(call)

        try:
            with following_caller(priority, set_level):
                await ended.wait()
        finally:
            set_level()
        return call.result()  # type: ignore[no-any-return]

    @property
    def _pool(self) -> Pool:
        if self._opened is None:
            raise ClosedError("streaming is not open yet: use it from a module's hooks or jobs")
        return self._opened


def open_streaming(streaming: Streaming, pool: Pool) -> None:
    streaming._opened = pool


def core_of(streaming: Streaming) -> PoolCore:
    return streaming._pool._core


async def _wait_idle(core: PoolCore, deadline: Deadline | None = None) -> None:
    """Wait for its calls to end, which for a cancelled call is later than its future."""
    while core.pending and not (deadline and deadline.passed):
        ended = Latch()
        call_at_end(next(reversed(core.pending)), ended.open)
        await (ended.wait() if deadline is None else deadline.wait_for(ended))
