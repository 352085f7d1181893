"""Starts the engine's modules in order, and stops them in reverse whatever happens."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from .._assets import MOST_STREAMING_WORKERS, open_streaming
from .._core import Call, Job, JobSet, Latch, Priority, orphans_of, spawn_in
from .._errors import log
from .._jobs import Deadline, close_owner, last_call_for_shared_pool, wait_through_cancel
from ._ctx import Ctx
from ._lifetime import Lifetime
from ._parts import EngineParts
from ._runner import Entry, Phase, Runner, out_of_time


class StreamingEntry(Entry):
    """The engine's own module, which starts first. It owns the pool behind `ctx.streaming`."""

    def __init__(self, parts: EngineParts) -> None:
        name, settings = "streaming", parts.settings
        while any(other.name == name for other in settings.entries):  # no name is reserved
            name = f"engine-{name}"
        super().__init__(contextlib.nullcontext(self), name, Phase.ENGINE, settings.timeouts)
        self.provides = self
        self._workers = min(settings.workers, MOST_STREAMING_WORKERS)

    async def preload(self, ctx: Ctx) -> None:
        open_streaming(ctx.streaming, ctx.pool("load", self._workers))


class Supervisor:
    """Its task holds a TaskGroup with one watcher for each module. A job, `_start_and_stop`, keeps the order.

    asyncio.run() cancels every task at once when it ends, but no job: the watchers turn that into a stop.
    """

    def __init__(self, parts: EngineParts, on_started: Callable[[], object]) -> None:
        self.started = Latch()  # True once every module runs; False if they stopped instead
        self._parts = parts
        self._dispatcher = parts.dispatcher
        self._on_started = on_started
        entries = (StreamingEntry(parts), *parts.settings.entries)
        self._modules = [Lifetime(parts, None, entry) for entry in entries]
        for module in self._modules:
            module.runner.ctx = Ctx(module)
            parts.modules.append(module.runner)
        parts.savers.engines_pools = lambda: self._modules[0].workers().pools
        self._grace = parts.new_grace()
        # Now, because any thread may ask for the stop, which closes the scheduler's own owner at once.
        self._dispatcher.root.is_in_grace = self._grace is not None
        self._halted = parts.savers.halted
        self._halted.latches = self._latches_still_shut

    def begin(self, on_stopped: Callable[[], object]) -> None:
        self._on_stopped = on_stopped
        self._task = self._dispatcher.loop.create_task(self._supervise(), name="kerosene-supervisor")
        self._task.add_done_callback(self._supervised)

    def end_grace(self) -> None:
        if self._grace is not None:
            self._grace.shorten(0)

    async def _supervise(self) -> None:
        parts = self._parts
        async with asyncio.TaskGroup() as group:
            for module in self._modules:
                watch = wait_through_cancel(module.closed.wait, parts.stop)
                group.create_task(watch, name=f"kerosene-watch-{module.name}")
            job = spawn_in(parts.housekeeping, self._start_and_stop(), Priority.HIGH, "supervisor")
            under_way = JobSet()  # to await the job itself would pass this task's cancellation on to it
            under_way.add(job)
            await wait_through_cancel(under_way.wait, parts.stop)
            for module in self._modules:
                module.closed.open()
        job.result()

    def _supervised(self, task: asyncio.Task[None]) -> None:
        self._parts.stop()
        self._halted.close()
        if not task.cancelled() and (error := task.exception()) is not None:
            self._parts.fail(error)
        for failure in self._parts.failing_at_exit.values():
            if not failure.seen:
                self._parts.fail(failure.take())
        self._on_stopped()
        self.started.open(False)

    async def _start_and_stop(self) -> None:
        parts = self._parts
        with self._dispatcher.policy.starving_none():
            for hook in (Runner.preload, Runner.start):
                for runner in parts.modules:
                    if not self._dispatcher.stopping:
                        await hook(runner)
        if not self._dispatcher.stopping:
            for runner in parts.modules:
                runner.add_hooks()
            parts.frames.scripts.have_modules_started = True
            self._on_started()
            self.started.open(True)
        await wait_through_cancel(parts.stop_asked.wait, parts.stop)
        if parts.errors and not self.started.value:
            self._grace = None  # a start that fails should say so at once
        steps = [self._halt(), *(module.tear_down(self._grace) for module in reversed(self._modules))]
        with self._dispatcher.policy.starving_none():
            for step in [*steps, self._finish_shared_pool()]:
                try:
                    await step
                except Exception as error:  # the other modules must still get their stop
                    log.exception("a step of the stop failed")
                    parts.fail(error)

    async def _finish_shared_pool(self) -> None:
        shared, timeouts = last_call_for_shared_pool(self._dispatcher), self._parts.settings.timeouts
        if shared and (dropped := await shared.finish(timeouts)):
            self._modules[0].fail(
                "to_thread", out_of_time(f"{dropped} calls never ran", timeouts), loses_work=True
            )

    async def _halt(self) -> None:
        """Bring the world to a standstill, so that a game can save it."""
        frames, root = self._parts.frames, self._dispatcher.root
        timeout = self._parts.settings.timeouts.ignoring
        await frames.halt(timeout)
        for scene in list(self._parts.scenes):
            scene.interrupt()
        frames.scripts.on_wait = self._halted.note_wait
        self._halted.begin(self._grace)
        if self._grace is not None:
            for drain in [drain for module in self._modules for drain in module.all_drains()]:
                drain.start()
            await self._grace.wait(self._work)
            self._grace.name_unfinished(root.jobs())
            self._grace.renew()
        close_owner(root, timeout)
        await frames.cancel_hook(timeout)
        tickers = {each.tickers: timeouts.ignoring for each, timeouts in self._parts.workers.items()}
        for each in tickers:
            each.request_stop()
        # Before any thread's deadline starts: one may be waiting for a reply at the back of the queue.
        await max(reversed(self._lifetimes()), key=lambda each: each.timeouts.at_work).drain_mail()
        with contextlib.ExitStack() as stack:
            deadlines = [stack.enter_context(Deadline(self._dispatcher, each)) for each in tickers.values()]
            for each, deadline in zip(tickers, deadlines, strict=True):
                await each.threads.wait(deadline)
        await root.wait()

    def _lifetimes(self) -> list[Lifetime]:
        return [each for module in self._modules for each in module.with_scopes()]

    def _latches_still_shut(self) -> list[Latch]:
        """That of the stop, and those of the scopes that have not begun to close."""
        closes = [each.closed for each in self._lifetimes() if each.parent and not each.is_closing]
        return [self._parts.stopped, *closes]

    def _work(self) -> list[Call | Job[Any]]:
        """What the grace waits for. A hook in which the last frame has stalled counts: it may be saving."""
        calls = [call for call in self._parts.pools.calls() if call.holds_a_grace()]
        jobs = self._parts.frames.jobs.hook.jobs() + self._dispatcher.root.jobs()
        jobs += orphans_of(self._dispatcher) + [job for module in self._modules for job in module.jobs()]
        return [*calls, *jobs]
