"""A material is a texture, tinted, over a shadow. Many entities share one, and materials share textures."""

from typing import NamedTuple

import pygame

import kerosene_async as ka

from . import art


class Look(NamedTuple):
    texture: str
    tint: str = "white"


class Material(NamedTuple):
    right: pygame.Surface
    left: pygame.Surface
    shadow: pygame.Surface


BALLOON, LANTERN = Look("balloon"), Look("lantern")


def request_material(assets: ka.Assets, look: Look) -> ka.AssetHandle[Material]:
    return assets.request(look, _load_material, assets, look)


async def _load_material(assets: ka.Assets, look: Look) -> Material:
    body, shadow = (
        assets.request(name, art.paint_texture, name, finish=pygame.Surface.convert_alpha)
        for name in (look.texture, "shadow")
    )
    return mix(await body, look.tint, await shadow)


def mix(body: pygame.Surface, tint: str, shadow: pygame.Surface) -> Material:
    tinted = body.copy()
    tinted.fill(tint, special_flags=pygame.BLEND_RGB_MULT)
    return Material(tinted, pygame.transform.flip(tinted, True, False), shadow)
