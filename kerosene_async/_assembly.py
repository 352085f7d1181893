"""Assembly: one open engine, as the ways in and the tools see it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ._collector import CollectorStats
from ._core import Dispatcher, Latch, Role, calling_job, owner_of
from ._errors import ClosedError, ModuleError, log
from ._frames import (
    Clock,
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
from ._gate import engine_threads
from ._jobs import Scheduler, SchedulerStats, close_for_engine, scheduler_stats
from ._modules import EngineParts, ModuleStats, Settings, Supervisor, scene_entry
from ._platform import IN_BROWSER, PageDisplay
from ._threads import MailStats, PoolStats, ThreadStats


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
    gc: CollectorStats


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


class Assembly(EngineParts):
    """The parts that modules share, and those that drive and watch them: driver, supervisor and tools."""

    def __init__(
        self, engine: object, settings: Settings, scheduler: Scheduler, clock: Clock, stopped: Latch
    ) -> None:
        super().__init__(settings, scheduler, clock, stopped)
        self.engine, self.scene_entry = engine, scene_entry
        self.dispatcher.locals[Assembly] = self
        self.tools = contextlib.ExitStack()  # closed after the last module has stopped
        self.driver = _driver_for(settings)(self.dispatcher, self.frames)
        self.supervisor = Supervisor(self, self.driver.start)
        self._scheduler = scheduler

    def begin(self, on_failed: Callable[[], object]) -> None:
        """`on_failed` is called once the engine has stopped, if it has a fatal error."""
        engine_threads.append(self.dispatcher.thread)
        self.tools.callback(self.pools.gate.end)  # a frame that fails or is abandoned does not get that far
        try:
            for tool in self.settings.tools:
                self.tools.enter_context(tool(self))
        except Exception as error:
            self.fail(error)
        self.supervisor.begin(lambda: self._take_apart(on_failed))

    def _take_apart(self, on_failed: Callable[[], object]) -> None:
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
        self.stopped.open()
        if self.error is not None:  # after `stopped` has opened, so that whoever watches is told first
            on_failed()

    @property
    def running(self) -> bool:
        return bool(self.supervisor.started.value) and not self.dispatcher.stopping

    def stop_without_grace(self) -> None:
        """Any thread: for when the process has only seconds left, which the modules need to save."""
        self.stop()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.dispatcher.loop.call_soon_threadsafe(self.supervisor.end_grace)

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

    def stats(self) -> EngineStats:
        jobs = self.dispatcher.count_jobs(Role.USER)
        modules: dict[str, ModuleStats] = {}
        last_number: dict[str, int] = {}
        for runner in (*self.modules, *self.scenes):
            key = name = runner.entry.name
            while key in modules:  # several scenes can have one name, so later ones are numbered
                last_number[name] = last_number.get(name, 1) + 1
                key = f"{name}-{last_number[name]}"
            modules[key] = runner.stats(jobs.get(runner.owner.account, 0))
        scheduler = scheduler_stats(self.dispatcher)
        return EngineStats(
            frames=self.frames.log.stats(),
            jobs=scheduler,
            modules=modules,
            tickers=tuple(ticker for each in self.workers.copy() for ticker in each.tickers.stats()),
            threads=tuple(self.thread_stats()),
            pools=tuple(pool.stats() for pool in list(self.pools.open)),
            mail=self.mail.stats(),
            gc=scheduler.gc,
        )
