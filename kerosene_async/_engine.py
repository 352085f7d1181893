"""Engine: the public handle on an Assembly and its console."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any, Self, TypeVar, overload

from . import _checks
from ._assembly import Assembly, EngineStats
from ._collector import DEFAULT_GROWTH, collect_all
from ._core import (
    DEFAULT_MINIMUM_SHARE,
    DEFAULT_TIME_SLICE,
    Latch,
    calling_job,
    is_finalising,
    keep_cancellation,
    owner_of,
)
from ._errors import ClosedError, log
from ._frames import Clock
from ._hosted import Host
from ._jobs import (
    OnError,
    Scheduler,
    Timeouts,
    Wrap,
    check_grace,
    choose_gc,
    is_own_job_calling,
    timeouts_for,
    wait_through_cancel,
)
from ._modules import Game, Provider, Settings, find, is_clean_exit, log_lost_exit, plan
from ._threads import MAX_QUEUED, Mailbox, workers_for_engine
from ._time import CountingTimer
from ._tools import Console, add_command

T = TypeVar("T")


class Engine:
    """Runs modules, frames and jobs on any asyncio loop, in `async with`. It changes nothing process-wide.

    Entering starts the modules. Any task may leave, which stops them in reverse, and finishes even if it is
    cancelled. After a fatal error the engine stops, cancels the task that entered it, and raises the error
    on leaving.

    `fps=None` runs frames only through `step()`; `math.inf` is uncapped. `workers=0` starts no thread.
    The modules' `present` hooks end each frame. With `vsync`, frames follow the refresh that those wait for.
    When it stops, jobs get `grace` seconds to finish before they are cancelled, and then drains get as long:
    by default 1 s, which on virtual time takes no real time. Cancelling the leaving task cuts that short.
    What will not stop is left behind after `stop_timeout`: by default 5 s, and 60 s for a `stop` hook.
    The options from `time_slice` on are those of Scheduler; the timer also decides when frames are due.
    """

    # So that a slip such as `engine.paused = True` is an error.
    __slots__ = (
        "__weakref__",
        "_console",
        "_entering_task",
        "_opened",
        "_settings",
        "_stop_asked",
        "_stopped",
        "clock",
        "scheduler",
    )

    def __init__(
        self,
        modules: Iterable[AbstractAsyncContextManager[Any]] = (),
        *,
        game: Game | None = None,
        fps: float | None = 60,
        fixed_hz: float = 60,
        vsync: bool | None = None,
        workers: int | None = None,
        stop_timeout: float | None = None,
        grace: float | None = None,
        max_mail: int = MAX_QUEUED,
        time_slice: float = DEFAULT_TIME_SLICE,
        timer: Callable[[], float] | None = None,
        adopt_tasks: bool = True,
        minimum_share: float = DEFAULT_MINIMUM_SHARE,
        wrap: Wrap | None = None,
        on_error: OnError | None = None,
        manage_gc: bool | None = None,
        gc_growth: float = DEFAULT_GROWTH,
    ) -> None:
        timeouts = timeouts_for("stop_timeout", stop_timeout, Timeouts())
        self._settings = Settings(
            fps=None if fps is None else _checks.number("fps", fps, infinite=True),
            fixed_hz=_checks.number("fixed_hz", fixed_hz),
            workers=workers_for_engine(workers),
            are_workers_chosen=workers is not None,
            timeouts=timeouts,
            grace=None if grace is None else check_grace(grace),
            max_mail=_checks.whole_number("max_mail", max_mail, 1),
            vsync=vsync is not None and _checks.flag("vsync", vsync),
            entries=plan(modules, game, timeouts, bool(vsync)),
        )
        if timer is None and fps is None:
            timer = CountingTimer()
        self.scheduler = Scheduler(
            time_slice,
            stop_timeout=timeouts.ignoring,
            timer=timer,
            adopt_tasks=adopt_tasks,
            minimum_share=minimum_share,
            wrap=wrap,
            on_error=on_error,
            manage_gc=manage_gc,
            gc_growth=gc_growth,
        )
        """Jobs spawned here from outside any module are cancelled first when the engine stops."""
        self.clock = Clock()
        self._opened: Assembly | None = None
        self._stop_asked = False
        self._stopped = Latch()

    async def __aenter__(self) -> Self:
        if self._opened is not None:
            raise RuntimeError("an Engine can be entered only once: make a new one")
        self._entering_task = EnteringTask()
        self._opened = assembly = Assembly(self, self._settings, self.scheduler, self.clock, self._stopped)
        self._console = Console(assembly)
        assembly.add_command = functools.partial(add_command, self._console)
        if self._stop_asked:
            assembly.stop()
        assembly.begin(self._entering_task.interrupt)
        try:
            await assembly.supervisor.started.wait()
        except asyncio.CancelledError as error:
            await self.__aexit__(type(error), error, error.__traceback__)
            raise
        if self.error is not None:
            await self.__aexit__(None, None, None)
        self._entering_task.in_body = True
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._assembly.dispatcher.check_thread("leave an engine")
        self._entering_task.leave(error, self.error, self._assembly.dispatcher.stopping)
        self.stop()
        if is_finalising(error):
            return
        if is_own_job_calling(self._assembly.dispatcher):
            await self.wait_stopped()  # the stop waits for this job, so its cancellation must get through
        cancelled = await wait_through_cancel(self._stopped.wait, self._assembly.supervisor.end_grace)
        if (outcome := self._entering_task.outcome(self.error, cancelled)) is not None:
            raise outcome

    def hosted(self, *, manage_gc: bool | None = None, gc_growth: float = DEFAULT_GROWTH) -> Host:
        """For synchronous code: `with engine.hosted() as host:`, and then `host.tick()` for each frame.

        `manage_gc` and `gc_growth` come before the engine's own. With neither, the collector is left alone.
        """
        choose_gc(self.scheduler, manage_gc, gc_growth, by_default=False)
        return Host(self, self._settings)

    @property
    def running(self) -> bool:
        """True from when every module has started until a stop is asked for. Any thread."""
        return self._opened is not None and self._opened.running

    @property
    def error(self) -> BaseException | None:
        """The first fatal error or SystemExit, which leaving will raise. Any thread."""
        return None if self._opened is None else self._opened.error

    @property
    def mailbox(self) -> Mailbox:
        """From any thread to the engine's. Raises ClosedError before the engine is entered."""
        return Mailbox(self._assembly.mail, None)

    @property
    def console(self) -> Console:
        """The commands: `await engine.console.execute(line)`. Raises ClosedError before it is entered."""
        if self._opened is None:
            raise ClosedError("the engine is not open yet: use its console inside its `async with` block")
        return self._console

    def stop(self) -> None:
        """Ask the modules to stop; the body of `async with` runs on. Any thread, any number of times."""
        self._stop_asked = True
        if self._opened is not None:
            self._opened.stop()

    async def wait_stopped(self) -> None:
        """Suspend until every module has stopped; then see `error`. Any loop; can be cancelled.

        One of the engine's own jobs cannot outlast it, and is cancelled as soon as it begins to stop.
        """
        if self._opened is not None:
            self._opened.frames.scripts.note_wait()
        await self._stopped.wait()

    @overload
    def get(self, key: type[T] | Provider[T], /) -> T: ...
    @overload
    def get(self, key: str, /) -> Any: ...
    def get(self, key: object, /) -> Any:
        """What a module provides, as `Ctx.get`. Any thread."""
        if self._opened is None:
            return find(key, self._settings.entries, self._settings.stand_ins, "the engine", {})
        return self._opened.get(key, None)

    def stats(self) -> EngineStats:
        """A frozen record of frames, jobs, modules, threads, pools and mail. Any thread."""
        return self._assembly.stats()

    def collect(self) -> None:
        """Run a full garbage collection now, as at the end of a loading screen. Any thread, at any time.

        It is a pause as long as the heap is large. With `manage_gc`, growth is then measured from it.
        """
        collect_all()

    async def step(self, frames: int = 1, dt: float | None = None) -> None:
        """With `fps=None`, run frames of `dt` seconds (default: one fixed step), with their background time.

        In real time, it lets a paused game advance by that much. If the engine stops meanwhile it returns
        early, or raises the fatal error. Engine's thread only. Cancelled, it ends the frame under way.
        """
        frames = _checks.whole_number("frames", frames, 0)
        dt = None if dt is None else _checks.number("dt", dt, zero=True)
        self._assembly.dispatcher.check_thread("step an engine")
        await self._assembly.step(frames, dt)

    async def settle(self) -> None:
        """Suspend until ready jobs, pool calls and mail have run out. Engine's thread only; can be cancelled.

        It runs no frame and waits for no timer. It never returns while a job is endlessly busy.
        """
        self._assembly.dispatcher.check_thread("settle an engine")
        if (job := calling_job()) is not None and owner_of(job).dispatcher is self._assembly.dispatcher:
            raise RuntimeError(
                f"job {job.get_name()!r} cannot await settle(): call it from outside the engine's jobs"
            )
        await self._assembly.settle()

    @property
    def _assembly(self) -> Assembly:
        if self._opened is None:
            raise ClosedError(
                "the engine is not open yet: use it inside its `async with` block or its modules"
            )
        return self._opened


class EnteringTask:
    """What a fatal error means for the task that entered the engine, and for the one that leaves it."""

    def __init__(self) -> None:
        self._task = asyncio.current_task()
        self._cancelling_at_entry = 0 if self._task is None else self._task.cancelling()
        self._cancelled = False
        self._body_came_first = False
        self._body_cancelled: BaseException | None = None
        self.in_body = False

    def interrupt(self) -> None:
        """The engine has stopped on an error: end the body of `async with`, if its task is still alive."""
        if self.in_body and self._task is not None:
            self._cancelled = self._task.cancel()

    def leave(self, from_body: BaseException | None, fatal: BaseException | None, stopping: bool) -> None:
        """The body has ended, perhaps with an exception. `fatal` and `stopping` are the engine's just now."""
        self.in_body = False
        if isinstance(from_body, asyncio.CancelledError):
            self._body_cancelled = asyncio.CancelledError(*from_body.args)  # without its frames
        body_failed = not (
            from_body is None
            or from_body is fatal
            or is_clean_exit(from_body)
            or isinstance(from_body, asyncio.CancelledError | GeneratorExit)
            or (stopping and isinstance(from_body, ClosedError))  # a result of the stop, not a cause
        )
        self._body_came_first = body_failed and fatal is None
        if body_failed and fatal is not None:
            log.error("the body of `async with Engine` failed too", exc_info=from_body)

    def outcome(
        self, fatal: BaseException | None, cancelled: asyncio.CancelledError | None
    ) -> BaseException | None:
        """Once the engine has stopped: what leaving should raise in place of the body's exception."""
        leaver = asyncio.current_task()
        if self._cancelled and leaver is not None and leaver is self._task:
            leaver.uncancel()
        base = self._cancelling_at_entry if leaver is self._task else 0
        self._task = None
        if fatal is None and not self._body_came_first:
            return cancelled
        if leaver is not None and (cancelled is not None or not self._body_came_first):
            keep_cancellation(leaver, base, cancelled or self._body_cancelled)
        if not self._body_came_first:
            return fatal
        log_lost_exit(fatal)  # it must not hide why the body ended
        return None


def end_grace(engine: Engine) -> None:
    if engine._opened is not None:
        engine._opened.supervisor.end_grace()


def stop_without_grace(engine: Engine) -> None:
    """Any thread: for when the process has only seconds left, which the modules need to save."""
    engine.stop()
    if engine._opened is not None:
        engine._opened.stop_without_grace()


def settings_of(engine: Engine) -> Settings:
    return engine._settings


def configure(engine: Engine, *tools: Any, **changes: Any) -> None:
    """For run(), the command and the test harness: add tools, and change settings, before it is entered."""
    engine._settings.tools += tools
    for name, value in changes.items():
        setattr(engine._settings, name, value)
