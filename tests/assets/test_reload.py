import asyncio

import pytest

from tests.assets.support import opened
from tests.support import turns


class Art:
    """A sprite is made of a texture."""

    def __init__(self, assets):
        self.assets, self.files, self.unloaded = assets, {"texture": "red", "sprite": "fox"}, []
        self.gate = asyncio.Event()
        self.gate.set()

    def request(self, key):
        load = self.sprite if key == "sprite" else self.files.__getitem__
        return self.assets.request(key, load, key, size=10, unload=self.unloaded.append)

    async def sprite(self, key):
        colour = await self.request("texture")
        await self.gate.wait()
        return f"{colour} {self.files[key]}"


async def test_handles_switch_together_and_the_old_values_are_then_unloaded():
    async with opened() as (engine, ctx, assets):
        art = Art(assets)
        await (sprite := art.request("sprite"))
        texture = art.request("texture")
        for old, new in ("red", "blue"), ("blue", "grey"):
            art.files["texture"], art.unloaded[:] = new, []
            art.gate.clear()
            reloading = ctx.spawn(assets.reload("texture"))
            await engine.settle()
            assert (texture.value, sprite.value, art.unloaded) == (old, f"{old} fox", [])
            art.gate.set()
            assert await reloading is True
            assert (texture.value, sprite.value) == (new, f"{new} fox")
            assert art.unloaded == [f"{old} fox", old] and assets.stats().bytes == 20
        assert await assets.reload("unknown") is False
    assert art.unloaded[2:] == ["grey fox", "grey"]


@pytest.mark.parametrize("ending", ["fails", "is cancelled"])
async def test_the_old_values_stay_unless_all_the_new_ones_load(ending):
    async with opened() as (engine, ctx, assets):
        art = Art(assets)
        await (sprite := art.request("sprite"))
        art.files["texture"] = "blue"
        if ending == "fails":
            del art.files["sprite"]
            with pytest.raises(KeyError):
                await assets.reload("texture")
        else:
            art.gate.clear()
            reloading = ctx.spawn(assets.reload("texture"))
            await engine.settle()
            reloading.cancel()
            await turns()
        await engine.settle()
        assert (sprite.value, art.request("texture").value) == ("red fox", "red")
        assert art.unloaded == ["blue"] and assets.stats().bytes == 20
