"""Drains: how a service has a grace wait for its backlog."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from .._errors import log
from .._jobs import _spawn
from .._jobs._grace import Grace
from .._jobs._job import Job
from .._jobs._owner import Owner
from ._recurring import call_async


class Drain:
    """That of one service. It is among `drains` until the service ends."""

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
        """As an ordinary job, which a grace therefore waits for."""
        if not (self._service.done() or self._owner.refuses_jobs() or self._is_under_way()):
            name, priority = f"drain {self._service.get_name()}", self._service.priority
            self._job = self._context.run(_spawn.start, self._owner, call_async(self._fn), priority, name)

    async def finish(self, grace: Grace) -> None:
        """Once the other work has ended."""
        earlier = self._job
        self.start()
        if (job := self._job) is not None and job is not earlier:
            await grace.wait(lambda: [job])
            self._has_ended_last = job.done() and not job.cancelled()

    def _is_under_way(self) -> bool:
        return self._job is not None and not self._job.done()

    def give_up(self) -> None:
        """The service is about to be cancelled. A grace has already named a drain that outlasted it."""
        if not (self._has_ended_last or self._is_under_way() or self._service.done()):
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
        self._drains.pop(self, None)
        if self._job is not None and not self._job.cancelling():
            self._job.cancel()
