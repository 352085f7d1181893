"""Starts the modules in order, and stops them in reverse whatever happens."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator

from .. import _time
from .._errors import log
from .._jobs import _spawn
from .._jobs._cancellation import wait_through_cancel
from .._jobs._deadline import Deadline
from .._jobs._grace import Grace
from .._jobs._job_set import JobSet
from .._jobs._latch import Latch
from .._jobs._owner import Account, Owner, Role
from .._jobs._priority import Priority
from .._threads._waker import LoopWaker
from ._ctx import Ctx
from ._entering_task import log_lost_exit
from ._facilities import Facilities
from ._holdings import Holdings
from ._plan import Entry, StandIns, find
from ._runner import ModuleRunner

# No frames run during a start or a stop, so nothing pays the background minimum, and a hook that awaits a
# LOW load beside a busy MEDIUM job would hang. Every so often each level is owed some time instead.
_RELIEF_EVERY = 0.1
_RELIEF = 0.01


class Supervisor:
    """Its task holds a TaskGroup with one watcher for each module. A job, `_start_and_stop`, keeps the order.

    asyncio.run() cancels every task at once when it ends, but no job: the watchers turn that into a stop.
    """

    def __init__(
        self,
        facilities: Facilities,
        entries: list[Entry],
        stand_ins: StandIns,
        stop_timeout: float,
        grace: float,
        pool_calls: Callable[[], Iterable[object]],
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
        self._stop_timeout = stop_timeout
        self._pool_calls = pool_calls
        # Now, because any thread may ask for the stop, which closes the scheduler's own owner at once.
        self._grace = self._dispatcher.root.grace = Grace(self._dispatcher) if grace else None
        self._grace_seconds = grace
        self._grace_ends_at = -math.inf
        self._on_started = on_started
        self._on_stopped = on_stopped
        self._stop_asked = Latch()
        self._stop_waker = LoopWaker(facilities.dispatcher.loop, self._begin_stop)

    def _new_runner(
        self, facilities: Facilities, entry: Entry, earlier: list[Entry], stand_ins: StandIns
    ) -> ModuleRunner:
        owner = Owner(facilities.dispatcher, f"module {entry.name!r}", Role.USER, Account(entry.name))
        holdings = Holdings(
            facilities, owner, entry.name, entry.stop_timeout, facilities.frames.zones.engines
        )
        get = functools.partial(
            find, visible=earlier, stand_ins=stand_ins, asker=owner.label, scenes=facilities.scene_entries
        )
        return ModuleRunner(
            entry, holdings, Ctx(entry.name, holdings, get), self.request_stop, self._give_rest_of_grace
        )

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
        self._grace_seconds, self._grace_ends_at = 0.0, -math.inf
        if self._grace is not None:
            self._grace.end()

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
        async with asyncio.TaskGroup() as group:
            for runner in self.runners:
                watch = wait_through_cancel(runner.ended.wait, self.request_stop)
                group.create_task(watch, name=f"kerosene-watch-{runner.entry.name}")
            job = _spawn.start(
                self._facilities.housekeeping, self._start_and_stop(), Priority.HIGH, "supervisor"
            )
            under_way = JobSet()  # to await the job itself would pass this task's cancellation on to it
            under_way.add(job)
            await wait_through_cancel(under_way.wait, self.request_stop)
            for runner in self.runners:
                runner.ended.open()
        job.result()

    def _supervised(self, task: asyncio.Task[None]) -> None:
        self.request_stop()
        if not task.cancelled() and (error := task.exception()) is not None:
            self.errors.append(error)
        self._on_stopped()
        self.started.open(False)

    async def _start_and_stop(self) -> None:
        with self._relieving():
            for step in (ModuleRunner.preload, ModuleRunner.start):
                for runner in self.runners:
                    if not self.stopping:
                        await step(runner)
        if not self.stopping:
            frames = self._facilities.frames
            for runner in self.runners:
                frames.sequence.add_hooks(runner.frame_hooks())
            frames.waits.have_modules_started = True
            self._on_started()
            self.started.open(True)
        await wait_through_cancel(self._stop_asked.wait, self.request_stop)
        with self._relieving():
            for stop in (self._halt, *(runner.stop for runner in reversed(self.runners))):
                try:
                    await stop()
                except Exception as error:  # the other modules must still get their stop
                    log.exception("a step of the stop failed")
                    self.fail(error)

    async def _halt(self) -> None:
        """Bring the world to a standstill, so that a game can save it."""
        await self._facilities.frames.halt(self._stop_timeout)
        if self._grace is not None and self.started.value:
            self._grace_ends_at = _time.now() + self._grace_seconds
            self._grace.close_within(self._grace_seconds)
            for runner in self.runners:
                runner.holdings.start_drains()
            owners = self._dispatcher.owners
            await self._grace.wait(
                lambda: [owner for owner in list(owners) if owner.role is Role.USER], self._pool_calls
            )
        self._dispatcher.root.close(self._stop_timeout)
        for runner in self.runners:
            for holdings in runner.holdings.with_scopes():
                holdings.tickers.request_stop()
        # Before any thread's deadline starts: one may be waiting for a reply at the back of the queue.
        longest = max([self._stop_timeout, *(runner.entry.stop_timeout for runner in self.runners)])
        await self._facilities.mail.drain(longest)
        with contextlib.ExitStack() as stack:
            waits = []
            for runner in self.runners:
                deadline = stack.enter_context(Deadline(self._dispatcher, runner.entry.stop_timeout))
                waits += [(each.tickers.threads, deadline) for each in runner.holdings.with_scopes()]
            for threads, deadline in waits:
                await threads.wait(deadline)
        await self._dispatcher.root.wait()

    async def _give_rest_of_grace(self, holdings: Holdings) -> None:
        """To the work that `stop` hooks have begun, and to backlogs that have grown since their drain."""
        if (grace := self._rest_of_grace()) is not None:
            await holdings.wait_for_work(grace)
            await holdings.finish_drains(self._rest_of_grace)

    def _rest_of_grace(self) -> Grace | None:
        if (seconds := self._grace_ends_at - _time.now()) <= 0:
            return None
        self._grace = Grace(self._dispatcher)
        self._grace.close_within(seconds)
        return self._grace

    @contextlib.contextmanager
    def _relieving(self) -> Iterator[None]:
        policy = self._dispatcher.policy
        policy.relieve_every(self._dispatcher.turns.stamp, _RELIEF_EVERY, _RELIEF)
        try:
            yield
        finally:
            policy.stop_relieving()
