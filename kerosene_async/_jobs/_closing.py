"""Closing an owner: its jobs get a grace, are then stopped, and are left behind if they ignore that."""

from __future__ import annotations

import asyncio
import collections
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable
from typing import Any, NamedTuple

from .. import _checks, _time
from .._asyncio import await_chain, format_frames, leak
from .._core import (
    Dispatcher,
    Job,
    Latch,
    Owner,
    is_service,
    is_stopped,
    is_yet_to_be_told,
    leave_job_behind,
    owner_of,
    parked_on,
    split_for_stop,
    state_of,
    stop_jobs,
)
from .._errors import MOST_SHOWN, log
from ._timers import Deadline

STOP_TIMEOUT = 5.0
_BATCH = 200  # to stop more jobs in one loop turn would be felt in a frame


class Timeouts(NamedTuple):
    """The seconds that a stop waits. A `stop_timeout` that is given sets both."""

    ignoring: float = STOP_TIMEOUT  # for what ignores a cancellation or a stop token, and for one pool call
    at_work: float = 60.0  # for a stop hook, a pool's queue and a backlog of mail


def timeouts_for(what: str, stop_timeout: float | None, otherwise: Timeouts) -> Timeouts:
    if stop_timeout is None:
        return otherwise
    seconds = _checks.number(what, stop_timeout, zero=True, infinite=True)
    return Timeouts(seconds, seconds)


async def wait_through_cancel(
    wait: Callable[[], Awaitable[object]], on_cancel: Callable[[], object]
) -> asyncio.CancelledError | None:
    """Repeat `wait()` until it returns. Return any cancellation that came, for the caller to raise."""
    cancelled = None
    while True:
        try:
            await wait()
        except asyncio.CancelledError as error:
            cancelled = error.with_traceback(None)
            on_cancel()
        else:
            return cancelled


# Returns once nothing is left that could go on without real time passing, or after that much virtual time.
Settle = Callable[[float], Coroutine[Any, Any, None]]


def check_grace(seconds: object) -> float:
    return _checks.number("grace", seconds, zero=True, infinite=True)


class Grace:
    """An allowance of seconds, which is spent only during `wait`. With `settle`, they are virtual seconds."""

    advice = "Give a longer grace=, or start work that has no end with ctx.service()"

    def __init__(
        self,
        dispatcher: Dispatcher,
        seconds: float,
        settle: Settle | None = None,
        find_idle: Callable[[], Collection[Any]] = tuple,
    ) -> None:
        """`find_idle` gives the jobs that stand still at the moment. They are not waited for, nor named."""
        self._dispatcher = dispatcher
        self._seconds = self._left = seconds
        self._settle = settle
        self._find_idle = find_idle
        self._exempt: set[Any] = set()
        # The rest describe the wait under way.
        self._over: Latch | None = None
        self._find_work: Callable[[], Iterable[Any]] = tuple
        self._unfinished: list[Any] = []
        self._deadlines: list[Deadline] = []
        self._settling: asyncio.Task[None] | None = None
        self._began_at = 0.0

    def shorten(self, seconds: float) -> None:
        """Leave at most `seconds` from now. With 0, a wait is over when this returns."""
        self._seconds = min(self._seconds, seconds)
        if self._over is None:
            self._left = min(self._left, seconds)
        elif seconds:
            self._deadlines.append(Deadline(self._dispatcher, seconds, self._run_out))
        else:
            self._run_out()

    def renew(self) -> None:
        """Grant the allowance once more, so that a job which used it up does not cost a drain its time."""
        self._left = self._seconds

    def exempt(self, closer: Any) -> None:
        """A job waits for this very close, which therefore cannot wait for it, or for those that await it."""
        jobs = [] if closer is None else [closer]
        for job in jobs:
            self._exempt.add(job)
            jobs += [each for each in parked_on(job) if each not in self._exempt]
        self._look()

    def look_again(self) -> None:
        """A job that it waits for may have come to stand still."""
        self._stop_watching()
        self._unfinished = []
        self._look()

    async def wait(self, find_work: Callable[[], Iterable[Any]]) -> None:
        """Suspend until the jobs and pool calls that `find_work` lists have ended, or the time is up.

        Services are not waited for. A second caller joins the wait that is under way.
        """
        over = self._over or self._begin(find_work)
        await over.wait()

    def _begin(self, find_work: Callable[[], Iterable[Any]]) -> Latch:
        over = self._over = Latch()
        self._find_work, self._began_at = find_work, _time.now()
        self._look()
        if not over.is_open:
            self._deadlines.append(Deadline(self._dispatcher, self._left, self._run_out))
            if self._settle is not None:
                self._settling = asyncio.Task(self._settle(self._left))  # no job, or jobs would never idle
                self._settling.add_done_callback(self._settled)
        return over

    def _counts(self, work: Any) -> bool:
        return not (work.done() or work in self._exempt or is_service(work))

    def _unfinished_among(self, work: Iterable[Any]) -> list[Any]:
        unfinished = list(filter(self._counts, work))
        idle = self._find_idle() if unfinished else ()
        return [each for each in unfinished if each not in idle]

    def _look(self, ended: object = None) -> None:
        """Watch only the last of the work, which must end before all has. Then list what was begun since."""
        if self._over is None:
            return
        self._stop_watching()
        while self._unfinished and not self._counts(self._unfinished[-1]):
            self._unfinished.pop()
        self._unfinished = self._unfinished or self._unfinished_among(self._find_work())
        if self._unfinished:
            self._unfinished[-1].add_done_callback(self._look)
        else:
            self._end_wait()

    def _stop_watching(self) -> None:
        if self._unfinished:
            self._unfinished[-1].remove_done_callback(self._look)

    def _settled(self, task: object) -> None:
        if task is self._settling:
            self._give_up()

    def _run_out(self) -> None:
        self._give_up()
        self._left = 0.0

    def _give_up(self) -> None:
        self.name_unfinished(self._find_work())
        self._end_wait()

    def name_unfinished(self, work: Iterable[Any]) -> None:
        """Warn once of each job that is to be cancelled. Some may have begun since the last wait."""
        unfinished = self._unfinished_among(work)
        self._exempt.update(unfinished)  # they have had their time
        if late := [each for each in unfinished if type(each) is Job and not is_stopped(each)]:
            log.warning(
                "the grace is over, and %d unfinished %s will be cancelled: %s. %s",
                len(late),
                "job" if len(late) == 1 else "jobs",
                count_by_name(late),
                self.advice,
            )

    def _end_wait(self) -> None:
        self._left = max(self._left - (_time.now() - self._began_at), 0.0)
        self._stop_watching()
        while self._deadlines:
            self._deadlines.pop().cancel()
        if self._settling is not None:
            self._settling.cancel()
        over, self._over = self._over, None
        self._find_work, self._unfinished, self._settling = tuple, [], None
        if over is not None:
            over.open()


def close_owner(owner: Owner, timeout: float, gradually: bool = False) -> None:
    """Refuse new jobs, stop those that it has, and leave behind any that outlast `timeout`.

    `gradually` spreads a crowd over loop turns. Each job is still stopped before its next step.
    """
    owner.closed, owner.is_in_grace = True, False
    if owner.count and owner.on_empty is None and not owner.dispatcher.loop.is_closed():
        timer = StopTimer(owner, timeout)
        owner.on_empty = timer.cancel
        timer.stop_jobs(gradually and owner.count > 5 * _BATCH)


class StopTimer:
    """Gives an owner's jobs `timeout` seconds to end. One that is still there then is left behind."""

    _later: list[Job[Any]]  # those that it has yet to stop, newest first
    _untold: list[Job[Any]] | None = None

    def __init__(self, owner: Owner, timeout: float) -> None:
        self._owner = owner
        self._dispatcher = owner.dispatcher
        self._timeout = timeout
        self._deadline: Deadline | None = None
        self._is_cancelled = False

    def stop_jobs(self, gradually: bool = False) -> None:
        """Start once all have been told: a job that is waiting for its turn has ignored nothing."""
        now, self._later = split_for_stop(self._owner) if gradually else (self._owner.jobs(), [])
        self._later.reverse()
        self._owner.is_stopping_jobs = bool(
            self._later
        )  # the run loop then stops any that gets its turn first
        stop_jobs(now)
        self._go_on_soon()

    def start(self) -> None:
        self._deadline = Deadline(self._dispatcher, self._timeout, self._leave_behind)

    def cancel(self) -> None:
        """The jobs have done what they were given the time for."""
        self._is_cancelled = True
        if self._deadline is not None:
            self._deadline.cancel()

    def _go_on_soon(self) -> None:
        """In the next turn of the loop. One callback serves all the scopes that close together."""
        if StopTimer not in self._dispatcher.locals:
            self._dispatcher.call_soon(self._let_all_go_on)
            self._dispatcher.locals[StopTimer] = collections.deque()
        self._dispatcher.locals[StopTimer].append(self)

    def _let_all_go_on(self) -> None:
        """As far as the first that must wait. To ask each of a crowd in each turn would take seconds."""
        line = self._dispatcher.locals[StopTimer]
        for _ in range(len(line)):
            timer = line.popleft()
            if timer._later:
                timer._stop_a_batch()
            elif not (timer._is_cancelled or timer._start_if_all_are_told()):
                line.append(timer)
                break
        if line:
            self._dispatcher.call_soon(self._let_all_go_on)
        else:
            del self._dispatcher.locals[StopTimer]

    def _stop_a_batch(self) -> None:
        if not self._dispatcher.policy.ready.frame.count:
            stop_jobs(self._later[: -_BATCH - 1 : -1])
            del self._later[-_BATCH:]
        self._owner.is_stopping_jobs = bool(self._later)
        self._go_on_soon()

    def _start_if_all_are_told(self) -> bool:
        untold = self._untold = self._untold or self._owner.jobs()
        while untold and not is_yet_to_be_told(untold[-1]):
            untold.pop()
        if not untold:
            self.start()
        return not untold

    def _leave_behind(self) -> None:
        jobs = [job for job in self._owner.jobs() if state_of(job) != "running"]
        if len(jobs) < self._owner.count:  # one has this loop nested in its step
            self.start()
        leave_jobs_behind(jobs, self._timeout)


def leave_jobs_behind(jobs: list[Job[Any]], timeout: float) -> None:
    _log_left_behind("job", jobs, _name_of_job, timeout)
    for job in jobs:
        owner_of(job).dispatcher.instruments.tell("left_behind", "job", _name_of_job(job))
        leave_job_behind(job)


def leave_tasks_behind(tasks: Collection[asyncio.Task[Any]], timeout: float) -> None:
    """For a loop that is about to close."""
    _log_left_behind("task", list(tasks), lambda task: repr(task.get_name()), timeout)
    for task in tasks:
        leak(task)
        leak(task.get_coro())


def _name_of_job(job: Any) -> str:
    return f"{job.get_name()!r} of {owner_of(job).label}"


def count_by_name(jobs: list[Any], name_of: Callable[[Any], str] = _name_of_job) -> str:
    """The commonest names, each with its count."""
    counts = collections.Counter(map(name_of, jobs))
    shown = [f"{name} ({count})" for name, count in counts.most_common(MOST_SHOWN)]
    return ", ".join(shown) + " and others" * (len(counts) > MOST_SHOWN)


def _log_left_behind(kind: str, stuck: list[Any], name_of: Callable[[Any], str], timeout: float) -> None:
    for each in stuck[:MOST_SHOWN]:
        stack = format_frames(await_chain(each.get_coro()))
        log.error(
            "%s %s did not stop within %g s and is left behind, at:\n%s", kind, name_of(each), timeout, stack
        )
    if rest := stuck[MOST_SHOWN:]:
        log.error("%d more %ss are left behind too: %s", len(rest), kind, count_by_name(rest, name_of))
