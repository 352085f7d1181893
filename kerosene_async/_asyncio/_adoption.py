"""Adopting tasks: our place in a loop's task factory, Sentry's wrapper, and the carrier of a real task."""

from __future__ import annotations

import asyncio
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, copy_context
from types import MethodType
from typing import Any

from .. import _checks
from ._tasks import enter_task, leave_task, pretend_loop

SENTRY = "sentry_sdk.integrations.asyncio"  # whoever turns that integration on has imported this module

_Task = asyncio.Task
_factories: weakref.WeakKeyDictionary[Any, TaskFactory] = weakref.WeakKeyDictionary()  # by loop


class TaskFactory:
    """Has a loop call `make(self, loop, coro, **options)` for each new task, while it has `users`.

    A loop that overrides `create_task` may make a class of its own, but only while it has no factory; and on
    Pyodide's, any factory fails. So there this covers that method, and treats it as the earlier factory.
    """

    def __init__(self, loop: Any, make: Callable[..., Any]) -> None:
        self.users: set[int] = set()
        self._installed: Any = functools.partial(make, self)
        create_task = getattr(loop.create_task, "__func__", None)
        is_own = (
            create_task is type(loop).create_task and create_task is not asyncio.BaseEventLoop.create_task
        )
        covers_method = is_own and inspect.isfunction(
            create_task
        )  # uvloop's is compiled, and makes plain tasks
        self._previous: Any = create_task if covers_method else loop.get_task_factory()
        self._constructor = _eager_constructor(self._previous)
        self.must_make_real = self._previous is not None and self._constructor is not _Task
        if covers_method:
            loop.create_task = MethodType(self._installed, loop)
            return
        if self._constructor is not None:
            # anyio looks for an eager factory, and calls its constructor for a task that starts later.
            self._installed = asyncio.create_eager_task_factory(  # type: ignore[attr-defined, unused-ignore]
                lambda coro, *, loop, **options: make(self, loop, coro, **options)
            )
        loop.set_task_factory(self._installed)

    @classmethod
    def of(cls, loop: Any, make: Callable[..., Any]) -> TaskFactory:
        """The schedulers of a loop share one."""
        factory = _factories.get(loop)
        if factory is None or not factory.users:
            factory = _factories[loop] = cls(loop, make)
        return factory

    def remove_if_unused(self, loop: Any) -> None:
        if not self.users and getattr(loop.create_task, "__func__", None) is self._installed:
            del loop.create_task
        elif not self.users and loop.get_task_factory() is self._installed:
            loop.set_task_factory(self._previous)

    def make_real(self, loop: Any, coro: Any, options: dict[str, Any]) -> Any:
        """As the loop would have without us."""
        if self._constructor is not None:
            return self._constructor(coro, loop=loop, **options)
        if self._previous is not None:
            return self._previous(loop, coro, **options)
        return asyncio.Task(coro, loop=loop, **options)  # looked up now, since nest_asyncio replaces it


def _eager_constructor(factory: Any) -> Any:
    """What an eager task factory makes its tasks with; None for any other factory."""
    eager = getattr(asyncio, "eager_task_factory", None)
    if eager is None or getattr(factory, "__code__", None) is not eager.__code__:
        return None
    is_as_known = factory.__code__.co_freevars == ("custom_task_constructor",)
    return factory.__closure__[0].cell_contents if is_as_known else None


def sentrys_coroutine(loop: asyncio.AbstractEventLoop, coro: Any) -> Any:
    """What Sentry would have a task run in place of `coro`.

    No other factory gets to see a job, because a factory may do anything with the real task that it makes.
    """
    patch = getattr(sys.modules.get(SENTRY), "patch_asyncio", None)
    get_client = getattr(sys.modules.get("sentry_sdk"), "get_client", None)
    if patch is None or get_client is None or get_client().get_integration("asyncio") is None:
        return coro
    return _wrapper_of(patch)(loop, coro)


def isolated_for_sentry(handler: Callable[[Any], object]) -> Callable[[Any], object]:
    """Each call gets a scope of its own. A copy of the context would not do: Sentry's scopes are mutable."""
    new_scope = getattr(sys.modules.get("sentry_sdk"), "isolation_scope", None)
    return handler if new_scope is None else new_scope()(handler)


@functools.cache
def _wrapper_of(patch: Any) -> Any:
    """Have Sentry build its factory over one that makes no task, and only returns the coroutine."""
    with pretend_loop() as loop:
        loop.set_task_factory(lambda _, coro: coro)
        patch()
        return loop.get_task_factory()


class Carrier:
    """Adopts a task that has to be a real asyncio.Task: another factory makes it, or it starts eagerly.

    A job does the task's waiting, and the task takes each step inside a step of that job.

    1. The task steps the user's coroutine in `_relay`, and awaits a `_Ticket` in place of what that yields.
    2. The job, in `carry`, yields the same thing to the scheduler.
    3. When the job is next picked, it calls the task's wake-up on the ticket directly.
    """

    def __init__(self, dispatcher: Any, coro: Coroutine[Any, Any, Any]) -> None:
        self.name = _checks.describe(coro)
        self._dispatcher = dispatcher
        self._coro = coro
        self._ticket: _Ticket | None = None  # that the task waits on, until the job takes it
        self._has_begun = False  # the task has its first ticket, or has ended
        self._is_being_made = True
        self._is_excused = False  # the task's error only means that the engine is stopping
        self._job: Any = None
        self._task: Any = None

    def make_task(
        self, job: Any, excuses: Callable[[Exception, Context], bool], factory: TaskFactory, options: Any
    ) -> Any:
        self._job, self._excuses = job, excuses
        outer: Any = self._run()
        outer.__name__ = outer.__qualname__ = self.name
        try:
            task = factory.make_real(self._dispatcher.loop, outer, options)
        except BaseException:
            _checks.discard(outer)
            self._begin()
            raise
        finally:
            self._is_being_made = False
        task.add_done_callback(self._task_ended, context=Context())
        return task

    def _begin(self) -> None:
        """The job joins the queue only now, so that tasks start in the order of their creation."""
        if not self._has_begun:
            self._has_begun = True
            self._dispatcher.make_ready(self._job)

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        if self._is_excused and not task.cancelled():
            task.exception()  # so that asyncio does not report it as never retrieved
        _checks.discard(self._coro)  # it may have been cancelled before it started
        self._begin()

    async def _run(self) -> Any:
        return await self._relay()

    @types.coroutine
    def _relay(self) -> Generator[Any, None, Any]:
        self._task = asyncio.current_task()
        error: BaseException | None = None
        try:
            yielded = self._step(None) if self._is_being_made else _FIRST_TURN
            while True:
                self._ticket = _Ticket(self._dispatcher.loop, yielded)
                if error is not None:
                    self._ticket.pass_on(error)
                    error = None
                self._begin()
                try:
                    yield self._ticket
                except GeneratorExit:
                    self._coro.close()
                    raise
                except BaseException as thrown:
                    error = thrown
                if yielded is _FIRST_TURN:  # the task has started, so a cancellation comes after this step
                    yielded = self._step(None)
                else:
                    yielded, error = self._step(error), None
        except StopIteration as stop:
            return stop.value
        except Exception as failure:
            self._is_excused = self._excuses(failure, copy_context())
            raise
        finally:
            self._begin()
            self._task = self._job = error = yielded = None  # a traceback leads back to this frame

    def _step(self, error: BaseException | None) -> Any:
        before = self._dispatcher.carry(self._job, self._task)
        try:
            return self._coro.send(None) if error is None else self._coro.throw(error)
        finally:
            self._dispatcher.carry(*before)
            del error, before

    def carry(self) -> Coroutine[Any, Any, None]:
        """Already started: the task may end, and the loop close, before the job's first turn."""
        coro = self._carry()
        coro.send(None)
        return coro

    async def _carry(self) -> None:
        await asyncio.sleep(0)
        while (ticket := self._ticket) is not None:
            self._ticket = None
            await ticket.wait()
            loop, job = self._dispatcher.loop, self._job
            leave_task(loop, job)
            try:
                ticket.wake_task()
            except (SystemExit, KeyboardInterrupt) as exit:
                loop.call_soon(_raise, exit)  # out of the loop, as from any task
            finally:
                enter_task(loop, job)


_FIRST_TURN = object()


class _Ticket:
    """To the task, and to whoever inspects it, this behaves as the future that its coroutine yielded."""

    def __init__(self, loop: asyncio.AbstractEventLoop, yielded: Any) -> None:
        self._loop = loop
        self._asyncio_future_blocking = True
        self._yielded = yielded
        self._children = [yielded] if hasattr(yielded, "_asyncio_future_blocking") else []  # as in gather()
        self._error: BaseException | None = None
        self._wake_up: Any = None  # the task's callback, and its context
        for each in self._children:  # as a task does at once, so that others can await it too
            each._asyncio_future_blocking = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # anyio cancels no task whose Future is done: right before the first step, wrong in a sleep(0).
        return asyncio.Future if self._children or self._yielded is _FIRST_TURN else _Ticket

    def pass_on(self, cancelled: BaseException) -> None:
        if not self.cancel(*cancelled.args[:1]):
            self._error = cancelled

    @types.coroutine
    def wait(self) -> Generator[Any, None, None]:
        if self._yielded is not _FIRST_TURN and not (self._children and self.done()):
            for each in self._children:
                each._asyncio_future_blocking = True
            try:
                yield self._yielded
            except GeneratorExit:
                raise
            except BaseException as error:
                self._error = error

    def wake_task(self) -> None:
        (wake, context), self._wake_up = self._wake_up, None
        context.run(wake, self)

    def add_done_callback(self, fn: Callable[[Any], object], /, *, context: Context | None = None) -> None:
        self._wake_up = fn, context

    def done(self) -> bool:
        return all(each.done() for each in self._children)

    def cancelled(self) -> bool:
        return any(each.cancelled() for each in self._children)

    def cancel(self, msg: object = None) -> bool:
        return any(each.cancel(msg=msg) for each in self._children)

    def result(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            try:
                raise error
            finally:
                del error


def _raise(error: BaseException) -> None:
    raise error
