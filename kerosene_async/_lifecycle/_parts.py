"""What an open engine's modules share."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._frames._clock import Clock
from .._frames._loop import FrameLoop
from .._jobs._dispatcher import Dispatcher
from .._jobs._owner import Owner
from .._threads._pool import Pool
from .._threads._post_office import PostOffice

if TYPE_CHECKING:
    from .._engine import Engine
    from .._streaming import Streaming


@dataclass
class Audit:
    """What only a test keeps."""

    left_behind: list[str] = field(default_factory=list)  # the names of threads
    # By scope: its label, and the error that closed it; None once someone has read that.
    unread: dict[object, tuple[str, BaseException] | None] = field(default_factory=dict)


@dataclass(eq=False)
class Parts:
    """Also `dispatcher.parts`, through which pools and game-time waits find their engine."""

    engine: Engine
    dispatcher: Dispatcher
    office: PostOffice
    clock: Clock
    frames: FrameLoop
    streaming: Streaming
    housekeeping: Owner  # of the jobs that close scopes and conduct the start and stop
    workers: int
    allows_threads: bool  # ctx.thread(); in a test, even without workers
    fail: Callable[[BaseException], object] = field(init=False)  # records an error or an exit, and stops
    attached: ExitStack = field(default_factory=ExitStack)  # closed after the last module has stopped
    halted: bool = False  # the world stands still, for the modules to stop
    audit: Audit | None = None
    pools: weakref.WeakKeyDictionary[Pool, None] = field(default_factory=weakref.WeakKeyDictionary)
