"""A pool call, and the queue that a pool's workers share."""

from __future__ import annotations

import asyncio
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context
from typing import Any

from .. import _checks
from .._jobs._counter import Counter
from .._jobs._job import Job
from .._jobs._promise import Promise


class Call(Promise[Any]):
    """The future of one call. Whoever takes it out of the queue runs it or drops it, so that happens once."""

    __slots__ = (
        "args",
        "context",
        "counter",
        "failed",
        "fn",
        "job",
        "level",
        "on_end",
        "outcome",
        "tag",
        "workshop",
    )

    # These three are None once it has ended, so that a future which is kept does not keep them.
    fn: Any
    args: Any
    context: Any
    tag: int
    level: int
    workshop: Any
    counter: Counter | None
    on_end: Callable[[], object] | None
    job: Job[None] | None  # runs it, where there are no threads
    outcome: Any  # written by the worker, then read by the loop
    failed: bool

    def __repr__(self) -> str:
        state = "done" if self.done() else f"{_checks.describe(self.fn)} pending"
        return f"<call on pool {self.workshop.name!r}: {state}>"

    def cancel(self, msg: object = None) -> bool:
        """A queued call never starts. A running one cannot be stopped: its result is dropped."""
        if self.done():
            return False
        self.workshop.dispatcher.check_thread("cancel a pool call")
        Promise.cancel(self, msg)
        self.workshop.withdraw(self)
        return True


def outcome_of(context: Context, fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[bool, Any]:
    """Whether the call failed, and its exception or result. The traceback does not lead to the Call."""
    try:
        return False, context.run(fn, *args)
    except BaseException as error:
        return True, fit_for_await(error, fn)


def fit_for_await(error: BaseException, fn: Callable[..., Any]) -> BaseException:
    """Raised from an await, these two would pass for a result and for the waiter's own cancellation."""
    if not isinstance(error, StopIteration | asyncio.CancelledError):
        return error
    wrapped = RuntimeError(f"{_checks.describe(fn)} raised {type(error).__name__}")
    wrapped.__cause__ = error
    return wrapped


class CallQueue:
    """Highest priority first, then first in, first out. `_lock` guards every field."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lanes: tuple[OrderedDict[Call, None], ...] = (OrderedDict(), OrderedDict(), OrderedDict())
        self._idle = 0  # workers that are asleep, and that no wake-up has been sent to
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._closed = False
        self.size = 0

    def put(self, call: Call) -> bool:
        """Return whether an idle worker was woken for it."""
        with self._lock:
            self._lanes[call.level][call] = None
            self.size += 1
            if not self._idle:
                return False
            self._idle -= 1
        self._wake_ups.put(None)
        return True

    def take(self) -> Call | None:
        """Block until there is a call; None once closed."""
        while True:
            with self._lock:
                if self.size:
                    self.size -= 1
                    high, medium, low = self._lanes
                    return (high or medium or low).popitem(False)[0]
                if self._closed:
                    return None
                self._idle += 1
            self._wake_ups.get()

    def remove(self, call: Call) -> bool:
        """Return False if a worker has it already."""
        with self._lock:
            if call not in self._lanes[call.level]:
                return False
            del self._lanes[call.level][call]
            self.size -= 1
            return True

    def close(self) -> list[Call]:
        """Send the workers home, and return the calls that never started."""
        with self._lock:
            self._closed = True
            calls = [call for lane in self._lanes for call in lane]
            for lane in self._lanes:
                lane.clear()
            idle, self._idle, self.size = self._idle, 0, 0
        for _ in range(idle):
            self._wake_ups.put(None)
        return calls
