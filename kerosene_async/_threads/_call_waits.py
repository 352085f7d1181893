"""Waiting for pool calls to end, which for a cancelled call is later than its future."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from .. import _checks
from .._errors import log
from .._jobs._deadline import Deadline, Timeouts, reminders
from .._jobs._latch import Latch
from .._jobs._owner import Owner
from ._calls import Call
from ._pool_core import PoolCore


@contextlib.contextmanager
def _watching(cores: Iterable[PoolCore], on_end: Callable[[Call], object]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for core in cores:
            core.watchers.append(on_end)
            stack.callback(core.watchers.remove, on_end)
        yield


async def wait_idle(core: PoolCore, deadline: Deadline | None = None) -> None:
    while core.pending and not (deadline and deadline.passed):
        idle = Latch()
        with _watching([core], lambda call, idle=idle: core.pending or idle.open()):  # type: ignore[misc]
            await (idle.wait() if deadline is None else deadline.wait_for(idle))


async def finish_calls(owner: Owner, own: list[Call], elsewhere: list[Call], timeouts: Timeouts) -> int:
    """For a close: wait for the calls on `owner`'s pools, and for those that it has made `elsewhere`.

    A queue gets the time for what is at work. A running call gets the time for what ignores a stop, counted
    from when the queue last moved. Return how many of `own` were dropped for lack of time.
    """
    left = {call: None for call in own + elsewhere if not call.is_overdue}
    if not left:
        return 0
    dispatcher, queued, dropped = owner.dispatcher, list(left), 0

    def on_end(call: Call) -> None:
        if call in left:
            del left[call]
            one_ended.open()

    with (
        _watching({call.core for call in left}, on_end),
        reminders(dispatcher, f"the pool calls of {owner.label}", timeouts.at_work),
        Deadline(dispatcher, timeouts.at_work) as for_queue,
    ):
        while left:
            while queued and not queued[-1].is_queued():
                queued.pop()
            one_ended = Latch()
            with Deadline(dispatcher, timeouts.ignoring) as for_one:
                await for_one.wait_for(one_ended)
            if for_queue.passed and queued:
                dropped = sum(call.core.drop(call) for call in own)
                for call in [call for call in left if call.is_queued()]:
                    del left[call]  # on a pool that stays open, it still runs before any later call
                queued = []
            if for_one.passed and not queued:
                break
    for call in left:
        call.is_overdue = True
    if late := [call for call in set(elsewhere).difference(own) if call in left]:
        log.error(
            "%s stops without waiting any longer for %s, which is still running after %g s",
            owner.label,
            ", ".join(f"{_checks.describe(call.fn)!r} on pool {call.core.name!r}" for call in late),
            timeouts.ignoring,
        )
    return dropped
