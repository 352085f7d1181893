"""An exception on its way to whoever waits for it, and the log for when nobody does."""

from __future__ import annotations

import weakref
from collections.abc import Iterable

from .._errors import log
from ._instruments import Instruments


class Failure:
    """Held by all who could still be asked for the exception: the job, its counter, its group.

    When the last of them lets go and nobody has asked, nobody ever will, so it is logged then.
    """

    __slots__ = ("__weakref__", "_log", "_traceback", "error", "logged", "seen", "source")

    def __init__(self, source: str, error: BaseException, failures: FailureLog | None = None) -> None:
        self.source = source
        self.error = error
        self.seen = False  # someone has read it
        self.logged = False
        self._traceback = error.__traceback__
        self._log = failures  # None once it is reported, or if it never will be
        if failures is not None:
            failures.add(self)

    def take(self) -> BaseException:
        """Hand the exception to a waiter, without the frames that earlier waiters added to it."""
        self.seen = True
        return self.error.with_traceback(self._traceback)

    def log_once(self) -> None:
        if not (self.seen or self.logged):
            self.logged = True
            exc_info = (type(self.error), self.error, self._traceback)
            log.error("%s failed, and nothing awaited it", self.source, exc_info=exc_info)

    def report(self) -> None:
        """The last chance to read it has passed."""
        failures, self._log = self._log, None
        if failures is not None and not self.seen:
            self.log_once()
            failures.instruments.tell("went_unseen", self)

    __del__ = report


class FailureLog:
    """The failures of one scheduler or pool that are still referenced, to be reported when it closes."""

    def __init__(self, instruments: Instruments) -> None:
        self.instruments = instruments
        self._pending: weakref.WeakKeyDictionary[Failure, None] = weakref.WeakKeyDictionary()

    def add(self, failure: Failure) -> None:
        """Any thread."""
        self._pending[failure] = None

    def add_logged(self, source: str, error: BaseException) -> Failure:
        """Keep track of an error that the caller logs in its own words."""
        failure = Failure(source, error, self)
        failure.logged = True
        return failure

    def report_all(self) -> None:
        for reference in self._pending.keyrefs():
            if failure := reference():
                failure.report()


def group_of(message: str, failures: Iterable[Failure]) -> BaseExceptionGroup[BaseException]:
    return BaseExceptionGroup(message, [failure.take() for failure in failures])
