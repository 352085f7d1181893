"""Limit: admission control, as a layer above the ready queue."""

from __future__ import annotations

from contextvars import Context, ContextVar

from .. import _checks
from .._errors import WrongThreadError
from . import _fast, _queue
from ._queue import JobQueue, Node


class Limit:
    """At most `n` jobs spawned with it are under way. The rest wait unstarted, highest priority first.

    What such a job spawns while it runs takes no slot, even with the same limit, so nested loads cannot
    deadlock. A limit serves one thread at a time.
    """

    __slots__ = ("__weakref__", "_size", "_taken", "_thread", "_waiting")

    def __init__(self, n: int) -> None:
        self._size = min(_checks.whole_number("a limit", n, 1), 0x7FFFFFFF)
        self._taken = 0
        self._thread = 0
        self._waiting = JobQueue(_queue.LIMITED)

    def __repr__(self) -> str:
        return f"<Limit {self._taken} of {self._size} under way, {len(self._waiting)} waiting>"

    def _claim_thread(self) -> None:
        if self._taken and self._thread != _fast.thread_id():
            raise WrongThreadError(
                "this Limit has jobs under way on another thread: give each thread its own"
            )
        self._thread = _fast.thread_id()

    def _admit(self, node: Node) -> None:
        if self._taken < self._size:
            self._taken += 1
            node._wake()
        else:
            self._waiting.push(node)

    def _release(self) -> None:
        # The slot passes straight to the next job, so a newcomer cannot slip in between.
        level = self._waiting.best_level()
        if level == _queue.NO_LEVEL:
            self._taken -= 1
        else:
            self._waiting.lane(level).pop()._wake()


class Slot:
    """A job's place under a limit."""

    __slots__ = ("held", "limit", "outer")

    def __init__(self, limit: Limit, outer: Slot | None) -> None:
        self.limit = limit
        self.held: bool = True
        self.outer: Slot | None = outer  # that of the nearest ancestor with one


# The innermost slot that the running code is under. A context variable, so that it reaches a job's
# descendants through plain tasks too.
SLOT: ContextVar[Slot | None] = ContextVar("kerosene_async.slot", default=None)


def take_slot(limit: Limit, context: Context) -> Slot | None:
    """A slot for a job that will run in `context`; None if an ancestor still holds one of this limit."""
    slot = innermost = context.get(SLOT)
    while slot is not None:
        if slot.limit is limit and slot.held:
            return None
        slot = slot.outer
    while innermost is not None and not innermost.held:
        innermost = innermost.outer
    slot = Slot(limit, innermost)
    context.run(SLOT.set, slot)
    return slot
