"""Collector: when garbage is collected, for one scheduler."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import math
import numbers
import threading
from types import SimpleNamespace

from .. import _time
from .._core import Dispatcher
from .._platform import GC_KIND, undone_in_forked_child
from ._heap import HeapGauge, Thresholds
from ._passes import SLICE, Passes, new_slicer, outside_any_job
from ._pauses import CollectorStats, Pauses, count_collections

DEFAULT_GROWTH = 2.0

# Survivors wait in the middle generation, where many short-lived cycles still die cheaply, until
# collecting it would take about a millisecond, or a frame has made this many objects.
_MIDDLE_OBJECTS = 10_000

# While no frames run, a timer takes their place. It slows down as the program makes fewer objects.
_SHORTEST_WAIT = 4 * SLICE
_LONGEST_WAIT = 0.05

_ADVICE = {
    "python": "Pass manage_gc=True, which finds garbage in slices.",
    "not in charge": "manage_gc stands aside while collection is disabled, another scheduler manages it, or "
    "Python's allocator is replaced. End that, or call gc.collect() only where a pause does no harm.",
    "only on request": "With gc_growth=math.inf old garbage waits for a full collection: "
    "ask for one only behind a loading screen.",
    "slices": "One large dead cycle is freed in one piece, and so is all garbage by gc.collect(): "
    "break the cycles of what you unload, and leave collecting to the slices.",
    "full collections": "This Python cannot collect in slices: raise gc_growth, "
    "and call engine.collect() behind a loading screen.",
}

_in_charge = threading.Lock()  # the settings are the process's, so one scheduler at a time changes them
_awaiting_charge: list[Collector] = []

# Of `collect_all`. The program has chosen its moment, so the watchdog does not report the pause.
last_request = SimpleNamespace(ended_at=-math.inf)


def check_growth(growth: object, manage: bool) -> float:
    """Check the option `gc_growth`, beside `manage_gc`."""
    complaint = (
        f"gc_growth must be a number above 1, not {growth!r}: 2 lets the heap be twice what is live, "
        "and math.inf leaves old garbage to engine.collect()"
    )
    if isinstance(growth, bool) or not isinstance(growth, numbers.Real):
        raise TypeError(complaint)
    if not float(growth) > 1:
        raise ValueError(complaint)
    if not manage and growth != DEFAULT_GROWTH:
        raise ValueError("gc_growth does nothing without manage_gc=True: add that, or leave it out")
    return float(growth)


def collect_all() -> None:
    """`gc.collect()` does nothing while another thread is in a collection, so this waits for that to end."""
    before = gc.get_stats()[2]["collections"]
    for _ in range(250):  # not for ever: the caller may be a finaliser inside that collection
        gc.collect()
        last_request.ended_at = _time.now()
        if gc.get_stats()[2]["collections"] != before:
            return
        _time.nap(0.001)


class Collector:
    """Times collections once `watch` is called. After `manage`, it also decides when they happen.

    It then collects the young objects after each frame, and has `Passes` find the old garbage. Where slices
    cannot work, it collects the whole heap once that has grown by `growth`.

    It freezes nothing. So a program's own `gc.collect()` reaches all garbage, and its `gc.freeze()` holds.
    It does not wait for `gc.get_count()` either: frees cancel allocations there, so that the young
    generation of a streaming game would grow to the size of the heap unnoticed.
    """

    _dispatcher: Dispatcher  # from `manage` on

    def __init__(self) -> None:
        self._pauses = Pauses()
        self._undo = contextlib.ExitStack()
        self._charge = contextlib.ExitStack()  # undoes what it changes while it is in charge
        self.is_watching = self._is_closed = False
        self._switching = threading.RLock()  # guards those two
        self._method = "python"
        self._growth = DEFAULT_GROWTH
        self._timer: asyncio.TimerHandle | None = None
        self._gauge: HeapGauge | None = None  # while it is in charge
        self._passes: Passes | None = None
        self._thresholds = Thresholds()
        self._is_holding = False  # it has switched automatic collection off for a frame
        self._measured_after = 0  # the full collection from which the gauge measures growth
        self._middle_emptied_at = 0.0  # as a reading of the time in collections outside slices

    @property
    def seconds(self) -> float:
        """The running total of time in collections and slices, whoever started them. Any thread."""
        return self._pauses.seconds

    @property
    def advice(self) -> str:
        if self._method == "python" and self._timer is not None:
            return _ADVICE["not in charge"]
        return _ADVICE["only on request" if self._growth == math.inf else self._method]

    def stats(self) -> CollectorStats:
        self.watch()
        return self._pauses.stats(self._method)

    def watch(self) -> None:
        """Any thread."""
        with self._switching:
            if not (self.is_watching or self._is_closed):
                self.is_watching = True
                self._undo.enter_context(self._pauses.timing())

    def manage(self, dispatcher: Dispatcher, growth: float) -> None:
        self.watch()
        self._undo.enter_context(undone_in_forked_child(self._give_up_charge))
        self._dispatcher, self._growth = dispatcher, growth
        _awaiting_charge.append(self)
        self._take_charge()
        self._timer = dispatcher.call_later(_SHORTEST_WAIT, self._on_timer, _SHORTEST_WAIT, 0.0)

    def close(self) -> None:
        with self._switching:
            self._is_closed = True
        if self._timer is not None:
            self._timer.cancel()
        if self._passes is not None:
            self._passes.end_job()
        self._give_up_charge()
        for each in _awaiting_charge.copy():  # at once, or Python would make up for its full collections
            if each._dispatcher.thread == threading.get_ident():
                each._take_charge()
        self._undo.close()
        self._pauses.end()

    def _take_charge(self) -> None:
        if self not in _awaiting_charge or not _is_on() or not _in_charge.acquire(blocking=False):
            return
        self._charge.callback(_in_charge.release)
        self._charge.callback(self._thresholds.restore)
        gauge = HeapGauge(self._growth)
        if not gauge.can_measure:
            _awaiting_charge.remove(self)
            self._charge.close()  # Python's own rules stay
            return
        self._thresholds.hold_back(gauge.headroom)
        slicer = new_slicer()
        if slicer is None and GC_KIND == "generational" and _is_collecting():
            self._charge.close()  # the self-test could not run, so try again later
            return
        _awaiting_charge.remove(self)
        self._gauge, self._method, self._measured_after = gauge, "full collections", count_collections()[1]
        if GC_KIND == "generational":
            self._pauses.after[2] = self._thresholds.after_full_collection()
        if slicer is not None:
            self._passes, self._method = Passes(self._dispatcher, slicer, gauge, self._pauses), "slices"
            self._charge.enter_context(self._passes.installed())

    def _give_up_charge(self) -> None:
        if self in _awaiting_charge:
            _awaiting_charge.remove(self)
        self._gauge = self._passes = None
        self._pauses.after[2] = int
        self._charge.close()
        self.let_in()

    def before_first_frame(self) -> None:
        """Without slices, clear away start-up's garbage, and measure growth from what start-up built."""
        if self._gauge is not None and _is_on():
            if self._passes is None and self._growth != math.inf:
                outside_any_job(self._dispatcher, gc.collect)
            elif GC_KIND == "generational":
                outside_any_job(self._dispatcher, gc.collect, 1)
            self._catch_up(self._gauge)
            self._pauses.recent.clear()  # no frame felt those

    def frame_began(self) -> None:
        self._pauses.is_in_frame = True
        self._take_charge()
        if self._gauge is not None and _is_on():
            self._is_holding = True
            gc.disable()

    def frame_ended(self, *, collects: bool) -> None:
        self._pauses.is_in_frame = False
        try:
            if collects and self._gauge is not None:
                outside_any_job(self._dispatcher, self._collect_what_is_due, self._gauge)
        finally:
            self.let_in()  # last, or Python would start a collection of its own first

    def let_in(self) -> None:
        """Allow automatic collections again. For a frame that has stalled."""
        if self._is_holding:
            self._is_holding = False
            gc.enable()

    def _on_timer(self, waited: float, seconds_before: float) -> None:
        dispatcher, wait = self._dispatcher, _LONGEST_WAIT
        try:
            self._take_charge()
            frame_is_near = dispatcher.policy.frame_due_at - dispatcher.turns.now() < _LONGEST_WAIT
            if self._gauge is not None and not (self._is_holding or frame_is_near):
                self._collect_what_is_due(self._gauge)
                is_busy = self.seconds - seconds_before > SLICE / 2
                wait = max(waited / 4, _SHORTEST_WAIT) if is_busy else min(2 * waited, _LONGEST_WAIT)
        finally:
            if not self._is_closed:  # a finaliser can do anything
                self._timer = dispatcher.call_later(wait, self._on_timer, wait, self.seconds)

    def _collect_what_is_due(self, gauge: HeapGauge) -> None:
        passes = self._passes
        if not ((self._is_holding or gc.isenabled()) and gc.get_threshold()[0]):
            if passes is not None:
                passes.stand_still()
            return
        self._catch_up(gauge)
        self._collect_young()
        with self._pauses.measuring():
            if passes is None:
                gauge.read()
            else:
                gauge.read(passes.slicer.size, passes.live_part)
        if (passes is None or passes.keep_failing) and gauge.is_overgrown():
            gc.collect()
            self._catch_up(gauge)
        elif passes is not None:
            passes.keep_up()
        if self._gauge is not None:
            self._thresholds.hold_back(gauge.headroom)

    def _collect_young(self) -> None:
        if GC_KIND == "incremental":
            gc.collect(0)  # there, 1 means a part of the old objects, which can be most of them
        elif GC_KIND == "generational":
            pauses = self._pauses
            seconds = pauses.seconds - pauses.slice_seconds - self._middle_emptied_at
            if seconds > _time.MILLISECOND or gc.get_count()[0] > _MIDDLE_OBJECTS:
                gc.collect(1)
                self._middle_emptied_at = pauses.seconds - pauses.slice_seconds
            else:
                gc.collect(0)

    def _catch_up(self, gauge: HeapGauge) -> None:
        """With any full collection since the last call."""
        if self._measured_after != (full := count_collections()[1]):
            self._measured_after = full
            with self._pauses.measuring():
                gauge.start_over()
            if self._passes is not None:
                self._passes.start_over()


def _is_collecting() -> bool:
    """Whether a collection is under way, on any thread. Another then does nothing."""
    before = count_collections()
    gc.collect(0)
    return count_collections() == before


def _is_on() -> bool:
    """A program can switch automatic collection off in two ways, and then gets none from us."""
    return gc.isenabled() and gc.get_threshold()[0] > 0
