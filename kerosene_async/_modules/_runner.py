"""Calls the hooks of one module or scene. It owns nothing: see Lifetime for that."""

from __future__ import annotations

import asyncio
import contextlib
import enum
import functools
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from .. import _checks
from .._core import (
    OWNER,
    STARTED_BY_STOP,
    Job,
    JobSet,
    Latch,
    Owner,
    Priority,
    Promise,
    Role,
    failure_of,
    owner_of,
    spawn_in,
)
from .._errors import log
from .._frames import Frames, Hook
from .._jobs import Deadline, StopTimer, Timeouts, close_owner, reminders, wait_through_cancel


class Phase(enum.IntEnum):
    """The order in which modules start. They stop in reverse."""

    ENGINE = 0
    """The engine's own parts."""
    MODULES = 1
    """The modules, in the order given."""
    GAME = 2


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


NOT_YET = object()


class Entry:
    """An async context manager in an engine's list of modules. Subclasses give other kinds the same shape."""

    def __init__(self, source: Any, name: str, phase: Phase, timeouts: Timeouts) -> None:
        self.source = source
        self.name = name
        self.phase = phase
        self.timeouts = timeouts
        self.provides: Any = NOT_YET
        self.frame_hooks: dict[str, Callable[..., Awaitable[object]]] = {}

    async def preload(self, ctx: Any) -> None:
        pass

    async def start(self, ctx: Any) -> None:
        self.provides = await self.source.__aenter__()

    async def stop(self, ctx: Any, interruption: BaseException | None) -> None:
        if interruption is None:
            await self.source.__aexit__(None, None, None)
        else:
            await self.source.__aexit__(type(interruption), interruption, interruption.__traceback__)

    def release(self) -> None:
        """The module has stopped, so another engine may run it."""


class AwaitedThrough(JobSet):
    """Holds a job that opens some latches, and tells a search for deadlocks who waits for those."""

    def __init__(
        self, latches: Callable[[], list[Latch]], on_no_result: Callable[[Any], object] | None = None
    ) -> None:
        super().__init__(on_no_result)
        self._latches = latches

    def waiters(self) -> list[Promise[None]]:
        return [promise for latch in self._latches() for promise in latch.promises()]


def out_of_time(loss: str, timeouts: Timeouts) -> TimeoutError:
    return TimeoutError(f"{loss} after {timeouts.at_work:g} s: allow longer with stop_timeout")


class Runner:
    """One job calls `preload`, `start` and `stop`, and rests between them until it is asked for the next.

    A job and not a task: a job that will not end can be left behind, and SystemExit stays in it.
    """

    ctx: Any  # the Ctx that the hooks are given

    def __init__(
        self,
        entry: Entry,
        owner: Owner,
        frames: Frames,
        outer: Runner | None,
        fail: Callable[..., None],
        request_stop: Callable[[], object],
    ) -> None:
        """`outer` is that of the module or scene around a scene. `fail` is that of its Lifetime."""
        self.entry = entry
        self.owner = owner
        self.outer = outer
        self.chain: list[Runner] = [self, *(outer.chain if outer else ())]  # itself, and those around it
        self.state = "new"
        self.has_started = False  # its `start` has returned
        self.scope_count = 0  # of the open scopes and scenes within it, at any depth
        self.started = Latch()  # a scene's: True if its `start` has returned; else it is closing
        self.close_asked = Latch()
        self._frames = frames
        self._fail = fail
        self._request_stop = request_stop
        self._job: Job[None] | None = None
        self.job_owner = owner.with_role(Role.LIFECYCLE)
        self._inherited: dict[ContextVar[Any], object] = {}
        self._resumed = Latch()  # the job rests on this; its value says whether to go on
        self._rested = Latch()  # whoever asked for a hook waits on this
        self._stop_timer: StopTimer | None = None
        self._interrupted = False
        self._hooks: dict[str, Hook] = {}
        self._hook_is_over = Latch()

    @property
    def is_closing(self) -> bool:
        return self.close_asked.is_open or self.owner.closed

    def stats(self, jobs: int) -> ModuleStats:
        entry, seconds = self.entry, self.owner.account.seconds
        return ModuleStats(entry.name, entry.phase, self.state, jobs, self.scope_count, seconds)

    def context(self) -> Context:
        """The context of its hooks."""
        if self._job is None:
            return self.outer.context() if self.outer else copy_context()
        return self._job.get_context()

    def own_variables(self) -> dict[ContextVar[Any], object]:
        """The context variables that its hooks have set, or those of the modules around it."""
        if self._job is None:
            return self.outer.own_variables() if self.outer else {}
        return {
            variable: value
            for variable, value in self._job.get_context().items()
            if variable not in self._inherited or self._inherited[variable] is not value
        }

    # The start and the stop.

    async def preload(self) -> None:
        self.state = "preloading"
        own = self.own_variables()
        self._inherited = {each: value for each, value in copy_context().items() if each not in own}
        self._job = spawn_in(self.job_owner, self._live(), Priority.HIGH, f"{self.entry.name}.preload")
        AwaitedThrough(lambda: [self._rested], self._job_gave_no_result).add(self._job)
        with self._watching_start():
            await self._rested.wait()

    async def start(self) -> None:
        with self._watching_start():
            await self._resume("starting", True)

    async def stop(self) -> None:
        hook = f"{self._name_of('stop')}() of {self.owner.label}"
        with reminders(self.owner.dispatcher, hook, self.entry.timeouts.at_work):
            await self._resume("stopping", True)

    async def skip_start(self) -> None:
        """End the job of a module that has not started, and therefore gets no `stop`."""
        await self._resume("stopping", False)

    def interrupt(self) -> None:
        """Cancel a `preload` or a `start` that is under way."""
        if self.state in ("preloading", "starting"):
            self._interrupted = True
            self._stop_timer = StopTimer(self.job_owner, self.entry.timeouts.ignoring)
            self._stop_timer.stop_jobs()

    def _watching_start(self) -> contextlib.AbstractContextManager[None]:
        if self.outer is not None or self._job is None:  # frames do not wait for a scene
            return contextlib.nullcontext()
        return self._frames.late_watch.watching_start(self._job)

    async def _resume(self, state: str, go_on: bool) -> None:
        if self.job_owner.count:
            self.state = state
            self._rested = Latch()
            self._resumed.open(go_on)
            await self._rested.wait()

    def _rest(self, state: str) -> None:
        if self._stop_timer is not None:
            self._stop_timer.cancel()
        self.state = state
        self._resumed = Latch()
        self._rested.open()

    def _job_gave_no_result(self, job: Job[None]) -> None:
        # The job fails only if a hook raises GeneratorExit, which `_attempt` must let through.
        if failure := failure_of(job):
            self._fail(f"job {job.get_name()!r}", failure.take())
        elif self.state == "stopping":
            cause = out_of_time("it was left behind", self.entry.timeouts)
            self._fail(f"{self._name_of('stop')}()", cause, loses_work=True)
        self._rest("stopped")

    async def _live(self) -> None:
        OWNER.set(self.owner)
        await self._run_hooks()
        self._rest("stopped")

    async def _run_hooks(self) -> None:
        entry, ctx = self.entry, self.ctx
        if not await self._attempt("preload", entry.preload(ctx)):
            return
        self._rest("preloaded")
        if interruption := await wait_through_cancel(self._resumed.wait, self._request_stop):
            if not self._interrupted:
                self._fail("the body", interruption)
            return
        if not (self._resumed.value and await self._attempt("start", entry.start(ctx))):
            return
        self.has_started = True
        self._rest("running")
        # A task group or a timeout around a generator's `yield` cancels this job when it fails. The module
        # still stops in its turn, and is then handed the cancellation, which it turns into the real error.
        interruption = await wait_through_cancel(self._resumed.wait, self._request_stop)
        STARTED_BY_STOP.set(True)
        self._stop_timer = StopTimer(self.job_owner, entry.timeouts.at_work)
        self._stop_timer.start()  # only now, so that `stop` surely begins
        if await self._attempt("stop", entry.stop(ctx, interruption)) and interruption is not None:
            self._fail("the body", interruption)

    def _name_of(self, hook: str) -> str:
        games = {"start": "setup", "stop": "shutdown"} if self.entry.phase is Phase.GAME else {}
        return games.get(hook, hook)

    async def _attempt(self, kind: str, hook: Awaitable[None]) -> bool:
        assert self._job is not None
        starting, kind = kind != "stop", self._name_of(kind)
        self._job.set_name(f"{self.entry.name}.{kind}")
        try:
            await hook
        except GeneratorExit:
            raise
        except BaseException as error:
            if not (starting and self._is_cancelled_by_stop(error)):
                self._fail(f"{kind}()", error, loses_work=not starting)
            return False
        if starting and self._interrupted:
            self._job.uncancel()  # the hook finished regardless, and `stop` must not seem cancelled
        self._job.set_name(self.entry.name)
        return True

    def _is_cancelled_by_stop(self, error: BaseException) -> bool:
        """A stop cancels a hook under way, or ends what the hook awaits. Neither is a failure."""
        if isinstance(error, asyncio.CancelledError):
            return self._frames.stopping or self.is_closing
        return self.owner.excuses(error, copy_context())

    # Frame hooks.

    def add_hooks(self, rank: int = 0) -> None:
        game_time = self.owner.game_time or self._frames.times.engines
        for kind, fn in self.entry.frame_hooks.items():
            name, owner = f"{self.entry.name}.{kind}", self.owner.with_role(Role.FRAME)
            on_error = functools.partial(self._frame_hook_failed, kind)
            self._hooks[kind] = Hook(name, fn, owner, game_time, rank, self.context(), on_error)
        self._frames.sequence.add_hooks(self._hooks)
        self._frames.scripts.newcomers.add(self.owner.account)

    def stop_hooks(self, *kinds: str) -> None:
        """Call no further frame hook of these kinds, or of any kind. Any thread."""
        for kind, hook in list(self._hooks.items()):
            if kind in kinds or not kinds:
                hook.owner.closed = True

    def remove_hooks(self) -> None:
        self._frames.sequence.remove_hooks(self._hooks)
        self._hooks = {}

    async def wait_for_hook(self) -> None:
        """A scene's `stop` must not run in the middle of its `update`."""
        timeout = self.entry.timeouts.ignoring
        for job in self._hook_jobs():
            job.add_done_callback(self._hook_is_over.open)
            with Deadline(self.owner.dispatcher, timeout) as deadline:
                await deadline.wait_for(self._hook_is_over)
            if deadline.passed and not job.done():
                text = "%s is cancelled, %g s after its scene began to close: in a hook, use close()"
                log.error(text, job.get_name(), timeout)
                close_owner(owner_of(job), timeout)

    def let_hook_go(self, jobs: list[Job[Any]]) -> None:
        """These jobs wait for the scene's close, which therefore cannot wait for a hook among them."""
        if any(job in jobs for job in self._hook_jobs()):
            self._hook_is_over.open()

    def _hook_jobs(self) -> list[Job[Any]]:
        return [job for hook in self._hooks.values() for job in hook.owner.jobs()]

    def _frame_hook_failed(self, kind: str, error: BaseException) -> None:
        if not self._is_cancelled_by_stop(error):
            if self.outer is None:
                self._frames.abort()
            self._fail(f"{kind}()", error, _accidental_hook_hint(kind, self.entry.frame_hooks[kind]))


def _accidental_hook_hint(kind: str, hook: Callable[..., object]) -> str:
    """For a frame hook that has failed: a service's own `update(order)` is taken for one."""
    parameter = next(iter(_checks.signature(hook).parameters), "")
    if "frame".startswith(parameter.lstrip("_")):
        return ""
    return (
        f". It was called as a frame hook, with a Frame, because it is named {kind}: "
        "rename it if that was not meant"
    )
