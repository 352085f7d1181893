"""The state of one battle. It lives on the ticker's thread, and reaches the stage only by mail."""

from collections.abc import Callable, Iterator
from typing import TypeVar, TypeVarTuple

from pymunk import Vec2d

import kerosene_async as ka

from .actors import Actor, Creep, Tower
from .levels import Cell, Level, cell_at, centre
from .messages import Add, AddAt, Call, Redraw, Status, Unload
from .paths import Routes
from .physics import Physics
from .progress import CreepRecord, Progress, TowerRecord
from .rules import BREATHER, WAVES
from .stage import Stage

A = TypeVar("A", bound=Actor)
Args = TypeVarTuple("Args")


class World:
    def __init__(
        self,
        level: Level,
        routes: Routes,
        progress: Progress,
        actors: ka.Registry[Actor],
        mailbox: ka.Mailbox,
        stage: Stage,
    ) -> None:
        self.level, self.routes, self.actors = level, routes, actors
        self.stage = stage  # only to name its methods in `tell`: they refuse to run on this thread
        self.physics = Physics(level)
        self.towers: dict[Cell, Tower] = {}
        self.time = 0.0
        self.gold, self.lives = progress.gold, progress.lives
        self.score, self.best = progress.score, progress.best
        self.wave, self.released = progress.wave, progress.released
        self.next_creep_in = 0.0
        self.next_wave_in = BREATHER
        self._mailbox = mailbox
        self._reported: Status | None = None
        for tower in progress.towers:
            self.add(Tower(tower.kind, Vec2d(*centre(tower.cell)), rank=tower.rank))
        for kind, x, y, health, full_health in progress.creeps:
            place = Vec2d(x, y) if routes.reaches((x, y)) else Vec2d(*centre(level.burrow))
            heading = ((routes.waypoint(place) or place) - place).angle
            self.add(Creep(kind, place, heading, health=health, full_health=full_health))

    def add(self, actor: Actor, *, index: int | None = None) -> None:
        """Bring an actor into the world, and its sprite onto the stage: on top, or at `index`."""
        actor.id = self.actors.add(actor)
        actor.shown = pose = actor.pose()
        if isinstance(actor, Creep):
            self.physics.add(actor)
        elif isinstance(actor, Tower):
            self.towers[cell_at(actor.position)] = actor
            self.physics.block(cell_at(actor.position))
        message = Add(actor.id, pose, self.time) if index is None else AddAt(index, actor.id, pose, self.time)
        self._mailbox.post(message, about=actor.id)

    def unload(self, actor: Actor) -> None:
        """Safe in the middle of any loop: no manager sees the actor again, and its mail is dropped."""
        if not self.actors.unload(actor.id):
            return
        if isinstance(actor, Creep):
            self.physics.remove(actor)
        elif isinstance(actor, Tower):
            del self.towers[cell_at(actor.position)]
            self.physics.unblock(cell_at(actor.position))
        self._mailbox.post(Unload(actor.id))

    def each(self, kind: type[A]) -> Iterator[A]:
        return (actor for actor in self.actors if isinstance(actor, kind))

    def tell(self, fn: Callable[[*Args], object], *args: *Args) -> None:
        """Have the main thread call `fn(*args)`."""
        self._mailbox.post(Call(fn, args))

    def publish(self) -> None:
        """Send the stage whatever has changed."""
        for actor in self.actors:
            if (pose := actor.pose()) != actor.shown:
                actor.shown = pose
                self._mailbox.post(Redraw(actor.id, pose, self.time), about=actor.id)
        if (status := self.status()) != self._reported:
            self._reported = status
            self.tell(self.stage.show_status, status)

    @property
    def unreleased(self) -> list[str]:
        """The creeps of this wave that are still in the burrow."""
        return WAVES[self.wave - 1][self.released :] if self.wave else []

    @property
    def is_quiet(self) -> bool:
        return not self.unreleased and not any(self.each(Creep))

    def status(self) -> Status:
        quiet, last_wave = self.is_quiet, self.wave == len(WAVES)
        return Status(
            self.gold,
            self.lives,
            self.score,
            self.wave,
            countdown=int(self.next_wave_in) + 1 if quiet and self.wave and not last_wave else None,
            can_call_wave=bool(self.lives) and not self.unreleased and not last_wave,
            outcome="lost" if not self.lives else "won" if quiet and last_wave else None,
        )

    def progress(self) -> Progress:
        return Progress(
            self.level.number,
            self.gold,
            self.lives,
            self.score,
            max(self.best, self.score),
            self.wave,
            self.released,
            tuple(TowerRecord(tower.kind, *cell, tower.rank) for cell, tower in self.towers.items()),
            tuple(CreepRecord(c.kind, *c.position, c.health, c.full_health) for c in self.each(Creep)),
        )
