"""The things in the world, and how each is animated. Only the world's thread touches them."""

import math
from dataclasses import dataclass

from pymunk import Vec2d

from .messages import TURNS, Look, Pose

EFFECT_FRAMES = 12


@dataclass(eq=False)
class Actor:
    kind: str
    position: Vec2d
    angle: float = 0.0
    age: float = 0.0
    id: int = 0  # from the registry
    shown: Pose | None = None  # the last pose sent to the stage

    @property
    def turn(self) -> int:
        return round(self.angle / math.tau * TURNS) % TURNS

    def pose(self) -> Pose:
        return Pose(self.position, Look(self.kind, turn=self.turn))


@dataclass(eq=False, kw_only=True)
class Creep(Actor):
    health: float
    full_health: float
    chilled_for: float = 0.0
    walked: float = 0.0

    def pose(self) -> Pose:
        look = Look(self.kind, int(self.walked / 5) % 4, self.turn, int(self.chilled_for > 0))
        return Pose(self.position, look, self.health / self.full_health)


@dataclass(eq=False, kw_only=True)
class Tower(Actor):
    rank: int = 1
    since_shot: float = math.inf

    def pose(self) -> Pose:
        recoiling = self.since_shot < 0.1
        return Pose(self.position, Look(self.kind, int(recoiling), self.turn, self.rank))


@dataclass(eq=False, kw_only=True)
class Arrow(Actor):
    """Follows a creep by its id, so it cannot hit one that has been unloaded."""

    target: int
    damage: float


@dataclass(eq=False, kw_only=True)
class Shell(Actor):
    """Lobbed at a place."""

    origin: Vec2d
    target: Vec2d
    damage: float


@dataclass(eq=False, kw_only=True)
class Effect(Actor):
    """Plays once, and is unloaded."""

    lasts: float
    size: int

    def pose(self) -> Pose:
        frame = min(int(self.age / self.lasts * EFFECT_FRAMES), EFFECT_FRAMES - 1)
        return Pose(self.position, Look(self.kind, frame, variant=self.size))
