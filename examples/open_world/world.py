"""The scene that is played. Closing it ends its scripts and searches, and empties its cache."""

import pygame

import kerosene_async as ka

from . import files
from .balloon import CRUISE, FULL_SPEED, Balloon, autopilot
from .chunks import Chunks
from .creatures import CREATURES, Creature, look_of, roam
from .land import BUDGET, HEIGHT, LOADS_AT_ONCE
from .materials import BALLOON, LANTERN, request_material
from .menus import Loading, Pause, Title
from .overlay import Overlay
from .saves import Saves
from .view import draw_world
from .window import NIGHT, Window, centred, text


class World(ka.Scene):
    name = "world"

    def __init__(self, *, autoplay: bool = False, creatures: int = CREATURES) -> None:
        self._autoplay, self._population = autoplay, creatures
        self.holes = 0

    async def start(self, ctx: ka.Scope) -> None:
        self.scene, self._window, self._saves = ctx, ctx.get(Window), ctx.get(Saves)
        self.assets = assets = ctx.assets(BUDGET, limit=LOADS_AT_ONCE)
        self.chunks = Chunks(ctx, assets)
        async with await ctx.start(Loading(assets)):
            self._saved_cell = min(await self._saves.get(files.PLAYER), default=(0, 0))
            self.player = player = Balloon(self._saved_cell)
            self.chunks.follow(player.x, player.y)
            balloon, lantern = request_material(assets, BALLOON), request_material(assets, LANTERN)
            coats = [request_material(assets, look_of(n)) for n in range(self._population)]
            for handle in self.chunks.held.values():
                await handle
            self.chunks.follow(player.x, player.y)
            self._balloon, self._lantern = await balloon, await lantern
            self.creatures = [Creature(n, await coat, self.chunks.land) for n, coat in enumerate(coats)]
            for creature in self.creatures:
                ctx.spawn(roam(creature, self.scene))
        self.overlay = Overlay(ctx, assets)

    async def update(self, frame: ka.Frame) -> None:
        if self.scene.clock.paused:
            return
        wish, drops = autopilot(self.scene.clock.time, frame.dt) if self._autoplay else self._controls()
        self.player.fly(wish, frame.dt)
        self.chunks.follow(self.player.x, self.player.y)
        if drops:
            self.chunks.toggle_lantern(self.player.cell)
        if self.player.cell != self._saved_cell:
            self._saved_cell = self.player.cell
            self._saves.put(files.PLAYER, frozenset({self._saved_cell}))
        if pygame.K_ESCAPE in self._window.pressed:
            await self.scene.start(Pause(self.scene, lambda: Title(World)))

    async def render(self, frame: ka.Frame) -> None:
        screen, land, now = self._window.screen, self.chunks.land, self.scene.clock.time
        self.holes += draw_world(screen, land, self.creatures, self.player, self._balloon, self._lantern, now)
        self.overlay.draw()
        if self._saves.problem:
            screen.fill(NIGHT, (0, HEIGHT - 28, screen.width, 28))
            centred(screen, text(self._saves.problem, 20), HEIGHT - 14)

    def _controls(self) -> tuple[pygame.Vector2, bool]:
        down = pygame.key.get_pressed()
        wish = pygame.Vector2(
            (down[pygame.K_RIGHT] or down[pygame.K_d]) - (down[pygame.K_LEFT] or down[pygame.K_a]),
            (down[pygame.K_DOWN] or down[pygame.K_s]) - (down[pygame.K_UP] or down[pygame.K_w]),
        )
        if wish:
            wish.scale_to_length(FULL_SPEED if down[pygame.K_LSHIFT] or down[pygame.K_RSHIFT] else CRUISE)
        return wish, pygame.K_SPACE in self._window.pressed
