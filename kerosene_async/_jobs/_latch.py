"""The one way to wait for something to happen: a latch that opens once."""

from __future__ import annotations

import asyncio
import threading
from typing import Any

from . import _dispatcher, _fast
from ._promise import Promise
from ._resting import current_loop


class Latch:
    """Jobs, plain tasks and threads wait on it; any thread opens it.

    A waiter is added only under `_lock` and while it is shut, and the opener takes all waiters under
    `_lock`, so each is woken exactly once. See `_fast.new_lock` for what a locked section may do.
    """

    __slots__ = ("_common", "_common_thread", "_lock", "_others", "is_open", "value")

    def __init__(self) -> None:
        self._init_latch()

    def _init_latch(self) -> None:
        self.is_open = False
        self.value: Any = None
        self._lock = _fast.new_lock()
        self._common: Promise[None] | None = None  # the jobs of one loop all park on this
        self._common_thread = 0
        self._others: dict[Any, int | None] | None = None  # a promise and its thread, or a threading.Event

    def open(self, value: object = None) -> None:
        _fast.acquire(self._lock)
        try:
            if self.is_open:
                return
            self.value = value
            self.is_open = True
            common = self._common
            others = self._others
            self._common = None
            self._others = None
        finally:
            _fast.release(self._lock)
        if common is not None:
            _wake(common, self._common_thread)
        if others is not None:
            for waiter, thread in others.items():
                if thread is None:
                    waiter.set()
                else:
                    _wake(waiter, thread)

    def join(self) -> Promise[None]:
        """A promise to await at once. Pass it to `leave` if the wait is cancelled."""
        job = _dispatcher.calling_job()
        promise = self._common_promise()
        if job is not None and promise is not None and promise._loop is job._loop:
            return promise
        promise = Promise.__new__(Promise)
        promise._init_promise(asyncio.get_running_loop() if job is None else job._loop)
        if job is not None:
            _fast.acquire(self._lock)
            try:
                if self._common is None and not self.is_open:
                    promise._shared = True
                    self._common = promise
                    self._common_thread = _fast.thread_id()
                    return promise
            finally:
                _fast.release(self._lock)
        if not self._add_other(promise, _fast.thread_id()):
            promise._resolve(None)
        return promise

    def _common_promise(self) -> Promise[None] | None:
        _fast.acquire(self._lock)
        promise = self._common
        _fast.release(self._lock)
        return promise

    def _add_other(self, waiter: object, thread: int | None) -> bool:
        spare: dict[Any, int | None] = {}
        _fast.acquire(self._lock)
        try:
            if self.is_open:
                return False
            if self._others is None:
                self._others = spare
            self._others[waiter] = thread
            return True
        finally:
            _fast.release(self._lock)

    def leave(self, waiter: object) -> None:
        _fast.acquire(self._lock)
        try:
            if self._common is not None and self._common is waiter:
                if self._common._parked is None:
                    self._common = None
            elif self._others is not None:
                self._others.pop(waiter, None)
        finally:
            _fast.release(self._lock)

    def has_waiters(self) -> bool:
        _fast.acquire(self._lock)
        try:
            return (self._common is not None and self._common._parked is not None) or bool(self._others)
        finally:
            _fast.release(self._lock)

    def promises(self) -> list[Promise[None]]:
        """What its waiters on the running loop are parked on. Those of other loops are for their threads."""
        _fast.acquire(self._lock)
        others = self._others
        _fast.release(self._lock)
        return [
            each
            for each in [self._common_promise(), *(others or {}).copy()]
            if isinstance(each, Promise) and each.get_loop() is current_loop()
        ]

    def jobs(self) -> list[Any]:
        """Those of the running loop that wait for it."""
        return [job for promise in self.promises() for job in promise._parked_jobs()]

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
        try:
            return not self._add_other(event, None) or event.wait(timeout) or self.is_open
        finally:
            self.leave(event)


def new_latch() -> Latch:
    """`Latch()`, for compiled callers: it saves them a call through Python."""
    latch = Latch.__new__(Latch)
    latch._init_latch()
    return latch


def _wake(promise: Promise[None], thread: int) -> None:
    if thread == _fast.thread_id():
        promise._resolve(None)
        return
    waiter: object = promise
    try:  # noqa: SIM105
        promise._loop.call_soon_threadsafe(waiter._resolve, None)  # type: ignore[attr-defined]
    except RuntimeError:
        pass  # its loop has closed, so nothing waits there
