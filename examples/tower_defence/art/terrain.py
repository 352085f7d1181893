"""The ground and its scenery. It touches no display, so a streaming worker can paint it."""

import random
from typing import NamedTuple

import pygame
from pygame import Vector2

from ..levels import CELL, COLUMNS, WIDTH, Cell, Level, centre, on_map
from .brush import COLOURS, Canvas, darker, lighter


class Season(NamedTuple):
    grass: str
    leaves: str
    water: str
    shore: str
    flowers: str


SEASONS = {
    "Clover Meadow": Season("#6aa35d", "#2f7a55", "#4a9fd0", "#cbc48e", "#fff6dc"),
    "Amber Ford": Season("#a39d58", "#d0713a", "#3f8fae", "#dcc793", "#ffd98a"),
    "Frozen Pass": Season("#b4c8da", "#3d7078", "#6ea6d6", "#e6f0f8", "#ffffff"),
}


def paint_row(level: Level, row: int) -> pygame.Surface:
    """One row of cells, with whatever overhangs it from the rows above and below."""
    season = SEASONS[level.name]
    canvas = Canvas(WIDTH, CELL, season.grass, zoom=2)
    cells = [(column, near) for near in (row - 1, row, row + 1) for column in range(COLUMNS)]
    for layer in (_grass, _shore, _water, _ripples, _scenery):
        for cell in cells:
            if layer is not _grass or cell[1] == row:
                canvas.origin = Vector2(centre(cell)) - (0, row * CELL)
                layer(canvas, level, cell, season)
    return canvas.finish()


def _dice(cell: Cell) -> random.Random:
    return random.Random(cell[0] * 100 + cell[1])  # so that each row draws an overhang alike


def _grass(canvas: Canvas, level: Level, cell: Cell, season: Season) -> None:
    dice = _dice(cell)
    canvas.slab(darker(season.grass, 0.045 * (sum(cell) % 2) + dice.uniform(0, 0.02)), (0, 0), CELL, CELL)
    for _ in range(dice.randrange(3)):
        x, y = dice.uniform(-17, 17), dice.uniform(-14, 19)
        for lean in (-3, 0, 3):
            canvas.stroke(
                darker(season.grass, 0.16), (x + lean / 2, y), (x + lean, y - 5 + abs(lean) / 2), 1.3
            )
    if dice.random() < 0.18:
        x, y = dice.uniform(-17, 17), dice.uniform(-17, 17)
        for dx, dy in (-2, 0), (2, 0), (0, -2), (0, 2):
            canvas.disc(season.flowers, (x + dx, y + dy), 1.7)
        canvas.disc(COLOURS["gold"], (x, y), 1.3)


def _pool(canvas: Canvas, level: Level, cell: Cell, colour: pygame.typing.ColorLike, size: float) -> None:
    """A rounded patch, joined to the water beside it."""

    def wet(dx: int, dy: int) -> bool:
        near = cell[0] + dx, cell[1] + dy
        return level.scenery.get(near) == "~" or not on_map(near)

    if level.scenery.get(cell) == "~":
        canvas.slab(colour, (0, 0), size, size, size * 0.4)
        for dx, dy in (1, 0), (0, 1), (0, -1):
            if wet(dx, dy):
                canvas.slab(
                    colour, (dx * CELL / 2, dy * CELL / 2), CELL if dx else size, CELL if dy else size
                )
        for dy in (1, -1):
            if wet(1, 0) and wet(0, dy) and wet(1, dy):
                canvas.slab(colour, (CELL / 2, dy * CELL / 2), CELL, CELL)


def _shore(canvas: Canvas, level: Level, cell: Cell, season: Season) -> None:
    _pool(canvas, level, cell, season.shore, 52)


def _water(canvas: Canvas, level: Level, cell: Cell, season: Season) -> None:
    _pool(canvas, level, cell, season.water, 42)


def _ripples(canvas: Canvas, level: Level, cell: Cell, season: Season) -> None:
    if level.scenery.get(cell) == "~":
        dice = _dice(cell)
        for y in (-7, 7):
            x = dice.uniform(-12, 4)
            canvas.stroke(lighter(season.water), (x, y), (x + dice.uniform(4, 10), y), 2)


def _scenery(canvas: Canvas, level: Level, cell: Cell, season: Season) -> None:
    if (mark := level.scenery.get(cell, "~")) != "~":
        canvas.disc(darker(season.grass, 0.28), (3, 5), 23)
        {"T": _tree, "o": _rock, "B": _burrow, "K": _keep}[mark](canvas, _dice(cell), season)


def _tree(canvas: Canvas, dice: random.Random, season: Season) -> None:
    leaves = pygame.Color(season.leaves).lerp(COLOURS["gold"], dice.uniform(0, 0.18))
    for colour, spread, lift in (darker(leaves), 13, 0), (leaves, 11, 2.5), (lighter(leaves, 0.16), 5.5, 6):
        start = dice.uniform(0, 60)
        canvas.disc(colour, (-lift / 2, -lift), spread)
        for angle in range(0, 360, 60):
            x, y = Vector2(spread, 0).rotate(start + angle)
            canvas.disc(colour, (x - lift / 2, y - lift), spread * dice.uniform(0.8, 1))


def _rock(canvas: Canvas, dice: random.Random, season: Season) -> None:
    rim = [Vector2(dice.uniform(21, 26), 0).rotate(a + dice.uniform(-12, 12)) for a in range(0, 360, 45)]
    for colour, size, lift in ("#5d6475", 1, 0), ("#868d9c", 0.82, 3), ("#a7adb9", 0.45, 7):
        canvas.shape(colour, *((x * size - lift / 2, y * size - lift) for x, y in rim))


def _burrow(canvas: Canvas, dice: random.Random, season: Season) -> None:
    for angle in range(0, 360, 36):
        x, y = Vector2(20, 0).rotate(angle)
        canvas.disc(darker("#8a6445", dice.uniform(0, 0.3)), (x, y), dice.uniform(7, 9))
    for colour, radius in ("#4a3330", 20), ("#2c2029", 16), ("#14101a", 11):
        canvas.disc(colour, (0, (20 - radius) / 3), radius)


def _keep(canvas: Canvas, dice: random.Random, season: Season) -> None:
    stone, roof = pygame.Color("#e4ddcb"), pygame.Color("#4569b8")
    canvas.slab(darker(season.grass, 0.28), (4, 6), 56, 56, 10)
    canvas.slab(darker(stone, 0.45), (0, 2), 48, 48, 3)
    canvas.slab(stone, (0, -1), 46, 44, 3)
    canvas.slab(darker(stone, 0.6), (0, -1), 34, 32, 3)
    for x in (-20, 20):
        for y in (-20, 19):
            canvas.disc(darker(stone, 0.45), (x, y + 2), 10)
            canvas.disc(roof, (x, y), 9)
            canvas.disc(lighter(roof), (x - 1.5, y - 1.5), 4.5)
    for colour, radius in ("#b9803c", 13), (COLOURS["gold"], 9.5), ("#fffbe6", 5):
        canvas.disc(colour, (0, -1), radius)
