"""What anyio, hypercorn, executors, multiprocessing and `os` keep to themselves. Each use has a fallback.

Every program imports this file, so it imports anyio and multiprocessing only inside functions.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextvars import Context
from opcode import opmap
from types import CodeType
from typing import Any, TypeVar

T = TypeVar("T")


class AnyioWorkers:
    """Worker threads of anyio's that only one loop uses.

    Before 4.17 each loop has its own. From then on anyio keeps one set for the whole process, so this class
    makes another. A shared worker would outlive its pool, and carry its thread-local state, such as a
    database connection, into other pools and into the host's calls.
    """

    def __init__(self) -> None:
        self._shutdown: Callable[[], object] | None = None
        self._pool: Any = None

    async def run(self, fn: Callable[[], object]) -> None:
        """Call `fn` on a worker. Raises if anyio's private class has changed, even once `fn` has begun."""
        import anyio.to_thread
        from anyio._backends import _asyncio as backend

        if not hasattr(backend, "WorkerThreadPool"):
            await anyio.to_thread.run_sync(fn, limiter=anyio.CapacityLimiter(1))
            return
        if self._shutdown is None:
            self._pool = backend.WorkerThreadPool()
            self._shutdown = self._pool.shutdown
        await self._pool.submit(Context(), fn, (), anyio.CancelScope())

    def shutdown(self) -> None:
        """Have the workers end, once their loop has closed."""
        if self._shutdown is not None:
            self._shutdown()


class AnyioThreadCalls:
    """While it is `covered`, `anyio.to_thread.run_sync` calls `run(usual, fn, args, abandon, limiter)`."""

    def __init__(self, run: Callable[..., Any]) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._users = 0
        self._undo: Callable[[], object] = int

    @contextlib.contextmanager
    def covered(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._cover()
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo()

    def _cover(self) -> None:
        """If anyio has changed, its calls stay as they are."""
        name = "run_sync_in_worker_thread"
        with contextlib.suppress(ImportError, KeyError):
            from anyio._backends._asyncio import AsyncIOBackend as backend

            before, usual = vars(backend)[name], getattr(backend, name)

            def run(func: Any, args: Any, abandon_on_cancel: bool = False, limiter: Any = None) -> Any:
                return self._run(usual, func, args, abandon_on_cancel, limiter)

            if list(inspect.signature(usual).parameters) == list(inspect.signature(run).parameters):
                setattr(backend, name, staticmethod(run))
                self._undo = functools.partial(setattr, backend, name, before)


def is_in_cancel_scope() -> bool:
    """Whether the calling task is inside one of anyio's."""
    states: Any = getattr(sys.modules.get("anyio._backends._asyncio"), "_task_states", None)
    return bool(states) and getattr(states.get(asyncio.current_task()), "cancel_scope", None) is not None


def hypercorns_stop_event() -> Any:
    """The event through which the `hypercorn` command stops this worker, which gets no signal; else None."""
    if "hypercorn.asyncio.run" not in sys.modules:
        return None
    import multiprocessing

    return getattr(multiprocessing.current_process(), "_kwargs", {}).get("shutdown_event")


class ObservedFuture(Future[T]):
    """A future whose `exception` is called whenever asyncio reads its outcome."""

    def _get_snapshot(self) -> Any:
        # From Python 3.15, asyncio.wrap_future() calls this method where it used to call exception().
        if self.done() and not self.cancelled():
            self.exception()
        return super()._get_snapshot()  # type: ignore[misc]


def size_of_executor(executor: Executor | None) -> int | None:
    """How many workers a standard executor may have. None for any other."""
    size = getattr(executor, "_max_workers", None)
    return size if type(size) is int else None


def submit_of(executor: Executor) -> Callable[..., Future[Any]]:
    """The executor's `submit`. Dask's is told not to take equal calls for one, which it would run once."""
    dasks = getattr(sys.modules.get("distributed.cfexecutor"), "ClientExecutor", ())
    return functools.partial(executor.submit, pure=False) if isinstance(executor, dasks) else executor.submit


def multiprocessing_is_exiting() -> bool:
    """Whether multiprocessing has begun to join its processes, so that a new one would hold up the exit."""
    import multiprocessing.util

    return bool(getattr(multiprocessing.util, "is_exiting", sys.is_finalizing)())


def before_multiprocessing_exits(fn: Callable[[], object]) -> Callable[[], object]:
    """Have `fn` called at the exit, before multiprocessing joins its processes. Return what undoes that."""
    import multiprocessing.util

    try:
        # Unlike atexit, this also runs in a process that multiprocessing has started.
        return multiprocessing.util.Finalize(None, fn, exitpriority=0).cancel
    except (AttributeError, TypeError):
        atexit.register(fn)  # after the import above has registered its handler, so `fn` runs first
        return functools.partial(atexit.unregister, fn)


def raw_environment() -> dict[Any, Any]:
    """A copy of the environment that is only fit for comparing. To decode it would cost as much as a call."""
    return dict(getattr(os.environ, "_data", os.environ))


def has_instruction_events(code: CodeType) -> bool:
    """Whether any tool monitors its instructions. No public call tells that of `sys.settrace`."""
    monitored, running = (
        opmap.get("INSTRUMENTED_INSTRUCTION", 0),
        getattr(code, "_co_code_adaptive", b"")[::2],
    )
    if not monitored or monitored not in running:
        return False
    # An inline cache can hold any byte. In `co_code` it is zero.
    return any(now == monitored and plain for now, plain in zip(running, code.co_code[::2], strict=True))


def shielded_from_anyio() -> contextlib.AbstractContextManager[object]:
    """For a wait that anyio would cancel on every turn. anyio needs ssl, which a browser may lack."""
    if sys.platform == "emscripten" and "ssl" not in sys.modules:
        return contextlib.nullcontext()
    import anyio

    return anyio.CancelScope(shield=True)
