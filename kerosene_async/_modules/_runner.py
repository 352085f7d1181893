"""One module's life. One job enters and leaves it, and rests between the steps."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from .._core import OWNER, STARTED_BY_STOP, Job, Latch, Priority, Role, failure_of, spawn_in
from .._errors import ModuleError
from .._frames import Hook
from .._jobs import Grace, StopTimer, reminders, wait_through_cancel
from ._ctx import Ctx
from ._hints import accidental_hook_hint
from ._holdings import Holdings
from ._hooks import Phase
from ._plan import Entry
from ._scope_holdings import AwaitedThrough, ScopeHoldings


@dataclass(frozen=True, slots=True)
class ModuleStats:
    name: str
    phase: Phase
    state: str
    """new, preloading, preloaded, starting, running, stopping or stopped."""
    jobs: int
    scopes: int
    seconds: float
    """The time that its hooks and jobs have run."""


class ModuleRunner:
    """A job and not a task: a job that will not end can be left behind, and SystemExit stays in it."""

    def __init__(
        self,
        entry: Entry,
        holdings: Holdings,
        ctx: Ctx,
        request_stop: Callable[[], object],
    ) -> None:
        self._owner = holdings.owner
        self.entry = entry
        self.state = "new"
        self.ended = Latch()
        self.holdings = holdings
        self.ctx = ctx
        self._facilities = holdings.facilities
        self._request_stop = request_stop
        self._job: Job[None]
        self._inherited: dict[ContextVar[Any], object]
        self._job_owner = self._owner.with_role(Role.LIFECYCLE)
        self._resumed = Latch()  # the job rests on this; its value says whether to go on
        self._rested = Latch()  # the supervisor waits on this
        self._stop_timer: StopTimer | None = None
        self._interrupted = False

    async def preload(self) -> None:
        self.state = "preloading"
        parents = self.holdings.variables()  # a scene has these as its own
        self._inherited = {each: value for each, value in copy_context().items() if each not in parents}
        self._job = spawn_in(self._job_owner, self._live(), Priority.HIGH, f"{self.entry.name}.preload")
        self.holdings.variables, self.holdings.context = self._own_variables, self._job.get_context
        AwaitedThrough(lambda: [self._rested], self._job_gave_no_result).add(self._job)
        with self._watching_start():
            await self._rested.wait()

    async def start(self) -> None:
        with self._watching_start():
            await self._resume("starting", True)

    def _watching_start(self) -> contextlib.AbstractContextManager[None]:
        if isinstance(self.holdings, ScopeHoldings):  # frames do not wait for a scene
            return contextlib.nullcontext()
        return self._facilities.frames.late_watch.watching_start(self._job)

    def frame_hooks(self, rank: int = 0) -> dict[str, Hook]:
        """Once it has started."""
        return {
            kind: Hook(
                f"{self.entry.name}.{kind}",
                fn,
                self._owner.with_role(Role.FRAME),
                self.holdings.game_time,
                rank,
                self._job.get_context(),
                functools.partial(self._frame_hook_failed, kind),
            )
            for kind, fn in self.entry.frame_hooks.items()
        }

    def interrupt(self) -> None:
        """A stop was asked for: cancel a preload or a start that is under way."""
        if self.state in ("preloading", "starting"):
            self._interrupted = True
            self._new_stop_timer(self.entry.timeouts.ignoring).stop_jobs()

    async def stop(self, grace: Grace | None) -> None:
        holdings = self.holdings
        if started := self.state == "running":
            self.state = "stopping"
        await holdings.wind_down(grace)
        if started:
            await holdings.finish_calls(with_other_pools=True)  # or an old save could overwrite the last
            self._owner.closed = False  # `stop` can use jobs
            await holdings.drain_mail()  # the last words of its threads
            hook = f"{self._name_of('stop')}() of {self._owner.label}"
            with reminders(self._facilities.dispatcher, hook, self.entry.timeouts.at_work):
                await self._resume("stopping", True)
            await holdings.wind_down(grace or self._facilities.new_grace())  # for what `stop` has begun
        else:
            await self._resume("stopping", False)
        await holdings.close_pools(with_other_pools=True)
        holdings.clean_up()
        await holdings.drain_mail()
        self._facilities.mail.remove_handlers(self._owner)
        self.entry.release()
        self.state = "stopped"
        self.ended.open()

    def stats(self) -> ModuleStats:
        every = self.holdings.with_scopes()
        jobs = sum(each.owner.count for each in every if each.owner.account is self._owner.account)
        entry = self.entry
        return ModuleStats(
            entry.name, entry.phase, self.state, jobs, len(every) - 1, self._owner.account.seconds
        )

    def _own_variables(self) -> dict[ContextVar[Any], object]:
        inherited = self._inherited
        return {
            variable: value
            for variable, value in self._job.get_context().items()
            if variable not in inherited or inherited[variable] is not value
        }

    async def _resume(self, state: str, go_on: bool) -> None:
        if self._job_owner.count:
            self.state = state
            self._rested = Latch()
            self._resumed.open(go_on)
            await self._rested.wait()

    def _new_stop_timer(self, timeout: float) -> StopTimer:
        self._stop_timer = StopTimer(self._job_owner, timeout)
        return self._stop_timer

    def _rest(self, state: str) -> None:
        if self._stop_timer is not None:
            self._stop_timer.cancel()
        self.state = state
        self._resumed = Latch()
        self._rested.open()

    def _job_gave_no_result(self, job: Job[None]) -> None:
        # It fails only if a hook raises GeneratorExit, which `_attempt` must let through.
        if failure := failure_of(job):
            self.holdings.fail(ModuleError, f"job {job.get_name()!r}", failure.take())
        elif self.state == "stopping":
            self.holdings.stop_was_left_behind(self._name_of("stop"))
        self._rest("stopped")

    async def _live(self) -> None:
        OWNER.set(self._owner)
        await self._run_hooks()
        self._rest("stopped")

    async def _run_hooks(self) -> None:
        entry, ctx = self.entry, self.ctx
        if not await self._attempt("preload", entry.preload(ctx)):
            return
        self._rest("preloaded")
        if interruption := await wait_through_cancel(self._resumed.wait, self._request_stop):
            if not self._interrupted:
                self.holdings.fail(ModuleError, "the body", interruption)
            return
        if not (self._resumed.value and await self._attempt("start", entry.start(ctx))):
            return
        self._rest("running")
        # A task group or a timeout around a generator's `yield` cancels this job when it fails. The module
        # still stops in its turn, and is then handed the cancellation, which it turns into the real error.
        interruption = await wait_through_cancel(self._resumed.wait, self._request_stop)
        STARTED_BY_STOP.set(True)
        self._new_stop_timer(entry.timeouts.at_work).start()  # only now, so that `stop` surely begins
        if await self._attempt("stop", entry.stop(ctx, interruption)) and interruption is not None:
            self.holdings.fail(ModuleError, "the body", interruption)

    def _name_of(self, hook: str) -> str:
        games = {"start": "setup", "stop": "shutdown"} if self.entry.phase is Phase.GAME else {}
        return games.get(hook, hook)

    async def _attempt(self, kind: str, hook: Awaitable[None]) -> bool:
        starting, kind = kind != "stop", self._name_of(kind)
        self._job.set_name(f"{self.entry.name}.{kind}")
        try:
            await hook
        except GeneratorExit:
            raise
        except BaseException as error:
            if not (starting and self._is_cancelled_by_stop(error)):
                self.holdings.fail(ModuleError, f"{kind}()", error, loses_work=not starting)
            return False
        if starting and self._interrupted:
            self._job.uncancel()  # it finished regardless, and `stop` must not take itself for cancelled
        self._job.set_name(self.entry.name)
        return True

    def _is_cancelled_by_stop(self, error: BaseException) -> bool:
        """A stop cancels a hook under way, or ends what the hook awaits. Neither is a failure."""
        if isinstance(error, asyncio.CancelledError):
            return self._facilities.frames.stopping or self.holdings.is_closing
        return self._owner.excuses(error, copy_context())

    def _frame_hook_failed(self, kind: str, error: BaseException) -> None:
        if not self._is_cancelled_by_stop(error):
            if not isinstance(self.holdings, ScopeHoldings):
                self._facilities.frames.abort()
            hint = accidental_hook_hint(kind, self.entry.frame_hooks[kind])
            self.holdings.fail(ModuleError, f"{kind}()", error, hint)
