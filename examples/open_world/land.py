"""Chunks: how one is made, which are wanted, and what stands where in those at hand."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import pygame

from . import art
from .terrain import SIDE, SPAN, WALKABLE, Cell, Key, ground_at

WIDTH, HEIGHT = 960, 600
MARGIN = 1.25 * SPAN  # how far beyond the screen chunks are wanted
BUDGET = 40 * 2**20
LOADS_AT_ONCE = 3


@dataclass(eq=False)
class Chunk:
    picture: pygame.Surface
    lanterns: frozenset[Cell]
    plots: dict[Cell, "Plot"] = field(default_factory=dict)

    def weigh(self) -> int:
        return art.weigh(self.picture) + 160 * len(self.plots)


@dataclass(eq=False, slots=True)
class Plot:
    """A tile to walk on. It refers back to its chunk, so the collector's slices free a dropped chunk."""

    chunk: Chunk
    cell: Cell

    def is_free(self) -> bool:
        return self.cell not in self.chunk.lanterns


def make_chunk(key: Key, lanterns: frozenset[Cell], pause: Callable[[], object] = int) -> Chunk:
    """Some milliseconds of work for a thread. Only the benchmark's plain asyncio has to pass `pause`."""
    left, top = key[0] * SIDE, key[1] * SIDE
    tiles = {}
    for y in range(top - 1, top + SIDE + 1):
        tiles.update({(x, y): ground_at(x, y) for x in range(left - 1, left + SIDE + 1)})
        pause()
    chunk = Chunk(art.paint_chunk(tiles, (left, top), pause), lanterns)
    chunk.plots = {
        cell: Plot(chunk, cell) for cell in tiles if tiles[cell] in WALKABLE and key_of(cell) == key
    }
    return chunk


def key_of(cell: Cell) -> Key:
    return cell[0] // SIDE, cell[1] // SIDE


def keys_around(x: float, y: float, margin: float = MARGIN) -> dict[Key, float]:
    """The chunks within `margin` of a screen centred there, each with its distance."""
    across, down = WIDTH / 2 + margin, HEIGHT / 2 + margin
    return {
        (column, row): math.hypot((column + 0.5) * SPAN - x, (row + 0.5) * SPAN - y)
        for row in range(int((y - down) // SPAN), int((y + down) // SPAN) + 1)
        for column in range(int((x - across) // SPAN), int((x + across) // SPAN) + 1)
    }


class Land:
    def __init__(self) -> None:
        self.chunks: dict[Key, Chunk] = {}
        self.unseen: list[Key] = []

    def update(self, chunks: dict[Key, Chunk], x: float, y: float) -> None:
        on_screen = keys_around(x, y, margin=0)
        self.chunks, self.unseen = chunks, [key for key in chunks if key not in on_screen]

    def has(self, cell: Cell) -> bool:
        return key_of(cell) in self.chunks

    def is_free(self, cell: Cell) -> bool:
        chunk = self.chunks.get((cell[0] // SIDE, cell[1] // SIDE))
        return chunk is not None and cell in chunk.plots and chunk.plots[cell].is_free()

    def free_cell(self, keys: list[Key], luck: random.Random) -> Cell | None:
        """One at random in those chunks, or None if a few tries find none."""
        for column, row in luck.choices(keys, k=8) if keys else ():
            cell = column * SIDE + luck.randrange(SIDE), row * SIDE + luck.randrange(SIDE)
            if self.is_free(cell):
                return cell
        return None
