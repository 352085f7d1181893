"""Showing jobs to the tools of Python 3.14 and later: call graphs and `python -m asyncio ps`.

Those read the fields of real tasks, from C or from another process. So a job gets a real task that never
runs, to stand in for it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import Any

from . import _relations
from ._asyncio_private import waiters_of

_add_waiter: Any = getattr(asyncio, "future_add_to_awaited_by", None)
_discard_waiter: Any = getattr(asyncio, "future_discard_from_awaited_by", None)

IS_SUPPORTED = _add_waiter is not None

# The code in which a TaskGroup waits for its tasks. None where there are no call graphs, or it is not found.
TASK_GROUP_EXIT = (
    getattr(getattr(asyncio.TaskGroup, "_aexit", None), "__code__", None) if IS_SUPPORTED else None
)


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
        self._awaited: list[Any] = []

    @property
    def _asyncio_awaited_by(self) -> Any:
        return self._job._asyncio_awaited_by

    def await_only(self, futures: Iterable[Any]) -> None:
        for future in self._awaited:
            _discard_waiter(future, self)
        self._awaited = list(futures)
        for future in self._awaited:
            _add_waiter(future, self)


def show_as_waiter(job: Any, futures: Iterable[Any]) -> None:
    """`job` has begun to wait for `futures`, and for nothing else."""
    if tasks := [each for each in futures if issubclass(type(each), asyncio.Task)]:
        _stand_in_for(job).await_only(tasks)


def show_to_other_processes(job: Any) -> None:
    stand_in = _stand_in_for(job)
    for waiter in waiters_of(job):
        _add_waiter(stand_in, waiter if issubclass(type(waiter), asyncio.Task) else _stand_in_for(waiter))


def tasks_of_group_being_left(job: Any) -> Iterable[Any]:
    return getattr(job.get_stack()[-1].f_locals.get("self"), "_tasks", ())


def _stand_in_for(job: Any) -> StandIn:
    relations = _relations.of(job)
    if relations.stand_in is None:
        stand_in = relations.stand_in = StandIn(job)
        relations.at_end.append(lambda: stand_in.await_only(()))
    return relations.stand_in  # type: ignore[no-any-return]
