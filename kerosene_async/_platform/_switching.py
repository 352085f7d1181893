"""Python's switch interval, which several parts lower for a time."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from ._stops import in_forked_child

SHORT_SWITCH_INTERVAL = 0.0002

# Windows counts waits in whole milliseconds. Below one, a thread that wants the GIL would spin.
LEAST_SWITCH_INTERVAL = 0.001 if sys.platform == "win32" else 0.0


class SwitchInterval:
    """How long a thread that wants the GIL waits before it demands it. Python's is 5 ms.

    It belongs to the process, so it is the least of the program's own and of all that are asked for.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal handler may interrupt its holder
        self._limits: dict[object, float] = {}
        self._programs_own = self._last_set = 0.0
        in_forked_child(self._forget_askers)

    def _forget_askers(self) -> None:
        self._lock = threading.RLock()
        for asker in list(self._limits):
            self.limit(asker, None)

    def limit(self, asker: object, seconds: float | None) -> None:
        """Any thread. None withdraws what `asker` has asked for."""
        with self._lock:
            if seconds is not None:
                self._limits[asker] = max(seconds, LEAST_SWITCH_INTERVAL)
            elif self._limits.pop(asker, None) is None:
                return
            if (current := sys.getswitchinterval()) != self._last_set:
                self._programs_own = current
            sys.setswitchinterval(min([self._programs_own, *self._limits.values()]))
            self._last_set = sys.getswitchinterval()


switch_interval = SwitchInterval()


@contextlib.contextmanager
def short_switch_interval() -> Iterator[None]:
    """Beside a busy Python thread, every loop turn waits a whole interval for the GIL."""
    block = object()
    try:
        switch_interval.limit(block, SHORT_SWITCH_INTERVAL)
        yield
    finally:
        switch_interval.limit(block, None)
