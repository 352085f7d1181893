"""The gate at which other threads wait while a frame computes, so that the frame has the GIL."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable

from .. import _platform, _time
from .._core import Dispatcher
from ._handover import LoopWaker, engine_threads
from ._timing import TOLERANCE, Lateness

LONGEST_HOLD = 0.05
# A thread earns this many seconds of waiting for each second that it is free. So frames that follow each
# other without a gap slow it down, and cannot starve it.
HOLD_PER_FREE_SECOND = 4
_STIR = 0.0001  # a blocked main thread uses less processor time than this between two glances at it

# The gates whose frames are under way. The GIL belongs to the process, so this list does too.
under_way: list[FrameGate] = []
_platform.in_forked_child(under_way.clear)


def give_way() -> None:
    """Let the frame have the GIL. Call it often in the long loops of pool calls, tickers and threads.

    It blocks while a frame is computing, for at most 50 ms, and for at most four fifths of the thread's time.
    It returns at once between frames, while the frame waits, on an engine's own thread, in a worker
    process, and on a Python without a GIL. Any thread; it notices no cancellation or stop.
    """
    if under_way:
        hold(None)


class FrameGate:
    """The frames call `begin` and `end`, on the loop's thread. The gate itself notices when a frame waits.

    A frame that awaits something has none of its own jobs running or ready. A frame that is blocked in
    a call uses no processor time, which shows only where one thread can read another's clock.

    A thread (1) joins `_waiting`, then (2) asks whether the frame still computes. `end` (a) says that it
    does not, then (b) releases those in `_waiting`. If b misses the thread, then a came before 2.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._in_frame = False
        self._waiting: dict[threading.Lock, object] = {}  # what each thread sleeps on, and its `unless`
        self._watcher = LoopWaker(dispatcher.loop, self._release_once_frame_waits)
        self._main_cpu = _time.cpu_clock_of_this_thread()
        self._blocked_at = -math.inf  # `_main_cpu` when the main thread was last seen to be blocked

    def begin(self) -> None:
        """A frame begins, or goes on after `end`. Calling it again does nothing."""
        if not self._in_frame and _platform.has_gil():
            self._in_frame = True
            under_way.append(self)

    def end(self) -> None:
        """The frame has ended, or is about to block. Calling it again does nothing."""
        if self._in_frame:
            self._in_frame = False
            if self in under_way:  # not in a forked child
                under_way.remove(self)
            if self._waiting:
                self._release_all()

    def is_computing(self) -> bool:
        """Any thread: the GIL, without which no frame begins here, keeps these readings safe."""
        if not (self._in_frame and self._dispatcher.has_frame_work()):
            return False
        return self._main_cpu is None or self._main_cpu() >= self._blocked_at + _STIR

    def _wait(self, until: float, unless: Callable[[], bool] | None) -> None:
        wake_up = threading.Lock()
        wake_up.acquire()
        self._waiting[wake_up] = unless
        try:
            self._watcher.wake()
            while self.is_computing() and not (unless and unless()) and (left := until - _time.now()) > 0:
                if self._sleep(wake_up, left):
                    return
        finally:
            self._waiting.pop(wake_up, None)

    def _sleep(self, wake_up: threading.Lock, seconds: float) -> bool:
        """Sleep for at most `seconds`. Return whether the thread has been released."""
        # Between them, the waiting threads glance at the main thread once in each TOLERANCE.
        glance = TOLERANCE * max(1, len(self._waiting))
        if self._main_cpu is None or seconds < glance:
            return wake_up.acquire(timeout=seconds)
        before = self._main_cpu()
        if wake_up.acquire(timeout=glance):
            return True
        if (after := self._main_cpu()) < before + _STIR:
            self._blocked_at = after
            self._release_all()
        return False

    def _release_once_frame_waits(self) -> None:
        if self._waiting and self.is_computing():
            self._watcher.wake()
        else:
            self._release_all()

    def _release_all(self) -> None:
        for wake_up in self._waiting.copy():
            self._release(wake_up)

    def _release(self, wake_up: threading.Lock) -> bool:
        """Whoever takes a lock out of `_waiting` releases it, so that happens once. Return whether we did."""
        if self._waiting.pop(wake_up, self) is self:
            return False
        wake_up.release()
        return True


class _Allowance(threading.local):
    """How long this thread may still be held."""

    seconds = 0.0
    counted_at = -math.inf

    def __init__(self) -> None:
        self.lateness = Lateness()  # of the holds that ran out

    def at(self, now: float) -> float:
        return min(LONGEST_HOLD, self.seconds + (now - self.counted_at) * HOLD_PER_FREE_SECOND)


_allowance = _Allowance()


def gate_to_wait_at() -> FrameGate | None:
    """The gate at which `give_way` would block this thread now, if any."""
    if under_way and _allowance.at(_time.now()) >= _time.MILLISECOND:  # a shorter sleep would save nothing
        for gate in under_way.copy():
            if gate.is_computing():
                return None if threading.get_ident() in engine_threads else gate
    return None


def hold(unless: Callable[[], bool] | None) -> bool:
    """`give_way`, except while `unless()`. Whoever makes that true must call `release_one(unless)`.

    Return whether the thread was held and let go early, so that it may be held again.
    """
    if (gate := gate_to_wait_at()) is None:
        return False
    began = _time.now()
    allowed = _allowance.at(began)
    gate._wait(began + allowed, unless)
    _allowance.counted_at = _time.now()
    held = _allowance.counted_at - began
    if held >= allowed:
        _allowance.lateness.note(allowed, held)
    # A coarse timer makes every hold too long, and the thread is owed that time. It is not owed its wait for
    # the GIL afterwards, which can be of any length. Naps would end on time, but each would take the GIL.
    _allowance.seconds = max(-_allowance.lateness.seconds, allowed - held)
    return _allowance.seconds > 0


def release_one(unless: Callable[[], bool]) -> None:
    """Let go of one thread that is held with this `unless`. A second one would start a call below HIGH."""
    for gate in under_way.copy():
        for wake_up, its_own in gate._waiting.copy().items():
            if its_own == unless and gate._release(wake_up):
                return
