"""The display, which only the main thread may touch, and where things are on it."""

import os
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass

import pygame

import kerosene_async as ka

from .levels import HEIGHT, WIDTH
from .rules import TOWERS

TOP_BAR = pygame.Rect(0, 0, WIDTH, 44)
FIELD = pygame.Rect(0, TOP_BAR.bottom, WIDTH, HEIGHT)
SHOP = pygame.Rect(0, FIELD.bottom, WIDTH, 72)
CARDS = {kind: pygame.Rect(8 + 188 * slot, SHOP.top + 8, 180, 56) for slot, kind in enumerate(TOWERS)}
WAVE_BUTTON = pygame.Rect(760, SHOP.top + 8, 192, 56)


@dataclass(frozen=True)
class Window:
    screen: pygame.Surface
    headless: bool


@ka.module
async def window(ctx: ka.Ctx) -> AsyncIterator[Window]:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    pygame.display.init()
    try:
        pygame.display.set_caption("Lantern Keep")
        screen = pygame.display.set_mode((WIDTH, SHOP.bottom))
        yield Window(screen, headless=pygame.display.get_driver() in ("dummy", "offscreen"))
    finally:
        pygame.display.quit()
