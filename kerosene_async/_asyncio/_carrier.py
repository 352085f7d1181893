"""Adopting a task that has to be a real asyncio.Task: another factory makes it, or it starts eagerly."""

from __future__ import annotations

import asyncio
import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, copy_context
from typing import Any

from .. import _checks
from ._task_factory import TaskFactory
from ._tasks import enter_task, leave_task


class Carrier:
    """A job does the task's waiting, and the task takes each step inside a step of that job.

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

    async def carry(self) -> None:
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
