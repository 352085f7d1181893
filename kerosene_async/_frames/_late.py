"""Looking after a late frame, or a long start, that may be waiting for what only its end can bring."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from .. import _time
from .._jobs import _wait_graph
from .._jobs._dispatcher import Dispatcher
from .._jobs._frame_jobs import FrameJobs
from .._jobs._job import Job
from .._jobs._loop_clock import Timer, call_after
from ._clock import STALL, Beat
from ._waits import DEADLOCK, Waits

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
    def __init__(
        self,
        dispatcher: Dispatcher,
        jobs: FrameJobs,
        waits: Waits,
        beat: Beat,
        on_stalled: Callable[[], object],
    ) -> None:
        self._dispatcher = dispatcher
        self._jobs = jobs
        self._waits = waits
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
        """A start may rightly be long, so this waits for its other work to end, which may win a race."""
        owners = list(self._dispatcher.owners) if self._waits else []
        everyone = [each for owner in owners for each in owner.jobs()]
        patience = max(STALL, _PATIENCE_PER_WAITER * len(everyone))
        self._timer = call_after(self._dispatcher, patience, self._check_start, job)
        waiters = _wait_graph.holding_up([job], self._waits.waiters())
        if waiters and _wait_graph.wait_only_for(_wait_graph.holding_up([job], everyone), waiters):
            self._refuse(waiters, _PROBLEM_AT_START.format(job.get_name()))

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
            return  # it is slow, but not waiting
        scripts = self._waits.scripts
        if has_stalled and scripts.held():  # it may be waiting for one in another way, as on an Event
            scripts.release_all()
        elif now - self._searched_at >= _PATIENCE_PER_WAITER * (len(self._waits) + scripts.woken):
            self._searched_at = now
            self._search(has_stalled)

    def _search(self, has_stalled: bool) -> None:
        awaited, scripts = self._jobs.awaited(), self._waits.scripts
        for script in _wait_graph.holding_up(awaited, scripts.held()):
            scripts.release_one(script)
        if has_stalled:
            self._refuse(_wait_graph.holding_up(awaited, self._waits.waiters()), _PROBLEM)

    def _refuse(self, waiters: list[Any], problem: str) -> None:
        _wait_graph.refuse_waits(waiters, self._waits._timelines(), problem)
