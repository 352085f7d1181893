"""Stepping coroutines: each runs as asyncio's current task until it yields, and what it yields places it."""

from __future__ import annotations

import asyncio
from types import CoroutineType
from typing import Any

from ..memory import _tags
from . import _adoption, _call_graph, _dispatcher, _fast, _promise, _queue
from ._asyncio_private import current_tasks, leave_task, swap_current_task
from ._dispatcher import Dispatcher
from ._failure import Failure, TaskFailure
from ._job import Job
from ._job_set import evict
from ._owner import Role
from ._promise import Promise
from ._turns import SliceRunner

# What maybe_yield() yields: back of the level, with no loop turn. A bare `yield` means sleep(0).
GIVE_WAY = object()


class Stepper(SliceRunner):
    __slots__ = ("_box", "_dispatcher", "_loop", "_policy", "_turns")

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._policy = dispatcher.policy
        self._turns = dispatcher.turns
        self._loop = dispatcher.loop
        self._box: list[Any] = [None]  # see `_fast.resume`

    def run_slice(self, now: float, one_step: bool, high_until: float) -> bool:
        return self._run_slice(now, one_step, high_until)  # a final override can have no typed locals

    def _run_slice(self, now: float, one_step: bool, high_until: float) -> bool:
        dispatcher = self._dispatcher
        policy = self._policy
        turns = self._turns
        ends_at = now + policy.time_slice
        used_up = False
        tag = _MISC
        outer = _dispatcher.running()
        outer_job = dispatcher.current  # only where the loop is nested in a step
        dispatcher.current = None
        _dispatcher.set_running(dispatcher)
        policy.begin_slice(not one_step)
        high_steps = policy.ready.high.count
        try:
            while True:
                job = policy.pick(now)
                if job is None:
                    break
                policy.note_waiting()
                if job._owner.is_evicting and not job._evicted_directly:
                    evict([job])
                account = job._owner.account
                if account.tag is not tag:
                    tag = account.tag
                    _swap_tag(tag)
                turns.stamp = started = now
                dispatcher.quiet_until = 0.0
                dispatcher.current = job
                if _current_tasks is None:
                    _swap_current_task(self._loop, job)
                else:
                    _current_tasks[self._loop] = job
                self._step(job)
                now = turns.now()
                policy.charge(job, now - started)
                account.seconds += now - started
                if now - started > turns.longest_step and job._owner.is_users:
                    turns.longest_step = now - started
                    turns.longest_stepper = job.get_name()
                if dispatcher.instruments.want_steps:
                    dispatcher.instruments.tell("stepped", job, started, now)
                used_up = now >= ends_at
                high_steps -= 1
                if (used_up or one_step) and not (
                    now < high_until and high_steps > 0 and policy.ready.high.count
                ):
                    break
        finally:
            job = None  # a failure's traceback leads back to this frame
            turns.stamp = now
            _dispatcher.set_running(outer)
            if tag is not _MISC:
                _swap_tag(_MISC)
            self._leave_last_job()
            dispatcher.current = outer_job
        return used_up

    def _leave_last_job(self) -> None:
        job = self._dispatcher.current
        if job is not None:
            self._dispatcher.current = None
            if _current_tasks is None:
                _leave_task(self._loop, job)
            else:
                _current_tasks.pop(self._loop, None)

    def _step(self, job: Job[Any]) -> None:
        box = self._box
        job._place = _queue.RUNNING
        job._has_stepped = True
        if job._cancels and self._dispatcher.lists_jobs and not job._is_task:
            self._dispatcher.adoption.notice_cancellation(job)
        try:
            if job._throw is None and not job._cancel_pending:
                job._fut_waiter = None
                value = _fast.resume(job._context, job._coroutine, box)
            elif job._starts_first:
                job._starts_first = False
                value = _fast.resume(job._context, job._coroutine, box)
            else:
                box[0] = job._context.run(job._coroutine.throw, job._take_throw())
                value = box
        except StopIteration as stop:
            value = stop.value
        except BaseException as error:
            self._end_by(job, error)
            job = None  # type: ignore[assignment]  # the traceback leads back to this frame
            return
        if value is box:
            value, box[0] = box[0], None
            self._suspend(job, value)
            if job._slot is not None:
                job._slot.lend()
        elif job._cancel_pending:
            job._end(_promise.CANCELLED, job._value)
        else:
            job._end(_promise.RESOLVED, value)

    def _end_by(self, job: Job[Any], error: BaseException) -> None:
        if isinstance(error, _CancelledError):
            if job._is_task:
                job._throw = _without_own_frames(error)
            job._end(_promise.CANCELLED, error.args[0] if error.args else None)
        elif isinstance(error, (SystemExit, KeyboardInterrupt)):
            if job._is_task:
                self._fail(job, error)
                raise error
            on_exit = self._dispatcher.on_exit
            if on_exit is not None:
                on_exit(error)  # first, so that whoever sees the job end knows of the stop
            job._end(_promise.CANCELLED, None)
            if on_exit is None:
                raise error  # out of the loop, as from a task
        else:
            self._fail(job, _without_own_frames(error))

    def _fail(self, job: Job[Any], error: BaseException) -> None:
        dispatcher, owner = self._dispatcher, job._owner
        if job._is_task:
            failure: Failure = TaskFailure(job, error)
        else:
            of_module = "" if owner.account.module is None else f" of {owner.label}"
            failure = Failure(f"job {job.get_name()!r}{of_module}", error, dispatcher.failures, job._context)
        failure.seen = not job._evicted and owner.excuses(error, job._context)
        counts = owner.role is _USER and not failure.seen
        dispatcher.failed += counts
        was_awaited = _promise.is_awaited(job) or (job._counter is not None and job._counter._is_awaited())
        job._end(_promise.FAILED, failure)
        if counts and dispatcher.failures.on_error is not None:
            dispatcher.failures.job_failed(job, failure, was_awaited)

    def _suspend(self, job: Job[Any], yielded: Any) -> None:
        job._place = _queue.NOWHERE
        if self._dispatcher.lists_jobs and not job._adopts and job._owner.role is _USER:
            self._dispatcher.adoption.enrol(job)  # at the spawn, this would cost half as much as the job
        if yielded is GIVE_WAY:
            self._policy.ready.push(job)
            return
        if yielded is None:
            self._policy.polling.push(job)
            return
        if type(yielded) is _Future and _loop_of(yielded) is self._loop:
            yielded._asyncio_future_blocking = False
            _add_done_callback(yielded, job._future_done, context=_fast.empty_context())
            self._turns.await_future(job)
            if _TASK_GROUP_EXIT is not None and not _adoption.adopts(job) and _is_leaving_a_task_group(job):
                _call_graph.show_as_waiter(job, _call_graph.tasks_of_group_being_left(job))
        elif isinstance(yielded, Promise) and not _has_callbacks_to_run_first(yielded):
            promise = yielded
            promise._blocking = False
            if promise._loop is not self._loop or promise is job:
                self._refuse(job, yielded)
                return
            promise._park(job)
        elif getattr(yielded, "_asyncio_future_blocking", None) and yielded.get_loop() is self._loop:
            yielded._asyncio_future_blocking = False
            yielded.add_done_callback(job._future_done, context=_fast.empty_context())
            self._turns.await_future(job)
            if _TASK_GROUP_EXIT is not None and not _adoption.adopts(job):
                _call_graph.show_as_waiter(job, getattr(yielded, "_children", None) or [yielded])
        else:
            self._refuse(job, yielded)
            return
        job._fut_waiter = yielded
        if job._cancel_pending:  # it was cancelled while it ran
            job._cancel_pending = False
            job._cancels -= 1
            job._request_cancel(job._value)

    def _refuse(self, job: Job[Any], yielded: object) -> None:
        if yielded is job:
            problem = "cannot await itself"
        elif asyncio.isfuture(yielded):
            problem = f"awaited {yielded!r}, which belongs to another event loop"
        else:
            problem = f"awaited something that yields {yielded!r}: only asyncio libraries work in a job"
        job._interrupt(RuntimeError(f"job {job.get_name()!r} {problem}"))


def _without_own_frames(error: BaseException) -> BaseException:
    """They would hold the job, and so keep an unseen failure from being logged at once."""
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code.co_filename.endswith(_OWN_FILES):
        trace = trace.tb_next
    return error.with_traceback(trace)


def _has_callbacks_to_run_first(promise: Promise[Any]) -> bool:
    """Whoever awaits a task wakes after the callbacks that it had by then, which asyncio code counts on."""
    if promise._callbacks is None or type(promise) is not Job:
        return False
    job = promise
    return bool(job._is_task) and job._place != _queue.RUNNING


def _is_leaving_a_task_group(job: Job[Any]) -> bool:
    inner: Any = job._coroutine
    coro = None
    while type(inner) is _NATIVE:
        coro, inner = inner, inner.cr_await
    return coro is not None and coro.cr_code is _TASK_GROUP_EXIT


_OWN_FILES = ("_jobs/_stepper.py", "_jobs/_fast.py", "_jobs\\_stepper.py", "_jobs\\_fast.py")

# Bound here so that the compiled module keeps them in C variables.
_CancelledError = asyncio.CancelledError
_Future = asyncio.Future
_NATIVE = CoroutineType
_USER = Role.USER
_TASK_GROUP_EXIT = _call_graph.TASK_GROUP_EXIT
_add_done_callback = asyncio.Future.add_done_callback
_loop_of = asyncio.Future.get_loop
_leave_task = leave_task
_current_tasks = current_tasks
_swap_current_task = swap_current_task
_swap_tag = _tags.swap
_MISC = _tags.MISC
