"""All that the world's thread says to the main one. Nothing in a message changes once it is sent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .levels import Point


class Look(NamedTuple):
    """Which picture to show."""

    name: str
    frame: int = 0
    turn: int = 0  # in TURNS of a circle
    variant: int = 0  # a tower's rank; 1 for a chilled creep


TURNS = 48


class Pose(NamedTuple):
    position: Point
    look: Look
    health: float = 1.0


@dataclass(frozen=True, slots=True)
class Add:
    """Put a sprite on top of the others."""

    id: int
    pose: Pose
    time: float


@dataclass(frozen=True, slots=True)
class AddAt:
    """Put a sprite at an index of the display list: 0 is under everything."""

    index: int
    id: int
    pose: Pose
    time: float


@dataclass(frozen=True, slots=True)
class Redraw:
    id: int
    pose: Pose
    time: float


@dataclass(frozen=True, slots=True)
class Unload:
    id: int


@dataclass(frozen=True, slots=True)
class Call:
    """Call a function. For an answer, there is `mailbox.call`."""

    fn: Callable[..., object]
    args: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Status:
    """What the player is told about the battle."""

    gold: int = 0
    lives: int = 0
    score: int = 0
    wave: int = 0
    countdown: int | None = None
    can_call_wave: bool = False
    outcome: Literal["won", "lost"] | None = None
