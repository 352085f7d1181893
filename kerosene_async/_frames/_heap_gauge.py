"""Says when the heap has grown enough to be worth a full collection."""

from __future__ import annotations

import math
import sys

from .. import _platform, _time
from ..memory._resident import resident

_BLOCKS_EVERY = 0.02  # counting them takes 0.03 ms for each million
_RESIDENT_EVERY = 0.1  # this reading gives up the GIL
_SHRUNK_AFTER = 10.0  # a shorter dip, as between two levels, leaves the limit where it was


class _Measure:
    """One measure of the heap's size. Its `base` is the best guess at what is live; 0 if it is unknown."""

    def __init__(self, size: int, now: float) -> None:
        self.base = size
        self.read_at = now
        self._smaller_since = now
        self._most_since = 0

    def growth_at(self, size: int, now: float) -> float:
        self.read_at = now
        self._most_since = max(self._most_since, size)
        if size >= self.base:
            self._smaller_since, self._most_since = now, 0
        elif now - self._smaller_since >= _SHRUNK_AFTER:
            self.base = self._most_since
            self._smaller_since, self._most_since = now, 0
        return size / max(self.base, 1)


class HeapGauge:
    """Compares the heap with its size after the last full collection, in two ways.

    Python's count of allocated blocks is exact, but takes a picture for as much as a number. The resident
    size is coarse, but sees the large buffers that a few dead cycles can hold. Threads may race here: the
    worst outcome is a collection that comes one reading late, or one too many.
    """

    def __init__(self, growth: float) -> None:
        self._growth = growth
        self._resident_grew = False
        self._trim = _platform.find_malloc_trim()
        self.start_over()

    @property
    def can_measure(self) -> bool:
        """False under PYTHONMALLOC=malloc on a system that does not tell the resident size."""
        return bool(self._blocks.base or self._resident.base)

    @property
    def headroom(self) -> float:
        """How many blocks the heap may gain."""
        return math.inf if self._growth == math.inf else self._blocks.base * (self._growth - 1)

    def start_over(self) -> None:
        """A full collection has ended, so what is left is live."""
        if self._resident_grew:
            self._trim()  # or the garbage would count as live, and the limit climb for ever
        now = _time.now()
        self._blocks = _Measure(sys.getallocatedblocks(), now)
        self._resident = _Measure(resident() or 0, now)
        self._blocks_grew = self._resident_grew = False

    def is_overgrown(self) -> bool:
        """Cheap at any rate of calls. Once true, it stays so until `start_over`."""
        if self._growth == math.inf:
            return False
        now, blocks, in_ram = _time.now(), self._blocks, self._resident
        if blocks.base and now - blocks.read_at >= _BLOCKS_EVERY:
            self._blocks_grew |= blocks.growth_at(sys.getallocatedblocks(), now) >= self._growth
        if in_ram.base and now - in_ram.read_at >= _RESIDENT_EVERY:
            self._resident_grew |= in_ram.growth_at(resident() or in_ram.base, now) >= self._growth
        return self._blocks_grew or self._resident_grew
