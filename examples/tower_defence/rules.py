"""The numbers that balance the game. Distances are in pixels and times in seconds."""

from dataclasses import dataclass

LIVES = 15
TOP_RANK = 3
BREATHER = 10.0  # between a cleared wave and the next


@dataclass(frozen=True)
class TowerKind:
    blurb: str
    price: int
    reach: float = 0
    damage: float = 0
    reload: float = 0


@dataclass(frozen=True)
class CreepKind:
    health: float
    speed: float
    radius: float
    bounty: int
    gap: float  # until the next creep comes out
    bite: int = 1  # lives that it takes
    armour: float = 0  # taken off every hit


TOWERS = {
    "bolt": TowerKind("quick, one target", price=30, reach=115, damage=9, reload=0.42),
    "mortar": TowerKind("blasts a crowd", price=60, reach=150, damage=28, reload=1.7),
    "frost": TowerKind("slows all near it", price=45, reach=85, damage=4, reload=1.1),
    "wall": TowerKind("makes a detour", price=5),
}

CREEPS = {
    "beetle": CreepKind(health=36, speed=62, radius=11, bounty=4, gap=0.8),
    "mite": CreepKind(health=15, speed=100, radius=8, bounty=2, gap=0.22),
    "brute": CreepKind(health=120, speed=44, radius=14, bounty=10, gap=1.3, bite=2, armour=3),
    "queen": CreepKind(health=650, speed=36, radius=17, bounty=50, gap=1.5, bite=6, armour=2),
}

WAVES = (
    ["beetle"] * 8,
    ["beetle"] * 6 + ["mite"] * 12,
    ["brute"] * 3 + ["beetle"] * 10,
    ["mite"] * 16 + ["brute"] * 2 + ["mite"] * 16,
    ["brute", "beetle", "beetle", "mite", "mite", "mite"] * 5,
    ["brute"] * 3 + ["queen"] + ["beetle"] * 8 + ["mite"] * 20,
)


def starting_gold(level: int) -> int:
    return 100 + 40 * level


def toughness(level: int, wave: int) -> float:
    """What a creep's health is multiplied by. Levels and waves count from 1."""
    return (1 + 0.28 * (wave - 1)) * (1 + 0.45 * (level - 1))


def reach(kind: str, rank: int) -> float:
    return TOWERS[kind].reach * (1 + 0.12 * (rank - 1))


def damage(kind: str, rank: int) -> float:
    return TOWERS[kind].damage * 2.1 ** (rank - 1)


def upgrade_price(kind: str, rank: int) -> int | None:
    """None if it cannot be upgraded."""
    return TOWERS[kind].price * rank + 10 if rank < TOP_RANK and TOWERS[kind].damage else None


def refund(kind: str, rank: int) -> int:
    spent = TOWERS[kind].price + sum(upgrade_price(kind, lower) or 0 for lower in range(1, rank))
    return spent * 4 // 5
