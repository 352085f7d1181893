"""The threads behind `asyncio.to_thread`, on a loop of the engine's own."""

from __future__ import annotations

import asyncio
import functools
import math
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from typing import Any

from .. import _time
from .._jobs._instruments import Instruments
from ._managed import leave_behind


class DefaultExecutor(ThreadPoolExecutor):
    """Its threads are daemons, whereas Python waits at the exit for those of the class that asyncio demands.

    The loop's thread only.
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
            future.set_result(fn())
        except BaseException as error:
            future.set_exception(error)
            del future  # the traceback leads here, which would make a cycle
