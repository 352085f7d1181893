"""When the next frame is due, and the time that each level is owed before it."""

from __future__ import annotations

from math import inf

from . import _queue
from ._promise import Promise
from ._queue import JobQueue


class Alarm:
    """Set by the frame loop, consulted by the dispatcher between steps.

    Jobs run in strict order until `closing_at`. From then on a level that has work and has not had its
    minimum goes first, and the alarm rings only when no such level is left. Paying last keeps strict order
    for as long as possible; starting before `due_at` keeps the frame on time.
    """

    __slots__ = ("closing_at", "due_at", "fresh", "promise", "ready")

    def __init__(self, ready: JobQueue) -> None:
        self.ready = ready
        self.clear()

    def clear(self) -> None:
        self.promise: Promise[None] | None = None
        self.due_at = inf
        self.closing_at = inf
        self.fresh = False  # set in this slice: it may not ring yet, or late frames would starve the loop

    def set(self, promise: Promise[None], due_at: float, minimum: float, time_slice: float) -> None:
        self.grant(minimum)
        self.promise = promise
        self.due_at = due_at
        self.closing_at = due_at - 2 * minimum - time_slice
        self.fresh = True

    def grant(self, minimum: float) -> None:
        """Owe each level `minimum` seconds, to be paid at once."""
        self.ready.high.owed = self.ready.medium.owed = self.ready.low.owed = minimum
        self.closing_at = -inf

    def level_owed(self) -> int:
        for level in range(_queue.NO_LEVEL):
            lane = self.ready.lane(level)
            if lane.count and lane.owed > 0:
                return level
        if self.promise is None:
            self.clear()
        return _queue.NO_LEVEL

    def ring(self) -> None:
        promise = self.promise
        self.clear()
        if promise is not None:
            promise._resolve(None)
