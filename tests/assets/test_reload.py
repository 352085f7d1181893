import asyncio

import pytest

from tests.assets.support import call, opened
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


@pytest.mark.parametrize("key", ["texture", "sprite"])
async def test_a_handle_whose_load_failed_gets_its_value_once_the_file_is_mended(key):
    async with opened() as (engine, ctx, assets):
        art, scope = Art(assets), ctx.scope("level")
        del art.files["texture"]
        [handle] = await scope.spawn(call(art.request, key))
        await engine.settle()
        assert handle.failed
        with pytest.raises(KeyError):
            await assets.reload("texture")
        assert handle.failed
        for colour in "blue", "grey":
            art.files["texture"] = colour
            assert await assets.reload("texture") is True
            assert (handle.failed, handle.value.split()[0], assets.stats().cached) == (False, colour, 0)
        await scope.aclose()
        assert (handle.ready, assets.stats().cached) == (False, 1)


@pytest.mark.parametrize("ending", ["release", "close"])
@pytest.mark.parametrize("is_during_the_reload", [False, True])
async def test_a_failed_handle_that_has_been_let_go_is_not_revived(ending, is_during_the_reload):
    async with opened() as (engine, ctx, assets):
        art, scope = Art(assets), ctx.scope("level")
        del art.files["sprite"]
        [handle] = await scope.spawn(call(art.request, "sprite"))
        await engine.settle()
        assert handle.failed
        art.files["sprite"] = "fox"
        art.gate.clear()
        if is_during_the_reload:
            reloading = ctx.spawn(assets.reload("sprite"))
            await engine.settle()
        handle.release() if ending == "release" else await scope.aclose()
        art.gate.set()
        assert await (reloading if is_during_the_reload else assets.reload("sprite")) is is_during_the_reload
        assert (handle.ready, assets.stats().cached) == (False, 1)


async def test_a_load_that_needs_two_mended_files_succeeds_at_the_reload_of_the_second():
    async def both():
        return [await art.request(key) for key in "ab"]

    async with opened() as (engine, _, assets):
        art, handle = Art(assets), assets.request("both", both)
        await engine.settle()
        assert handle.failed
        art.files["a"] = 1
        with pytest.raises(KeyError, match="b"):
            await assets.reload("a")
        art.files["b"] = 2
        assert await assets.reload("b") is True
        assert handle.value == [1, 2]
