"""What a cache counts for an asset that is given no `size=`."""

import array
import collections
import dataclasses
import datetime
import enum
import io
import math
import pathlib
import types

import pytest

import kerosene_async as ka
from tests.assets.support import opened, world
from tests.support import FakeTimer

numpy, pygame, Image = map(pytest.importorskip, ("numpy", "pygame", "PIL.Image"))

MIB = 2**20
GLOBAL_WORLD = {"ground": bytes(8 * MIB)}

pytestmark = pytest.mark.one_loop


@dataclasses.dataclass
class Plain:
    part: object
    other: object = None


@dataclasses.dataclass(slots=True)
class Slotted:
    part: object


class Biome(enum.Enum):
    MARSH = bytes(4 * MIB)


def surface():
    return pygame.Surface((512, 512), 0, 32)


def circle():
    first = Plain(bytes(MIB))
    first.other = Plain(first)
    return first


def odds_and_ends():
    odds = (
        pygame.Rect(0, 0, 1, 1),
        pygame.Vector2(),
        pygame.Color("red"),
        datetime.date.max,
        pathlib.Path("a"),
    )
    return [bytes(MIB), *odds, Biome.MARSH, Plain, surface, numpy, None, 1.5]


async def mebibytes(assets, load, *args):
    before = assets.stats().bytes
    await assets.request(object(), load, *args)
    return round((assets.stats().bytes - before) / MIB, 1)


ONE_MEBIBYTE = {
    "bytes": lambda: bytes(MIB),
    "string": lambda: "x" * MIB,
    "array": lambda: array.array("d", bytes(MIB)),
    "memoryview": lambda: memoryview(bytes(MIB))[:10],
    "numpy": lambda: numpy.zeros(MIB // 8, "datetime64[s]"),
    "numpy view": lambda: numpy.zeros((1024, 1024), "u1")[:2, ::2],
    "numpy views of one buffer": lambda: numpy.split(numpy.frombuffer(bytes(MIB), "u1"), 4),
    "numpy objects": lambda: numpy.array([bytes(MIB), None], object),
    "surface": surface,
    "subsurfaces": lambda: [sheet.subsurface(0, 0, 400, 400) for sheet in [surface()] * 5],
    "image": lambda: Image.new("RGB", (512, 512)),
    "grey image": lambda: Image.new("L", (1024, 1024)),
    "containers": lambda: {"a": [({bytes(MIB // 2)}, collections.deque([bytearray(MIB // 2)]))]},
    "objects": lambda: Plain(Slotted(types.SimpleNamespace(picture=surface()))),
    "named tuple": lambda: collections.namedtuple("Pair", "left right")(bytes(MIB // 2), "x" * (MIB // 2)),
    "shared": lambda: [surface()] * 1000,
    "numbers": lambda: tuple([n + 0.5 for n in range(MIB // 32)]),
    "circle": circle,
    "closure": lambda: (lambda table: lambda at: table[at])(bytes(MIB)),
    "bound method": lambda: Plain(bytes(MIB)).__eq__,
    "text file": lambda: io.StringIO("x" * MIB),
    "odds and ends": odds_and_ends,
}


@pytest.mark.parametrize("kind", ONE_MEBIBYTE)
async def test_an_asset_counts_as_all_that_it_holds_once(kind):
    async with opened(2**30) as (_, _, assets):
        assert await mebibytes(assets, ONE_MEBIBYTE[kind]) == 1


@pytest.mark.parametrize("depth", [8, 32])
async def test_a_pygame_surface_counts_as_its_pixels(depth):
    async with opened(2**30) as (_, _, assets):
        sky = await assets.request("sky", pygame.Surface, (1024, 512), 0, depth)
        assert (assets.stats().bytes, sky.get_locked()) == (1024 * 512 * depth // 8, False)


async def test_a_pygame_sound_counts_as_its_samples(monkeypatch):
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    pygame.mixer.init()
    try:
        async with opened(2**30) as (_, _, assets):
            assert await mebibytes(assets, lambda: [pygame.mixer.Sound(buffer=bytes(MIB))]) == 1
    finally:
        pygame.mixer.quit()


async def test_a_dependency_and_its_parts_are_not_counted_again():
    async def load():
        atlas = await (handle := assets.request("atlas", lambda: Plain(surface())))
        return [handle, atlas, atlas.part.subsurface(0, 0, 512, 512), bytes(MIB)]

    async with opened(2**30) as (_, _, assets):
        assert await mebibytes(assets, load) == 2


async def test_a_reference_back_to_the_world_is_not_followed():
    class Streamer:
        def __init__(self):
            self.land = {"ground": bytes(8 * MIB)}

        def load(self):
            return Plain(bytes(MIB), [self, self.land, GLOBAL_WORLD])

    async with opened(2**30) as (engine, ctx, assets):
        streamer, game = Streamer(), ka.Game()
        game.ground = bytes(8 * MIB)
        of_the_engine = [engine, ctx, assets, game]
        assert await mebibytes(assets, streamer.load) == 1
        assert await mebibytes(assets, Plain, bytes(MIB), streamer) == 1
        assert await mebibytes(assets, lambda: Plain(bytes(MIB), [streamer.land, of_the_engine])) == 1


async def test_a_view_of_an_argument_counts_as_its_own_bytes():
    async with opened(2 * MIB) as (_, _, assets):
        assert await mebibytes(assets, lambda heights: heights[:MIB], numpy.zeros(8 * MIB, "u1")) == 1


async def test_what_cannot_be_measured_is_refused_and_unloaded_unless_no_budget_needs_it():
    pygame.font.init()
    unloaded = []

    def load():
        return [*range(1000), Plain(pygame.font.Font(None, 12))]

    async with opened(2**30) as (_, ctx, assets):
        with pytest.raises(TypeError, match=r"'label'.*pygame\.font\.Font.*size="):
            await assets.request("label", load, unload=unloaded.append)
        assert len(unloaded) == 1
        assert await assets.request("label", load, size=100)
        assert await ctx.assets(math.inf).request("label", load)


async def test_frames_run_while_a_large_value_is_measured_and_a_stop_unloads_it():
    timer, measured, unloaded = FakeTimer(), [], []

    class Slow:
        def __sizeof__(self):
            timer.advance(0.0001)
            measured.append(self)
            return 1

    async with ka.Engine([world], fps=None, timer=timer, workers=0, grace=0) as engine:
        assets = engine.get(world).assets(2**30)
        handle = assets.request("crowd", lambda: [Slow() for _ in range(50_000)], unload=unloaded.append)
        while not measured:
            await engine.step()
        await engine.step(2)
        assert not handle.ready
    assert len(measured) < 50_000
    assert len(unloaded) == 1
