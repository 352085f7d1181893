"""A scene is a module that starts while the engine runs, in a scope of its own."""

import asyncio
import contextlib
import contextvars
import gc
import weakref

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.lifecycle.support import Boom, Noted, boom, doing, every_kind, forever, stubborn
from tests.support import errors, turns


class Scene(Noted):
    """Also notes its frame hooks. `Scene(events, "a", update=fn)` awaits `fn(ctx)` in each `update`."""

    async def update(self, frame):
        await self.note("update", self.ctx)

    async def render(self, frame):
        await self.note("render", self.ctx)


@pytest.fixture
def events():
    return []


@pytest.fixture
async def ctx():
    """That of a module named "game", on virtual time."""
    game = Noted([], "game")
    async with testing.engine(game):
        yield game.ctx


def taken(events):
    """Those since the last call, as one string."""
    text = " ".join(events)
    events.clear()
    return text


@every_kind
async def test_any_module_starts_as_a_scene_and_stops_when_that_closes(ctx, events, kind):
    scene = await ctx.start(kind(events, "a"))
    assert (events[-1], scene.name, scene.closed, isinstance(scene, ka.Scope)) == (
        "a.start",
        "a",
        False,
        True,
    )
    await scene.aclose()
    assert (events[-1], scene.closed, scene.error) == ("a.stop", True, None)


async def test_scenes_have_frame_hooks_after_the_engines_modules_even_if_one_of_those_started_them(events):
    async def start(ctx):
        await ctx.start(Scene(events, "title"))

    async with testing.engine(first := Scene(events, "a", start=start), Scene(events, "b")) as engine:
        menu = await first.ctx.start(Scene(events, "menu"))
        events.clear()
        await engine.step()
        assert taken(events).startswith("a.update b.update title.update menu.update a.render")
        menu.close()
        await engine.step()
        assert [event for event in events if "menu" in event] == ["menu.stop"]


async def test_a_scene_gets_the_engines_modules_and_the_scenes_around_it(events):
    @ka.module
    async def score(ctx):
        yield 7

    first, later, outer = Noted(events, "first"), Noted(events, "later"), Noted(events, "outer")
    async with testing.engine(first, later):
        inner = await (await first.ctx.start(outer)).scope("room").start(score)
        assert (inner.get("later"), inner.get("outer"), inner.get(score)) == (later, outer, 7)
        with pytest.raises(LookupError, match="module 'later' cannot get 'outer'"):
            later.ctx.get("outer")


async def test_scenes_stop_newest_first_while_all_that_their_parent_has_still_works(events):
    async def save(ctx):
        events.append(await pool.run(str, "saved"))
        assert not job.done()

    async with testing.engine(game := Noted(events, "game")):
        pool, job = game.ctx.pool("saves", 1), game.ctx.spawn(forever())
        first = await game.ctx.start(Noted(events, "a", stop=save))
        await game.ctx.scope("room").start(Noted(events, "b"))
        await first.start(Noted(events, "a-menu"))
        events.clear()
    assert taken(events) == "b.stop a-menu.stop a.stop saved game.stop"


async def test_a_scenes_jobs_end_before_its_stop_which_can_use_new_ones(ctx, events):
    async def job():
        try:
            await forever()
        finally:
            await asyncio.sleep(0)
            events.append("cleaned")

    async def stop(scope):
        assert scope.closed
        events.append(await scope.spawn(asyncio.sleep(0, "spawned")))

    scene = await ctx.start(Noted(events, "a", stop=stop))
    scene.spawn(job())
    await turns()
    await scene.aclose()
    assert events[2:] == ["cleaned", "a.stop", "spawned"]


async def test_a_scenes_assets_are_held_through_its_stop_and_stay_cached_for_the_next(ctx):
    assets, loads, handles = ctx.assets(1000), [], []

    async def load(scope):
        handles.append(assets.request("grass", loads.append, "grass", size=10))
        await handles[-1]

    def level():
        return Noted([], "level", start=load, stop=doing(lambda _: handles[-1].value))

    scene = (await ctx.start(level())).replace(level())
    await ctx.engine.settle()
    assert ([handle.ready for handle in handles], loads) == ([False, True], ["grass"])
    await scene.aclose()
    assert (assets.stats().held, assets.stats().cached, scene.error) == (0, 1, None)


async def test_statistics_list_each_open_scene_with_its_own_jobs(ctx):
    scenes = [await ctx.start(Noted([], "room")) for _ in range(2)]
    scenes[1].spawn(forever())
    stats = ctx.engine.stats().modules
    assert [(key, each.state, each.jobs) for key, each in stats.items()][1:] == [
        ("game", "running", 0),
        ("room", "running", 0),
        ("room-2", "running", 1),
    ]
    assert "room" in await ctx.engine.console.execute("jobs")
    for scene in scenes:
        await scene.aclose()
    assert list(ctx.engine.stats().modules) == ["streaming", "game"]


@pytest.mark.parametrize("hook", ["preload", "start"])
async def test_a_scene_that_fails_to_start_raises_and_leaves_nothing_behind(ctx, events, hook):
    jobs = []

    async def fail(scope):
        jobs.append(scope.spawn(forever()))
        raise Boom

    with pytest.raises(ka.ModuleError, match=rf"{hook}\(\) of scene 'a' failed") as caught:
        await ctx.start(Scene(events, "a", **{hook: fail}))
    await ctx.engine.step()
    assert (events[-1], jobs[0].cancelled(), ctx.engine.running) == (f"a.{hook}", True, True)
    assert (caught.value.module, type(caught.value.__cause__)) == ("a", Boom)


async def test_a_hook_that_fails_closes_only_its_scene(ctx, events, caplog):
    scene = await ctx.start(Scene(events, "a", update=boom))
    await ctx.start(Scene(events, "b"))
    events.clear()
    await ctx.engine.step()
    await scene.wait_closed()
    assert sorted(events) == ["a.stop", "a.update", "b.render", "b.update"]
    assert (type(scene.error.__cause__), len(errors(caplog)), ctx.engine.running) == (Boom, 1, True)


@pytest.mark.parametrize("how", ["cancel", "close", "engine"])
async def test_a_scene_that_is_given_up_in_mid_load_is_cancelled_and_not_stopped(ctx, events, how, caplog):
    module = Noted(events, "a", start=forever)
    starting = asyncio.create_task(ctx.start(module))
    await turns()
    {"cancel": starting.cancel, "close": module.ctx.close, "engine": ctx.engine.stop}[how]()
    with pytest.raises(asyncio.CancelledError if how == "cancel" else ka.ClosedError):
        await starting
    await module.ctx.wait_closed()
    assert (taken(events), errors(caplog)) == ("a.preload a.start", [])


async def test_a_scene_can_wait_for_frames_as_it_starts_unless_a_frame_waits_for_it(caplog):
    async def load(scope):
        await ka.wait_frames(2)

    async with ka.Engine([game := Noted([], "game")], fps=500):
        await game.ctx.start(Noted([], "a", start=load))
        hooked = await game.ctx.start(
            Scene([], "b", update=lambda _: game.ctx.start(Noted([], "c", start=load)))
        )
        await hooked.wait_closed()
    assert "waits for a later frame, but a frame awaits it" in errors(caplog)[0].getMessage()


async def test_a_scene_that_starts_in_a_frame_has_its_first_hooks_in_the_next(ctx, events):
    async def open_menu(scope):
        if "menu.start" not in events:
            await scope.start(Scene(events, "menu"))

    await ctx.start(Scene(events, "a", update=open_menu))
    await ctx.engine.step(2)
    assert taken(events).endswith("menu.start a.render a.update menu.update a.render menu.render")


async def test_stop_waits_for_the_hook_that_closed_the_scene(ctx, events):
    async def leave(scope):
        await ctx.scope("unrelated").aclose()
        scope.close()
        await turns()
        events.append("left")

    await ctx.start(Scene(events, "a", update=leave))
    await ctx.engine.step(2)
    assert events[2:] == ["a.update", "left", "a.stop"]


async def by_replace(scope, parent, module):
    scope.replace(module)


async def by_closing_first(scope, parent, module):
    scope.close()
    await parent.start(module)


async def by_starting_first(scope, parent, module):
    await parent.start(module)
    await scope.aclose()


async def through_a_job(scope, parent, module):
    await parent.spawn(by_waiting_for_the_close(scope, parent, module))


async def by_waiting_for_the_close(scope, parent, module):
    await scope.aclose()
    await parent.start(module)


@pytest.mark.parametrize(
    ("where", "change"),
    [
        *(
            (where, how)
            for where in ("update", "job")
            for how in (by_replace, by_closing_first, by_starting_first)
        ),
        ("update", by_waiting_for_the_close),
        ("update", through_a_job),
        ("start", by_replace),
    ],
)
async def test_a_scenes_own_code_can_change_to_the_next(ctx, events, where, change, caplog):
    def go(scope):
        return change(scope, ctx, Scene(events, "b"))

    action = {"start": doing(lambda scope: scope.spawn(go(scope)))} if where == "job" else {where: go}
    await ctx.start(Scene(events, "a", **action))
    await ctx.engine.step(2)
    assert (events.count("a.stop"), events.count("b.start"), errors(caplog)) == (1, 1, [])
    events.clear()
    await ctx.engine.step()
    assert taken(events) == "b.update b.render"


async def test_replace_leaves_no_frame_undrawn_and_stops_the_old_before_it_starts_the_new(ctx, events):
    await ctx.start(Scene(events, "a", update=doing(lambda scope: scope.replace(Scene(events, "b")))))
    events.clear()
    await ctx.engine.step(2)
    assert taken(events) == "a.update a.render a.stop b.preload b.start b.update b.render"


async def test_a_replacement_keeps_the_place_of_the_old_scene_whose_logic_ends_at_once(ctx, events):
    class Dying(Scene):
        async def fixed_update(self, frame):
            self.ctx.replace(Scene(events, "next"))

    await ctx.start(Dying(events, "world"))
    await ctx.start(Scene(events, "hud"))
    events.clear()
    await ctx.engine.step(2, dt=3 / 60)
    assert [event for event in events if "render" in event or event == "world.update"] == [
        f"{name}.render" for name in ("world", "hud", "next", "hud")
    ]


async def test_replace_also_ends_the_logic_of_the_scenes_within(ctx, events):
    class Trap(Scene):
        async def fixed_update(self, frame):
            room.replace(Noted([], "game over"))

    room = await ctx.start(Noted([], "room"))
    trap = await room.start(Trap(events, "trap"))
    events.clear()
    await ctx.engine.step(dt=3 / 60)
    assert (trap.error, events[0]) == (None, "trap.render")


async def test_a_hook_can_wait_for_the_close_of_the_scene_that_it_has_replaced(ctx, events):
    async def leave(scope):
        scope.replace(Noted(events, "b"))
        await scope.wait_closed()

    await ctx.start(Scene(events, "a", update=leave))
    events.clear()
    await ctx.engine.step(2)
    assert taken(events) == "a.update a.stop b.preload b.start"


async def test_a_scenes_commands_have_the_variables_of_its_parents_module(ctx):
    variable = contextvars.ContextVar("level", default="unset")
    dungeon = await ctx.start(Noted([], "dungeon", start=doing(lambda _: variable.set("crypt"))))
    room = await dungeon.start(Noted([], "room"))
    room.command("where", lambda: variable.get())
    assert await ctx.engine.console.execute("where") == "crypt"


async def test_a_scene_inherits_nothing_from_the_one_that_started_it_even_in_its_stop(ctx):
    variable, seen = contextvars.ContextVar("level", default=None), []

    async def load(scope):
        await ka.next_frame()
        seen.append(variable.get())

    async def stop(scope):
        variable.set("old")
        await ctx.start(Noted([], "b", start=load))

    (await ctx.start(Noted([], "a", stop=stop))).close()
    await turns()
    await ctx.engine.step(2)
    assert seen == [None]


async def test_a_paused_scene_does_not_hold_up_its_own_clean_ups(ctx):
    async def fade_out():
        try:
            await forever()
        finally:
            await ka.next_frame()

    scene = await ctx.start(Noted([], "a", stop_timeout=3600))
    job = scene.spawn(fade_out())
    await turns()
    scene.clock.paused = True
    scene.close()
    await turns()
    await ctx.engine.step()
    assert job.cancelled()


async def test_a_clean_up_stays_in_the_engines_time_if_it_is_the_first_to_use_its_clock(ctx):
    async def fade_out():
        try:
            await forever()
        finally:
            assert scope.clock.time == 0
            await ka.next_frame()

    scene = await ctx.start(Noted([], "a", stop_timeout=3600))
    scope = scene.scope("effects")
    job = scope.spawn(fade_out())
    await turns()
    scene.clock.paused = True
    scene.close()
    await turns()
    await ctx.engine.step()
    assert job.cancelled()


async def test_a_scene_is_not_presented_before_it_is_drawn(events):
    class Presented(Scene):
        async def present(self, frame):
            await self.note("present", self.ctx)

    async def start_soon(ctx):
        if "game.present" not in events:
            ctx.spawn(ctx.start(Presented(events, "a")))

    async with testing.engine(Presented(events, "game", render=start_soon), vsync=True) as engine:
        await engine.step(2)
    assert [event for event in events if event[0] == "a"][2:5] == ["a.update", "a.render", "a.present"]


async def test_an_engines_grace_does_not_wait_for_a_scene_that_needs_frames_to_load(caplog):
    async with ka.Engine([game := Noted([], "game")], fps=None, grace=3600):
        job = game.ctx.spawn(game.ctx.start(Noted([], "a", start=lambda scope: ka.sleep(50))))
        await turns()
    assert (job.cancelled(), caplog.text) == (True, "")


async def test_a_hook_that_outlasts_its_scenes_close_is_named_and_cancelled(ctx, caplog):
    async def hang(scope):
        scope.close()
        await forever()

    await ctx.start(Scene([], "a", stop_timeout=0.01, update=hang))
    await ctx.engine.step()
    assert "a.update is cancelled" in errors(caplog)[0].getMessage()


async def test_a_second_change_of_one_scene_is_refused_and_the_first_stands(ctx, events):
    async def twice(scope):
        scope.replace(Noted(events, "b"))
        with pytest.raises(ka.ClosedError, match="to scene 'c': scene 'a' is changing to scene 'b'"):
            scope.replace(Noted(events, "c"))

    await ctx.start(Scene([], "a", update=twice))
    await ctx.engine.step()
    assert taken(events) == "b.preload b.start"


@pytest.mark.parametrize("has_begun", [False, True])
async def test_a_scene_that_is_still_to_load_can_be_replaced(ctx, events, has_begun):
    first = await ctx.start(Noted(events, "a", stop=lambda scope: turns(5)))
    events.clear()
    second = first.replace(Noted(events, "b", start=forever))
    await turns(20 * has_begun)
    third = second.replace(Noted(events, "c"))
    await ctx.engine.settle()
    assert taken(events) == f"a.stop {'b.preload b.start ' * has_begun}c.preload c.start"
    assert (first.closed, second.closed, third.closed) == (True, True, False)


async def test_the_next_scene_can_be_used_before_it_has_started(ctx, events):
    following = (await ctx.start(Noted([], "a"))).replace(Noted([], "b"))
    following.command("early", lambda: "answered")
    await following.start(Noted(events, "hud"))
    assert (await ctx.engine.console.execute("early"), events[-1]) == ("answered", "hud.start")


async def test_an_engine_that_stops_during_a_change_starts_no_further_scene(events):
    def leave(scope):
        scope.replace(Noted(events, "b"))
        scope.engine.stop()

    async with testing.engine(game := Noted([], "game")) as engine:
        await game.ctx.start(Scene(events, "a", update=doing(leave)))
        await engine.step()
    assert (events[-1], "b.preload" in events) == ("a.stop", False)


async def test_a_scene_can_restart_itself_and_old_scenes_are_freed(ctx):
    module = Scene([], "a", start=doing(lambda scope: scope.spawn(ka.sleep(100))))
    scene, references = await ctx.start(module), []
    for _ in range(5):
        references.append(weakref.ref(scene))
        scene = scene.replace(module)
        await ctx.engine.step()
    gc.collect()
    assert ([each() for each in references], module.ctx is scene) == ([None] * 5, True)


async def test_a_scene_with_a_grace_lets_its_scripts_finish(ctx, events):
    scene = await ctx.start(Scene(events, "a"))
    job = scene.spawn(ka.wait_frames(2))
    closing = asyncio.create_task(scene.aclose(grace=3600))
    await turns()
    await ctx.engine.step(3)
    await closing
    assert (job.cancelled(), taken(events)) == (False, "a.preload a.start a.stop")


@pytest.mark.parametrize(
    ("actions", "finding"),
    [
        ({"stop": stubborn}, "job 'a.stop' of scene 'a' was left behind"),
        ({"start": doing(lambda scope: scope.spawn(stubborn()))}, "of scene 'a' was left behind"),
        ({"stop": boom}, "scene 'a' failed unseen"),
    ],
)
async def test_the_test_engine_reports_a_scene_that_leaks(actions, finding):
    with pytest.raises((AssertionError, ka.ModuleError), match=finding):
        async with testing.engine(game := Noted([], "game")):
            await game.ctx.start(Noted([], "a", stop_timeout=0, **actions))
            await turns()


@pytest.mark.parametrize("is_read", [False, True])
async def test_a_scenes_stop_that_fails_in_mid_game_fails_the_run_unless_its_error_is_read(is_read):
    with contextlib.nullcontext() if is_read else pytest.raises(ka.ModuleError, match=r"stop.. of scene 'a'"):
        async with ka.Engine([game := Noted([], "game")], fps=None) as engine:
            scope = await game.ctx.start(Noted([], "a", stop=boom))
            await scope.aclose()
            assert engine.running
            assert not is_read or scope.error is not None


@pytest.mark.parametrize("heeded_by", [None, "a waiter", "a reader", "another scene"])
async def test_a_game_fails_if_its_last_scene_ends_by_an_error_that_nobody_heeds(heeded_by):
    class Siege(ka.Game):
        async def setup(self, ctx):
            self.level = await ctx.start(Scene([], "level", update=boom))
            if heeded_by == "a waiter":
                ctx.spawn(self.level.wait_closed())
            elif heeded_by == "another scene":
                await ctx.start(Scene([], "menu"))

        async def update(self, frame):
            self.problem = self.level.error if heeded_by == "a reader" else None

    with contextlib.nullcontext() if heeded_by else pytest.raises(ka.ModuleError, match="of scene 'level'"):
        async with ka.Engine(game=Siege(), fps=None) as engine:
            await engine.settle()
            await engine.step(5)
            assert engine.running == bool(heeded_by)


async def test_what_a_scenes_stop_has_spawned_gets_a_grace_in_mid_game_too():
    saves = []
    async with ka.Engine([game := Noted([], "game")]):
        save = doing(lambda scope: saves.append(scope.spawn(asyncio.sleep(0.01, "saved"))))
        await (await game.ctx.start(Noted([], "a", stop=save))).aclose()
        assert saves[0].result() == "saved"


def test_scenes_change_in_a_hosted_engine(events):
    async def start(ctx):
        await ctx.start(Scene(events, "a", update=doing(lambda scope: scope.replace(Scene(events, "b")))))

    with ka.Engine([Noted([], "game", start=start)], workers=0).hosted() as host:
        while "b.render" not in events:
            host.tick()
    assert (events.count("a.stop"), events[-1]) == (1, "b.stop")


@pytest.mark.one_loop
async def test_what_cannot_be_a_scene_is_refused_and_changes_nothing(ctx):
    scene = await ctx.start(running := Noted([], "a"))
    for wrong, hint in (
        (ka.Game(), "subclass Scene instead"),
        (ka.Module, "call it"),
        (3, "subclass Module"),
    ):
        with pytest.raises(TypeError, match=hint):
            scene.replace(wrong)
    with pytest.raises(ka.ModuleError, match="already running"):
        await ctx.start(running)
    assert not scene.closed
    await scene.aclose()
    with pytest.raises(ka.ClosedError, match="cannot start scene 'b': scene 'a' is closed"):
        await scene.start(Noted([], "b"))
