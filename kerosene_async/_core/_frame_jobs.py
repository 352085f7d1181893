"""The jobs that a frame waits for: its hooks, and those that are spawned through it."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from contextvars import Context
from typing import Any, TypeVar, final

from .. import _checks
from .._errors import ClosedError
from ..memory import swap_tag
from ._fast import running
from ._job import Job
from ._loans import tie_to_frame
from ._owner import JobSet, Owner
from ._promise import RESOLVED
from ._queue import FRAME, HIGH, MEDIUM, PRIORITY_OF_LEVEL, READY, TIED, Priority
from ._run_loop import Dispatcher
from ._spawn import new_job, start_job

T = TypeVar("T")


def start_in_frame(jobs: JobSet, owner: Owner, coro: Any, name: str, context: Context) -> None:
    """Add to `jobs` a new one at the FRAME level, in a copy of `context`."""
    job = new_job(owner, coro, context.copy(), FRAME)
    job._name = name
    jobs.add(job)
    job._wake()


def tie_running_job() -> None:
    """`tie_to_frame`, as the first act of a job, which therefore has nobody to pass its level on to."""
    job: Job[Any] = running().current
    job._level = job._own_level = TIED


@final
class HookChain(JobSet):
    """Holds the job of the hook, or of the ticker's turn, that is under way.

    The frame's driver starts a hook, and queues behind it. Most hooks end at once. Such a hook starts the
    next and sends the driver to the back again, so that a row of them costs the driver one step in all.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        JobSet.__init__(self)
        self.name: Any = ""  # of the hook that was started last
        self._dispatcher = dispatcher
        self._hooks: Any = None
        self._call: Any = None
        self._driver: Job[Any] | None = None  # set between `start_row` and `end_row`
        self._until = 0.0

    def start_row(self, hooks: Iterator[Any], call: Callable[[Any], Any], until: float) -> bool:
        """For the driver, which must then give way, and call `end_row`. False if no hook was left.

        A hook has an `owner`, a `name` and a `context`, and its job runs `call(hook)`. One that ends at
        `until` or later leaves the next to the driver.
        """
        self._hooks, self._call, self._until = hooks, call, until
        self._driver = self._dispatcher.current
        return self._start_next()

    def end_row(self) -> None:
        """No hook starts another from now on. The last one may still be waiting."""
        self._hooks = self._call = self._driver = None

    def _remove(self, job: Job[Any]) -> None:
        JobSet._remove(self, job)
        driver = self._driver
        # After a fatal error the driver is cancelled, and no further hook may run.
        if job._state != RESOLVED or driver is None or driver._place != READY or driver._cancel_pending:
            return
        if self._dispatcher.turns.now() < self._until and self._start_next():
            self._dispatcher.policy.ready.discard(driver)
            driver._wake()

    def _start_next(self) -> bool:
        for hook in self._hooks:
            owner: Owner = hook.owner
            if not owner.closed:
                self.name = hook.name
                outer = swap_tag(owner.account.tag)  # or the last hook's module would be charged for it
                start_in_frame(self, owner, self._call(hook), self.name, hook.context)
                swap_tag(outer)
                return True
        return False


def _new_frame_set() -> JobSet:
    jobs = JobSet()
    jobs.is_part_of_frame = True
    return jobs


@final
class FrameJobs:
    """The jobs that are tied to frames. Their failures are left to the log."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.root: Owner = dispatcher.root
        self.open_index: int | None = None  # the frame under way
        self.hook = HookChain(dispatcher)
        self.high: JobSet = _new_frame_set()
        self.medium: JobSet = _new_frame_set()
        self.last_medium: JobSet = _new_frame_set()  # the previous frame's, which this one waits for

    def open(self, index: int) -> None:
        self.open_index = index
        self.last_medium, self.medium = self.medium, _new_frame_set()

    def awaited(self) -> list[Job[Any]]:
        """What the frame under way cannot end without."""
        return [*self.hook.jobs(), *self.high.jobs(), *self.last_medium.jobs()]

    def __contains__(self, job: Job[Any]) -> bool:
        return job in self.high or job in self.medium or job in self.last_medium


class FrameSpawner:
    """The `spawn` of Frame. Inherited, because a forwarding call would add a quarter to its cost."""

    __slots__ = ()

    def spawn(
        self, coro: Coroutine[Any, Any, T], *, priority: Priority | None = None, name: str | None = None
    ) -> Job[T]:
        """Spawn a job tied to this frame: a HIGH one ends within it, a MEDIUM one within the next.

        The default is HIGH. No frame waits for a LOW one. Main thread only; never suspends. Raises
        ClosedError once the frame has ended.
        """
        frame: Any = self  # a Frame, which has the fields
        jobs: FrameJobs = frame._jobs
        if jobs.open_index != frame.index:
            _checks.discard(coro)
            raise ClosedError(
                f"frame {frame.index} has ended: use the frame given to the hook, or ctx.spawn()"
            )
        priority = PRIORITY_OF_LEVEL[HIGH] if priority is None else priority
        job = start_job(jobs.root, True, coro, priority, None, None, name, None, None)
        if job._level == HIGH:
            tie_to_frame(job)
            jobs.high.add(job)
        elif job._level == MEDIUM:
            jobs.medium.add(job)
        return job
