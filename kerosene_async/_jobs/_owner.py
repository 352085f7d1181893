"""Ownership of jobs. Every job has one owner: a module, a scope, or the scheduler itself."""

from __future__ import annotations

import enum
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any

from .._errors import ClosedError
from ..memory import _tags
from . import _dispatcher
from ._dispatcher import Dispatcher
from ._eviction import Eviction
from ._job_set import JobSet
from ._queue import Node

# Whose code is running. A context variable, so that it reaches the plain tasks that a module starts.
OWNER: ContextVar[Any] = ContextVar("kerosene_async.owner", default=None)

# True in a module's stop hook, and in all that it starts.
STARTED_BY_STOP = ContextVar("kerosene_async.started_by_stop", default=False)

_CROWD = 1000  # to evict more jobs than this at once would be felt in a frame


class Role(enum.Enum):
    """What an owner's jobs are. Statistics count only USER jobs. Those and TASKs pass their priority on."""

    USER = "spawned by a user's code"
    TASK = "an adopted task"
    FRAME = "a frame hook, or a ticker's turn in a frame"
    LIFECYCLE = "the job that starts and stops a module"
    ENGINE = "the engine's own work"


class Account:
    """What one module is charged for. Its scopes and its hooks share it."""

    __slots__ = ("module", "seconds", "tag")

    def __init__(self, module: str | None) -> None:
        self.module = module
        self.tag = 0 if module is None else _tags.tag_for(module)
        self.seconds = 0.0


class Owner(JobSet):
    """Keeps its jobs alive and sees them out. With `link` in place of `add`, they can join a set too."""

    def __init__(
        self, dispatcher: Dispatcher, label: str, role: Role, account: Account | None = None
    ) -> None:
        JobSet.__init__(self)
        self.dispatcher = dispatcher
        self.label = label  # for messages: "module 'audio'"
        self.role = role
        self.is_users = role in (Role.USER, Role.TASK)
        self.share: Any = None  # for the jobs that are spawned here from outside
        self.timelines: Any = None  # of its scope's clock; None for the engine's
        self.is_in_grace = False  # though it is closed, its jobs may still finish, and spawn
        self.account = account or Account(None)
        self.closed = False  # refuses new jobs; any thread may set it
        self.is_evicting = False  # it is closing gradually, and has yet to cancel some of its jobs
        self._newest: Any = None
        self._eviction: Eviction | None = None
        dispatcher.owners[self] = None

    def refuses_jobs(self) -> bool:
        """From the calling code. In a grace, only callers from outside are refused."""
        if self.closed and not self.is_in_grace:
            return True
        if not (self.closed or (self.dispatcher.stopping and self.role is Role.USER)):
            return False
        if _dispatcher.running() is self.dispatcher and _dispatcher.acting_job() is not None:
            return False
        callers = OWNER.get()  # a plain task, a callback or a handler is inside if its module's code began it
        if callers is None or self.closed:
            return callers is not self
        return callers.dispatcher is not self.dispatcher

    def link(self, job: Node) -> None:
        newest = self._newest
        if newest is not None:
            newest._newer = job
            job._older = newest
        self._newest = job
        self.count += 1

    def unlink(self, job: Node) -> None:
        older = job._older
        newer = job._newer
        if newer is None:
            self._newest = older
        else:
            newer._older = older
            job._newer = None
        if older is not None:
            older._newer = newer
            job._older = None
        self.count -= 1
        if self.count == 0:
            if self._eviction is not None:
                self._eviction.finish()
                self._eviction = None
            self._wake_waiters()

    def jobs(self) -> list[Any]:
        found = []
        node = self._newest
        while node is not None:
            found.append(node)
            node = node._older
        found.reverse()
        return found

    def close(self, timeout: float, gradually: bool = False) -> None:
        """Refuse new jobs, evict those it has, and leave behind any that outlast `timeout`.

        `gradually` spreads a crowd's eviction over loop turns. A job is still evicted before its next step.
        """
        self.closed = True
        self.is_in_grace = False
        if self.count and self._eviction is None and not self.dispatcher.loop.is_closed():
            self._eviction = Eviction(self.dispatcher, self, timeout)
            if gradually and self.count > _CROWD:
                self._begin_gradually()
            else:
                self._eviction.begin()

    def _begin_gradually(self) -> None:
        now, later = [], []
        node = self._newest
        while node is not None:
            if node._can_be_evicted_later():
                later.append(node)
            else:
                now.append(node)
            node = node._older
        self._eviction.begin_gradually(now[::-1], later)  # type: ignore[union-attr]

    def excuses(self, error: BaseException, context: Context) -> bool:
        """Whether `error` only means that a stop got to something else before the code in `context`.

        What a stop hook starts is meant to run, and so is the clean-up after such an error, so their errors
        count. Any thread.
        """
        if isinstance(error, BaseExceptionGroup):
            only_closed = error.split(ClosedError)[1] is None
        else:
            only_closed = isinstance(error, ClosedError) and not isinstance(error.__context__, ClosedError)
        return only_closed and (self.closed or self.dispatcher.stopping) and not context.get(STARTED_BY_STOP)

    def with_role(self, role: Role) -> Owner:
        """A new owner, under the same name and account, for the jobs that run this one's hooks."""
        return Owner(self.dispatcher, self.label, role, self.account)

    def new_context(self) -> Context:
        """A copy of the caller's context variables, in which code counts as this owner's."""
        context = copy_context()
        context.run(OWNER.set, self)
        return context

    def call(self, context: Context, fn: Callable[..., Any], *args: Any) -> Any:
        """Run `fn(*args)` in one of its contexts, with allocations counted under its module. Any thread."""
        outer = _tags.swap(self.account.tag)
        try:
            return context.run(fn, *args)
        finally:
            _tags.swap(outer)
