"""Adoption: a task factory that runs the tasks which a job creates at that job's priority and share."""

from __future__ import annotations

import asyncio
import inspect
import weakref
from contextvars import Context
from types import CoroutineType, MethodType
from typing import Any

from . import _call_graph, _dispatcher, _fast, _relations, _spawn
from ._asyncio_private import eager_constructor
from ._carrier import Carrier
from ._dispatcher import Dispatcher
from ._job import Job
from ._job_set import JobSet
from ._limit import SLOTS
from ._owner import Account, Owner, Role

# Bound here so that the compiled module keeps them in C variables.
_NATIVE = CoroutineType
_Task = asyncio.Task
_USER = Role.USER
_HAS_CALL_GRAPHS = _call_graph.IS_SUPPORTED

_SHOW_AFTER = 0.1  # seconds; a job that ends sooner is spared the cost of showing it to other processes

_factories: weakref.WeakKeyDictionary[Any, TaskFactory] = weakref.WeakKeyDictionary()  # by loop


class Adoption:
    """The adopted tasks of one dispatcher. Nothing closes their owners, so they outlive the scheduler."""

    __slots__ = ("_dispatcher", "_factory", "_holder", "_holders_cancels", "_is_open", "_owners", "_unshown")

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._owners: dict[Account, Owner] = {}
        self._unshown: list[weakref.ref[Job[Any]]] = []  # unless this is empty, `_show` is on its way
        task = asyncio.current_task()
        self._holder = None if task is None else weakref.ref(task)  # the task that entered the scheduler
        self._holders_cancels = 0 if task is None else task.cancelling()
        self._is_open = True
        factory = _factories.get(dispatcher.loop)
        if factory is None or not factory.users:
            factory = _factories[dispatcher.loop] = TaskFactory(dispatcher.loop)
        factory.users += 1
        self._factory = factory
        dispatcher.locals[Adoption] = self

    def close(self) -> None:
        """Adopt no more. It may be called again, once a factory that was installed over ours has gone."""
        if self._is_open:
            self._is_open = False
            self._factory.users -= 1
        self._factory.remove_if_unused(self._dispatcher.loop)

    def enrol(self, job: Job[Any]) -> None:
        """List an adopted task, or a job that has suspended, among asyncio's tasks until it ends."""
        job._adopts = True
        job._join_all_tasks()
        if _HAS_CALL_GRAPHS:
            if not self._unshown:
                self._dispatcher.call_later(_SHOW_AFTER, self._show)
            self._unshown.append(weakref.ref(job))

    def notice_cancellation(self, job: Job[Any]) -> None:
        """A shutdown handler that cancels all tasks reaches both a job and the task that holds its scheduler.

        The close that follows must not cut the job's clean-up short, so this cancellation counts as its own.
        """
        holder = None if self._holder is None else self._holder()
        if holder is not None and not holder.done() and holder.cancelling() > self._holders_cancels:
            waiter = job._fut_waiter
            if job._must_cancel or (waiter is not None and waiter.cancelled()):
                job._evicted = job._evicted_directly = True

    def start(self, creator: Job[Any], coro: Any, context: Context, name: str | None) -> Job[Any]:
        account = creator._owner.account
        owner = self._owners.get(account)
        if owner is None:
            self._owners = _with_tasks(self._owners)  # scenes come and go
            label = "the scheduler" if account.module is None else f"module {account.module!r}"
            owner = self._owners[account] = Owner(self._dispatcher, label, Role.TASK, account)
        job = _spawn.new_job(owner, coro, context, _spawn.level_for_a_child(self._dispatcher), name)
        job._is_task = job._adopts = True
        job._is_service = creator._is_service
        job._share = creator._share
        relations = _relations.of(creator)
        tasks = relations.tasks
        if tasks is None:
            tasks = relations.tasks = JobSet()
        tasks.add(job)
        tasks.follow(job, creator)
        return job

    def _show(self) -> None:
        unshown, self._unshown = self._unshown, []
        for reference in unshown:
            if (job := reference()) is not None and not job.done():
                _call_graph.show_to_other_processes(job)


def _with_tasks(owners: dict[Account, Owner]) -> dict[Account, Owner]:
    return {account: owner for account, owner in owners.items() if owner.count}


def adoption_of(dispatcher: Dispatcher) -> Adoption:
    return dispatcher.locals.get(Adoption) or Adoption(dispatcher)


def adopt_tasks_of(job: Job[Any]) -> None:
    """For a new job, on a scheduler that may not adopt the tasks of its other jobs."""
    dispatcher = job._owner.dispatcher
    if dispatcher.adoption is None:
        adoption_of(dispatcher)
        job._adopts = True


def adopts(job: Job[Any]) -> bool:
    return bool(job._adopts) or (job._owner.role is _USER and job._owner.dispatcher.adoption is not None)


def release_jobs(dispatcher: Dispatcher) -> None:
    """Its loop has closed, so its jobs and tasks will never end. Let the collector free them."""
    for owner in list(dispatcher.owners):
        for job in owner.jobs():
            job._leave_all_tasks()
            _fast.show_to_collector(job, job._coroutine, job._context)


class TaskFactory:
    """One for each loop, shared by its schedulers. Tasks that no job creates are made as they were before.

    A factory that was there first must make the real task, so that task is carried by a job. Otherwise the
    job is the task, which costs less.

    A loop that overrides `create_task` may make a class of its own, but only while it has no factory; and on
    Pyodide's, any factory fails. So there this object covers that method, and treats it as the first factory.
    """

    __slots__ = ("_constructor", "_installed", "_previous", "users")

    def __init__(self, loop: Any) -> None:
        self.users = 0
        create_task = getattr(loop.create_task, "__func__", None)
        is_own = (
            create_task is type(loop).create_task and create_task is not asyncio.BaseEventLoop.create_task
        )
        if is_own and inspect.isfunction(create_task):  # uvloop's is compiled, and makes plain tasks
            self._previous: Any = create_task
            self._constructor: Any = None
            self._installed: Any = None
            loop.create_task = MethodType(self, loop)
            return
        self._previous = loop.get_task_factory()
        self._constructor = eager_constructor(self._previous)
        self._installed = self
        if self._constructor is not None:
            # anyio looks for an eager factory, and calls its constructor for a task that starts later.
            self._installed = asyncio.create_eager_task_factory(self._construct)  # type: ignore[attr-defined, unused-ignore]
        loop.set_task_factory(self._installed)

    def remove_if_unused(self, loop: Any) -> None:
        if self.users:
            return
        if getattr(loop.create_task, "__func__", None) is self:
            del loop.create_task
        elif self._installed is not None and loop.get_task_factory() is self._installed:
            loop.set_task_factory(self._previous)

    def __call__(self, loop: Any, coro: Any, **options: Any) -> Any:
        return self._make(loop, coro, options)

    def _make(self, loop: Any, coro: Any, options: dict[str, Any]) -> Any:
        creator = _dispatcher.acting_job()
        if creator is None or not (adopts(creator) and creator._loop is loop and self.users):
            return self._make_real(loop, coro, options)
        dispatcher = creator._owner.dispatcher
        context = options.get("context")
        is_valid = (type(coro) is _NATIVE or asyncio.iscoroutine(coro)) and (
            context is None or type(context) is Context
        )
        if dispatcher.is_closed or not is_valid:
            return self._make_real(loop, coro, options)
        adoption = dispatcher.locals[Adoption]
        dispatcher.turns.notice_nesting()  # the creator may be about to run the loop until this task ends
        if (self._previous is not None and self._constructor is not _Task) or options.get("eager_start"):
            carrier = Carrier(dispatcher, coro)
            own = Context()  # the job does the task's waiting, and so lends the task's slots
            own.run(SLOTS.set, SLOTS.get() if context is None else context.get(SLOTS))
            job = adoption.start(creator, carrier.carry(), own, carrier.name)
            return carrier.make_task(job, self._make_real, options)
        name = options.get("name")
        job = adoption.start(
            creator,
            coro,
            _fast.copy_context() if context is None else context,
            None if name is None else str(name),
        )
        adoption.enrol(job)
        _dispatcher.make_ready(dispatcher, job)
        return job

    def _construct(self, coro: Any, *, loop: Any, **options: Any) -> Any:
        return self._make(loop, coro, options)

    def _make_real(self, loop: Any, coro: Any, options: dict[str, Any]) -> Any:
        if self._constructor is not None:
            return self._constructor(coro, loop=loop, **options)
        if self._previous is not None:
            return self._previous(loop, coro, **options)
        return asyncio.Task(coro, loop=loop, **options)  # looked up now, since nest_asyncio replaces it
