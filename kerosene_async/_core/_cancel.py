"""Cancelling jobs that may await each other, each of them once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, final

from ._loans import raise_for_clean_up

if TYPE_CHECKING:
    from ._job import Job
    from ._run_loop import Dispatcher


@final
class CancelWave:
    """Reaches each job once, however deep the waits go and even if they form a circle.

    A job cancels the future that it awaits, which may call `cancel()` on other jobs, as gather() does.
    While a wave spreads, `Job.cancel` adds those to `reached_next` and returns, so nothing recurses.
    """

    def __init__(self, dispatcher: Dispatcher, together: set[Any] | None, is_stop: bool) -> None:
        self.reached_next: list[tuple[Job[Any], object]] = []
        self._dispatcher = dispatcher
        self._together = together  # the jobs that are cancelled as one; None for a single cancel()
        self._is_stop = is_stop
        self._reached: set[Job[Any]] = set()

    def spread(self, first: Job[Any], message: object) -> None:
        outer, self._dispatcher.cancel_wave = self._dispatcher.cancel_wave, self
        try:
            self._walk(first, message)
        finally:
            self._dispatcher.cancel_wave = outer

    def _walk(self, first: Job[Any], message: object) -> None:
        job: Job[Any] | None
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
                job._take_cancel(message, self._together, self._is_stop)
                if self.reached_next:
                    path.add(job)
                    stack.append((None, None, job))
                    while self.reached_next:
                        stack.append((*self.reached_next.pop(), job))


def cancel_together(jobs: list[Job[Any]], is_stop: bool) -> None:
    """Cancel each job once, even where one awaits another."""
    if jobs:
        first: Job[Any] = jobs[0]
        wave = CancelWave(first._owner.dispatcher, set(jobs), is_stop)
        for job in jobs:
            wave.spread(job, None)


def stop_jobs(jobs: list[Job[Any]]) -> None:
    """Cancel jobs for a close or a stop. They clean up at HIGH, so that nothing starves them."""
    jobs = sorted(jobs, key=level_now)
    for job in jobs:
        raise_for_clean_up(job)
    cancel_together(jobs, True)


def level_now(job: Job[Any]) -> int:
    return job._level
