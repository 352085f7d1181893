"""The Lifetime of a scene: a module that starts and stops within a scope, while frames go on."""

from __future__ import annotations

import contextlib
from contextvars import Context

from .._assets import CURRENT
from .._core import Failure, Latch, Priority, spawn_in, stop_jobs
from .._errors import ClosedError, halt_error
from .._frames import wait_frames
from .._jobs import Deadline, Grace, leave_jobs_behind
from ._lifetime import Lifetime
from ._runner import Phase


class Hold:
    """A last snapshot needs both what a scene's `stop` writes and what its clean-ups take apart.

    So a scene stops ahead of a save around it, and is held with its scopes, scripts and `on_close` functions.
    """

    def __init__(self) -> None:
        self.decided = Latch()  # after a crash: whether the game ends with it is known
        self.reached = Latch()  # the scene has stopped, and the save can be taken
        self.released = Latch()

    def release(self) -> None:
        self.decided.open()
        self.released.open()


class SceneLifetime(Lifetime):
    """One job of its own starts it, waits for its close and tears it down. `launch` spawns that."""

    parent: Lifetime
    _predecessor: Lifetime | None = None  # the scope that it waits to replace
    _parents_grace: Grace | None = None
    _may_start: Latch | None = None  # what it waits for before its start, which a close cuts short
    _hold: Hold | None = None

    def __init__(self, parent: Lifetime, module: object) -> None:
        parts = parent.parts
        entry = parts.scene_entry(module, parent.timeouts)
        if parent.is_closing or parts.dispatcher.stopping:
            closed = f"{parent.owner.label} is closed"
            why = closed if parent.owner.closed else "the engine or its scope is stopping"
            raise halt_error(
                f"cannot start scene {entry.name!r}: {why}. Start it from a Ctx that stays open."
            )
        super().__init__(parts, parent, entry)
        self._rank = next(parts.scene_ranks)  # its place in the order of frame hooks
        self.clock(is_new=True)  # now, for its hooks
        # Not the caller's context, or each scene would keep the one before it alive.
        self._launch_in: Context | None = parent.runner.context().copy()
        self._launch_in.run(CURRENT.set, CURRENT.get())  # a load that starts it may hold the only slot
        parts.scenes[self.runner] = None
        for each in self._scopes_around():
            each._scenes[self] = None

    @classmethod
    def replacing(cls, old: Lifetime, module: object) -> SceneLifetime:
        """Close `old` after the frame. Return the scene that then starts in its place."""
        assert old.parent is not None
        scene = cls(old.parent, module)
        scene._predecessor = old
        if isinstance(old, SceneLifetime):
            # One that has yet to start hands on its place, so that the next still waits for the old `stop`.
            scene._predecessor, scene._rank = old._predecessor or old, old._rank
        scene._predecessor.successor = scene
        if scene._predecessor is old:
            for runner in old._runners():
                runner.stop_hooks("fixed_update", "update")  # it is still drawn in this frame
            old.parts.frames.between_frames(old.close)
        else:
            old.close()
        return scene

    def _scopes_around(self) -> list[Lifetime]:
        """As far as the nearest scene or module."""
        found = [self.parent]
        while (last := found[-1]).parent is not None and not last.has_runner:
            found.append(last.parent)
        return found

    # Its job.

    def launch(self) -> None:
        """To call it again does nothing."""
        context, self._launch_in, self._predecessor = self._launch_in, None, None
        if context is not None:
            context.run(self._spawn_own_job, f"run {self.owner.label}")

    def _latches_to_open(self) -> list[Latch]:
        if not self._has_closer:
            return [self.runner.started]
        return [self.runner.started, self.closed, *([self._hold.reached] if self._hold else [])]

    async def _live(self) -> None:
        try:
            await self._run()
            await self.tear_down(await self._use_grace() or self._parents_grace)
        finally:
            self.runner.remove_hooks()
            self.runner.started.open(False)
            del self.parts.scenes[self.runner]
            for each in self._scopes_around():
                del each._scenes[self]
            self._leave_parent()
            if self._hold is not None:
                self._hold.reached.open()

    async def _run(self) -> None:
        """Start it. Return once it is to close, and none of its frame hooks is under way."""
        runner, frames = self.runner, self.parts.frames
        await self._wait_for_closing_saves()
        for step in (runner.preload, runner.start):
            if not (self.is_closing or frames.stopping):
                await step()
        is_running = runner.state == "running"
        if is_running and not self.is_closing:
            runner.add_hooks(self._rank)
        runner.started.open(is_running)
        if not (is_running or frames.stopping or self._has_closer):  # or this would end its grace
            self.close()
        await runner.close_asked.wait()
        if self.failure is not None and self._is_games_last_scene() and not self.closed.has_waiters():
            self.parts.fail_at_exit(self.failure)
            if not frames.stopping:
                spawn_in(self.parts.housekeeping, self._stop_game(self.failure), Priority.HIGH, "last scene")
                await self._stand_still()
        else:
            self._release_if_game_goes_on()
        await runner.wait_for_hook()

    async def _wait_for_closing_saves(self) -> None:
        """It may load one of those files. But a save around it comes only after its own close."""
        for life in [life for life in self.parts.savers.unsaved if life.is_closing]:
            if not (self.is_closing or self.parts.frames.stopping or self in life.with_scopes()):
                self._may_start = self.parts.savers.when_saved(life)
                await self._may_start.wait()

    async def _stand_still(self) -> None:
        """Its scripts can be spared for the game's last save only once the stop has begun."""
        if self._hold is not None:
            self.clock().paused = True
            await self._hold.decided.wait()

    def _is_games_last_scene(self) -> bool:
        has_game = self.parts.modules[-1].entry.phase is Phase.GAME
        return has_game and all(each.is_closing or self.runner in each.chain for each in self.parts.scenes)

    async def _stop_game(self, failure: Failure) -> None:
        """A game with no scene left might never stop, so it fails unless it reads the error."""
        with contextlib.suppress(ClosedError):
            await wait_frames(2, unscaled=True)  # so that one whole frame can read `error`
        if not failure.seen and self._is_games_last_scene():
            self.parts.fail(failure.take())
        else:
            self._release_if_game_goes_on()
        if self._hold is not None:
            self._hold.decided.open()

    # Its close.

    def close(self, grace: float = 0) -> None:
        if not self._has_closer and self._is_last_save_near():
            self._hold_for_save()
        super().close(grace)

    def _start_closer(self) -> None:
        self._has_closer = True
        self.runner.stop_hooks()
        self.runner.close_asked.open()
        self.runner.interrupt()
        if self._may_start is not None:
            self._may_start.open()
        self.launch()

    async def stop_in_turn(self, grace: Grace | None, *, is_held: bool) -> None:
        """For a parent that is closing. Return once it has closed, or is held for a save."""
        if is_held and not self._has_closer:
            self._hold_for_save()
        self._close_with_parent(grace)
        await (self.closed if self._hold is None else self._hold.reached).wait()

    async def close_in_turn(self, grace: Grace | None) -> None:
        """For a parent that has had its last save."""
        self._close_with_parent(grace)
        if self._hold is not None:
            self._hold.release()
        await self.closed.wait()

    def _close_with_parent(self, grace: Grace | None) -> None:
        """What is left of the parent's grace serves its drains too."""
        if self._hold is not None:
            self._hold.decided.open()
        if grace is None or self._has_closer:
            self.close()
        else:
            self._parents_grace = grace
            self._refuse_work(is_in_grace=True)
            self._start_closer()

    # Its hold for a save around it.

    def _is_last_save_near(self) -> bool:
        """Whether one around it is to come, because the engine is stopping or may stop for this."""
        unsaved = self.parts.savers.unsaved
        if not unsaved or self._is_told_to_stop or self.closed.has_waiters():
            return False
        ends_game = self.parts.dispatcher.stopping or (self.failure and self._is_games_last_scene())
        return bool(ends_game) and any(self in life.with_scopes()[1:] for life in unsaved)

    def _hold_for_save(self) -> None:
        self._hold = Hold()
        self._on_waiter = self._hold.release

    def _release_if_game_goes_on(self) -> None:
        if self._hold is not None and not (self.parent.is_closing or self.parts.dispatcher.stopping):
            self._hold.release()

    def _is_ahead_of_a_save(self) -> bool:
        return self._hold is not None and not self._hold.reached.is_open

    async def _stop(self, grace: Grace | None) -> None:
        await super()._stop(grace)
        if self._hold is not None:
            self._hold.reached.open()
            await self._hold.released.wait()
            await self._wind_down(grace)

    async def _end_the_rest(self, grace: Grace | None) -> None:
        if self._is_ahead_of_a_save():
            await self._end_all_but_the_world(grace)
        else:
            await super()._end_the_rest(grace)

    async def _end_all_but_the_world(self, grace: Grace | None) -> None:
        """End its threads, and its jobs but for the scripts that are spared until the save."""
        self._is_told_to_stop = True
        await self.parts.savers.halted.let_scripts_park(self.jobs())
        self._name_unfinished(grace)
        for each in (scopes := self._own_scopes()):
            each.owner.closed, each.owner.is_in_grace = True, False
            if each is not self:
                each._on_waiter = each.close
            each._stop_all_but_jobs()
        stop_jobs(jobs := [job for job in self.jobs() if job not in self.parts.savers.halted.spared])
        with Deadline(self.parts.dispatcher, self.timeouts.ignoring) as deadline:
            await deadline.wait_for_jobs(jobs)
            leave_jobs_behind([job for job in jobs if not job.done()], deadline.seconds)
            for each in scopes:
                await each._wait_for_threads(deadline)
