"""A pool's worker threads: how many there are by default, and how they are borrowed from anyio."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import threading
from collections.abc import Callable
from contextvars import Context
from typing import Any

from .. import _checks
from .._asyncio import AnyioWorkers
from .._platform import HAS_THREADS, usable_cores

MOST_WORKERS = 1024
SECONDS_TO_EXIT = 1.0  # for a worker with no call, thread or process, to end by itself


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


def threads_for_blocking() -> int:
    """As many as asyncio has. Most such calls wait, and those that compute in Python take turns."""
    return min(32, usable_cores() + 4)


def is_number_of_workers_set() -> bool:
    return bool(os.environ.get("KEROSENE_THREADS", "").strip())


def workers_for_engine(asked: int | None) -> int:
    """A game that asks for workers still runs where there are no threads."""
    if asked is None:
        return default_workers()
    asked = _checks.whole_number("workers", asked, 0, MOST_WORKERS)
    return asked if HAS_THREADS else 0


class _KeeperLoop(asyncio.SelectorEventLoop):
    """Refuses what a pool call sends it, since `anyio.from_thread` mistakes it for the caller's loop."""

    def __init__(self, at_work: set[threading.Thread]) -> None:
        super().__init__()
        self._at_work = at_work
        self._waking = threading.RLock()  # a finaliser may close the pool in the middle of a wake-up

    def call_soon_threadsafe(self, *args: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        if threading.current_thread() in self._at_work:
            raise RuntimeError(
                "anyio.from_thread cannot find your event loop from a pool call: "
                "pass it token=, or use mailbox.call() or asyncio.run_coroutine_threadsafe()"
            )
        with self._waking:  # Wine refuses a send that overlaps another, and asyncio then loses that wake-up
            return super().call_soon_threadsafe(*args, **options)


class WorkerThreads:
    """Borrows anyio workers, each once and for good, to call `work`.

    Before anyio 4.17, a worker belongs to the loop that starts it, and inherits that thread's daemon flag.
    Started from the host's loop, a stuck one would hold up the process's exit. So a daemon thread, the
    keeper, runs a loop of its own for them; that also leaves the host's thread limiter alone.
    """

    def __init__(
        self, name: str, work: Callable[[], None], on_error: Callable[[BaseException, bool], object]
    ) -> None:
        self._name = name
        self._work = work
        self._on_error = on_error  # gets the error of a failed start, and whether the pool has no worker
        self._borrowed = 0
        self.at_work: set[threading.Thread] = set()  # those that have not returned from their last call
        self._loop = _KeeperLoop(self.at_work)
        self._orders: asyncio.Queue[int | None] = asyncio.Queue()
        self._anyio = AnyioWorkers()
        self._workers: dict[int, threading.Thread] = {}  # by number
        self.keeper = threading.Thread(target=self._keep, name="kerosene-keeper", daemon=True)
        try:
            self.keeper.start()
        except RuntimeError:
            self._loop.close()
            raise

    def order(self, number: int | None) -> None:
        """Have the keeper start the worker with this number, or with None end once the workers have."""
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
        self._anyio.shutdown()
        for worker in list(self._workers.values()):
            worker.join()

    async def _serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            while (number := await self._orders.get()) is not None:
                group.create_task(self._borrow(number))

    async def _borrow(self, number: int) -> None:
        self._borrowed += 1
        try:
            await self._anyio.run(functools.partial(self._on_worker, number))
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
            self._work()
        finally:
            self.at_work.discard(thread)
