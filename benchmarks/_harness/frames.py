"""What the frame benchmarks share: a log of frame times, and frame loops made of plain asyncio."""

import asyncio
import itertools
import time
from collections.abc import Callable

from .timing import percentile

HZ = 60
PERIOD = 1 / HZ
FINE_WAIT = 0.002  # uvloop's timers count whole milliseconds


class Beats:
    """When each frame or tick began, leaving out the first few, in which things are still starting."""

    def __init__(self, period: float = PERIOD) -> None:
        self.period = period
        self.times: list[float] = []
        self.marks = 0

    def mark(self) -> None:
        self.marks += 1
        if self.marks > 3:
            self.times.append(time.perf_counter())

    @property
    def seconds(self) -> float:
        return self.times[-1] - self.times[0] if self.times else 0.0

    @property
    def rate(self) -> float:
        return (len(self.times) - 1) / self.seconds if self.seconds else 0.0

    def error(self, rank: float) -> float:
        """A percentile of how far the intervals are from the period, in milliseconds."""
        return percentile((abs(b - a - self.period) for a, b in itertools.pairwise(self.times)), rank) * 1000


def _next_due(due: float) -> float:
    """Absolute deadlines, so no drift; and no burst after a stall."""
    return max(due + PERIOD, time.perf_counter())


async def plain_frames(
    frame: Callable[[], bool], *, fine: bool = False, announce: Callable[[float], object] | None = None
) -> None:
    """Call `frame` 60 times a second from a plain task, for as long as it returns True.

    With `fine` it wakes early, as an engine does, and then looks at the clock on each turn of the loop.
    After each frame, `announce` is told when the next is due.
    """
    due = time.perf_counter()
    while frame():
        due = _next_due(due)
        if announce is not None:
            announce(due)
        await asyncio.sleep(due - FINE_WAIT * fine - time.perf_counter())
        while fine and time.perf_counter() < due:
            await asyncio.sleep(0)
