"""JobGroup: the rules of asyncio.TaskGroup, for jobs."""

from __future__ import annotations

import inspect
import traceback
from asyncio import CancelledError, current_task
from collections.abc import Callable, Coroutine, Iterator
from types import TracebackType
from typing import Any, Self, TypeVar, final

from .. import _checks
from .._asyncio import running_loop
from .._errors import ClosedError
from ._counter import Counter
from ._current import SLOTS, calling_job, current_owner, no_scheduler, users_job
from ._failure import Failure, group_of
from ._fast import read_variable, running
from ._job import Job, was_cut_short
from ._limit import Limit, note_joiners, note_waiter
from ._loans import level_as_seen, set_own_level, tie_to_frame
from ._owner import JobSet, Owner
from ._promise import CANCELLED, PENDING, RESOLVED, CoroutineLike, Latch, Promise, failure_of
from ._queue import HIGH, LIMITED, MEDIUM, TIED, Priority, Share, level_of
from ._run_loop import CARRY_ON, Dispatcher
from ._spawn import start_job
from ._stopping import cancel_together, is_stopped

T = TypeVar("T")

_NO_ITEM = object()


class JobGroup:
    """`async with JobGroup() as group:` waits for every job spawned through `group`.

    A failure cancels the other jobs and the body, and leaves as an ExceptionGroup. Cancelling the body
    cancels the jobs and waits for them. If a close or a stop cancels a job, the rest run on, and leaving
    raises CancelledError. Scheduler's thread only.
    """

    __weakref__: Any
    _owner: Owner | None = None  # set on entry, as are the next five
    _jobs: GroupJobs
    _parent: Any = None  # the task or job in the body; None after it
    _leader: Job[Any] | None = None  # the job whose priority the body has
    _cancelling_at_entry: int = 0
    _is_tied: bool = False  # a frame waits for its body, and so for its jobs
    _failures: list[Failure] | None = None
    _is_cancelled: bool = False  # by cancel()
    _was_cut_short: bool = False  # a close or a stop has cancelled one of its jobs
    _is_aborting: bool = False
    _is_finished: bool = False
    _cancelled_parent: bool = False

    def __init__(self, priority: Priority | None = None) -> None:
        if priority is not None:
            level_of(priority)
        self._priority = priority

    def __aenter__(self) -> Coroutine[Any, Any, Self]:
        if self._owner is not None:
            raise RuntimeError("a JobGroup can be entered only once: make a new one")
        owner = self._owner = current_owner()
        if owner is None:
            raise no_scheduler("JobGroup")
        job = calling_job()
        if job is None or job._loop is not owner.dispatcher.loop:
            self._parent = current_task(owner.dispatcher.loop)
            self._cancelling_at_entry = self._parent.cancelling()
            job = users_job()
        else:
            self._parent, self._cancelling_at_entry, self._is_tied = job, job._cancels, job._level == TIED
        if job is not None and job._owner.is_users and job._owner.dispatcher is owner.dispatcher:
            self._leader = job
        jobs = self._jobs = GroupJobs.__new__(GroupJobs)
        jobs.count, jobs._members, jobs.group = 0, [], self
        if self._is_cancelled:
            self._abort(False)
        entered = Entered.__new__(Entered)
        entered.group = self
        return entered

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
        return self._spawn(coro, priority, counter, limit, name, share)

    def _spawn(self, coro: Any, priority: Any, counter: Any, limit: Any, name: Any, share: Any) -> Job[Any]:
        owner, leader = self._owner, self._leader
        if owner is None or self._is_finished or self._is_aborting:
            _checks.discard(coro)
            state = "not entered" if owner is None else "finished" if self._is_finished else "shutting down"
            raise ClosedError(
                f"cannot spawn {_checks.describe(coro)}: this JobGroup is {state}. "
                "Spawn inside its `async with` block, before anything fails or cancels it."
            )
        priority = self._priority if priority is None else priority
        job = start_job(owner, False, coro, priority, counter, limit, name, share, None)
        if self._is_tied and job._level == HIGH:
            tie_to_frame(job)
        self._jobs.add(job)
        if leader is not None:
            if leader._is_service:
                job._is_service = True
            if priority is None and _has_priority_of(leader):
                self._jobs.follow(job, leader)
            else:
                self._jobs._set_leader(leader)
        if self._parent is None and job._place == LIMITED:
            note_joiners(job)
        return job

    def cancel(self) -> None:
        """Cancel the jobs and the body; the block then ends with no CancelledError. Never suspends.

        Before the group is entered, this takes effect on entry. Once it has failed or ended, it does nothing.
        """
        if self._owner is not None:
            self._owner.dispatcher.check_thread("cancel a JobGroup")
        if not (self._is_aborting or self._is_finished):
            self._is_cancelled = True
            if self._owner is not None:
                self._abort(False)

    def _job_has_ended(self, job: Job[Any]) -> None:
        if job._state == RESOLVED:
            return
        failure = failure_of(job)
        if failure is not None:
            failure.is_promised = True
            self._failures = self._failures or []
            self._failures.append(failure)
            self._abort(False)
        elif was_cut_short(job):
            self._was_cut_short = True

    def _abort(self, is_stop: bool) -> None:
        """Cancel the jobs, and the body if it is still running. The jobs clean up at the body's priority."""
        if self._is_aborting or self._owner is None:
            return
        self._is_aborting = True
        if not self._owner.is_stopping_jobs:  # that reaches each of them
            jobs: list[Job[Any]] = self._jobs.jobs()
            level = MEDIUM if self._leader is None else level_as_seen(self._leader)
            for job in jobs:
                if job._own_level > level and not job._follows:
                    set_own_level(job, level)
            cancel_together(jobs, is_stop)
        if self._parent is not None:
            self._cancelled_parent = True
            self._parent.cancel()

    def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> Coroutine[Any, Any, bool | None]:
        if self._owner is None:
            raise RuntimeError("this JobGroup was never entered: use it in an `async with`")
        leaving = Leaving.__new__(Leaving)
        leaving.group, leaving.parent, self._parent = self, self._parent, None
        if error is not None:
            leaving.error = error
            leaving.cancelled = error if isinstance(error, CancelledError) else None
            is_stopping = self._owner.dispatcher.stopping
            self._abort((leaving.cancelled is not None and is_stopping) or is_stopped(leaving.parent))
            if is_finalising(error):
                return CARRY_ON  # type: ignore[no-any-return]
        # The body may have ended before the group's own cancellation came, which uncancel() may not withdraw.
        leaving.must_poll = self._is_cancelled and leaving.cancelled is None
        if (slots := read_variable(SLOTS)) is not None:
            for job in self._jobs.jobs():  # some may be in line for a Limit that the body holds
                note_waiter(job, slots)
        return leaving

    def _finish(self, parent: Any, error: Any, cancelled: Any) -> bool:
        """Its jobs have ended. Raise its outcome, or return whether to suppress the body's `error`."""
        self._is_finished = True
        self._jobs.group = self._leader = None
        self._jobs._dismiss_leader()
        if error is None and not (self._is_aborting or self._was_cut_short):
            return False
        failures, self._failures = self._failures or [], None
        if self._cancelled_parent:
            parent.uncancel()
        if self._is_cancelled:
            if self._cancelled_parent and parent.cancelling() <= self._cancelling_at_entry:
                cancelled = None  # it was the group's own
        elif self._was_cut_short and error is None and cancelled is None:
            cancelled = CancelledError("a close or a stop cancelled a job of this group")
        try:
            if isinstance(error, (SystemExit, KeyboardInterrupt)):
                return False
            # A body that awaited a failed job raises that job's error, which is already in the list.
            known = [id(failure.error) for failure in failures]
            if not (
                error is None or isinstance(error, (CancelledError, GeneratorExit)) or id(error) in known
            ):
                failures.append(Failure("the body", error))
            if failures:
                keep_cancellation(parent, self._cancelling_at_entry, cancelled)
                raise group_of("jobs in this group failed", failures) from None
            if cancelled is not None and cancelled is not error:
                raise cancelled
            return cancelled is None and isinstance(error, CancelledError)
        finally:
            cancelled = error = parent = failures = None  # type: ignore[assignment]  # they would make a cycle


@final
class Entered(CoroutineLike):
    """The coroutine of `JobGroup.__aenter__`."""

    group: JobGroup
    cr_suspended = False

    def __next__(self) -> None:
        raise StopIteration(self.group)

    def close(self) -> None:
        pass


@final
class Leaving(CoroutineLike):
    """The coroutine of `JobGroup.__aexit__`. It waits for the jobs, through any cancellation."""

    group: JobGroup
    parent: Any
    error: Any = None  # the body's
    cancelled: Any = None  # the last cancellation that came
    must_poll: bool = False
    _latch: Latch | None = None  # these two are set while it waits
    _promise: Promise[None] | None = None

    def __next__(self) -> Any:
        if self.must_poll:
            self.must_poll = False
            return None
        if self._promise is not None and self._promise._state == CANCELLED:
            return self.throw(self._promise._make_cancelled_error())
        self.close()
        if self.group._jobs.count:
            self._latch = self.group._jobs._latch_below(1)
            self._promise = self._latch.join()
            self._promise._blocking = True
            return self._promise
        try:
            suppresses = self.group._finish(self.parent, self.error, self.cancelled)
        finally:
            self.parent = self.error = self.cancelled = None  # or the traceback would keep them in a cycle
        if suppresses:
            raise StopIteration(True)
        raise StopIteration

    def throw(self, error: Any, value: Any = None, traceback: Any = None) -> Any:
        if error is CancelledError:
            error = value or CancelledError()
        if not isinstance(error, CancelledError):
            return CoroutineLike.throw(self, error, value, traceback)
        self.close()
        self.cancelled, error = error, None
        self.group._abort(is_stopped(self.parent))
        return next(self)

    def close(self) -> None:
        if self._latch is not None:
            self._latch.leave(self._promise)
            self._latch = self._promise = None

    @property
    def cr_suspended(self) -> bool:
        return self._latch is not None


def is_finalising(error: BaseException | None) -> bool:
    """Whether an `__aexit__` may not suspend, because its coroutine is being closed or collected.

    An async generator's `aclose()` raises GeneratorExit too, but may suspend.
    """
    if not isinstance(error, GeneratorExit):
        return False
    flags = [frame.f_code.co_flags for frame, _ in traceback.walk_tb(error.__traceback__)]
    return running_loop() is None or not any(each & inspect.CO_ASYNC_GENERATOR for each in flags)


def keep_cancellation(task: Any, cancelling_at_entry: int, cancelled: BaseException | None) -> None:
    """An error is about to be raised in place of a cancellation: have the task's next wait raise that.

    It is renewed a turn later, and only if it still stands. By then an enclosing asyncio.timeout() has
    taken back its own, which before Python 3.13 it could not do once renewed.
    """
    message = cancelled.args[0] if cancelled and cancelled.args else None  # by which anyio knows its own

    def renew() -> None:
        if not task.done() and task.cancelling() > cancelling_at_entry:
            task.uncancel()
            task.cancel(message)

    if type(task) is Job:
        renew()  # a job may run on for long before the loop turns, and its uncancel() does take it back
    elif task.cancelling() > cancelling_at_entry:
        task.get_loop().call_soon(renew)


def _has_priority_of(leader: Job[Any]) -> bool:
    """Whether the calling job is `leader`, or follows it."""
    dispatcher: Dispatcher | None = running()
    caller = None if dispatcher is None else dispatcher.current
    return (
        caller is not None and leader._state == PENDING and (caller is leader or caller._leader() is leader)
    )


@final
class GroupJobs(JobSet):
    group: JobGroup | None

    def _remove(self, job: Job[Any]) -> None:
        JobSet._remove(self, job)
        if self.group is not None:
            self.group._job_has_ended(job)


@final
class MapGroup(JobGroup):
    """The group of one map(), which keeps each job's result. A job that is cancelled aborts it."""

    def __init__(self, priority: Priority | None, fn: Callable[[Any], Any], name: str, limit: int) -> None:
        JobGroup.__init__(self, priority)
        self.results: list[Any] = []
        self._indices: dict[Job[Any], int] = {}  # in `results`, for each live job
        self._fn = fn  # an `async def`, so a call of it only makes a coroutine
        self._name = name
        self._limit = limit

    @property
    def is_aborting(self) -> bool:
        return self._is_aborting

    def start_items(self, items: Iterator[Any]) -> bool:
        """Start jobs until there is no room. Return False if no further item is to be started."""
        while self._jobs.count < self._limit:
            item = _NO_ITEM if self._is_aborting else next(items, _NO_ITEM)
            if item is _NO_ITEM or not self.start_item(item):
                return False
        return True

    def start_item(self, item: object) -> bool:
        """Return False if no further item is to be started."""
        owner = self._owner
        if self._is_aborting or owner is None:
            return False
        if owner.closed and owner.refuses_jobs():
            if self._was_cut_short:
                return False  # leaving the group raises CancelledError
            raise ClosedError(
                f"map({self._name}) cannot start jobs, because {owner.label} is closed. "
                "In a clean-up, await each call in a loop; or move the work to the module's stop."
            )
        self._jobs.is_bulk = True
        job = self._spawn(self._fn(item), None, None, None, self._name, None)
        self._indices[job] = len(self.results)
        self.results.append(None)
        return True

    async def wait_for_room(self) -> bool:
        """Return False if no further item is to be started."""
        while self._jobs.count >= self._limit and not self._is_aborting:
            await self._jobs._latch_below(self._limit).wait()
        return not self._is_aborting

    def _job_has_ended(self, job: Job[Any]) -> None:
        index = self._indices.pop(job)
        if job._state == RESOLVED:
            self.results[index] = job._value
            return
        JobGroup._job_has_ended(self, job)
        if not was_cut_short(job):
            self._abort(False)
