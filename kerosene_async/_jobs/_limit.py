"""Limit: admission control, as a layer above the ready queue."""

from __future__ import annotations

from contextvars import Context, ContextVar
from typing import Any

from .. import _checks
from .._errors import QueueFullError, WrongThreadError
from . import _fast, _minimum, _queue
from ._queue import JobQueue, Node


class Limit:
    """At most `n` jobs spawned with it are under way. The rest wait unstarted, highest priority first.

    What such a job spawns while it runs takes no slot, even with the same limit, so nested loads cannot
    deadlock. With `max_waiting`, a spawn that finds that many waiting raises QueueFullError. A limit serves
    one thread at a time.
    """

    __slots__ = (
        "__weakref__",
        "_jobs",
        "_lock",
        "_max_waiting",
        "_minimum_share",
        "_size",
        "_taken",
        "_thread",
        "_waiting",
    )

    def __init__(self, n: int, max_waiting: int | None = None) -> None:
        self._size = min(_checks.whole_number("a limit", n, 1), 0x7FFFFFFF)
        self._max_waiting = (
            None if max_waiting is None else _checks.whole_number("max_waiting", max_waiting, 0)
        )
        self._minimum_share = 0.0  # that of the scheduler whose job last had to wait
        self._taken = 0
        self._lock = _fast.new_lock()  # guards the next two
        self._thread = 0
        self._jobs = 0
        self._waiting = JobQueue(_queue.LIMITED)

    def __repr__(self) -> str:
        return f"<Limit {self._taken} of {self._size} under way, {len(self._waiting)} waiting>"

    @property
    def active(self) -> int:
        """How many jobs are under way."""
        return self._taken

    @property
    def waiting(self) -> int:
        """How many jobs wait for a slot."""
        return len(self._waiting)

    def _check_room(self) -> None:
        if self._taken >= self._size and len(self._waiting) >= self._max_waiting:  # type: ignore[operator]
            self._claim_thread(0)
            raise QueueFullError(
                f"this Limit has {self._taken} jobs under way and {len(self._waiting)} waiting, which is its "
                "max_waiting: refuse the work, try again later, or raise max_waiting"
            )

    def _claim_thread(self, jobs: int) -> None:
        """Count jobs that hold a slot or wait for one. While there are any, it serves only their thread."""
        _fast.acquire(self._lock)
        is_free = self._jobs == 0 or self._thread == _fast.thread_id()
        if is_free:
            self._thread = _fast.thread_id()
            self._jobs += jobs
        _fast.release(self._lock)
        if not is_free:
            raise WrongThreadError(
                "this Limit has jobs under way on another thread: give each thread its own"
            )

    def _admit(self, node: Node, minimum_share: float) -> None:
        if self._taken < self._size:
            self._taken += 1
            node._wake()
        else:
            self._minimum_share = minimum_share
            self._waiting.push(node)

    def _release(self) -> None:
        # The slot passes straight to the next job, so a newcomer cannot slip in between.
        node = _minimum.next_in_line(self._waiting, self._minimum_share)
        if node is not None:
            node._wake()
        else:
            self._taken -= 1


def last_in_line(limit: Limit) -> Any:
    """The newest waiting job of the lowest priority, or None."""
    line = limit._waiting
    return line.low.tail or line.medium.tail or line.high.tail


class Slot:
    """A job's place under a limit."""

    __slots__ = ("held", "limit")

    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self.held: bool = True

    def lend(self) -> None:
        """Its job has suspended."""

    def give_back(self) -> None:
        """Its job has ended."""
        if self.held:
            self.held = False
            self.limit._release()
        self.limit._claim_thread(-1)


# The slots that the running code is under, innermost first, as nested pairs: (slot, (outer slot, ... None)).
# A context variable, so that they reach a job's descendants through plain tasks too.
SLOTS: ContextVar[Any] = ContextVar("kerosene_async.slots", default=None)


def take_slot(limit: Limit, context: Context) -> Slot | None:
    """A slot for a job that will run in `context`; None if an ancestor still holds one of this limit."""
    if not limit._size:
        raise TypeError("this Limit was never initialised: make it with Limit(n)")
    held = []
    chain = outer = context.get(SLOTS)
    length = 0
    while outer is not None:
        slot, outer = outer
        length += 1
        if slot.held:
            if slot.limit is limit:
                limit._claim_thread(0)
                return None
            held.append(slot)
    if limit._max_waiting is not None:
        limit._check_room()
    if len(held) < length:  # or a job that hands on to the next would keep every slot before it
        chain = None
        while held:
            chain = (held.pop(), chain)
    slot = Slot(limit)
    context.run(SLOTS.set, (slot, chain))
    limit._claim_thread(1)
    return slot
