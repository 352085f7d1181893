"""A battle as plain data: what a world is made from, and what a save holds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from .levels import Cell
from .rules import LIVES, starting_gold


class TowerRecord(NamedTuple):
    kind: str
    column: int
    row: int
    rank: int

    @property
    def cell(self) -> Cell:
        return self.column, self.row


class CreepRecord(NamedTuple):
    kind: str
    x: float
    y: float
    health: float
    full_health: float


@dataclass(frozen=True)
class Progress:
    level: int
    gold: int
    lives: int = LIVES
    score: int = 0
    best: int = 0
    wave: int = 0  # 0 until the first is called
    released: int = 0  # how many of this wave's creeps have come out
    towers: tuple[TowerRecord, ...] = ()
    creeps: tuple[CreepRecord, ...] = ()

    @classmethod
    def fresh(cls, level: int = 1, score: int = 0, best: int = 0) -> Self:
        return cls(level, starting_gold(level), score=score, best=best)
