"""Grace: the time that jobs get to finish, before a close or a stop cancels them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from .. import _checks, _time
from .._errors import log
from ._deadline import Deadline
from ._dispatcher import Dispatcher
from ._eviction import count_by_name
from ._job import Job
from ._latch import Latch

# Returns once nothing is left that could go on without real time passing, or after that much virtual time.
Settle = Callable[[float], Coroutine[Any, Any, None]]


def check_grace(seconds: object) -> float:
    return _checks.number("grace", seconds, zero=True, infinite=True)


class Grace:
    """An allowance of seconds, which is spent only during `wait`. With `settle`, they are virtual seconds."""

    def __init__(self, dispatcher: Dispatcher, seconds: float, settle: Settle | None = None) -> None:
        self._dispatcher = dispatcher
        self._seconds = self._left = seconds
        self._settle = settle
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
            jobs += [each for each in job._parked_jobs() if each not in self._exempt]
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
        return not (work.done() or work in self._exempt or (type(work) is Job and work._is_service))

    def _look(self, ended: object = None) -> None:
        """Watch only the last of the work, which must end before all has. Then list what was begun since."""
        if self._over is None:
            return
        self._stop_watching()
        while self._unfinished and not self._counts(self._unfinished[-1]):
            self._unfinished.pop()
        self._unfinished = self._unfinished or list(filter(self._counts, self._find_work()))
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
        unfinished = list(filter(self._counts, work))
        self._exempt.update(unfinished)  # they have had their time
        if late := [each for each in unfinished if type(each) is Job and not each._evicted]:
            log.warning(
                "the grace is over, and %d unfinished %s will be cancelled: %s. "
                "Give a longer grace=, or start work that has no end with ctx.service()",
                len(late),
                "job" if len(late) == 1 else "jobs",
                count_by_name(late),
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
