"""Our place in a loop's task factory, and the wrapper that Sentry's factory gives each task."""

from __future__ import annotations

import asyncio
import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

from ._tasks import pretend_loop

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
