"""Draws the battlefield."""

import functools
import math

import pygame

import kerosene_async as ka

from . import rules
from .art.brush import COLOURS, Canvas, faded, text
from .art.sprites import picture
from .campaign import Campaign
from .controls import Controls
from .levels import CELL, Point, centre
from .messages import TURNS, Look
from .stage import Stage
from .window import FIELD, Window


class View(ka.Module):
    name = "view"

    async def start(self, ctx: ka.Ctx) -> None:
        self._surface = ctx.get(Window).screen.subsurface(FIELD)
        self._stage, self._campaign, self._controls = ctx.get(Stage), ctx.get(Campaign), ctx.get(Controls)
        self._clock = ctx.engine.clock

    async def render(self, frame: ka.Frame) -> None:
        self._surface.blit(self._campaign.field.ground)
        self._draw_trail()
        self._draw_lantern()
        self._draw_sprites()
        self._draw_sparks(frame.alpha)
        self._draw_pointer()
        if (shake := self._stage.shaking_for) > 0:
            self._surface.scroll(round(20 * shake * math.sin(shake * 90)), 0)

    def _put(self, image: pygame.Surface, place: Point | pygame.Vector2) -> None:
        self._surface.blit(image, image.get_rect(center=place))

    def _draw_trail(self) -> None:
        """Dots that drift along the way that the creeps will take."""
        trail = self._campaign.trail
        first, share = divmod(self._clock.time * 2 % 2, 1)
        for index in range(2 + int(first), len(trail) - 3, 2):
            self._put(_dot(), pygame.Vector2(trail[index]).lerp(trail[index + 1], share))

    def _draw_lantern(self) -> None:
        """It flickers, and shrinks as lives are lost."""
        radius = 70 * self._stage.status.lives / rules.LIVES + 3 * math.sin(self._clock.time * 3)
        if self._stage.status.lives:
            self._put(_glow(20 + round(radius)), centre(self._campaign.field.level.keep))

    def _draw_sprites(self) -> None:
        placed = [(sprite.position(self._stage.time), sprite.pose) for sprite in self._stage.sprites]
        for place, pose in placed:
            self._put(picture(pose.look), place)
        for (x, y), pose in placed:
            if pose.health < 1:
                radius = rules.CREEPS[pose.look.name].radius
                bar = pygame.Rect(x - radius, y - radius - 10, 2 * radius, 3)
                pygame.draw.rect(self._surface, COLOURS["ink"], bar.inflate(2, 2), border_radius=2)
                bar.width = math.ceil(bar.width * pose.health)
                pygame.draw.rect(self._surface, COLOURS["danger"].lerp(COLOURS["good"], pose.health), bar)

    def _draw_sparks(self, alpha: float) -> None:
        for spark in self._stage.sparks.live:
            place = spark.earlier.lerp(spark.position, alpha)
            if spark.text:
                self._put(text(spark.text, 22, "ink"), place + pygame.Vector2(1, 1))
                self._put(text(spark.text, 22, spark.colour), place)
            else:
                pygame.draw.aacircle(self._surface, COLOURS[spark.colour], place, 1 + 5 * spark.life)

    def _draw_pointer(self) -> None:
        if (cell := self._controls.pointed) is None:
            return
        if tower := self._campaign.towers.get(cell):
            self._put(_halo(rules.reach(tower.kind, tower.rank), "paper"), centre(cell))
        elif self._campaign.field.level.is_ground(cell):
            kind = self._controls.chosen
            affordable = self._stage.status.gold >= rules.TOWERS[kind].price
            self._put(_halo(rules.reach(kind, 1), "paper" if affordable else "danger"), centre(cell))
            self._put(_ghost(kind), centre(cell))


@functools.cache
def _dot() -> pygame.Surface:
    canvas = Canvas(12, 12)
    canvas.disc(faded(COLOURS["ink"], 0.3), (0, 0.8), 4.4)
    canvas.disc(faded(COLOURS["paper"], 0.9), (0, 0), 3.2)
    return canvas.finish()


@functools.cache
def _glow(radius: int) -> pygame.Surface:
    canvas = Canvas(2 * radius, 2 * radius, faded(COLOURS["gold"], 0), zoom=1)
    for ring in range(radius, 0, -2):
        canvas.disc(faded(COLOURS["gold"], 0.6 * (1 - ring / radius) ** 2), (0, 0), ring)
    return canvas.finish()


@functools.cache
def _halo(reach: float, colour: str) -> pygame.Surface:
    radius = max(reach, CELL * 0.7)
    canvas = Canvas(2 * int(radius) + 4, 2 * int(radius) + 4, faded(COLOURS[colour], 0), zoom=2)
    canvas.disc(faded(COLOURS[colour], 0.13), (0, 0), radius)
    canvas.disc(faded(COLOURS[colour], 0.7), (0, 0), radius, 1.5)
    return canvas.finish()


@functools.cache
def _ghost(kind: str) -> pygame.Surface:
    image = picture(Look(kind, turn=TURNS // 2, variant=1)).copy()
    image.set_alpha(150)
    return image
