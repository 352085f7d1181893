"""Ending the waits that only a running engine could end, so that no grace is spent on them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._errors import ClosedError
from .._frames._waits import Waits
from .._jobs import _promise
from .._jobs._dispatcher import Dispatcher
from .._jobs._job import Job
from .._jobs._job_set import evict
from .._jobs._latch import Latch
from .._jobs._owner import Role
from .._threads._waker import LoopWaker


def end_halted_waits(dispatcher: Dispatcher, waits: Waits, latches: Callable[[], list[Latch]]) -> None:
    """From now on, end every wait in game time or on one of `latches()`.

    A job is cancelled. A hook, a clean-up and a task that someone awaits get ClosedError: the first two must
    not be cut short in silence, and a cancelled task would pass for a finished one in its TaskGroup.
    """

    def sweep() -> None:
        waiters = waits.waiters() + [job for latch in latches() for job in latch.jobs()]
        ours: list[Any] = [job for job in waiters if type(job) is Job and job._owner.dispatcher is dispatcher]
        to_cancel = []
        for job in ours:
            owner = job._owner
            if owner.role is Role.USER and not (job._evicted or (owner.closed and not owner.is_in_grace)):
                to_cancel.append(job)
            elif _promise.is_awaited(job) if owner.role is Role.TASK else owner.role is not Role.ENGINE:
                job._interrupt(ClosedError(f"{job.get_name()!r} {_PROBLEM}"))
        evict(to_cancel)

    waits.on_wait = LoopWaker(dispatcher.loop, sweep).wake
    sweep()


_PROBLEM = (
    "waits for a frame, a close or a stop that cannot come first, because the engine is stopping: "
    "in a clean-up or a stop hook, wait with asyncio.sleep(), and close a scope with aclose()"
)
