"""Starts the modules in order, and stops them in reverse whatever happens."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Iterator

from .._jobs import _spawn
from .._jobs._cancellation import wait_through_cancel
from .._jobs._latch import Latch
from .._jobs._priority import Priority
from .._threads._doorbell import Doorbell
from ._host import log_lost_exit
from ._parts import Parts
from ._plan import find
from ._runner import Runner
from ._settings import Settings

# No frames run during a start or a stop, so nothing pays the background minimum, and a hook that awaits a
# LOW load beside a busy MEDIUM job would hang. Every so often each level is granted a share instead.
_SHARE_EVERY = 0.1
_SHARE = 0.01


class Supervisor:
    """Its task holds a TaskGroup with one watcher for each module. The order is kept by a job, the conductor.

    asyncio.run() cancels every task at once when it ends, but no job: the watchers turn that into a stop.
    """

    def __init__(
        self,
        parts: Parts,
        settings: Settings,
        on_stopped: Callable[[], object],
    ) -> None:
        self.errors: list[BaseException] = []  # fatal errors and exits, in order; any thread appends
        self.stopping = False
        self.started = Latch()  # True once every module runs; False if they stopped instead
        self.runners = [
            Runner(
                entry,
                parts,
                functools.partial(
                    find,
                    visible=settings.entries[:at],
                    stand_ins=settings.stand_ins,
                    asker=f"module {entry.name!r}",
                ),
                self.fail,
            )
            for at, entry in enumerate(settings.entries)
        ]
        self.parts = parts
        self._stop_timeout = settings.stop_timeout
        self._on_stopped = on_stopped
        self._stop_asked = Latch()
        self._stop_bell = Doorbell(parts.dispatcher.loop, self._begin_stop)

    def begin(self) -> None:
        self._task = self.parts.dispatcher.loop.create_task(self._supervise(), name="kerosene-supervisor")
        self._task.add_done_callback(self._supervised)

    def request_stop(self) -> None:
        """Any thread, or a signal handler: so it only sets flags, and leaves the rest to the loop."""
        if not self.stopping:
            self.stopping = self.parts.frames.stopping = self.parts.dispatcher.root.closed = True
            self._stop_bell.ring()

    def fail(self, error: BaseException) -> None:
        """Any thread."""
        self.errors.append(error)
        self.request_stop()
        if error is not self.errors[0]:
            log_lost_exit(error)

    def _begin_stop(self) -> None:
        self._stop_asked.open()
        for runner in self.runners:
            runner.interrupt()

    async def _supervise(self) -> None:
        conducted = Latch()
        async with asyncio.TaskGroup() as group:
            for runner in self.runners:
                group.create_task(self._watch(runner.ended), name=f"kerosene-watch-{runner.entry.name}")
            conductor = _spawn.start(
                self.parts.housekeeping, self._conduct(), Priority.HIGH, None, None, "conductor"
            )
            conductor._on_end = conducted.open
            await self._watch(conducted)
            for runner in self.runners:
                runner.ended.open()
        conductor.result()

    async def _watch(self, latch: Latch) -> None:
        await wait_through_cancel(latch.wait, self.request_stop)

    def _supervised(self, task: asyncio.Task[None]) -> None:
        self.request_stop()
        if not task.cancelled() and (error := task.exception()) is not None:
            self.errors.append(error)
        self._on_stopped()
        self.started.open(False)

    async def _conduct(self) -> None:
        with self._sharing():
            for step in (Runner.preload, Runner.start):
                for runner in self.runners:
                    if not self.stopping:
                        await step(runner)
        if not self.stopping:
            self.parts.frames.start()
            self.started.open(True)
        await self._watch(self._stop_asked)
        with self._sharing():
            await self._halt()
            for runner in reversed(self.runners):
                await runner.stop()

    async def _halt(self) -> None:
        """Bring the world to a standstill, so that a game can save it."""
        await self.parts.frames.halt(self._stop_timeout)
        root = self.parts.dispatcher.root
        root.close(self._stop_timeout)
        self.parts.halted = True
        began = time.monotonic()
        contexts = [ctx for runner in self.runners for ctx in runner.ctx._with_scopes()]
        for ctx in contexts:
            for ticker in ctx._tickers:
                ticker.stop()
        for ctx in contexts:
            ticking = [ticker._managed for ticker in ctx._tickers]
            await ctx._wait_for_threads(
                [each for each in ctx._threads if each in ticking], began + ctx._stop_timeout
            )
        await root.wait_idle()

    @contextlib.contextmanager
    def _sharing(self) -> Iterator[None]:
        dispatcher = self.parts.dispatcher
        every = _SHARE_EVERY * (10 if self.parts.frames.virtual else 1)

        timer: asyncio.TimerHandle

        def share() -> None:
            nonlocal timer
            dispatcher.alarm.grant(_SHARE)
            timer = dispatcher.call_later(every, share)

        timer = dispatcher.call_later(every, share)
        try:
            yield
        finally:
            timer.cancel()
