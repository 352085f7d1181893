import asyncio
from collections import namedtuple
from types import SimpleNamespace

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.frames.support import hooks

Point = namedtuple("Point", "x y")


@pytest.fixture
async def world():
    async with testing.engine(module := hooks()) as engine:
        yield engine, module.ctx


async def test_next_frame_gives_the_dt_of_the_callers_clock(world):
    async def script(**options):
        return await ka.next_frame(**options)

    engine, ctx = world
    (slow := ctx.scope("slow")).clock.scale = 0.5
    jobs = ctx.spawn(script()), slow.spawn(script()), slow.spawn(script(unscaled=True))
    task = asyncio.create_task(script())
    await engine.step(dt=0.125)
    assert [each.result() for each in (*jobs, task)] == [0.125, 0.0625, 0.125, 0.125]


@pytest.mark.parametrize(
    ("start", "half", "end"),
    [
        (0, 5, 10),
        (0.1, pytest.approx(0.2), 0.3),
        (0j, 1 + 2j, 2 + 4j),
        ((0, 10), (5, 5), (10, 0)),
        ([0, 10], [5, 5], [10, 0]),
        (Point(0, 0), Point(1, 2), Point(2, 4)),
        (((0, 0), 0), ((1, 2), 3), ((2, 4), 6)),
    ],
)
async def test_it_passes_the_middle_and_ends_exactly(world, start, half, end):
    engine, ctx = world
    job = ctx.spawn(ka.tween(thing := SimpleNamespace(value=start), 0.5, value=end))
    await engine.step(2, dt=0.125)
    assert thing.value == half
    assert not isinstance(start, tuple | list) or type(thing.value) is type(start)
    await engine.step(2, dt=0.125)
    assert job.done() and thing.value is end


async def test_a_vector_stays_a_vector(world):
    engine, ctx = world
    vector = pytest.importorskip("pygame").Vector2
    ctx.spawn(ka.tween(thing := SimpleNamespace(at=vector(0, 0)), 0.25, at=(4, 8)))
    for expected in (2, 4), (4, 8):
        await engine.step(dt=0.125)
        assert type(thing.at) is vector and thing.at == expected


async def test_colours_move_by_their_channels(world):
    engine, ctx = world
    colour, numpy = pytest.importorskip("pygame").Color, pytest.importorskip("numpy")
    thing = SimpleNamespace(colour=colour(200, 0, 0), pixel=numpy.uint8([200]))
    ctx.spawn(ka.tween(thing, 0.25, colour=(0, 100, 0), pixel=numpy.uint8([0])))
    await engine.step(dt=0.125)
    assert thing.colour == colour(100, 50, 0) and thing.pixel[0] == 100
    await engine.step(dt=0.125)
    assert type(thing.colour) is colour


async def test_it_follows_the_easing_and_the_scopes_clock_unless_unscaled(world):
    engine, ctx = world
    thing, scope = SimpleNamespace(eased=0, real=0), ctx.scope("entity")
    scope.spawn(ka.tween(thing, 0.5, eased=16, ease=lambda part: part**2))
    scope.spawn(ka.tween(thing, 1, real=8, unscaled=True))
    await engine.step(dt=0.125)
    scope.clock.paused = True
    await engine.step(dt=0.125)
    assert vars(thing) == {"eased": 1, "real": 2}
    scope.clock.paused, scope.clock.scale = False, 2
    await engine.step(dt=0.125)
    assert vars(thing) == {"eased": 9, "real": 3}
    await scope.aclose()
    await engine.step(dt=0.125)
    assert vars(thing) == {"eased": 9, "real": 3}


async def test_with_no_time_it_does_not_suspend(world):
    await ka.tween(thing := SimpleNamespace(x=0), 0, x=3)
    assert thing.x == 3


@pytest.mark.parametrize(
    ("seconds", "options", "error", "text"),
    [
        (1, {}, TypeError, "needs an attribute"),
        (-1, {"x": 1}, ValueError, "seconds"),
        (1, {"x": 1, "ease": "linear"}, TypeError, "ease"),
        (1, {"x": 1, "missing": 1}, AttributeError, "missing"),
        (1, {"x": 1, "name": "b"}, TypeError, "cannot move name"),
        (1, {"x": 1, "at": (1, 2, 3)}, TypeError, "same length"),
    ],
)
async def test_a_mistake_is_named_before_anything_moves(world, seconds, options, error, text):
    with pytest.raises(error, match=text):
        await ka.tween(thing := SimpleNamespace(x=0, name="a", at=(0, 0)), seconds, **options)
    assert thing.x == 0
