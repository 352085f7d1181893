"""`to_thread`, ours and asyncio's: a call on a thread, with no pool to open."""

from __future__ import annotations

import asyncio
import functools
import math
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from typing import Any, TypeVar, TypeVarTuple

from .. import _checks, _time
from .._asyncio import shielded_from_anyio
from .._core import (
    MEDIUM,
    PRIORITY_OF_LEVEL,
    Dispatcher,
    Instruments,
    Priority,
    current_owner,
    default_level,
    level_of,
    owner_of,
    users_job,
)
from .._gate import LoopThread, referee
from .._jobs import Timeouts
from ._engine_pools import PoolSet
from ._managed import leave_behind
from ._pool import Pool, PoolCore, core_of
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


class SharedPool:
    """Opened by its first call. Its scheduler or engine ends it, after all else.

    In a server each priority has a pool of its own, so that no request waits for a lower one's thread.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._pools = PoolSet(dispatcher.root)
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
            shared._pools.open(pool := Pool(name, threads_for_blocking()), 0.0)
            shared._cores[level] = core_of(pool)
        return shared._cores[level] if shared._cores[level].thread else None

    async def finish(self, timeouts: Timeouts) -> int:
        """Run the calls that nobody has cancelled. Return how many never ran."""
        self._takes_calls = False
        for core in self._cores.values():
            core.stop_timeout = timeouts.ignoring
        self._pools.refuse_calls()
        with shielded_from_anyio():  # or each of its cancellations would begin the waits anew
            dropped = await self._pools.finish_calls(timeouts, [])
            await self._pools.close(timeouts.ignoring)
        return dropped

    def abandon(self) -> None:
        self._takes_calls = False
        for core in self._cores.values():
            core.close()


def call_for_job(call: functools.partial[Any]) -> Any:
    """For a loop's default executor: give a job's call to the shared pool. None for any other call."""
    job = users_job()
    pool = None if job is None else SharedPool.of(owner_of(job).dispatcher, None)
    if pool is None or pool.is_inline:
        return None
    call.__qualname__ = _name_of(call)  # type: ignore[attr-defined]
    return pool.add(call, (), None, None)  # a loop gives its caller an asyncio future as it is


class DefaultExecutor(ThreadPoolExecutor):
    """The threads behind `asyncio.to_thread`, on a loop of the engine's own. The loop's thread only.

    A job's call goes to the shared pool. asyncio demands a ThreadPoolExecutor, but Python waits at the exit
    for the threads of that class. So this subclass runs the other calls on daemon threads of its own.
    """

    def __init__(self) -> None:
        self._size = threads_for_blocking()
        super().__init__(self._size)
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._workers: list[threading.Thread] = []
        self._busy_since: dict[threading.Thread, float] = {}  # each worker writes its own entry
        self._left_behind: set[threading.Thread] = set()  # these take no further call
        self._is_closed = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **options: Any) -> Future[Any]:
        if self._is_closed:
            raise RuntimeError("the event loop is closing, and its threads take no new call: use a stop hook")
        call = functools.partial(fn, *args, **options)
        if (pooled := call_for_job(call)) is not None:
            return pooled  # type: ignore[no-any-return]
        if not self._idle.acquire(blocking=False) and len(self._workers) < self._size:
            self._add_worker()
        future: Future[Any] = Future()
        self._calls.put((future, call))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Have the workers end once the queue is empty. Only `finish` waits for that."""
        self._is_closed = True
        self._calls.put(None)

    async def finish(self, timeout: float) -> None:
        """Run the calls that nobody has cancelled. Leave behind each that takes a further `timeout`."""
        self.shutdown()
        began = _time.now()
        while workers := [worker for worker in set(self._workers) - self._left_behind if worker.is_alive()]:
            for worker in workers:
                if _time.now() - max(self._busy_since.get(worker, math.inf), began) >= timeout:
                    self._left_behind.add(worker)
                    leave_behind([worker], timeout, Instruments())
                    self._add_worker()  # for what is still queued
            await asyncio.sleep(_time.MILLISECOND)

    def _add_worker(self) -> None:
        name = f"asyncio_{len(self._workers)}"
        args = self._work, LoopThread.of(asyncio.get_running_loop())
        worker = threading.Thread(target=Context().run, args=args, name=name, daemon=True)
        worker.start()
        self._workers.append(worker)

    def _work(self, loop: LoopThread) -> None:
        worker = threading.current_thread()
        with referee.watching(loop) as watched:
            while worker not in self._left_behind and (call := self._calls.get()) is not None:
                self._busy_since[worker], watched.call = _time.now(), call[1]
                referee.ring()
                _answer(*call)
                watched.call = None
                del call, self._busy_since[worker]
                self._idle.release()
        self._calls.put(None)  # for the next worker


def _name_of(call: functools.partial[Any]) -> str:
    """asyncio.to_thread wraps its function in the `run` of a context."""
    is_wrapped = isinstance(getattr(call.func, "__self__", None), Context) and call.args
    return _checks.describe(call.args[0] if is_wrapped else call.func)


def _answer(future: Future[Any], fn: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(Context().run(fn))
        except BaseException as error:
            future.set_exception(error)
            del future  # the traceback leads here, which would make a cycle
