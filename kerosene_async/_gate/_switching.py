"""The switch interval: how long a thread that wants the GIL waits before it demands it. Python's is 5 ms."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from .._platform import LEAST_SWITCH_INTERVAL, in_forked_child


class SwitchInterval:
    """It belongs to the process, and blocks on several threads may overlap in any order."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal handler may interrupt its holder
        self._limits: list[float] = []
        self._programs_own = self._last_set = 0.0
        in_forked_child(lambda: setattr(self, "_lock", threading.RLock()))

    @contextlib.contextmanager
    def at_most(self, seconds: float) -> Iterator[None]:
        self._limits.append(limit := max(seconds, LEAST_SWITCH_INTERVAL))
        try:
            self._apply()
            yield
        finally:
            self._limits.remove(limit)
            self._apply()

    def _apply(self) -> None:
        with self._lock:
            if (current := sys.getswitchinterval()) != self._last_set:
                self._programs_own = current
            sys.setswitchinterval(min([self._programs_own, *self._limits]))
            self._last_set = sys.getswitchinterval()


switch_interval = SwitchInterval()


def short_switch_interval() -> contextlib.AbstractContextManager[None]:
    """Beside a busy Python thread, every loop turn waits a whole interval for the GIL."""
    return switch_interval.at_most(0.0002)
