"""The jobs that a close does not cancel, because the same stop has interrupted them already."""

from __future__ import annotations

import asyncio
from typing import Any

from . import _stacks
from ._cancel_wave import cancel_together
from ._deadline import Deadline
from ._dispatcher import Dispatcher

_CHECK_EVERY = 0.01

# An `except ClosedError` that never ends looks like a clean-up, but has had no cancellation yet.
_LONGEST_AFTER_REFUSAL = 2.5


class SparedJobs:
    """Leaves each to its clean-up, and cancels it after all once it turns out to be carrying on."""

    def __init__(self, dispatcher: Dispatcher, jobs: list[Any], timeout: float) -> None:
        self._dispatcher = dispatcher
        self._handling: dict[Any, BaseException | None] = dict.fromkeys(jobs)
        self._refusals = Deadline(dispatcher, min(timeout / 2, _LONGEST_AFTER_REFUSAL))
        self._timer = dispatcher.call_soon(self._check)

    def finish(self) -> None:
        self._refusals.cancel()
        self._timer.cancel()

    def _check(self) -> None:
        carrying_on = [job for job in self._handling if not self._is_cleaning_up(job)]
        for job in carrying_on:
            del self._handling[job]
            job._spared = False
        cancel_together(carrying_on, True)
        if self._handling:
            self._timer = self._dispatcher.call_later(_CHECK_EVERY, self._check)

    def _is_cleaning_up(self, job: Any) -> bool:
        if job.done() or not job._spared:
            return False
        if job._must_cancel or not job._has_stepped:
            return True  # its cancellation is still on the way
        errors = _stacks.interruptions_in_hand(job.get_coro())
        if job._evicted:
            return any(isinstance(error, asyncio.CancelledError) for error in errors)
        # The same one as at the first check: a loop that tries again has a new one each time.
        refusal = self._handling[job] = self._handling[job] or next(iter(errors), None)
        return not self._refusals.passed and any(error is refusal for error in errors)
