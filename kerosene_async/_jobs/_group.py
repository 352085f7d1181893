"""JobGroup: the rules of asyncio.TaskGroup, for jobs."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from types import TracebackType
from typing import Any, Self, TypeVar

from .. import _checks
from .._errors import ClosedError
from . import _dispatcher, _fast, _job_set, _limit, _promise, _queue, _relations, _spawn
from ._cancellation import is_finalising, keep_cancellation
from ._counter import Counter
from ._failure import Failure, group_of
from ._job import Job, was_evicted
from ._job_set import JobSet
from ._limit import SLOTS, Limit
from ._owner import Owner
from ._priority import Priority
from ._share import Share

T = TypeVar("T")

_CancelledError = asyncio.CancelledError  # bound here so that the compiled module keeps it in a C variable
_SLOTS = SLOTS
_NO_FAILURE = (asyncio.CancelledError, GeneratorExit)


class JobGroup:
    """`async with JobGroup() as group:` waits for every job spawned through `group`.

    A failure cancels the other jobs and the body, and leaves as an ExceptionGroup. Cancelling the body
    cancels the jobs and waits for them. If a close or a stop cancels a job, the rest run on, and leaving
    raises CancelledError. Scheduler's thread only.
    """

    __slots__ = (
        "__weakref__",
        "_aborting",
        "_cancelled_parent",
        "_cancelling_at_entry",
        "_failures",
        "_finished",
        "_is_cancelled",
        "_is_tied",
        "_jobs",
        "_leader",
        "_needs_every_result",
        "_owner",
        "_parent",
        "_priority",
        "_was_stopped",
    )

    def __init__(self, priority: Priority | None = None) -> None:
        if priority is not None:
            _queue.level_of(priority)
        self._priority = priority
        self._owner: Owner | None = None
        self._parent: Any = None  # the task or job in the body; None before and after it
        self._leader: Any = None  # the job whose priority the body has
        self._jobs = JobSet()
        self._failures: list[Failure] | None = None
        self._needs_every_result = False  # for map(): a job that is cancelled aborts the group too
        self._is_tied = False  # a frame waits for its body, and so for its jobs
        self._is_cancelled = False  # by cancel()
        self._was_stopped = False  # a close or a stop has cancelled one of its jobs
        self._aborting = False
        self._finished = False
        self._cancelled_parent = False
        self._cancelling_at_entry = 0

    async def __aenter__(self) -> Self:
        self._enter()
        return self

    def _enter(self) -> None:
        if self._owner is not None:
            raise RuntimeError("a JobGroup can be entered only once: make a new one")
        self._owner = _spawn.current_owner()
        if self._owner is None:
            raise _spawn.no_scheduler("JobGroup")
        job = self._parent = _dispatcher.calling_job()
        if job is None or job._loop is not self._owner.dispatcher.loop:
            self._parent = asyncio.current_task(self._owner.dispatcher.loop)
            self._cancelling_at_entry = self._parent.cancelling()
        else:
            self._cancelling_at_entry = job._cancels
            self._is_tied = job._level == _queue.TIED
        leader = _spawn.users_job()
        if leader is not None and leader._owner.dispatcher is self._owner.dispatcher:
            self._leader = leader
        self._jobs.on_no_result = self._job_gave_no_result
        if self._is_cancelled:
            self._abort(False)

    def spawn(
        self,
        coro: Coroutine[Any, Any, T],
        *,
        priority: Priority | None = None,
        counter: Counter | None = None,
        limit: Limit | None = None,
        name: str | None = None,
        share: Share | None = None,
    ) -> Job[T]:
        """`Scheduler.spawn`, into the group. Raises ClosedError once it is shutting down or has ended."""
        if self._owner is None or self._finished or self._aborting:
            _checks.discard(coro)
            state = (
                "not entered" if self._owner is None else "finished" if self._finished else "shutting down"
            )
            raise ClosedError(
                f"cannot spawn {_checks.describe(coro)}: this JobGroup is {state}. "
                "Spawn inside its `async with` block, before anything fails or cancels it."
            )
        priority = self._priority if priority is None else priority
        job = _spawn.start(self._owner, coro, priority, name, counter, limit, share)
        if self._is_tied and job._level == _queue.HIGH:
            _spawn.tie(job)
        self._jobs.add(job)
        if self._leader is not None and self._leader._is_service:
            job._is_service = True
        if priority is None and self._leader is not None and self._is_callers_priority_the_leaders():
            self._jobs.follow(job, self._leader)
        elif self._leader is not None:
            self._jobs.set_leader(self._leader)
        if self._parent is None and job._place == _queue.LIMITED:
            _limit.note_joiners(job)
        return job

    def cancel(self) -> None:
        """Cancel the jobs and the body; the block then ends with no CancelledError. Never suspends.

        Before the group is entered, this takes effect on entry. Once it has failed or ended, it does nothing.
        """
        if self._owner is not None:
            self._owner.dispatcher.check_thread("cancel a JobGroup")
        if not (self._aborting or self._finished):
            self._is_cancelled = True
            if self._owner is not None:
                self._abort(False)

    def _is_callers_priority_the_leaders(self) -> bool:
        dispatcher = _dispatcher.running()
        caller = None if dispatcher is None else dispatcher.current
        if caller is None or self._leader._state != _promise.PENDING:
            return False
        return caller is self._leader or (caller._follows and caller._set.leader is self._leader)

    def _job_gave_no_result(self, job: Job[Any]) -> None:
        failure = _promise.failure_of(job)
        if failure is not None:
            failure.is_promised = True
            if self._failures is None:
                self._failures = []
            self._failures.append(failure)
            self._abort(False)
        elif job._was_stopped():
            self._was_stopped = True
        elif self._needs_every_result:
            self._abort(False)

    def _abort(self, evicts: bool) -> None:
        """Cancel the jobs, and the body if it is still running."""
        if self._aborting:
            return
        self._aborting = True
        if not self._owner.is_evicting:  # type: ignore[union-attr]  # that reaches each of them
            jobs = self._jobs.jobs()
            _relations.raise_to_waiter(jobs, self._leader)
            _job_set.cancel_together(jobs, evicts)
        if self._parent is not None:
            self._cancelled_parent = True
            self._parent.cancel()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool | None:
        parent = self._parent
        self._parent = None
        cancelled = error if isinstance(error, _CancelledError) else None
        if error is not None:
            is_stop = cancelled is not None and self._owner.dispatcher.stopping  # type: ignore[union-attr]
            self._abort(is_stop or was_evicted(parent))
            if is_finalising(error):
                return None
        if self._is_cancelled and cancelled is None:
            try:  # the body may have ended before its cancellation came, which uncancel() may not withdraw
                await asyncio.sleep(0)
            except _CancelledError as late:
                cancelled = late
        if (slots := _fast.read_variable(_SLOTS)) is not None:
            for job in self._jobs.jobs():
                _limit.note_waiter(job, slots)
        while self._jobs.count:
            emptied = self._jobs.join_below(1)  # not wait(), whose coroutine would cost as much as a job
            try:
                await emptied
            except _CancelledError as late:
                cancelled = late
                self._abort(was_evicted(parent))
            finally:
                self._jobs.leave(emptied)
        self._finished = True
        self._jobs.on_no_result = self._leader = None
        self._jobs.dismiss_leader()
        if self._cancelled_parent:
            parent.uncancel()
        failures, self._failures = self._failures, None
        if self._is_cancelled:
            if self._cancelled_parent and parent.cancelling() <= self._cancelling_at_entry:
                cancelled = None  # it was the group's own
        elif self._was_stopped and error is None and cancelled is None:
            cancelled = _CancelledError("a close or a stop cancelled a job of this group")
        if error is None and cancelled is None and failures is None:
            return None
        failures = failures or []
        try:
            if isinstance(error, (SystemExit, KeyboardInterrupt)):
                return None
            # A body that awaited a failed job raises that job's error, which is already in the list.
            known = [id(failure.error) for failure in failures]
            if not (error is None or isinstance(error, _NO_FAILURE) or id(error) in known):
                failures.append(Failure("the body", error))
            if failures:
                keep_cancellation(parent, self._cancelling_at_entry, cancelled)
                raise group_of("jobs in this group failed", failures) from None
            if cancelled is not None and cancelled is not error:
                raise cancelled
            return cancelled is None and isinstance(error, _CancelledError)
        finally:
            cancelled = error = parent = failures = job = None  # or the traceback would keep them in a cycle
