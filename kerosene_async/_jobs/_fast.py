"""Primitives of the hot path, in Python. Compiled modules inline their C twins from _fast.pxd instead.

Always write `_fast.name(...)`: Cython finds the twin through the module's name.
"""

import contextvars
import threading
from collections.abc import Coroutine
from typing import Any

from .. import _time

# Compiled objects begin with every field None or zero, and storing that again is not free.
COMPILED = False

new_job = object.__new__
now = _time.now
thread_id = threading.get_ident
copy_context = contextvars.copy_context
# For each loop callback of ours: it keeps no caller's variables alive, and a nested loop can enter it.
empty_context = contextvars.Context
read_variable = contextvars.ContextVar.get

# The processor's cycle counter, where there is one that costs less than half as much to read as the clock.
# Its rate is unknown, but no lower than this.
HAS_CYCLES = False
CYCLES_PER_SECOND = 5e8
cycles = _time.now

# A lock for sections that only move pointers and C integers. Compiled under a GIL such a section cannot
# be interrupted, so the twins do nothing. It must therefore run no Python code: it may not create a
# container, which can start the collector, nor drop the last reference to anything with a finaliser.
# Interpreted, a finaliser or a signal handler can run inside one all the same, and may take it again.
new_lock = threading.RLock
acquire = type(threading.RLock()).acquire
release = type(threading.RLock()).release


def hide_from_collector(coro: object, context: object) -> None:
    """The twin stops the collector from walking a live job, which its owner keeps reachable anyway.

    Those walks cost as much as everything else that a job does. `show_to_collector` must undo it.
    """


def show_coroutine(coro: object) -> None:
    pass


def show_to_collector(job: object, coro: object, context: object) -> None:
    pass


def resume(context: contextvars.Context, coro: Coroutine[Any, Any, Any], box: list[Any]) -> Any:
    """Step a coroutine. Return its result; if it suspended, return `box`, whose one item it has yielded."""
    try:
        box[0] = context.run(coro.send, None)
    except StopIteration as stop:
        return stop.value
    return box


class _Local(threading.local):
    value: Any = None


_local = _Local()


def get_local() -> Any:
    """Read the thread-local slot. Each compiled module has a slot of its own, so only one may use it."""
    return _local.value


def set_local(value: object) -> None:
    """Write the thread-local slot. The twin borrows the reference: the caller keeps `value` alive."""
    _local.value = value
