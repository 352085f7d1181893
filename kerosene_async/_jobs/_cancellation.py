"""Finishing a clean-up under cancellation, without losing that cancellation."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from ._asyncio_private import running_loop
from ._job import Job


async def wait_through_cancel(
    wait: Callable[[], Awaitable[object]], on_cancel: Callable[[], object]
) -> asyncio.CancelledError | None:
    """Repeat `wait()` until it returns. Return any cancellation that came, for the caller to raise."""
    cancelled = None
    while True:
        try:
            await wait()
        except asyncio.CancelledError as error:
            cancelled = error.with_traceback(None)
            on_cancel()
        else:
            return cancelled


def is_finalising(error: BaseException | None) -> bool:
    """Whether an `__aexit__` may not suspend, because its coroutine is being closed or collected.

    An async generator's `aclose()` raises GeneratorExit too, but may suspend.
    """
    if not isinstance(error, GeneratorExit):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return running_loop() is None or not any(
        frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR for frame in frames
    )


def keep_cancellation(
    task: "asyncio.Task[Any]", cancelling_at_entry: int, cancelled: BaseException | None = None
) -> None:
    """An error is about to be raised in place of a cancellation: have the task's next wait raise that.

    It is renewed a turn later, and only if it still stands. By then an enclosing asyncio.timeout() has
    taken back its own, which before Python 3.13 it could not do once renewed.
    """

    message = cancelled.args[0] if cancelled and cancelled.args else None  # by which anyio knows its own

    def renew() -> None:
        if not task.done() and task.cancelling() > cancelling_at_entry:
            task.uncancel()
            task.cancel(message)

    if task.cancelling() > cancelling_at_entry:
        if isinstance(task, Job):
            renew()  # a job may run on for long before the loop turns, and its uncancel() does take it back
        else:
            task.get_loop().call_soon(renew)
