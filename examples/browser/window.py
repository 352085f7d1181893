"""The screen on a desktop: a pygame-ce window."""

import pygame

import kerosene_async as ka

from .inputs import Inputs
from .sky import Pixels


class Screen(Inputs):
    async def start(self, ctx: ka.Ctx) -> None:
        self._engine = ctx.engine
        pygame.display.init()
        pygame.font.init()
        pygame.display.set_caption(self.title)
        self._surface = pygame.display.set_mode((self.width, self.height))
        self._font = pygame.font.Font(size=24)

    async def stop(self, ctx: ka.Ctx) -> None:
        pygame.quit()

    async def update(self, frame: ka.Frame) -> None:
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                self._engine.stop()
            elif event.type == pygame.KEYDOWN:
                self.press(pygame.key.name(event.key))
            elif event.type == pygame.KEYUP:
                self.held.discard(pygame.key.name(event.key))
            elif event.type == pygame.MOUSEBUTTONDOWN:
                self._clicks.append(complex(*event.pos))

    def picture(self, pixels: Pixels) -> pygame.Surface:
        small = pygame.image.frombytes(pixels.rgba, (pixels.columns, pixels.rows), "RGBA")
        return pygame.transform.smoothscale_by(small, pixels.scale).convert()

    def clear(self, colour: str) -> None:
        self._surface.fill(colour)

    def draw(self, picture: pygame.Surface, x: int) -> None:
        self._surface.blit(picture, (x, 0))

    def circle(self, at: complex, radius: float, colour: str) -> None:
        pygame.draw.aacircle(self._surface, colour, (at.real, at.imag), radius)

    def text(self, text: str, at: complex) -> None:
        self._surface.blit(self._font.render(text, True, "white"), (at.real, at.imag))

    async def present(self, frame: ka.Frame) -> None:
        pygame.display.flip()
