"""A prioritised job system, frame loop and module supervisor for Python games and asyncio apps."""

import importlib as _importlib
import sys as _sys
import types as _types
import typing as _typing

from . import memory as memory
from ._core import COMPILED as COMPILED
from ._core import Counter as Counter
from ._core import Job as Job
from ._core import JobGroup as JobGroup
from ._core import Limit as Limit
from ._core import Lock as Lock
from ._core import Priority as Priority
from ._core import Queue as Queue
from ._core import Semaphore as Semaphore
from ._core import Share as Share
from ._core import current_priority as current_priority
from ._core import current_share as current_share
from ._core import maybe_yield as maybe_yield
from ._core import should_yield as should_yield
from ._core import spawn as spawn
from ._errors import ClosedError as ClosedError
from ._errors import EngineThreadError as EngineThreadError
from ._errors import ModuleError as ModuleError
from ._errors import QueueFullError as QueueFullError
from ._errors import WrongThreadError as WrongThreadError
from ._jobs import Scheduler as Scheduler
from ._jobs import map as map
from ._jobs import race as race

# The rest is imported on first use, so that a program which uses only jobs starts sooner.
if _typing.TYPE_CHECKING:
    from ._assembly import EngineStats as EngineStats
    from ._assets import AssetHandle as AssetHandle
    from ._assets import Assets as Assets
    from ._assets import Streaming as Streaming
    from ._engine import Engine as Engine
    from ._frames import Clock as Clock
    from ._frames import Frame as Frame
    from ._frames import Signal as Signal
    from ._frames import Ticker as Ticker
    from ._frames import every as every
    from ._frames import next_fixed_update as next_fixed_update
    from ._frames import next_frame as next_frame
    from ._frames import sleep as sleep
    from ._frames import timeout as timeout
    from ._frames import tween as tween
    from ._frames import wait_frames as wait_frames
    from ._frames import wait_until as wait_until
    from ._gate import give_way as give_way
    from ._hosted import Host as Host
    from ._modules import Ctx as Ctx
    from ._modules import Game as Game
    from ._modules import Module as Module
    from ._modules import Phase as Phase
    from ._modules import Restart as Restart
    from ._modules import Scene as Scene
    from ._modules import Scope as Scope
    from ._modules import module as module
    from ._run import run as run
    from ._threads import Mailbox as Mailbox
    from ._threads import Pool as Pool
    from ._threads import Registry as Registry
    from ._threads import StopToken as StopToken
    from ._threads import default_workers as default_workers
    from ._threads import main_thread_only as main_thread_only
    from ._threads import to_thread as to_thread
    from ._tools import CommandError as CommandError
    from ._tools import trace as trace
    from ._tools import watchdog as watchdog
else:
    _LATER = {
        "._assembly": "EngineStats",
        "._assets": "AssetHandle Assets Streaming",
        "._engine": "Engine",
        "._frames": "Clock Frame Signal Ticker every next_fixed_update next_frame sleep timeout tween "
        "wait_frames wait_until",
        "._gate": "give_way",
        "._hosted": "Host",
        "._modules": "Ctx Game Module Phase Restart Scene Scope module",
        "._run": "run",
        "._threads": "Mailbox Pool Registry StopToken default_workers main_thread_only to_thread",
        "._tools": "CommandError trace watchdog",
    }
    _HOMES = {name: part for part, names in _LATER.items() for name in names.split()}
    __all__ = sorted(name for name in [*globals(), *_HOMES] if name[0].isalpha())

    def _import_the_rest(wanted: str) -> object:
        for name, part in _HOMES.items():
            globals()[name] = getattr(_importlib.import_module(part, __name__), name)
        _sys.modules[__name__].__class__ = _types.ModuleType
        return globals()[wanted]

    # Not a `__getattr__`, beside which Python would look up every name of this module the slow way, for good.
    _lazy = {name: property(lambda _, name=name: _import_the_rest(name)) for name in _HOMES}
    _lazy["__dir__"] = lambda _: [*globals(), *_HOMES]
    _sys.modules[__name__].__class__ = type("module", (_types.ModuleType,), _lazy)
