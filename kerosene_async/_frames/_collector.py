"""Keeps the garbage collector out of frames, and times it. Only run() may: it is a process-wide setting."""

from __future__ import annotations

import contextlib
import gc
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from .. import _time
from .._jobs._instruments import Instruments
from .._platform import FREE_THREADED, undone_in_forked_child
from ._stats import Percentiles, percentiles

# A free-threaded build looks at its thresholds only once in 512 allocations. Those nearly all fall inside
# frames, so it would hardly ever collect, unless it is given that many between them.
_PROMPT = 600 if FREE_THREADED else 0


@dataclass(frozen=True, slots=True)
class CollectorStats:
    collections: int
    full: int
    full_in_frames: int
    seconds: float
    pause: Percentiles
    """Over the last 600 collections."""


class Collector:
    """Switches automatic collection off for the length of each frame.

    The interpreter's own thresholds still decide what is collected, at the first allocation after the
    frame, so memory is bounded as usual, plus one frame's garbage. A frame that stalls lets it back in.
    """

    def __init__(self, instruments: Instruments, manage: bool) -> None:
        self._instruments = instruments
        self._manage = manage
        self._holding = self._in_frame = self._frozen = False
        self._started = self.seconds = 0.0
        self._collections = self._full = self._full_in_frames = 0
        self._pauses: deque[float] = deque(maxlen=600)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        gc.callbacks.append(self._on_collection)
        try:
            with undone_in_forked_child(self._uninstall):
                yield
        finally:
            self._uninstall()

    def _uninstall(self) -> None:
        with contextlib.suppress(ValueError):  # a forked child has done this already
            gc.callbacks.remove(self._on_collection)
        self.let_in()
        if self._frozen:
            self._frozen = False
            gc.unfreeze()

    def before_first_frame(self) -> None:
        # What start-up built is mostly there to stay. Frozen, it no longer lengthens full collections.
        if self._manage and gc.isenabled():
            gc.collect()
            gc.freeze()
            self._pauses.clear()  # no frame felt that one
            self._frozen = True

    def frame_began(self) -> None:
        self._in_frame = True
        if self._manage and gc.isenabled():
            self._holding = True
            gc.disable()

    def frame_ended(self) -> None:
        self._in_frame = False
        self.let_in()

    def let_in(self) -> None:
        if self._holding:
            self._holding = False
            gc.enable()
            if _PROMPT and gc.get_count()[0] > gc.get_threshold()[0]:
                _ = [{n} for n in range(_PROMPT)]

    def _on_collection(self, phase: str, info: dict[str, int]) -> None:
        now = _time.now()
        if phase == "start":
            self._started = now
            return
        self._collections += 1
        self.seconds += now - self._started
        self._pauses.append(now - self._started)
        if info["generation"] == 2:
            self._full += 1
            self._full_in_frames += self._in_frame
        self._instruments.tell("span", "gc", info["generation"], self._started, now)

    def stats(self) -> CollectorStats:
        pause = percentiles(self._pauses.copy())
        return CollectorStats(self._collections, self._full, self._full_in_frames, self.seconds, pause)
