"""Primitives of the hot path. The compiled core takes their C twins from _fast.pxd instead."""

import contextvars
import functools
import threading
import types
import weakref
from collections.abc import Callable, Coroutine
from typing import Any

from .. import _time

COMPILED = False

# Narrower C types than that of `int`, for the fields of which every job has a copy.
Byte = int
Index = int

allocate_job = object.__new__
thread_id = threading.get_ident
copy_context = contextvars.copy_context
# For each loop callback of ours: it keeps no caller's variables alive, and a nested loop can enter it.
empty_context = contextvars.Context
bind = types.MethodType
weak_reference: Callable[[Any, None], Any] = weakref.ref
call_in = contextvars.Context.run  # with one argument
read_variable = contextvars.ContextVar.get

exact_now = _time.now
# Where the processor has a cycle counter, the twin reads the clock only every few microseconds, and estimates
# the time in between.
quick_now = _time.now

# For `with self._lock:`, which is compiled to a critical section, and so to nothing where there is a GIL.
# Such a block must therefore run no Python code. It may not create a container, which can start the
# collector, nor drop the last reference to anything with a finaliser. Interpreted, a finaliser or a signal
# handler can run inside the block all the same, and may take the lock again.
new_lock = type(threading.RLock())


class _Running(threading.local):
    dispatcher: Any = None


_running = _Running()

# The dispatcher whose job this thread is stepping. The twin borrows the reference from whoever sets it.
running: Callable[[], Any] = functools.partial(getattr, _running, "dispatcher")
set_running: Callable[[Any], None] = functools.partial(setattr, _running, "dispatcher")


def hot_fields(body: dict[str, Any]) -> list[str]:
    """For the `__slots__` of a class: its fields that have no default. The others go in its `__dict__`."""
    return [name for name in body["__annotations__"] if name not in body and name != "__dict__"]


def resume(context: contextvars.Context, coro: Coroutine[Any, Any, Any], box: list[Any]) -> Any:
    """Step a coroutine with no StopIteration: return its result, or else `box` with what it has yielded."""
    raise NotImplementedError("the interpreter does better without this call")


def hide_from_collector(coro: object, context: object) -> None:
    """The twin keeps the collector from walking a live job, which its owner keeps reachable anyway."""


def show_to_collector(job: object, coro: object, context: object) -> None:
    """Undo `hide_from_collector`. It may be called again."""
