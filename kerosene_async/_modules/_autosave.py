"""Autosaves. A Saver takes snapshots one at a time, and has each replace a file. Savers makes their last."""

from __future__ import annotations

import asyncio
import functools
import glob
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import _checks, _platform, _time
from .._core import (
    Dispatcher,
    GameTimes,
    Job,
    Latch,
    Priority,
    Role,
    spawn_in,
)
from .._errors import ClosedError, log
from .._frames import new_clock
from .._jobs import Deadline, Timer, close_owner, job_info, reminders
from .._threads import Pool, PoolSet, core_of
from ._halted import IN_SAVE, HaltedWaits, Life
from ._runner import AwaitedThrough, out_of_time

_RETRY_AFTER = 1.0
_LOOK_AT_CHILD = 0.005  # seconds between two looks
_ROOM_FOR_A_SNAPSHOT = 0.75  # the part of a frame's period that must be left when one begins


class _Disk:
    """It has one worker, so files are replaced in the order of their snapshots. Its methods run there."""

    def __init__(self, pools: PoolSet) -> None:
        pools.open(pool := Pool("autosave", 1), 0.0)
        self._pool = core_of(pool)
        self._clean_folder: Path | None = None  # the last that had no drafts

    async def run(self, fn: Callable[..., Any], *args: object) -> Any:
        return await self._pool.add(fn, args, None, None)

    def new_draft(self, path: Path) -> Path:
        draft = _platform.draft_for(path)
        if (folder := draft.parent) != self._clean_folder:
            if glob.glob(".*.draft", root_dir=folder):
                _platform.remove_drafts(path)
            else:
                self._clean_folder = folder
        return draft

    def write(self, path: Path, draft: Path | None, content: bytes | None) -> None:
        draft = draft or self.new_draft(path)
        try:
            if content is not None:  # else a child has written it
                _platform.write_draft(draft, content)
            _platform.put_in_place(draft, path)
        except BaseException:
            _platform.discard_draft(draft)
            raise


class Saver:
    """What `ctx.autosave()` returns. The engine's thread only."""

    def __init__(
        self,
        life: Life,
        disk: _Disk,
        path: Path,
        snapshot: Callable[[], Any],
        every: float | None,
        fork: bool,
    ) -> None:
        self._life, self._disk = life, disk
        self._path, self._snapshot, self._every = path, snapshot, every
        self._forks = fork and _platform.CAN_FORK
        self._dispatcher = life.owner.dispatcher
        # Not the life's own, since a close cancels no save, nor what a snapshot starts.
        self._jobs = life.owner.with_role(Role.USER)
        self._context = self._jobs.new_context()
        self._context.run(IN_SAVE.set, True)
        self._clock = new_clock(self._dispatcher)
        self._timer: Timer | None = None
        self._job: Job[None] | None = None  # None until its first save
        self._asked: Latch | None = None  # for the next save; its value is the error, or None
        self._answering: Latch | None = None  # the same, for the save under way
        self._spare_path: Path | None = None  # it writes there instead, since its world may be half loaded
        self._is_ending = False  # its last save has begun
        self._is_world_gone = False  # since the last snapshot, jobs or scopes have been ended
        self._logged = ""  # the error that was logged last, until a save succeeds
        self._snapshot_took = 0.0
        self._set_timer(every)

    async def save(self) -> None:
        """Return once a snapshot from after this call is on the disk, or raise why it is not.

        Calls that come during one save share the next. Cancelling the wait does not cancel the save.
        """
        self._dispatcher.check_thread("save")
        if self._jobs.closed:
            raise ClosedError(f"cannot save {self._path}, because {self._jobs.label} has closed")
        if self._is_world_gone:
            raise ClosedError(
                f"{self._path} has had its last save, and the scopes and jobs of {self._jobs.label} have "
                "ended since, so another snapshot could lack their entities. Leave out this save(): "
                "a close makes its own"
            )
        if (error := await self._ask().wait()) is not None:
            raise error

    def _ask(self) -> Latch:
        self._asked = asked = self._asked or Latch()
        if self._job is None or self._job.done():
            name = f"save {self._path.name}"
            self._job = self._context.copy().run(spawn_in, self._jobs, self._work(), Priority.HIGH, name)
            AwaitedThrough(lambda: [each for each in (self._answering, self._asked) if each]).add(self._job)
        return asked

    def _set_timer(self, seconds: float | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if seconds is not None and not self._is_ending:
            self._timer = self._clock.call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        if not self._is_ending:
            self._set_timer(self._every)
            if self._life.runner.has_started:  # a world that is half loaded must not replace the file
                self._ask()

    async def _work(self) -> None:
        while (asked := self._asked) is not None:
            self._answering = asked
            try:
                await self._save_once()
            except (Exception, asyncio.CancelledError) as error:
                asked.open(self._note_failure(error))
                if self._jobs.closed:
                    return
            except (SystemExit, KeyboardInterrupt) as error:
                asked.open(ClosedError(f"the snapshot for {self._path} raised {error!r}"))
                self._life.fail("the snapshot", error, loses_work=True)
            else:
                self._logged = ""
                asked.open(None)

    def _note_failure(self, error: BaseException) -> BaseException:
        if isinstance(error, asyncio.CancelledError):
            error = ClosedError(f"the save of {self._path} was cancelled, or awaited something that was")
        if not self._is_ending and self._logged != (shown := f"{type(error)} {error.args[:2]}"):
            self._logged = shown
            log.error("cannot save %s, and will try again", self._path, exc_info=error)
        self._set_timer(min(self._every or _RETRY_AFTER, _RETRY_AFTER))
        return error

    async def _let_frame_pass(self) -> None:
        """A snapshot or a fork holds the loop, so it begins just after a frame and not just before one."""
        turns, scripts = self._dispatcher.turns, self._dispatcher.scripts
        left = self._dispatcher.policy.frame_due_at - turns.now()
        if scripts is not None and turns.timer is None and left < scripts.period * _ROOM_FOR_A_SNAPSHOT:
            await asyncio.sleep(max(left, 0.0) + _time.MILLISECOND)

    async def _save_once(self) -> None:
        disk, draft, path = self._disk, None, self._spare_path or self._path
        try:
            if self._forks and not self._dispatcher.stopping:
                draft = await disk.run(disk.new_draft, path)
            await self._let_frame_pass()
        finally:
            self._asked = None  # whoever asks from now on needs a later snapshot
        is_drafted = draft is not None and not self._dispatcher.stopping and await self._draft_in_child(draft)
        await disk.run(disk.write, path, draft, None if is_drafted else await self._take_snapshot())

    async def _take_snapshot(self) -> bytes:
        began = _time.now()
        content = self._snapshot()
        content = await content if inspect.isawaitable(content) else content
        self._snapshot_took = _time.now() - began
        return self._checked(content)

    def _snapshot_in_child(self) -> bytes:
        content = self._snapshot()
        return self._checked(asyncio.run(content) if inspect.iscoroutine(content) else content)

    def _checked(self, content: object) -> bytes:
        if not isinstance(content, bytes | bytearray | memoryview):
            raise TypeError(
                f"the snapshot {_checks.describe(self._snapshot)} must return bytes, "
                f"not {_checks.describe(content)}: use pickle.dumps(...) or json.dumps(...).encode()"
            )
        return bytes(content)  # a copy of what the game could still change

    async def _draft_in_child(self, draft: Path) -> bool:
        """False if the snapshot has to be taken here after all, which also shows why it may have failed."""
        began, patience = _time.now(), max(self._life.timeouts.ignoring, 4 * self._snapshot_took)
        try:
            child = _platform.DraftingChild(self._snapshot_in_child, draft)
        except OSError:  # there is no memory for one
            return False
        try:
            with Deadline(self._dispatcher, patience) as deadline:
                while (code := child.exit_code()) is None:
                    if deadline.passed:
                        child.kill()
                    await asyncio.sleep(_LOOK_AT_CHILD)
        finally:
            child.kill()
        if deadline.passed and code:
            text = "the child that was saving %s is killed after %g s, so the game takes this snapshot itself"
            log.warning(text, self._path, patience)
        if 0 < code < _platform.CHILD_FAILED:
            await self._disk.run(_platform.discard_draft, draft)
            raise OSError(code, os.strerror(code), str(self._path))
        self._snapshot_took = self._snapshot_took if code else _time.now() - began
        return not code

    def _begin_last(self, is_world_ending: bool) -> Latch | None:
        self._is_ending, self._is_world_gone = True, is_world_ending
        self._set_timer(None)
        runner = self._life.runner
        is_load_cut_short = not runner.has_started and (runner.is_closing or self._dispatcher.stopping)
        return None if is_load_cut_short else self._ask()

    async def _wait_for_last(self, saved: Latch) -> None:
        dispatcher, timeouts = self._dispatcher, self._life.timeouts

        def give_up() -> None:
            where = f", waiting at {job_info(self._job).where}," if self._job else ""
            saved.open(out_of_time(f"it was left behind{where}", timeouts))
            self._close()

        with (
            reminders(dispatcher, f"the last save of {self._jobs.label}", timeouts.at_work),
            Deadline(dispatcher, timeouts.at_work, give_up),
        ):
            if (error := await saved.wait()) is not None and self._spare_path is None:
                self._life.fail("the last save", error, loses_work=True)

    def _close(self) -> None:
        close_owner(self._jobs, self._life.timeouts.ignoring)
        if self._asked is not None:
            self._asked.open(ClosedError(f"cannot save {self._path}, because {self._jobs.label} has closed"))


class Savers:
    """The autosaves of one engine."""

    engines_pools: Callable[[], PoolSet]  # those of the engine's own module, which stops last

    def __init__(self, dispatcher: Dispatcher, times: GameTimes) -> None:
        self._dispatcher = dispatcher
        self._by_path: dict[Path, Saver] = {}  # the newest
        self.by_life: dict[Life, list[Saver]] = {}
        self.unsaved: dict[Life, list[Latch]] = {}  # each until its last save is over; see `when_saved`
        self.halted = HaltedWaits(dispatcher, times, self.unsaved)

    @functools.cached_property
    def _disk(self) -> _Disk:
        return _Disk(self.engines_pools())

    def open(
        self, life: Life, path: Path, snapshot: Callable[[], Any], every: float | None, fork: bool
    ) -> Saver:
        if (other := self._by_path.get(path)) is not None and not other._life.is_closing:
            raise ValueError(
                f"{other._jobs.label} already saves to {path}: share that saver, or close it first"
            )
        saver = self._by_path[path] = Saver(life, self._disk, path, snapshot, every, fork)
        self.by_life.setdefault(life, []).append(saver)
        self.unsaved.setdefault(life, [])
        return saver

    def note_failed_block(self, life: Life) -> None:
        """A plain scope has no `start`, so before its first save nothing tells a failed load from a crash.

        The old file and the new snapshot are therefore both kept.
        """
        for saver in self.by_life.get(life, ()):
            if saver._job is None and saver._spare_path is None:
                saver._spare_path = saver._path.with_name(f"{saver._path.name}.unsaved")
                log.warning(
                    "%s stays as it was, because the block of %s has failed before its first save. "
                    "The last snapshot, if one can be taken, goes to %s",
                    saver._path,
                    saver._jobs.label,
                    saver._spare_path.name,
                )

    async def save_last(self, life: Life, is_world_ending: bool) -> None:
        """A second caller waits for the first."""
        if not (savers := [each for each in self.by_life.get(life, ()) if not each._is_ending]):
            await self.when_saved(life).wait()
            return
        for saver, saved in [(each, each._begin_last(is_world_ending)) for each in savers]:
            if saved is not None:
                with self.halted.watching(life):
                    await saver._wait_for_last(saved)
        if all(each._is_ending for each in self.by_life.get(life, ())):  # else one was opened meanwhile
            self._mark_saved(life)

    def when_saved(self, life: Life) -> Latch:
        """A new latch, which opens once the last save is over, whatever came of that."""
        saved = Latch()
        if life in self.unsaved:
            self.unsaved[life].append(saved)
        else:
            saved.open()
        return saved

    def _mark_saved(self, life: Life) -> None:
        for saved in self.unsaved.pop(life, ()):
            saved.open()

    async def close(self, life: Life) -> None:
        """A save that `stop` began and did not wait for gets its time too."""
        for saver in self.by_life.get(life, ()):
            with Deadline(self._dispatcher, life.timeouts.at_work) as deadline:
                await deadline.wait_for_jobs([saver._job] if saver._job else [])
            saver._close()
            if self._by_path.get(saver._path) is saver:
                del self._by_path[saver._path]
        self.by_life.pop(life, None)
        self._mark_saved(life)
