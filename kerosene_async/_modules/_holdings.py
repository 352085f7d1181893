"""What an engine gives a module or a scope, all that it has started with that, and its teardown."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable, Mapping
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from .._assets import EngineAssets
from .._core import Dispatcher, Failure, GameTime, Owner, orphans_of
from .._errors import ModuleError, log
from .._frames import Frames, TickerSet
from .._jobs import Deadline, Grace, Timeouts, close_owner
from .._threads import EnginePools, MailQueue, PoolSet, Streaming, ThreadSet
from ._hints import awaited_scope_hint
from ._services import Drain

# Takes a name, a function, its owner, and what makes the context for each call. Returns what removes it.
AddCommand = Callable[[str, Callable[..., object], Owner, Callable[[], Context]], Callable[[], object]]


@dataclass(frozen=True, slots=True)
class Facilities:
    engine: Any  # only to hand on, as `ctx.engine`
    dispatcher: Dispatcher
    mail: MailQueue
    frames: Frames
    pools: EnginePools
    streaming: Streaming
    assets: EngineAssets
    housekeeping: Owner  # of the jobs that close scopes, and that start and stop the modules
    new_grace: Callable[[], Grace | None]  # as long as the engine's
    has_game: bool
    allows_threads: bool
    threaded_tickers: bool
    add_command: AddCommand
    new_scene: Callable[[Any, object], Any]  # takes the Holdings that it is to be in, and a module
    scene_entries: Callable[[], list[Any]]  # the Entry of each open scene; any thread
    fail: Callable[[BaseException], object]  # records an error or an exit, and stops the engine; any thread
    fail_at_exit: Callable[[Failure], object]  # the run fails with it, unless it has been seen by then


class Holdings:
    """A module's. The loop's thread only, except for `fail`."""

    def __init__(
        self,
        facilities: Facilities,
        owner: Owner,
        path: str,
        timeouts: Timeouts,
        game_time: GameTime,
    ) -> None:
        self.facilities = facilities
        self.owner = owner
        self.path = path  # "module-scope", for the names of threads
        self.timeouts = timeouts
        self.game_time = game_time  # its own, or that of the nearest clock around it
        self.context: Callable[[], Context] = copy_context  # that of its module's hooks
        # The context variables that the module's start and stop hooks have set.
        self.variables: Callable[[], Mapping[ContextVar[Any], object]] = dict
        self.threads = ThreadSet(owner)
        self.tickers = TickerSet(owner, facilities.frames, game_time, facilities.threaded_tickers)
        self.pools = PoolSet(owner)
        self.drains: dict[Drain, None] = {}
        self.scopes: dict[Any, None] = {}  # their ScopeHoldings
        self.scenes: dict[Any, None] = {}  # within it at any depth, but not within each other
        self.cleanups: list[Callable[[], object]] = []  # run last, after the module's stop
        self.errors: list[ModuleError] = []
        self.is_told_to_stop = False

    @property
    def is_closing(self) -> bool:
        """Any thread."""
        return self.facilities.dispatcher.stopping

    def with_scopes(self) -> list[Holdings]:
        """Itself, and every open scope within it."""
        found = [self]
        for each in found:
            found.extend(each.scopes)
        return found

    def command_context(self) -> Context:
        """The caller's context variables, with the module's own on top."""
        context = copy_context()
        for variable, value in self.variables().items():
            context.run(variable.set, value)
        return context.run(self.owner.new_context)

    def fail(
        self,
        kind: type[ModuleError],
        what: str,
        cause: BaseException,
        hint: str = "",
        loses_work: bool = False,
    ) -> None:
        """Report something fatal. If it `loses_work`, the run fails even for a scope's. Any thread."""
        if isinstance(cause, SystemExit | KeyboardInterrupt):
            self.facilities.fail(cause)
            return
        if any(error.__cause__ is cause for error in self.errors):
            return  # a hook or a service passed on the failure of a service that it awaited
        message = f"{what} of {self.owner.label} failed: {_show(cause)}{awaited_scope_hint(cause) or hint}"
        error = kind(message, self.owner.account.module or "")
        error.__cause__ = cause
        log.error("%s", error, exc_info=cause)
        self.errors.append(error)
        self._on_fatal(error, loses_work)

    def _on_fatal(self, error: ModuleError, loses_work: bool) -> None:
        self.facilities.fail(error)

    def jobs(self) -> list[Any]:
        """Its own, and those of the scopes within it."""
        return [job for each in self.with_scopes() for job in each.owner.jobs()]

    def all_drains(self) -> list[Drain]:
        return [drain for each in self.with_scopes() for drain in each.drains]

    async def wind_down(self, grace: Grace | None) -> None:
        """End its scenes, jobs, scopes and threads. Its pools stay open.

        Its scenes come first, newest first, as later modules would. So their `stop` can use all that it has.
        """
        while self.scenes:
            scene = next(reversed(self.scenes))
            scene.close_in_turn(grace)
            await scene.closed.wait()
        if grace is not None:
            await self._finish_work(grace)
            grace.name_unfinished(self.jobs())
        with Deadline(self.facilities.dispatcher, self.timeouts.ignoring) as deadline:
            self._request_stop()
            await self.owner.wait()
            for scope in list(self.scopes):
                await scope.closed.wait()
            await self.tickers.threads.wait(deadline)
            await self.threads.wait(deadline)

    async def _finish_work(self, grace: Grace) -> None:
        """What `stop` hooks have begun, and the backlogs. One service may feed another, older or newer."""
        await grace.wait(self._work_left)
        if drains := self.all_drains():
            for drain in drains + drains[-2::-1]:
                await drain.finish(grace, self.pools.calls)
            await grace.wait(self._work_left)

    def _work_left(self) -> list[Any]:
        dispatcher = self.facilities.dispatcher
        return self.jobs() + (orphans_of(dispatcher) if dispatcher.stopping else [])

    async def finish_calls(self, with_other_pools: bool) -> None:
        """Run what has been submitted to its pools, and perhaps what its code has submitted to others."""
        account = self.owner.account
        calls = self.facilities.pools.calls() if with_other_pools else []
        elsewhere = [call for call in calls if call.owner is not None and call.owner.account is account]
        if dropped := await self.pools.finish_calls(self.timeouts, elsewhere):
            self._ran_out_of_time("the pools", f"{dropped} submitted calls never ran")

    async def close_pools(self, with_other_pools: bool) -> None:
        self.pools.refuse_calls()
        await self.finish_calls(with_other_pools)
        await self.pools.close(self.timeouts.ignoring)

    async def drain_mail(self) -> None:
        """A scene that closes while the engine runs on drops nothing, since the mail is everyone's."""
        seconds = self.timeouts.at_work if self.facilities.dispatcher.stopping else math.inf
        if dropped := await self.facilities.mail.drain(seconds):
            self._ran_out_of_time("the last mail", f"the stop dropped {dropped}")

    def stop_was_left_behind(self, hook: str) -> None:
        self._ran_out_of_time(f"{hook}()", "it was left behind")

    def _ran_out_of_time(self, what: str, loss: str) -> None:
        cause = TimeoutError(f"{loss} after {self.timeouts.at_work:g} s: allow longer with stop_timeout")
        self.fail(ModuleError, what, cause, loses_work=True)

    def clean_up(self) -> None:
        while self.cleanups:
            self.cleanups.pop()()
        self.facilities.assets.close(self.owner)

    def _request_stop(self) -> None:
        """Tell all that it holds to stop. Its scopes, which nest to any depth, close newest first."""
        untold = [self]
        while untold:
            each = untold.pop()
            each.is_told_to_stop = True
            for drain in list(each.drains):
                drain.give_up()
            each.owner.game_time = None  # clean-ups wait in the engine's time, or a pause would hold them
            close_owner(each.owner, each.timeouts.ignoring, gradually=not self.facilities.dispatcher.stopping)
            each.tickers.request_stop()
            each.threads.request_stop()
            untold += [scope for scope in each.scopes if scope.begin_closing()]


def _show(cause: BaseException) -> str:
    if isinstance(cause, asyncio.CancelledError):
        return "it was cancelled, or awaited something that was"
    try:
        return repr(cause)
    except Exception:
        return type(cause).__name__
