"""The display, which only the main thread may touch, and where things are on it."""

import contextlib
import os
import sys
import warnings

import pygame

import kerosene_async as ka

from .levels import HEIGHT, WIDTH
from .rules import TOWERS

TOP_BAR = pygame.Rect(0, 0, WIDTH, 44)
FIELD = pygame.Rect(0, TOP_BAR.bottom, WIDTH, HEIGHT)
SHOP = pygame.Rect(0, FIELD.bottom, WIDTH, 72)
CARDS = {kind: pygame.Rect(8 + 188 * slot, SHOP.top + 8, 180, 56) for slot, kind in enumerate(TOWERS)}
WAVE_BUTTON = pygame.Rect(760, SHOP.top + 8, 192, 56)


class Window(ka.Module):
    """With `vsync`, it asks for a flip that waits for the display, and does without if there is none."""

    name = "window"

    def __init__(self, *, vsync: bool) -> None:
        self._wants_vsync = vsync

    async def start(self, ctx: ka.Ctx) -> None:
        if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        pygame.display.init()
        self.headless = pygame.display.get_driver() in ("dummy", "offscreen")
        self.screen = _open_screen(vsync=self._wants_vsync and not self.headless)
        pygame.display.set_caption("Lantern Keep")  # last, since a failed request for vsync resets it

    async def present(self, frame: ka.Frame) -> None:
        pygame.display.flip()

    async def stop(self, ctx: ka.Ctx) -> None:
        pygame.display.quit()


def _open_screen(*, vsync: bool) -> pygame.Surface:
    size = WIDTH, SHOP.bottom
    if vsync:
        # pygame raises if it has no vsync, and warns if it has only a slow software renderer to give.
        with contextlib.suppress(pygame.error, Warning), warnings.catch_warnings(action="error"):
            return pygame.display.set_mode(size, vsync=1)
    return pygame.display.set_mode(size)
