"""What an engine gives its modules."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from .._assets._cache import EngineAssets
from .._frames._frames import Frames
from .._jobs._dispatcher import Dispatcher
from .._jobs._failure import Failure
from .._jobs._owner import Owner
from .._threads._mailbox import MailQueue
from .._threads._pool import EnginePools, Streaming

# Takes a name, a function, its owner, and what makes the context for each call. Returns what removes it.
AddCommand = Callable[[str, Callable[..., object], Owner, Callable[[], Context]], Callable[[], object]]


@dataclass(frozen=True, slots=True)
class Facilities:
    engine: Any  # only to hand on, as `ctx.engine`
    dispatcher: Dispatcher
    mail: MailQueue
    frames: Frames
    pools: EnginePools
    streaming: Streaming
    assets: EngineAssets
    housekeeping: Owner  # of the jobs that close scopes, and that start and stop the modules
    has_grace: bool
    has_game: bool
    allows_threads: bool
    threaded_tickers: bool
    add_command: AddCommand
    new_scene: Callable[[Any, object], Any]  # takes the Holdings that it is to be in, and a module
    scene_entries: Callable[[], list[Any]]  # the Entry of each open scene; any thread
    fail: Callable[[BaseException], object]  # records an error or an exit, and stops the engine; any thread
    fail_at_exit: Callable[[Failure], object]  # the run fails with it, unless it has been seen by then
