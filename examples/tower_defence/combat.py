"""The managers that aim towers, fly their shots and play out effects."""

import math

from pymunk import Vec2d

from . import rules
from .actors import Actor, Arrow, Creep, Effect, Shell, Tower
from .world import World

ARROW_SPEED = 520
SHELL_FLIGHT, SHELL_HEIGHT = 0.6, 55
BLAST_RADIUS, BLAST_PUSH = 52, 230
CHILL = 1.5


def aim(world: World, dt: float) -> None:
    # Whoever is nearest the keep comes first.
    creeps = sorted(world.each(Creep), key=lambda creep: world.routes.remaining(creep.position))
    for tower in world.towers.values():
        tower.since_shot += dt
        reach = rules.reach(tower.kind, tower.rank)
        near = (creep for creep in creeps if math.dist(creep.position, tower.position) < reach)
        if reach and (target := next(near, None)):
            tower.angle = (target.position - tower.position).angle
            if tower.since_shot >= rules.TOWERS[tower.kind].reload:
                _fire(world, tower, target)


def _fire(world: World, tower: Tower, target: Creep) -> None:
    tower.since_shot = 0.0
    damage, reach = rules.damage(tower.kind, tower.rank), rules.reach(tower.kind, tower.rank)
    muzzle = tower.position + Vec2d(16, 0).rotated(tower.angle)
    match tower.kind:
        case "bolt":
            world.add(Arrow("arrow", muzzle, tower.angle, target=target.id, damage=damage))
        case "mortar":
            lead = Vec2d(rules.CREEPS[target.kind].speed * SHELL_FLIGHT * 0.6, 0).rotated(target.angle)
            world.add(Shell("shell", muzzle, origin=muzzle, target=target.position + lead, damage=damage))
        case "frost":
            world.add(Effect("chill", tower.position, lasts=0.5, size=round(reach)), index=0)
            for creep in _around(world, tower.position, reach):
                creep.chilled_for = CHILL
                hurt(world, creep, damage)


def fly(world: World, dt: float) -> None:
    for actor in world.actors:
        actor.age += dt
        match actor:
            case Arrow():
                _home(world, actor, dt)
            case Shell():
                _lob(world, actor)
            case Effect() if actor.age >= actor.lasts:
                world.unload(actor)


def _home(world: World, arrow: Arrow, dt: float) -> None:
    target: Actor | None = world.actors.get(arrow.target)
    if not isinstance(target, Creep):
        world.unload(arrow)
    elif math.dist(arrow.position, target.position) < 12:
        world.unload(arrow)
        hurt(world, target, arrow.damage)
    else:
        arrow.angle = (target.position - arrow.position).angle
        arrow.position += Vec2d(ARROW_SPEED * dt, 0).rotated(arrow.angle)


def _lob(world: World, shell: Shell) -> None:
    if (flown := shell.age / SHELL_FLIGHT) < 1:
        height = SHELL_HEIGHT * math.sin(flown * math.pi)
        shell.position = shell.origin.interpolate_to(shell.target, flown) - (0, height)
        return
    world.unload(shell)
    world.add(Effect("scorch", shell.target, lasts=4, size=20), index=0)
    world.add(Effect("blast", shell.target, lasts=0.35, size=BLAST_RADIUS))
    world.tell(world.stage.sparks.burst, shell.target, "blast", 10)
    for creep in _around(world, shell.target, BLAST_RADIUS):
        world.physics.shove(creep, (creep.position - shell.target).normalized() * BLAST_PUSH)
        hurt(world, creep, shell.damage)


def _around(world: World, place: Vec2d, radius: float) -> list[Creep]:
    return [creep for creep in world.each(Creep) if math.dist(creep.position, place) < radius]


def hurt(world: World, creep: Creep, damage: float) -> None:
    kind = rules.CREEPS[creep.kind]
    creep.health -= max(1.0, damage - kind.armour)
    if creep.health <= 0:
        world.unload(creep)
        world.gold += kind.bounty
        world.score += kind.bounty * 10
        world.tell(world.stage.sparks.burst, creep.position, creep.kind, int(kind.radius))
        world.tell(world.stage.sparks.label, creep.position, f"+{kind.bounty}")
