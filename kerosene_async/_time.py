"""The one source of time. Nothing else in the package imports `time`.

A scheduler's `timer` can stand in for `now` where slices and frames are concerned. Deadlines, tickers on
threads and statistics always use `now`.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

MILLISECOND = 0.001  # the least that a timer of a loop or of the system waits
LONGEST_WAIT = 1e9  # seconds; stands in for infinity, which timers refuse

MONOTONIC_STEP = time.get_clock_info("monotonic").resolution  # of the clock that event loops use
SAMPLES_KEPT = 600  # for Percentiles
_WINDOW = 2.0  # the seconds that the rate of a Meter covers

now = time.perf_counter
process_cpu = time.process_time
thread_cpu: Callable[[], float] = getattr(time, "thread_time", process_cpu)  # a browser has one thread


def nap(seconds: float) -> None:
    time.sleep(seconds)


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


@dataclass(frozen=True, slots=True)
class Percentiles:
    """In seconds; all 0 where there are no samples."""

    p50: float
    p95: float
    p99: float
    max: float


def percentiles(samples: Iterable[float]) -> Percentiles:
    ordered = sorted(samples) or [0.0]
    return Percentiles(*(ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.95, 0.99, 1.0)))


class Meter:
    """Events per second. One thread marks; any thread reads."""

    def __init__(self) -> None:
        self.total = 0
        self._marks: deque[tuple[float, int]] = deque(maxlen=512)

    def mark(self, now: float, count: int = 1) -> None:
        self.total += count
        self._marks.append((now, self.total))

    def rate(self, now: float) -> float:
        """The last two marks always count, so that events which are rarer than the window have a rate."""
        marks = list(self._marks.copy())
        marks = [mark for mark in marks[:-2] if mark[0] >= now - _WINDOW] + marks[-2:]
        if len(marks) < 2:
            return 0.0
        (first, before), (last, after) = marks[0], marks[-1]
        gap = (last - first) / (len(marks) - 1)
        if now - last > max(_WINDOW, 2 * gap):
            return 0.0
        span = max(last, now - 2 * gap) - first  # a silence counts once it is longer than usual
        return (after - before) / span if span > 0 else 0.0
