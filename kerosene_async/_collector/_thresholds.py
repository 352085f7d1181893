"""Python's thresholds, set so that it collects the whole heap by itself only while the loop is blocked."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import partial
from operator import itemgetter

from .._platform import GC_KIND
from ._pauses import calls

_NEVER = 20_000_000  # and still a C int after a program has read it and multiplied it by 100
_MORE_THAN_A_FRAME_MAKES = 200_000  # objects


class Thresholds:
    """Automatic collection stays on, so that garbage is bounded also while the loop does not turn.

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
