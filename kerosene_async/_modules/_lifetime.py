"""Lifetime: the one kind of owner under modules, scopes and scenes, and its one teardown."""

from __future__ import annotations

import asyncio
import math
import re
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import Context, copy_context
from typing import Any, Protocol

from .. import _checks
from .._core import (
    Account,
    Call,
    Failure,
    GameTime,
    Job,
    Latch,
    Owner,
    Priority,
    Role,
    acting_job,
    holding_up,
    is_service,
    orphans_of,
    spawn_in,
)
from .._errors import ModuleError, log
from .._frames import Clock, TickerSet, clock_of
from .._jobs import Deadline, Grace, Timeouts, close_owner
from .._threads import LoopWaker, PoolSet, ThreadSet
from ._parts import EngineParts, Workers
from ._runner import AwaitedThrough, Entry, Runner, out_of_time
from ._services import Drain

_MOST_SCOPES_IN_A_NAME = 8


class InnerScene(Protocol):
    """A SceneLifetime, as the scopes around it and the one before it see it."""

    owner: Owner

    def launch(self) -> None: ...
    async def stop_in_turn(self, grace: Grace | None, *, is_held: bool) -> None: ...
    async def close_in_turn(self, grace: Grace | None) -> None: ...


class Lifetime:
    """Owns the jobs, threads, pools and child scopes that were started through one Ctx.

    A module's has a Runner of its own and no parent. A scope's has a parent. A scene's has both.
    What would be fatal to a module closes only a scope or a scene. The loop's thread only, unless noted.
    """

    # What few of them have, since a game makes one for each entity.
    failure: Failure | None = None  # tells a test whether anyone read the error that closed it
    own_clock: Clock | None = None
    successor: InnerScene | None = None  # it starts once this has closed
    _on_waiter: Callable[[], object] | None = None  # its close is held for a save; this lets it go on

    def __init__(self, parts: EngineParts, parent: Lifetime | None, what: Entry | str) -> None:
        """`what` is the module to run, or the name of a plain scope."""
        self.parts = parts
        self.parent = parent
        self.has_runner = isinstance(what, Entry)  # else `runner` is that of the module or scene around it
        if isinstance(what, Entry):
            self.name = self.path = what.name  # the path is "module-scope", for the names of threads
            self._depth = 0  # below the nearest module or scene
            label = f"{'scene' if parent else 'module'} {what.name!r}"
            self.owner: Owner = Owner(parts.dispatcher, label, Role.USER, Account(what.name))
            outer, stop = (parent.runner, self.close) if parent else (None, parts.stop)
            self.runner: Runner = Runner(what, self.owner, parts.frames, outer, self.fail, stop)
        else:
            assert parent is not None
            self.name, self.runner, self._depth = what, parent.runner, parent._depth + 1
            label, self.path = f"scope {what!r} of {parent.owner.label}", f"{parent.path}-{what}"
            if self._depth > _MOST_SCOPES_IN_A_NAME:
                label = f"scope {what!r}, {self._depth} deep in {self.runner.owner.label}"
                self.path = f"{self.runner.entry.name}-{self._depth}-{what}"
            self.owner = Owner(parts.dispatcher, label, Role.USER, parent.owner.account)
            self.owner.scope = what
        self.timeouts: Timeouts = self.runner.entry.timeouts
        self.scopes: dict[Lifetime, None] = {}  # its children, scenes included
        self.drains: dict[Drain, None] = {}
        self.cleanups: list[Callable[[], object]] = []  # run last, after the module's stop
        self.errors: list[ModuleError] = []
        self.closed = Latch()
        # That of its own clock, or of the nearest clock around it.
        self._game_time: GameTime = parent._game_time if parent else parts.frames.times.engines
        self._made_at = self._game_time.time
        self._workers: Workers | None = None
        self._scenes: dict[InnerScene, None] = {}  # within it at any depth, but not within each other
        self._grace: Grace | None = None  # its own, from `aclose`
        self._has_closer = False  # a job will see its close through
        self._is_told_to_stop = False  # its jobs have been cancelled
        if parent is None:
            self.own_clock = parts.clock
        else:
            self.owner.game_time, self.owner.share = parent.owner.game_time, parent.owner.share
            parent.scopes[self] = None
            for runner in parent.runner.chain:
                runner.scope_count += 1

    # What it holds.

    def workers(self) -> Workers:
        if self._workers is None:
            settings = self.parts.settings
            is_threaded = bool(settings.workers) and settings.fps is not None
            tickers = TickerSet(self.owner, self.parts.frames, self._game_time, is_threaded)
            self._workers = Workers(ThreadSet(self.owner), tickers, PoolSet(self.owner))
            self.parts.workers[self._workers] = self.timeouts
        return self._workers

    def _own_scopes(self) -> list[Lifetime]:
        """Itself, and the scopes within it that are not part of a scene within it."""
        return [each for each in self.with_scopes() if each.runner is self.runner]

    def _unsaved(self) -> list[Lifetime]:
        unsaved = self.parts.savers.unsaved
        return [each for each in self._own_scopes() if each in unsaved] if unsaved else []

    def clean_up(self, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        try:
            result = self.owner.call(self.owner.new_context(), fn, *args)
            _checks.plain_result(fn, result, "await that in `stop`, or in the `finally` of a job")
        except BaseException as error:
            self.fail(f"the clean-up {_checks.describe(fn)}", error, loses_work=True)

    def with_scopes(self) -> list[Lifetime]:
        """Itself, and every open scope within it."""
        found = [self]
        for each in found:
            found.extend(each.scopes)
        return found

    def jobs(self) -> list[Job[Any]]:
        """Its own, and those of the scopes within it."""
        return [job for each in self.with_scopes() for job in each.owner.jobs()]

    def all_drains(self) -> list[Drain]:
        return [drain for each in self.with_scopes() for drain in each.drains]

    def _calls(self) -> list[Call]:
        return [] if self._workers is None else self._workers.pools.calls()

    def _runners(self) -> list[Runner]:
        return [each.runner for each in self.with_scopes() if each.has_runner]

    def command_context(self) -> Context:
        """The caller's context variables, with the module's own on top."""
        context = copy_context()
        for variable, value in self.runner.own_variables().items():
            context.run(variable.set, value)
        return context.run(self.owner.new_context)

    def clock(self, is_new: bool = False) -> Clock:
        """Made on first use, after those of the scopes around it. A new scope has no waits to move."""
        without, each = [], self
        while each.own_clock is None and each.parent is not None and not self.closed.is_open:
            without.append(each)
            each = each.parent
        for each in reversed(without):
            each._open_clock(has_waits=not (is_new and each is self))
        return self.own_clock or Clock()  # nothing follows the clock of a scope that has closed

    def _open_clock(self, has_waits: bool) -> None:
        within, made_at = self.with_scopes(), self._made_at
        owners = {each.owner for each in within if has_waits and not each._is_told_to_stop}
        game_time = self.parts.frames.times.open(self._game_time, self._game_time.time - made_at, owners)
        self.own_clock = clock_of(game_time)
        for each in within:
            each._game_time = game_time
            each._made_at -= made_at
            if not each._is_told_to_stop:  # else its clean-ups stay in the engine's time
                each.owner.game_time = game_time
            if each._workers is not None:
                each._workers.tickers.move_to(game_time)

    # Failures.

    def fail(
        self,
        what: str,
        cause: BaseException,
        hint: str = "",
        *,
        kind: type[ModuleError] = ModuleError,
        loses_work: bool = False,
    ) -> None:
        """Report something fatal. If it `loses_work`, the run fails even for a scope's. Any thread."""
        if isinstance(cause, SystemExit | KeyboardInterrupt):
            self.parts.fail(cause)
            return
        if any(error.__cause__ is cause for error in self.errors):
            return  # a hook or a service passed on the failure of a service that it awaited
        message = f"{what} of {self.owner.label} failed: {_show(cause)}{_awaited_scope_hint(cause) or hint}"
        error = kind(message, self.runner.entry.name)
        error.__cause__ = cause
        if self.parent is None or not self.parts.dispatcher.failures.is_repeat(what, cause):
            log.error("%s", error, exc_info=cause)
        self.errors.append(error)
        if self.parent is None:
            self.parts.fail(error)
        else:
            self._close_for(error, loses_work)

    def _close_for(self, error: ModuleError, loses_work: bool) -> None:
        failure = self.parts.dispatcher.failures.add_logged(self.owner.label, error)
        if error is self.errors[0]:
            self.failure = failure
        if loses_work and self.parts.dispatcher.stopping:
            self.parts.fail(error)
        elif loses_work:
            self.parts.fail_at_exit(failure)
        else:
            failure.seen = failure is not self.failure  # a test is told only of the first
        if not self._is_told_to_stop:  # else a scene's `stop` may be under way
            self.owner.closed = True
            if self.has_runner:
                self.runner.stop_hooks()
            self.close_soon()

    def note_failed_block(self, error: BaseException | None) -> None:
        """The body of its `async with` has raised. What a stop or a close raises there is no failure."""
        if isinstance(error, Exception) and not (self.has_runner or self.owner.excuses(error, Context())):
            for each in self._unsaved():
                self.parts.savers.note_failed_block(each)

    # Closing a scope or a scene. The Supervisor does this part for the engine's modules.

    @property
    def is_closing(self) -> bool:
        """Any thread. The owner alone cannot tell, since it opens again for a scene's `stop`."""
        return self._has_closer or self.owner.closed

    def close(self, grace: float = 0) -> None:
        """With no `grace`, it cuts short one that is under way."""
        if not (grace or self._has_closer) and self._holds_only_jobs():
            self._has_closer = True
            self._request_stop()
            self._start_closer()  # behind its jobs, so that one step is mostly enough
        elif not grace:
            if not self._begin_closing():
                return
            if self._scenes or self._unsaved() or self._is_ahead_of_a_save():  # see `_wind_down`
                self._refuse_work(is_in_grace=False)
            else:
                self._request_stop()
        elif self._grace is not None:
            self._grace.shorten(grace)
        elif not self._has_closer and (self.owner.is_in_grace or not self.owner.closed):
            self._grace = Grace(self.parts.dispatcher, grace, find_idle=self.parts.savers.halted.idle)
            self._refuse_work(is_in_grace=True)
            self._start_closer()

    def close_if_empty(self) -> bool:
        """For a caller that would wait for the close. With nothing to wait for, that needs no job."""
        if self.owner.count or self.is_closing or not self._holds_only_jobs():
            return False
        self._has_closer = self._is_told_to_stop = self.owner.closed = True
        try:
            self._let_go()
        finally:
            self._leave_parent()
        return True

    def _holds_only_jobs(self) -> bool:
        """As most scopes do. Their close skips the steps that would find nothing."""
        holds_more = self.has_runner or self.scopes or self._workers or self.drains or self._grace
        return not (holds_more or self in self.parts.savers.by_life)

    def close_soon(self) -> None:
        """Any thread."""
        LoopWaker(self.parts.dispatcher.loop, self.close).wake()

    def note_waiter(self) -> None:
        """The calling code is about to wait for the close, so the close must not wait for that code."""
        frames = self.parts.frames
        frames.scripts.note_wait()
        if self._on_waiter is not None:
            self._on_waiter()
        if self._grace is not None:
            self._grace.exempt(acting_job())
        hooks = frames.jobs.hook.jobs()
        if hooks and holding_up(hooks, [asyncio.current_task()]):
            for runner in self._runners():
                runner.let_hook_go(hooks)
            if self.successor is not None:
                self.close()  # `replace` would wait for the frame's end, and the frame for this hook

    def _refuse_work(self, is_in_grace: bool) -> None:
        for each in self.with_scopes():
            if each.has_runner:
                each.runner.stop_hooks()
            if not each.is_closing:
                each.owner.closed, each.owner.is_in_grace = True, is_in_grace

    def _begin_closing(self) -> bool:
        """End any grace, or start the closer. Return whether its jobs have yet to be cancelled."""
        if self._grace is not None:
            self._grace.shorten(0)
            if not self._is_told_to_stop:
                self._grace.name_unfinished(self.jobs())
        elif self._has_closer:
            return False
        else:
            self._start_closer()
        return not self._is_told_to_stop

    def _start_closer(self) -> None:
        self._has_closer = True
        self._spawn_own_job(f"close {self.name}")

    def _spawn_own_job(self, name: str) -> None:
        job = spawn_in(self.parts.housekeeping, self._live(), Priority.HIGH, name)
        AwaitedThrough(self._latches_to_open).add(job)

    def _latches_to_open(self) -> list[Latch]:
        return [self.closed]

    async def _live(self) -> None:
        try:
            if self._is_told_to_stop and self._holds_only_jobs():
                await self.owner.wait()
                self._let_go()
            else:
                await self.tear_down(await self._use_grace())
        finally:
            self._leave_parent()

    async def _use_grace(self) -> Grace | None:
        """Wait for its jobs and pool calls, if it has a grace of its own. Return the grace for its drains."""
        if self._grace is None:
            return None
        for job in self.closed.jobs():
            self._grace.exempt(job)
        for drain in self.all_drains():
            drain.start()
        await self._grace.wait(self._work)
        self._grace.renew()
        return self._grace

    def _work(self) -> list[Call | Job[Any]]:
        calls = [call for each in self.with_scopes() for call in each._calls() if call.holds_a_grace()]
        return [*calls, *self.jobs()]

    def _leave_parent(self) -> None:
        parent, parts = self.parent, self.parts
        assert parent is not None
        del parent.scopes[self]
        for runner in parent.runner.chain:
            runner.scope_count -= 1
        if self._workers is not None:
            del parts.workers[self._workers]
        if self.own_clock is not None:
            parts.frames.times.close(self._game_time)
        self.owner.game_time = None
        self.closed.open()
        successor, self.successor = self.successor, None
        if successor is not None:
            successor.launch()

    # The teardown.

    async def tear_down(self, grace: Grace | None) -> None:
        """End all that it holds. A module that has started gets its `stop` midway, with its pools open."""
        await self._stop(grace)
        await self.parts.savers.close(self)
        if self._workers is not None:
            self._workers.pools.refuse_calls()
        await self._finish_calls()
        if self._workers is not None:
            await self._workers.pools.close(self.timeouts.ignoring)
        self._let_go()
        if self.has_runner:
            await self.drain_mail()
            self.runner.entry.release()
            self.runner.state = "stopped"
            self.parts.mail.remove_handlers(self.owner)

    async def _stop(self, grace: Grace | None) -> None:
        if has_started := self.has_runner and self.runner.state == "running":
            self.runner.state = "stopping"
        await self._wind_down(grace)
        if has_started:
            await self._finish_calls()  # or an old save could overwrite the last
            self.owner.closed = False  # `stop` can use jobs
            await self.drain_mail()  # the last words of its threads
            with self.parts.savers.halted.watching(self) if self._is_ahead_of_a_save() else nullcontext():
                await self.runner.stop()
            await self._wind_down(grace or self.parts.new_grace())  # for what `stop` has begun
        elif self.has_runner:
            await self.runner.skip_start()

    def _is_ahead_of_a_save(self) -> bool:
        """Whether it is a scene that stops now, and is then held for a last save around it."""
        return False

    def _let_go(self) -> None:
        while self.cleanups:
            self.cleanups.pop()()
        self.parts.assets.close(self.owner)
        if not self.has_runner:  # a module first gets its last mail
            self.parts.mail.remove_handlers(self.owner)

    async def _wind_down(self, grace: Grace | None) -> None:
        """End its scenes, jobs, scopes and threads.

        Its scenes come first, newest first, as later modules would. So their `stop` can use all that it has.
        """
        holds_scenes = self._is_ahead_of_a_save() or bool(self._scenes and self._unsaved())
        for scene in reversed(list(self._scenes)):
            await scene.stop_in_turn(grace, is_held=holds_scenes)
        await self._finish_work(grace)
        await self._save_for_the_last_time()
        await self._end_the_rest(grace)

    async def _end_the_rest(self, grace: Grace | None) -> None:
        if self._scenes:  # those that were held, and any that a job has started meanwhile
            while self._scenes:
                await next(reversed(self._scenes)).close_in_turn(grace)
            await self._finish_work(grace)  # their clean-ups may have added to a backlog
        self._name_unfinished(grace)
        self._request_stop()
        if self.owner.count or self.scopes or self._workers:
            with Deadline(self.parts.dispatcher, self.timeouts.ignoring) as deadline:
                await self.owner.wait()
                for scope in list(self.scopes):
                    await scope.closed.wait()
                await self._wait_for_threads(deadline)

    async def _wait_for_threads(self, deadline: Deadline) -> None:
        if self._workers is not None:
            await self._workers.tickers.threads.wait(deadline)
            await self._workers.threads.wait(deadline)

    async def _save_for_the_last_time(self) -> None:
        """It ends the grace: work that was finished after it would be lost in silence.

        Nor is it made again for such work, since by then the halt may have timed out the scripts.
        """
        while unsaved := self._unsaved():
            for each in unsaved:
                is_world_ending = bool(each.scopes) or not all(map(is_service, each.owner.jobs()))
                await self.parts.savers.save_last(each, is_world_ending)
            self.parts.savers.halted.look_soon()  # the waits that were spared can end now

    async def _finish_work(self, grace: Grace | None) -> None:
        """Wait for what `stop` hooks have begun, and for the backlogs."""
        if grace is None:
            return
        await grace.wait(self._work_left)
        if drains := self.all_drains():
            for drain in drains + drains[-2::-1]:  # one service may feed another, older or newer
                await drain.finish(grace, self._calls)
            await grace.wait(self._work_left)

    def _name_unfinished(self, grace: Grace | None) -> None:
        """Just before they are cancelled, since jobs run on, and spawn, while a save is made."""
        if grace is not None:
            grace.name_unfinished(self.jobs())

    def _work_left(self) -> list[Job[Any]]:
        dispatcher = self.parts.dispatcher
        return self.jobs() + (orphans_of(dispatcher) if dispatcher.stopping else [])

    def _request_stop(self) -> None:
        """Tell all that it holds to stop. Its scopes, which nest to any depth, close newest first."""
        untold = [self]
        while untold:
            each = untold.pop()
            each._is_told_to_stop = True
            each._stop_all_but_jobs()
            close_owner(each.owner, each.timeouts.ignoring, gradually=not self.parts.dispatcher.stopping)
            if each.scopes:
                untold += [scope for scope in each.scopes if scope._begin_closing()]

    def _stop_all_but_jobs(self) -> None:
        while self.drains:
            next(iter(self.drains)).give_up()
        self.owner.game_time = None  # clean-ups wait in the engine's time, or a pause would hold them
        if self._workers is not None:
            self._workers.request_stop()

    async def _finish_calls(self) -> None:
        """Run what was submitted to its pools, and what a module's code has submitted to other pools."""
        calls, account = self.parts.pools.calls() if self.has_runner else [], self.owner.account
        elsewhere = [call for call in calls if call.owner is not None and call.owner.account is account]
        if self._workers is None and not elsewhere:
            return
        if dropped := await self.workers().pools.finish_calls(self.timeouts, elsewhere):
            cause = out_of_time(f"{dropped} submitted calls never ran", self.timeouts)
            self.fail("the pools", cause, loses_work=True)

    async def drain_mail(self) -> None:
        """A scene that closes while the engine runs on drops nothing, since the mail is everyone's."""
        seconds = self.timeouts.at_work if self.parts.dispatcher.stopping else math.inf
        if dropped := await self.parts.mail.drain(seconds):
            cause = out_of_time(f"the stop dropped {dropped}", self.timeouts)
            self.fail("the last mail", cause, loses_work=True)


def _show(cause: BaseException) -> str:
    if isinstance(cause, asyncio.CancelledError):
        return "it was cancelled, or awaited something that was"
    try:
        return repr(cause)
    except Exception:
        return type(cause).__name__


def _awaited_scope_hint(error: BaseException) -> str:
    """An `__await__` that raised would make every Scope look awaitable, to `inspect` and so to our checks."""
    text = error.args[0] if type(error) is TypeError and error.args else None
    if isinstance(text, str) and re.match(r"(object Scope|'Scope' object) can't be .*await", text):
        return ". replace() and scope() return a Scope at once: leave out the `await`"
    return ""
