"""How one thread has another make a call: with no answer, or with a future for its outcome."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar

from .. import _checks
from .._core import Failure, FailureLog, Owner, fit_for_await
from .._errors import ClosedError

T = TypeVar("T")


class LoopWaker:
    """One call_soon_threadsafe per item would be slow, and would fill the pipe that also carries signals.

    A sender (1) queues its item, then (2) wakes the loop unless `pending` is set. The loop (a) clears
    `pending`, then (b) reads the queue. If 2 finds it set, then a has yet to happen, so b will see the item.
    """

    __slots__ = ("_callback", "_loop", "pending")

    def __init__(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
        self._loop = loop
        self._callback = callback
        self.pending = False

    def wake(self) -> None:
        if not self.pending:
            self.pending = True
            with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is left to tell
                self._loop.call_soon_threadsafe(self._on_loop, context=Context())

    def _on_loop(self) -> None:
        self.pending = False
        self._callback()


class Reply(Future[T]):
    """Its future, which a job or task can also await. A failure that nobody reads is logged.

    Waiting on the very thread that must make the call would deadlock, so there it calls `serve` first.
    """

    def __init__(self, server: int | None, serve: Callable[[], object]) -> None:
        super().__init__()
        self._server = server
        self._serve = serve
        self._failure: Failure | None = None

    def __await__(self) -> Generator[Any, None, T]:
        return asyncio.wrap_future(self).__await__()

    def result(self, timeout: float | None = None) -> T:
        self.exception(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if threading.get_ident() == self._server and not self.done():
            self._serve()
        error = super().exception(timeout)
        if self._failure is not None:
            self._failure.seen = True
        return error

    def _get_snapshot(self) -> Any:
        # From Python 3.15, asyncio.wrap_future() reads the outcome through this, and not exception().
        if self._failure is not None:
            self._failure.seen = True
        return super()._get_snapshot()  # type: ignore[misc]


class Request:
    __slots__ = ("args", "context", "fn", "owner", "reply")

    def __init__(
        self, owner: Owner, fn: Callable[..., Any], args: tuple[Any, ...], reply: Reply[Any]
    ) -> None:
        self.fn = fn
        self.owner = owner
        self.context = owner.new_context()
        self.args = args
        self.reply: Any = reply

    def answer(self, where: str, failures: FailureLog) -> None:
        try:
            if self.reply.set_running_or_notify_cancel():
                self.reply.set_result(self.owner.call(self.context, self.fn, *self.args))
        except (SystemExit, KeyboardInterrupt):
            self.reply.set_exception(ClosedError(f"{_checks.describe(self.fn)} asked the program to exit"))
            raise
        except BaseException as raised:
            error = fit_for_await(raised, self.fn)
            self.reply._failure = Failure(
                f"the call {_checks.describe(self.fn)!r} on {where}", error, failures, self.context
            )
            self.reply.set_exception(error)
            del error  # its traceback leads here, which would make a cycle
        finally:
            self.reply = None  # the traceback leads here, and must not keep an unread failure from the log

    def refuse(self, error: ClosedError) -> None:
        if self.reply.set_running_or_notify_cancel():
            self.reply.set_exception(error)
