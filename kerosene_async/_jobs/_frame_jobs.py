"""The jobs that a frame waits for: its hooks, one after another, and those that the hooks spawn."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

from .. import _checks
from .._errors import ClosedError
from ..memory import _tags
from . import _promise, _queue, _spawn
from ._dispatcher import Dispatcher
from ._job import Job
from ._job_set import JobSet
from ._priority import Priority
from ._promise import Promise
from ._scripts import FrameSet

_swap_tag = _tags.swap  # bound here so that the compiled module keeps it in a C variable


class HookChain(JobSet):
    """Holds the job of the hook, or of the ticker's turn, that is under way.

    The frame's driver starts a hook, and queues behind it. Most hooks end at once. Such a hook starts the
    next and sends the driver to the back again, so that a row of them costs the driver one step in all.
    """

    __slots__ = ("_call", "_dispatcher", "_driver", "_hooks", "_until", "name")

    def __init__(self, dispatcher: Dispatcher) -> None:
        JobSet.__init__(self)
        self.name = ""  # of the hook that was started last
        self._dispatcher = dispatcher
        self._hooks: Any = None
        self._call: Any = None
        self._driver: Any = None  # set between `start_row` and `end_row`
        self._until = 0.0

    def start_row(
        self, hooks: Iterator[Any], call: Callable[[Any], Coroutine[Any, Any, None]], until: float
    ) -> bool:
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

    def remove(self, job: Promise[Any]) -> None:
        """A job has ended. If it was a hook in a row, start the next ahead of the driver."""
        JobSet.remove(self, job)
        if job._state == _promise.RESOLVED and self._may_go_on() and self._start_next():
            ready = self._dispatcher.policy.ready
            ready.discard(self._driver)
            ready.push(self._driver)

    def _may_go_on(self) -> bool:
        """Not once the driver has been cancelled, as it is after a fatal error."""
        if self._driver is None or self._driver._place != _queue.READY or self._driver._cancel_pending:
            return False
        return self._dispatcher.turns.now() < self._until

    def _start_next(self) -> bool:
        for hook in self._hooks:
            owner = hook.owner
            if not owner.closed:
                self.name = hook.name
                outer = _swap_tag(owner.account.tag)  # or the last hook's module would be charged for it
                job = _spawn.new_job(owner, self._call(hook), hook.context.copy(), _queue.FRAME, self.name)
                _swap_tag(outer)
                self.add(job)
                job._wake()
                return True
        return False


T = TypeVar("T")

_HIGH = Priority.HIGH  # bound here so that the compiled module keeps it in a C variable


class FrameJobs:
    """The jobs that are tied to frames. Their failures are left to the log."""

    __slots__ = ("high", "hook", "last_medium", "medium", "open_index", "root")

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.root = dispatcher.root
        self.open_index: int | None = None  # the frame under way
        self.hook = HookChain(dispatcher)
        self.high = FrameSet()
        self.medium = FrameSet()
        self.last_medium = FrameSet()  # the previous frame's, which this one waits for

    def open(self, index: int) -> None:
        self.open_index = index
        self.last_medium, self.medium = self.medium, FrameSet()

    def start(self, coro: Any, priority: object, name: object) -> Job[Any]:
        job = _spawn._start(self.root, True, coro, priority, None, None, name, None)
        if job._level == _queue.HIGH:
            _spawn.tie(job)
            self.high.add(job)
        elif job._level == _queue.MEDIUM:
            self.medium.add(job)
        return job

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
        return jobs.start(coro, _HIGH if priority is None else priority, name)
