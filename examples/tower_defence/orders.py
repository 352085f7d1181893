"""What the player can do to the world. Each runs on its thread, between two ticks."""

import math

from pymunk import Vec2d

from . import creeps, rules
from .actors import Creep, Tower
from .levels import CELL, Cell, centre
from .paths import Routes
from .world import World


class Refused(Exception):
    """The rules do not allow it. The message is for the player."""


def build(world: World, kind: str, cell: Cell, routes: Routes) -> None:
    """`routes` are those that hold once the tower stands."""
    if not world.level.is_ground(cell) or cell in world.towers:
        raise Refused("Build on open ground")
    if not routes.reaches(centre(world.level.burrow)):
        raise Refused("Leave a way to the keep")
    for creep in world.each(Creep):
        if math.dist(creep.position, centre(cell)) < CELL * 0.6 or not routes.reaches(creep.position):
            raise Refused("A creep is in the way")
    _pay(world, rules.TOWERS[kind].price)
    world.routes = routes
    world.add(Tower(kind, Vec2d(*centre(cell)), angle=math.pi))
    world.tell(world.stage.sparks.burst, centre(cell), "wall", 12)


def upgrade(world: World, cell: Cell) -> None:
    tower = _tower_at(world, cell)
    if (price := rules.upgrade_price(tower.kind, tower.rank)) is None:
        raise Refused("That is as good as it gets")
    _pay(world, price)
    tower.rank += 1
    world.tell(world.stage.sparks.burst, tower.position, tower.kind, 18)


def sell(world: World, cell: Cell, routes: Routes) -> None:
    """`routes` are those that hold once the tower has gone."""
    tower = _tower_at(world, cell)
    refund = rules.refund(tower.kind, tower.rank)
    world.gold += refund
    world.routes = routes
    world.unload(tower)
    world.tell(world.stage.sparks.label, tower.position, f"+{refund}")


def call_wave(world: World) -> None:
    """Calling a wave early pays a coin for each second saved, and double with creeps still about."""
    if not world.status().can_call_wave:
        raise Refused("No wave is waiting")
    if world.wave:
        bonus = math.ceil(world.next_wave_in) * (1 if world.is_quiet else 2)
        world.gold += bonus
        world.score += bonus * 10
        world.tell(world.stage.sparks.label, centre(world.level.burrow), f"+{bonus}")
    creeps.start_wave(world)


def grant(world: World, gold: int) -> int:
    world.gold += gold
    return world.gold


def _tower_at(world: World, cell: Cell) -> Tower:
    if cell not in world.towers:
        raise Refused("No tower stands there")
    return world.towers[cell]


def _pay(world: World, price: int) -> None:
    if world.gold < price:
        raise Refused(f"That takes {price} gold")
    world.gold -= price
