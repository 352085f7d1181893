"""An event loop of the engine's own, for run() and hosted()."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
from collections.abc import Collection, Iterator
from typing import Any

from . import _platform, _time
from ._jobs._eviction import leave_tasks_behind

# Beside a busy Python thread, every loop turn waits this long for the GIL. The default is 5 ms.
_SWITCH_INTERVAL = 0.0002

_LEAST_WAIT = 0.05  # for a task to take its cancellation, however short the stop timeout


def new_loop() -> asyncio.AbstractEventLoop:
    _fill_standard_descriptors()
    return _platform.new_loop()


def _fill_standard_descriptors() -> None:
    """If one is closed, the loop would be given its number, and uvloop aborts when it closes that."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


@contextlib.contextmanager
def short_switch_interval() -> Iterator[None]:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_INTERVAL))
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


async def clear_loop(timeout: float) -> None:
    """End the plain tasks and async generators as asyncio.run() does, but with a deadline for each step."""
    loop = asyncio.get_running_loop()
    timeout = min(timeout, _time.LONGEST_WAIT)
    await _end_tasks(timeout, ())  # first, since one may be inside a generator
    stubborn = _other_tasks()
    leave_tasks_behind(stubborn, timeout)
    await asyncio.wait([loop.create_task(loop.shutdown_asyncgens())], timeout=timeout)
    await _end_tasks(timeout, stubborn)
    await loop.shutdown_default_executor()
    leave_tasks_behind(_other_tasks() - stubborn, timeout)


async def _end_tasks(timeout: float, spared: Collection[asyncio.Task[Any]]) -> None:
    """Cancel each task once, and then those that their clean-up has started."""
    deadline = _time.now() + timeout
    while tasks := _other_tasks().difference(spared):
        for task in tasks:
            with contextlib.suppress(RecursionError):  # it waits for itself
                task.cancel()
        await asyncio.wait(tasks, timeout=max(deadline - _time.now(), _LEAST_WAIT))
        if _time.now() >= deadline or not all(task.done() for task in tasks):
            return


def _other_tasks() -> set[asyncio.Task[Any]]:
    return asyncio.all_tasks() - {asyncio.current_task()}
