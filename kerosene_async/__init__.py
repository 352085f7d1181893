"""A prioritised job system, frame loop and module supervisor for Python games and asyncio apps."""

import importlib as _importlib
import sys as _sys
import types as _types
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
    from ._assets import AssetHandle, Assets, Streaming
    from ._engine import Engine
    from ._frames import (
        Clock,
        Frame,
        Signal,
        Ticker,
        every,
        next_fixed_update,
        next_frame,
        sleep,
        timeout,
        tween,
        wait_frames,
        wait_until,
    )
    from ._gate import give_way
    from ._hosted import Host
    from ._modules import Ctx, Game, Module, Phase, Restart, Scene, Scope, module
    from ._run import run
    from ._threads import (
        Mailbox,
        Pool,
        Registry,
        StopToken,
        default_workers,
        main_thread_only,
        to_thread,
    )
    from ._tools import CommandError, trace, watchdog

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
    "Signal",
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
    "to_thread",
    "trace",
    "tween",
    "wait_frames",
    "wait_until",
    "watchdog",
]


def _import_the_rest(name: str) -> object:
    parts = "_gate _threads _frames _assets _modules _assembly _tools _hosted _engine _run"
    for part in parts.split():
        names = vars(_importlib.import_module(f".{part}", __name__))
        globals().update({each: names[each] for each in names.keys() & (__all__ - globals().keys())})
    _sys.modules[__name__].__class__ = _types.ModuleType
    return globals()[name]


def _on_first_use(name: str) -> property:
    return property(lambda _: _import_the_rest(name))


# Not a `__getattr__`, beside which Python would look up every name of this module the slow way, for good.
_sys.modules[__name__].__class__ = type(
    "module",
    (_types.ModuleType,),
    {
        "__dir__": lambda _: [*globals(), *__all__],
        **{each: _on_first_use(each) for each in __all__ - globals().keys()},
    },
)
