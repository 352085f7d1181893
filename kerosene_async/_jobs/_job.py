"""Job: a coroutine with a priority that passes for an asyncio.Task.

A job's state is where it sits:

- behind a limit: in that limit's queue, unstarted
- ready: in the ready queue
- polling: in the dispatcher's polling queue, until the loop has turned
- running: the ready queue's `current`
- waiting: `_fut_waiter` is pending; the job is parked on it if it is a Promise, else it is among its
  callbacks and in the ready queue's `awaiting`
- done: nowhere
"""

from __future__ import annotations

import asyncio
import sys
import traceback
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from types import FrameType
from typing import Any, TextIO, TypeVar

from .. import _checks
from .._errors import log
from . import _fast, _promise, _queue, _stacks
from ._counter import Counter
from ._failure import Failure
from ._generic import TaskLike
from ._leak import leak
from ._limit import Slot
from ._owner import Owner
from ._priority import PRIORITIES, Priority
from ._promise import Promise

T_co = TypeVar("T_co", covariant=True)

_Future = asyncio.Future  # bound here so that the compiled module keeps it in a C variable


class Job(Promise, TaskLike[T_co]):  # type: ignore[type-arg, misc]  # Cython needs a bare first base
    """A spawned coroutine, with the methods and the cancellation rules of asyncio.Task.

    Use it on its scheduler's thread. Await it for the result; cancelling that wait cancels the job.
    """

    __slots__ = (
        "__dict__",
        "_cancel_pending",
        "_cancels",
        "_context",
        "_coro",
        "_counter",
        "_fut_waiter",
        "_name",
        "_on_end",
        "_owner",
        "_slot",
        "_spawned_at",
        "_throw",
    )

    def __init__(self) -> None:
        raise TypeError("a Job cannot be made directly: use spawn()")

    def _init_job(self, owner: Owner, coro: Coroutine[Any, Any, Any], context: Context, level: int) -> None:
        self._init_promise(owner.ready.loop)
        self._level = level
        self._owner = owner
        self._coro = coro
        self._context = context
        if _fast.COMPILED:
            _fast.hide_from_collector(coro, context)
            return
        self._prev = self._next = self._older = self._newer = self._lane = None
        self._first = False
        self._name: str | None = None
        self._counter: Counter | None = None
        self._slot: Slot | None = None
        self._on_end: Callable[[Job[Any]], object] | None = None  # called at once, not through the loop
        self._fut_waiter: Any = None
        self._throw: BaseException | None = None  # raised in the coroutine when it next resumes
        self._cancel_pending = False  # while it is set, `_value` holds the message
        self._cancels = 0
        self._spawned_at = 0.0

    def __repr__(self) -> str:
        return f"<Job {self.get_name()!r} {self.priority.name} {self._describe_state()}>"

    def __await__(self) -> Generator[Any, None, T_co]:
        self._blocking = False
        return self  # type: ignore[return-value]

    def result(self) -> T_co:
        """Return the result or raise the exception. Raises InvalidStateError before it is done."""
        return Promise.result(self)  # type: ignore[no-any-return]

    @property
    def priority(self) -> Priority:
        """Can be set at any time. A queued job keeps its age."""
        return PRIORITIES[self._level]

    @priority.setter
    def priority(self, priority: Priority) -> None:
        level = _queue.level_of(priority)
        self._check_thread("change the priority of")
        _queue.set_level(self, level)

    def get_name(self) -> str:
        """The name given at spawn, else that of the coroutine."""
        return _checks.describe(self._coro) if self._name is None else self._name

    def set_name(self, value: object) -> None:
        """Rename it."""
        self._name = str(value)

    def get_coro(self) -> Coroutine[Any, Any, T_co]:
        """The coroutine that it runs."""
        return self._coro

    def get_context(self) -> Context:
        """The context variables that it runs in."""
        return self._context

    def get_stack(self, *, limit: int | None = None) -> list[FrameType]:
        """The frames where it waits, or those of its traceback if it failed; outermost first."""
        failure = self._failure()
        if failure is not None:
            return [frame for frame, _ in traceback.walk_tb(failure.error.__traceback__)][:limit]
        return _stacks.await_chain(self._coro)[:limit]

    def print_stack(self, *, limit: int | None = None, file: TextIO | None = None) -> None:
        """Print `get_stack()`, to standard output by default."""
        stack = _stacks.format_frames(self.get_stack(limit=limit))
        print(f"Stack for {self!r} (most recent call last):\n{stack}", file=file or sys.stdout)

    def cancel(self, msg: object = None) -> bool:
        """Have CancelledError raised in the job when it next resumes. Return False if it is done."""
        if self._state != _promise.PENDING:
            return False
        self._check_thread("cancel")
        self._cancel_chain(msg)
        return True

    def cancelling(self) -> int:
        """The number of `cancel()` calls less the number of `uncancel()` calls."""
        return self._cancels

    def uncancel(self) -> int:
        """Take back one `cancel()`, and return how many remain."""
        if self._cancels > 0:
            self._cancels -= 1
            if self._cancels == 0:
                self._cancel_pending = False
        return self._cancels

    def set_result(self, result: object) -> None:
        """Not supported, as for a task."""
        raise RuntimeError("a job's result cannot be set: return it from the coroutine")

    def set_exception(self, exception: object) -> None:
        """Not supported, as for a task."""
        raise RuntimeError("a job's exception cannot be set: raise it in the coroutine, or use cancel()")

    def _check_thread(self, action: str) -> None:
        if self._owner.ready.thread != _fast.thread_id():
            self._owner.ready.check_thread(f"{action} job {self.get_name()!r}")

    def _joins(self) -> list[Promise[None]]:
        """What those who wait for its counter, group or map are parked on. None of it can end before it."""
        latches = [] if self._counter is None else [self._counter._latch]
        gatherer = getattr(self._on_end, "__self__", None)
        if hasattr(gatherer, "_join_latches"):
            latches += gatherer._join_latches()  # type: ignore[union-attr]
        return [promise for latch in latches if latch is not None for promise in latch.promises()]

    def _describe_state(self) -> str:
        if self._state != _promise.PENDING:
            return ("done", "failed", "cancelled")[self._state - 1]
        if self._owner.ready.current is self:
            return "running"
        if self._lane is None or self._lane.queue is self._owner.ready.awaiting:
            return "waiting"
        if self._lane.queue is self._owner.ready:
            return "ready"
        return "limited" if self._is_behind_limit() else "polling"

    def _is_behind_limit(self) -> bool:
        return (
            self._lane is not None
            and self._slot is not None
            and self._lane.queue is self._slot.limit._waiting
        )

    def _wake(self) -> None:
        self._owner.ready.make_ready(self)

    def _future_done(self, future: Any) -> None:
        ready = self._owner.ready
        if self._fut_waiter is not future or self._lane is None or self._lane.queue is not ready.awaiting:
            return  # it was interrupted or abandoned meanwhile
        self._lane.remove(self)
        ready.wakes += 1
        if type(future) is not _Future:  # whose `await` reads the outcome by itself
            self._read_outcome()
        elif ready.may_step_at_once(self):
            ready.push(self)
            self = future = None  # type: ignore[assignment]  # a failure's traceback leads back to this frame
            ready.step_at_once()
            return
        ready.make_ready(self)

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

    def _cancel_chain(self, message: object) -> None:
        # As with tasks, the request goes to whatever the job awaits. A loop, not recursion: jobs can await
        # each other in a long chain, or in a circle.
        job = self
        passed = None
        while True:
            job._cancels += 1
            if not isinstance(job._fut_waiter, Job):
                break
            awaited = job._fut_waiter
            if awaited._state != _promise.PENDING:
                break
            if passed is None:
                passed = {self}
            if awaited in passed:
                job._interrupt(_promise.cancelled_error(message))
                return
            passed.add(awaited)
            job = awaited
        job._deliver_cancel(message)

    def _deliver_cancel(self, message: object) -> None:
        waiter = self._fut_waiter
        if self._is_behind_limit() or self._is_parked_with_others():
            self._interrupt(_promise.cancelled_error(message))
        elif waiter is None or not waiter.cancel(msg=message):
            self._cancel_pending = True
            self._value = message

    def _is_parked_with_others(self) -> bool:
        if not isinstance(self._fut_waiter, Promise):
            return False
        promise = self._fut_waiter
        return promise._shared and promise._state == _promise.PENDING

    def _interrupt(self, error: BaseException) -> None:
        """Stop waiting, and raise `error` in the coroutine. What it waited for is left alone."""
        self._detach()
        self._throw = error
        self._wake()

    def _detach(self) -> None:
        if self._is_behind_limit():
            self._slot.held = False  # type: ignore[union-attr]
        waiter = self._fut_waiter
        self._fut_waiter = None
        lane = self._lane
        if lane is not None:
            lane.remove(self)
            if lane.queue is self._owner.ready.awaiting:
                waiter.remove_done_callback(self._future_done)
        elif isinstance(waiter, Promise):
            promise = waiter
            promise._unpark(self)

    def _evict(self) -> None:
        """Cancel it because its owner closes. At HIGH, or a busy neighbour would starve its clean-up."""
        _queue.set_level(self, _queue.HIGH)
        self._cancel_with_others(isinstance(self._fut_waiter, Job) and self._fut_waiter._owner is self._owner)

    def _cancel_with_others(self, awaits_one_of_them: bool) -> None:
        """Cancel it as one of many. To pass the request on to another of them would cancel that one twice."""
        if awaits_one_of_them:
            self._cancels += 1
            self._interrupt(asyncio.CancelledError())
        else:
            self._cancel_chain(None)

    def _abandon(self, timeout: float) -> None:
        """Leave it behind: it counts as cancelled, and its coroutine never runs again."""
        if self._state != _promise.PENDING:
            return
        log.error(
            "job %r of %s did not stop within %g s and is left behind, at:\n%s",
            self.get_name(),
            self._owner.label,
            timeout,
            _stacks.format_frames(self.get_stack()),
        )
        leak(self._coro)
        self._detach()
        self._end(_promise.CANCELLED, None)

    def _fail(self, error: BaseException) -> None:
        source = f"job {self.get_name()!r}"
        if self._owner.account.module is not None:
            source = f"{source} of {self._owner.label}"
        self._end(_promise.FAILED, Failure(source, error, self._owner.ready.failures))

    def _end(self, state: int, value: object) -> None:
        if _fast.COMPILED:
            _fast.show_to_collector(self, self._coro, self._context)
        self._cancel_pending = False
        self._settle(state, value)
        slot = self._slot
        if slot is not None:
            self._slot = None
            if slot.held:
                slot.held = False
                slot.limit._release()
        counter = self._counter
        if counter is not None:
            self._counter = None
            counter._decrease(True, value if state == _promise.FAILED else None)  # type: ignore[arg-type]
        on_end = self._on_end
        if on_end is not None:
            self._on_end = None
            on_end(self)
        # Last, so that those who wait for this job wake before whoever waits to close its owner.
        self._owner.remove(self)

    # What asyncio and anyio expect of a task beyond its public methods; also `_fut_waiter` and `_loop`.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Libraries check isinstance(current_task(), Task), and so does asyncio.capture_call_graph().
        return asyncio.Task

    @property
    def _must_cancel(self) -> bool:
        return bool(self._cancel_pending) or isinstance(self._throw, asyncio.CancelledError)
