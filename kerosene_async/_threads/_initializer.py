"""A pool's initializer, which each worker runs before its first call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextvars import Context
from typing import Any

from .. import _checks
from ._process_main import call_on_copies, show


class Initializer:
    """For any thread. One failure breaks the pool, or each call could start a process only to lose it."""

    def __init__(self, pool: str, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        self._pool = pool
        self._fn = fn
        self._args = args
        self._failure: BaseException | None = None
        self._thread = threading.local()

    def check(self) -> None:
        if (error := self._failure) is not None:
            raise BrokenExecutor(
                f"pool {self._pool!r} runs no calls, because its initializer {_checks.describe(self._fn)} "
                f"failed ({show(error)}): mend that, and make a new pool"
            ) from error

    def run(self, call: Callable[[Callable[..., object], tuple[Any, ...]], object]) -> None:
        """Have `call` run it, in an empty context: the worker's first call must be like any other."""
        self.check()
        try:
            Context().run(call, self._fn, self._args)
        except BaseException as error:
            self._failure = error
        self.check()

    def run_here(self, on_copies: bool) -> None:
        """Run it on this thread, unless it has run there."""
        if not hasattr(self._thread, "has_run"):
            self._thread.has_run = True
            self.run(lambda fn, args: call_on_copies(fn, args, False) if on_copies else fn(*args))
        self.check()
