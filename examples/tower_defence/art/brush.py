"""Colours, text, and a canvas that draws large and shrinks, for smooth edges."""

import functools

import pygame
from pygame import Color, Vector2
from pygame.typing import ColorLike

from ..levels import Point

COLOURS = {
    name: Color(code)
    for name, code in {
        "ink": "#171a26",
        "panel": "#262b3d",
        "paper": "#f4efe1",
        "dim": "#98a0b8",
        "gold": "#ffd166",
        "danger": "#ff6b6b",
        "good": "#8be28b",
        "blast": "#ffb347",
        "bolt": "#ffc94d",
        "mortar": "#f2785c",
        "frost": "#86dcff",
        "wall": "#b9b6ad",
        "beetle": "#e4504f",
        "mite": "#f7e26b",
        "brute": "#8a6bd1",
        "queen": "#f062b0",
    }.items()
}
SHADOW = (10, 14, 24, 80)


def darker(colour: ColorLike, share: float = 0.3) -> Color:
    return Color(colour).lerp(COLOURS["ink"], share)


def lighter(colour: ColorLike, share: float = 0.3) -> Color:
    return Color(colour).lerp("white", share)


def faded(colour: ColorLike, opacity: float) -> Color:
    solid = Color(colour)
    return Color(solid.r, solid.g, solid.b, round(255 * opacity))


@functools.cache
def _font(size: int) -> pygame.Font:
    pygame.font.init()
    return pygame.Font(None, size)


@functools.lru_cache(maxsize=512)
def text(words: str, size: int = 22, colour: str = "paper") -> pygame.Surface:
    return _font(size).render(words, True, COLOURS[colour])


class Canvas:
    """Shapes are placed from `origin`, and turned about it by `angle` degrees."""

    def __init__(self, width: int, height: int, background: ColorLike = (0, 0, 0, 0), zoom: int = 3) -> None:
        self.origin = Vector2(width / 2, height / 2)
        self.angle = 0.0
        self._size, self._zoom = (width, height), zoom
        self._surface = pygame.Surface((width * zoom, height * zoom), pygame.SRCALPHA)
        self._surface.fill(background)

    def disc(self, colour: ColorLike, at: Point, radius: float, width: float = 0) -> None:
        pygame.draw.circle(
            self._surface, colour, self._place(at), radius * self._zoom, round(width * self._zoom)
        )

    def shape(self, colour: ColorLike, *corners: Point) -> None:
        pygame.draw.polygon(self._surface, colour, [self._place(corner) for corner in corners])

    def stroke(self, colour: ColorLike, start: Point, end: Point, width: float) -> None:
        """A line with round ends."""
        side = Vector2(width / 2, 0).rotate((Vector2(end) - start).as_polar()[1] + 90)
        self.shape(colour, *((p.x, p.y) for p in (start + side, end + side, end - side, start - side)))
        self.disc(colour, start, width / 2)
        self.disc(colour, end, width / 2)

    def slab(self, colour: ColorLike, at: Point, width: float, height: float, rounding: float = 0) -> None:
        """A rectangle around `at`, which always stays upright."""
        box = pygame.FRect(0, 0, width * self._zoom, height * self._zoom).move_to(center=self._place(at))
        pygame.draw.rect(self._surface, colour, box, border_radius=round(rounding * self._zoom))

    def finish(self) -> pygame.Surface:
        return pygame.transform.smoothscale(self._surface, self._size)

    def _place(self, point: Point) -> Vector2:
        return (self.origin + Vector2(point).rotate(self.angle)) * self._zoom
