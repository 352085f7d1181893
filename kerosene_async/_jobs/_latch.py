"""The one way to wait for something to happen: a latch that opens once."""

from __future__ import annotations

import asyncio
import threading
from typing import Any

from . import _fast, _ready
from ._promise import Promise


class Latch:
    """Jobs, plain tasks and threads wait on it; any thread opens it.

    It needs no lock. A waiter (1) joins `_waiters`, then (2) reads `is_open`. The opener (a) sets
    `is_open`, then (b) reads `_waiters`. Either 2 follows a, or b follows 1, so no wake-up is lost; when
    both hold, the second wake-up finds its promise done and does nothing.
    """

    __slots__ = ("_common", "_waiters", "is_open", "value")

    def __init__(self) -> None:
        self.is_open = False
        self.value: Any = None
        self._waiters: dict[Any, int | None] = {}  # a promise and its thread, or a threading.Event
        self._common: Promise[None] | None = None  # all jobs of one loop park on the same promise

    def open(self, value: object = None) -> None:
        if self.is_open:
            return
        self.value = value
        self.is_open = True
        if not self._waiters:
            return
        here = _fast.thread_id()
        for waiter, thread in self._waiters.copy().items():
            if thread is None:
                waiter.set()
                continue
            promise = waiter
            if thread == here:
                promise._resolve(None)
                continue
            try:  # noqa: SIM105
                promise._loop.call_soon_threadsafe(waiter._resolve, None)
            except RuntimeError:
                pass  # its loop has closed, so nothing waits there
        self._waiters.clear()

    def join(self) -> Promise[None]:
        """A promise to await at once. Pass it to `leave` if the wait is cancelled."""
        job = _ready.calling_job()
        promise = self._common
        if job is None or promise is None or promise._loop is not job._loop:
            promise = Promise.__new__(Promise)
            promise._init_promise(asyncio.get_running_loop() if job is None else job._loop)
            self._waiters[promise] = _fast.thread_id()
            if job is not None:
                promise._shared = True
                self._common = promise
        if self.is_open:
            promise._resolve(None)
        return promise

    def leave(self, promise: Promise[None]) -> None:
        if promise._parked is None:
            self._waiters.pop(promise, None)
            if self._common is promise:
                self._common = None

    def has_waiters(self) -> bool:
        return bool(self._waiters)

    async def wait(self) -> Any:
        """Suspend until it is open, and return its value."""
        if not self.is_open:
            promise = self.join()
            try:
                await promise
            finally:
                self.leave(promise)
        return self.value

    def wait_blocking(self, timeout: float | None) -> bool:
        event = threading.Event()
        self._waiters[event] = None
        try:
            return self.is_open or event.wait(timeout)
        finally:
            self._waiters.pop(event, None)
