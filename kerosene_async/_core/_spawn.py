"""Starting jobs and adopted tasks: who owns a new one, at what priority, and with which checks."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future as ThreadsFuture
from contextvars import Context
from sys import modules as imported_modules
from types import CoroutineType
from typing import Any, TypeVar, final
from weakref import ref

from .. import _checks
from .._asyncio import HAS_CALL_GRAPHS, SENTRY, Carrier, TaskFactory, sentrys_coroutine, waiters_of
from .._errors import REACH_THE_LOOP, ClosedError, QueueFullError, WrongThreadError
from .._platform import IN_BROWSER, can_block
from ._counter import Counter, check_counter
from ._current import (
    OWNER,
    REQUEST,
    SHARE,
    SLOTS,
    acting_job,
    current_owner,
    is_threaded_handler,
    level_for_a_child,
    no_scheduler,
)
from ._fast import (
    COMPILED,
    allocate_job,
    call_in,
    copy_context,
    hide_from_collector,
    read_variable,
    running,
    show_to_collector,
    thread_id,
    weak_reference,
)
from ._job import Job, discard_all, jobs_parked_on
from ._limit import Limit, Slot, take_slot
from ._loans import extras_of, note_chooser
from ._owner import Account, JobSet, Owner, Role
from ._queue import SPARE_GAPS, Priority, Share, ShareLanes, check_share, level_of
from ._requests import ServerRequest
from ._run_loop import Dispatcher, adopts

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_set_owner = OWNER.set
_set_request = REQUEST.set

_NOT_WRAPPED: set[object] = set()

allocate_job(Job)  # the first call makes the blank that later ones copy, so it must not race


class Spawner:
    """The `spawn` of Scheduler and of Ctx. Inherited, because a forwarding call costs as much as a job."""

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
        defaults to the caller's. Scheduler's thread, or that of a request's handler; never suspends. Raises
        ClosedError once closing has begun, and QueueFullError if the line behind `limit` is full.
        """
        owner = self._owner
        if owner is None:
            _checks.discard(coro)
            raise ClosedError("the scheduler is not open yet: spawn inside its `async with` block")
        if is_threaded_handler():
            return _spawn_on_loop(self.spawn, coro, priority, counter, limit, name, share)
        or_callers = owner.account.module is None
        return start_job(owner, or_callers, coro, priority, counter, limit, name, share, None)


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

    What a module's code spawns belongs to that module. Scheduler's thread, or that of a request's handler;
    never suspends.
    """
    if is_threaded_handler():
        return _spawn_on_loop(spawn, coro, priority, counter, limit, name, share)
    return start_job(None, True, coro, priority, counter, limit, name, share, None)


def _spawn_on_loop(
    fn: Any, coro: Any, priority: Any, counter: Any, limit: Any, name: Any, share: Any
) -> Job[Any]:
    """For a handler on another thread: block until the loop has called `fn`."""
    request: ServerRequest = read_variable(REQUEST)
    outcome: ThreadsFuture[Job[Any]] = ThreadsFuture()
    priority = request.priority if priority is None else priority

    def call() -> None:
        try:
            outcome.set_result(
                fn(coro, priority=priority, counter=counter, limit=limit, name=name, share=share)
            )
        except BaseException as error:
            outcome.set_exception(error)

    request.admission.dispatcher.loop.call_soon_threadsafe(call)
    return outcome.result()


def start_request(
    request: ServerRequest, work: Any, name: str, share: Any, limit: Any, max_wait: float
) -> Job[Any]:
    """Make the job of a request. It adopts its tasks, even if the scheduler's other jobs do not."""
    dispatcher = request.admission.dispatcher
    coro: Any = work if type(work) is CoroutineType else _awaiting(work)
    request.max_wait = max_wait
    dispatcher.turns.has_arrivals = True
    if dispatcher.wrap is not None:
        coro.__qualname__ = name
    job = start_job(dispatcher.root, True, coro, request.priority, None, limit, name, share, request)
    if dispatcher.adoption is None:
        Adoption(dispatcher)
    job._adopts = not dispatcher.adopts_tasks
    request.job = job
    request.admission.jobs.add(job)
    return job


async def _awaiting(work: Any) -> None:
    await work


def spawn_in(owner: Owner, coro: Coroutine[Any, Any, T], priority: Priority | None, name: str) -> Job[T]:
    """For the package's own jobs, which belong to `owner` whoever is calling."""
    return start_job(owner, False, coro, priority, None, None, name, None, None)


def start_job(
    owner: Owner | None,
    or_callers: bool,
    coro: Any,
    priority: Any,
    counter: Any,
    limit: Any,
    name: Any,
    share: Any,
    request: ServerRequest | None,
) -> Job[Any]:
    """No `owner` means the current scheduler. With `or_callers`, the calling module comes first."""
    stepping: Dispatcher | None = running()
    inherited: Owner | None = read_variable(OWNER)
    if owner is None:
        owner = current_owner() if stepping is None or stepping.is_closed else stepping.root
        if owner is None:
            _checks.discard(coro)
            raise no_scheduler("spawn()")
    dispatcher = owner.dispatcher
    if or_callers and inherited is not None and inherited.dispatcher is dispatcher:
        owner = inherited
    if (
        owner.closed
        or dispatcher.stopping
        or (stepping is not dispatcher and dispatcher.thread != thread_id())
        or type(coro) is not CoroutineType
        or not (counter is None or type(counter) is Counter)
        or not (limit is None or type(limit) is Limit)
        or not (priority is None or type(priority) is Priority)
    ):
        _check_spawn(owner, coro, priority, counter, limit)
    caller = None if stepping is None else stepping.current
    level = level_for_a_child(caller) if priority is None else level_of(priority)
    context = copy_context()
    if inherited is not owner and (inherited is not None or owner is not dispatcher.root):
        call_in(context, _set_owner, owner)
    if request is not None:
        call_in(context, _set_request, request)
    if name is not None:
        name = str(name)
    if len(imported_modules) != dispatcher.modules_seen:  # to look for it costs a twentieth of a job
        dispatcher.modules_seen = len(imported_modules)
        dispatcher.has_extras |= SENTRY in imported_modules
    if limit is not None or share is not None or dispatcher.has_extras:
        share = _share_for(owner, inherited, share)
        job = _new_job_with_extras(owner, coro, context, level, limit, share, request)
    else:
        job = new_job(owner, coro, context, level)
    if name is not None:
        job._name = name
    if priority is not None and caller is not None:
        note_chooser(job, caller)
    if counter is not None:
        job._counter = counter
        job._counter._increase(1, False)
    if job._slot is not None:
        job._slot.limit._admit(job, job._slot)
    elif request is not None:
        request.admission.enter(request, job)
    else:
        job._wake()
    return job


def new_job(owner: Owner, coro: Any, context: Any, level: int) -> Job[Any]:
    """The caller must queue it: a job that is hidden from the collector has to reach its end."""
    turns = owner.dispatcher.turns
    if not turns.scheduled:  # otherwise the last reading is at most a slice old, and costs nothing
        turns.stamp = turns.now()
    members = owner._members
    if len(members) > 4 * owner.count + SPARE_GAPS:
        owner._close_gaps()
    job: Job[Any] = allocate_job(Job)
    job._init_promise(owner.dispatcher.loop)
    if COMPILED:
        hide_from_collector(coro, context)
    else:  # compiled, every field begins as None or zero
        job._fut_waiter = job._counter = job._slot = job._set = job._led = job._throw = None
        job._cancel_pending = job._has_stepped = job._adopts = False
        job._cancels = 0
    job._level = job._own_level = level
    job._owner = owner
    job._coroutine = coro
    job._context = context
    job._spawned_at = turns.stamp
    job._position_in_owner = len(members)
    members.append(job)
    owner.count += 1
    if owner.is_counted:
        owner.dispatcher.spawned += 1
    return job


def _check_spawn(owner: Owner, coro: object, priority: object, counter: object, limit: object) -> None:
    try:
        _checks.coroutine("spawn()", coro)
        if owner.refuses_jobs():
            raise ClosedError(
                f"cannot spawn {_checks.describe(coro)}: {owner.label} is closed. "
                "Spawn it before closing begins, or await it directly."
            )
        if owner.dispatcher.thread != thread_id():
            raise WrongThreadError(
                f"cannot spawn {_checks.describe(coro)} from thread {threading.current_thread().name!r}: "
                f"{REACH_THE_LOOP}"
            )
        if counter is not None:
            check_counter(counter)
        if not (limit is None or isinstance(limit, Limit)):
            raise TypeError(f"limit must be a Limit, not {limit!r}: make one Limit(n) and share it")
        if priority is not None:
            level_of(priority)
    except Exception:
        _checks.discard(coro)
        raise


def _share_for(owner: Owner, callers_owner: Owner | None, given: object) -> Any:
    """A scope's share goes to what is spawned into it from outside. Within it, the caller's comes first."""
    if given is not None or not owner.is_counted:
        return given
    share = read_variable(SHARE)
    return owner.share if owner.share is not None and (share is None or callers_owner is not owner) else share


def _new_job_with_extras(
    owner: Owner, coro: Any, context: Any, level: int, limit: Any, share: Any, request: ServerRequest | None
) -> Job[Any]:
    dispatcher = owner.dispatcher
    given = wrapped = coro
    lanes: ShareLanes | None = None
    try:
        if share is not None:
            check_share(share)
            dispatcher.has_extras = True
            lanes = dispatcher.policy.lanes_of(share)
            if share is not read_variable(SHARE):
                context.run(SHARE.set, share)
        is_watched = dispatcher.wrap is not None or SENTRY in imported_modules
        is_users = is_watched and owner.is_counted and getattr(given, "cr_code", None) not in _NOT_WRAPPED
        if is_users and dispatcher.wrap is not None:
            coro = wrapped = context.run(call_wrap, dispatcher.wrap, given)
        if is_users and SENTRY in imported_modules and request is None:  # it has seen a request's task
            coro = context.run(sentrys_coroutine, dispatcher.loop, wrapped)
        slot: Slot | None = None if limit is None else take_slot(limit, context, request, level)
    except BaseException as error:
        if isinstance(error, QueueFullError):
            dispatcher.refused += 1
            if (spawners := read_variable(REQUEST)) is not None:
                spawners.has_met_refusal = True
        discard_all((coro, wrapped, given))
        raise
    job = new_job(owner, coro, context, level)
    job._slot = slot
    job._share = lanes
    if coro is not given:
        job._inner = given, wrapped
    return job


def call_wrap(wrap: Callable[[Any], Any], coro: Any) -> Any:
    wrapper = wrap(coro)
    if type(wrapper) is not CoroutineType and not isinstance(wrapper, Coroutine):
        raise TypeError(
            f"wrap= must return a coroutine, but {_checks.describe(wrap)} returned "
            f"{_checks.describe(wrapper)}: make it an `async def` that awaits its argument"
        )
    return wrapper


def not_wrapped(fn: F) -> F:
    """Marks an `async def` of ours that only starts other jobs, which `wrap` and Sentry then get."""
    _NOT_WRAPPED.add(fn.__code__)
    return fn


def release_jobs(dispatcher: Dispatcher) -> None:
    """Its loop has closed, so its jobs and tasks will never end. Let the collector free them."""
    for owner in list(dispatcher.owners):
        for job in owner.jobs():
            job._leave_all_tasks()
            show_to_collector(job, job._coroutine, job._context)


_SHOW_AFTER = 0.1  # seconds; a job that ends sooner is spared the cost of showing it to other processes


@final
class Adoption:
    """Runs the tasks that a job creates at that job's priority and share.

    Nothing closes the owners of those tasks, so they outlive the scheduler.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._owners: dict[Account, Owner] = {}
        self._unshown: list[ref[Job[Any]]] = []  # unless this is empty, `show` is on its way
        task = asyncio.current_task()
        self._holder = None if task is None else ref(task)  # the task that entered the scheduler
        self._holders_cancels: int = 0 if task is None else task.cancelling()
        self._factory = TaskFactory.of(dispatcher.loop, make_task)
        self._factory.users.add(id(self))
        dispatcher.adoption = self

    def close(self) -> None:
        """Adopt no more."""
        self._factory.users.discard(id(self))
        self._factory.remove_if_unused(self._dispatcher.loop)

    def tasks(self) -> list[Any]:
        return [task for owner in self._owners.values() for task in owner.jobs()]

    def enrol(self, job: Job[Any]) -> None:
        """List an adopted task, or a job that has suspended, among asyncio's tasks until it ends."""
        job._adopts = True
        job._join_all_tasks()
        if HAS_CALL_GRAPHS:
            if not self._unshown:
                self._dispatcher.call_later(_SHOW_AFTER, self.show)
            self._unshown.append(weak_reference(job, None))

    def show(self) -> None:
        """For `python -m asyncio ps`."""
        unshown, self._unshown = self._unshown, []
        for reference in unshown:
            job: Job[Any] | None = reference()
            if job is not None and not job.done():
                waiters = waiters_of(job, jobs_parked_on)
                tasks = [each._stand_in() if type(each) is Job else each for each in waiters]
                job._stand_in().show_waiters(tasks)

    def notice_cancellation(self, job: Job[Any]) -> None:
        """A shutdown handler that cancels all tasks reaches both a job and the task that holds its scheduler.

        The close that follows must not cut the job's clean-up short, so this cancellation counts as its own.
        """
        holder = None if self._holder is None or job._is_task else self._holder()
        if holder is not None and not holder.done() and holder.cancelling() > self._holders_cancels:
            waiter = job._fut_waiter
            if job._must_cancel or (waiter is not None and waiter.cancelled()):
                job._is_stopped = job._is_stopped_directly = True

    def start(self, creator: Job[Any], coro: Any, context: Any, name: Any) -> Job[Any]:
        account = creator._owner.account
        owner: Owner | None = self._owners.get(account)
        if owner is None:
            # Scenes come and go.
            self._owners = {key: each for key, each in self._owners.items() if each.count}
            label = "the scheduler" if account.module is None else f"module {account.module!r}"
            owner = self._owners[account] = Owner(self._dispatcher, label, Role.TASK, account)
        job = new_job(owner, coro, context, level_for_a_child(self._dispatcher.current))
        job._name = name
        job._is_task = job._adopts = True
        job._is_service = creator._is_service
        job._share = creator._share
        extras = extras_of(creator)
        if extras.tasks is None:
            extras.tasks = JobSet()
        extras.tasks.add(job)
        extras.tasks.follow(job, creator)
        return job


def make_task(factory: TaskFactory, loop: Any, coro: Any, **options: Any) -> Any:
    """The loop's task factory. Where possible an adopted task is a job, which costs less than a real one."""
    creator = acting_job()
    if creator is None or creator._is_in_server or not (adopts(creator) and creator._loop is loop):
        return factory.make_real(loop, coro, options)
    dispatcher, context, name = creator._owner.dispatcher, options.get("context"), options.get("name")
    adoption = None if dispatcher.is_closed or not factory.users else dispatcher.adoption
    is_sound = (type(coro) is CoroutineType or asyncio.iscoroutine(coro)) and type(context) in _CONTEXT_TYPES
    # In a page, time.sleep() blocks on a task that it creates. No job could run meanwhile.
    if adoption is None or not is_sound or (IN_BROWSER and can_block()):
        return factory.make_real(loop, coro, options)
    dispatcher.turns.notice_nesting()  # the creator may be about to run the loop until this task ends
    if factory.must_make_real or options.get("eager_start"):
        carrier = Carrier(dispatcher, coro)
        own = Context()  # the job does the task's waiting, and so lends the task's slots
        for variable in (SLOTS, REQUEST):
            own.run(variable.set, variable.get() if context is None else context.get(variable))
        job = adoption.start(creator, carrier.carry(), own, carrier.name)
        return carrier.make_task(job, job._owner.excuses_job, factory, options)
    context = copy_context() if context is None else context
    job = adoption.start(creator, coro, context, None if name is None else str(name))
    adoption.enrol(job)
    job._wake()
    return job


_CONTEXT_TYPES = (Context, type(None))
