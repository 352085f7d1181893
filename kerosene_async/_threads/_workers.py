"""The threads that the package starts: managed ones, those of `asyncio.to_thread`, and a pool's."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, copy_context
from dataclasses import dataclass
from typing import Any

import anyio
import anyio.to_thread

from .. import _checks, _platform, _time
from .._core import Instruments, Owner
from .._errors import ClosedError, log
from .._jobs import Deadline
from .._platform import HAS_THREADS, usable_cores
from ._timing import wait_on_time

_stack_size_lock = threading.Lock()  # threading.stack_size() is one setting for the whole process

MOST_WORKERS = 1024


class StopToken:
    """Tells a managed thread when to return. Any thread may use it."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event = threading.Event()

    @property
    def stopped(self) -> bool:
        """Whether a stop has been asked for."""
        return self._event.is_set()

    def sleep(self, seconds: float) -> bool:
        """Block for `seconds`. Return True as soon as a stop is asked for, else False."""
        seconds = _checks.number("the seconds of token.sleep()", seconds, zero=True, infinite=True)
        return wait_on_time(self._event, seconds)


@dataclass(frozen=True, slots=True)
class ThreadStats:
    name: str
    module: str
    stopping: bool


class ThreadSet:
    """One owner's threads. They are daemons, so that one which is left behind cannot delay the exit."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._tokens: dict[threading.Thread, StopToken] = {}

    def start(
        self,
        name: str,
        fn: Callable[[StopToken], object],
        on_crash: Callable[[BaseException], object],
        stack_size: int | None = None,
    ) -> tuple[threading.Thread, StopToken]:
        token = StopToken()

        def run() -> None:
            try:
                fn(token)
            except BaseException as error:
                was_told = isinstance(error, ClosedError) and token.stopped
                if not (was_told or self._owner.excuses(error, copy_context())):
                    on_crash(error)

        args = (self._owner.new_context(), run)
        thread = threading.Thread(target=self._owner.call, args=args, name=name, daemon=True)
        _start(thread, stack_size)
        self._tokens = {each: its for each, its in self._tokens.items() if each.is_alive()}
        self._tokens[thread] = token
        return thread, token

    def request_stop(self) -> None:
        for token in self._tokens.values():
            request_stop(token)

    async def wait(self, deadline: Deadline) -> None:
        """Wait for the threads, and leave behind those that outlast `deadline`."""
        stuck = await wait_for_threads(list(self._tokens), deadline)
        # A closing scope and a halting engine can both be waiting for one ticker; the first reports it.
        stuck = [thread for thread in stuck if self._tokens.pop(thread, None)]
        leave_behind(stuck, deadline.seconds, self._owner.dispatcher.instruments)

    def stats(self) -> list[ThreadStats]:
        module = self._owner.account.module or ""
        return [
            ThreadStats(each.name, module, token.stopped)
            for each, token in self._tokens.items()
            if each.is_alive()
        ]


def request_stop(token: StopToken) -> None:
    token._event.set()


def _start(thread: threading.Thread, stack_size: int | None) -> None:
    with _stack_size_lock:
        if stack_size is None:
            thread.start()
            return
        usual = _platform.set_stack_size(stack_size)
        try:
            thread.start()
        finally:
            threading.stack_size(usual)


async def wait_for_threads(threads: list[threading.Thread], deadline: Deadline) -> list[threading.Thread]:
    """Wait until they have ended or the deadline has passed. Return those still alive.

    It polls: a thread can announce that it is about to end, but not that it has.
    """
    pause = 0.001
    while (threads := [thread for thread in threads if thread.is_alive()]) and not deadline.passed:
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return threads


def leave_behind(threads: Collection[threading.Thread], timeout: float, instruments: Instruments) -> None:
    frames = sys._current_frames() if threads else {}
    for thread in threads:
        frame = frames.get(thread.ident or 0)
        stack = "".join(traceback.format_stack(frame)).rstrip() if frame else ""
        log.error(
            "thread %r did not stop within %g s and is left behind, at:\n%s", thread.name, timeout, stack
        )
        instruments.tell("left_behind", "thread", repr(thread.name))


class DefaultExecutor(ThreadPoolExecutor):
    """The threads behind `asyncio.to_thread`, on a loop of the engine's own. The loop's thread only.

    They are daemons, whereas Python waits at the exit for those of the class that asyncio demands.
    """

    def __init__(self) -> None:
        self._size = min(32, (os.cpu_count() or 1) + 4)  # as asyncio's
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
        if not self._idle.acquire(blocking=False) and len(self._workers) < self._size:
            self._add_worker()
        future: Future[Any] = Future()
        self._calls.put((future, functools.partial(fn, *args, **options)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Have the workers end once the queue is empty. Only `finish` waits for that."""
        self._is_closed = True
        self._calls.put(None)

    async def finish(self, timeout: float) -> None:
        """Run the calls that nobody has cancelled. Leave behind each that takes `timeout` from here on."""
        self.shutdown()
        began = _time.now()
        while workers := [worker for worker in set(self._workers) - self._left_behind if worker.is_alive()]:
            for worker in workers:
                if _time.now() - max(self._busy_since.get(worker, math.inf), began) >= timeout:
                    self._left_behind.add(worker)
                    leave_behind([worker], timeout, Instruments())
                    self._add_worker()  # for what is still queued
            await asyncio.sleep(0.001)

    def _add_worker(self) -> None:
        name = f"asyncio_{len(self._workers)}"
        worker = threading.Thread(target=Context().run, args=(self._work,), name=name, daemon=True)
        worker.start()
        self._workers.append(worker)

    def _work(self) -> None:
        worker = threading.current_thread()
        while worker not in self._left_behind and (call := self._calls.get()) is not None:
            self._busy_since[worker] = _time.now()
            _answer(*call)
            del call, self._busy_since[worker]
            self._idle.release()
        self._calls.put(None)  # for the next worker


def _answer(future: Future[Any], fn: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(Context().run(fn))
        except BaseException as error:
            future.set_exception(error)
            del future  # the traceback leads here, which would make a cycle


def default_workers() -> int:
    """`KEROSENE_THREADS` if it is set, else the usable cores less one, and at least 1. Any thread.

    The usable cores are `-X cpu_count` or `PYTHON_CPU_COUNT`, else those that the process may run on, cut to
    a container's CPU quota. Zero, as in a browser, means no threads: tickers run inside the frame, and pool
    calls run as jobs.
    """
    if not HAS_THREADS:
        return 0
    text = os.environ.get("KEROSENE_THREADS", "").strip()
    if not text:
        return max(1, min(usable_cores() - 1, MOST_WORKERS))
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) <= MOST_WORKERS):
        raise ValueError(
            f"KEROSENE_THREADS must be a whole number from 0 to {MOST_WORKERS}, not {text!r}: "
            "unset it to use the default"
        )
    return int(text)


def workers_for_engine(asked: int | None) -> int:
    """A game that asks for workers still runs where there are no threads."""
    if asked is None:
        return default_workers()
    asked = _checks.whole_number("workers", asked, 0, MOST_WORKERS)
    return asked if HAS_THREADS else 0


class _KeeperLoop(asyncio.SelectorEventLoop):
    """`anyio.from_thread` takes this for the loop that made a pool call, so it refuses what a call sends."""

    def __init__(self, at_work: set[threading.Thread]) -> None:
        super().__init__()
        self._at_work = at_work

    def call_soon_threadsafe(self, *args: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        if threading.current_thread() in self._at_work:
            raise RuntimeError(
                "anyio.from_thread cannot find your event loop from a pool call: "
                "pass it token=, or use mailbox.call() or asyncio.run_coroutine_threadsafe()"
            )
        return super().call_soon_threadsafe(*args, **options)


class WorkerThreads:
    """Borrows anyio workers, each once and for good, to call `work` until that returns False.

    Before anyio 4.17, a worker belongs to the loop that starts it, and inherits that thread's daemon flag.
    Started from the host's loop, a stuck one would hold up the process's exit. So a daemon thread, the
    keeper, runs a loop of its own for them; that also leaves the host's thread limiter alone.
    """

    def __init__(
        self, name: str, work: Callable[[], bool], on_error: Callable[[BaseException, bool], object]
    ) -> None:
        self._name = name
        self._work = work
        self._on_error = on_error  # on the keeper: a worker could not start, and whether no other has
        self._borrowed = 0
        self.at_work: set[threading.Thread] = set()  # those that have not returned from their last call
        self._loop = _KeeperLoop(self.at_work)
        self._orders: asyncio.Queue[int | None] = asyncio.Queue()  # a worker's number, or None to finish
        self._unshared: Any = None  # see `_unshared_pool`
        self._workers: dict[int, threading.Thread] = {}  # by number
        self.keeper = threading.Thread(target=self._keep, name="kerosene-keeper", daemon=True)
        try:
            self.keeper.start()
        except RuntimeError:
            self._loop.close()
            raise

    def order(self, number: int | None) -> None:
        with contextlib.suppress(RuntimeError):  # the keeper has gone
            self._loop.call_soon_threadsafe(self._orders.put_nowait, number, context=Context())

    def _keep(self) -> None:
        try:
            # Not run_until_complete(): anyio before 4.15 would keep that task, and so this loop, for ever.
            serving = self._loop.create_task(self._serve())
            serving.add_done_callback(lambda _: self._loop.stop())
            self._loop.run_forever()
        finally:
            self._loop.close()
        if self._unshared is not None:
            self._unshared.shutdown()
        for worker in list(self._workers.values()):
            worker.join()

    async def _serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            while (number := await self._orders.get()) is not None:
                group.create_task(self._borrow(number))

    async def _borrow(self, number: int) -> None:
        self._borrowed += 1
        try:
            self._unshared = self._unshared or _unshared_pool()
            if self._unshared is None:
                await anyio.to_thread.run_sync(self._on_worker, number, limiter=anyio.CapacityLimiter(1))
            else:
                await self._unshared.submit(Context(), self._on_worker, (number,), anyio.CancelScope())
        except Exception:  # anyio's private class may have changed
            self._start_plain_thread(number)

    def _start_plain_thread(self, number: int) -> None:
        thread = threading.Thread(target=self._on_worker, args=(number,), daemon=True)
        try:
            thread.start()
        except Exception as error:
            self._borrowed -= 1
            self._on_error(error, not self._borrowed)
        else:
            self._workers.setdefault(number, thread)  # now, so that the keeper cannot end without joining it

    def _on_worker(self, number: int) -> None:
        thread = threading.current_thread()
        if self._workers.setdefault(number, thread) is not thread:
            return  # anyio failed only after it had started a worker, so two came for one place
        thread.name = f"kerosene-{self._name}-{number}"
        self.at_work.add(thread)
        try:
            while self._work():  # compiled, this loop would keep the GIL through a whole queue of C functions
                pass
        finally:
            self.at_work.discard(thread)


def _unshared_pool() -> Any:
    """From 4.17, anyio keeps one set of workers for the whole process. This makes another; None before that.

    A shared worker would outlive our pool, and carry its thread-local state, such as a database connection,
    into other pools and into the host's calls.
    """
    from anyio._backends import _asyncio as backend  # slow, so it is left to the keeper

    kind = getattr(backend, "WorkerThreadPool", None)
    return None if kind is None else kind()
