"""What one thread can see of another: the processor time it uses, and what a loop's thread is doing."""

from __future__ import annotations

import asyncio
import math
import sys
import threading
import weakref
from contextvars import Context
from types import CodeType

from .. import _platform, _time
from .._core import NO_LEVEL, TIED, open_dispatchers
from ._trap import trap_of_this_thread

_WAITING_PLACES = ("asyncio", "selectors", "kerosene_async")  # a loop that stands still in these is idle
_LONGEST_USUAL_BLOCK = 1 / 30
_DISTRUST = 10.0  # seconds for which a place counts as a lock, after a longer block there
_known: weakref.WeakValueDictionary[tuple[int, int], LoopThread] = weakref.WeakValueDictionary()

under_way: list[LoopThread] = []  # once for each frame that is under way


class Watched:
    """Made on its thread."""

    def __init__(self) -> None:
        self.ident = threading.get_ident()
        self._thread = threading.current_thread()
        self.trap = trap_of_this_thread()
        self.cpu = _time.cpu_clock_of_this_thread()
        self.cpu_at_look = 0.0 if self.cpu is None else self.cpu()

    def cpu_since_look(self, *, is_a_look: bool = False) -> float | None:
        """None where one thread cannot read another's clock."""
        if self.cpu is None:
            return None
        before, now = self.cpu_at_look, self.cpu()
        if is_a_look:
            self.cpu_at_look = now
        return now - before

    def is_blocked(self) -> bool:
        """For one that has not run since the last look. On a crowded machine it may only lack a core."""
        return not (_platform.waits_for_a_core(self._thread.native_id or 0) or self.cpu_since_look())


class LoopThread(Watched):
    """The thread of an event loop. It sets the first two fields, and the referee's looks the rest."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.is_presenting = False
        self.is_hosted = False  # all that a host does, such as drawing, is part of its frames
        self.is_still = False  # it has not run since the last look
        self.is_stuck = False  # it may be waiting for something that a parked thread holds
        self.may_have_stopped = False  # it ran since the last look, but not at this one
        self._loop = loop
        self._runner: CodeType | None = None  # the innermost Python code while a loop that is in C idles
        self._still_since = 0.0
        self._usual_from: dict[tuple[CodeType, int], float] = {}  # when each place counts as a usual one
        loop.call_soon(self._find_runner, context=Context())

    @classmethod
    def of(cls, loop: asyncio.AbstractEventLoop) -> LoopThread:
        """On the loop's thread."""
        key = id(loop), threading.get_ident()
        return _known.get(key) or _known.setdefault(key, cls(loop))

    def _find_runner(self) -> None:
        caller = sys._getframe().f_back
        self._runner = caller and caller.f_code

    def level(self) -> int:
        """Of the most urgent work that it is doing or has ready. A frame that waits has none of its own."""
        if self.is_still:
            return NO_LEVEL
        if self._is_hosts_turn():
            return TIED
        level = NO_LEVEL
        for dispatcher in open_dispatchers.get(self._loop, ()):
            level = min(level, dispatcher.level_of_work())
        return level if level > TIED or self in under_way else NO_LEVEL

    def _is_hosts_turn(self) -> bool:
        return self.is_hosted and self not in under_way

    def is_stopping(self) -> bool:
        return any(each.stopping for each in open_dispatchers.get(self._loop, ()))

    def look(self, now: float, *, closely: bool) -> None:
        was_still, used = self.is_still, self.cpu_since_look(is_a_look=True)
        if self.cpu is not None:
            self.is_still = (
                closely and (used or 0) <= 0 and (was_still or self._is_idle() or self.is_blocked())
            )
            self.may_have_stopped = closely and not (self.is_still or self.cpu_since_look())
        elif self.trap is not None and closely:
            was_set = self.trap.is_set
            self.is_still = not self.trap.set(int) and was_set
        elif self.trap is not None:
            self.is_still = False
            self.trap.lift()
        self._still_since = self._still_since if was_still else now
        self.is_stuck = self.is_still and not self._is_idle() and not self._blocks_as_usual(now)

    def _is_idle(self) -> bool:
        if self.trap is None or (place := self.trap.place()) is None:
            return False
        code, _, names = place
        return code is self._runner or str(names.get("__name__")).partition(".")[0] in _WAITING_PLACES

    def _blocks_as_usual(self, now: float) -> bool:
        """A flip, or a host's sleep, outlasts a run of the workers, and yet ends within a frame.

        So might a wait for a lock. That gives itself away once its holder is not woken.
        """
        may_block = self.is_presenting or self._is_hosts_turn()
        if not may_block or self.trap is None or (place := self.trap.place()) is None:
            return False
        if now - self._still_since > _LONGEST_USUAL_BLOCK:
            self._usual_from[place[:2]] = now + _DISTRUST
        elif self.is_stuck:
            self._usual_from.setdefault(place[:2], now)
        return self._usual_from.get(place[:2], math.inf) <= now
