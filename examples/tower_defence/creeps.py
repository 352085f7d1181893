"""The managers that let waves out of the burrow and march them to the keep."""

import math

from pymunk import Vec2d

from .actors import Creep, Effect
from .levels import centre
from .rules import BREATHER, CREEPS, WAVES, toughness
from .world import World

CHILLED_SPEED = 0.5


def release(world: World, dt: float) -> None:
    if waiting := world.unreleased:
        world.next_creep_in -= dt
        if world.next_creep_in <= 0:
            _hatch(world, waiting[0])
    elif 0 < world.wave < len(WAVES) and world.is_quiet:
        world.next_wave_in -= dt
        if world.next_wave_in <= 0:
            start_wave(world)


def start_wave(world: World) -> None:
    world.wave += 1
    world.released, world.next_creep_in, world.next_wave_in = 0, 0.0, BREATHER
    world.tell(
        world.stage.announce, "The queen is coming" if "queen" in world.unreleased else f"Wave {world.wave}"
    )


def _hatch(world: World, kind: str) -> None:
    health = CREEPS[kind].health * toughness(world.level.number, world.wave)
    scatter = Vec2d(9, 0).rotated(world.released * 2.4)
    world.add(Creep(kind, scatter + centre(world.level.burrow), health=health, full_health=health))
    world.released += 1
    world.next_creep_in = CREEPS[kind].gap


def march(world: World, dt: float) -> None:
    keep = centre(world.level.keep)
    for creep in world.each(Creep):
        if math.dist(creep.position, keep) < 26:
            _break_in(world, creep)
            continue
        if waypoint := world.routes.waypoint(creep.position):
            heading = (waypoint - creep.position).angle
            creep.angle += math.remainder(heading - creep.angle, math.tau) * min(1.0, 14 * dt)
        speed = CREEPS[creep.kind].speed * (CHILLED_SPEED if creep.chilled_for > 0 else 1)
        creep.chilled_for -= dt
        creep.walked += speed * dt
        world.physics.steer(creep, Vec2d(speed, 0).rotated(creep.angle), dt)
    world.physics.step(dt)


def _break_in(world: World, creep: Creep) -> None:
    world.lives = max(0, world.lives - CREEPS[creep.kind].bite)
    world.unload(creep)
    world.add(Effect("blast", creep.position, lasts=0.4, size=36))
    world.tell(world.stage.shake)
