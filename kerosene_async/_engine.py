"""Engine: puts the parts together."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any, Self, TypeVar, overload

from . import _checks
from ._console._console import Console
from ._errors import ClosedError
from ._frames._clock import Clock, CountingTimer
from ._frames._loop import FrameLoop
from ._jobs import _ready
from ._jobs._cancellation import is_finalising, wait_through_cancel
from ._jobs._latch import Latch
from ._jobs._owner import Account, Owner
from ._jobs._scheduler import Scheduler
from ._jobs._task_slice import DEFAULT_TIME_SLICE
from ._lifecycle._host import Host
from ._lifecycle._module import Game, GeneratorModule, Module
from ._lifecycle._parts import Parts
from ._lifecycle._plan import find, plan
from ._lifecycle._settings import checked_settings
from ._lifecycle._settle import settle
from ._lifecycle._stats import EngineStats, engine_stats
from ._lifecycle._supervisor import Supervisor
from ._streaming import Streaming, StreamingModule
from ._threads._affinity import engine_threads
from ._threads._mailbox import Mailbox
from ._threads._post_office import CAPACITY, PostOffice

T = TypeVar("T")


class Engine:
    """Runs modules, frames and jobs on any asyncio loop, in `async with`. It changes nothing process-wide.

    Entering starts the modules. Any task may leave, which stops them in reverse, and finishes even if it is
    cancelled. After a fatal error the engine stops, cancels the task that entered it, and raises the error
    on leaving.

    `fps=None` runs frames only through `step()`; `math.inf` is uncapped. `workers=0` starts no thread.
    Each priority with work gets `background_minimum` seconds between frames, however late they are.
    `time_slice` and `timer` are those of Scheduler; the timer also decides when frames are due.
    """

    # So that a slip such as `engine.paused = True` is an error.
    __slots__ = (
        "__weakref__",
        "_console",
        "_host",
        "_opened",
        "_settings",
        "_stop_asked",
        "_stopped",
        "_streaming",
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
        workers: int | None = None,
        stop_timeout: float = 5.0,
        background_minimum: float = 0.001,
        max_mail: int = CAPACITY,
        time_slice: float = DEFAULT_TIME_SLICE,
        timer: Callable[[], float] | None = None,
    ) -> None:
        self._settings = settings = checked_settings(
            fps, fixed_hz, workers, stop_timeout, background_minimum, max_mail
        )
        if timer is None and fps is None:
            timer = CountingTimer()
        self.scheduler = Scheduler(time_slice, stop_timeout=stop_timeout, timer=timer)
        """Jobs spawned here from outside any module are cancelled first when the engine stops."""
        self.clock = Clock()
        self._streaming = Streaming()
        settings.entries = plan(StreamingModule(self._streaming), modules, game, settings.stop_timeout)
        self._opened: Supervisor | None = None
        self._stop_asked = False
        self._stopped = Latch()

    async def __aenter__(self) -> Self:
        if self._opened is not None:
            raise RuntimeError("an Engine can be entered only once: make a new one")
        self._host = Host()
        supervisor = self._assemble()
        if self._stop_asked:
            supervisor.request_stop()
        supervisor.begin()
        try:
            await supervisor.started.wait()
        except asyncio.CancelledError as error:
            await self.__aexit__(type(error), error, error.__traceback__)
            raise
        if self.error is not None:
            await self.__aexit__(None, None, None)
        self._host.in_body = True
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._parts.dispatcher.check_thread("leave an engine")
        self._host.leave(error, self.error, self._supervisor.stopping)
        self.stop()
        if is_finalising(error):
            return
        if (job := _ready.calling_job()) is not None and job._owner.ready is self._parts.dispatcher:
            await self._stopped.wait()  # the stop waits for this job, so its cancellation must get through
        cancelled = await wait_through_cancel(self._stopped.wait, self.stop)
        if (outcome := self._host.outcome(self.error, cancelled)) is not None:
            raise outcome

    @property
    def running(self) -> bool:
        """True from when every module has started until a stop is asked for. Any thread."""
        return self._opened is not None and bool(self._opened.started.value) and not self._opened.stopping

    @property
    def error(self) -> BaseException | None:
        """The first fatal error or SystemExit, which leaving will raise. Any thread."""
        return self._opened.errors[0] if self._opened is not None and self._opened.errors else None

    @property
    def mailbox(self) -> Mailbox:
        """From any thread to the engine's. Raises ClosedError before the engine is entered."""
        return Mailbox(self._parts.office, None)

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
            self._opened.request_stop()

    async def wait_stopped(self) -> None:
        """Suspend until every module has stopped; then see `error`. Any loop; can be cancelled."""
        await self._stopped.wait()

    @overload
    def get(self, key: type[T] | GeneratorModule[T], /) -> T: ...
    @overload
    def get(self, key: str, /) -> Any: ...
    def get(self, key: object, /) -> Any:
        """What a module provides, as `Ctx.get`. Any thread."""
        return find(key, self._settings.entries, self._settings.stand_ins, "the engine")

    def stats(self) -> EngineStats:
        """A frozen record of frames, jobs, modules, threads, pools and mail. Engine's thread only."""
        self._parts.dispatcher.check_thread("read an engine's statistics")
        return engine_stats(self._parts, self._supervisor.runners)

    async def step(self, frames: int = 1, dt: float | None = None) -> None:
        """With `fps=None`, run frames of `dt` seconds (default: one fixed step), with their background time.

        In real time, it lets a paused game advance by that much. If the engine stops meanwhile it returns
        early, or raises the fatal error. Engine's thread only. Cancelled, it ends the frame under way.
        """
        frames = _checks.whole_number("frames", frames, 0)
        dt = None if dt is None else _checks.number("dt", dt, zero=True)
        self._parts.dispatcher.check_thread("step an engine")
        if self.error is None:
            if not self.running:
                raise ClosedError("the engine is not running: step it inside `async with`, before stop()")
            await self._parts.frames.step(frames, dt)
        if self.error is not None:
            raise self.error

    async def settle(self) -> None:
        """Suspend until ready jobs, pool calls and mail have run out. Engine's thread only; can be cancelled.

        It runs no frame and waits for no timer. It never returns while a job is endlessly busy.
        """
        self._parts.dispatcher.check_thread("settle an engine")
        await settle(self._parts)

    @property
    def _supervisor(self) -> Supervisor:
        if self._opened is None:
            raise ClosedError(
                "the engine is not open yet: use it inside its `async with` block or its modules"
            )
        return self._opened

    @property
    def _parts(self) -> Parts:
        return self._supervisor.parts

    def _assemble(self) -> Supervisor:
        settings, dispatcher = self._settings, self.scheduler._open()
        office = PostOffice(dispatcher, not settings.workers, settings.max_mail)
        frames = FrameLoop(
            dispatcher, office, self.clock, settings.fps, settings.fixed_hz, settings.background_minimum
        )
        dispatcher.parts = parts = Parts(
            self,
            dispatcher,
            office,
            self.clock,
            frames,
            self._streaming,
            housekeeping=Owner(dispatcher, "the engine", Account(None), True),
            workers=settings.workers,
            allows_threads=bool(settings.workers) or settings.threads_without_workers,
        )
        self._console = Console(parts)
        self._opened = Supervisor(parts, settings, self._take_apart)
        dispatcher.on_exit = parts.fail = self._opened.fail
        engine_threads.append(dispatcher.thread)
        try:
            for attachment in settings.attachments:
                parts.attached.enter_context(attachment(parts))
        except Exception as error:
            parts.fail(error)
        return self._opened

    def _take_apart(self) -> None:
        parts = self._parts
        parts.office.close()
        parts.frames.waits.close()
        self.scheduler._finish()
        engine_threads.remove(parts.dispatcher.thread)
        try:
            parts.attached.close()
        except Exception as error:
            parts.fail(error)
        self._stopped.open()  # before the cancellation, so that whoever watches for it is told first
        if self.error is not None:
            self._host.interrupt()


def engine_for(target: Module) -> Engine:
    return Engine(game=target) if isinstance(target, Game) else Engine([target])


Module._make_engine = engine_for
