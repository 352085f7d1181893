"""Showing jobs to the tools of Python 3.14 and later: call graphs and `python -m asyncio ps`.

Those read the fields of real tasks, from C or from another process. So a job gets a real task that never
runs, to stand in for it. All of this is for display: a private name that has gone only leaves a gap there.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterable
from types import CoroutineType
from typing import Any

_add_waiter: Any = getattr(asyncio, "future_add_to_awaited_by", None)
_discard_waiter: Any = getattr(asyncio, "future_discard_from_awaited_by", None)
_TASK_GROUP_EXIT = getattr(getattr(asyncio.TaskGroup, "_aexit", None), "__code__", None)

HAS_CALL_GRAPHS = _add_waiter is not None


class _NoLoop:
    """A task on this loop is never stepped, and is not among the `all_tasks()` of any real one."""

    def get_debug(self) -> bool:
        return False

    def call_soon(self, *args: object, **options: object) -> None:
        pass


class StandIn(asyncio.Task[Any]):
    def __init__(self, job: Any) -> None:
        super().__init__(job.get_coro(), loop=_NoLoop(), name=job.get_name())  # type: ignore[arg-type]
        self._log_destroy_pending = False
        self._job = job
        self._awaited: Iterable[Any] = ()

    @property
    def _asyncio_awaited_by(self) -> Any:
        return self._job._asyncio_awaited_by

    def await_only(self, tasks: Iterable[Any] = ()) -> None:
        for task in self._awaited:
            _discard_waiter(task, self)
        self._awaited = tasks
        for task in tasks:
            _add_waiter(task, self)

    def show_waiters(self, tasks: Iterable[Any]) -> None:
        for task in tasks:
            _add_waiter(self, task)


def tasks_awaited_through(future: Any, coro: Any) -> list[Any]:
    """The real tasks that `coro` waits for by awaiting `future`: that itself, a gather's or a TaskGroup's."""
    awaited = getattr(future, "_children", None) or [future]
    if type(future) is asyncio.Future:
        while type(getattr(coro, "cr_await", None)) is CoroutineType:
            coro = coro.cr_await
        if getattr(coro, "cr_code", True) is not _TASK_GROUP_EXIT:
            return []
        awaited = getattr(coro.cr_frame.f_locals.get("self"), "_tasks", ())
    return [each for each in awaited if issubclass(type(each), asyncio.Task)]


def _futures_woken_by(callback: object) -> list[Any]:
    """Whom a done callback may wake: as a method of a task or a TaskGroup, a partial, or a closure."""
    values = [getattr(callback, "__self__", None)]
    if isinstance(callback, functools.partial):
        values += callback.args
    for cell in getattr(callback, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # it is empty
            values.append(cell.cell_contents)
    for group in [value for value in values if type(value).__name__ == "TaskGroup"]:  # asyncio's or anyio's
        values += [getattr(group, name, None) for name in ("_parent_task", "_on_completed_fut")]
    return [value for value in values if asyncio.isfuture(value)]


def waiters_of(future: Any, jobs_parked_on: Callable[[Any], list[Any]]) -> list[Any]:
    """The tasks and jobs that its end may wake, directly or through gather(), wait() or a TaskGroup."""
    found = {future: None}
    unvisited = [future]
    while unvisited:
        each = unvisited.pop()
        woken = jobs_parked_on(each)
        for callback, _ in getattr(each, "_callbacks", None) or ():
            woken += _futures_woken_by(callback)
        for other in woken:
            if other not in found:
                found[other] = None
                if not isinstance(other, asyncio.Task):
                    unvisited.append(other)
    return [each for each in found if each is not future and isinstance(each, asyncio.Task)]
