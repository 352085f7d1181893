"""A hosted engine's loop rests between ticks, and still counts as its thread's."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Iterator

from .. import _platform
from ._asyncio_private import running_loop


class _Resting(threading.local):
    def __init__(self) -> None:
        self.loops: list[asyncio.AbstractEventLoop] = []


_here = _Resting()
_platform.in_forked_child(lambda: setattr(_here, "loops", []))


@contextlib.contextmanager
def resting(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    loops = _here.loops
    loops.append(loop)
    try:
        yield
    finally:
        loops.remove(loop)


def current_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that is running on this thread, or else the newest that rests there."""
    return running_loop() or (_here.loops[-1] if _here.loops else None)
