"""Saver: takes snapshots one at a time, and has each replace a file."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import _checks, _platform, _time
from .._core import Job, Latch, Owner, Priority, Role, spawn_in
from .._errors import ClosedError, log
from .._frames import new_clock
from .._jobs import Deadline, Timeouts, Timer, close_owner
from .._threads import PoolCore

_RETRY_AFTER = 1.0
_LOOK_AT_CHILD = 0.005  # seconds between two looks


class Saver:
    """What `ctx.autosave()` returns. The engine's thread only."""

    def __init__(
        self,
        owner: Owner,
        disk: PoolCore,
        timeouts: Timeouts,
        path: Path,
        snapshot: Callable[[], Any],
        every: float | None,
        fork: bool,
        has_started: Callable[[], bool],
    ) -> None:
        """`disk` has one worker, so files are replaced in the order of their snapshots."""
        self._dispatcher = owner.dispatcher
        self._jobs = owner.with_role(Role.ENGINE)  # a close cancels no save, and a grace waits for none
        self._context = owner.new_context()
        self._disk, self._timeouts = disk, timeouts
        self._path, self._snapshot, self._every = path, snapshot, every
        self._forks = fork and _platform.CAN_FORK
        self._has_started = has_started
        self._clock = new_clock(owner.dispatcher)
        self._timer: Timer | None = None
        self._is_ending = False  # it sets no further timer
        self._job: Job[None] | None = None
        self._asked: Latch | None = None  # for the next save; its value is the error, or None
        self._is_world_gone = False  # since the last snapshot, jobs or scopes have been ended
        self._last_saved = Latch()  # opens whatever came of the last save
        self._has_cleaned = False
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
        return asked

    def _set_timer(self, seconds: float | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if seconds is not None and not self._is_ending:
            self._timer = self._clock.call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        if self._is_ending:
            return
        self._set_timer(self._every)
        if self._has_started():  # or it could save a world that is half loaded
            self._ask()

    async def _work(self) -> None:
        while (asked := self._asked) is not None:
            try:
                await self._let_frame_pass()
                self._asked = None
                await self._save_once()
            except (Exception, asyncio.CancelledError) as error:
                asked.open(self._note_failure(error))
                if self._jobs.closed:
                    return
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
        if scripts is not None and turns.timer is None and left < scripts.period * 0.75:
            await asyncio.sleep(max(left, 0.0) + _time.MILLISECOND)

    async def _save_once(self) -> None:
        draft = _platform.draft_for(self._path)
        if not self._has_cleaned:
            await self._disk.add(_platform.remove_drafts, (self._path,), None, None)
            self._has_cleaned = True
        is_drafted = self._forks and not self._dispatcher.stopping and await self._draft_in_child(draft)
        content = None if is_drafted else await self._take_snapshot()
        await self._disk.add(_write, (self._path, draft, content), None, None)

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
        began, patience = _time.now(), max(self._timeouts.ignoring, 4 * self._snapshot_took)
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
            await self._disk.add(_platform.discard_draft, (draft,), None, None)
            raise OSError(code, os.strerror(code), str(self._path))
        self._snapshot_took = self._snapshot_took if code else _time.now() - began
        return not code


def _write(path: Path, draft: Path, content: bytes | None) -> None:
    try:
        if content is not None:
            _platform.write_draft(draft, content)
        _platform.put_in_place(draft, path)
    except BaseException:
        _platform.discard_draft(draft)
        raise


def is_open(saver: Saver) -> bool:
    """Whether its last snapshot is still to come."""
    return not saver._is_ending


def path_of(saver: Saver) -> Path:
    return saver._path


def is_saving(job: Job[Any], saver: Saver) -> bool:
    return job is saver._job


def last_save_of(saver: Saver) -> Latch:
    return saver._last_saved


def begin_last_save(saver: Saver, is_world_ending: bool) -> Latch | None:
    """The value of the latch is the error, or None. No latch if its module never started."""
    saver._is_ending, saver._is_world_gone = True, is_world_ending
    saver._set_timer(None)
    return saver._ask() if saver._has_started() else None


async def close_saver(saver: Saver) -> None:
    """A save that `stop` began and did not wait for gets its time too."""
    with Deadline(saver._dispatcher, saver._timeouts.at_work) as deadline:
        if saver._job is not None and not saver._job.done():
            saver._job.add_done_callback((ended := Latch()).open)
            await deadline.wait_for(ended)
    abandon_saver(saver)


def abandon_saver(saver: Saver) -> None:
    close_owner(saver._jobs, saver._timeouts.ignoring)
    saver._last_saved.open()
    if saver._asked is not None:
        saver._asked.open(ClosedError(f"cannot save {saver._path}, because {saver._jobs.label} has closed"))
