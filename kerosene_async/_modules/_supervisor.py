"""Starts the modules in order, and stops them in reverse whatever happens."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable
from typing import Any

from .._core import (
    Account,
    Failure,
    JobSet,
    Latch,
    Owner,
    Priority,
    Role,
    end_halted_waits,
    orphans_of,
    spawn_in,
)
from .._errors import log
from .._jobs import Deadline, Timeouts, close_owner, wait_through_cancel
from .._threads import LoopWaker
from ._ctx import Ctx
from ._entering_task import is_clean_exit, log_lost_exit
from ._holdings import Facilities, Holdings
from ._plan import Entry, StandIns, find
from ._runner import ModuleRunner


class Supervisor:
    """Its task holds a TaskGroup with one watcher for each module. A job, `_start_and_stop`, keeps the order.

    asyncio.run() cancels every task at once when it ends, but no job: the watchers turn that into a stop.
    """

    def __init__(
        self,
        facilities: Facilities,
        entries: list[Entry],
        stand_ins: StandIns,
        timeouts: Timeouts,
        stopped: Latch,
        on_started: Callable[[], object],
        on_stopped: Callable[[], object],
    ) -> None:
        self.errors: list[BaseException] = []  # fatal errors and exits, in order; any thread appends
        self.started = Latch()  # True once every module runs; False if they stopped instead
        self.runners = [
            self._new_runner(facilities, entry, entries[:at], stand_ins) for at, entry in enumerate(entries)
        ]
        self._facilities = facilities
        self._dispatcher = facilities.dispatcher
        self._timeouts = timeouts
        self._grace = facilities.new_grace()
        self._stopped = stopped
        self._failing_at_exit: dict[str, Failure] = {}  # by source, of which there are only so many
        # Now, because any thread may ask for the stop, which closes the scheduler's own owner at once.
        self._dispatcher.root.is_in_grace = self._grace is not None
        self._on_started = on_started
        self._on_stopped = on_stopped
        self._stop_asked = Latch()
        self._stop_waker = LoopWaker(facilities.dispatcher.loop, self._begin_stop)
        self._waits_waker = LoopWaker(facilities.dispatcher.loop, self._end_halted_waits)

    def _new_runner(
        self, facilities: Facilities, entry: Entry, earlier: list[Entry], stand_ins: StandIns
    ) -> ModuleRunner:
        owner = Owner(facilities.dispatcher, f"module {entry.name!r}", Role.USER, Account(entry.name))
        holdings = Holdings(facilities, owner, entry.name, entry.timeouts, facilities.frames.times.engines)
        get = functools.partial(
            find, visible=earlier, stand_ins=stand_ins, asker=owner.label, scenes=facilities.scene_entries
        )
        return ModuleRunner(entry, holdings, Ctx(entry.name, holdings, get), self.request_stop)

    @property
    def stopping(self) -> bool:
        return self._dispatcher.stopping

    def begin(self) -> None:
        self._task = self._dispatcher.loop.create_task(self._supervise(), name="kerosene-supervisor")
        self._task.add_done_callback(self._supervised)

    def request_stop(self) -> None:
        """Any thread, or a signal handler: so it only sets flags, and leaves the rest to the loop."""
        if not self.stopping:
            self._dispatcher.stopping = self._dispatcher.root.closed = True
            self._stop_waker.wake()

    def end_grace(self) -> None:
        if self._grace is not None:
            self._grace.shorten(0)

    def fail(self, error: BaseException) -> None:
        """Any thread."""
        self._record(error)
        self.request_stop()
        if error is not self.errors[0]:
            log_lost_exit(error)

    def _record(self, error: BaseException) -> None:
        """The first is raised, but `sys.exit()` must not make a success of a stop that has failed."""
        comes_first = isinstance(error, Exception) and all(map(is_clean_exit, self.errors))
        self.errors.insert(0 if comes_first else len(self.errors), error)

    def fail_at_exit(self, failure: Failure) -> None:
        if self._failing_at_exit.setdefault(failure.source, failure).seen:
            self._failing_at_exit[failure.source] = failure

    def _begin_stop(self) -> None:
        self._stop_asked.open()
        for runner in self.runners:
            runner.interrupt()

    async def _supervise(self) -> None:
        async with asyncio.TaskGroup() as group:
            for runner in self.runners:
                watch = wait_through_cancel(runner.ended.wait, self.request_stop)
                group.create_task(watch, name=f"kerosene-watch-{runner.entry.name}")
            job = spawn_in(self._facilities.housekeeping, self._start_and_stop(), Priority.HIGH, "supervisor")
            under_way = JobSet()  # to await the job itself would pass this task's cancellation on to it
            under_way.add(job)
            await wait_through_cancel(under_way.wait, self.request_stop)
            for runner in self.runners:
                runner.ended.open()
        job.result()

    def _supervised(self, task: asyncio.Task[None]) -> None:
        self.request_stop()
        if not task.cancelled() and (error := task.exception()) is not None:
            self._record(error)
        for failure in self._failing_at_exit.values():
            if not failure.seen:
                self._record(failure.take())
        self._on_stopped()
        self.started.open(False)

    async def _start_and_stop(self) -> None:
        with self._dispatcher.policy.starving_none():
            for hook in (ModuleRunner.preload, ModuleRunner.start):
                for runner in self.runners:
                    if not self.stopping:
                        await hook(runner)
        if not self.stopping:
            frames = self._facilities.frames
            for runner in self.runners:
                frames.sequence.add_hooks(runner.frame_hooks())
            frames.scripts.have_modules_started = True
            self._on_started()
            self.started.open(True)
        await wait_through_cancel(self._stop_asked.wait, self.request_stop)
        if self.errors and not self.started.value:
            self._grace = None  # a start that fails should say so at once
        steps = [self._halt(), *(runner.stop(self._grace) for runner in reversed(self.runners))]
        with self._dispatcher.policy.starving_none():
            for step in steps:
                try:
                    await step
                except Exception as error:  # the other modules must still get their stop
                    log.exception("a step of the stop failed")
                    self.fail(error)

    async def _halt(self) -> None:
        """Bring the world to a standstill, so that a game can save it."""
        frames, root = self._facilities.frames, self._dispatcher.root
        await frames.halt(self._timeouts.ignoring)
        for scope in self._scopes():
            scope.cancel_start()
        frames.scripts.on_wait = self._look_at_waits_soon
        self._end_halted_waits()
        if self._grace is not None:
            for drain in [drain for runner in self.runners for drain in runner.holdings.all_drains()]:
                drain.start()
            await self._grace.wait(self._work)
            self._grace.name_unfinished(root.jobs())
            self._grace.renew()
        close_owner(root, self._timeouts.ignoring)
        await frames.cancel_hook(self._timeouts.ignoring)
        every = [each for runner in self.runners for each in runner.holdings.with_scopes()]
        for holdings in every:
            holdings.tickers.request_stop()
        # Before any thread's deadline starts: one may be waiting for a reply at the back of the queue.
        await max(reversed(every), key=lambda each: each.timeouts.at_work).drain_mail()
        with contextlib.ExitStack() as stack:
            timeouts = {each.timeouts.ignoring for each in every}
            deadlines = {each: stack.enter_context(Deadline(self._dispatcher, each)) for each in timeouts}
            for holdings in every:
                await holdings.tickers.threads.wait(deadlines[holdings.timeouts.ignoring])
        await root.wait()

    def _scopes(self) -> list[Any]:
        return [scope for runner in self.runners for scope in runner.holdings.with_scopes()[1:]]

    def _end_halted_waits(self) -> None:
        """Those in game time, for the stop, and for the close of a scope that is still open."""
        latches = [self._stopped, *(scope.closed for scope in self._scopes() if not scope.is_closing)]
        waiters = self._facilities.frames.times.waiters() + [job for latch in latches for job in latch.jobs()]
        end_halted_waits(self._dispatcher, waiters, self._look_at_waits_soon)

    def _look_at_waits_soon(self, ended_task: object = None) -> None:
        self._waits_waker.wake()

    def _work(self) -> list[Any]:
        """With a hook in which the last frame has stalled: it may be saving."""
        work: list[Any] = [call for call in self._facilities.pools.calls() if call.holds_a_grace()]
        work += self._facilities.frames.jobs.hook.jobs() + self._dispatcher.root.jobs()
        work += orphans_of(self._dispatcher)
        return work + [job for runner in self.runners for job in runner.holdings.jobs()]
