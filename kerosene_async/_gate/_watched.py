"""What one thread can see of another: whether a loop is idle or blocked, and whether a worker computes."""

from __future__ import annotations

import asyncio
import math
import sys
import threading
import weakref
from collections.abc import Callable
from contextvars import Context
from types import CodeType
from typing import Any

from .. import _checks, _platform, _time
from .._core import MEDIUM, NO_LEVEL, TIED, Call, Job, level_of, open_dispatchers, urgency_of
from ._trap import trap_of_this_thread

LOOK = 0.001  # seconds between two looks while a worker computes; with none, 4 times and then 16 times that
_STIR = 0.0001  # a thread that only waits uses less processor time than this between two looks
_SURE = 2  # the evidence at which it counts as computing: so many findings in a row
_LONGEST_SLEEP = 1.0  # in case the referee itself is blocked, as in a finaliser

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


class Worker(Watched):
    """A thread that may be parked, and the evidence that it computes in Python.

    It is suspected if it has used the processor, and the referee has had to wait for the GIL. A trap then
    tells: a thread in Python only waits for the GIL until it springs it, whereas C code without it runs on.
    """

    def __init__(self, loop: LoopThread, may_sleep: Callable[[Worker], bool]) -> None:
        super().__init__()
        self.loop = loop
        self.call: Any = None  # a pool's Call, or else the function that the thread runs
        self.job: Job[Any] | None = None  # whose priority such a function has
        self.exempt_until = 0.0  # on its processor clock
        self.was_brief = True  # its last call as a guest
        self.evidence = 0
        self.sleeps_on: threading.Lock | None = None
        self.is_held = False  # it sleeps by its own wish, for as long as a frame computes
        self.held_for: object = None  # the pool whose next call it waits to take
        self.changed_at = -math.inf  # when it last lay down or woke
        self.turn_began_at = -math.inf
        self._may_sleep = may_sleep
        self._is_in_gate = False
        self._trap_set_at = (0.0, 0.0)  # in real time, and on its own processor clock

    def name(self) -> str:
        call = self.call
        if type(call) is Call:
            return f"{_checks.describe(call.fn)} on pool {call.pool.name!r}"
        return f"{_checks.describe(call)} on thread {self._thread.name!r}"

    def level(self) -> int:
        call, job = self.call, self.job
        return urgency_of(call) if type(call) is Call else MEDIUM if job is None else level_of(job.priority)

    def context(self) -> Context | None:
        """That of the code which waits for it."""
        call, job = self.call, self.job
        return call.context if type(call) is Call else job and job.get_context()

    def is_computing(self) -> bool:
        return self.evidence >= _SURE and self.call is not None and not self.is_held

    def look(self, now: float, gil_was_taken: bool) -> bool:
        """Return whether it needs close watching."""
        if self._is_in_gate:
            return True
        used = self.cpu_since_look(is_a_look=True)
        if now - self.changed_at < LOOK / 2:
            return True
        if self.trap is None or (self.exempt_until and self.cpu_at_look < self.exempt_until):
            return False
        is_marked = self.evidence > 0 or self.trap.is_set
        if self.call is not None and gil_was_taken and not (self.trap.is_set and self._is_in_c(used is None)):
            if used is None or used >= _STIR:
                if self.evidence < _SURE:
                    self.stop()
                else:
                    self.evidence = _SURE + 1  # one look may find the GIL free as it changes hands
                return True
            if is_marked and (used or not self.is_blocked()):  # it waits for the GIL, or for a core
                return True
        if self.trap.is_set:
            self.trap.lift()
        if self.call is None or not self.evidence:
            return False
        self.evidence = max((self.evidence if used else min(self.evidence, _SURE)) - 1, 0)
        return True

    def stop(self) -> None:
        """Any thread: have it judge itself at its next bytecode, and sleep there if the rules say so."""
        if self.trap is not None and not self._is_in_gate:
            set_at = _time.now(), 0.0 if self.cpu is None else self.cpu()
            before, self._trap_set_at = self._trap_set_at, set_at
            if not self.trap.set(self._stopped):
                self._trap_set_at = before

    def is_stopping(self) -> bool:
        return self.trap is not None and self.trap.is_set and not self._is_in_gate

    def _is_in_c(self, if_unknown: bool) -> bool:
        """Whether it has run since its trap was set."""
        set_at, cpu = self._trap_set_at
        return if_unknown if self.cpu is None else self.cpu() - cpu > max(_STIR, (_time.now() - set_at) / 4)

    def _stopped(self) -> None:
        if self.call is None or self._is_in_gate:
            return
        was_in_c = self._is_in_c(False)
        self.evidence = 0 if was_in_c else min(self.evidence + 1, _SURE + 1)
        if self.evidence >= _SURE:
            self.sleep()

    def sleep(self, *, is_held: bool = False, unless: Callable[[], bool] = bool) -> None:
        if self._is_in_gate:  # this is a finaliser
            return
        lock = threading.Lock()
        lock.acquire()
        try:
            self._is_in_gate, self.is_held = True, is_held
            self.changed_at, self.sleeps_on = _time.now(), lock
            if not unless() and self._may_sleep(self):
                lock.acquire(timeout=_LONGEST_SLEEP)
        finally:
            self.sleeps_on, self._is_in_gate, self.is_held = None, False, False

    def wake(self) -> None:
        """Any thread."""
        lock, self.sleeps_on = self.sleeps_on, None
        if lock is not None:
            self.changed_at = _time.now()
            lock.release()
