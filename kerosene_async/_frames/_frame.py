"""Frame, and the jobs that a frame waits for."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any, TypeVar

from .. import _checks
from .._errors import ClosedError
from .._jobs import _spawn
from .._jobs._dispatcher import Dispatcher
from .._jobs._job import Job
from .._jobs._latch import Latch
from .._jobs._priority import Priority

T = TypeVar("T")


class Batch:
    """Jobs that are waited for together. Unlike a counter it leaves their failures to the log."""

    def __init__(self) -> None:
        self.jobs: dict[Job[Any], None] = {}
        self._emptied: Latch | None = None

    def add(self, job: Job[Any]) -> None:
        self.jobs[job] = None
        job._on_end = self._remove

    def _remove(self, job: Job[Any]) -> None:
        del self.jobs[job]
        if self._emptied is not None and not self.jobs:
            self._emptied.open()

    async def wait(self) -> None:
        while self.jobs:
            self._emptied = Latch()
            await self._emptied.wait()


class Ties:
    """The jobs that are tied to frames."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.spawner = _spawn.Spawner(dispatcher.root)
        self.open_index: int | None = None  # the frame under way
        self.hook = Batch()
        self.high = Batch()
        self.medium = Batch()
        self.last_medium = Batch()  # the previous frame's, which this one waits for

    def open(self, index: int) -> None:
        self.open_index = index
        self.last_medium, self.medium = self.medium, Batch()

    def awaited(self) -> list[Job[Any]]:
        """What the frame under way cannot end without."""
        return [*self.hook.jobs, *self.high.jobs, *self.last_medium.jobs]

    def __contains__(self, job: Job[Any]) -> bool:
        return job in self.high.jobs or job in self.medium.jobs or job in self.last_medium.jobs


class Frame:
    """What a frame hook is given. Any thread may read its fields."""

    __slots__ = ("_ties", "alpha", "dt", "index", "real_dt")

    def __init__(self, ties: Ties, index: int, dt: float, real_dt: float, alpha: float) -> None:
        self._ties = ties
        self.index = index
        """Counts frames from 0, paused ones included."""
        self.dt = dt
        """Game seconds elapsed: scaled, at most 0.25, 0 if paused; `fixed_update` gets one step."""
        self.real_dt = real_dt
        """Real seconds since the last frame."""
        self.alpha = alpha
        """How far game time is past the last fixed step, from 0 to 1, for interpolation."""

    def __repr__(self) -> str:
        return f"<Frame {self.index} dt={self.dt:.4f}>"

    def spawn(
        self, coro: Coroutine[Any, Any, T], *, priority: Priority = Priority.HIGH, name: str | None = None
    ) -> Job[T]:
        """Spawn a job tied to this frame: a HIGH one ends within it, a MEDIUM one within the next.

        No frame waits for a LOW one. Main thread only; never suspends. Raises ClosedError once the frame
        has ended.
        """
        ties = self._ties
        if ties.open_index != self.index:
            _checks.discard(coro)
            raise ClosedError(
                f"frame {self.index} has ended: use the frame given to the hook, or ctx.spawn()"
            )
        job = ties.spawner.spawn(coro, priority=Priority.HIGH if priority is None else priority, name=name)
        if job.priority is not Priority.LOW:
            (ties.high if job.priority is Priority.HIGH else ties.medium).add(job)
        return job
