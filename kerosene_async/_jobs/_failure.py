"""An exception on its way to whoever waits for it, and the log for when nobody does."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable

from .._errors import log


class Failure:
    """Held by all who could still be asked for the exception: the job, its counter, its group.

    When the last of them lets go and nobody has asked, nobody ever will, so it is logged then.
    """

    __slots__ = ("__weakref__", "_book", "_traceback", "error", "seen", "source")

    def __init__(self, source: str, error: BaseException, book: FailureBook | None = None) -> None:
        self.source = source
        self.error = error
        self.seen = book is None
        self._traceback = error.__traceback__
        self._book = book
        if book is not None:
            book.pending[self] = None

    def take(self) -> BaseException:
        """Hand the exception to a waiter, without the frames that earlier waiters added to it."""
        self.seen = True
        return self.error.with_traceback(self._traceback)

    def report(self) -> None:
        if self.seen or self._book is None:
            return
        log.error("%s failed, and nothing awaited it", self.source, exc_info=self.take())
        if self._book.on_unseen is not None:
            self._book.on_unseen(self.source, self.error)

    __del__ = report


class FailureBook:
    """The failures of one scheduler or pool that are still referenced, to be reported when it closes."""

    def __init__(self) -> None:
        self.pending: weakref.WeakKeyDictionary[Failure, None] = weakref.WeakKeyDictionary()
        self.on_unseen: Callable[[str, BaseException], object] | None = None

    def report_all(self) -> None:
        for failure in list(self.pending):
            failure.report()


def group_of(message: str, failures: Iterable[Failure]) -> BaseExceptionGroup[BaseException]:
    return BaseExceptionGroup(message, [failure.take() for failure in failures])
