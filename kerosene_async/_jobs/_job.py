"""Job: a coroutine with a priority that passes for an asyncio.Task. `_queue` lists the places it can be."""

from __future__ import annotations

import asyncio
import sys
import traceback
import weakref
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from types import FrameType
from typing import Any, Self, TextIO, TypeVar

from .. import _checks
from .._errors import log
from . import _dispatcher, _fast, _limit, _promise, _queue, _relations, _stacks
from ._asyncio_private import is_asyncios_wait, list_task, task_references, unlist_task, waiters_of
from ._counter import Counter
from ._eviction import leak
from ._generic import TaskLike
from ._job_set import CancelWave
from ._limit import SLOTS, Slot
from ._owner import Owner, Role
from ._priority import Priority
from ._promise import Promise
from ._queue import PRIORITY_OF_LEVEL, Node

T_co = TypeVar("T_co", covariant=True)

# Bound here so that the compiled module keeps them in C variables.
_Future = asyncio.Future
_list_task = list_task
_unlist_task = unlist_task
_task_references = task_references
_reference = weakref.ref

_name_lock = _fast.new_lock()  # the watchdog reads a name from its own thread

_STATE_BY_PLACE = ("ready", "limited", "ready", "polling", "running", "waiting", "waiting")


class Job(Promise, TaskLike[T_co]):  # type: ignore[type-arg, misc]  # Cython needs a bare first base
    """A spawned coroutine, with the methods and the cancellation rules of asyncio.Task.

    Use it on its scheduler's thread. Await it for the result; cancelling that wait cancels the job.
    """

    __slots__ = (
        "__dict__",
        "_adopts",
        "_cancel_pending",
        "_cancels",
        "_context",
        "_coroutine",
        "_counter",
        "_evicted",
        "_evicted_directly",
        "_fut_waiter",
        "_has_stepped",
        "_is_service",
        "_is_task",
        "_log_destroy_pending",
        "_name",
        "_owner",
        "_slot",
        "_spawned_at",
        "_starts_first",
        "_throw",
    )

    def __init__(self) -> None:
        raise TypeError("a Job cannot be made directly: use spawn()")

    def _init_job(self, owner: Owner, coro: Coroutine[Any, Any, Any], context: Context, level: int) -> None:
        self._init_promise(owner.dispatcher.loop)
        self._level = self._own_level = level
        self._owner = owner
        self._coroutine = coro
        self._context = context
        if _fast.COMPILED:
            _fast.hide_from_collector(coro, context)
            return
        self._prev = self._next = self._older = self._newer = self._lane = self._set = None
        self._name: str | None = None
        self._counter: Counter | None = None
        self._slot: Slot | None = None
        self._fut_waiter: Any = None
        self._throw: BaseException | None = None  # raised in the coroutine when it next resumes
        self._cancel_pending = False  # while it is set, `_value` holds the message
        self._cancels = 0
        self._evicted = False  # a close or a stop has cancelled it
        self._evicted_directly = False  # by its own owner's close, and not only by a waiter's
        self._has_stepped = False  # since it was evicted
        self._spawned_at = 0.0
        self._older_in_set = self._newer_in_set = self._led = self._share = None
        self._chooser = self._serial = 0
        self._follows = False
        self._adopts = False  # the tasks that it creates
        self._is_task = False  # it is an adopted task, and keeps asyncio's rules where a job's differ
        self._starts_first = False  # its pending cancellation comes after its first step
        self._is_service = False  # a grace does not wait for it
        self._log_destroy_pending = False  # gather() sets it, which would otherwise make a __dict__

    def __repr__(self) -> str:
        return f"<Job {self.get_name()!r} {self.priority.name} {state_of(self)}>"

    def __await__(self) -> Generator[Any, None, T_co]:
        self._blocking = False
        return self  # type: ignore[return-value]

    def result(self) -> T_co:
        """Return the result or raise the exception. Raises InvalidStateError before it is done."""
        return self._result()  # type: ignore[no-any-return]

    @property
    def priority(self) -> Priority:
        """Can be set at any time, and reaches the calls and jobs that took theirs from it.

        A queued job keeps its age. While the job borrows a higher priority, this reads as that one.
        """
        return PRIORITY_OF_LEVEL[self._level]

    @priority.setter
    def priority(self, priority: Priority) -> None:
        level = _queue.level_of(priority)
        self._check_thread("change the priority of")
        self._follows = False
        _relations.note_chooser(self, _dispatcher.acting_job())
        if priority is PRIORITY_OF_LEVEL[self._own_level]:
            _relations.review_waits(self)
            _relations.update(self)
        else:
            _relations.set_own_level(self, level)

    def get_name(self) -> str:
        """The name given at spawn, else that of the coroutine."""
        _fast.acquire(_name_lock)
        name, coro = self._name, self._coroutine
        _fast.release(_name_lock)
        return _checks.describe(coro) if name is None else name

    def set_name(self, value: object) -> None:
        """Rename it."""
        name = str(value)
        _fast.acquire(_name_lock)
        name, self._name = self._name, name  # type: ignore[assignment]  # the old one is freed outside the lock
        _fast.release(_name_lock)

    def get_coro(self) -> Coroutine[Any, Any, T_co]:
        """The coroutine that it runs."""
        return self._coroutine

    def get_context(self) -> Context:
        """The context variables that it runs in."""
        return self._context

    def get_stack(self, *, limit: int | None = None) -> list[FrameType]:
        """The frames where it waits, or those of its traceback if it failed; outermost first."""
        failure = _promise.failure_of(self)
        if failure is not None:
            return [frame for frame, _ in traceback.walk_tb(failure.error.__traceback__)][:limit]
        return _stacks.await_chain(self._coroutine)[:limit]

    def print_stack(self, *, limit: int | None = None, file: TextIO | None = None) -> None:
        """Print `get_stack()`, to standard output by default."""
        stack = _stacks.format_frames(self.get_stack(limit=limit))
        print(f"Stack for {self!r} (most recent call last):\n{stack}", file=file or sys.stdout)

    def cancel(self, msg: object = None) -> bool:
        """Have CancelledError raised in the job when it next resumes. Return False if it is done."""
        if self._state != _promise.PENDING:
            if self._is_task and self._state == _promise.FAILED:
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
                self._cancel_pending = self._evicted = self._evicted_directly = self._starts_first = False
        return self._cancels

    def add_done_callback(self, fn: Callable[[Self], object], *, context: Context | None = None) -> None:
        """Have the loop call `fn(self)` once it is done."""
        self._add_callback(fn, context)
        _relations.note_callback(self, fn)
        if self._place == _queue.LIMITED and (is_asyncios_wait(fn) or _wakes_a_task(fn)):
            _limit.note_waiter(self, SLOTS.get() if context is None else context.get(SLOTS, SLOTS.get()))
        self._owner.dispatcher.turns.notice_nesting()

    def set_result(self, result: object) -> None:
        """Not supported, as for a task."""
        raise RuntimeError("a job's result cannot be set: return it from the coroutine")

    def set_exception(self, exception: object) -> None:
        """Not supported, as for a task."""
        raise RuntimeError("a job's exception cannot be set: raise it in the coroutine, or use cancel()")

    def _check_thread(self, action: str) -> None:
        if self._owner.dispatcher.thread != _fast.thread_id():
            self._owner.dispatcher.check_thread(f"{action} job {self.get_name()!r}")

    def _joins(self) -> list[Promise[None]]:
        """The promises of this job's owner, counter, group or map. They cannot settle until this job ends."""
        latch = None if self._counter is None else self._counter._current_latch()
        joins = self._owner.waiters() + ([] if latch is None else latch.promises())
        return joins if self._set is None else joins + self._set.waiters()

    def _wake(self) -> None:
        self._owner.dispatcher.turns.make_ready(self)

    def _set_level(self, level: int) -> None:
        _promise.set_job_level(self, level)
        if self._slot is not None:
            self._slot.follow_job()

    def _begin_wait(self, awaited: Node, callback: object) -> None:
        _relations.begin_wait(self, awaited, self if callback is None else callback)
        if awaited._place == _queue.LIMITED and type(awaited) is Job and callback is None:
            _limit.note_waiter(awaited, self._context.get(SLOTS))

    def _lends_to(self, awaited: Node) -> bool:
        if self._serial and self._serial == awaited._chooser:
            return False
        # A start hook is HIGH only to get its turn. The level that it loads must not hold up the game.
        return self._owner.is_users or self._owner.role is Role.FRAME

    def _is_counted_in(self, counter: object) -> bool:
        return self._counter is counter

    def _was_stopped(self) -> bool:
        """Whether a close or a stop cut it short: by cancelling it, or something that it awaited."""
        if self._evicted:
            return True
        is_passed_on = self._state == _promise.CANCELLED and not self._cancels
        return is_passed_on and (self._owner.closed or self._owner.dispatcher.stopping)

    def _can_be_evicted_later(self) -> bool:
        waiter = self._fut_waiter
        if self._evicted:
            return False
        if self._lane is not None and self._place != _queue.AWAITING:
            return True
        return type(waiter) is _Future or self._is_parked_with_others()

    def _future_done(self, future: Any) -> None:
        if self._fut_waiter is not future or self._place != _queue.AWAITING:
            return  # it was interrupted or abandoned meanwhile
        dispatcher = self._owner.dispatcher
        turns = dispatcher.turns
        turns.awaiting.discard(self)
        turns.wakes += 1
        is_plain = type(future) is _Future  # the `await` of one reads the outcome by itself
        if not is_plain:
            self._read_outcome()
        if (is_plain and turns.may_step_at_once(self)) or turns.must_step_at_once(self):
            dispatcher.policy.ready.push(self)
            self = future = None  # type: ignore[assignment]  # a failure's traceback leads back to this frame
            turns.step_at_once()
            return
        turns.make_ready(self)

    def _read_outcome(self) -> None:
        """As a task does, prepare to raise the exception of the future that woke it."""
        try:
            self._fut_waiter.result()
        except BaseException as error:
            self._throw = error.with_traceback(error.__traceback__.tb_next)  # type: ignore[union-attr]

    def _take_throw(self) -> BaseException:
        if self._throw is None and type(self._fut_waiter) is _Future:
            self._read_outcome()
        error = self._throw
        if error is None or (self._cancel_pending and not isinstance(error, asyncio.CancelledError)):
            error = _promise.cancelled_error(self._value)
        self._throw = self._fut_waiter = None
        self._cancel_pending = False
        return error

    def _request_cancel(self, message: object) -> None:
        dispatcher = self._owner.dispatcher
        if dispatcher.cancel_wave is not None:
            dispatcher.cancel_wave.reach(self, message)
        elif self._fut_waiter is None or type(self._fut_waiter) is _Future:  # it can lead to no other job
            self._take_cancel(message, None, False)
        else:
            CancelWave(dispatcher, None, False).spread(self, message)

    def _take_cancel(self, message: object, together: set[Any] | None, evicts: bool) -> None:
        """As with tasks, the request goes to whatever the job awaits. See CancelWave for the arguments."""
        if self._state != _promise.PENDING:
            return
        dispatcher = self._owner.dispatcher
        canceller = dispatcher.current
        if dispatcher.stopping and canceller is not self and _is_being_stopped(canceller):
            together, evicts = together or set(), True  # it is passing the stop's cancellation on
        if self._is_task:
            creator = None if self._set is None else self._set.leader
            if self._evicted_directly and (evicts or (creator is not None and creator is canceller)):
                return  # the stop has cancelled this task already
            together, evicts = None, False
            if not (self._has_stepped or self._cancel_pending) and canceller is None:
                self._starts_first = True  # the loop has moved on, so a real task would have started
        is_cleaning_up = self._evicted and (self._evicted_directly or not self._has_stepped)
        if evicts and (self._owner.closed or dispatcher.stopping or self in together):  # type: ignore[operator]
            self._evicted_directly = True
        if is_cleaning_up and together is not None:
            return  # a second cancellation would cut that short
        self._cancels += 1
        waiter = self._fut_waiter
        if evicts:
            self._evicted = True
            self._has_stepped = False
        awaits_fellow = (
            together is not None
            and isinstance(waiter, Job)
            and (waiter in together or waiter._evicted or (evicts and waiter._owner.is_evicting))
        )
        if self._place == _queue.LIMITED or self._is_parked_with_others() or awaits_fellow:
            self._interrupt(_promise.cancelled_error(message))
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
        if self._place == _queue.AWAITING:
            self._fut_waiter.add_done_callback(_read_exception)
        self._interrupt(_promise.cancelled_error(message))

    def _is_parked_with_others(self) -> bool:
        promise = self._fut_waiter if self._place == _queue.PARKED else None
        return promise is not None and promise._shared

    def _interrupt(self, error: BaseException) -> None:
        """Stop waiting, and raise `error` in the coroutine. What it waited for is left alone."""
        self._detach()
        self._throw = error
        self._wake()

    def _detach(self) -> None:
        waiter = self._fut_waiter
        self._fut_waiter = None
        if self._place == _queue.LIMITED:
            self._slot.leave_lines()  # type: ignore[union-attr]
        elif self._place == _queue.AWAITING:
            waiter.remove_done_callback(self._future_done)
        elif self._place == _queue.PARKED:
            promise = waiter
            promise._unpark(self)
            _relations.end_wait(promise, self)
        if self._lane is not None:
            self._lane.remove(self)

    def _is_in_line(self) -> bool:
        return self._place == _queue.LIMITED

    def _is_running(self) -> bool:
        return self._place == _queue.RUNNING

    def _abandon(self) -> None:
        """Leave it behind: it counts as cancelled, and its coroutine never runs again."""
        if self._state == _promise.PENDING:
            leak(self._coroutine)
            self._detach()
            self._end(_promise.CANCELLED, None)

    def _end(self, state: int, value: object) -> None:
        if _fast.COMPILED:
            _fast.show_to_collector(self, self._coroutine, self._context)
        self._place = _queue.NOWHERE
        self._cancel_pending = False
        self._settle(state, value)
        slot = self._slot
        if slot is not None:
            self._slot = None
            slot.give_back()
        counter = self._counter
        if counter is not None:
            self._counter = None
            if self._was_stopped():
                counter._note_stop()
            counter._decrease(True, value if state == _promise.FAILED else None)  # type: ignore[arg-type]
        job_set = self._set
        if job_set is not None:
            job_set.remove(self)
        if self._relations is not None or self._led is not None:
            _relations.end(self)
        if self._adopts:
            self._leave_all_tasks()
        # Last, so that those who wait for this job wake before whoever waits to close its owner.
        self._owner.unlink(self)

    # What asyncio and anyio expect of a task beyond its public methods; also `_fut_waiter` and `_loop`.

    def _join_all_tasks(self) -> None:
        if _task_references is None:
            _list_task(self)
        else:
            _task_references.add(_reference(self))

    def _leave_all_tasks(self) -> None:
        if _task_references is None:
            _unlist_task(self)
        else:
            _task_references.discard(_reference(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Libraries check isinstance(current_task(), Task), and so does asyncio.capture_call_graph().
        return asyncio.Task

    @property
    def _coro(self) -> Coroutine[Any, Any, Any]:
        return self._coroutine

    @_coro.setter
    def _coro(self, coro: Coroutine[Any, Any, Any]) -> None:
        # greenback puts a wrapper in its place.
        self._check_thread("replace the coroutine of")
        self.set_name(self.get_name())
        _fast.acquire(_name_lock)
        coro, self._coroutine = self._coroutine, coro
        _fast.release(_name_lock)
        _fast.show_coroutine(coro)

    @property
    def _asyncio_awaited_by(self) -> Any:
        return frozenset(waiters_of(self)) or None

    def _make_cancelled_error(self) -> asyncio.CancelledError:
        # A task hands the error that ended it to the first who asks.
        error = self._throw if self._is_task and self._state == _promise.CANCELLED else None
        if not isinstance(error, asyncio.CancelledError):
            return _promise.cancelled_error(self._cancel_message)
        self._throw = None
        return error

    @property
    def _must_cancel(self) -> bool:
        return bool(self._cancel_pending) or isinstance(self._throw, asyncio.CancelledError)


def _wakes_a_task(callback: object) -> bool:
    return isinstance(getattr(callback, "__self__", None), asyncio.Task)


def _is_being_stopped(job: Any) -> bool:
    return job is not None and bool(job._evicted or (job._is_task and job.cancelling()))


def _read_exception(future: asyncio.Future[Any]) -> None:
    """Or asyncio would log the cancellation that a gather() ends with, as never retrieved."""
    if not future.cancelled():
        future.exception()


def was_evicted(task: object) -> bool:
    return isinstance(task, Job) and bool(task._evicted)


def was_stopped(job: Job[Any]) -> bool:
    return job._was_stopped()


def is_service(job: Job[Any]) -> bool:
    return bool(job._is_service)


def owner_of(job: Job[Any]) -> Owner:
    return job._owner


def state_of(job: Job[Any]) -> str:
    """limited, ready, polling, running, waiting, done, failed or cancelled."""
    if job._state == _promise.PENDING:
        return _STATE_BY_PLACE[job._place]
    return ("done", "failed", "cancelled")[job._state - 1]
