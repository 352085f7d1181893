"""Job: a coroutine with a priority that passes for an asyncio.Task, and how a cancellation reaches it."""

from __future__ import annotations

import asyncio
import sys
import traceback
from asyncio import CancelledError, Future
from collections.abc import Coroutine
from contextvars import Context
from types import CoroutineType, FrameType
from typing import TYPE_CHECKING, Any, TextIO, final

from .. import _checks
from .._asyncio import (
    StandIn,
    await_chain,
    format_frames,
    is_asyncios_wait,
    list_task,
    task_references,
    unlist_task,
    waiters_of,
)
from .._errors import log
from ._current import SLOTS, acting_job
from ._fast import COMPILED, Index, bind, hot_fields, new_lock, show_to_collector, thread_id, weak_reference
from ._limit import Slot, note_waiter
from ._loans import (
    begin_wait,
    end_loans,
    end_wait,
    extras_of,
    note_callback,
    note_chooser,
    review_waits,
    set_own_level,
    update_level,
    update_levels,
)
from ._owner import JobSet, Owner, Role
from ._promise import (
    CANCELLED,
    FAILED,
    PENDING,
    RESOLVED,
    Promise,
    T_co,
    cancelled_error,
    failure_of,
    parked_on,
)
from ._queue import (
    AWAITING,
    HIGH,
    LIMITED,
    NOWHERE,
    PARKED,
    POLLING,
    PRIORITY_OF_LEVEL,
    Priority,
    ShareLanes,
    level_of,
    move_to_level,
)

if TYPE_CHECKING:
    from asyncio import Task as TaskForTyping

    from ._counter import Counter
    from ._run_loop import Dispatcher
else:
    from typing import Generic as TaskForTyping

_STATE_BY_PLACE = ("ready", "limited", "ready", "polling", "running", "waiting", "waiting")


@final
class Job(Promise[T_co], TaskForTyping[T_co]):  # type: ignore[misc]
    """A spawned coroutine, with the methods and the cancellation rules of asyncio.Task.

    Use it on its scheduler's thread. Await it for the result; cancelling that wait cancels the job.
    """

    # `new_job` sets those that have no default here. The interpreter reads them faster that way.
    __dict__: dict[str, Any]
    _owner: Owner
    _position_in_owner: Index
    _coroutine: Any
    _inner: tuple[Any, ...] | None = None  # if `_coroutine` is a wrapper: what it wraps, innermost first
    _context: Any
    _spawned_at: float
    _name: Any = None
    _lock = new_lock()  # guards `_name` and `_coroutine`, which the watchdog reads from its own thread
    _fut_waiter: Any  # what it awaits, under asyncio's name for that
    _counter: Counter | None
    _slot: Slot | None
    _share: ShareLanes | None = None

    _set: JobSet | None
    _position_in_set: Index
    _follows: bool = False  # it has its priority from the leader of its `_set`
    _led: list[JobSet] | None  # the sets that it leads, if any, oldest first
    _serial: Index = 0  # 0 until it chooses a priority

    _throw: BaseException | None  # raised in the coroutine when it next resumes
    _cancel_pending: bool  # while this is set, `_value` holds the message
    _cancels: Index
    _starts_first: bool = False  # its pending cancellation comes after its first step
    _is_stopped: bool = False
    _is_stopped_directly: bool = False  # by its own owner's close, and not only by a waiter's
    _is_guest: bool = False  # a frame that it was not waiting for has let it take this step
    _has_stepped: bool  # since it was spawned or stopped

    _is_task: bool = False  # it is an adopted task, and keeps asyncio's rules where a job's differ
    _adopts: bool  # it adopts the tasks that it creates, and may be listed in all_tasks()
    _is_in_server: bool = False  # in a server's `send` or `receive`, whose tasks are not its own
    _is_service: bool = False  # a grace does not wait for it
    _log_destroy_pending: bool = False  # gather() sets this, which would otherwise make a __dict__
    __slots__ = hot_fields(locals())

    def __init__(self) -> None:
        raise TypeError("a Job cannot be made directly: use spawn()")

    def __repr__(self) -> str:
        return f"<Job {self.get_name()!r} {self.priority.name} {state_of(self)}>"

    @property
    def priority(self) -> Priority:
        """Can be set at any time, and reaches the calls and jobs that took theirs from it.

        A queued job keeps its age. While the job borrows a higher priority, this reads as that one.
        """
        if self._place == AWAITING and self._follows and self._owner.dispatcher.thread == thread_id():
            update_level(self)  # a loan to its leader may have passed it over
        return PRIORITY_OF_LEVEL[self._level]

    @priority.setter
    def priority(self, priority: Priority) -> None:
        level = level_of(priority)
        self._check_thread("change the priority of")
        self._follows = False
        note_chooser(self, acting_job())
        if priority is PRIORITY_OF_LEVEL[self._own_level]:
            review_waits(self)
            update_level(self)
        else:
            set_own_level(self, level)

    def get_name(self) -> str:
        """The name given at spawn, else that of the coroutine."""
        with self._lock:
            name, coro = self._name, self._coroutine
        return _checks.describe(coro if self._inner is None else self._inner[0]) if name is None else name

    def set_name(self, value: object) -> None:
        """Rename it."""
        name = str(value)
        with self._lock:
            name, self._name = self._name, name  # the old one is freed outside the lock

    def get_coro(self) -> Coroutine[Any, Any, T_co]:
        """The coroutine that it runs."""
        return self._coroutine  # type: ignore[no-any-return]

    def get_context(self) -> Context:
        """The context variables that it runs in."""
        return self._context  # type: ignore[no-any-return]

    def get_stack(self, *, limit: int | None = None) -> list[FrameType]:
        """The frames where it waits, or those of its traceback if it failed; outermost first."""
        failure = failure_of(self)
        if failure is not None:
            return [frame for frame, _ in traceback.walk_tb(failure.error.__traceback__)][:limit]
        return await_chain(self._coroutine)[:limit]

    def print_stack(self, *, limit: int | None = None, file: TextIO | None = None) -> None:
        """Print `get_stack()`, to standard output by default."""
        stack = format_frames(self.get_stack(limit=limit))
        print(f"Stack for {self!r} (most recent call last):\n{stack}", file=file or sys.stdout)

    def cancel(self, msg: object = None) -> bool:
        """Have CancelledError raised in the job when it next resumes. Return False if it is done."""
        if self._state != PENDING:
            if self._is_task and self._state == FAILED:
                self._value.seen = True  # as in asyncio
            return False
        self._check_thread("cancel")
        self._request_cancel(msg)
        return True

    def cancelling(self) -> int:
        """The number of `cancel()` calls less the number of `uncancel()` calls."""
        return self._cancels

    def uncancel(self) -> int:
        """Take back one `cancel()`, and return how many remain."""
        if self._cancels > 0:
            self._cancels -= 1
            if self._cancels == 0:
                self._cancel_pending = self._starts_first = False
                self._is_stopped = self._is_stopped_directly = False
        return self._cancels

    def set_result(self, result: object) -> None:
        """Not supported, as for a task."""
        raise RuntimeError("a job's result cannot be set: return it from the coroutine")

    def set_exception(self, exception: object) -> None:
        """Not supported, as for a task."""
        raise RuntimeError("a job's exception cannot be set: raise it in the coroutine, or use cancel()")

    def _check_thread(self, action: str) -> None:
        if self._owner.dispatcher.thread != thread_id():
            self._owner.dispatcher.check_thread(f"{action} job {self.get_name()!r}")

    # Waiting, and the loans that come with it.

    def _wake(self) -> None:
        """Become ready: whatever held this job has let it go."""
        dispatcher = self._owner.dispatcher
        dispatcher.policy.ready.lanes[self._level].push(self)
        if not dispatcher.turns.scheduled:
            dispatcher.turns.request()

    def _begin_wait(self, awaited: Promise[Any], callback: object) -> None:
        """This job is about to park on `awaited`, or waits for it through a done `callback`."""
        begin_wait(self, awaited, self if callback is None else callback)
        if awaited._place == LIMITED and type(awaited) is Job and callback is None:
            note_waiter(awaited, self._context.get(SLOTS))

    def _lends_to(self, awaited: Promise[Any]) -> bool:
        if self._serial and self._serial == awaited._chooser:
            return False
        # A start hook is HIGH only to get its turn. The level that it loads must not hold up the game.
        return self._owner.is_users or self._owner.role is Role.FRAME

    def _callback_was_added(self, fn: Any, context: Any) -> None:
        note_callback(self, fn, self._leader())
        if self._place == LIMITED and (
            is_asyncios_wait(fn) or isinstance(getattr(fn, "__self__", None), asyncio.Task)
        ):
            note_waiter(self, SLOTS.get() if context is None else context.get(SLOTS, SLOTS.get()))
        self._owner.dispatcher.turns.notice_nesting()

    def _joins(self) -> list[Any]:
        """The promises of this job's owner, counter, group or map. They cannot settle until this job ends."""
        latch = None if self._counter is None else self._counter._current_latch()
        joins = self._owner.waiters() + ([] if latch is None else latch.promises())
        return joins if self._set is None else joins + self._set.waiters()

    def _set_level(self, level: int) -> None:
        if self._place == AWAITING:
            self._owner.dispatcher.turns.count_awaiting(self, -1)
            self._level = level
            self._owner.dispatcher.turns.count_awaiting(self, 1)
        elif self._place == POLLING:
            self._owner.dispatcher.policy.ready.only_lane = None
        move_to_level(self, level)
        if self._place == PARKED and level <= HIGH:
            self._fut_waiter._had_high = True
        if self._slot is not None:
            self._slot.follow_job()

    def _leader(self) -> Job[Any] | None:
        return self._set.leader if self._follows and self._set is not None else None

    def _followers(self, only_active: bool) -> list[Any]:
        return [job for job_set in self._led or () for job in job_set.followers(only_active)]

    def _is_dormant(self) -> bool:
        """Whether its level means nothing until it wakes: it stands in no line, and lends to nobody."""
        extras = self._extras
        passes_on = extras is not None and bool(extras.awaits or extras.waiters or extras.watchers)
        return self._place == AWAITING and self._led is None and not passes_on

    def _stop_awaiting(self) -> None:
        self._owner.dispatcher.turns.count_awaiting(self, -1)
        if self._set is not None and self._set._active is not None:
            self._set._activate(self)

    def _future_done(self, future: Any) -> None:
        if self._fut_waiter is not future or self._place != AWAITING:
            return  # it was interrupted or left behind meanwhile
        dispatcher = self._owner.dispatcher
        turns = dispatcher.turns
        self._stop_awaiting()
        turns.wakes += 1
        is_plain = type(future) is Future  # the `await` of one reads the outcome by itself
        if not is_plain:
            self._read_outcome()
        if (is_plain and turns.may_step_at_once(self)) or turns.must_step_at_once(self):
            dispatcher.policy.ready.push(self)
            self = future = None  # type: ignore[assignment]  # a failure's traceback leads back to this frame
            turns.step_at_once()
        else:
            self._wake()

    def _read_outcome(self) -> None:
        """As a task does, prepare to raise the exception of the future that woke it."""
        try:
            self._fut_waiter.result()
        except BaseException as error:
            self._throw = error.with_traceback(error.__traceback__.tb_next)  # type: ignore[union-attr]

    # Cancellation.

    def _take_throw(self) -> BaseException:
        if self._throw is None and type(self._fut_waiter) is Future:
            self._read_outcome()
        error = self._throw
        if error is None or (self._cancel_pending and not isinstance(error, CancelledError)):
            error = cancelled_error(self._value)
        self._throw = self._fut_waiter = None
        self._cancel_pending = False
        return error

    def _request_cancel(self, message: object) -> None:
        dispatcher = self._owner.dispatcher
        if dispatcher.cancel_wave is not None:
            dispatcher.cancel_wave.reached_next.append((self, message))
        elif self._fut_waiter is None or type(self._fut_waiter) is Future:  # it can lead to no other job
            self._take_cancel(message, None, False)
        else:
            CancelWave(dispatcher, None, False).spread(self, message)

    def _take_cancel(self, message: object, together: set[Any] | None, is_stop: bool) -> None:
        """As with tasks, the request goes to whatever the job awaits. See CancelWave for the arguments."""
        if self._state != PENDING:
            return
        dispatcher = self._owner.dispatcher
        canceller = dispatcher.current
        if dispatcher.stopping and canceller is not None and canceller is not self:  # noqa: SIM102
            if canceller._is_stopped or (canceller._is_task and canceller._cancels):
                together, is_stop = together or set(), True  # it is passing the stop's cancellation on
        if self._is_task:
            creator = None if self._set is None else self._set.leader
            if self._is_stopped_directly and (is_stop or (creator is not None and creator is canceller)):
                return  # the stop has cancelled this task already
            together, is_stop = None, False
            if not (self._has_stepped or self._cancel_pending) and canceller is None:
                self._starts_first = True  # the loop has moved on, so a real task would have started
        is_cleaning_up = self._is_stopped and (self._is_stopped_directly or not self._has_stepped)
        if is_stop and (self._owner.closed or dispatcher.stopping or self in (together or ())):
            self._is_stopped_directly = True
        if is_cleaning_up and together is not None:
            return  # a second cancellation would cut that short
        self._cancels += 1
        waiter = self._fut_waiter
        if is_stop:
            self._is_stopped = True
            self._has_stepped = False
        awaits_fellow = (
            together is not None
            and type(waiter) is Job
            and (waiter in together or waiter._is_stopped or (is_stop and waiter._owner.is_stopping_jobs))
        )
        if self._place == LIMITED or self._is_parked_with_others() or awaits_fellow:
            self._interrupt(cancelled_error(message))
        elif waiter is None or not self._cancel_waiter(message):
            self._cancel_pending = True
            self._value = message

    def _cancel_waiter(self, message: object) -> bool:
        try:
            return bool(self._fut_waiter.cancel(msg=message))
        except Exception as error:  # a stop must go on, whatever a foreign future does
            # A RecursionError comes from plain tasks that await each other, deep or in a circle.
            if not isinstance(error, RecursionError):
                log.exception("job %r awaits a future that cannot be cancelled", self.get_name())
            self._stop_waiting(message)
            return True

    def _stop_waiting(self, message: object) -> None:
        """Raise its cancellation now, because what it awaits will never end."""
        if self._place == AWAITING:
            self._fut_waiter.add_done_callback(read_exception)
        self._interrupt(cancelled_error(message))

    def _is_parked_with_others(self) -> bool:
        promise: Promise[Any] | None = self._fut_waiter if self._place == PARKED else None
        return promise is not None and promise._is_shared

    def _interrupt(self, error: BaseException) -> None:
        """Stop waiting, and raise `error` in the coroutine. What it waited for is left alone."""
        self._detach()
        self._throw = error
        self._wake()

    def _detach(self) -> None:
        waiter, self._fut_waiter = self._fut_waiter, None
        if self._place == LIMITED and self._slot is not None:
            self._slot.leave_lines(False)
        elif self._place == AWAITING:
            self._stop_awaiting()
            waiter.remove_done_callback(bind(FUTURE_DONE, self))
        elif self._place == PARKED:
            promise: Promise[Any] = waiter
            promise._unpark(self)
            end_wait(promise, self)
            if not promise._parked:
                promise._withdraw()
        if self._lane is not None:
            self._lane.remove(self)

    def _end(self, state: int, value: object) -> None:
        if COMPILED:
            show_to_collector(self, self._coroutine, self._context)
        self._place = NOWHERE
        self._cancel_pending = False
        self._settle(state, value)
        if self._slot is not None:
            slot, self._slot = self._slot, None
            slot.give_back()
        counter = self._counter
        if counter is not None:
            self._counter = None
            if state != RESOLVED or self._cancels:
                counter._note_bad_end(failure_of(self), was_cut_short(self))
            counter._decrease()
        if self._set is not None:
            self._set._remove(self)
        if self._extras is not None or self._led is not None:
            self._release_followers()
        if self._inner is not None:  # a wrapper that is cancelled before it starts never awaits these
            discard_all(self._inner)
        if self._adopts:
            self._leave_all_tasks()
        # Last, so that those who wait for this job wake before whoever waits to close its owner.
        owner = self._owner
        owner._members[self._position_in_owner] = None
        owner.count -= 1
        if not owner.count:
            owner._last_job_has_ended()

    def _release_followers(self) -> None:
        follower: Job[Any]
        followers = self._followers(False)
        for follower in followers:
            follower._follows = False
        for job_set in self._led or ():
            job_set.leader = None
        self._led = None
        end_loans(self)
        update_levels(followers)

    # What asyncio and anyio expect of a task beyond its public methods; also `_fut_waiter` and `_loop`.

    def _join_all_tasks(self) -> None:
        if task_references is None:
            list_task(self)
        else:
            task_references.add(weak_reference(self, None))

    def _leave_all_tasks(self) -> None:
        if task_references is None:
            unlist_task(self)
        else:
            task_references.discard(weak_reference(self, None))

    def _stand_in(self) -> Any:
        extras = extras_of(self)
        if extras.stand_in is None:
            extras.stand_in = StandIn(self)
            extras.at_end.append(extras.stand_in.await_only)
        return extras.stand_in

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Libraries check isinstance(current_task(), Task), and so does asyncio.capture_call_graph().
        return asyncio.Task

    @property
    def _coro(self) -> Any:
        return self._coroutine

    @_coro.setter
    def _coro(self, coro: Any) -> None:
        # greenback puts a wrapper in its place.
        self._check_thread("replace the coroutine of")
        self.set_name(self.get_name())
        with self._lock:
            coro, self._coroutine = self._coroutine, coro
        show_to_collector(self, coro, self._context)

    @property
    def _asyncio_awaited_by(self) -> Any:  # type: ignore[override]
        return frozenset(waiters_of(self, jobs_parked_on)) or None

    def _make_cancelled_error(self) -> CancelledError:
        # A task hands the error that ended it to the first who asks.
        error = self._throw if self._is_task and self._state == CANCELLED else None
        if not isinstance(error, CancelledError):
            return cancelled_error(self._cancel_message)
        self._throw = None
        return error

    @property
    def _must_cancel(self) -> bool:
        return self._cancel_pending or isinstance(self._throw, CancelledError)


FUTURE_DONE: Any = vars(Job)["_future_done"]  # to bind this is quicker than to look it up on a job


def discard_all(coroutines: Any) -> None:
    for each in coroutines:
        if type(each) is not CoroutineType or each.cr_frame is not None:  # else it has ended
            _checks.discard(each)


def jobs_parked_on(future: object) -> list[Any]:
    return parked_on(future) if isinstance(future, Promise) else []


def read_exception(future: Future[Any]) -> None:
    """Or asyncio would log the cancellation that a gather() ends with, as never retrieved."""
    if not future.cancelled():
        future.exception()


# A job's private state, for the rest of the package.


def owner_of(job: Job[Any]) -> Owner:
    return job._owner


def spawned_at(job: Job[Any]) -> float:
    return job._spawned_at


def state_of(job: Job[Any]) -> str:
    """limited, ready, polling, running, waiting, done, failed or cancelled."""
    if job._state == PENDING:
        return _STATE_BY_PLACE[job._place]
    return ("done", "failed", "cancelled")[job._state - RESOLVED]


def was_cut_short(job: Job[Any]) -> bool:
    """Whether a close or a stop has cancelled the job, or something that it awaited."""
    is_passed_on = job._state == CANCELLED and not job._cancels
    return job._is_stopped or (is_passed_on and (job._owner.closed or job._owner.dispatcher.stopping))


def is_service(work: object) -> bool:
    return type(work) is Job and work._is_service


def mark_as_service(job: Job[Any]) -> None:
    job._is_service = True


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
        job: Job[Any] | None
        path: set[Any] = set()  # the jobs through which the request came to the one in hand
        stack: list[Any] = [(first, message, None)]  # a job, its message, and the job that awaits it
        outer, self._dispatcher.cancel_wave = self._dispatcher.cancel_wave, self
        try:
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
        finally:
            self._dispatcher.cancel_wave = outer
