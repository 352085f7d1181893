"""Handing a call to the thread that must make it: the guard, the wake-up, the request and its reply."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Generator
from contextvars import Context
from typing import Any, ParamSpec, TypeVar

from .. import _checks
from .._asyncio import ObservedFuture
from .._core import Failure, FailureLog, Owner, fit_for_await
from .._errors import ClosedError, WrongThreadError
from .._gate import engine_threads

P = ParamSpec("P")
T = TypeVar("T")

MAX_QUEUED = 16_384  # the default bound of all that waits for another thread: mail, and a pool's calls
USUAL_FRAME = 1 / 60  # the seconds for which a frame may keep the main thread from what is handed to it


def main_thread_only(fn: Callable[P, T]) -> Callable[P, T]:
    """Make `fn` raise WrongThreadError anywhere but on an engine's thread.

    While no engine is open, that is the process's main thread.
    """
    _checks.function("@main_thread_only", fn)

    def check() -> None:
        here = threading.get_ident()
        if here not in engine_threads and (engine_threads or here != threading.main_thread().ident):
            name = _checks.describe(fn)
            raise WrongThreadError(
                f"{name} belongs to the main thread, but was called on {threading.current_thread().name!r}: "
                f"use mailbox.call({name}, ...), or post a message"
            )

    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        check()
        return fn(*args, **kwargs)

    async def guarded_async(*args: P.args, **kwargs: P.kwargs) -> Any:
        check()
        return await fn(*args, **kwargs)  # type: ignore[misc]

    return functools.wraps(fn)(guarded_async if inspect.iscoroutinefunction(fn) else guarded)  # type: ignore[return-value]


class LoopWaker:
    """Has a loop call `callback` once for any number of wake-ups, which any thread may send.

    One call_soon_threadsafe per item would be slow, and would fill the pipe that also carries signals.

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


class Reply(ObservedFuture[T]):
    """The future of a Request, which a job or task can also await. A failure that nobody reads is logged.

    `server` is the thread that makes the call. A wait there would deadlock, so it calls `serve` first.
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


class Request:
    """A call that another thread is to `answer` or `refuse`, as code of `owner`."""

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
                result = self.owner.call(self.context, self.fn, *self.args)
                _checks.plain_result(self.fn, result, "give it to spawn(), on the main thread")
                self.reply.set_result(result)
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
