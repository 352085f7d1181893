"""What a fatal error means for the task that entered the engine, and for the one that leaves it."""

import asyncio

from .._errors import ClosedError, log
from .._jobs._cancellation import keep_cancellation


class Host:
    def __init__(self) -> None:
        self._task = asyncio.current_task()
        self._cancelling_at_entry = 0 if self._task is None else self._task.cancelling()
        self._cancelled = False
        self.in_body = False

    def interrupt(self) -> None:
        """The engine has stopped on an error: end the body of `async with`, if its task is still alive."""
        if self.in_body and self._task is not None:
            self._cancelled = self._task.cancel()

    def outcome(
        self,
        fatal: BaseException | None,
        fatal_came_first: bool,
        from_body: BaseException | None,
        cancelled: asyncio.CancelledError | None,
    ) -> BaseException | None:
        """What leaving should raise in place of `from_body`, if anything."""
        leaver = asyncio.current_task()
        if self._cancelled and leaver is not None and leaver is self._task:
            leaver.uncancel()
        base = self._cancelling_at_entry if leaver is self._task else 0
        self._task = None
        body_failed = from_body is not None and not isinstance(
            from_body, asyncio.CancelledError | ClosedError
        )
        if body_failed and from_body is not fatal and fatal_came_first:
            log.error("the body of `async with Engine` failed too", exc_info=from_body)
        if fatal is None and not body_failed:
            return cancelled
        if leaver is not None and (cancelled is not None or fatal is not None):
            keep_cancellation(leaver, base)
        # A fatal error that only came from stopping has been logged, and must not hide why the body ended.
        return None if body_failed and not fatal_came_first else fatal
