"""What keeps a service going: its restarts, the beat of a periodic function, and its drain."""

from __future__ import annotations

import asyncio
import inspect
import math
import random
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from .. import _checks
from .._core import (
    EPSILON,
    Call,
    Job,
    JobSet,
    Owner,
    is_stopped,
    mark_as_service,
    not_wrapped,
    spawn_in,
    users_job,
    was_cut_short,
)
from .._errors import log
from .._frames import new_clock
from .._jobs import Grace, job_info

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Restart:
    """For `ctx.service(restart=...)`: how a service is called again after a failure.

    It waits `delay` seconds, and twice as long after each further failure, up to `max_delay`. A run that
    lasts for `window` seconds resets the delay. After `limit` restarts within `window` seconds the next
    failure is fatal; with None it never is. The default delays grow too fast to reach the default limit,
    so the service outlasts any outage, and each failure is logged. With `fps=None` these times are virtual.
    """

    delay: float = 0.1
    max_delay: float = 30
    limit: int | None = 10
    window: float = 60

    def __post_init__(self) -> None:
        _checks.number("the delay of a Restart", self.delay, zero=True)
        _checks.number("the max_delay of a Restart", self.max_delay, zero=True)
        _checks.number("the window of a Restart", self.window, infinite=True)
        if self.limit is not None:
            _checks.whole_number("the limit of a Restart, unless it is None,", self.limit, 0)


def check_async_function(where: str, fn: Any) -> None:
    if inspect.iscoroutine(fn):
        _checks.discard(fn)
        raise TypeError(
            f"{where} needs a function that it can call again, not a coroutine: "
            f"pass {_checks.describe(fn)} without calling it, or a lambda that calls it"
        )
    _checks.takes(where, fn)


@not_wrapped
async def keep_running(owner: Owner, name: str, fn: Callable[[], Awaitable[T]], restart: Restart) -> T:
    clock = new_clock(owner.dispatcher)
    now = clock.now
    restarted_at: deque[float] = deque(maxlen=restart.limit or 0)
    delay, runs = restart.delay, JobSet()
    while True:
        began_at, run = now(), None
        try:
            run = _start_run(owner, name, fn, runs, is_service=True)
            return await run
        except (Exception, asyncio.CancelledError) as error:
            while restarted_at and now() - restarted_at[0] > restart.window:
                restarted_at.popleft()
            if _ends_the_job(owner, run, error) or len(restarted_at) == restart.limit:
                raise
            if now() - began_at >= restart.window:
                delay = restart.delay
            delay = min(delay, max(restart.delay, restart.max_delay))
            text = "service %r of %s failed, and restarts in %g s"
            _report(owner, run, error, text, name, owner.label, delay)
        finally:
            del run  # or its locals would live until the next run
        restarted_at.append(now())
        await clock.sleep(delay)
        delay *= 2
        owner.dispatcher.restarts += 1


class Periodic:
    """The beat counts from when this was made. Beats that pass during a run are skipped."""

    def __init__(
        self,
        owner: Owner,
        name: str,
        fn: Callable[[], Awaitable[object]],
        seconds: float,
        timeout: float | None,
    ) -> None:
        self._owner, self._name, self._fn = owner, name, fn
        self._seconds, self._timeout = seconds, timeout
        self._clock = new_clock(owner.dispatcher)
        self._runs = JobSet()
        self._has_warned = self._has_timed_out = False  # since the last run that was in time; in this run

    @not_wrapped
    async def keep_beat(self, jitter: float, immediately: bool) -> None:
        beat, lateness, clock = 0, 0.0, self._clock
        keeper: Any = asyncio.current_task()
        while not keeper.cancelling():  # a run may swallow the cancellation
            if not immediately:
                # At least the next, since a loop's timers may fire a little early.
                beat = max(beat, math.floor((clock.now() - lateness + EPSILON) / self._seconds)) + 1
                lateness = random.uniform(0, jitter)
                await clock.sleep(beat * self._seconds + lateness - clock.now())
            immediately = False
            await self._run_once()

    async def _run_once(self) -> None:
        owner, began_at, run = self._owner, self._clock.now(), None
        self._has_timed_out = False
        alarms = [] if self._has_warned else [self._clock.call_later(self._seconds, self._warn)]
        if self._timeout is not None:
            alarms.append(self._clock.call_later(self._timeout, self._time_out))
        try:
            # A grace waits for a run that began before it.
            run = _start_run(owner, self._name, self._fn, self._runs, is_service=_is_closing(owner))
            await run
        except (Exception, asyncio.CancelledError) as error:
            if _ends_the_job(owner, run, error):
                raise
            what = f"ran past its timeout of {self._timeout:g} s" if self._has_timed_out else "failed"
            text = "periodic %r of %s %s, and runs again on its beat"
            _report(owner, run, error, text, self._name, owner.label, what)
        finally:
            del run  # a traceback leads back to this frame
            for alarm in alarms:
                alarm.cancel()
        self._has_warned = self._has_warned and self._clock.now() - began_at >= self._seconds

    def _warn(self) -> None:
        self._has_warned = True
        log.warning(
            "periodic %r of %s is skipping beats: one run has outlasted its period of %g s%s. "
            "Give it a longer period, or a timeout=",
            self._name,
            self._owner.label,
            self._seconds,
            "".join(f", and waits at {where}" for run in self._runs.jobs() if (where := job_info(run).where)),
        )

    def _time_out(self) -> None:
        for run in self._runs.jobs():
            self._has_timed_out = not run.cancelling() and run.cancel()


def _call_async(fn: Callable[[], Awaitable[T]]) -> Coroutine[Any, Any, T]:
    """A coroutine, named after `fn`, that calls it and awaits what it returns."""

    async def run() -> T:
        pending = fn()
        if not inspect.isawaitable(pending):
            raise TypeError(
                f"{_checks.describe(fn)} returned {_checks.describe(pending)}, which cannot be awaited: "
                "make it `async def`, or pass `lambda: pool.run(fn)` for blocking work"
            )
        return await pending

    coro: Any = run()
    coro.__qualname__ = _checks.describe(fn)
    return coro  # type: ignore[no-any-return]


def _start_run(
    owner: Owner, name: str, fn: Callable[[], Awaitable[T]], runs: JobSet, is_service: bool
) -> Job[T]:
    """Each run is a job, so that `wrap` sees its failure, and nothing that it leaves reaches the next run.

    Before Python 3.13, a TaskGroup that fails leaves its task looking cancelled.
    """
    job = spawn_in(owner, _call_async(fn), None, name)
    if is_service:
        mark_as_service(job)
    runs.add(job)
    if (keeper := users_job()) is not None:
        runs.follow(job, keeper)  # so that it keeps the priority of the calling job
    return job


def _is_closing(owner: Owner) -> bool:
    return owner.closed or owner.dispatcher.stopping


def _ends_the_job(owner: Owner, run: Job[Any] | None, error: BaseException) -> bool:
    """A cancellation of something that the function awaited is a failure like any other."""
    job: Any = asyncio.current_task()
    if isinstance(error, asyncio.CancelledError):
        return bool(job.cancelling()) or (_is_closing(owner) and (is_stopped(run) or not owner.has_grace()))
    return bool(job.cancelling()) or owner.excuses(error, job.get_context())


def _report(owner: Owner, run: Job[Any] | None, error: BaseException, text: str, *args: object) -> None:
    """Log a failure in the context of its run, or of the calling job if no run could start."""
    job: Any = run or asyncio.current_task()
    if job.done() and not job.cancelled():
        job.exception()  # this takes our frames off the traceback, where they would keep the run in a cycle
    owner.dispatcher.failed += isinstance(error, asyncio.CancelledError)  # its job has counted any other
    job.get_context().copy().run(log.error, text, *args, exc_info=error)
    owner.dispatcher.failures.tell(job, error)


class Drain:
    """The `drain` function of one service, and its runs. It is among `drains` until the service ends."""

    def __init__(
        self, owner: Owner, service: Job[Any], fn: Callable[[], Awaitable[object]], drains: dict[Drain, None]
    ) -> None:
        self._owner = owner
        self._service = service
        self._fn = fn
        self._context = owner.new_context()  # that of the code which started the service
        self._drains = drains
        self._job: Job[object] | None = None  # its last run
        self._has_ended_last = False  # after all other work that could add to the backlog
        drains[self] = None
        service.add_done_callback(self._service_has_ended)

    def start(self) -> None:
        """Run the drain as an ordinary job, which a grace therefore waits for."""
        if not (self._service.done() or self._owner.refuses_jobs() or self._is_under_way()):
            name, priority = f"drain {self._service.get_name()}", self._service.priority
            self._job = self._context.run(spawn_in, self._owner, _call_async(self._fn), priority, name)

    async def finish(self, grace: Grace, calls: Callable[[], list[Call]]) -> None:
        """Run it after the other jobs have ended. Pool `calls` that are left may still add to the backlog."""
        earlier = self._job
        self.start()
        if (job := self._job) is not None and job is not earlier:
            await grace.wait(lambda: [job])
            self._has_ended_last = (
                job.done() and not job.cancelled() and not any(map(Call.holds_a_grace, calls()))
            )

    def _is_under_way(self) -> bool:
        return self._job is not None and not self._job.done()

    def give_up(self) -> None:
        """The service is about to be cancelled. A grace has already named a drain that outlasted it."""
        has_ended = self._service.done() and not was_cut_short(self._service)
        if not (self._has_ended_last or self._is_under_way() or has_ended):
            log.warning(
                "service %r of %s is cancelled before its drain has ended for the last time, so its backlog "
                "may be lost: a drain runs only in the time that Engine(grace=...) or "
                "scope.aclose(grace=...) gives",
                self._service.get_name(),
                self._owner.label,
            )
        del self._drains[self]

    def _service_has_ended(self, service: object) -> None:
        """Nothing works on the backlog now, so its drain would use up the whole grace."""
        if not was_cut_short(self._service):  # as in a wait in game time; `give_up` will tell of that
            self._drains.pop(self, None)
        if self._job is not None and not self._job.cancelling():
            self._job.cancel()
