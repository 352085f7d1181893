"""The one source of time. Nothing else in the package imports `time`.

A scheduler's `timer` can stand in for `now` where slices and frames are concerned. Deadlines, tickers on
threads and statistics always use `now`.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

MILLISECOND = 0.001  # the least that a timer of a loop or of the system waits
LONGEST_WAIT = 1e9  # seconds; stands in for infinity, which timers refuse

MONOTONIC_STEP = time.get_clock_info("monotonic").resolution  # of the clock that event loops use

now = time.perf_counter
_thread_time = getattr(time, "thread_time", time.process_time)  # a browser has one thread, and lacks it


def nap(seconds: float) -> None:
    time.sleep(seconds)


def thread_cpu() -> float:
    return _thread_time()


def cpu_clock_of_this_thread() -> Callable[[], float] | None:
    """`thread_cpu` of the calling thread, for other threads to read while it lives; None if they cannot."""
    posix: Any = time
    try:
        clock = posix.pthread_getcpuclockid(threading.get_ident())
    except (AttributeError, OSError):
        return None

    def read() -> float:
        try:
            return float(posix.clock_gettime(clock))
        except OSError:  # the thread has ended
            return 0.0

    return read


def process_cpu() -> float:
    return time.process_time()


class CountingTimer:
    """Stands in for real time when frames are stepped: each reading is 10 µs later than the last.

    Slices are then counted in steps and yield checks, and end at the same place on every run.
    """

    def __init__(self) -> None:
        self._readings = 0

    def __call__(self) -> float:
        self._readings += 1
        return self._readings * 1e-5

    @property
    def last_reading(self) -> float:
        """For an observer, who must not change the run."""
        return self._readings * 1e-5
