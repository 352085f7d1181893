"""Managed threads: named, told to stop through a token, and waited for with a deadline."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .. import _checks
from .._errors import ClosedError, log
from .._jobs._owner import Owner

_stack_size_lock = threading.Lock()  # threading.stack_size() is one setting for the whole process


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
        return self._event.wait(min(seconds, threading.TIMEOUT_MAX))


@dataclass(frozen=True, slots=True)
class ThreadStats:
    name: str
    module: str
    stopping: bool


class ManagedThread:
    """A daemon thread, so that one which is left behind cannot delay the process's exit."""

    def __init__(
        self,
        name: str,
        owner: Owner,
        fn: Callable[[StopToken], object],
        on_crash: Callable[[BaseException], object],
        stack_size: int | None = None,
    ) -> None:
        self.token = StopToken()
        self._module = owner.account.module or ""
        self.thread = threading.Thread(
            target=owner.bind(self._run), args=(fn, on_crash), name=name, daemon=True
        )
        with _stack_size_lock:
            if stack_size is None:
                self.thread.start()
                return
            usual = threading.stack_size(stack_size)
            try:
                self.thread.start()
            finally:
                threading.stack_size(usual)

    def _run(self, fn: Callable[[StopToken], object], on_crash: Callable[[BaseException], object]) -> None:
        try:
            fn(self.token)
        except BaseException as error:
            if not (isinstance(error, ClosedError) and self.token.stopped):
                on_crash(error)

    def request_stop(self) -> None:
        self.token._event.set()

    def stats(self) -> ThreadStats:
        return ThreadStats(self.thread.name, self._module, self.token.stopped)


async def wait_for_threads(threads: list[threading.Thread], deadline: float) -> list[threading.Thread]:
    """Wait until they have ended or `time.monotonic()` reaches `deadline`. Return those still alive.

    It polls: a thread can announce that it is about to end, but not that it has.
    """
    pause = 0.001
    while (threads := [thread for thread in threads if thread.is_alive()]) and time.monotonic() < deadline:
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return threads


def leave_behind(threads: Iterable[threading.Thread], timeout: float) -> None:
    for thread in threads:
        frame = sys._current_frames().get(thread.ident or 0)
        stack = "".join(traceback.format_stack(frame)).rstrip() if frame else ""
        log.error(
            "thread %r did not stop within %g s and is left behind, at:\n%s", thread.name, timeout, stack
        )
