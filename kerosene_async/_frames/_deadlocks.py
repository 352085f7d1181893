"""Finds what waits for a later frame while a stalled frame waits for it, and raises an error there.

It reads asyncio's private links between tasks: `_fut_waiter`, `_callbacks`, `_children` and `_parent_task`.
Where one is missing, that kind of wait goes unnoticed.
"""

from __future__ import annotations

from typing import Any

from .._jobs._failure import Failure
from .._jobs._job import Job
from .._jobs._promise import Promise
from ._frame import Ties

DEADLOCK = (
    "so that frame would wait for ever. Spawn the work with ctx.spawn(), and do not await it in a frame."
)

SUSPICION = 2.0  # seconds that a frame must stand still before a wait that cannot be followed is blamed


def break_deadlocks(ties: Ties, waiters: dict[Any, int | None], stalled: float) -> None:
    """`waiters` maps each job or task in a game-time wait to the frame whose hook started it."""
    needed = _all_awaited_by(ties.awaited())
    suspect = stalled >= SUSPICION
    suspect_frames = _frames_to_blame(ties, needed) if suspect else ()
    for waiter, born_in in list(waiters.items()):
        if (
            waiter in needed
            or (suspect and _is_in_task_group_of(waiter, needed))
            or (born_in in suspect_frames and _is_in_group_or_counter(waiter))
        ):
            _raise_in(waiter)


def _all_awaited_by(jobs: list[Job[Any]]) -> set[Any]:
    found: set[Any] = set()
    unvisited: list[Any] = [*jobs]
    while unvisited:
        future = unvisited.pop()
        if future is not None and future not in found:
            found.add(future)
            unvisited.append(getattr(future, "_fut_waiter", None))
            unvisited.extend(getattr(future, "_children", ()))  # of gather()
    return found


def _frames_to_blame(ties: Ties, needed: set[Any]) -> tuple[int, ...]:
    # A wait on a group or a counter is a wait on a latch, which does not say who will open it. So it takes
    # all of this: the frame is parked on one, no pool call could be the cause, and it started the waiter.
    if ties.open_index is None or not any(type(future) is Promise for future in needed):
        return ()
    if any(pool._pending for pool in list(ties.awaited()[0]._owner.ready.engine.pools)):  # type: ignore[attr-defined]
        return ()
    return (ties.open_index, ties.open_index - 1) if ties.last_medium.jobs else (ties.open_index,)


def _is_in_group_or_counter(waiter: Any) -> bool:
    return isinstance(waiter, Job) and (waiter._counter is not None or waiter._on_end is not None)


def _is_in_task_group_of(waiter: Any, parents: set[Any]) -> bool:
    groups = [
        getattr(callback, "__self__", None) for callback, _ in getattr(waiter, "_callbacks", None) or ()
    ]
    return any(getattr(group, "_parent_task", None) in parents for group in groups)


def _raise_in(waiter: Any) -> None:
    promise = waiter._fut_waiter
    if promise is None or promise.done():
        return  # it is on its way out already
    error = RuntimeError(f"{waiter.get_name()!r} waits for a later frame, but a frame awaits it, {DEADLOCK}")
    if isinstance(waiter, Job):
        waiter._interrupt(error)
    else:
        promise._reject(Failure("", error))  # a task has a promise to itself
