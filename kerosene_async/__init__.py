"""A prioritised job system, frame loop and module supervisor for Python games and asyncio apps."""

import importlib as _importlib
import typing as _typing

from . import memory
from ._core import (
    COMPILED,
    Counter,
    Job,
    JobGroup,
    Limit,
    Lock,
    Priority,
    Queue,
    Semaphore,
    Share,
    current_priority,
    current_share,
    maybe_yield,
    should_yield,
    spawn,
)
from ._errors import ClosedError, EngineThreadError, ModuleError, QueueFullError, WrongThreadError
from ._jobs import Scheduler, map, race

# The rest is imported on first use, so that a program which uses only jobs starts sooner.
if _typing.TYPE_CHECKING:
    from ._assembly import EngineStats
    from ._assets import AssetHandle, Assets
    from ._engine import Engine
    from ._frames import (
        Clock,
        Frame,
        Ticker,
        every,
        next_fixed_update,
        next_frame,
        sleep,
        timeout,
        wait_frames,
        wait_until,
    )
    from ._hosted import Host
    from ._module import Game, Module, Scene, module
    from ._modules import Ctx, Phase, Restart, Scope
    from ._run import run
    from ._threads import (
        Mailbox,
        Pool,
        Registry,
        StopToken,
        Streaming,
        default_workers,
        give_way,
        main_thread_only,
    )
    from ._tools import CommandError, trace, watchdog
else:
    _PARTS = "_threads _frames _assets _modules _assembly _tools _hosted _engine _module _run"  # lowest first

    def __getattr__(name):
        for part in _PARTS.split() if name in __all__ else ():
            if name in (names := vars(_importlib.import_module(f".{part}", __name__))):
                return globals().setdefault(name, names[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "COMPILED",
    "AssetHandle",
    "Assets",
    "Clock",
    "ClosedError",
    "CommandError",
    "Counter",
    "Ctx",
    "Engine",
    "EngineStats",
    "EngineThreadError",
    "Frame",
    "Game",
    "Host",
    "Job",
    "JobGroup",
    "Limit",
    "Lock",
    "Mailbox",
    "Module",
    "ModuleError",
    "Phase",
    "Pool",
    "Priority",
    "Queue",
    "QueueFullError",
    "Registry",
    "Restart",
    "Scene",
    "Scheduler",
    "Scope",
    "Semaphore",
    "Share",
    "StopToken",
    "Streaming",
    "Ticker",
    "WrongThreadError",
    "current_priority",
    "current_share",
    "default_workers",
    "every",
    "give_way",
    "main_thread_only",
    "map",
    "maybe_yield",
    "memory",
    "module",
    "next_fixed_update",
    "next_frame",
    "race",
    "run",
    "should_yield",
    "sleep",
    "spawn",
    "timeout",
    "trace",
    "wait_frames",
    "wait_until",
    "watchdog",
]
