"""Whether the event loop has work other than waiting for frames, and a nap that ends when it gets some."""

from __future__ import annotations

import asyncio
import math
import select
import weakref
from collections.abc import Callable

from .. import _time
from .._jobs._dispatcher import Dispatcher
from .._jobs._loop_clock import coarse_step
from .._platform._descriptors import is_readable
from .._threads._timing import Lateness
from . import _loop_private

NAP = 0.0005


class HostLoop:
    """The loop's thread only. What a loop does not let us see counts as no work.

    The engines on one loop share it. Otherwise each would take the others' checks of the time for work, and
    all of them would spin.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        # For each engine whose check of the time is among the ready callbacks: when its frame is due.
        self.waiting: dict[object, float] = {}
        self.lateness = Lateness()  # of its timers
        self._loop = loop  # so that no other loop gets its id
        self._ready = _loop_private.ready_callbacks(loop)
        self._poller = _loop_private.poller_descriptor(loop)

    def has_callbacks(self) -> bool:
        return self._ready is not None and len(self._ready) > len(self.waiting)

    def time_to_other_frame(self) -> float:
        """Seconds until the first of the `waiting` engines is due."""
        return min(self.waiting.values()) - _time.now() if self.waiting else math.inf

    def call_next_turn(self, dispatcher: Dispatcher, check: Callable[[], None]) -> asyncio.Handle:
        return dispatcher.call_soon(check)

    def has_work_after(self, had_work: bool) -> bool:
        """Whether to go without a nap, given whether jobs or the host's callbacks have only just run."""
        return had_work or self.has_callbacks()

    def rest(self, at_most: float) -> bool:
        """Nap until the loop should turn. Return whether I/O or a call from another thread awaits it."""
        return self.wait_for_io(min(at_most, NAP))

    def wait_for_io(self, seconds: float) -> bool:
        """Block for at most `seconds`. Return whether I/O or a call from another thread awaits the loop."""
        if self._poller is not None:
            try:
                return bool(select.select([self._poller], [], [], seconds)[0])
            except ValueError:
                # The descriptor is too high for select(), and poll() cannot wait less than a millisecond.
                if is_readable(self._poller):
                    return True
        if seconds:
            _time.nap(seconds)
        return False


class CoarseClockLoop(HostLoop):
    """One of asyncio's own loops, with a clock that moves in coarse steps.

    Each of its turns runs every timer that is due before the next step. If it turned after each nap, a task
    or a job that polls with a short sleep would spin. So the naps go on until it has work or its clock moves.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, has_io: Callable[[], bool]) -> None:
        super().__init__(loop)
        self._has_io = has_io

    def call_next_turn(self, dispatcher: Dispatcher, check: Callable[[], None]) -> asyncio.Handle:
        """As a timer, which comes after the callbacks. Only there can it find that they have run out."""
        return dispatcher.call_later(0, check)

    def has_work_after(self, had_work: bool) -> bool:
        """What follows from past work ends the rest. Of several engines, the last in a turn naps for all."""
        return bool(self._ready)

    def rest(self, at_most: float) -> bool:
        until, step = _time.now() + at_most, self._loop.time()
        while not (self._has_io() or self._ready or super().rest(at_most)):
            if (at_most := until - _time.now()) <= 0 or self._loop.time() != step:
                return False
        return True


# By id, since a loop as a key would keep its engines alive, and through them the value.
_by_loop_id: weakref.WeakValueDictionary[int, HostLoop] = weakref.WeakValueDictionary()


def host_loop(loop: asyncio.AbstractEventLoop) -> HostLoop:
    return _by_loop_id.get(id(loop)) or _by_loop_id.setdefault(id(loop), _new_host_loop(loop))


def _new_host_loop(loop: asyncio.AbstractEventLoop) -> HostLoop:
    if coarse_step(loop) and (has_io := _loop_private.io_check(loop)) is not None:
        return CoarseClockLoop(loop, has_io)
    return HostLoop(loop)
