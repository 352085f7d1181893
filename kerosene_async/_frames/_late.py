"""The watch on a late frame, or on a long start, that may be waiting for what only its end can bring."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from .. import _time
from .._core import DEADLOCK, Dispatcher, FrameJobs, Job, Scripts, holding_up, refuse_waits, wait_only_for
from .._jobs import Timer, call_after
from ._clock import STALL, Beat

# A search for deadlocks visits every waiter. The frame must have waited this long for each, which keeps the
# searches to about a tenth of its time.
_PATIENCE_PER_WAITER = 20e-6

_PROBLEM = (
    f"waits for a later frame, but a frame awaits it, {DEADLOCK} "
    "If the frame awaits scope.aclose(), call scope.close() there."
)
_PROBLEM_AT_START = (
    "waits for a frame, but {!r} awaits it, and no frames run while modules start. "
    "Spawn the work with ctx.spawn(), and do not await it there."
)


class LateWatch:
    """Lets a script that a late frame awaits step early, and fails the waits that could never end."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        jobs: FrameJobs,
        scripts: Scripts,
        beat: Beat,
        on_stalled: Callable[[], object],
    ) -> None:
        self._dispatcher = dispatcher
        self._jobs = jobs
        self._scripts = scripts
        self._times = scripts.times
        self._late_after = beat.patience
        # A stall changes what a frame does, and stepped runs must not differ with the speed of the machine.
        self._stalled_after = 1.0 if beat.is_exact else STALL
        self.starting: Job[Any] | None = None  # the job of the module that the first frame waits for
        self._on_stalled = on_stalled
        self._began_at = self._checked_at = self._searched_at = 0.0
        self._timer: Timer | None = None
        self._is_watching = self._is_put_off = False

    def begin(self, now: float) -> None:
        self._began_at = self._checked_at = self._searched_at = now
        self._is_watching = True
        if not self._is_put_off:
            self._set_timer()

    def end(self) -> None:
        self._is_watching = False
        if self._timer is not None:
            self._timer.cancel()

    @contextlib.contextmanager
    def put_off(self) -> Iterator[None]:
        """For a block in which no timer could fire. A frame that also ends in it then costs none."""
        self._is_put_off = True
        try:
            yield
        finally:
            self._is_put_off = False
            if self._is_watching:
                self._set_timer()

    @contextlib.contextmanager
    def watching_start(self, job: Job[Any]) -> Iterator[None]:
        """For a block in which `job` runs the `preload` or `start` of one of the engine's modules."""
        self.starting = job
        self._timer = call_after(self._dispatcher, STALL, self._check_start, job)
        try:
            yield
        finally:
            self.starting = None
            self._timer.cancel()

    def _check_start(self, job: Job[Any]) -> None:
        """Refuse only once the start waits for nothing else, since its other work may yet win a race."""
        owners = list(self._dispatcher.owners) if self._times.moments else []
        everyone = [each for owner in owners for each in owner.jobs()]
        patience = max(STALL, _PATIENCE_PER_WAITER * len(everyone))
        self._timer = call_after(self._dispatcher, patience, self._check_start, job)
        waiters = holding_up([job], self._times.waiters())
        if waiters and wait_only_for(holding_up([job], everyone), waiters):
            refuse_waits(waiters, self._times, _PROBLEM_AT_START.format(job.get_name()))

    def _set_timer(self) -> None:
        self._timer = call_after(self._dispatcher, self._late_after, self._check)

    def _check(self) -> None:
        self._set_timer()
        now = _time.now()
        has_stalled = now - self._began_at > self._stalled_after
        was_blocked = now - self._checked_at > self._late_after + STALL / 2
        self._checked_at = now
        if has_stalled:
            self._on_stalled()
        if was_blocked or self._dispatcher.policy.ready.frame.count:
            return  # the frame is slow, but not waiting
        scripts = self._scripts
        if has_stalled and scripts.held():  # the frame may await one in another way, as on an Event
            scripts.release_all()
        elif now - self._searched_at >= _PATIENCE_PER_WAITER * (self._times.moments + scripts.woken):
            self._searched_at = now
            self._search(has_stalled)

    def _search(self, has_stalled: bool) -> None:
        awaited, scripts = self._jobs.awaited(), self._scripts
        for script in holding_up(awaited, scripts.held()):
            scripts.release_one(script)
        if has_stalled:
            waiters = self._times.waiters()
            self._searched_at += _PATIENCE_PER_WAITER * len(waiters)  # a crowd may share one moment
            refuse_waits(holding_up(awaited, waiters), self._times, _PROBLEM)
