"""The game: its modules, its save and its console commands."""

import logging
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Any

import kerosene_async as ka

from . import autopilot, orders, saves
from .campaign import Campaign
from .controls import Controls
from .hud import Hud
from .levels import COLUMNS, ROWS
from .progress import Progress
from .rules import TOWERS, WAVES
from .simulation import Simulation
from .stage import Stage
from .view import View
from .window import Window
from .world import World

log = logging.getLogger("tower_defence")


class TowerDefence(ka.Game):
    """With `autoplay`, or with no display, it plays itself, and uses a save only if given `save`.

    Give `vsync` the same value as the engine's.
    """

    name = "tower-defence"

    def __init__(self, save: Path | None = None, *, autoplay: bool = False, vsync: bool = False) -> None:
        self.save, self.autoplay, self.vsync = save, autoplay, vsync

    def modules(self) -> list[AbstractAsyncContextManager[Any]]:
        return [Window(vsync=self.vsync), Stage(), Simulation(), Campaign(), Controls(), View(), Hud()]

    async def setup(self, ctx: ka.Ctx) -> None:
        self._stage, self._simulation, self._campaign = ctx.get(Stage), ctx.get(Simulation), ctx.get(Campaign)
        self.autoplay |= ctx.get(Window).headless
        progress = await self._resume(ctx)
        if progress.wave and not self.autoplay:
            ctx.engine.clock.paused = True  # let the player find their bearings
        await self._campaign.open(progress)
        if self.autoplay:
            ctx.service("autopilot", autopilot.play(self._campaign, self._stage))
        if self.save is not None:
            ctx.autosave(self.save, partial(self._snapshot, ctx, self.save))
        ctx.command("battle", self.battle)
        ctx.command("gold", self.gold)
        ctx.command("build", self.build)

    async def _snapshot(self, ctx: ka.Ctx, save: Path) -> bytes:
        """Taken after Esc, Ctrl-C and a signal alike. The ticker has halted, so the world is ours to read."""
        await ctx.streaming.run(saves.read, save)  # what cannot be read may be from a newer version: keep it
        return saves.encode(self._simulation.world.progress())

    async def _resume(self, ctx: ka.Ctx) -> Progress:
        try:
            if self.save is None and not self.autoplay:
                self.save = saves.default_path()
            if self.save is not None:
                return await ctx.streaming.run(saves.read, self.save) or Progress.fresh()
        except saves.SaveError as error:
            self.save = None
            log.warning(
                "This game will not be saved: %s. Move that away, or choose another with --save.", error
            )
            self._stage.announce("The save cannot be read, so this game will not be saved", 8)
        return Progress.fresh()

    async def battle(self) -> str:
        """Show how the battle stands."""
        return describe(await self._simulation.ask(World.progress))

    async def gold(self, amount: int = 100) -> str:
        """Cheat: add gold."""
        if not 0 < amount <= 1_000_000:
            raise ka.CommandError(f"the amount must be from 1 to 1000000, not {amount}")
        return f"{await self._simulation.ask(orders.grant, amount)} gold"

    async def build(self, kind: str, column: int, row: int) -> str:
        """Build a bolt, mortar, frost or wall. The top left cell is 0 0."""
        if kind not in TOWERS:
            raise ka.CommandError(f"the kind must be one of {', '.join(TOWERS)}, not {kind!r}")
        if not (0 <= column < COLUMNS and 0 <= row < ROWS):
            raise ka.CommandError(f"cells run from 0 0 to {COLUMNS - 1} {ROWS - 1}, not {column} {row}")
        try:
            await self._campaign.build(kind, (column, row))
        except orders.Refused as refusal:
            raise ka.CommandError(str(refusal)) from None
        return f"Built a {kind} at {column} {row}"


def describe(progress: Progress) -> str:
    return (
        f"level {progress.level}, wave {progress.wave} of {len(WAVES)}: {len(progress.towers)} towers, "
        f"{len(progress.creeps)} creeps, {progress.lives} lives, {progress.gold} gold, score {progress.score}"
    )
