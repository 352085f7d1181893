"""What lasts from scene to scene."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import kerosene_async as ka

from .saves import Saves
from .window import Window


class OpenWorld(ka.Game):
    name = "open-world"

    def __init__(self, folder: Path, first_scene: ka.Scene) -> None:
        self._folder, self._first_scene = folder, first_scene

    def modules(self) -> list[AbstractAsyncContextManager[Any]]:
        return [Window(), Saves(self._folder)]

    async def setup(self, ctx: ka.Ctx) -> None:
        ctx.service("first scene", ctx.start(self._first_scene))  # not awaited, so frames run while it loads
