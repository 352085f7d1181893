"""How far the heap has grown beyond what is live, and how far Python lets it before it collects."""

from __future__ import annotations

import gc
import math
import sys
from collections.abc import Callable
from functools import partial
from operator import itemgetter

from .. import _time
from .._platform import GC_KIND, find_malloc_trim, resident
from ._pauses import calls

_WAIT_PER_BLOCK = 3e-9  # between two counts of the blocks, which then take about a hundredth of the time
_RESIDENT_EVERY = 0.1  # a reading gives up the GIL
_SHRUNK_AFTER = 10.0  # a shorter dip, as between two levels, leaves the limit where it was

# Of the growth that is allowed, a pass begins once this part is used.
_EARLY = 0.4
# A pass that begins later than this can only have been overtaken by a load, so the rest counts as live.
_LATE = 0.6

_NEVER = 20_000_000  # and still a C int after a program has read it and multiplied it by 100
_MORE_THAN_A_FRAME_MAKES = 200_000  # objects


class _Measure:
    """One measure of the heap's size. Its `live` is the best guess at what is live; 0 if it is unknown."""

    def __init__(self, size: int) -> None:
        self.live: float = size
        self.size = self.at_start = self.peak = size  # the last two are of the latest pass
        self.read_at = self._smaller_since = _time.now()
        self._most_since = 0

    @property
    def growth(self) -> float:
        return self.size / self.live if self.live else 0.0

    def note(self, size: int) -> None:
        self.size, self.peak = size, max(self.peak, size)
        self.read_at = now = _time.now()
        self._most_since = max(self._most_since, size)
        if size >= self.live:
            self._smaller_since, self._most_since = now, 0
        elif now - self._smaller_since >= _SHRUNK_AFTER:
            self.live = self._most_since
            self._smaller_since, self._most_since = now, 0


class HeapGauge:
    """Measures the heap in two ways, and goes by the one that has grown more.

    Python's count of allocated blocks is exact, but takes a picture for as much as a number. The resident
    size is coarse, but sees the large buffers that a few dead cycles can hold.
    """

    def __init__(self, growth: float) -> None:
        self._growth = growth
        self._trim = find_malloc_trim()
        self._blocks = _Measure(sys.getallocatedblocks())
        self._resident = _Measure(resident() or 0)
        self._live_part = 1.0  # of what the pass began with, as of the last count of blocks

    @property
    def can_measure(self) -> bool:
        """False under PYTHONMALLOC=malloc on a system that does not tell the resident size."""
        return bool(self._blocks.live or self._resident.live)

    @property
    def blocks(self) -> int:
        """A guess, where Python counts none."""
        return self._blocks.size or self._resident.size // 100

    @property
    def headroom(self) -> float:
        """How many blocks the heap may gain."""
        return math.inf if self._growth == math.inf else self._blocks.live * (self._growth - 1)

    def read(self, own_size: int = 0, live_part: float = 1.0) -> None:
        """Cheap at any rate of calls. `own_size` is the bytes that the collector itself holds.

        `live_part` is kept only with a new count, or what was freed since the last would pass for growth.
        """
        now, blocks, in_ram = _time.now(), self._blocks, self._resident
        if self._growth == math.inf:
            return
        if blocks.live and now - blocks.read_at >= _WAIT_PER_BLOCK * blocks.size:
            blocks.note(sys.getallocatedblocks())
            self._live_part = live_part
        if in_ram.live and now - in_ram.read_at >= _RESIDENT_EVERY:
            in_ram.note(max((resident() or in_ram.size) - own_size, 1))

    def is_overgrown(self) -> bool:
        return max(self._blocks.growth, self._resident.growth) >= self._growth

    def is_pass_due(self) -> bool:
        return max(self._blocks.growth, self._resident.growth) >= self._growth_at(_EARLY)

    def pass_began(self) -> None:
        self._live_part = 1.0
        for each in (self._blocks, self._resident):
            each.at_start = each.peak = each.size

    @property
    def pressure(self) -> float:
        """The part of its room that the program has filled since the pass began.

        What the pass has freed makes no new room, or the next would begin with more garbage than this one.
        """
        blocks, in_ram, most = self._blocks, self._resident, 0.0
        filled = blocks.size - self._live_part * blocks.at_start, in_ram.peak - in_ram.at_start
        for each, growth in zip((blocks, in_ram), filled, strict=True):
            if each.live:
                limit = self._growth * max(each.live, each.at_start / self._growth_at(_LATE))
                most = max(most, growth / (limit - each.at_start))
        return most

    def pass_ended(self, live_part: float) -> None:
        """What is live is what the pass began with, less what it freed. Later garbage does not count."""
        self._give_back_buffers()
        for each, size in ((self._blocks, sys.getallocatedblocks()), (self._resident, resident() or 0)):
            if each.live:
                each.note(size)
                each.live = max(each.at_start - (each.peak - size), 1)
        self._blocks.live = min(self._blocks.live, self._blocks.at_start * live_part)

    def start_over(self) -> None:
        """A full collection has ended, so what is left is live."""
        self._give_back_buffers()
        self._blocks = _Measure(sys.getallocatedblocks())
        self._resident = _Measure(resident() or 0)

    def _give_back_buffers(self) -> None:
        """Or those that were freed would count as live, and the limit climb for ever."""
        if self._resident.growth >= max(self._blocks.growth, self._growth_at(_EARLY)):
            self._trim()

    def _growth_at(self, part: float) -> float:
        return 1 + part * (self._growth - 1)


class Thresholds:
    """Python's thresholds, set so that it collects the whole heap by itself only while the loop is blocked.

    Automatic collection stays on, so that garbage is bounded also while the loop does not turn.
    Only a generational collector has thresholds for its longer collections alone. With the other kinds any
    automatic collection can be long, so there the first threshold is raised.
    """

    def __init__(self) -> None:
        self._written: dict[int, int] = {}  # by generation, as is the next
        self._programs_own: dict[int, int] = {}
        self._room = _NEVER  # in collections of the middle generation

    def after_full_collection(self) -> Callable[[], object]:
        """A C callable. Python's count begins again there, so the last threshold must too."""
        young, middle = (map(itemgetter(each), calls(gc.get_threshold)) for each in (0, 1))
        return partial(next, map(gc.set_threshold, young, middle, calls(getattr, self, "_room")))

    def hold_back(self, headroom: float) -> None:
        """`headroom` is how many objects the heap may gain before a full collection is due."""
        if GC_KIND == "generational":
            # Each threshold counts collections of the generation before. The last is moved on by each call.
            young = max(gc.get_threshold()[0], 1)
            middle = max(_MORE_THAN_A_FRAME_MAKES // 2 // young, 1)
            room = int(min(max(headroom / (young * middle), 2), _NEVER))
            self._write({1: middle, 2: min(gc.get_count()[2] + room, _NEVER + room)})
            self._room = room
        elif GC_KIND == "incremental":
            self._write({0: _MORE_THAN_A_FRAME_MAKES})
        else:
            self._write({0: int(min(max(headroom, _MORE_THAN_A_FRAME_MAKES / 10), _NEVER))})

    def restore(self) -> None:
        self._write({})

    def _write(self, values: dict[int, int]) -> None:
        current = dict(enumerate(gc.get_threshold()))
        for generation, value in current.items():
            if value != self._written.get(generation) and (generation, value) != (2, self._room):
                self._programs_own[generation] = value
        self._written = values
        wanted = current | self._programs_own | values
        if wanted != current:
            gc.set_threshold(*wanted.values())
