"""The title, the loading screen and the pause menu."""

import math
import time
from collections.abc import Callable

import pygame

import kerosene_async as ka

from . import art
from .land import HEIGHT, WIDTH
from .terrain import chance
from .window import GOLD, NIGHT, TITLE, Window, centred, text

KEYS = "Arrows or WASD: fly      Shift: faster      Space: lantern      Tab: figures      Esc: pause"


class Dusk:
    """Hills under a sky of rising lanterns."""

    def __init__(self) -> None:
        sky = pygame.Surface((1, 4))
        for y, colour in enumerate((NIGHT, (58, 52, 104), (186, 104, 118), (255, 190, 120))):
            sky.set_at((0, y), colour)
        self._picture = pygame.transform.smoothscale(sky, (WIDTH, HEIGHT))
        for layer, colour in enumerate(((104, 72, 112), (62, 52, 90), NIGHT)):
            ridge = [
                (x, 450 + 45 * layer + 24 * math.sin(x / 130 + 2 * layer) + 9 * math.sin(x / 47 + layer))
                for x in range(0, WIDTH + 1, 4)
            ]
            pygame.draw.polygon(self._picture, colour, [*ridge, (WIDTH, HEIGHT), (0, HEIGHT)])
        self._lantern, self._balloon = art.paint_texture("lantern"), art.paint_texture("balloon")

    def draw(self, screen: pygame.Surface) -> None:
        now = time.monotonic()  # so the lanterns carry on from one scene to the next
        screen.blit(self._picture)
        for n in range(14):
            y = (chance(n, 1) * HEIGHT - now * (10 + 16 * chance(n, 2))) % (HEIGHT + 64) - 64
            x = chance(n, 0) * 170 + n % 2 * (WIDTH - 234) + 8 * math.sin(now + n)
            screen.blit(self._lantern, (x, y))
        centred(screen, self._balloon, 120 + 6 * math.sin(1.5 * now))
        centred(screen, text(TITLE, 96), 230)


class Title(ka.Scene):
    name = "title"

    def __init__(self, world: Callable[[], ka.Scene]) -> None:
        self._world = world

    async def start(self, ctx: ka.Scope) -> None:
        self._scene, self._window, self._dusk = ctx, ctx.get(Window), Dusk()

    async def update(self, frame: ka.Frame) -> None:
        if pygame.K_RETURN in self._window.pressed:
            self._scene.replace(self._world())
        elif pygame.K_ESCAPE in self._window.pressed:
            self._scene.engine.stop()

    async def render(self, frame: ka.Frame) -> None:
        self._dusk.draw(screen := self._window.screen)
        centred(screen, text("Enter: take off        Esc: quit", 32, GOLD), 310)
        centred(screen, text(KEYS, 22), HEIGHT - 18)


class Loading(ka.Scene):
    name = "loading"

    def __init__(self, assets: ka.Assets) -> None:
        self._assets = assets

    async def start(self, ctx: ka.Scope) -> None:
        self._screen, self._dusk = ctx.get(Window).screen, Dusk()

    async def render(self, frame: ka.Frame) -> None:
        done, total = self._assets.progress
        self._dusk.draw(self._screen)
        bar = pygame.Rect(WIDTH / 2 - 200, 300, 400, 14)
        pygame.draw.rect(self._screen, NIGHT, bar.inflate(6, 6), border_radius=10)
        bar.width = bar.width * done // max(1, total)
        pygame.draw.rect(self._screen, GOLD, bar, border_radius=7)
        centred(self._screen, text(f"Loading {done} of {total}" if total else "Loading", 24), 338)


class Pause(ka.Scene):
    """A scene within the world. It stops the world's clock, and moves by real time itself."""

    name = "pause"

    def __init__(self, world: ka.Scope, title: Callable[[], ka.Scene]) -> None:
        self._world, self._title, self.arrived = world, title, 0.0

    async def start(self, ctx: ka.Scope) -> None:
        self._scene, self._window = ctx, ctx.get(Window)
        self._veil, self._lantern = pygame.Surface((WIDTH, HEIGHT)), art.paint_texture("lantern")
        self._veil.fill(NIGHT)
        self._world.clock.paused = True
        ctx.on_close(setattr, self._world.clock, "paused", False)
        ctx.spawn(ka.tween(self, 0.4, arrived=1.0, ease=lambda part: 1 - (1 - part) ** 3, unscaled=True))

    async def update(self, frame: ka.Frame) -> None:
        if pygame.K_q in self._window.pressed:
            self._world.replace(self._title())
        elif pygame.K_ESCAPE in self._window.pressed:
            self._scene.close()

    async def render(self, frame: ka.Frame) -> None:
        screen, arrived = self._window.screen, self.arrived
        self._veil.set_alpha(int(170 * arrived))
        screen.blit(self._veil)
        for n in range(10):
            x, y = pygame.Vector2(250 * arrived, 0).rotate(36 * n + 14 * time.monotonic())
            screen.blit(self._lantern, (WIDTH / 2 - 32 + x, HEIGHT / 2 - 32 + 0.8 * y))
        centred(screen, text("Paused", 80), 330 * arrived)
        centred(screen, text("Esc: fly on        Q: title", 30, GOLD), HEIGHT - 215 * arrived)
