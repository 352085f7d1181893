"""The ready queue of one scheduler, and how running code finds the scheduler that runs it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import Context
from typing import Any

from .._errors import WrongThreadError
from . import _fast
from ._asyncio_private import EAGER_TASKS
from ._failure import FailureBook
from ._queue import JobQueue, Node

COMPILED = bool(_fast.COMPILED)

LONGEST_WAIT = 1e9  # seconds; stands in for infinity, which timers refuse


class ReadyQueue(JobQueue):
    """The part of the dispatcher that jobs see. Everything in it belongs to the loop's thread."""

    __slots__ = (
        "awaiting",
        "call_soon",
        "context",
        "current",
        "failures",
        "loop",
        "on_turn",
        "quiet_from",
        "quiet_until",
        "scheduled",
        "step_at_once",
        "thread",
        "timer",
        "unspent",
        "wakes",
        "yield_at",
    )

    def __init__(
        self,
        timer: Callable[[], float] | None,
        on_turn: Callable[[], object],
        step_at_once: Callable[[], object],
    ) -> None:
        JobQueue.__init__(self)
        self.loop = asyncio.get_running_loop()
        self.call_soon = self.loop.call_soon
        self.thread = _fast.thread_id()
        self.timer = timer
        self.on_turn = on_turn
        self.step_at_once = step_at_once
        self.context = Context()  # for our loop callbacks, which must keep no caller's variables alive
        self.scheduled = False  # `on_turn` is waiting in the loop, or running
        self.current: Any = None  # the job being stepped; the watchdog reads it from its thread
        self.yield_at = 0.0  # when that job should give way
        self.quiet_from = self.quiet_until = 0.0  # the cycles in which that cannot have come yet
        self.unspent = 0.0  # what is left of the last slice, for steps taken at once
        self.failures = FailureBook()
        self.awaiting = JobQueue()  # the jobs that wait for a foreign future
        self.wakes = 0  # how many have left it; one that steps at once is never seen in the queue

    def now(self) -> float:
        """The one clock for slices and frames."""
        if self.timer is None:
            return _fast.now()
        return self.timer()

    def make_ready(self, node: Node) -> None:
        if node._first:
            self.push_front(node)
        else:
            self.push(node)
        if not self.scheduled:
            self.schedule()

    def may_step_at_once(self, node: Node) -> bool:
        """Whether a job that a foreign future has woken can run in that future's callback.

        That saves a callback and a loop turn. But a higher job may be about to wake later in this turn. So
        may any number of others, which together must not hold the loop for longer than a slice.
        """
        return not self.scheduled and self.unspent > 0 and self.awaiting.best_level() >= node._level

    def schedule(self) -> None:
        if not self.scheduled and not self.loop.is_closed():
            self.scheduled = True
            self.call_soon(self.on_turn, context=self.context)

    def check_thread(self, action: str) -> None:
        if self.thread != _fast.thread_id():
            raise WrongThreadError(
                f"cannot {action} from another thread: use mailbox.call() or loop.call_soon_threadsafe()"
            )

    def call_later(self, delay: float, fn: Callable[..., object], *args: object) -> asyncio.TimerHandle:
        return self.loop.call_later(min(delay, LONGEST_WAIT), fn, *args, context=self.context)


def running() -> Any:
    """The ready queue whose job this thread is stepping, or None."""
    return _fast.get_local()


def set_running(ready: ReadyQueue | None) -> None:
    _fast.set_local(ready)


def calling_job() -> Any:
    """The job that an `await` here would suspend, or None in a plain task."""
    ready = running()
    if ready is None or (EAGER_TASKS and asyncio.current_task(ready.loop) is not ready.current):
        return None
    return ready.current


def is_ready(node: Node, ready: ReadyQueue) -> bool:
    return node._lane is not None and node._lane.queue is ready
