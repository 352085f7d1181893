"""Passing one request to cancel down through everything that a job awaits."""

from __future__ import annotations

from typing import Any

from ._dispatcher import Dispatcher


class CancelWave:
    """Reaches each job once, however deep the waits go and even if they form a circle.

    A job cancels the future that it awaits, which may call `cancel()` on other jobs, as gather() does.
    While a wave spreads, `Job.cancel` hands those to `reach` and returns, so nothing recurses.
    """

    __slots__ = ("_dispatcher", "_evicts", "_next", "_reached", "_together")

    def __init__(self, dispatcher: Dispatcher, together: set[Any] | None, evicts: bool) -> None:
        self._dispatcher = dispatcher
        self._together = together  # the jobs that are cancelled as one; None for a single cancel()
        self._evicts = evicts
        self._reached: set[Any] = set()
        self._next: list[tuple[Any, object]] = []

    def reach(self, job: Any, message: object) -> None:
        self._next.append((job, message))

    def spread(self, first: Any, message: object) -> None:
        outer = self._dispatcher.cancel_wave
        self._dispatcher.cancel_wave = self
        try:
            self._walk(first, message)
        finally:
            self._dispatcher.cancel_wave = outer

    def _walk(self, first: Any, message: object) -> None:
        path: set[Any] = set()  # the jobs through which the request came to the one in hand
        stack: list[Any] = [(first, message, None)]  # a job, its message, and the job that awaits it
        while stack:
            job, message, waiter = stack.pop()
            if job is None:  # all that `waiter` awaits has been dealt with
                path.remove(waiter)
            elif job in path:  # a circle, which nothing else would ever end
                waiter._stop_waiting(message)
            elif job not in self._reached:
                self._reached.add(job)
                job._take_cancel(message, self._together, self._evicts)
                if self._next:
                    path.add(job)
                    stack.append((None, None, job))
                    while self._next:
                        stack.append((*self._next.pop(), job))


def cancel_together(jobs: list[Any], evicts: bool) -> None:
    """Cancel each job once, even where one awaits another. To evict is to cancel for a close or a stop."""
    if jobs:
        wave = CancelWave(jobs[0]._owner.dispatcher, set(jobs), evicts)
        for job in jobs:
            wave.spread(job, None)
