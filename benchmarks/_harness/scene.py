"""The scene of sprites and most_sprites: animated on a second thread, drawn on the main one."""

import asyncio
import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import uvloop

import kerosene_async as ka

from .collecting import young_only
from .frames import HZ, Beats, plain_frames, plain_ticker
from .model import Sample, Side

WIDTH, HEIGHT, SIZE, PICTURES = 800, 600, 16, 8
PICTURES_PER_TICK = 20 / 70  # so 70 sprites send 20 messages a frame


@dataclass(slots=True)
class Sprite:
    x: float
    y: float
    dx: float
    dy: float
    phase: float
    picture: int = 0


class Redraw(NamedTuple):
    sprite: int
    picture: int


class Scene:
    """The second thread moves each sprite, and posts a message whenever one's picture changes."""

    def __init__(self, count: int, seconds: float) -> None:
        import pygame

        draw = random.Random(0).uniform
        self.sprites = [
            Sprite(draw(0, WIDTH), draw(0, HEIGHT), draw(-90, 90), draw(-90, 90), draw(0, PICTURES))
            for _ in range(count)
        ]
        self.frames, self.ticks = Beats(), Beats()
        self.posted = self.received = 0
        self.post: Callable[[Redraw], object]
        self._seconds = seconds
        self._animating = True
        self._screen = pygame.Surface((WIDTH, HEIGHT), depth=32)
        self._pictures = [pygame.Surface((SIZE, SIZE), pygame.SRCALPHA) for _ in range(PICTURES)]
        for index, picture in enumerate(self._pictures):
            pygame.draw.circle(picture, (255, 30 * index, 40), (SIZE / 2, SIZE / 2), SIZE / 2 - index / 2)
        self._shown = [self._pictures[0]] * count

    def tick(self, dt: float) -> None:
        if not self._animating:
            return
        self.ticks.mark()
        post, posted = self.post, 0
        for index, sprite in enumerate(self.sprites):
            sprite.x = (sprite.x + sprite.dx * dt) % WIDTH
            sprite.y = (sprite.y + sprite.dy * dt) % HEIGHT
            sprite.phase += PICTURES_PER_TICK
            if (picture := int(sprite.phase) % PICTURES) != sprite.picture:
                sprite.picture = picture
                post(Redraw(index, picture))
                posted += 1
        self.posted += posted
        self._animating = min(self.ticks.seconds, self.frames.seconds) < self._seconds

    def redraw(self, message: Redraw) -> None:
        self._shown[message.sprite] = self._pictures[message.picture]
        self.received += 1

    def frame(self) -> bool:
        """Draw, and say whether another frame is wanted."""
        if not self._animating:
            return self.received < self.posted
        self.frames.mark()
        self._screen.fill((20, 24, 32))
        self._screen.fblits(zip(self._shown, [(each.x, each.y) for each in self.sprites], strict=True))
        return True

    def check(self) -> str:
        if self.received != self.posted or self._shown != [self._pictures[s.picture] for s in self.sprites]:
            raise AssertionError(f"the screen is out of date: {self.received} of {self.posted} messages came")
        return "every message arrived, and every sprite showed its last picture"


def with_kerosene(scene: Scene) -> None:
    class Animated(ka.Game):
        async def setup(self, ctx: ka.Ctx) -> None:
            ctx.mailbox.on(Redraw, scene.redraw)
            scene.post = ctx.mailbox.post
            ctx.ticker("animation", scene.tick, hz=HZ)

        async def render(self, frame: ka.Frame) -> None:
            if not scene.frame():
                engine.stop()

    engine = ka.Engine(game=Animated(), fps=HZ, workers=1)
    ka.run(engine)


async def _plain_game(scene: Scene, frame: Callable[[], bool]) -> None:
    """With the help that `ka.run` gives: young objects are collected after a frame, and none inside it."""
    with young_only(frame) as collected_frame, plain_ticker(scene.tick):
        await plain_frames(collected_frame)


def with_call_soon(scene: Scene) -> None:
    async def main() -> None:
        scene.post = partial(asyncio.get_running_loop().call_soon_threadsafe, scene.redraw)
        await _plain_game(scene, scene.frame)

    uvloop.run(main())


def with_deque(scene: Scene) -> None:
    """What a careful user writes by hand: the thread never wakes the loop, and each frame empties a deque."""

    def frame() -> bool:
        for _ in range(len(mail)):
            scene.redraw(mail.popleft())
        return scene.frame()

    mail: deque[Redraw] = deque()
    scene.post = mail.append
    uvloop.run(_plain_game(scene, frame))


def sides(measure: Callable[[Callable[[Scene], None]], Sample]) -> list[Side]:
    needs = ["pygame"]
    return [
        Side(OURS, partial(measure, with_kerosene), "ours", needs),
        Side("thread and call_soon_threadsafe", partial(measure, with_call_soon), needs=needs),
        Side(
            "thread and deque",
            partial(measure, with_deque),
            needs=needs,
            note="no limit, and nothing is delivered unless frames run",
        ),
    ]


OURS = "kerosene"
HOLDS = 59.5  # rounds to 60
