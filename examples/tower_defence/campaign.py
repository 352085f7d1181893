"""One level after another, each streamed in during the last; and the player's orders."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pygame

import kerosene_async as ka

from . import orders
from .art.terrain import paint_row
from .levels import CELL, HEIGHT, ROWS, WIDTH, Cell, Level, Point, centre, read_level
from .paths import find_routes
from .progress import Progress, TowerRecord
from .simulation import Simulation
from .stage import Stage
from .world import World

INTERVAL = 3.5  # between two battles


@dataclass(frozen=True)
class Battlefield:
    level: Level
    ground: pygame.Surface


class Campaign(ka.Module):
    name = "campaign"

    # Set by `open`. The towers and the trail are the main thread's copies, renewed after each order.
    field: Battlefield
    upcoming: ka.Job[Battlefield]
    towers: dict[Cell, TowerRecord]
    trail: list[Point]
    best: int

    async def start(self, ctx: ka.Ctx) -> None:
        self._ctx = ctx
        self._stage, self._simulation = ctx.get(Stage), ctx.get(Simulation)
        self._turn = asyncio.Lock()  # an order finds routes among the towers that the last one left

    async def open(self, progress: Progress) -> None:
        """Load the first battle, and go on from there."""
        await self._begin(await self._load(progress.level), progress)
        self._stream_next()
        self._ctx.service("direct", self._direct())

    async def build(self, kind: str, cell: Cell) -> None:
        async with self._order():
            routes = await find_routes(self.field.level, [*self.towers, cell])
            await self._simulation.ask(orders.build, kind, cell, routes)

    async def sell(self, cell: Cell) -> None:
        async with self._order():
            routes = await find_routes(self.field.level, self.towers.keys() - {cell})
            await self._simulation.ask(orders.sell, cell, routes)

    async def upgrade(self, cell: Cell) -> None:
        async with self._order():
            await self._simulation.ask(orders.upgrade, cell)

    async def call_wave(self) -> None:
        async with self._order():
            await self._simulation.ask(orders.call_wave)

    @asynccontextmanager
    async def _order(self) -> AsyncIterator[None]:
        """Orders take turns. One that is refused raises `orders.Refused`, and changes nothing."""
        async with self._turn:
            yield
            self.towers, self.trail = await self._simulation.ask(_layout)

    async def _direct(self) -> None:
        while True:
            await ka.next_frame()
            if outcome := self._stage.status.outcome:
                await ka.sleep(INTERVAL)
                ended = await self._simulation.ask(World.progress)
                if outcome == "won":
                    score = ended.score + ended.lives * 100
                    await self._begin(await self.upcoming, Progress.fresh(ended.level + 1, score, ended.best))
                    self._stream_next()
                else:
                    await self._begin(self.field, Progress.fresh(ended.level, 0, ended.best))

    async def _begin(self, field: Battlefield, progress: Progress) -> None:
        routes = await find_routes(field.level, [tower.cell for tower in progress.towers])
        async with self._order():
            await self._simulation.begin(field.level, routes, progress)
            self.field, self.best = field, progress.best

    def _stream_next(self) -> None:
        load = self._load(self.field.level.number + 1)
        self.upcoming = self._ctx.spawn(load, priority=ka.Priority.LOW, name="next level")

    async def _load(self, number: int) -> Battlefield:
        """A row at a time, so that even with no threads no call is long enough to delay a frame."""
        level, ground = read_level(number), pygame.Surface((WIDTH, HEIGHT))
        for row in range(ROWS):
            strip = await self._ctx.streaming.load(("ground", number, row), paint_row, level, row)
            ground.blit(strip, (0, row * CELL))
        return Battlefield(level, ground)


def _layout(world: World) -> tuple[dict[Cell, TowerRecord], list[Point]]:
    towers = {tower.cell: tower for tower in world.progress().towers}
    return towers, world.routes.trail(centre(world.level.burrow))
