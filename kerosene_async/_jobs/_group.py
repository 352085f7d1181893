"""JobGroup: the rules of asyncio.TaskGroup, for jobs."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from types import TracebackType
from typing import Any, Self, TypeVar

from .. import _checks
from .._errors import ClosedError
from . import _promise, _queue, _spawn
from ._cancellation import is_finalising, keep_cancellation
from ._counter import Counter
from ._failure import Failure, group_of
from ._job import Job
from ._latch import Latch
from ._limit import Limit
from ._owner import Owner
from ._priority import Priority

T = TypeVar("T")

_NO_FAILURE = (asyncio.CancelledError, GeneratorExit)


class JobGroup:
    """`async with JobGroup() as group:` waits for every job spawned through `group`.

    A failure cancels the other jobs and the body, and leaves as an ExceptionGroup. Cancelling the body
    cancels the jobs and waits for them. Scheduler's thread only.
    """

    __slots__ = (
        "__weakref__",
        "_aborting",
        "_cancelled_parent",
        "_cancelling_at_entry",
        "_emptied",
        "_failures",
        "_finished",
        "_jobs",
        "_on_end",
        "_owner",
        "_parent",
        "_priority",
    )

    def __init__(self, priority: Priority | None = None) -> None:
        if priority is not None:
            _queue.level_of(priority)
        self._priority = priority
        self._owner: Owner | None = None
        self._parent: Any = None  # the task or job in the body; None before and after it
        self._jobs: dict[Job[Any], None] = {}
        self._failures: list[Failure] = []
        self._emptied: Latch | None = None
        self._on_end: Any = None
        self._aborting = False
        self._finished = False
        self._cancelled_parent = False
        self._cancelling_at_entry = 0

    async def __aenter__(self) -> Self:
        if self._owner is not None:
            raise RuntimeError("a JobGroup can be entered only once: make a new one")
        self._owner = _spawn.current_owner()
        if self._owner is None:
            raise _spawn.no_scheduler("JobGroup")
        self._parent = asyncio.current_task(self._owner.ready.loop)
        self._cancelling_at_entry = self._parent.cancelling()
        self._on_end = self._job_ended
        return self

    def spawn(
        self,
        coro: Coroutine[Any, Any, T],
        *,
        priority: Priority | None = None,
        counter: Counter | None = None,
        limit: Limit | None = None,
        name: str | None = None,
    ) -> Job[T]:
        """`Scheduler.spawn`, into the group. Raises ClosedError once the group has failed or ended."""
        if self._owner is None or self._finished or self._aborting:
            _checks.discard(coro)
            state = (
                "not entered" if self._owner is None else "finished" if self._finished else "shutting down"
            )
            raise ClosedError(
                f"cannot spawn {_checks.describe(coro)}: this JobGroup is {state}. "
                "Spawn inside its `async with` block, before anything fails."
            )
        return self._adopt(
            _spawn.start(
                self._owner, coro, self._priority if priority is None else priority, counter, limit, name
            )
        )

    def _adopt(self, job: Job[T]) -> Job[T]:
        job._on_end = self._on_end
        self._jobs[job] = None
        return job

    def _job_ended(self, job: Job[Any]) -> None:
        del self._jobs[job]
        if job._state == _promise.FAILED:
            self._failures.append(job._value)
            self._abort()
        if self._emptied is not None and not self._jobs:
            self._emptied.open()

    def _join_latches(self) -> list[Latch | None]:
        return [self._emptied]

    def _abort(self) -> None:
        """Cancel the jobs, and the body if it is still running."""
        if self._aborting:
            return
        self._aborting = True
        if not self._owner.is_evicting():  # type: ignore[union-attr]  # a second one would cut their clean-up short
            for job in list(self._jobs):
                job._cancel_with_others(isinstance(job._fut_waiter, Job) and job._fut_waiter in self._jobs)
        if self._parent is not None:
            self._cancelled_parent = True
            self._parent.cancel()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        parent = self._parent
        self._parent = None
        cancelled = error if isinstance(error, asyncio.CancelledError) else None
        if error is not None:
            self._abort()
        if is_finalising(error):
            return
        while self._jobs:
            self._emptied = Latch()
            try:
                await self._emptied.wait()
            except asyncio.CancelledError as late:
                cancelled = late
                self._abort()
        self._finished = True
        self._on_end = None
        if self._cancelled_parent:
            parent.uncancel()
        failures = self._failures
        self._failures = []
        try:
            if isinstance(error, (SystemExit, KeyboardInterrupt)):
                return
            # A body that awaited a failed job raises that job's error, which is already in the list.
            known = [id(failure.error) for failure in failures]
            if not (error is None or isinstance(error, _NO_FAILURE) or id(error) in known):
                failures.append(Failure("the body", error))
            if failures:
                keep_cancellation(parent, self._cancelling_at_entry, cancelled)
                raise group_of("jobs in this group failed", failures) from None
            if cancelled is not None and cancelled is not error:
                raise cancelled
        finally:
            cancelled = error = parent = failures = None  # type: ignore[assignment]  # or the traceback would keep them in a cycle
