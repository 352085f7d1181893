"""Leaving behind the jobs that outlast their stop timeout."""

from __future__ import annotations

from .._errors import log
from . import _stacks
from ._deadline import Deadline
from ._dispatcher import Dispatcher
from ._job_set import JobSet


class Eviction:
    """Gives `jobs` `timeout` seconds to end. One that is still there then counts as cancelled."""

    def __init__(self, dispatcher: Dispatcher, jobs: JobSet, timeout: float) -> None:
        self._dispatcher = dispatcher
        self._jobs = jobs
        self._deadline = Deadline(dispatcher.loop, timeout, self._leave_behind)

    def finish(self) -> None:
        """The jobs have done what they were given the time for."""
        self._deadline.cancel()

    def _leave_behind(self) -> None:
        for job in self._jobs.jobs():
            name = f"{job.get_name()!r} of {job._owner.label}"
            stack = _stacks.format_frames(job.get_stack())
            log.error(
                "job %s did not stop within %g s and is left behind, at:\n%s",
                name,
                self._deadline.seconds,
                stack,
            )
            self._dispatcher.instruments.tell("left_behind", "job", name)
            job._abandon()
