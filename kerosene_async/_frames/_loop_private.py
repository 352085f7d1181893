"""Everything private that the frames take from an event loop. Each gives None for a loop that lacks it."""

from __future__ import annotations

import asyncio
import gc
from collections import deque
from collections.abc import Callable, Sized

from .._platform._loops import SELECT_TAKES_ONLY_SOCKETS


def ready_callbacks(loop: asyncio.AbstractEventLoop) -> Sized | None:
    """The loop's own queue of the callbacks that it has yet to run, in this turn or the next."""
    if hasattr(loop, "_get_backend_id"):  # uvloop or winloop: the queue is a C field, and its only deque
        candidates = gc.get_referents(loop)
    else:
        candidates = [getattr(loop, "_ready", None)]
    queues = [each for each in candidates if isinstance(each, deque)]
    return queues[0] if len(queues) == 1 else None


def poller_descriptor(loop: asyncio.AbstractEventLoop) -> int | None:
    """The loop's epoll or kqueue. It is readable while the loop has I/O, a signal or a wake-up to handle."""
    if SELECT_TAKES_ONLY_SOCKETS:
        return None
    selector = getattr(loop, "_selector", None)
    get = getattr(loop, "_get_backend_id", None) or getattr(selector, "fileno", None)
    descriptor = None if get is None else get()
    return descriptor if isinstance(descriptor, int) and descriptor >= 0 else None


def io_check(loop: asyncio.AbstractEventLoop) -> Callable[[], bool] | None:
    """For asyncio's own loops: a call that tells, without waiting, whether they have I/O to handle.

    A selector will report the same again to its loop. A proactor completes the futures of what it reports,
    as it would in the loop's next turn, and their callbacks wait for that turn.
    """
    poll = getattr(getattr(loop, "_selector", None), "select", None)
    return None if poll is None else lambda: bool(poll(0))
