"""What event loops keep to themselves: their queue, poller and clock. Each use has a fallback."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import _time
from .._platform import SELECT_TAKES_ONLY_SOCKETS, in_forked_child
from ._tasks import running_loop


def ready_callbacks(loop: asyncio.AbstractEventLoop) -> Sized | None:
    """The loop's own queue of the callbacks that it has yet to run, in this turn or the next."""
    if hasattr(loop, "_get_backend_id"):  # uvloop or winloop: the queue is a C field, and its only deque
        candidates = gc.get_referents(loop)
    else:
        candidates = [getattr(loop, "_ready", None)]
    queues = [each for each in candidates if isinstance(each, deque)]
    return queues[0] if len(queues) == 1 else None


def default_executor(loop: asyncio.AbstractEventLoop) -> ThreadPoolExecutor | None:
    """None until the loop has been given one, or has made one."""
    fields = [getattr(loop, "_default_executor", None), *gc.get_referents(loop)]
    return next((each for each in fields if isinstance(each, ThreadPoolExecutor)), None)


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


def is_patched_for_nesting(loop: object) -> bool:
    """By nest_asyncio."""
    return hasattr(loop, "_nest_patched")


def coarse_step(loop: asyncio.AbstractEventLoop) -> float:
    """The step of the loop's clock; 0 if it is too small to matter."""
    step: float = getattr(loop, "_clock_resolution", 0.0)
    if step <= _time.MILLISECOND or (step == _time.MONOTONIC_STEP and not _has_usual_clock(loop)):
        return 0.0  # a loop with a clock of its own still has the system's step
    return step


def _has_usual_clock(loop: asyncio.AbstractEventLoop) -> bool:
    return getattr(loop.time, "__func__", None) is asyncio.BaseEventLoop.time


def refine_clock(loop: Any) -> None:
    """For a loop that is ours to change. Then `asyncio.sleep()` and timeouts are not early either."""
    if coarse_step(loop) and _has_usual_clock(loop):
        offset = loop.time() - _time.now()
        loop.time, loop._clock_resolution = lambda: _time.now() + offset, 1e-7


class _Resting(threading.local):
    def __init__(self) -> None:
        self.loops: list[asyncio.AbstractEventLoop] = []


_here = _Resting()
in_forked_child(lambda: setattr(_here, "loops", []))


@contextlib.contextmanager
def resting(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """A hosted engine's loop rests between ticks, and still counts as its thread's."""
    loops = _here.loops
    loops.append(loop)
    try:
        yield
    finally:
        loops.remove(loop)


def current_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that is running on this thread, or else the newest that rests there."""
    return running_loop() or (_here.loops[-1] if _here.loops else None)
