"""The garbage collector: it runs between frames, in full only once the heap has grown, and is timed."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import math
import numbers
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count, repeat, starmap
from operator import and_, itemgetter, sub
from types import SimpleNamespace
from typing import Any, TypeVar

from .. import _platform, _time
from .._core import Instruments
from .._platform import GC_KIND, resident, undone_in_forked_child
from ._stats import SAMPLES_KEPT, Percentiles, percentiles

T = TypeVar("T")


def calls(fn: Callable[..., T], *args: object) -> Iterator[T]:
    """An endless iterator, each step of which gives `fn(*args)`."""
    return starmap(fn, repeat(args))


class GcCallbacks:
    """Steps an iterator as each collection ends, on the thread that collected.

    A collection can start in the middle of a C call, such as `pickle.dumps`. Python code in `gc.callbacks`
    could give up the GIL there, and other threads would then change the data that the call is reading.
    So build that iterator from `map`, `zip`, `itertools` and the methods here, over C callables only.
    """

    def __init__(self) -> None:
        self._latest: dict[str, Any] = {}  # the collector's `info` by phase, and the time under "began"

    def starts(self) -> Iterator[float]:
        return calls(self._latest.__getitem__, "began")

    def pauses(self) -> Iterator[float]:
        return map(sub, calls(_time.now), self.starts())

    def generations(self) -> Iterator[int]:
        return map(itemgetter("generation"), calls(self._latest.__getitem__, "stop"))

    @contextlib.contextmanager
    def stepping(self, recording: Iterator[object]) -> Iterator[None]:
        self._latest["began"] = _time.now()  # another thread may be in a collection already

        class Phases:
            start = property(partial(next, map(self._latest.__setitem__, repeat("began"), calls(_time.now))))
            stop = property(partial(next, recording))

        # Python calls each with `(phase, info)`. The second thereby reads the property of that name.
        callbacks: list[Any] = [self._latest.__setitem__, partial(getattr, Phases())]

        def remove() -> None:
            for callback in reversed(callbacks):
                with contextlib.suppress(ValueError):  # a forked child has done this already
                    gc.callbacks.remove(callback)

        gc.callbacks.extend(callbacks)
        try:
            with undone_in_forked_child(remove):
                yield
        finally:
            remove()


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


_BLOCKS_EVERY = 0.02  # counting them takes 0.03 ms for each million
_STEER_EVERY = 0.1  # while no frames run; also the least time between readings of the resident size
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
        if in_ram.base and now - in_ram.read_at >= _STEER_EVERY:  # a reading gives up the GIL
            self._resident_grew |= in_ram.growth_at(resident() or in_ram.base, now) >= self._growth
        return self._blocks_grew or self._resident_grew


DEFAULT_GROWTH = 2.0

# Survivors wait in the middle generation, where many short-lived cycles still die cheaply, until
# collecting it would take about a millisecond, or a frame has made this many objects.
_MIDDLE_OBJECTS = 10_000

_FULL_GENERATIONS = frozenset({0, 1, 2} if GC_KIND == "whole heap" else {2})

_in_charge = threading.Lock()  # the settings are the process's, so one engine at a time changes them
_installed: list[Collector] = []

# Of `collect_all`. The program has chosen its moment, so the watchdog does not report the pause.
last_request = SimpleNamespace(ended_at=-math.inf)


@dataclass(frozen=True, slots=True)
class CollectorStats:
    collections: int
    full: int
    full_in_frames: int
    seconds: float
    pause: Percentiles
    """Over the last 600 collections."""


def check_growth(growth: object, manage: bool) -> float:
    """Check the option `gc_growth`, beside `manage_gc`."""
    complaint = (
        f"gc_growth must be a number above 1, not {growth!r}: 2 collects when the heap has doubled, "
        "and math.inf leaves full collections to engine.collect()"
    )
    if isinstance(growth, bool) or not isinstance(growth, numbers.Real):
        raise TypeError(complaint)
    if not float(growth) > 1:
        raise ValueError(complaint)
    if not manage and growth != DEFAULT_GROWTH:
        raise ValueError("gc_growth does nothing with manage_gc=False: leave one of them out")
    return float(growth)


def collect_all() -> None:
    """`gc.collect()` does nothing while another thread is in a collection, so this waits for that to end."""
    before = gc.get_stats()[2]["collections"]
    for _ in range(250):  # not for ever: the caller may be a finaliser inside that collection
        gc.collect()
        last_request.ended_at = _time.now()
        if gc.get_stats()[2]["collections"] != before:
            for collector in _installed.copy():
                collector.steer()
            return
        _time.nap(0.001)


class Collector:
    """Collects the young objects after each frame, and the whole heap only when it has grown by `growth`.

    Hold `installed()` for the engine's life, and call `frame_began` and `frame_ended` around each frame.
    Without `manage` it only times collections.

    It freezes nothing. So a program's own `gc.collect()` reaches all garbage, and its `gc.freeze()` holds.
    It does not wait for `gc.get_count()` either: frees cancel allocations there, so that the young
    generation of a streaming game would grow to the size of the heap unnoticed.
    """

    def __init__(self, instruments: Instruments, manage: bool, growth: float = DEFAULT_GROWTH) -> None:
        self._growth = growth
        self._manage = manage
        self._awaits_charge = False
        self._gauge: HeapGauge | None = None  # while it is in charge
        self._threshold = GcThreshold()
        self._holding = self._in_frame = self._has_had_frames = False
        self._timer: asyncio.TimerHandle | None = None
        self._pauses: deque[float] = deque(maxlen=SAMPLES_KEPT)
        self._totals = deque([(0, 0, 0, 0.0)], maxlen=1)  # the first four fields of CollectorStats
        self._measured_after = 0  # the full collection from which the gauge measures growth
        self._measuring_seconds = 0.0
        self._middle_emptied_at = 0.0  # as a reading of `seconds`

    @property
    def seconds(self) -> float:
        """The running total of time in collections, whoever started them. Any thread."""
        return self._totals[0][3] + self._measuring_seconds

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        callbacks = GcCallbacks()
        with callbacks.stepping(self._recording(callbacks)):
            _installed.append(self)
            try:
                with undone_in_forked_child(self._uninstall):
                    self._awaits_charge = self._manage
                    self._take_charge()
                    if self._manage:
                        self._steer_at_intervals(asyncio.get_running_loop())
                    yield
            finally:
                self._uninstall()

    def _recording(self, callbacks: GcCallbacks) -> Iterator[object]:
        def are_full() -> Iterator[bool]:
            return map(_FULL_GENERATIONS.__contains__, callbacks.generations())

        totals = zip(
            count(1),
            accumulate(map(int, are_full())),
            accumulate(map(int, map(and_, are_full(), calls(getattr, self, "_in_frame")))),
            accumulate(callbacks.pauses()),
        )
        return zip(
            map(self._pauses.append, callbacks.pauses()), map(self._totals.append, totals), strict=True
        )

    def _take_charge(self) -> None:
        if self._awaits_charge and _in_charge.acquire(blocking=False):
            self._awaits_charge = False
            gauge = HeapGauge(self._growth)
            if gauge.can_measure:
                self._measured_after = self._totals[0][1]
                self._hold_back(gauge)
                self._gauge = gauge
            else:
                _in_charge.release()  # Python's own rules stay

    def _uninstall(self) -> None:
        with contextlib.suppress(ValueError):  # a forked child has done this already
            _installed.remove(self)
        if self._timer is not None:
            self._timer.cancel()
        self._awaits_charge = False
        if self._gauge is not None:
            self._gauge = None
            self._threshold.restore()
            _in_charge.release()
        self.let_in()

    def before_first_frame(self) -> None:
        """Clear away start-up's garbage, and measure growth from what start-up built."""
        if self._gauge is not None and self._growth != math.inf and _is_on():
            gc.collect()
            self.steer()
            self._pauses.clear()  # no frame felt that one

    def frame_began(self) -> None:
        self._in_frame = self._has_had_frames = True
        self._take_charge()
        if self._gauge is not None and _is_on():
            self._holding = True
            gc.disable()

    def frame_ended(self, *, collects: bool = True) -> None:
        self._in_frame = False
        try:
            if collects and (gauge := self._gauge) is not None and (self._holding or _is_on()):
                self._collect_what_is_due(gauge)
        finally:
            self.let_in()  # last, or Python would start a collection of its own first

    def let_in(self) -> None:
        """Allow automatic collections again. For a frame that has stalled."""
        if self._holding:
            self._holding = False
            gc.enable()

    def _collect_what_is_due(self, gauge: HeapGauge) -> None:
        self.steer()
        if gauge.is_overgrown():
            gc.collect()
            self.steer()
        elif GC_KIND == "incremental":
            gc.collect(0)  # there, 1 means a part of the old objects, which can be most of them
        elif GC_KIND == "generational":
            young, in_middle, _ = gc.get_count()
            if not in_middle:
                self._middle_emptied_at = self.seconds
            is_large = self.seconds - self._middle_emptied_at > _time.MILLISECOND or young > _MIDDLE_OBJECTS
            gc.collect(1 if is_large else 0)

    def _hold_back(self, gauge: HeapGauge) -> None:
        # Without frames, only a generational collector can be told that a full collection is due. The
        # other kinds bound garbage better by their own rules.
        if GC_KIND == "generational" or self._has_had_frames or self._growth == math.inf:
            self._threshold.hold_back(gauge.headroom)

    def _steer_at_intervals(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer = loop.call_later(_STEER_EVERY, self._steer_at_intervals, loop, context=Context())
        self.steer()

    def steer(self) -> None:
        """Catch up with any full collection, and tell Python whether the next is due. Any thread."""
        if (gauge := self._gauge) is None:
            return
        if self._measured_after != (full := self._totals[0][1]):
            self._measured_after = full
            began = _time.now()
            gauge.start_over()
            self._measuring_seconds += _time.now() - began
        if gauge.is_overgrown():
            self._threshold.let_through()
        else:
            self._hold_back(gauge)
        if self._gauge is None:  # the engine's thread has uninstalled it meanwhile
            self._threshold.restore()

    def stats(self) -> CollectorStats:
        collections, full, full_in_frames, _ = self._totals[0]
        return CollectorStats(
            collections, full, full_in_frames, self.seconds, percentiles(self._pauses.copy())
        )


def _is_on() -> bool:
    """A program can switch automatic collection off in two ways, and then gets none from us."""
    return gc.isenabled() and gc.get_threshold()[0] > 0
