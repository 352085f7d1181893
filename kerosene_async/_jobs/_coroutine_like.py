"""What a class needs in order to pass for a native coroutine, where `async def` would cost too much."""

from __future__ import annotations

from types import CoroutineType
from typing import Any


class CoroutineLike:
    """A subclass adds `__next__`, `close` and `cr_suspended`."""

    __slots__ = ()

    def __await__(self) -> Any:
        return self

    def __iter__(self) -> Any:
        return self

    def send(self, value: None) -> Any:
        return next(self)  # type: ignore[call-overload]

    def throw(self, error: Any, value: Any = None, traceback: Any = None) -> Any:
        self.close()  # type: ignore[attr-defined]
        try:
            raise value if isinstance(value, BaseException) else error
        finally:
            error = value = None

    # For inspect.iscoroutine() and getcoroutinestate(), which anyio asks of the tasks that it runs.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return CoroutineType

    cr_running = False
    cr_await = None

    @property
    def cr_frame(self) -> Any:
        return None

    @property
    def cr_state(self) -> str:
        """From Python 3.15, getcoroutinestate() reads this in place of the others."""
        if self.cr_suspended:  # type: ignore[attr-defined]
            return "CORO_SUSPENDED"
        return "CORO_CLOSED" if self.cr_frame is None else "CORO_CREATED"
