"""Changes on their way to the disk. This module outlives the world, so leaving that loses none."""

import logging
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
        self.unsaved: dict[str, frozenset[Cell]] = {}
        self._unreadable: set[str] = set()
        self._problems: dict[str, str] = {}  # by file

    @property
    def problem(self) -> str:
        """The latest that still stands, for the screen."""
        return next(reversed(self._problems.values()), "")

    async def start(self, ctx: ka.Ctx) -> None:
        self._streaming = ctx.streaming
        self._disk = ctx.pool("disk", 1)
        ctx.periodic("autosave", self._flush, AUTOSAVE_SECONDS)

    async def stop(self, ctx: ka.Ctx) -> None:
        await self._flush()

    async def get(self, name: str) -> frozenset[Cell]:
        if name in self.unsaved:
            return self.unsaved[name]
        try:
            return await self._streaming.run(files.read, self.folder / name)
        except files.SaveError as error:
            self._unreadable.add(name)
            self._report(name, f"{error}. It is left as it is, and takes no changes.")
            return frozenset()

    def put(self, name: str, cells: frozenset[Cell]) -> bool:
        """False if that would overwrite a file which could not be read."""
        if name in self._unreadable:
            return False
        self.unsaved[name] = cells
        return True

    async def _flush(self) -> None:
        # An entry stays until the disk has that very value, or `get` could read an older one.
        for name, cells in list(self.unsaved.items()):
            try:
                await self._disk.run(files.write, self.folder / name, cells)
            except files.SaveError as error:
                self._report(name, f"{error}. The change is not saved.")
            else:
                self._problems.pop(name, None)
                if self.unsaved[name] is cells:
                    del self.unsaved[name]

    def _report(self, name: str, problem: str) -> None:
        if self._problems.pop(name, None) != problem:
            log.warning("%s The folder is %s", problem, self.folder)
        self._problems[name] = problem
