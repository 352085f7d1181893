"""Calls on threads with no pool to open: `to_thread`, be it ours, asyncio's or anyio's."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import Any, TypeVar, TypeVarTuple

from .. import _checks, _time
from .._asyncio import AnyioThreadCalls, default_executor, shielded_from_anyio, size_of_executor
from .._core import (
    MEDIUM,
    PRIORITY_OF_LEVEL,
    Dispatcher,
    Job,
    Priority,
    Role,
    acting_job,
    current_owner,
    default_level,
    level_of,
    note_queued,
    owner_of,
    users_job,
)
from .._gate import LoopThread, Worker, referee
from .._jobs import Deadline, Timeouts
from .._platform import short_switch_interval
from ._pool import Pool, PoolSet, core_of
from ._pool_core import PoolCore
from ._workers import threads_for_blocking

T = TypeVar("T")
Args = TypeVarTuple("Args")


async def to_thread(fn: Callable[[*Args], T], *args: *Args, priority: Priority | None = None) -> T:
    """Return `fn(*args)`, run on a thread of a pool that the whole scheduler shares. See `Pool.run`.

    Python code in it gives way to frames and to higher work. With no scheduler, it is `asyncio.to_thread`.
    """
    owner = current_owner()
    if owner is not None and (pool := SharedPool.of(owner.dispatcher, priority)) is not None:
        return await pool.add(fn, args, priority, None)  # type: ignore[no-any-return]
    _checks.plain_function("to_thread()", fn)
    if priority is not None:
        level_of(priority)
    return await asyncio.to_thread(fn, *args)


class SharedPool(PoolSet):
    """Opened by its first call. Its scheduler or engine ends it, after all else.

    In a server each priority has a pool of its own, so that no request waits for a lower one's thread.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher.root)
        self._cores: dict[int, PoolCore] = {}  # by level
        self._takes_calls = True

    @staticmethod
    def of(dispatcher: Dispatcher, priority: Priority | None) -> PoolCore | None:
        """None once it takes no more calls."""
        if dispatcher.shared_pool is None:
            dispatcher.shared_pool = SharedPool(dispatcher)
        shared: SharedPool = dispatcher.shared_pool
        if not (shared and shared._takes_calls):
            return None
        level = MEDIUM
        if dispatcher.turns.admission is not None:
            level = default_level() if priority is None else level_of(priority)
        if level not in shared._cores:
            name = "to_thread" if level == MEDIUM else f"to_thread {PRIORITY_OF_LEVEL[level].name}"
            shared.open(pool := Pool(name, threads_for_blocking()), 0.0)
            shared._cores[level] = core_of(pool)
        return shared._cores[level] if shared._cores[level].thread else None

    async def finish(self, timeouts: Timeouts) -> int:
        """Run the calls that nobody has cancelled. Return how many never ran."""
        self._takes_calls = False
        for core in self._cores.values():
            core.stop_timeout = timeouts.ignoring
        self.refuse_calls()
        with shielded_from_anyio():  # or each of its cancellations would begin the waits anew
            dropped = await self.finish_calls(timeouts, [])
            await self.close(timeouts.ignoring)
        return dropped

    def abandon(self) -> None:
        self._takes_calls = False
        for core in self._cores.values():
            core.close()


def _pool_of_job() -> PoolCore | None:
    """The shared pool of the calling job or frame hook, if that has threads, which asyncio promises.

    Not for a `start`: its call may be a loop that `stop` ends, and `stop` would wait for that call.
    """
    job = acting_job()
    if job is None or owner_of(job).role is Role.LIFECYCLE:
        return None
    pool = SharedPool.of(owner_of(job).dispatcher, None)
    return None if pool is None or pool.is_inline else pool


def _named_call(fn: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Callable[[], Any]:
    """For the log. asyncio.to_thread wraps its function in the `run` of a context."""
    call = functools.partial(fn, *args, **options)
    is_wrapped = isinstance(getattr(call.func, "__self__", None), Context) and call.args
    vars(call)["__qualname__"] = _checks.describe(call.args[0] if is_wrapped else call.func)
    return call


class DefaultExecutor(ThreadPoolExecutor):
    """Behind `asyncio.to_thread`, on a loop of the engine's own. The loop's thread only.

    asyncio demands this base class, whose threads would hold up the exit, and passes on an asyncio future as
    it is. So a job's call goes to the shared pool, and any other to a pool that outlasts the engine.
    """

    _pool: PoolCore | None = None
    _is_closed = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        if self._is_closed:
            raise RuntimeError("the event loop is closing, and its threads take no new call: use a stop hook")
        call = _named_call(fn, args, options)
        if (shared := _pool_of_job()) is not None:
            return shared.add(call, (), None, None)
        if self._pool is None:
            pool = PoolCore("asyncio", size := threads_for_blocking())
            pool.default_workers = size  # asyncio promises a thread, even with KEROSENE_THREADS=0
            pool.open(None)
            self._pool = pool
        return self._pool.add(call, (), Priority.MEDIUM, None)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse new calls. If the loop has closed without `finish`, also dismiss the workers."""
        self._is_closed = True
        if self._pool is not None and self._pool.dispatcher.loop.is_closed():
            self._pool.close()

    async def finish(self, timeout: float) -> None:
        """Run the calls that nobody has cancelled. Leave behind each that takes a further `timeout`."""
        self.shutdown()
        if (pool := self._pool) is None:
            return
        while queued := pool.queue.size:
            with Deadline(pool.dispatcher, timeout) as deadline:
                while pool.queue.size == queued and not deadline.passed:
                    await asyncio.sleep(_time.MILLISECOND)
            if deadline.passed and not pool.double_workers():
                break
        pool.stop_timeout = timeout
        pool.close()
        with Deadline(pool.dispatcher, timeout) as deadline:
            await pool.end(deadline)


class HandlerThreads:
    """The calls that one dispatcher's jobs give to anyio. It is made for the first of them."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        import anyio

        self._loop = LoopThread.of(dispatcher.loop)
        self._usual = anyio.to_thread.current_default_thread_limiter()
        self._limiters = {each: anyio.CapacityLimiter(1) for each in Priority} | {
            Priority.MEDIUM: self._usual
        }
        self._calls: Counter[object] = Counter()  # by limiter, those that have not ended
        self._here = threading.local()
        changes = contextlib.ExitStack()
        dispatcher.at_close.append(changes.close)
        # Or each call would start the referee's thread.
        changes.enter_context(referee.watching(self._loop, parks=False))
        changes.enter_context(short_switch_interval())

    async def run(self, usual: Any, job: Job[Any], fn: Any, args: Any, abandon: bool, limiter: Any) -> Any:
        if limiter is None:
            limiter = self._limiters[job.priority]
            if limiter.total_tokens != self._usual.total_tokens:
                limiter.total_tokens = self._usual.total_tokens
        place = _Place()
        self._calls[limiter] += 1
        note_queued(place, True, self._calls[limiter] <= limiter.total_tokens)
        try:
            return await usual(self._on_worker, (place, job, fn, args), abandon, limiter)
        finally:
            place.is_left = place.has_ended = True
            self._calls[limiter] -= 1
            if not self._calls[limiter]:
                del self._calls[limiter]

    def _on_worker(self, place: _Place, job: Job[Any], fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        place.is_left = True
        if (worker := getattr(self._here, "worker", None)) is None:
            worker = self._here.worker = Worker(self._loop, referee.may_sleep)
        return referee.run_as_guest(worker, job, fn, args)


class _Place:
    """That of a call on its way to a thread."""

    is_left = has_ended = False

    def is_queued(self) -> bool:
        return not self.is_left

    def done(self) -> bool:
        return self.has_ended


def _served_job() -> Job[Any] | None:
    """The calling job, if it belongs to a server."""
    job = users_job()
    return None if job is None or owner_of(job).dispatcher.turns.admission is None else job


def _run_for_anyio(usual: Any, fn: Any, args: Any, abandon: bool, limiter: Any) -> Any:
    if (job := _served_job()) is None or (dispatcher := owner_of(job).dispatcher).is_closed:
        return usual(fn, args, abandon, limiter)
    if HandlerThreads not in dispatcher.locals:
        dispatcher.locals[HandlerThreads] = HandlerThreads(dispatcher)
    return dispatcher.locals[HandlerThreads].run(usual, job, fn, args, abandon, limiter)


_anyio_calls = AnyioThreadCalls(_run_for_anyio)


class _ServersExecutor(ThreadPoolExecutor):
    """asyncio's own, except for the calls of a server's jobs. A loop cannot be rid of it, so it stays."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        pool = None if _served_job() is None else _pool_of_job()
        if pool is None:
            return super().submit(fn, *args, **options)
        return pool.add(_named_call(fn, args, options), (), None, None)


@contextlib.contextmanager
def handler_threads(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Give each priority threads of its own for a framework's plain `def` handlers and dependencies.

    Starlette and FastAPI use anyio's workers, and Litestar the loop's default executor. One that the program
    has chosen, of another class or size than asyncio's, is kept.
    """
    before, ours = default_executor(loop), _ServersExecutor(thread_name_prefix="asyncio")
    is_usual = type(before) is ThreadPoolExecutor and size_of_executor(before) == size_of_executor(ours)
    if before is None or is_usual:
        loop.set_default_executor(ours)
    with _anyio_calls.covered():
        yield
