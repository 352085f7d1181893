"""Scheduler: opens a dispatcher on the running loop, reports what it is doing, and closes it."""

from __future__ import annotations

import asyncio
import logging
import weakref
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, Self

from .. import _checks
from .._asyncio import users_line
from .._collector import DEFAULT_GROWTH, Collector, CollectorStats, check_growth
from .._core import (
    DEFAULT_MINIMUM_SHARE,
    DEFAULT_TIME_SLICE,
    Adoption,
    Dispatcher,
    Instrument,
    Job,
    Priority,
    Role,
    Share,
    Spawner,
    calling_job,
    is_finalising,
    level_of,
    open_dispatchers,
    owner_of,
    release_jobs,
    spawned_at,
    state_of,
)
from .._errors import ClosedError, WrongThreadError
from .._time import CountingTimer
from ._closing import STOP_TIMEOUT, Grace, Timeouts, check_grace, close_owner, wait_through_cancel


@dataclass(frozen=True, slots=True)
class SchedulerStats:
    live: int
    """Jobs that have been spawned and have not ended."""
    spawned: int
    """Jobs spawned so far. Like `live`, it leaves out hooks and the engine's own."""
    ready: Mapping[Priority, int]
    """The length of each ready queue."""
    seconds: Mapping[Priority, float]
    """The time that the jobs of each priority have run."""
    steps: Mapping[Priority, int]
    """How often a job of each priority has been resumed."""
    waited: Mapping[Priority, float]
    """The time that jobs have spent ready, or in line to start, all added up, up to this moment."""
    shares: Mapping[Share, float]
    """The time that the jobs of each share have run. A share that nobody holds any more drops out."""
    adopted: int
    """Adopted tasks that have not ended."""
    failed: int
    """Jobs that have raised, and failed runs of services that restart and of periodic functions."""
    refused: int
    """Jobs and requests that found their line full, or waited there for too long."""
    restarts: int
    """How often a service has been called again after a failure."""
    gc: CollectorStats = field(compare=False)
    """Of the whole process, since the scheduler opened."""


@dataclass(frozen=True, slots=True)
class JobInfo:
    name: str
    priority: Priority
    module: str | None
    state: str
    """limited, ready, polling, running or waiting."""
    age: float
    where: str
    """`file:line` of the user's code where it waits."""


def live_jobs(dispatcher: Dispatcher, *, with_tasks: bool = False) -> list[Job[Any]]:
    roles = (Role.USER, Role.TASK) if with_tasks else (Role.USER,)
    return [job for owner in list(dispatcher.owners) if owner.role in roles for job in owner.jobs()]


def scheduler_stats(dispatcher: Dispatcher) -> SchedulerStats:
    ready = dispatcher.policy.ready
    lanes = {
        Priority.HIGH: (ready.frame, ready.tied, ready.high),
        Priority.MEDIUM: (ready.medium,),
        Priority.LOW: (ready.low,),
    }
    return SchedulerStats(
        live=sum(dispatcher.count_jobs(Role.USER).values()),
        spawned=dispatcher.spawned,
        ready={priority: sum(lane.count for lane in lanes[priority]) for priority in Priority},
        seconds={priority: sum(lane.seconds for lane in lanes[priority]) for priority in Priority},
        steps={priority: sum(lane.steps for lane in lanes[priority]) for priority in Priority},
        waited={each: lanes[each][-1].waited + dispatcher.lines.waited(level_of(each)) for each in Priority},
        shares=dispatcher.policy.seconds_by_share(),
        adopted=sum(dispatcher.count_jobs(Role.TASK).values()),
        failed=dispatcher.failed,
        refused=dispatcher.refused,
        restarts=dispatcher.restarts,
        gc=dispatcher.locals[Collector].stats(),
    )


def urgency(job: Job[Any]) -> tuple[int, float]:
    """A key that sorts the highest priority first, and then the oldest."""
    return job.priority, spawned_at(job)


def job_info(job: Job[Any]) -> JobInfo:
    turns = owner_of(job).dispatcher.turns
    now = turns.timer.last_reading if isinstance(turns.timer, CountingTimer) else turns.now()
    return JobInfo(
        name=job.get_name(),
        priority=job.priority,
        module=owner_of(job).account.module,
        state=state_of(job),
        age=max(0.0, now - spawned_at(job)),
        where=users_line(job.get_stack()),
    )


class SlowStepLog(Instrument):
    """asyncio's debug mode names a slow callback. A slice is one callback, so this names the job in it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def stepped(self, job: Any, start: float, end: float) -> None:
        if end - start >= self._loop.slow_callback_duration and self._loop.get_debug():
            logging.getLogger("asyncio").warning("Executing %r took %.3f seconds", job, end - start)


Wrap = Callable[[Coroutine[Any, Any, Any]], Coroutine[Any, Any, Any]]
OnError = Callable[[Job[Any], BaseException], object]

_unreleased: weakref.WeakKeyDictionary[Dispatcher, bool] = weakref.WeakKeyDictionary()  # of every thread


class Scheduler(Spawner):
    """Runs prioritised jobs on any asyncio loop, in `async with`. It idles for free.

    A normal exit waits for the jobs; an exception or a cancellation cancels them first. A job that is still
    there `stop_timeout` seconds after that is logged and left behind. `time_slice` is how long a job runs
    before `maybe_yield()` suspends it; with 0 that always suspends. `timer` replaces `time.perf_counter`
    for slices, so that a test can drive them.

    A task that a job creates runs at that job's priority and share, unless `adopt_tasks` is False. That sets
    a task factory; nothing else on the loop is touched. Each priority with work gets `minimum_share` of the
    jobs' time, at most a third. `wrap(coro)` returns the coroutine to run for each job.
    `on_error(job, error)` is called, in place of the log, for a failure that nothing awaits.

    With `manage_gc`, old garbage is found in slices, in spare time, and the heap stays within `gc_growth`
    times what is live. That affects the whole process, so it is off unless run() or `asgi` turns it on.
    """

    def __init__(
        self,
        time_slice: float = DEFAULT_TIME_SLICE,
        *,
        stop_timeout: float = STOP_TIMEOUT,
        timer: Callable[[], float] | None = None,
        adopt_tasks: bool = True,
        minimum_share: float = DEFAULT_MINIMUM_SHARE,
        wrap: Wrap | None = None,
        on_error: OnError | None = None,
        manage_gc: bool | None = None,
        gc_growth: float = DEFAULT_GROWTH,
    ) -> None:
        super().__init__(None)
        self._time_slice = _checks.number("time_slice", time_slice, zero=True)
        self._stop_timeout = _checks.number("stop_timeout", stop_timeout, zero=True, infinite=True)
        if timer is not None:
            _checks.plain_function("timer=", timer)
        self._timer = timer
        self._adopts_tasks = _checks.flag("adopt_tasks", adopt_tasks)
        self._minimum_share = _checks.number("minimum_share", minimum_share, zero=True)
        if self._minimum_share > 1 / 3:
            raise ValueError(
                f"minimum_share must be at most 1/3, as all three priorities get it, not {minimum_share!r}"
            )
        if wrap is not None:
            _checks.takes("wrap=", wrap, "coro")
        if on_error is not None:
            _checks.plain_function("on_error=", on_error)
            _checks.takes("on_error=", on_error, "job", "error")
        self._wrap = wrap
        self._on_error = on_error
        self._manages_gc = None if manage_gc is None else _checks.flag("manage_gc", manage_gc)
        self._gc_growth = check_growth(gc_growth, manage_gc is not False)
        self._times_gc = False
        self._grace: Grace | None = None
        self._opened: Dispatcher | None = None

    async def __aenter__(self) -> Self:
        self._open().lists_jobs = self._adopts_tasks  # an engine lists none: only its stop may end them
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is not None:
            self._cancel_jobs()
        if is_finalising(error):
            self._leave_thread()
        else:
            await self._drain()

    async def aclose(self, grace: float = 0) -> None:
        """Cancel the jobs and wait for them. Scheduler's thread only; may be called again.

        First they get `grace` seconds to finish, in which only they and their tasks can spawn. If it is
        cancelled, it cuts that short, and finishes first. Called from one of the jobs, it cancels that
        job too.
        """
        grace = check_grace(grace)
        if self._opened is None:
            return
        if self._opened.on_exit is not None:
            raise RuntimeError("an engine's scheduler closes with it: call engine.stop()")
        if asyncio.get_running_loop() is not self._opened.loop:
            raise WrongThreadError(
                "close a Scheduler on its own loop: use asyncio.run_coroutine_threadsafe()"
            )
        try:
            if grace:
                await self._give_grace(grace)
        finally:
            self._cancel_jobs()
            if is_own_job_calling(self._opened):
                await asyncio.sleep(0)  # it cannot wait for itself; this raises its cancellation
            else:
                await self._drain()

    async def _give_grace(self, seconds: float) -> None:
        root = self._dispatcher.root
        if not root.closed:
            self._grace = Grace(self._dispatcher, seconds)
            root.closed = root.is_in_grace = True
        if self._grace is not None and root.is_in_grace:
            self._grace.shorten(seconds)
            self._grace.exempt(calling_job())
            await self._grace.wait(root.jobs)

    def jobs(self) -> list[Job[Any]]:
        """The jobs that have not ended. Scheduler's thread only."""
        if self._opened is None:
            return []
        self._opened.check_thread("list a scheduler's jobs")
        return live_jobs(self._opened)

    def stats(self) -> SchedulerStats:
        """A frozen record of queue lengths and run times. Any thread."""
        return scheduler_stats(self._dispatcher)

    @property
    def _dispatcher(self) -> Dispatcher:
        if self._opened is None:
            raise ClosedError("the scheduler is not open yet: use it inside its `async with` block")
        return self._opened

    def _open(self) -> Dispatcher:
        if self._opened is not None:
            raise RuntimeError("a Scheduler can be entered only once: make a new one")
        check_growth(self._gc_growth, bool(self._manages_gc))
        self._opened = dispatcher = Dispatcher(self._time_slice, self._timer, self._minimum_share)
        self._owner = dispatcher.root
        dispatcher.wrap = self._wrap
        dispatcher.failures.on_error = self._on_error
        dispatcher.has_extras = self._wrap is not None
        dispatcher.adopts_tasks = self._adopts_tasks
        if self._adopts_tasks:
            Adoption(dispatcher)
        if dispatcher.loop.get_debug() and self._timer is None:
            dispatcher.instruments.attach(SlowStepLog(dispatcher.loop))
        _release_dropped()
        _unreleased[dispatcher] = True
        collector = dispatcher.locals[Collector] = Collector()
        if self._manages_gc:
            collector.manage(dispatcher, self._gc_growth)
        elif self._times_gc:
            collector.watch()
        open_dispatchers.setdefault(dispatcher.loop, []).append(dispatcher)
        return self._opened

    def _cancel_jobs(self) -> None:
        if self._grace is not None:
            self._grace.shorten(0)
        close_owner(self._dispatcher.root, self._stop_timeout)

    async def _drain(self) -> None:
        if not self._dispatcher.policy.is_idle():
            self._dispatcher.turns.request()  # a RecursionError in call_soon may have lost the last one
        cancelled = await wait_through_cancel(self._dispatcher.root.wait, self._cancel_jobs)
        if shared := last_call_for_shared_pool(self._dispatcher):
            timeouts = Timeouts(self._stop_timeout, max(self._stop_timeout, Timeouts().at_work))
            cancelled = await wait_through_cancel(lambda: shared.finish(timeouts), lambda: None) or cancelled
        self._finish()
        if cancelled is not None:
            raise cancelled

    def _finish(self) -> None:
        self._cancel_jobs()
        self._leave_thread()
        self._dispatcher.failures.report_all()
        self._dispatcher.policy.release_shares()

    def _leave_thread(self) -> None:
        dispatcher = self._dispatcher
        _close_parts(dispatcher)
        if dispatcher.adoption is not None:
            dispatcher.adoption.close()
        if dispatcher in (on_its_loop := open_dispatchers.get(dispatcher.loop, [])):
            on_its_loop.remove(dispatcher)
            if not on_its_loop:
                open_dispatchers.pop(dispatcher.loop, None)
        _release_dropped()


def _close_parts(dispatcher: Dispatcher) -> None:
    dispatcher.is_closed = True
    dispatcher.turns.share_gil_while_busy()
    while dispatcher.at_close:
        dispatcher.at_close.pop()()
    dispatcher.locals[Collector].close()
    if shared := last_call_for_shared_pool(dispatcher):
        shared.abandon()


def last_call_for_shared_pool(dispatcher: Dispatcher) -> Any:
    """The pool behind to_thread(). If that has not been needed, it never opens, and this is False."""
    dispatcher.shared_pool = dispatcher.shared_pool or False
    return dispatcher.shared_pool


def _release_dropped() -> None:
    """Let go of what was left on loops that have closed. A loop tells nobody when it closes."""
    for reference in _unreleased.keyrefs():
        each = reference()
        if each is not None and each.loop.is_closed() and _unreleased.pop(each, False):
            open_dispatchers.pop(each.loop, []).clear()
            _close_parts(each)
            release_jobs(each)


def is_own_job_calling(dispatcher: Dispatcher) -> bool:
    """Whether the caller is a job that the dispatcher's close waits for. An adopted task is not."""
    job = calling_job()
    return job is not None and owner_of(job).dispatcher is dispatcher and owner_of(job).role is not Role.TASK


def open_for_engine(scheduler: Scheduler, on_exit: Callable[[BaseException], object]) -> Dispatcher:
    """Open a scheduler that only `close_for_engine` closes. `on_exit` takes the SystemExit of a job."""
    dispatcher = scheduler._open()
    dispatcher.on_exit = on_exit
    return dispatcher


def choose_gc(scheduler: Scheduler, manage: bool | None, growth: float, *, by_default: bool) -> None:
    """For run() and hosted(), whose options come before the engine's own. Collections are then timed."""
    manage = scheduler._manages_gc if manage is None else _checks.flag("manage_gc", manage)
    manage = by_default if manage is None else manage
    is_given = check_growth(growth, manage) != DEFAULT_GROWTH or not manage
    scheduler._gc_growth = float(growth) if is_given else scheduler._gc_growth
    scheduler._manages_gc, scheduler._times_gc = manage, True


def open_on_standby() -> tuple[Scheduler, Dispatcher]:
    """For a server: a scheduler that changes nothing on the loop or in the process until `take_charge`."""
    scheduler = Scheduler(adopt_tasks=False)
    return scheduler, scheduler._open()


def take_charge(dispatcher: Dispatcher) -> None:
    dispatcher.adopts_tasks = True
    Adoption(dispatcher)
    dispatcher.locals[Collector].manage(dispatcher, DEFAULT_GROWTH)


def close_for_engine(scheduler: Scheduler) -> None:
    scheduler._finish()


# A wake-up through foreign futures or plain tasks takes a turn for each link in its chain.
QUIET_TURNS_BESIDE_FUTURES = 10


class IdleWatch:
    """Ask `is_idle()` once on each turn of the loop."""

    def __init__(self, dispatcher: Dispatcher, quiet_turns: int = 3) -> None:
        self._policy = dispatcher.policy
        self._turns = dispatcher.turns
        self._wakes = self._turns.wakes
        self._enough = quiet_turns
        self._quiet_turns = 0

    def saw_work(self) -> bool:
        """Whether a job wants to run, or a future has woken one since the last call."""
        before, self._wakes = self._wakes, self._turns.wakes
        return before != self._wakes or not self._policy.is_idle()

    def is_idle(self) -> bool:
        if self.saw_work():
            self.note_work()
            return False
        self._quiet_turns += 1
        return self._quiet_turns >= (
            QUIET_TURNS_BESIDE_FUTURES if self._turns.awaiting.size() else self._enough
        )

    def note_work(self) -> None:
        """This turn was not quiet, whatever the jobs did."""
        self._quiet_turns = 0
