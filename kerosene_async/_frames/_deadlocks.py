"""Finds what waits for a later frame while a stalled frame waits for it, and raises an error there.

It follows only certain links, and these are private to asyncio: `_fut_waiter`, `_children`, `_callbacks` and
`_on_completed_fut`. Where one is missing, that kind of wait goes unnoticed. So does a wait on an event,
which does not say who will open it: a guess there would raise in innocent jobs.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._jobs._failure import Failure
from .._jobs._job import Job
from .._jobs._promise import Promise
from ._frame import Ties

DEADLOCK = (
    "so that frame would wait for ever. Spawn the work with ctx.spawn(), and do not await it in a frame."
)


def break_deadlocks(ties: Ties, waiters: Iterable[Any]) -> None:
    """`waiters` are the jobs and tasks that are in a game-time wait."""
    needed = _all_awaited_by(ties.awaited())
    innocent: set[Any] = set()
    for waiter in list(waiters):
        if _holds_up(waiter, needed, innocent):
            _raise_in(waiter)


def _all_awaited_by(jobs: list[Job[Any]]) -> set[Any]:
    found: set[Any] = set()
    unvisited: list[Any] = [*jobs]
    while unvisited:
        future = unvisited.pop()
        # A gather() that has failed is done, and no longer waits for its other children.
        if future is not None and future not in found and not future.done():
            found.add(future)
            unvisited.append(getattr(future, "_fut_waiter", None))
            unvisited.extend(getattr(future, "_children", ()))  # of gather()
    return found


def _holds_up(waiter: Any, needed: set[Any], innocent: set[Any]) -> bool:
    """Follow the joins upwards: a counter or a group knows who waits for it, but not whom it waits for."""
    found: set[Any] = set()
    unvisited = [waiter]
    while unvisited:
        future = unvisited.pop()
        if future in needed:
            return True
        if future is not None and future not in found and future not in innocent:
            found.add(future)
            unvisited.extend(future._joins() if isinstance(future, Job) else _task_group_exits(future))
            if isinstance(future, Promise):
                unvisited.extend(future._parked_jobs())
    innocent |= found
    return False


def _task_group_exits(task: Any) -> Iterable[Any]:
    """What the parent of its TaskGroup is parked on, once the body has ended and cannot cancel it."""
    for callback, _ in getattr(task, "_callbacks", None) or ():
        yield getattr(getattr(callback, "__self__", None), "_on_completed_fut", None)


def _raise_in(waiter: Any) -> None:
    promise = waiter._fut_waiter
    if promise is None or promise.done():
        return  # it is on its way out already
    error = RuntimeError(f"{waiter.get_name()!r} waits for a later frame, but a frame awaits it, {DEADLOCK}")
    if isinstance(waiter, Job):
        waiter._interrupt(error)
    else:
        promise._reject(Failure("", error))  # a task has a promise to itself
