"""Paints the festival's pictures. It knows neither the engine nor the host."""

import functools
import math
import random
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFilter, ImageOps

SIZE = WIDTH, HEIGHT = 640, 400
PANEL_WIDTH = 160
LANTERN_SIZES = range(12, 73, 4)
_ZOOM = 3  # shapes are drawn this much too large, and shrunk, to smooth their edges


@dataclass(frozen=True)
class Ridge:
    """An endless line of hills, which slides past at `speed` pixels a second."""

    height: int
    speed: float
    colour: str
    tree_height: int

    def skyline(self, x: float) -> float:
        """How far the ground at `x` is below the top of a panel."""
        waves = sum(math.sin(x / length + self.height) * length for length in (97, 41, 17))
        return self.height * (0.45 + waves / 750)


RIDGES = Ridge(190, 6, "#6b4a7d", 0), Ridge(135, 14, "#3b2f5e", 13), Ridge(90, 30, "#161733", 30)


def sky() -> Image.Image:
    gradient = Image.linear_gradient("L").resize(SIZE)
    image = ImageOps.colorize(gradient, "#0b1030", "#ffab70", "#4a3575", whitepoint=190, midpoint=105)
    pen, dice = ImageDraw.Draw(image, "RGBA"), random.Random(0)
    for _ in range(150):
        y = dice.randrange(190)
        pen.point((dice.randrange(WIDTH), y), (255, 255, 255, dice.randrange(230 - y)))
    moon = Image.new("L", (48 * _ZOOM, 48 * _ZOOM))
    ImageDraw.Draw(moon).circle((24 * _ZOOM, 24 * _ZOOM), 20 * _ZOOM, 255)
    ImageDraw.Draw(moon).circle((15 * _ZOOM, 19 * _ZOOM), 19 * _ZOOM, 0)
    image.paste("#fff3d6", (520, 36), moon.reduce(_ZOOM))
    return image


def panel(ridge: Ridge, number: int) -> Image.Image:
    """The mask of one stretch of a ridge. Trees that stand on a seam are drawn on both of its sides."""
    left, bottom = number * PANEL_WIDTH, ridge.height * _ZOOM
    mask = Image.new("L", (PANEL_WIDTH * _ZOOM, bottom))
    pen = ImageDraw.Draw(mask)
    for x in range(-20, PANEL_WIDTH + 20):
        across, ground = x * _ZOOM, ridge.skyline(left + x) * _ZOOM
        pen.rectangle((across, ground, across + _ZOOM, bottom), 255)
        dice = random.Random(left + x)
        if dice.random() < 0.07:
            tall = ridge.tree_height * dice.uniform(0.5, 1) * _ZOOM
            foot = ground + tall / 5
            pen.polygon([(across, foot - tall), (across - tall / 4, foot), (across + tall / 4, foot)], 255)
    return mask.reduce(_ZOOM)


@functools.cache
def lantern(size: int) -> Image.Image:
    """A paper lantern and its glow, `size` pixels square."""
    glow = Image.new("L", (144, 144))
    ImageDraw.Draw(glow).circle((72, 74), 36, 150)
    image = Image.new("RGBA", glow.size, "#ff9440")
    image.putalpha(glow.filter(ImageFilter.GaussianBlur(16)))
    pen = ImageDraw.Draw(image)
    pen.rounded_rectangle((54, 46, 90, 72), 12, "#ffa94d")
    pen.polygon([(54, 62), (90, 62), (84, 96), (60, 96)], "#ffc266")
    pen.ellipse((62, 76, 82, 99), "#fff3c4")
    return image.resize((size, size), Image.Resampling.LANCZOS)
