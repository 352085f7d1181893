"""Sentry's AsyncioIntegration wraps the coroutine of each task, in a task factory. Jobs get that wrapper too.

Other factories never see a job, because a factory may do anything with the real task that it makes.
"""

import asyncio
import functools
import sys
from collections.abc import Callable
from typing import Any

from ._asyncio_private import pretend_loop

INTEGRATION = "sentry_sdk.integrations.asyncio"  # whoever turns it on has imported this module


def observed(loop: asyncio.AbstractEventLoop, coro: Any) -> Any:
    """The coroutine that Sentry would have a task run in place of `coro`."""
    patch = getattr(sys.modules.get(INTEGRATION), "patch_asyncio", None)
    get_client = getattr(sys.modules.get("sentry_sdk"), "get_client", None)
    if patch is None or get_client is None or get_client().get_integration("asyncio") is None:
        return coro
    return _wrapper_of(patch)(loop, coro)


def isolated(handler: Callable[[Any], object]) -> Callable[[Any], object]:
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
