"""Starting jobs: who owns a new job, at what priority, and with which checks."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Coroutine
from contextvars import Context
from types import CoroutineType
from typing import Any, TypeVar

from .. import _checks, _platform
from .._errors import ClosedError, QueueFullError, WrongThreadError
from .._platform._browser import PerThread
from . import _dispatcher, _fast, _limit, _promise, _queue, _relations, _sentry, _share
from ._asyncio_private import running_loop
from ._counter import Counter, check_counter
from ._dispatcher import Dispatcher
from ._job import Job
from ._job_set import JobSet
from ._limit import Limit, Slot
from ._owner import OWNER, Owner, Role
from ._priority import Priority
from ._queue import PRIORITY_OF_LEVEL
from ._resting import current_loop
from ._share import SHARE, Share

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# Bound here so that the compiled module keeps them in C variables.
_OWNER = OWNER
_SHARE = SHARE
_NATIVE = CoroutineType
_USER = Role.USER
_running_loop = running_loop
_modules = sys.modules
_SENTRY = _sentry.INTEGRATION

_NOT_WRAPPED: set[object] = set()
_NOT_FOR_SENTRY: set[object] = set()

_fast.new_job(Job)  # the first call makes the blank that later ones copy, so it must not race


class _Open(PerThread):  # type: ignore[misc]
    def __init__(self) -> None:
        self.dispatchers: list[Dispatcher] = []


open_here = _open_here = _Open()  # the schedulers open on this thread, oldest first


def _forget_schedulers() -> None:
    open_here.dispatchers = []
    _dispatcher.set_running(None)


_platform.in_forked_child(_forget_schedulers)


class Spawner:
    """The `spawn` of Scheduler and of Ctx. Inherited, because a forwarding call costs as much as a job."""

    __slots__ = ("_owner",)

    def __init__(self, owner: Owner | None) -> None:
        self._owner = owner

    def spawn(
        self,
        coro: Coroutine[Any, Any, T],
        *,
        priority: Priority | None = None,
        counter: Counter | None = None,
        limit: Limit | None = None,
        name: str | None = None,
        share: Share | None = None,
    ) -> Job[T]:
        """Queue `coro` as a job, in a copy of the caller's context variables. It never runs inline.

        The priority defaults to the calling job's; in a hook or outside any job, to MEDIUM. The share
        defaults to the caller's. Scheduler's thread only; never suspends. Raises ClosedError once closing
        has begun, and QueueFullError if the line behind `limit` is full.
        """
        owner = self._owner
        if owner is None:
            _checks.discard(coro)
            raise ClosedError("the scheduler is not open yet: spawn inside its `async with` block")
        return _start(owner, owner.account.module is None, coro, priority, counter, limit, name, share)


def spawn(
    coro: Coroutine[Any, Any, T],
    *,
    priority: Priority | None = None,
    counter: Counter | None = None,
    limit: Limit | None = None,
    name: str | None = None,
    share: Share | None = None,
) -> Job[T]:
    """`Scheduler.spawn` on the calling job's scheduler, else on the newest one open on this loop.

    What a module's code spawns belongs to that module. Scheduler's thread only; never suspends.
    """
    return _start(None, True, coro, priority, counter, limit, name, share)


def current_owner() -> Owner | None:
    """Who would own a job spawned here; None if no scheduler is open."""
    dispatcher = _dispatcher.running()
    if dispatcher is None or dispatcher.is_closed:
        return _owner_on_this_loop()
    owner = _fast.read_variable(_OWNER)
    return owner if owner is not None and owner.dispatcher is dispatcher else dispatcher.root  # type: ignore[no-any-return]


def _owner_on_this_loop() -> Owner | None:
    """The calling module, if it is on this loop. Else the newest scheduler, preferring one not closing."""
    loop = _running_loop() or current_loop()  # the first is C, and is usually the answer
    callers = _fast.read_variable(_OWNER)
    best = None
    for dispatcher in _open_here.dispatchers:
        if dispatcher.loop is loop:
            if callers is not None and callers.dispatcher is dispatcher:
                return callers  # type: ignore[no-any-return]
            root = dispatcher.root
            if best is None or best.closed or not root.closed:
                best = root
    return best


def no_scheduler(what: str) -> RuntimeError:
    if current_loop() is None:
        return WrongThreadError(
            f"{what} was called on a thread with no event loop: call it inside a Scheduler or an Engine; "
            "from a worker thread, go through mailbox.call()"
        )
    return ClosedError(f"{what} needs an open scheduler: use `async with Scheduler()` or an Engine")


def current_priority() -> Priority | None:
    """That of the calling job or adopted task, with any that a lock lends it; else None. Any thread."""
    job = users_job()
    return None if job is None else PRIORITY_OF_LEVEL[job._level]


def users_job() -> Any:
    """The job or adopted task at whose priority the caller runs. None in a hook or a plain task."""
    job = _dispatcher.acting_job()
    return job if job is not None and job._owner.is_users else None


def default_level() -> int:
    """For work that the caller waits for: the calling job's level; MEDIUM in a hook or outside any job."""
    running = _dispatcher.running()
    caller = None if running is None else running.current
    if caller is None or not caller._owner.is_users:
        return _queue.MEDIUM
    return _relations.level_as_seen(caller)


def level_for_a_child(running: Dispatcher | None) -> int:
    """Not one that is lent to the caller, since the child may outlive the loan."""
    caller = None if running is None else running.current
    if caller is None or not caller._owner.is_users:
        return _queue.MEDIUM
    return _queue.HIGH if caller._own_level == _queue.TIED else caller._own_level


def start(
    owner: Owner,
    coro: Any,
    priority: object,
    name: object,
    counter: Any = None,
    limit: Any = None,
    share: Any = None,
) -> Job[Any]:
    return _start(owner, False, coro, priority, counter, limit, name, share)


def start_in_frame(jobs: JobSet, owner: Owner, coro: Any, name: str, context: Context) -> None:
    """Add to `jobs` a new one at the FRAME level, in a copy of `context`."""
    if owner.closed:
        _check(owner, coro, None, None)
    job = new_job(owner, coro, context.copy(), _queue.FRAME, name)
    job._wake()
    jobs.add(job)


def set_is_service(job: Any, is_service: bool) -> None:
    """A grace does not wait for a service."""
    job._is_service = is_service


def tie(job: Job[Any]) -> None:
    """Put a job that the frame under way waits for ahead of other HIGH jobs."""
    job._own_level = _queue.TIED
    if job._has_stepped:
        _relations.update(job)
    else:
        _promise.set_job_level(job, _queue.TIED)


def tie_running_job() -> None:
    """`tie`, as the first act of a job, which therefore has nobody to pass it on to."""
    job = _dispatcher.running().current  # type: ignore[union-attr]
    job._level = job._own_level = _queue.TIED


def _start(
    owner: Any,
    or_callers: bool,
    coro: Any,
    priority: object,
    counter: Any,
    limit: Any,
    name: object,
    share: Any,
) -> Job[Any]:
    """No `owner` means the current scheduler. With `or_callers`, the calling module comes first."""
    running = _dispatcher.running()
    if owner is None:
        owner = _owner_outside_jobs(coro) if running is None or running.is_closed else running.root
    dispatcher = owner.dispatcher
    inherited = _fast.read_variable(_OWNER)
    if or_callers and inherited is not None and inherited.dispatcher is dispatcher:
        owner = inherited
    if (
        owner.closed
        or dispatcher.stopping
        or dispatcher.thread != _fast.thread_id()
        or type(coro) is not _NATIVE
        or not (counter is None or isinstance(counter, Counter))
        or limit is not None
    ):
        _check(owner, coro, counter, limit)
    level = level_for_a_child(running) if priority is None else _checked_level(priority, coro)
    context = _fast.copy_context()
    if inherited is not owner and (inherited is not None or owner is not dispatcher.root):
        context.run(_OWNER.set, owner)
    if name is not None:
        name = str(name)
    if owner.role is _USER and (dispatcher.has_extras or share is not None or _SENTRY in _modules):
        if share is None:
            share = _inherited_share(owner, inherited)
        job = _new_job_with_extras(owner, coro, context, level, name, limit, share)
    else:
        slot = None if limit is None else _take_slot(dispatcher, limit, context, coro)
        job = new_job(owner, coro, context, level, name)
        if slot is not None:
            job._slot = slot
    if priority is not None and running is not None:
        _relations.note_chooser(job, running.current)
    if counter is not None:
        job._counter = counter
        job._counter._increase(1, True)
    if job._slot is None:
        dispatcher.turns.make_ready(job)
    else:
        job._slot.limit._admit(job, counter, dispatcher.policy.minimum.share)
    return job


def _inherited_share(owner: Owner, callers_owner: Owner | None) -> Any:
    """A scope's share goes to what is spawned into it from outside. Within it, the caller's comes first."""
    share = _fast.read_variable(_SHARE)
    if owner.share is not None and (share is None or callers_owner is not owner):
        return owner.share
    return share


def _new_job_with_extras(
    owner: Owner, coro: Any, context: Context, level: int, name: Any, limit: Any, share: Any
) -> Job[Any]:
    dispatcher = owner.dispatcher
    given = wrapped = coro
    allotment = None
    try:
        if share is not None:
            _share.check_share(share)
            dispatcher.has_extras = True
            allotment = dispatcher.policy.allotment_of(share)
            if share is not _fast.read_variable(_SHARE):
                context.run(_SHARE.set, share)
        if dispatcher.wrap is not None and getattr(given, "cr_code", None) not in _NOT_WRAPPED:
            coro = wrapped = context.run(_wrapped, dispatcher.wrap, given)
        if _SENTRY in _modules and getattr(given, "cr_code", None) not in _NOT_FOR_SENTRY:
            coro = context.run(_sentry.observed, dispatcher.loop, wrapped)
        slot = None if limit is None else _take_slot(dispatcher, limit, context, coro)
    except BaseException:
        _discard_both(given, wrapped)
        raise
    job = new_job(owner, coro, context, level, name)
    job._slot = slot
    job._share = allotment
    if coro is not given:
        job._name = _checks.describe(given) if name is None else name
        # If the job is cancelled before it starts, the wrapper never gets to await it.
        _relations.of(job).at_end.append(functools.partial(_discard_both, given, wrapped))
    return job


def _discard_both(given: object, wrapped: object) -> None:
    _checks.discard(wrapped)
    _checks.discard(given)


def not_for_sentry(fn: F) -> F:
    """Marks an `async def` of ours whose job stands for the task that awaits it, which Sentry has seen."""
    _NOT_FOR_SENTRY.add(fn.__code__)
    return fn


def not_wrapped(fn: F) -> F:
    """Marks an `async def` of ours that only starts other jobs, which `wrap` and Sentry then get."""
    _NOT_WRAPPED.add(fn.__code__)
    return not_for_sentry(fn)


def _wrapped(wrap: Callable[[Any], Any], coro: Any) -> Any:
    wrapper = wrap(coro)
    if not isinstance(wrapper, Coroutine):
        raise TypeError(
            f"wrap= must return a coroutine, but {_checks.describe(wrap)} returned "
            f"{_checks.describe(wrapper)}: make it an `async def` that awaits its argument"
        )
    return wrapper


def new_job(owner: Owner, coro: Any, context: Context, level: int, name: Any) -> Job[Any]:
    """The caller must queue it: a job that is hidden from the collector has to reach its end."""
    turns = owner.dispatcher.turns
    if not turns.scheduled:  # otherwise the last reading is at most a slice old, and costs nothing
        turns.stamp = turns.now()
    job = _fast.new_job(Job)
    job._init_job(owner, coro, context, level)
    job._name = name
    job._spawned_at = turns.stamp
    owner.dispatcher.spawned += owner.role is _USER
    owner.link(job)
    return job


def _owner_outside_jobs(coro: object) -> Owner:
    owner = current_owner()
    if owner is None:
        _checks.discard(coro)
        raise no_scheduler("spawn()")
    return owner


def _checked_level(priority: object, coro: object) -> int:
    try:
        return _queue.level_of(priority)
    except (TypeError, ValueError):
        _checks.discard(coro)
        raise


def _take_slot(dispatcher: Dispatcher, limit: Limit, context: Context, coro: object) -> Slot | None:
    try:
        return _limit.take_slot(limit, context)
    except (TypeError, WrongThreadError, QueueFullError) as error:
        dispatcher.refused += isinstance(error, QueueFullError)
        _checks.discard(coro)
        raise


def _check(owner: Owner, coro: object, counter: object, limit: Any) -> None:
    try:
        if type(coro) is not _NATIVE:
            _checks.coroutine("spawn()", coro)
        if owner.refuses_jobs():
            raise ClosedError(
                f"cannot spawn {_checks.describe(coro)}: {owner.label} is closed. "
                "Spawn it before closing begins, or await it directly."
            )
        if owner.dispatcher.thread != _fast.thread_id():
            raise WrongThreadError(
                f"cannot spawn {_checks.describe(coro)} from thread {threading.current_thread().name!r}: "
                "go through mailbox.call() or loop.call_soon_threadsafe()"
            )
        if counter is not None:
            check_counter(counter)
        if not (limit is None or isinstance(limit, Limit)):
            raise TypeError(f"limit must be a Limit, not {limit!r}: make one Limit(n) and share it")
    except Exception:
        _checks.discard(coro)
        raise
