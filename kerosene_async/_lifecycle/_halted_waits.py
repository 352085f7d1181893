"""Ending the waits that only a running engine could end, so that no grace is spent on them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._errors import ClosedError
from .._frames._waits import Waits
from .._jobs._dispatcher import Dispatcher
from .._jobs._job import Job
from .._jobs._job_set import evict
from .._jobs._latch import Latch
from .._jobs._owner import Role
from .._jobs._promise import is_awaited
from .._threads._waker import LoopWaker

_PROBLEM = (
    "waits for a frame, a close or a stop that cannot come first, because the engine is stopping: "
    "in a clean-up or a stop hook, wait with asyncio.sleep(), and close a scope with aclose()"
)


class HaltedWaits:
    """Once frames have halted, it ends every wait in game time or on one of `latches()`, new ones too.

    A job is cancelled. A hook or a clean-up gets ClosedError, since it must not be cut short in silence.
    """

    def __init__(self, dispatcher: Dispatcher, waits: Waits, latches: Callable[[], list[Latch]]) -> None:
        self._dispatcher = dispatcher
        self._waits = waits
        self._latches = latches
        self._sweep_soon = waits.on_wait = LoopWaker(dispatcher.loop, self.sweep).wake
        self._watched: set[Any] = set()

    def sweep(self) -> None:
        waiters = self._waits.waiters() + [job for latch in self._latches() for job in latch.jobs()]
        ours: list[Any] = [
            job for job in waiters if type(job) is Job and job._owner.dispatcher is self._dispatcher
        ]
        to_cancel, tasks = [], {}
        for job in ours:
            owner = job._owner
            if owner.role is Role.TASK:
                tasks[job] = job._set
            elif owner.role is Role.USER and not (job._evicted or (owner.closed and not owner.is_in_grace)):
                to_cancel.append(job)
            elif owner.role is not Role.ENGINE:
                job._interrupt(ClosedError(f"{job.get_name()!r} {_PROBLEM}"))
        evict(to_cancel)
        for siblings in dict.fromkeys(tasks.values()):
            self._cancel_if_all_wait([task for task in siblings.jobs() if is_awaited(task)], tasks)

    def _cancel_if_all_wait(self, siblings: list[Any], waiting: dict[Any, Any]) -> None:
        """For the awaited tasks of one job. One of them may be saving, beside another that animates."""
        at_work = next((task for task in siblings if task not in waiting), None)
        if at_work is None:
            for task in siblings:
                _cancel_task(task)
        elif at_work not in self._watched:
            self._watched.add(at_work)
            at_work.add_done_callback(lambda _: self._sweep_soon())


def _cancel_task(task: Any) -> None:
    task.add_done_callback(functools.partial(_cancel_if_woken, task._set.leader))
    task.cancel()


def _cancel_if_woken(creator: Any, task: object) -> None:
    """To a TaskGroup or a wait(), a cancelled task is a finished one. Its creator must not go on as if so."""
    if creator is None or creator._fut_waiter is None or not creator._fut_waiter.done():
        return
    if creator._is_task:
        _cancel_task(creator)
    else:
        evict([creator])
