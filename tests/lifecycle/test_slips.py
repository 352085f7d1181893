"""A newcomer's slips get an error that shows the way out, and near misses that are correct do not."""

import functools
import typing

import pytest

import kerosene_async as ka
from kerosene_async import testing


async def hook(self, ctx):
    pass


@ka.module
async def barn(ctx):
    yield "hay"


@pytest.mark.parametrize(("modules", "games"), [("start", "setup"), ("stop", "shutdown")])
def test_a_hook_that_would_never_run_is_refused(modules, games):
    with pytest.raises(TypeError, match=f"would never run: call it {modules}"):
        ka.Engine([type("Mine", (ka.Module,), {games: hook})()])


async def test_a_game_may_extend_stop_and_a_module_may_have_a_shutdown_of_its_own():
    events = []

    class Server(ka.Module):
        async def shutdown(self, reason):
            events.append(reason)

    class Mine(ka.Game):
        async def stop(self, ctx):
            await super().stop(ctx)

        async def shutdown(self, ctx):
            await ctx.get(Server).shutdown("bye")

    async with ka.Engine([Server()], game=Mine()):
        pass
    assert events == ["bye"]


def test_modules_given_in_the_wrong_shape_are_explained():
    with pytest.raises(TypeError, match=r"Engine\(game="):
        ka.Engine(ka.Game())
    with pytest.raises(TypeError, match="def modules"):
        ka.Engine(game=type("Mine", (ka.Game,), {"modules": [barn]})())
    with pytest.raises(TypeError, match="without calling it"):
        barn()


def test_an_engine_refuses_a_setting_that_it_does_not_have():
    with pytest.raises(AttributeError, match="paused"):
        ka.Engine().paused = True


async def test_a_module_function_is_a_key_for_get_and_provide():
    async with ka.Engine([barn]) as engine:
        assert engine.get(barn) == "hay"
    async with testing.engine(barn, provide={barn: "straw"}) as engine:
        assert engine.get(barn) == "straw"


async def test_a_fake_that_stood_in_for_nothing_fails_the_test():
    with pytest.raises(AssertionError, match=r"'bran', which replaced no module .* these ran: barn"):
        async with testing.engine(barn, provide={"bran": "straw"}):
            pass


async def test_a_forgotten_key_and_a_posted_class_are_explained():
    @ka.module
    async def context(ctx):
        yield ctx

    async with context as ctx:
        with pytest.raises(TypeError, match="takes a key first"):
            await ctx.streaming.load(len, "path")
        with pytest.raises(TypeError, match="an instance, not a class"):
            ctx.mailbox.post(ValueError)


@ka.module
async def stage(ctx):
    yield ctx


class Level(ka.Scene):
    frames = 0

    async def start(self, ctx):
        self.ctx = ctx

    async def update(self, frame):
        self.frames += 1


async def test_a_scene_is_a_module_that_is_given_its_scope():
    async with testing.engine(stage) as engine:
        scope = await engine.get(stage).start(level := Level())
        await engine.step(2)
        assert (level.ctx, level.frames, isinstance(level, ka.Module)) == (scope, 2, True)
        with pytest.raises(TypeError, match="would never run: call it start"):
            scope.replace(type("Mine", (ka.Scene,), {"setup": hook})())


@pytest.mark.parametrize(
    "make",
    [
        lambda scene: ka.Engine([scene]),
        lambda scene: ka.Engine(game=type("Mine", (ka.Game,), {"modules": lambda self: [scene]})()),
        testing.engine,
        ka.run,
    ],
)
def test_a_scene_among_the_modules_is_told_how_to_start(make):
    with pytest.raises(TypeError, match=r"Level is a Scene.*await ctx.start\(Level\(\)\)"):
        make(Level())


@pytest.mark.parametrize("key", [Level, "Level"])
async def test_get_says_why_it_does_not_give_a_running_scene(key):
    async with testing.engine(stage) as engine:
        ctx = engine.get(stage)
        scope, sibling = await ctx.start(level := Level()), await ctx.start(ka.Scene())
        for asker in (engine, ctx, sibling):
            with pytest.raises(LookupError, match=r"it is a scene.*Keep the instance"):
                asker.get(key)
        assert scope.get(key) is level
        await scope.aclose()
        with pytest.raises(LookupError, match="found no module"):
            engine.get(key)


@pytest.mark.parametrize("kind", ["fixed_update", "update", "render"])
async def test_a_method_that_became_a_frame_hook_by_its_name_is_explained(kind):
    async def with_an_order(self, order):
        order.save()

    async def meant(self, frame):
        frame.save()

    for method in (with_an_order, meant):
        with pytest.raises(ka.ModuleError) as caught:
            async with testing.engine(type("Shop", (ka.Module,), {kind: method})()) as engine:
                await engine.step()
        hint = f"as a frame hook, with a Frame, because it is named {kind}: rename it"
        assert (hint in str(caught.value)) is (method is not meant)


@pytest.mark.parametrize("base", [ka.Module, ka.Scene])
async def test_a_scenes_modules_are_refused(base):
    class Lists(base):
        def modules(self):
            return [barn]

    class Ship(base):
        modules = ("cargo", "shield")

    async with testing.engine(stage) as engine:
        ctx = engine.get(stage)
        with pytest.raises(TypeError, match=r"Lists.modules is a Game's hook.*await ctx.start"):
            await ctx.start(Lists())
        await ctx.start(Ship())
        assert "Ship" in engine.stats().modules


async def test_awaiting_replace_is_explained():
    class Title(Level):
        async def update(self, frame):
            await self.ctx.replace(Level())

    async with testing.engine(stage) as engine:
        scene = await engine.get(stage).start(Title())
        await engine.step()
        assert "leave out the `await`" in str(scene.error)


class HasDt(typing.Protocol):
    dt: float


class Row(typing.TypedDict):
    price: int


Tick = ka.Frame
OrderId = typing.NewType("OrderId", int)


def passing_on(method):
    @functools.wraps(method)
    async def wrapper(*args, **kwargs):
        return await method(*args, **kwargs)

    return wrapper


def annotated(annotation):
    async def method(self, given):
        pass

    method.__annotations__ = {"given": annotation}
    return method


def shop(kind, method):
    return type("Shop", (ka.Module,), {kind: method})()


@pytest.mark.parametrize("decorate", [lambda method: method, passing_on])
@pytest.mark.parametrize(
    "annotation",
    [dict, "float", list[ka.Frame], "Row | None", OrderId, typing.Literal["a"], "OnlyForTypeCheckers"],
)
def test_a_frame_hook_that_is_annotated_as_something_else_is_refused(annotation, decorate):
    for kind in ("fixed_update", "update", "render", "present"):
        with pytest.raises(TypeError, match=rf"Shop.{kind} is a frame hook.*`given: .*rename it"):
            ka.Engine([shop(kind, decorate(annotated(annotation)))])


@pytest.mark.parametrize("decorate", [lambda method: method, passing_on])
@pytest.mark.parametrize(
    "annotation",
    [
        *(ka.Frame, "ka.Frame", "'ka.Frame'", "Tick", ka.Frame | None, "typing.Optional['Tick']"),
        *(typing.Any, "Any", object, HasDt, typing.Annotated[ka.Frame, 1], typing.TypeVar("T")),
        *("Frame", "not_imported.Frame | None"),
    ],
)
async def test_a_frame_hook_may_have_any_annotation_that_admits_a_frame(annotation, decorate):
    async with testing.engine(shop("update", decorate(annotated(annotation)))) as engine:
        await engine.step()
        assert engine.running


def test_a_frame_hook_that_cannot_take_one_argument_is_refused():
    async def none(self): ...
    async def two(self, key, value): ...
    async def keywords(self, **fields): ...

    for method in (none, two, keywords):
        with pytest.raises(TypeError, match=r"Shop.update is a frame hook.*cannot take one argument"):
            ka.Engine([shop("update", method)])


async def test_a_decorator_may_change_what_a_frame_hook_is_given():
    seen = []

    async def update(self, dt: float):
        seen.append(dt)

    async def render(self, screen: str, frame):
        seen.append(screen)

    class Mine(ka.Module):
        pass

    Mine.update = functools.wraps(update)(lambda self, frame: update(self, frame.dt))
    Mine.render = functools.wraps(render)(lambda self, *args: render(self, "screen", *args))
    async with testing.engine(Mine()) as engine:
        await engine.step(dt=0.125)
    assert seen == [0.125, "screen"]


@pytest.mark.parametrize("present", [True, lambda self, slide: 1 / 0, property(lambda self: 1 / 0)])
async def test_a_present_that_is_not_async_is_no_hook(present):
    async with testing.engine(shop("present", present)) as engine:
        await engine.step()
    with pytest.raises(TypeError, match="async def present"):
        ka.Engine([shop("present", present)], vsync=True)
