"""Scenes: modules that start while the engine runs, each in a scope of its own."""

from __future__ import annotations

import contextlib
import functools
import itertools
from typing import Any

from .._assets import CURRENT
from .._core import Account, Failure, Latch, Priority, owner_of, spawn_in
from .._errors import ClosedError, log
from .._frames import Hook, wait_frames
from .._jobs import Deadline, close_owner
from ._ctx import Scope
from ._holdings import Holdings
from ._plan import Entry, StandIns, find, scene_entry
from ._runner import ModuleRunner, ModuleStats
from ._scope_holdings import AwaitedThrough, ScopeHoldings


class Scenes:
    """Those of one engine."""

    def __init__(self, stand_ins: StandIns) -> None:
        self.modules: list[Entry] = []  # the engine's
        self.open: dict[SceneHoldings, None] = {}
        self.stand_ins = stand_ins
        self.ranks = itertools.count(1)

    def new(self, parent: Holdings, module: object) -> SceneHoldings:
        """It starts when it is launched."""
        entry = scene_entry(module, parent.timeouts)
        if parent.is_closing or parent.facilities.dispatcher.stopping:
            why = (
                f"{parent.owner.label} is closed"
                if parent.owner.closed
                else "the engine or its scope is stopping"
            )
            raise ClosedError(
                f"cannot start scene {entry.name!r}: {why}. Start it from a Ctx that stays open."
            )
        return SceneHoldings(self, parent, entry)

    def entries(self) -> list[Entry]:
        """Of those that are open. Any thread."""
        return [scene.runner.entry for scene in self.open.copy()]

    def add_stats(self, stats: dict[str, ModuleStats]) -> None:
        """Several scenes can have one name, so later ones are numbered."""
        last_number: dict[str, int] = {}
        for scene in self.open:
            key = name = scene.runner.entry.name
            while key in stats:
                last_number[name] = last_number.get(name, 1) + 1
                key = f"{name}-{last_number[name]}"
            stats[key] = scene.runner.stats()


class SceneHoldings(ScopeHoldings):
    """One job of the engine's starts its module, waits to be closed, and stops it."""

    def __init__(self, scenes: Scenes, parent: Holdings, entry: Entry) -> None:
        super().__init__(parent, entry.name, None, Account(entry.name))
        self.timeouts = entry.timeouts
        self.rank = next(scenes.ranks)
        self.clock(is_new=True)  # now, for its hooks
        self.started = Latch()  # True if its `start` has returned; else it is closing
        self.predecessor: ScopeHoldings | None = None  # that it waits to replace
        self._scenes = scenes
        self._holders = self._find_holders()
        outer = self._holders[-1]
        self._entries: list[Entry] = [
            entry,
            *(outer._entries if isinstance(outer, SceneHoldings) else scenes.modules),
        ]
        get = functools.partial(
            find,
            visible=self._entries,
            stand_ins=scenes.stand_ins,
            asker=self.owner.label,
            scenes=scenes.entries,
        )
        self.runner = ModuleRunner(entry, self, Scope(entry.name, self, get), self.close)
        self._context = parent.context().copy()  # not the caller's, or each scene would keep the last alive
        self._context.run(CURRENT.set, CURRENT.get())  # a load that starts it may hold the only slot
        self._hook_is_over = Latch()
        self._is_launched = False
        self._close_asked = Latch()
        self._hooks: dict[str, Hook] = {}
        scenes.open[self] = None
        for holder in self._holders:
            holder.scenes[self] = None

    def _find_holders(self) -> list[Holdings]:
        """From its parent up to the nearest scene or module."""
        holders = [self.parent]
        while type(last := holders[-1]) is ScopeHoldings:
            holders.append(last.parent)
        return holders

    def launch(self) -> None:
        if not self._is_launched:
            self._is_launched = True
            self.predecessor = None
            housekeeping, name = self.facilities.housekeeping, f"run {self.owner.label}"
            job = self._context.run(spawn_in, housekeeping, self._live(), Priority.HIGH, name)
            AwaitedThrough(lambda: [self.started, self.closed] if self._closing else [self.started]).add(job)

    def cancel_start(self) -> None:
        self.runner.interrupt()

    def stop_hooks(self, *kinds: str) -> None:
        for kind, hook in list(self._hooks.items()):
            if kind in kinds or not kinds:
                hook.owner.closed = True

    def let_hook_go(self, jobs: list[Any]) -> None:
        if any(job in jobs for job in self._hook_jobs()):
            self._hook_is_over.open()

    def _hook_jobs(self) -> list[Any]:
        return [job for hook in self._hooks.values() for job in hook.owner.jobs()]

    def _start_closer(self) -> None:
        self._closing = True
        self.stop_hooks()
        self.runner.interrupt()
        self._close_asked.open()
        self.launch()

    async def _live(self) -> None:
        runner, frames = self.runner, self.facilities.frames
        try:
            for step in (runner.preload, runner.start):
                if not (self.is_closing or frames.stopping):
                    await step()
            is_running = runner.state == "running"
            if is_running and not self.is_closing:
                self._hooks = runner.frame_hooks(self.rank)
                frames.sequence.add_hooks(self._hooks)
            self.started.open(is_running)
            if not (is_running or frames.stopping or self._closing):  # or this would end its grace
                self.close()
            await self._close_asked.wait()
            if self.failure is not None and self.facilities.has_game and self._is_last():
                self._fail_unless_heeded(self.failure)
            await self._wait_for_hook()
            await runner.stop(await self._use_grace())
        finally:
            frames.sequence.remove_hooks(self._hooks)
            self._hooks = {}
            del self._scenes.open[self]
            for holder in self._holders:
                del holder.scenes[self]
            self.started.open(False)
            self._leave_parent()

    def _is_last(self) -> bool:
        within = self.with_scopes()
        return all(scene.is_closing or scene in within for scene in self._scenes.open)

    def _fail_unless_heeded(self, failure: Failure) -> None:
        """A game with no scene left may have nothing that could ever stop it."""
        if self.closed.has_waiters():
            return

        async def after_the_next_frame() -> None:
            with contextlib.suppress(ClosedError):
                await wait_frames(2, unscaled=True)  # so that one whole frame can read `error`
            if not failure.seen and self._is_last():
                self.facilities.fail(failure.take())

        self.facilities.fail_at_exit(failure)
        if not self.facilities.dispatcher.stopping:
            spawn_in(self.facilities.housekeeping, after_the_next_frame(), Priority.HIGH, "last scene")

    async def _wait_for_hook(self) -> None:
        """Its `stop` must not run in the middle of its `update`."""
        for job in self._hook_jobs():
            job.add_done_callback(self._hook_is_over.open)
            with Deadline(self.facilities.dispatcher, self.timeouts.ignoring) as deadline:
                await deadline.wait_for(self._hook_is_over)
            if deadline.passed and not job.done():
                text = "%s is cancelled, %g s after its scene began to close: in a hook, use close()"
                log.error(text, job.get_name(), self.timeouts.ignoring)
                close_owner(owner_of(job), self.timeouts.ignoring)
