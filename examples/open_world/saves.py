"""Changes on their way to the disk. This module outlives the world, so leaving that loses none."""

import logging
from collections.abc import Awaitable, Callable
from pathlib import Path

import kerosene_async as ka

from . import files
from .terrain import Cell

AUTOSAVE_SECONDS = 1

log = logging.getLogger("open_world")


class Saves(ka.Module):
    name = "saves"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._changed: dict[str, frozenset[Cell]] = {}
        self._save: dict[str, Callable[[], Awaitable[None]]] = {}
        self._due: set[str] = set()
        self._unreadable: set[str] = set()
        self._problems: dict[str, str] = {}  # by file

    @property
    def problem(self) -> str:
        """The latest that still stands, for the screen."""
        return next(reversed(self._problems.values()), "")

    async def start(self, ctx: ka.Ctx) -> None:
        self._ctx = ctx
        ctx.periodic("autosave", self._flush, AUTOSAVE_SECONDS)

    async def get(self, name: str) -> frozenset[Cell]:
        if name in self._changed:
            return self._changed[name]
        try:
            return await self._ctx.streaming.run(files.read, self.folder / name)
        except files.SaveError as error:
            if name not in self._unreadable:
                self._unreadable.add(name)
                self._problems[name] = f"{error}. It is left as it is, and takes no changes."
                log.warning("%s The folder is %s", self._problems[name], self.folder)
            return frozenset()

    def put(self, name: str, cells: frozenset[Cell]) -> bool:
        """False if that would overwrite a file which could not be read."""
        if name in self._unreadable:
            return False
        if name not in self._save:
            saver = self._ctx.autosave(self.folder / name, lambda: files.encode(self._changed[name]))
            self._save[name] = saver.save
        self._changed[name] = cells
        self._due.add(name)
        return True

    async def _flush(self) -> None:
        due, self._due = self._due, set()
        for name in due:
            try:
                await self._save[name]()
                self._problems.pop(name, None)
            except OSError as error:
                self._problems[name] = f"Cannot write {name}: {error.strerror}. The change is not saved."
                self._due.add(name)
