"""Ending the waits that only a running engine could end, so that no grace is spent on them."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from typing import Any

from .._errors import ClosedError
from ._dispatcher import Dispatcher
from ._job import Job
from ._job_set import evict
from ._owner import Role
from ._promise import is_awaited

_PROBLEM = (
    "waits for a frame, a close or a stop that cannot come first, because the engine is stopping: "
    "in a clean-up or a stop hook, wait with asyncio.sleep(), and close a scope with aclose()"
)


def end_halted_waits(dispatcher: Dispatcher, waiters: list[Any], look_again: Callable[..., object]) -> None:
    """A job is cancelled. A hook or a clean-up gets ClosedError, since it must not be cut short in silence.

    The awaited tasks of one job are cancelled only once all of them wait: one may be saving, beside another
    that animates. `look_again` is called when such a task has ended.
    """
    to_cancel, tasks = [], {}
    for job in waiters:
        if type(job) is not Job or (owner := job._owner).dispatcher is not dispatcher:
            continue
        if owner.role is Role.TASK:
            tasks[job] = job._set
        elif owner.role is Role.USER and not (job._evicted or (owner.closed and not owner.is_in_grace)):
            to_cancel.append(job)
        elif owner.role is not Role.ENGINE:
            job._interrupt(ClosedError(f"{job.get_name()!r} {_PROBLEM}"))
    evict(to_cancel)
    for siblings in dict.fromkeys(tasks.values()):
        awaited = [task for task in siblings.jobs() if is_awaited(task)]
        if at_work := next((task for task in awaited if task not in tasks), None):
            at_work.remove_done_callback(look_again)
            at_work.add_done_callback(look_again)
        else:
            for task in awaited:
                _cancel_task(task)


def _cancel_task(task: Any) -> None:
    """To a TaskGroup or a wait(), a cancelled task is a finished one. Its creator must not go on as if so.

    So the creator is cancelled too, if its wait is ended by the done callbacks between these two.
    """
    creator, wait = task._set.leader, None

    def note_wait(task: object) -> None:
        nonlocal wait
        if creator._fut_waiter is not None and not creator._fut_waiter.done():
            wait = creator._fut_waiter

    def cancel_if_woken(task: object) -> None:
        if wait is not None and wait.done():
            if creator._is_task:
                _cancel_task(creator)
            else:
                evict([creator])

    if creator is not None:
        task.add_done_callback(cancel_if_woken)
        task._callbacks.insert(0, (note_wait, Context()))
    task.cancel()
