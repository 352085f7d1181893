"""An exception on its way to whoever waits for it, and the log for when nobody does."""

from __future__ import annotations

import asyncio
import contextlib
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import Context
from typing import TYPE_CHECKING, Any

from .. import _time
from .._asyncio import is_asyncios_wait
from .._errors import log

if TYPE_CHECKING:
    from ._run_loop import Instruments

PATIENCE = 1.0  # seconds that a failure waits for a reader before it is logged


class Failure:
    """Held by all who could still be asked for the exception: the job, its counter, its group.

    Unless someone has read it, it is logged when the last of them lets go, or after a second. That can
    be in anyone's code, so it keeps the context variables of the code that failed, to log in those.
    """

    def __init__(
        self,
        source: str,
        error: BaseException,
        failures: FailureLog | None = None,
        context: Context | None = None,
    ) -> None:
        self.source = source
        self.error = error
        self.seen = False  # someone has read it
        self.logged = False
        self.is_repeat: Callable[[BaseException], bool] | None = None  # set where many may fail alike
        self.is_promised = False  # its group is sure to raise it, however long that takes
        self.counter: weakref.ref[Any] | None = None
        self._readers: list[weakref.ref[Any]] = []  # the callbacks of each gather() or wait() of it
        self._context = None if context is None else context.copy()  # until it has been read or logged
        self._traceback = error.__traceback__
        self._log = failures  # None once it is reported, or if it never will be
        if failures is not None:
            failures.add(self)

    def take(self) -> BaseException:
        """Hand the exception to a waiter, without the frames that earlier waiters added to it."""
        self.seen = True
        self._context = None
        return self.error.with_traceback(self._traceback)

    def expect_readers(self, callbacks: list[Any]) -> None:
        """gather() and wait() read a failure only once all their futures are done, which may take long.

        Each call makes one callback for all its futures, so the call is under way while that callback lives.
        """
        self._readers = [weakref.ref(fn) for fn, _ in callbacks if is_asyncios_wait(fn)]

    def is_awaited(self) -> bool:
        counter = None if self.counter is None else self.counter()
        is_gathered = not self.seen and any(reader() is not None for reader in self._readers)
        return is_gathered or (counter is not None and counter._is_awaited())

    def log_once(self) -> None:
        if not (self.seen or self.logged):
            self.logged = True
            if self.is_repeat is not None and self.is_repeat(self.error.with_traceback(self._traceback)):
                return
            exc_info = (type(self.error), self.error, self._traceback)
            self._run_in_context(
                log.error, "%s failed, and nothing awaited it", self.source, exc_info=exc_info
            )

    def _run_in_context(self, fn: Callable[..., object], *args: object, **options: object) -> None:
        context, self._context = self._context, None
        (context or Context()).run(fn, *args, **options)

    def report(self) -> None:
        """Unless it has been read, log it and tell the instruments. For when no reader can come any more."""
        failures, self._log = self._log, None
        if failures is not None and not self.seen:
            self.log_once()
            failures.instruments.tell("went_unseen", self)

    __del__ = report


class TaskFailure(Failure):
    """That of an adopted task. As asyncio does, it tells the loop's handler if it goes unread."""

    def __init__(self, task: Any, error: BaseException) -> None:
        super().__init__(repr(task), error, None, task.get_context())
        self._details = task.get_loop(), task.get_name(), task.get_coro()

    def __del__(self) -> None:
        if not self.seen:
            loop = self._details[0]
            ended = _EndedTask(*self._details, self.error.with_traceback(self._traceback))
            report = {
                "message": "Task exception was never retrieved",
                "exception": self.error,
                "future": ended,
            }
            self._run_in_context(loop.call_exception_handler, report)


class _EndedTask(asyncio.Future[Any]):
    """Stands for a task that is gone, in what the loop's exception handler is given."""

    def __init__(self, loop: asyncio.AbstractEventLoop, name: str, coro: Any, error: BaseException) -> None:
        super().__init__(loop=loop)
        self._name, self._coro = name, coro
        self.set_exception(error)
        self.exception()  # or it would report itself once more

    def __repr__(self) -> str:
        return f"<Task finished name={self._name!r} exception={self.exception()!r}>"

    def get_name(self) -> str:
        return self._name

    def get_coro(self) -> Any:
        return self._coro


class FailureLog:
    """Logs the unread failures of one scheduler or pool. It holds none of them, so each can go sooner.

    With `on_error`, that is told of a job's failure in place of the log.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, instruments: Instruments) -> None:
        self.instruments = instruments
        self.on_error: Callable[[Any, Any], object] | None = None
        self._awaited: dict[Failure, Any] = {}  # with their jobs, in case the waiter never reads them
        self._loop = loop
        self._pending: weakref.WeakKeyDictionary[Failure, None] = weakref.WeakKeyDictionary()
        self._recent: deque[tuple[float, weakref.ref[Failure]]] = deque()  # each with the time it is due
        self._is_watching = False  # `_log_overdue` is on its way
        self._timer: asyncio.Handle | None = None
        self._repeats: dict[tuple[str, str, str], int] = {}  # since each was last logged

    def add(self, failure: Failure) -> None:
        """Any thread. It appends and then reads the flag; the loop clears the flag and then looks again."""
        self._pending[failure] = None
        self._recent.append((_time.now() + PATIENCE, weakref.ref(failure)))
        if not self._is_watching:
            self._is_watching = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._log_overdue, context=Context())

    def job_failed(self, job: Any, failure: Failure, was_awaited: bool) -> None:
        """For `on_error`, once the job has ended."""
        if failure.is_promised:
            return
        if was_awaited:
            self._awaited[failure] = job
        elif self.tell(job, failure.error):
            failure.seen = True

    def tell(self, job: Any, error: BaseException) -> bool:
        """Call `on_error`, in the job's context variables. Return whether it has taken the error."""
        if self.on_error is None:
            return False
        context = job.get_context().copy()
        try:
            context.run(self.on_error, job, error)
        except Exception:
            context.run(log.exception, "on_error failed, for job %r", job.get_name())
            return False
        return True

    def _tell_if_unread(self, failure: Failure) -> None:
        job = self._awaited.pop(failure, None)
        if job is not None and not failure.seen:
            self.job_failed(job, failure, False)

    def _log_overdue(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        now = _time.now()
        for _ in range(len(self._recent)):
            if not self._recent or self._recent[0][0] > now:
                break
            reference = self._recent.popleft()[1]
            if (failure := reference()) is None or failure.is_promised:
                continue
            if failure.is_awaited():
                self._recent.append((now + PATIENCE, reference))
                continue
            self._tell_if_unread(failure)
            failure.log_once()
            if failure.counter is not None and (counter := failure.counter()) is not None:
                counter._keep_or_forget(failure)
        self._is_watching = False
        if self._recent:
            self._is_watching = True
            delay = max(self._recent[0][0] - now, 0.01)
            self._timer = self._loop.call_later(delay, self._log_overdue, context=Context())

    def is_repeat(self, what: str, error: BaseException) -> bool:
        """Whether `what` has just failed in the same way on the same line. If so, count it. Any thread."""
        places = [
            f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        key = what, type(error).__name__, "".join(places[-1:])
        if key in self._repeats:
            self._repeats[key] = self._repeats.get(key, 0) + 1
            return True
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._watch_repeats, key, context=Context())
            self._repeats[key] = 0
        return False

    def _watch_repeats(self, key: tuple[str, str, str]) -> None:
        self._loop.call_later(PATIENCE, self._log_repeats, key, True, context=Context())

    def _log_repeats(self, key: tuple[str, str, str], may_go_on: bool) -> None:
        if count := self._repeats.pop(key, 0):
            log.error("%s failed %d more times with %s at %s", key[0], count, *key[1:])
            if may_go_on:
                self._repeats[key] = 0
                self._watch_repeats(key)

    def log_call(self, what: str, owner: str, error: BaseException) -> None:
        """For a callback, whose error nobody could be given."""
        if not self.is_repeat(what, error):
            log.error("%s of %s failed", what, owner, exc_info=error)
        self.add_logged(f"{what} of {owner}", error)

    def add_logged(self, source: str, error: BaseException) -> Failure:
        """Keep track of an error that the caller logs in its own words."""
        failure = Failure(source, error, self)
        failure.logged = True
        return failure

    def report_all(self) -> None:
        """Its scheduler or pool has closed."""
        self._recent.clear()
        if self._timer is not None:
            self._timer.cancel()
        for reference in self._pending.keyrefs():
            if failure := reference():
                self._tell_if_unread(failure)
                failure.report()
        for key in list(self._repeats):
            self._log_repeats(key, False)


def group_of(message: str, failures: Iterable[Failure]) -> BaseExceptionGroup[BaseException]:
    return BaseExceptionGroup(message, [failure.take() for failure in failures])
