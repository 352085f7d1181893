"""Meter: events per second, for the statistics of mail, frames and tickers."""

from collections import deque

_WINDOW = 2.0  # the seconds that a rate covers


class Meter:
    """One thread marks; any thread reads."""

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
