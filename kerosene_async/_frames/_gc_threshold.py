"""Keeps Python from starting a long collection by itself, through one of its thresholds."""

from __future__ import annotations

import gc

from .._platform import GC_KIND

_NEVER = 20_000_000  # and still a C int after a program has read it and multiplied it by 100
_MORE_THAN_A_FRAME_MAKES = 200_000


class GcThreshold:
    """Automatic collection stays on, so that garbage is bounded also while no frames run.

    Only a generational collector has a threshold for full collections alone. With the other kinds any
    automatic collection can be long, so there the first threshold is raised.
    """

    def __init__(self) -> None:
        self._index = 2 if GC_KIND == "generational" else 0
        self._written: int | None = None
        self._programs_own = 0

    def hold_back(self, headroom: float) -> None:
        """`headroom` is how many objects the heap may gain before a full collection is due."""
        if GC_KIND == "generational":
            # This threshold counts collections of the middle generation. Each call moves it on, so Python
            # reaches it only if the heap can have used up its headroom while the loop was blocked.
            young, middle, _ = gc.get_threshold()
            self._write(int(min(gc.get_count()[2] + headroom / max(young * middle, 1), _NEVER)))
        elif GC_KIND == "incremental":
            self._write(_MORE_THAN_A_FRAME_MAKES)
        else:
            self._write(int(min(max(headroom, _MORE_THAN_A_FRAME_MAKES / 10), _NEVER)))

    def let_through(self) -> None:
        """A full collection is due, and there may be no frame to end with one."""
        if GC_KIND == "generational":
            self._write(0)

    def restore(self) -> None:
        thresholds = list(gc.get_threshold())
        if thresholds[self._index] == self._written:
            thresholds[self._index] = self._programs_own
            gc.set_threshold(*thresholds)
        self._written = None

    def _write(self, value: int) -> None:
        thresholds = list(gc.get_threshold())
        if not thresholds[0]:
            return  # the program has switched automatic collection off
        if thresholds[self._index] != self._written:
            self._programs_own = thresholds[self._index]
        self._written = value
        if thresholds[self._index] != value:
            thresholds[self._index] = value
            gc.set_threshold(*thresholds)
