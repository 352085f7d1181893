"""Assembly: the parts of one open engine, put together."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ._assets import EngineAssets
from ._core import Dispatcher, Latch, Owner, Role, calling_job, owner_of
from ._errors import ClosedError, ModuleError, log
from ._frames import (
    DEFAULT_GROWTH,
    Beat,
    Clock,
    Collector,
    CollectorStats,
    Driver,
    Frames,
    FrameStats,
    PacedDriver,
    PageDriver,
    SteppedDriver,
    TickDriver,
    TickerStats,
    VsyncDriver,
)
from ._jobs import (
    QUIET_TURNS_BESIDE_FUTURES,
    Grace,
    IdleWatch,
    Scheduler,
    SchedulerStats,
    Timeouts,
    close_for_engine,
    open_for_engine,
    scheduler_stats,
)
from ._modules import (
    AddCommand,
    BaseModule,
    Ctx,
    Entry,
    Facilities,
    Holdings,
    ModuleStats,
    Phase,
    Scenes,
    StandIns,
    Supervisor,
    engines_own,
)
from ._platform import IN_BROWSER, PageDisplay
from ._threads import (
    MOST_STREAMING_WORKERS,
    EnginePools,
    MailQueue,
    MailStats,
    PoolStats,
    Streaming,
    ThreadStats,
    engine_threads,
    open_streaming,
)

DEFAULT_GRACE = 1.0


@dataclass(frozen=True, slots=True)
class Settings:
    """What an engine is made from."""

    entries: list[Entry]  # the user's modules, in start order
    fps: float | None
    fixed_hz: float
    workers: int
    timeouts: Timeouts
    grace: float | None
    max_mail: int
    vsync: bool
    is_hosted: bool = False
    # Each makes a context manager, which is held from before the first preload to after the last stop.
    tools: tuple[Callable[[Assembly], contextlib.AbstractContextManager[Any]], ...] = ()
    manage_gc: bool | None = None  # False only times the collector; None does not even do that
    gc_growth: float = DEFAULT_GROWTH
    stand_ins: StandIns = field(default_factory=StandIns)
    threads_without_workers: bool = False  # a test's: pool calls are jobs, yet ctx.thread() works


@dataclass(frozen=True, slots=True)
class EngineStats:
    """What `engine.stats()` returns. It is frozen, so any thread may read it."""

    frames: FrameStats
    jobs: SchedulerStats
    modules: Mapping[str, ModuleStats]
    """By name, in start order; then the scenes."""
    tickers: tuple[TickerStats, ...]
    threads: tuple[ThreadStats, ...]
    pools: tuple[PoolStats, ...]
    mail: MailStats
    gc: CollectorStats | None
    """None unless under run() or hosted(): an embedded engine leaves the collector alone."""


class StreamingModule(BaseModule):
    name = "streaming"

    def __init__(self, workers: int) -> None:
        self._workers = min(workers, MOST_STREAMING_WORKERS)

    async def preload(self, ctx: Ctx) -> None:
        open_streaming(ctx.streaming, ctx.pool("load", self._workers))


def _driver_for(settings: Settings) -> Callable[[Dispatcher, Frames], Driver]:
    if settings.is_hosted:
        return TickDriver
    if settings.fps is None:
        return SteppedDriver
    if IN_BROWSER:
        period = 1 / settings.fps
        return functools.partial(
            PageDriver, display=PageDisplay(period), period=0.0 if settings.vsync else period
        )
    return VsyncDriver if settings.vsync else PacedDriver


class Assembly:
    """Only the floors above see it. Each part below gets what it needs through its constructor."""

    def __init__(
        self,
        engine: object,
        settings: Settings,
        scheduler: Scheduler,
        clock: Clock,
        add_command: AddCommand,
        stopped: Latch,
        on_stopped: Callable[[], object],
    ) -> None:
        self.settings = settings
        self.clock = clock
        is_virtual = settings.fps is None
        self.is_stepped = is_virtual and not settings.is_hosted
        self.stopped = stopped
        self.tools = contextlib.ExitStack()  # closed after the last module has stopped
        self.dispatcher = dispatcher = open_for_engine(scheduler, self.fail)
        dispatcher.locals[Assembly] = self
        self.mail = MailQueue(dispatcher, not settings.workers, settings.max_mail, settings.fps)
        self.pools = EnginePools(dispatcher, settings.workers)
        self._collector = (
            None
            if settings.manage_gc is None
            else Collector(dispatcher.instruments, settings.manage_gc, settings.gc_growth)
        )
        beat = Beat(1 / (settings.fps or settings.fixed_hz), settings.fixed_hz, is_virtual)
        self.frames = Frames(
            dispatcher,
            self.mail,
            self.pools.gate,
            clock,
            beat,
            settings.vsync,
            self._collector,
            self._threads_busy_since,
            self.fail,
        )
        self.driver = _driver_for(settings)(dispatcher, self.frames)
        self.scenes = Scenes(settings.stand_ins)
        self.assets = EngineAssets()
        facilities = Facilities(
            engine,
            dispatcher,
            self.mail,
            self.frames,
            self.pools,
            Streaming(),
            self.assets,
            housekeeping=Owner(dispatcher, "the engine", Role.ENGINE),
            new_grace=self._new_grace,
            has_game=any(entry.phase is Phase.GAME for entry in settings.entries),
            allows_threads=bool(settings.workers) or settings.threads_without_workers,
            threaded_tickers=bool(settings.workers) and not is_virtual,
            add_command=add_command,
            new_scene=self.scenes.new,
            scene_entries=self.scenes.entries,
            fail=self.fail,
            fail_at_exit=lambda failure: self.supervisor.fail_at_exit(failure),
        )
        streaming = engines_own(StreamingModule(settings.workers), settings.entries, settings.timeouts)
        self.entries = self.scenes.modules = [streaming, *settings.entries]
        self.supervisor: Supervisor = Supervisor(
            facilities,
            self.entries,
            settings.stand_ins,
            settings.timeouts,
            stopped,
            self.driver.start,
            self._take_apart,
        )
        self._scheduler = scheduler
        self._on_stopped = on_stopped

    def _new_grace(self) -> Grace | None:
        if (given := self.settings.grace) is None:
            return Grace(self.dispatcher, DEFAULT_GRACE, self.settle if self.is_stepped else None)
        return Grace(self.dispatcher, given) if given else None

    def begin(self) -> None:
        engine_threads.append(self.dispatcher.thread)
        self.tools.callback(self.pools.gate.end)  # a frame that fails or is abandoned does not get that far
        try:
            if self._collector is not None:
                self.tools.enter_context(self._collector.installed())
            for tool in self.settings.tools:
                self.tools.enter_context(tool(self))
        except Exception as error:
            self.fail(error)
        self.supervisor.begin()

    def _threads_busy_since(self, moment: float) -> list[str]:
        """The pools that ran calls. If none did, the managed threads and tickers, any of which may have."""
        return self.pools.busy_since(moment) or [thread.name for thread in self._thread_stats()]

    def _holdings(self) -> list[Holdings]:
        return [each for runner in self.supervisor.runners for each in runner.holdings.with_scopes()]

    def _thread_stats(self) -> list[ThreadStats]:
        return [
            thread
            for each in self._holdings()
            for thread in each.threads.stats() + each.tickers.threads.stats()
        ]

    def _take_apart(self) -> None:
        if dropped := self.pools.close_abandoned():
            error = ModuleError(f"{dropped} submitted calls never ran, on a pool whose block was left behind")
            log.error("%s: allow longer with stop_timeout, or use ctx.pool()", error)
            self.fail(error)
        self.mail.close()
        self.frames.refuse_waits()
        close_for_engine(self._scheduler)
        with contextlib.suppress(ValueError):  # this is a forked child
            engine_threads.remove(self.dispatcher.thread)
        try:
            self.tools.close()
        except Exception as error:
            self.fail(error)
        if self.dispatcher.adoption is not None:
            self.dispatcher.adoption.close()  # again, since a tool may have had its own task factory on top
        self.stopped.open()
        self._on_stopped()

    @property
    def running(self) -> bool:
        return bool(self.supervisor.started.value) and not self.supervisor.stopping

    @property
    def error(self) -> BaseException | None:
        return self.supervisor.errors[0] if self.supervisor.errors else None

    def stop(self) -> None:
        self.supervisor.request_stop()

    def fail(self, error: BaseException) -> None:
        self.supervisor.fail(error)

    async def step(self, frames: int, dt: float | None = None) -> None:
        if self.error is None:
            if not self.running:
                raise ClosedError("the engine is not running: step it inside `async with`, before stop()")
            job = calling_job()
            if job is not None and (not owner_of(job).is_users or job in self.frames.jobs):
                raise RuntimeError(
                    f"{job.get_name()!r} cannot await step(): call it from outside hooks and frames"
                )
            await self.driver.step(frames, 1 / self.settings.fixed_hz if dt is None else dt)
        if self.error is not None:
            raise self.error

    async def settle(self, most: float = math.inf) -> None:
        """`most` is in seconds of the scheduler's timer."""
        if (job := calling_job()) is not None and owner_of(job).dispatcher is self.dispatcher:
            raise RuntimeError(
                f"job {job.get_name()!r} cannot await settle(): call it from outside the engine's jobs"
            )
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

    def stats(self) -> EngineStats:
        modules = {runner.entry.name: runner.stats() for runner in self.supervisor.runners}
        self.scenes.add_stats(modules)
        return EngineStats(
            frames=self.frames.log.stats(),
            jobs=scheduler_stats(self.dispatcher),
            modules=modules,
            tickers=tuple(ticker for each in self._holdings() for ticker in each.tickers.stats()),
            threads=tuple(self._thread_stats()),
            pools=tuple(pool.stats() for pool in list(self.pools.open)),
            mail=self.mail.stats(),
            gc=None if self._collector is None else self._collector.stats(),
        )
