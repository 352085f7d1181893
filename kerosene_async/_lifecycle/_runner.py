"""One module's life. One job enters and leaves it, and rests between the steps."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from .._errors import ModuleError
from .._jobs import _spawn
from .._jobs._cancellation import wait_through_cancel
from .._jobs._job import Job
from .._jobs._latch import Latch
from .._jobs._owner import OWNER, Account, Owner
from .._jobs._priority import Priority
from ._ctx import Ctx
from ._module import Phase
from ._parts import Parts
from ._plan import Entry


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


class Runner:
    """A job and not a task: a job that will not end can be left behind, and SystemExit stays in it."""

    def __init__(
        self,
        entry: Entry,
        parts: Parts,
        find: Callable[[object], Any],
        on_fatal: Callable[[BaseException], object],
    ) -> None:
        self.entry = entry
        self.state = "new"
        self.ended = Latch()
        self._parts = parts
        label, account = f"module {entry.name!r}", Account(entry.name)
        self._hooks = Owner(parts.dispatcher, label, account, True)
        self.ctx = Ctx(
            parts,
            entry.name,
            entry.name,
            Owner(parts.dispatcher, label, account),
            entry.stop_timeout,
            find,
            on_fatal,
        )
        self._job: Job[None] | None = None
        self._resumed = Latch()  # the job rests on this; its value says whether to go on
        self._rested = Latch()  # the conductor waits on this
        self._deadline: asyncio.Handle | None = None
        self._interrupted = False
        self._claimed = False

    async def preload(self) -> None:
        self.state = "preloading"
        self._job = _spawn.start(
            self._hooks, self._live(), Priority.HIGH, None, None, f"{self.entry.name}.preload"
        )
        self._job._on_end = self._job_ended
        await self._rested.wait()

    async def start(self) -> None:
        await self._resume("starting", True)
        for kind, hook in self.entry.frame_hooks.items():
            on_error = functools.partial(self._frame_hook_failed, kind)
            self._parts.frames.add_hook(kind, self.ctx._jobs, hook, on_error)

    def interrupt(self) -> None:
        """A stop was asked for: cancel a preload or a start that is under way."""
        if self._job is not None and self.state in ("preloading", "starting"):
            self._interrupted = True
            self._job.cancel()
            self._set_deadline()

    async def stop(self) -> None:
        ctx, office = self.ctx, self._parts.office
        if started := self.state == "running":
            self.state = "stopping"
        await ctx._wind_down()
        if started:
            ctx._jobs.closed = False  # `stop` can use jobs
            office.deliver()  # the last words of its threads
            await self._resume("stopping", True)
            await ctx._wind_down()
        else:
            await self._resume("stopping", False)
        ctx._clean_up()
        office.deliver()
        office.remove_handlers(ctx._jobs)
        if self._claimed:
            self.entry.claim(None)
        self.state = "stopped"
        self.ended.open()

    def stats(self) -> ModuleStats:
        contexts = list(self.ctx._with_scopes())
        jobs = sum(ctx._jobs.count for ctx in contexts)
        return ModuleStats(
            self.entry.name,
            self.entry.phase,
            self.state,
            jobs,
            len(contexts) - 1,
            self._hooks.account.seconds,
        )

    async def _resume(self, state: str, go_on: bool) -> None:
        if self._job is not None and not self._job.done():
            self.state = state
            self._rested = Latch()
            self._resumed.open(go_on)
            await self._rested.wait()

    def _set_deadline(self) -> None:
        if self._job is not None:
            timeout = self.entry.stop_timeout
            self._deadline = self._parts.dispatcher.call_later(timeout, self._job._abandon, timeout)

    def _rest(self, state: str) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        self.state = state
        self._resumed = Latch()
        self._rested.open()

    def _job_ended(self, job: Job[None]) -> None:
        if failure := job._failure():  # a hook raised GeneratorExit, which `_attempt` must let through
            self.ctx._fail(ModuleError, f"job {job.get_name()!r}", failure.take())
        self._rest("stopped")

    async def _live(self) -> None:
        entry, ctx, stop = self.entry, self.ctx, self._parts.engine.stop
        OWNER.set(ctx._jobs)
        if not await self._attempt("preload", self._claim_and_preload()):
            return
        self._rest("preloaded")
        if interruption := await wait_through_cancel(self._resumed.wait, stop):
            if not self._interrupted:
                ctx._fail(ModuleError, "the body", interruption)
            return
        if not self._resumed.value:
            return
        if not await self._attempt("start", entry.start(ctx)):
            return
        self._rest("running")
        # A task group or a timeout around a generator's `yield` cancels this job when it fails. The module
        # still stops in its turn, and is then handed the cancellation, which it turns into the real error.
        interruption = await wait_through_cancel(self._resumed.wait, stop)
        self._set_deadline()  # only now, so that `stop` begins however short its timeout
        if await self._attempt("stop", entry.stop(ctx, interruption)) and interruption is not None:
            ctx._fail(ModuleError, "the body", interruption)

    async def _claim_and_preload(self) -> None:
        self.entry.claim(self.ctx)
        self._claimed = True
        await self.entry.preload(self.ctx)

    async def _attempt(self, kind: str, hook: Awaitable[None]) -> bool:
        starting = kind != "stop"
        if self.entry.phase is Phase.GAME:
            kind = {"start": "setup", "stop": "shutdown"}.get(kind, kind)
        assert self._job is not None
        self._job.set_name(f"{self.entry.name}.{kind}")
        try:
            await hook
        except GeneratorExit:
            raise
        except BaseException as error:
            # A stop cancels a start, or a job that it awaits; either way that is no failure.
            if not (starting and self._parts.frames.stopping and isinstance(error, asyncio.CancelledError)):
                self.ctx._fail(ModuleError, f"{kind}()", error)
            return False
        if starting and self._interrupted:
            self._job.uncancel()  # it finished regardless, and `stop` must not take itself for cancelled
        self._job.set_name(self.entry.name)
        return True

    def _frame_hook_failed(self, kind: str, error: BaseException) -> None:
        self._parts.frames.abort()
        self.ctx._fail(ModuleError, f"{kind}()", error)
