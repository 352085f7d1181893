"""main_thread_only."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from .. import _checks, _platform
from .._errors import WrongThreadError

P = ParamSpec("P")
T = TypeVar("T")

engine_threads: list[int] = []  # one entry for each open engine
_platform.in_forked_child(engine_threads.clear)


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
