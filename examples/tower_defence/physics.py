"""Bodies, so that creeps jostle, squeeze through gaps and are thrown by blasts."""

import pymunk
from pymunk import Vec2d

from .actors import Creep
from .levels import CELL, HEIGHT, WIDTH, Cell, Level, centre
from .rules import CREEPS

GRIP = 7.0  # how quickly a creep gets back to the velocity that it wants
ROUNDING = 10


class Physics:
    def __init__(self, level: Level) -> None:
        self._space = pymunk.Space()
        self._bodies: dict[Creep, pymunk.Body] = {}
        self._blocks: dict[Cell, pymunk.Shape] = {}
        corners = [
            (-CELL, -CELL),
            (WIDTH + CELL, -CELL),
            (WIDTH + CELL, HEIGHT + CELL),
            (-CELL, HEIGHT + CELL),
        ]
        for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
            self._space.add(pymunk.Segment(self._space.static_body, start, end, CELL))
        for cell in sorted(level.obstacles):
            self.block(cell)

    def block(self, cell: Cell) -> None:
        box = pymunk.BB.newForCircle(centre(cell), CELL / 2 - ROUNDING)
        self._blocks[cell] = pymunk.Poly.create_box_bb(self._space.static_body, box, ROUNDING)
        self._space.add(self._blocks[cell])

    def unblock(self, cell: Cell) -> None:
        self._space.remove(self._blocks.pop(cell))

    def add(self, creep: Creep) -> None:
        radius = CREEPS[creep.kind].radius
        body = self._bodies[creep] = pymunk.Body(mass=(radius / 10) ** 3, moment=float("inf"))
        body.position = creep.position
        self._space.add(body, pymunk.Circle(body, radius))

    def remove(self, creep: Creep) -> None:
        body = self._bodies.pop(creep)
        self._space.remove(*body.shapes, body)

    def steer(self, creep: Creep, wanted: Vec2d, dt: float) -> None:
        body = self._bodies[creep]
        body.velocity = body.velocity.interpolate_to(wanted, min(1.0, GRIP * dt))

    def shove(self, creep: Creep, impulse: Vec2d) -> None:
        self._bodies[creep].apply_impulse_at_local_point(impulse)

    def step(self, dt: float) -> None:
        self._space.step(dt)
        for creep, body in self._bodies.items():
            creep.position = body.position
