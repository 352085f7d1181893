"""Managed threads: daemons that a stop waits for, and can leave behind."""

from __future__ import annotations

import asyncio
import sys
import threading
import traceback
from collections.abc import Callable, Collection
from contextvars import copy_context
from dataclasses import dataclass

from .. import _checks, _platform, _time
from .._core import Instruments, Owner
from .._errors import ClosedError, log
from .._gate import LoopThread, referee
from .._jobs import Deadline
from ._timing import wait_on_time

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
        *,
        parks: bool = True,
    ) -> tuple[threading.Thread, StopToken]:
        token, loop = StopToken(), LoopThread.of(self._owner.dispatcher.loop)

        def run() -> None:
            with _stack_size_lock:  # or the referee, which this thread may start, would get its stack size
                pass
            try:
                with referee.watching(loop, fn, parks=parks):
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
            for each, token in self._tokens.copy().items()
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
    pause = _time.MILLISECOND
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
