"""Worker: a thread that may be parked, and the evidence that it computes in Python."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from contextvars import Context
from typing import Any

from .. import _checks, _time
from .._core import MEDIUM, Call, Job, level_of, urgency_of
from ._watched import LoopThread, Watched

LOOK = 0.001  # seconds between two looks while a worker computes; with none, 4 times and then 16 times that
_STIR = 0.0001  # a thread that only waits uses less processor time than this between two looks
_SURE = 2  # the evidence at which it counts as computing: so many findings in a row
_LONGEST_SLEEP = 1.0  # in case the referee itself is blocked, as in a finaliser


class Worker(Watched):
    """It is suspected if it has used the processor, and the referee has had to wait for the GIL.

    A trap then tells. A thread that was in Python does nothing but wait for the GIL until it springs the
    trap, whereas C code that has released the GIL runs on.
    """

    def __init__(
        self, loop: LoopThread, call: object, parks: bool, may_sleep: Callable[[Worker], bool]
    ) -> None:
        super().__init__()
        self.loop = loop
        self.call: Any = call  # a pool's Call, or else the function that the thread runs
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
        if not parks:
            self.trap = None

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
