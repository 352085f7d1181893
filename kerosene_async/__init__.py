"""A prioritised job system, frame loop and module supervisor for Python games and asyncio apps."""

from . import memory
from ._assembly import EngineStats
from ._assets._asset import AssetHandle
from ._assets._cache import Assets
from ._engine import Engine
from ._errors import ClosedError, EngineThreadError, ModuleError, QueueFullError, WrongThreadError
from ._frames._clock import Clock
from ._frames._sequence import Frame
from ._frames._ticker import Ticker
from ._frames._waits import every, next_fixed_update, next_frame, sleep, timeout, wait_frames, wait_until
from ._hosted import Host
from ._jobs._counter import Counter
from ._jobs._dispatcher import COMPILED
from ._jobs._group import JobGroup
from ._jobs._job import Job
from ._jobs._limit import Limit
from ._jobs._locks import Lock, Semaphore
from ._jobs._map import map, race
from ._jobs._priority import Priority
from ._jobs._scheduler import Scheduler
from ._jobs._share import Share, current_share
from ._jobs._spawn import current_priority, spawn
from ._jobs._yield import maybe_yield, should_yield
from ._lifecycle._ctx import Ctx, Scope
from ._lifecycle._hooks import Phase
from ._lifecycle._services import Restart
from ._module import Game, Module, Scene, module
from ._run import run
from ._threads._gate import give_way, main_thread_only
from ._threads._mailbox import Mailbox
from ._threads._pool import Pool, Streaming
from ._threads._registry import Registry
from ._threads._workers import StopToken, default_workers
from ._tools._command import CommandError
from ._tools._trace import trace
from ._tools._watchdog import watchdog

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
