"""What run() and hosted() share: an event loop of the engine's own, and the signals that stop it."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Collection, Iterator
from types import FrameType
from typing import Any, Protocol

from . import _checks, _time
from ._assembly import Assembly
from ._asyncio import refine_clock
from ._errors import log
from ._jobs import count_by_name, leave_tasks_behind
from ._modules import DEFAULT_GRACE, Settings
from ._platform import before_forced_end, fast_loop, fine_timer, hearing_stops, wake_for_signals
from ._threads import DefaultExecutor

_LEAST_WAIT = 0.05  # for a task to take its cancellation, however short the stop timeout

LoopFactory = Callable[[], asyncio.AbstractEventLoop]
Handler = Callable[[int, FrameType | None], None]


class Stoppable(contextlib.AbstractAsyncContextManager[Any], Protocol):
    """An Engine, which lies above this file."""

    def stop(self) -> None: ...

    async def wait_stopped(self) -> None: ...


class EngineRun:
    """One run of an engine from synchronous code."""

    def __init__(self, engine: Stoppable, settings: Settings) -> None:
        self.assembly: Assembly | None = None  # from when the engine is entered
        self.outcome: BaseException | None = None  # what leaving the engine raised
        self._engine = engine
        self._settings = settings
        settings.tools += (self._attach,)

    def _attach(self, assembly: Assembly) -> contextlib.AbstractContextManager[None]:
        self.assembly = assembly
        return contextlib.nullcontext()

    async def live(self, once_entered: Callable[[], Awaitable[object]] | None = None) -> None:
        try:
            async with self._engine:
                if once_entered is not None:
                    await once_entered()
                await self._engine.wait_stopped()
        except (Exception, SystemExit, KeyboardInterrupt) as error:  # an exit would break out of the loop
            self.outcome = error

    def new_loop(self, factory: LoopFactory | None = None) -> asyncio.AbstractEventLoop:
        _fill_standard_descriptors()
        loop = fast_loop() if factory is None else factory()
        if not isinstance(loop, asyncio.AbstractEventLoop):
            _checks.discard(loop)
            raise TypeError(
                f"loop_factory returned {_checks.describe(loop)}, not an event loop: "
                "pass a function such as asyncio.new_event_loop"
            )
        if loop.is_closed() or loop.is_running():
            raise ValueError("loop_factory returned a closed or running loop: make a new one each time")
        self._executor = DefaultExecutor()
        loop.set_default_executor(self._executor)
        refine_clock(loop)
        wake_for_signals(loop)
        return loop

    async def clear_loop(self) -> None:
        """End plain tasks, async generators and threads as asyncio.run() does, but each by a deadline."""
        loop = asyncio.get_running_loop()
        timeout, grace = min(self._settings.timeouts.ignoring, _time.LONGEST_WAIT), self._settings.grace
        if grace != 0:
            await _let_tasks_finish(min(grace or DEFAULT_GRACE, _time.LONGEST_WAIT))
        await _end_tasks(timeout, ())  # first, since one may be inside a generator
        stubborn = _other_tasks()
        leave_tasks_behind(stubborn, timeout)
        await asyncio.wait([loop.create_task(loop.shutdown_asyncgens())], timeout=timeout)
        await _end_tasks(timeout, stubborn)
        await self._executor.finish(max(timeout, _LEAST_WAIT))
        leave_tasks_behind(_other_tasks() - stubborn, timeout)

    @contextlib.contextmanager
    def using_process(self, on_interrupt: Handler | None, on_stop: Handler) -> Iterator[None]:
        """Hold a fine system timer, hear signals, and stop the engine before the system ends the process."""
        with (
            fine_timer(),
            hearing_stops(on_interrupt, on_stop, self._is_stopping),
            before_forced_end(self._stop_without_grace, may_start_thread=bool(self._settings.workers)),
        ):
            yield

    def _is_stopping(self) -> bool:
        return self.assembly is not None and self.assembly.dispatcher.stopping

    def _stop_without_grace(self) -> None:
        self._engine.stop()
        if self.assembly is not None:
            self.assembly.stop_without_grace()


def _fill_standard_descriptors() -> None:
    """If one is closed, the loop would be given its number, and uvloop aborts when it closes that."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


async def _let_tasks_finish(grace: float) -> None:
    deadline = _time.now() + grace
    while (tasks := _other_tasks()) and (left := deadline - _time.now()) > 0:
        await asyncio.wait(tasks, timeout=left)
    if tasks:
        names = count_by_name(list(tasks), lambda task: repr(_checks.describe(task.get_coro())))
        log.warning(
            "the grace is over, and unfinished tasks will be cancelled: %s. End them in a stop", names
        )


async def _end_tasks(timeout: float, spared: Collection[asyncio.Task[Any]]) -> None:
    """Cancel each task once, and then those that their clean-up has started."""
    deadline = _time.now() + timeout
    while tasks := _other_tasks().difference(spared):
        for task in tasks:
            with contextlib.suppress(RecursionError):  # it waits for itself
                task.cancel()
        await asyncio.wait(tasks, timeout=max(deadline - _time.now(), _LEAST_WAIT))
        if _time.now() >= deadline or not all(task.done() for task in tasks):
            return


def _other_tasks() -> set[asyncio.Task[Any]]:
    return asyncio.all_tasks() - {asyncio.current_task()}
