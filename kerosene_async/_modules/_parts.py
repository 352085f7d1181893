"""What all modules of one engine share: its settings, its parts, and its record of fatal errors."""

from __future__ import annotations

import asyncio
import itertools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from .. import _checks
from .._assets import EngineAssets, Streaming
from .._core import Failure, Latch, Owner, Role
from .._errors import log
from .._frames import Beat, Clock, Frames, TickerSet
from .._jobs import QUIET_TURNS_BESIDE_FUTURES, Grace, IdleWatch, Scheduler, Timeouts, open_for_engine
from .._threads import EnginePools, LoopWaker, MailQueue, PoolSet, ThreadSet, ThreadStats
from ._autosave import Savers
from ._runner import NOT_YET, Entry, Runner

T = TypeVar("T")

DEFAULT_GRACE = 1.0


class Provider(Generic[T]):
    """To a type checker: a @module function that yields a T."""

    name: str


@dataclass
class StandIns:
    """A test's fakes, by the key under which `get` gives them."""

    fakes: dict[type | str, Any] = field(default_factory=dict)
    unused: set[type | str] = field(default_factory=set)  # names that matched no module, and were never read


@dataclass(slots=True)
class Settings:
    """What an engine is made from. run(), hosted() and tests change some before it is entered."""

    entries: list[Entry]  # the user's modules, in start order
    fps: float | None
    fixed_hz: float
    workers: int
    timeouts: Timeouts
    grace: float | None
    max_mail: int
    vsync: bool
    are_workers_chosen: bool  # by the user
    is_hosted: bool = False
    default_grace: float | None = None  # in place of DEFAULT_GRACE
    # Each takes the Assembly. What it returns is held from before the first preload to after the last stop.
    tools: tuple[Callable[[Any], AbstractContextManager[Any]], ...] = ()
    stand_ins: StandIns = field(default_factory=StandIns)
    threads_without_workers: bool = False  # a test's: pool calls are jobs, yet ctx.thread() works


class Workers(NamedTuple):
    """The threads, tickers and pools of one Lifetime. Most scopes have none, and never make this."""

    threads: ThreadSet
    tickers: TickerSet
    pools: PoolSet

    def request_stop(self) -> None:
        self.tickers.request_stop()
        self.threads.request_stop()


class EngineParts:
    """The base of Assembly, which adds the parts that lie above modules, and sets these three names."""

    engine: Any  # only to hand on, as `ctx.engine`
    scene_entry: Callable[[object, Timeouts], Entry]
    # Takes a name, a function, its owner, and what makes the context for each call. Returns what removes it.
    add_command: Callable[[str, Callable[..., object], Owner, Callable[[], Context]], Callable[[], object]]

    def __init__(self, settings: Settings, scheduler: Scheduler, clock: Clock, stopped: Latch) -> None:
        self.settings = settings
        self.clock = clock
        self.stopped = stopped
        self.stop_asked = Latch()
        self.errors: list[BaseException] = []  # fatal errors and exits, in order; any thread appends
        self.failing_at_exit: dict[str, Failure] = {}  # by source, of which there are only so many
        is_virtual = settings.fps is None
        self.is_stepped = is_virtual and not settings.is_hosted
        self.dispatcher = dispatcher = open_for_engine(scheduler, self.fail)
        self.housekeeping = Owner(dispatcher, "the engine", Role.ENGINE)  # of the jobs that start and stop
        self.housekeeping.steps_in_frames = True  # so that a scope closes in the frame that closes it
        self.mail = MailQueue(dispatcher, not settings.workers, settings.max_mail, settings.fps)
        self.pools = EnginePools(dispatcher, settings.workers, settings.are_workers_chosen)
        self.streaming = Streaming()
        self.assets = EngineAssets()
        self.frames = Frames(
            dispatcher,
            self.mail,
            self.pools.gate,
            clock,
            Beat(1 / (settings.fps or settings.fixed_hz), settings.fixed_hz, is_virtual),
            settings.vsync,
            self._threads_busy_since,
            self.fail,
        )
        self.savers = Savers(dispatcher, self.frames.times)
        # These three let statistics and `get` do without a walk through every scope.
        self.modules: list[Runner] = []
        self.scenes: dict[Runner, None] = {}
        self.workers: dict[Workers, Timeouts] = {}
        self.scene_ranks = itertools.count(1)
        self._stop_waker = LoopWaker(dispatcher.loop, self._begin_stop)

    def get(self, key: object, asker: Runner | None) -> Any:
        """A module sees earlier ones. A scene, and the engine, see all. Any thread."""
        visible, label = self.modules, "the engine" if asker is None else asker.owner.label
        if asker is not None:
            visible = asker.chain[:-1] + visible if asker.outer else visible[: visible.index(asker)]
        return find(key, [each.entry for each in visible], self.settings.stand_ins, label, self.scenes)

    def thread_stats(self) -> list[ThreadStats]:
        return [
            row for each in self.workers.copy() for row in each.threads.stats() + each.tickers.threads.stats()
        ]

    def _threads_busy_since(self, moment: float) -> list[str]:
        """The pools that ran calls. If none did, the managed threads and tickers, any of which may have."""
        return self.pools.busy_since(moment) or [thread.name for thread in self.thread_stats()]

    def new_grace(self) -> Grace | None:
        idle = self.savers.halted.idle
        if (given := self.settings.grace) is None:
            seconds = self.settings.default_grace or DEFAULT_GRACE
            return Grace(self.dispatcher, seconds, self.settle if self.is_stepped else None, idle)
        return Grace(self.dispatcher, given, None, idle) if given else None

    async def settle(self, most: float = math.inf) -> None:
        """Wait for jobs, pool calls and mail to run out, for at `most` seconds of the scheduler's timer."""
        until = self.dispatcher.turns.stamp + most
        watch = IdleWatch(self.dispatcher, QUIET_TURNS_BESIDE_FUTURES)
        while self.dispatcher.turns.stamp < until:
            if self.mail.queue or self.pools.have_calls():
                watch.note_work()
                await asyncio.sleep(0.001 if self.settings.workers and not watch.saw_work() else 0)
            elif watch.is_idle():
                return
            else:
                await asyncio.sleep(0)

    def stop(self) -> None:
        """Any thread, or a signal handler: so it only sets flags, and leaves the rest to the loop."""
        if not self.dispatcher.stopping:
            self.dispatcher.stopping = self.dispatcher.root.closed = True
            self._stop_waker.wake()

    def _begin_stop(self) -> None:
        self.stop_asked.open()
        for runner in self.modules:
            runner.interrupt()

    @property
    def error(self) -> BaseException | None:
        return self.errors[0] if self.errors else None

    def fail(self, error: BaseException) -> None:
        """Record an error or an exit, and stop. Any thread."""
        # The first is raised, but `sys.exit()` must not make a success of a stop that has failed.
        comes_first = isinstance(error, Exception) and all(map(is_clean_exit, self.errors))
        self.errors.insert(0 if comes_first else len(self.errors), error)
        self.stop()
        if error is not self.error:
            log_lost_exit(error)

    def fail_at_exit(self, failure: Failure) -> None:
        """The run fails with this when it ends, unless someone has seen it by then."""
        if self.failing_at_exit.setdefault(failure.source, failure).seen:
            self.failing_at_exit[failure.source] = failure


def is_clean_exit(error: BaseException | None) -> bool:
    return isinstance(error, SystemExit) and not error.code


def log_lost_exit(error: BaseException | None) -> None:
    """For an error that will not be raised. Any other kind than an exit has been logged already."""
    if isinstance(error, SystemExit | KeyboardInterrupt):
        log.warning("%r came while the engine was stopping for an earlier reason, which is raised", error)


def key_of(what: str, key: object) -> type | str:
    if isinstance(key, Provider):
        return key.name
    if not isinstance(key, type | str):
        raise TypeError(f"{what} a @module function, a class or a module's name, not {_checks.describe(key)}")
    return key


def find(
    key: object, visible: list[Entry], stand_ins: StandIns, asker: str, scenes: dict[Runner, None]
) -> Any:
    """What `get(key)` gives: a test's stand-in, else the first match. `scenes` only explain a miss."""
    key = key_of("get() needs", key)
    if key in stand_ins.fakes:
        stand_ins.unused.discard(key)
        return stand_ins.fakes[key]
    for entry in visible:
        if entry.provides is not NOT_YET and _matches(entry, key):
            return entry.provides
    wanted = repr(key) if isinstance(key, str) else key.__qualname__
    if any(scene.entry not in visible and _matches(scene.entry, key) for scene in scenes.copy()):
        raise LookupError(
            f"{asker} cannot get {wanted}: it is a scene, which only itself and the scenes within it "
            "can get. Keep the instance that you started, or call get() on the scope that "
            "ctx.start() or replace() returned."
        )
    names = [entry.name + " (not started yet)" * (entry.provides is NOT_YET) for entry in visible]
    raise LookupError(
        f"{asker} found no module that provides {wanted}, among: {', '.join(names)}. "
        "A module sees those listed before it, once they have started."
    )


def _matches(entry: Entry, key: type | str) -> bool:
    return entry.name == key if isinstance(key, str) else isinstance(entry.provides, key)
