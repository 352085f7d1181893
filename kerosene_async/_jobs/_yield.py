"""The yield that checks elapsed time."""

from __future__ import annotations

from collections.abc import Awaitable, Generator
from typing import Any

from . import _dispatcher, _fast, _stepper
from ._dispatcher import Dispatcher
from ._task_slice import task_gives_way, task_should_yield


def should_yield() -> bool:
    """Whether the calling job has used up its time slice, or a frame is due. Never suspends.

    A plain task's slice begins at its first check since the loop last turned. On a thread without an
    event loop the answer is always False.
    """
    dispatcher = _dispatcher.running()
    if dispatcher is None:
        return task_should_yield()
    if _fast.HAS_CYCLES and dispatcher.turns.timer is None:
        return _is_due(dispatcher)
    return dispatcher.turns.now() >= dispatcher.policy.yield_at


def _is_due(dispatcher: Dispatcher) -> bool:
    """The same answer, without the clock while too few cycles have passed for it to have changed."""
    cycles = _fast.cycles()
    if dispatcher.quiet_from <= cycles < dispatcher.quiet_until:
        return False
    remaining = dispatcher.policy.yield_at - _fast.now()
    dispatcher.quiet_from = cycles
    dispatcher.quiet_until = cycles + remaining * _fast.CYCLES_PER_SECOND
    return remaining <= 0


def maybe_yield() -> Awaitable[None]:
    """Await this in long loops. If `should_yield()`, the job goes to the back of its level.

    Otherwise it is nearly free, does not suspend, and so does not notice a cancellation.
    It works in plain tasks too, where it lets the loop turn.
    """
    return _GIVE_WAY if should_yield() else _CARRY_ON


def to_back_of_level() -> Awaitable[None]:
    """`maybe_yield()`, whatever the time."""
    return _GIVE_WAY


class _CarryOn:
    __slots__ = ()

    def __await__(self) -> Generator[Any, None, None]:
        # A spent tuple iterator ends the await without making a frame or a StopIteration.
        return _SPENT  # type: ignore[return-value]


class _GiveWay:
    __slots__ = ()

    def __await__(self) -> Generator[Any, None, None]:
        return task_gives_way() if _dispatcher.calling_job() is None else iter(_IN_JOB)  # type: ignore[return-value]


_SPENT = iter(())
_IN_JOB = (_stepper.GIVE_WAY,)
_CARRY_ON = _CarryOn()
_GIVE_WAY = _GiveWay()
