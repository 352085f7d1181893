"""Towers, creeps, shots and effects. Each faces right, and is drawn when it is first needed."""

import functools

import pygame

from ..actors import EFFECT_FRAMES
from ..messages import TURNS, Look
from ..rules import CREEPS, TOWERS
from .brush import COLOURS, SHADOW, Canvas, darker, faded, lighter

INK, STONE = COLOURS["ink"], COLOURS["wall"]


@functools.lru_cache(maxsize=4096)
def picture(look: Look) -> pygame.Surface:
    if look.name in ("blast", "chill", "scorch"):
        return _effect(look)
    canvas = Canvas(64, 64) if look.name in CREEPS or look.name in TOWERS else Canvas(28, 28)
    if look.name in CREEPS:
        _creep(canvas, look)
    elif look.name == "wall":
        _wall(canvas)
    elif look.name in TOWERS:
        _tower(canvas, look)
    else:
        _shot(canvas, look)
    return canvas.finish()


def _creep(canvas: Canvas, look: Look) -> None:
    r = CREEPS[look.name].radius
    shell = COLOURS[look.name].lerp(COLOURS["frost"], 0.85 * look.variant)
    canvas.disc(SHADOW, (2, 4), r)
    canvas.angle = look.turn * 360 / TURNS
    stride = (0, 0.3, 0, -0.3)[look.frame]
    for side in (-1, 1):
        for leg in (-1, 0, 1):
            swing = stride * side * (1 if leg else -1)
            canvas.stroke(INK, (leg * r * 0.3, 0), ((leg * 0.7 + swing) * r, side * r * 1.2), r / 6)
        canvas.stroke(INK, (r, side * r * 0.25), (r * 1.5, side * r * (0.45 + stride / 3)), r / 7)
    canvas.disc(INK, (r * 0.75, 0), r * 0.55)
    canvas.disc(darker(shell, 0.75), (-r * 0.1, 0), r)
    canvas.disc(shell, (-r * 0.1, 0), r - 1.4)
    canvas.stroke(darker(shell, 0.55), (-r, 0), (r * 0.7, 0), 1.2)
    for side in (-1, 1):
        canvas.disc("white", (r * 1.05, side * r * 0.25), r * 0.15)
        match look.name:
            case "beetle":
                canvas.disc(INK, (-r * 0.45, side * r * 0.4), r * 0.17)
                canvas.disc(INK, (r * 0.2, side * r * 0.45), r * 0.2)
            case "brute":
                for x in (-0.55, -0.1, 0.35):
                    canvas.stroke(lighter(shell, 0.45), (x * r, side * 3), (x * r - 1, side * r * 0.6), 3)
            case "queen":
                canvas.shape(COLOURS["gold"], (-8, 0), (-8, side * 7), (6, side * 10), (0, side * 4), (9, 0))


def _wall(canvas: Canvas) -> None:
    canvas.slab(SHADOW, (3, 4), 46, 46, 7)
    canvas.slab(darker(STONE, 0.55), (0, 0), 46, 46, 6)
    for x, y, width in (-8, -15, 26), (14, -15, 14), (-14, -2, 14), (8, -2, 26), (-8, 11, 26), (14, 11, 14):
        canvas.slab(darker(STONE, 0.1 if width > 20 else 0.2), (x, y), width, 11.5, 3)


def _tower(canvas: Canvas, look: Look) -> None:
    colour, rank = COLOURS[look.name], look.variant
    canvas.slab(SHADOW, (3, 4), 44, 44, 12)
    canvas.slab(darker(STONE, 0.6), (0, 1), 44, 44, 11)
    canvas.slab(STONE, (0, -2), 42, 38, 10)
    canvas.disc(darker(colour, 0.25), (0, -2), 17)
    canvas.disc(COLOURS["panel"], (0, -2), 14.5)
    for pip in range(rank):
        canvas.disc(COLOURS["gold"], ((pip - (rank - 1) / 2) * 8, 19.5), 2.4)
    canvas.origin.y -= 2
    canvas.angle = look.turn * 360 / TURNS
    kick = -4 * look.frame
    match look.name:
        case "bolt":
            for barrel in range(rank):
                y = (barrel - (rank - 1) / 2) * 5.5
                canvas.stroke(INK, (kick, y), (20 + kick, y), 6)
                canvas.stroke(COLOURS["paper"], (kick, y), (20 + kick, y), 3.2)
            canvas.shape(darker(colour), (12, 0), (-9, 12), (-5, 0), (-9, -12))
            canvas.shape(colour, (12, 0), (-5, 0), (-9, -12))
            canvas.disc(lighter(colour, 0.5), (0, 0), 4)
        case "mortar":
            canvas.disc(darker(colour), (-2, 0), 11)
            canvas.stroke(INK, (kick - 2, 0), (11 + kick, 0), 13 + 2 * rank)
            canvas.stroke(colour, (kick - 2, 0), (11 + kick, 0), 10 + 2 * rank)
            canvas.disc(lighter(colour, 0.5), (11 + kick, 0), 5 + rank)
            canvas.disc(INK, (11 + kick, 0), 3 + rank)
        case "frost":
            tip = 12 + 2 * rank + 3 * look.frame
            for _ in range(6):
                canvas.angle += 60
                canvas.shape(colour, (0, 0), (tip * 0.55, 4.5), (tip, 0))
                canvas.shape(lighter(colour, 0.7), (0, 0), (tip * 0.55, -4.5), (tip, 0))
            canvas.disc("white", (0, 0), 3.5)


def _shot(canvas: Canvas, look: Look) -> None:
    canvas.angle = look.turn * 360 / TURNS
    if look.name == "arrow":
        canvas.shape(COLOURS["bolt"], (-13, 0), (6, 3.2), (11, 0), (6, -3.2))
        canvas.stroke("white", (0, 0), (7, 0), 2.4)
    else:
        canvas.disc(COLOURS["mortar"], (0, 0), 7)
        canvas.disc(INK, (0, 0), 5.5)
        canvas.disc(COLOURS["dim"], (-2, -2), 1.8)


def _effect(look: Look) -> pygame.Surface:
    size, played = look.variant, (look.frame + 1) / EFFECT_FRAMES
    radius, left = size * (1 - (1 - played) ** 3), 1 - played
    colour = COLOURS.get({"chill": "frost"}.get(look.name, look.name), INK)
    canvas = Canvas(2 * size + 2, 2 * size + 2, faded(colour, 0), zoom=2)
    match look.name:
        case "blast":
            canvas.disc(faded(COLOURS["mortar"], 0.8 * left), (0, 0), radius)
            canvas.disc(faded(colour, 0.9 * left), (0, 0), radius * 0.85)
            canvas.disc(faded(lighter(colour, 0.8), left), (0, 0), radius * 0.7 * left)
        case "chill":
            canvas.disc(faded(colour, 0.35 * left), (0, 0), radius)
            canvas.disc(faded(lighter(colour, 0.6), 0.9 * left), (0, 0), radius, 3)
        case "scorch":
            canvas.disc(faded(colour, 0.15 * left), (0, 0), size)
            canvas.disc(faded(colour, 0.3 * left), (0, 0), size * 0.65)
    return canvas.finish()
