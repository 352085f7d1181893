"""What running code can find out about itself: its job, its level, its owner and its scheduler."""

from __future__ import annotations

from asyncio import current_task
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from .._asyncio import EAGER_TASKS, current_loop, running_loop
from .._errors import REACH_THE_LOOP, ClosedError, WrongThreadError
from .._platform import in_forked_child
from ._fast import read_variable, running, set_running, thread_id
from ._queue import HIGH, MEDIUM, PRIORITY_OF_LEVEL, TIED, Priority, Share

if TYPE_CHECKING:
    from ._job import Job
    from ._owner import Owner
    from ._run_loop import Dispatcher

# These are context variables, so that they reach a job's descendants through plain tasks too.
OWNER: ContextVar[Any] = ContextVar("kerosene_async.owner", default=None)  # whose code is running
SHARE: ContextVar[Any] = ContextVar("kerosene_async.share", default=None)
# The slots that the running code is under, one for each Limit, as nested pairs: (slot, (slot, ... None)).
SLOTS: ContextVar[Any] = ContextVar("kerosene_async.slots", default=None)
# The request of a server from which the running code descends.
REQUEST: ContextVar[Any] = ContextVar("kerosene_async.request", default=None)
# True in a module's stop hook, and in all that it starts.
STARTED_BY_STOP = ContextVar("kerosene_async.started_by_stop", default=False)

# The open schedulers of each loop, oldest first. Only a loop's own thread changes its list.
open_dispatchers: dict[Any, list[Dispatcher]] = {}
# Holds the one of those lists that was looked up last. On Python 3.11, to ask for the running loop takes a
# system call, which costs as much as a job.
_last_found: list[list[Dispatcher]] = [[]]


def forget_schedulers() -> None:
    open_dispatchers.clear()
    _last_found[0] = []
    set_running(None)


in_forked_child(forget_schedulers)


def running_dispatcher() -> Dispatcher | None:
    """The dispatcher whose job this thread is stepping."""
    return running()  # type: ignore[no-any-return]


def calling_job() -> Job[Any] | None:
    """The job that an `await` here would suspend, or None in a plain task."""
    dispatcher: Dispatcher | None = running()
    if dispatcher is None:
        return None
    tasks_may_run_inside = EAGER_TASKS or dispatcher.turns.is_reentrant or dispatcher.carried is not None
    if tasks_may_run_inside and current_task(dispatcher.loop) is not dispatcher.current:
        return None
    return dispatcher.current


def acting_job() -> Job[Any] | None:
    """The job at whose priority the caller runs: `calling_job()`, or the carrier of the calling task."""
    job = calling_job()
    if job is not None:
        return job
    dispatcher: Dispatcher | None = running()
    if dispatcher is None or dispatcher.carried is None:
        return None
    return dispatcher.current if dispatcher.carried is current_task(dispatcher.loop) else None


def users_job() -> Job[Any] | None:
    """`acting_job()`, but None in a hook."""
    job = acting_job()
    return job if job is not None and job._owner.is_users else None


def current_priority() -> Priority | None:
    """That of the calling job or adopted task, with any loan, or of a `def` handler's request; else None."""
    job = users_job()
    if job is not None:
        return PRIORITY_OF_LEVEL[job._level]
    return read_variable(REQUEST).priority if is_threaded_handler() else None


def is_threaded_handler() -> bool:
    return running() is None and read_variable(REQUEST) is not None and current_loop() is None


def current_share() -> Share | None:
    """The share of the calling job, or of the job from which the calling code descends. Any thread."""
    return SHARE.get()  # type: ignore[no-any-return]


def default_level() -> int:
    """For work that the caller waits for: the calling job's level; MEDIUM in a hook or outside any job."""
    dispatcher: Dispatcher | None = running()
    caller = None if dispatcher is None else dispatcher.current
    return MEDIUM if caller is None or not caller._owner.is_users else max(caller._level, HIGH)


def level_for_a_child(caller: Job[Any] | None) -> int:
    """The caller's own level, without any loan: a child can outlive the loan."""
    if caller is None or not caller._owner.is_users:
        return MEDIUM
    return HIGH if caller._own_level == TIED else caller._own_level


def current_owner() -> Owner | None:
    """Who would own a job spawned here; None if no scheduler is open.

    That is the calling module, if it is on this loop. Otherwise it is the calling job's scheduler, or else
    the newest one, preferring one that is not closing.
    """
    callers: Owner | None = read_variable(OWNER)
    dispatcher: Dispatcher | None = running()
    if dispatcher is not None and not dispatcher.is_closed:
        return callers if callers is not None and callers.dispatcher is dispatcher else dispatcher.root
    best: Owner | None = None
    for each in _open_on_this_loop():
        if callers is not None and callers.dispatcher is each:
            return callers
        if best is None or best.closed or not each.root.closed:
            best = each.root
    return best


def _open_on_this_loop() -> list[Dispatcher]:
    found: list[Dispatcher] = _last_found[0]
    for each in found if len(open_dispatchers) == 1 else ():  # of two loops, one may run inside the other
        if each.thread == thread_id() and each.loop.is_running():
            return found
    found = _last_found[0] = open_dispatchers.get(running_loop() or current_loop(), [])
    return found


def no_scheduler(what: str) -> RuntimeError:
    if current_loop() is None:
        return WrongThreadError(
            f"{what} was called on a thread with no event loop: call it inside a Scheduler or an Engine. "
            f"From another thread, {REACH_THE_LOOP}"
        )
    return ClosedError(
        f"{what} needs an open scheduler: use `async with Scheduler()`, an Engine or asgi.PriorityMiddleware"
    )
