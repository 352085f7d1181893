"""The dispatcher: a loop callback that steps ready jobs for a slice, then lets the loop turn.

A job that a foreign future wakes may instead take one step at once, inside that future's callback.
It knows nothing of modules, frames or tools. They reach it through owners, the alarm and listeners.
"""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable
from typing import Any

from .._errors import log
from ..memory import _tags
from . import _fast, _promise, _queue, _ready
from ._alarm import Alarm
from ._asyncio_private import current_tasks, leave_task, swap_current_task
from ._job import Job
from ._owner import Account, Owner
from ._promise import Promise
from ._queue import JobQueue
from ._ready import ReadyQueue

# A request to the host takes many loop turns, and would pay one slice for each. So after a full slice
# this many turns pass before the next, unless they take as long as a slice or a HIGH job is ready.
BREATHING_TURNS = 8

# A job that polls with sleep(0) holds lower levels back. After this many turns in a row they get a
# slice, since it may be polling for one of them.
POLLING_PATIENCE = 100

# What maybe_yield() yields: back of the level, with no loop turn. A bare `yield` means sleep(0).
GIVE_WAY = object()

# Told of each finished span: (kind, subject, start, end). For "job" the subject is the Job.
Listener = Callable[[str, Any, float, float], object]


class Dispatcher(ReadyQueue):
    __slots__ = (
        "__weakref__",
        "_box",
        "_breaths",
        "_expects_wake",
        "_held_back",
        "_polling",
        "alarm",
        "listeners",
        "on_exit",
        "owners",
        "parts",
        "root",
        "spawned",
        "stamp",
        "time_slice",
    )

    def __init__(self, time_slice: float, timer: Callable[[], float] | None) -> None:
        ReadyQueue.__init__(self, timer, self.turn, self._step_at_once)
        self.time_slice = time_slice
        self.alarm = Alarm(self)
        # An owner with jobs is kept alive by whoever must close it.
        self.owners: weakref.WeakKeyDictionary[Owner, None] = weakref.WeakKeyDictionary()
        self.root = Owner(self, "the scheduler", Account(None))
        self.listeners: tuple[Listener, ...] = ()  # replaced, never changed, so any thread may read it
        self.on_exit: Callable[[BaseException], object] | None = None  # takes a job's SystemExit
        self.parts: Any = None  # its engine's Parts, for the floors above
        self.spawned = 0
        self.stamp = self.now()  # the last reading of the clock: during a step, when that step began
        self._polling = JobQueue()
        self._held_back = 0
        self._breaths = 0
        self._expects_wake = False
        self._box: list[Any] = [None]

    def turn(self) -> None:
        """Run one slice. `scheduled` stays set meanwhile, so jobs that become ready add no callback."""
        now = self.now()
        if self._breaths > 0 and self._keeps_breathing(now):
            self.call_soon(self.on_turn, context=self.context)
            return
        self.unspent = self.time_slice
        self._run(now, False)

    def _step_at_once(self) -> None:
        """One step only: what it makes ready may be lower than a job that wakes later in this turn."""
        self._run(self.now(), True)

    def _run(self, now: float, one_step: bool) -> None:
        self.scheduled = True
        self._breaths = 0
        self._expects_wake = False
        self.alarm.fresh = False
        outer = _ready.running()
        _ready.set_running(self)
        try:
            self._run_slice(now, one_step)
        finally:
            _ready.set_running(outer)
            self.unspent -= self.stamp - now
            if not self.is_idle() or self._stays_in_line():
                self.call_soon(self.on_turn, context=self.context)
            else:
                self.scheduled = False
                self._breaths = 0

    def _stays_in_line(self) -> bool:
        """Whether to come back on the next turn although no job is ready.

        A job that began to await a foreign future has often just completed another. That one's waiter must
        queue if the host is owed its turns, or if a higher job waits too. Being in line then saves a turn.
        """
        return self._expects_wake and (self._breaths > 0 or self.awaiting.is_mixed())

    def is_idle(self) -> bool:
        return self.best_level() == _queue.NO_LEVEL and self._polling.best_level() == _queue.NO_LEVEL

    def _keeps_breathing(self, now: float) -> bool:
        self._breaths -= 1
        if self.high.count or self._polling.high.count:
            return False
        return now < self.alarm.due_at and now - self.stamp < self.time_slice

    def _run_slice(self, now: float, one_step: bool) -> None:
        alarm = self.alarm
        polling = self._polling
        ends_at = now + self.time_slice
        patient = self._held_back < POLLING_PATIENCE
        if patient:
            self._requeue_polling()
        polls = polling.pushes  # until this changes, no job has polled in this slice
        held_back = False
        account = self.root.account
        job = None
        try:
            while True:
                yield_at = now + self.time_slice
                level = _queue.NO_LEVEL
                if now >= alarm.closing_at:
                    level = alarm.level_owed()
                    if level != _queue.NO_LEVEL:
                        yield_at = min(yield_at, now + self.lane(level).owed)
                    elif now >= alarm.due_at:
                        if alarm.fresh:
                            break
                        alarm.ring()
                if level == _queue.NO_LEVEL:
                    level = self.best_level()
                    if level == _queue.NO_LEVEL:
                        break
                    if polling.pushes != polls and patient and polling.best_level() < level:
                        held_back = True
                        break
                    if alarm.due_at < yield_at:
                        yield_at = alarm.due_at

                lane = self.lane(level)
                job = lane.pop()
                if job._owner.account is not account:
                    account = job._owner.account
                    _swap_tag(account.tag)
                self.stamp = started = now
                self.yield_at = yield_at
                self.quiet_until = 0.0
                self.current = job
                if _current_tasks is None:
                    _swap_current_task(self.loop, job)
                else:
                    _current_tasks[self.loop] = job
                self._step(job)

                now = self.now()
                elapsed = now - started
                lane.seconds += elapsed
                lane.owed -= elapsed
                account.seconds += elapsed
                if self.listeners:
                    self.report("job", job, started, now)
                if now >= ends_at:
                    self._breaths = BREATHING_TURNS
                    held_back = patient and polling.best_level() < self.best_level() != _queue.NO_LEVEL
                    break
                if one_step:
                    break
        finally:
            self.stamp = now
            self.current = None
            self._held_back = self._held_back + 1 if held_back else 0
            if account is not self.root.account:
                _swap_tag(0)
            if job is not None:
                if _current_tasks is None:
                    _leave_task(self.loop, job)
                else:
                    del _current_tasks[self.loop]
                job = None

    def _requeue_polling(self) -> None:
        while True:
            level = self._polling.best_level()
            if level == _queue.NO_LEVEL:
                return
            self.push(self._polling.lane(level).pop())

    def _step(self, job: Job[Any]) -> None:
        box = self._box
        try:
            if job._throw is None and not job._cancel_pending:
                job._fut_waiter = None
                value = _fast.resume(job._context, job._coro, box)
            else:
                box[0] = job._context.run(job._coro.throw, job._take_throw())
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
        elif job._cancel_pending:
            job._end(_promise.CANCELLED, job._value)
        else:
            job._end(_promise.RESOLVED, value)

    def _end_by(self, job: Job[Any], error: BaseException) -> None:
        if isinstance(error, _CancelledError):
            job._end(_promise.CANCELLED, error.args[0] if error.args else None)
        elif isinstance(error, (SystemExit, KeyboardInterrupt)):
            job._end(_promise.CANCELLED, None)
            if self.on_exit is None:
                raise error  # out of the loop, as from a task
            self.on_exit(error)
        else:
            # Our own frames would hold the job, and so keep an unseen failure from being logged at once.
            trace = error.__traceback__
            while trace is not None and trace.tb_frame.f_code.co_filename.endswith(_OWN_FILES):
                trace = trace.tb_next
            job._fail(error.with_traceback(trace))

    def _suspend(self, job: Job[Any], yielded: Any) -> None:
        if yielded is GIVE_WAY:
            self.push(job)
            return
        if yielded is None:
            self._polling.push(job)
            return
        if type(yielded) is _Future and _loop_of(yielded) is self.loop:
            yielded._asyncio_future_blocking = False
            _add_done_callback(yielded, job._future_done, context=self.context)
            self.awaiting.push(job)
            self._expects_wake = True
        elif isinstance(yielded, Promise):
            promise = yielded
            promise._blocking = False
            if promise._loop is not self.loop or promise is job:
                self._refuse(job, yielded)
                return
            promise._park(job)
        elif getattr(yielded, "_asyncio_future_blocking", None) and yielded.get_loop() is self.loop:
            yielded._asyncio_future_blocking = False
            yielded.add_done_callback(job._future_done, context=self.context)
            self.awaiting.push(job)
            self._expects_wake = True
        else:
            self._refuse(job, yielded)
            return
        job._fut_waiter = yielded
        if job._cancel_pending:  # it was cancelled while it ran
            job._cancel_pending = False
            job._cancels -= 1
            job._cancel_chain(job._value)

    def _refuse(self, job: Job[Any], yielded: object) -> None:
        if yielded is job:
            problem = "cannot await itself"
        elif asyncio.isfuture(yielded):
            problem = f"awaited {yielded!r}, which belongs to another event loop"
        else:
            problem = f"awaited something that yields {yielded!r}: only asyncio libraries work in a job"
        job._interrupt(RuntimeError(f"job {job.get_name()!r} {problem}"))

    def report(self, kind: str, subject: object, start: float, end: float) -> None:
        """Tell the listeners of a span. Any thread. One that raises is logged and detached."""
        for listener in self.listeners:
            try:
                listener(kind, subject, start, end)
            except Exception:
                self.remove_listener(listener)
                log.exception("the listener %r failed and is detached", listener)

    def add_listener(self, listener: Listener) -> None:
        self.listeners = (*self.listeners, listener)

    def remove_listener(self, listener: Listener) -> None:
        self.listeners = tuple([other for other in self.listeners if other != listener])


_OWN_FILES = ("_jobs/_dispatcher.py", "_jobs/_fast.py", "_jobs\\_dispatcher.py", "_jobs\\_fast.py")

# Bound here so that the compiled module keeps them in C variables.
_CancelledError = asyncio.CancelledError
_Future = asyncio.Future
_add_done_callback = asyncio.Future.add_done_callback
_loop_of = asyncio.Future.get_loop
_leave_task = leave_task
_current_tasks = current_tasks
_swap_current_task = swap_current_task
_swap_tag = _tags.swap
