"""What a fatal error means for the task that entered the engine, and for the one that leaves it."""

import asyncio

from .._core import keep_cancellation
from .._errors import ClosedError, log


class EnteringTask:
    def __init__(self) -> None:
        self._task = asyncio.current_task()
        self._cancelling_at_entry = 0 if self._task is None else self._task.cancelling()
        self._cancelled = False
        self._body_came_first = False
        self._body_cancelled: BaseException | None = None
        self.in_body = False

    def interrupt(self) -> None:
        """The engine has stopped on an error: end the body of `async with`, if its task is still alive."""
        if self.in_body and self._task is not None:
            self._cancelled = self._task.cancel()

    def leave(self, from_body: BaseException | None, fatal: BaseException | None, stopping: bool) -> None:
        """The body has ended, perhaps with an exception. `fatal` and `stopping` are the engine's just now."""
        self.in_body = False
        if isinstance(from_body, asyncio.CancelledError):
            self._body_cancelled = asyncio.CancelledError(*from_body.args)  # without its frames
        body_failed = not (
            from_body is None
            or from_body is fatal
            or is_clean_exit(from_body)
            or isinstance(from_body, asyncio.CancelledError | GeneratorExit)
            or (stopping and isinstance(from_body, ClosedError))  # a result of the stop, not a cause
        )
        self._body_came_first = body_failed and fatal is None
        if body_failed and fatal is not None:
            log.error("the body of `async with Engine` failed too", exc_info=from_body)

    def outcome(
        self, fatal: BaseException | None, cancelled: asyncio.CancelledError | None
    ) -> BaseException | None:
        """Once the engine has stopped: what leaving should raise in place of the body's exception."""
        leaver = asyncio.current_task()
        if self._cancelled and leaver is not None and leaver is self._task:
            leaver.uncancel()
        base = self._cancelling_at_entry if leaver is self._task else 0
        self._task = None
        if fatal is None and not self._body_came_first:
            return cancelled
        if leaver is not None and (cancelled is not None or not self._body_came_first):
            keep_cancellation(leaver, base, cancelled or self._body_cancelled)
        if not self._body_came_first:
            return fatal
        log_lost_exit(fatal)  # any other kind has been logged, and must not hide why the body ended
        return None


def is_clean_exit(error: BaseException | None) -> bool:
    return isinstance(error, SystemExit) and not error.code


def log_lost_exit(error: BaseException | None) -> None:
    if isinstance(error, SystemExit | KeyboardInterrupt):
        log.warning("%r came while the engine was stopping for an earlier reason, which is raised", error)
