"""Dask's executor, which by default takes equal calls for one, and runs that once."""

from __future__ import annotations

import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any


class _Unmerged(Executor):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, fn: Callable[..., Any], /, *args: Any, **options: Any) -> Future[Any]:
        return self._executor.submit(fn, *args, **options, pure=False)


def running_every_call(executor: Executor | None) -> Executor | None:
    dask = sys.modules.get("distributed.cfexecutor")
    return _Unmerged(executor) if dask and isinstance(executor, dask.ClientExecutor) else executor
