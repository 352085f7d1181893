"""A close or a stop saves the world whole, before any clean-up takes it apart, and does not hang for it."""

import asyncio
import contextlib
import sys

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.frames.support import hooks, noting
from tests.lifecycle.support import Cave, counting
from tests.support import turns


async def test_the_last_snapshot_sees_the_entities_that_their_scopes_remove(path):
    entities = []

    async def snapshot():
        await asyncio.sleep(0)
        return bytes(entities)

    async with testing.engine(game := hooks()):
        scene = await game.ctx.start(hooks("level"))
        scene.autosave(path, snapshot)
        for number in range(3):
            entities.append(number)
            scene.scope("entity").on_close(entities.remove, number)
        await scene.aclose()
        assert entities == [] and path.read_bytes() == bytes([0, 1, 2])


@pytest.mark.parametrize("grace", [None, 0, 3600])
async def test_the_last_save_has_both_the_entities_of_scenes_and_what_their_stop_wrote(path, grace, caplog):
    cave = Cave()
    async with ka.Engine([game := hooks()], fps=None, grace=grace) as engine:
        game.ctx.autosave(path, cave.snapshot)
        level = await game.ctx.start(hooks("level", start=cave.fill, stop=cave.score))
        await level.scope("room").start(hooks("room", start=cave.fill, stop=cave.score))
        await game.ctx.start(hooks("hud", start=cave.fill, stop=cave.score))
        await engine.step(2)
    assert (list(path.read_bytes()), cave.bats, caplog.text) == ([18, 3], [], "")


@pytest.mark.parametrize("end", ["a crash", "a close after the stop", "a stop in mid-load"])
async def test_the_games_last_save_has_the_entities_of_a_scene_that_ends_with_the_game(path, end):
    cave = Cave()

    class Level(ka.Scene):
        async def start(self, ctx):
            self.ctx = ctx
            await cave.fill(ctx, has_scripts=False)
            if end == "a stop in mid-load":
                ctx.engine.stop()
                await asyncio.Event().wait()

        async def update(self, frame):
            if end == "a crash":
                raise ValueError("a bug")
            self.ctx.engine.stop()
            self.ctx.close()

    class Game(ka.Game):
        async def setup(self, ctx):
            ctx.autosave(path, cave.snapshot)
            ctx.spawn(ctx.start(Level()))

    with pytest.raises(ka.ModuleError) if end == "a crash" else contextlib.nullcontext():
        async with ka.Engine(game=Game(), fps=None) as engine:
            with contextlib.suppress(ka.ClosedError):
                await engine.step(10)
    assert (list(path.read_bytes()), cave.bats) == ([2, 0], [])


@pytest.mark.parametrize("frames", [4, 10], ids=["stopped meanwhile", "stopped by the crash"])
async def test_a_crash_of_the_only_scene_saves_the_entities_that_its_scripts_keep(path, frames):
    async def bat(ctx):
        async with ctx.scope("bat") as scope:
            cave.bats.append(scope)
            scope.on_close(cave.bats.remove, scope)
            await cave.fly()

    async def crash(frame):
        if frame.index == 2:
            raise ValueError("a bug")

    class Caves(ka.Game):
        async def setup(self, ctx):
            ctx.autosave(path, cave.snapshot)
            level = await ctx.start(hooks("level", update=crash))
            for priority in ka.Priority:
                level.spawn(bat(level), priority=priority)

    cave = Cave()
    with pytest.raises(ka.ModuleError, match="a bug"):
        async with ka.Engine(game=Caves(), fps=None) as engine:
            await engine.step(frames)
    assert path.read_bytes() == bytes([3, 0]) and not cave.bats


async def test_a_crashed_scene_finishes_closing_if_the_game_goes_on(path):
    async def crash(frame):
        raise ValueError("a bug")

    class Game(ka.Game):
        async def setup(self, ctx):
            ctx.autosave(path, cave.snapshot)
            self.level = await ctx.start(hooks("level", start=cave.fill, update=crash))

        async def update(self, frame):
            self.error = self.level.error

    cave = Cave()
    async with ka.Engine(game=Game(), fps=None) as engine:
        await engine.step(10)
        assert engine.running and cave.bats == []


@pytest.mark.parametrize("owner", ["module", "scene"])
@pytest.mark.parametrize("start", ["spawn", "gather", "map"])
async def test_a_last_snapshot_can_start_work_that_waits_for_frames(path, start, owner):
    async def part(content):
        await ka.next_frame()
        return content

    async def snapshot():
        if start == "spawn":
            return await ka.spawn(part(b"new"))
        parts = asyncio.gather(part(b"ne"), part(b"w")) if start == "gather" else ka.map(part, [b"ne", b"w"])
        return b"".join(await parts)

    async with ka.Engine([game := hooks()], fps=None, stop_timeout=5):
        (game.ctx if owner == "module" else await game.ctx.start(hooks("level"))).autosave(path, snapshot)
    assert path.read_bytes() == b"new"


async def test_an_exit_in_a_snapshot_fails_the_last_save_at_once(path):
    with pytest.raises(ka.ModuleError, match="SystemExit"):
        async with ka.Engine([game := hooks()], fps=None):
            game.ctx.autosave(path, sys.exit)


async def test_a_scene_that_closes_in_mid_game_saves_the_entities_and_results_of_its_own_scenes(path):
    cave = Cave()
    async with testing.engine(game := hooks()):
        level = await game.ctx.start(hooks("level"))
        level.autosave(path, cave.snapshot)
        await cave.fill(await level.start(hooks("room", stop=cave.score)), has_scripts=False)
        await level.aclose()
        assert (list(path.read_bytes()), cave.bats) == ([2, 1], [])


async def test_a_scene_that_stops_ahead_of_a_save_has_ended_all_that_could_still_run(path):
    async def stop(ctx):
        events.append((service.done(), thread.is_alive()))
        ctx.spawn(cave.score(ctx))

    events, cave = [], Cave()
    async with ka.Engine([game := hooks(stop=noting(events, "game"))]):
        game.ctx.autosave(path, lambda: events.append("saved") or cave.snapshot())
        scope = (await game.ctx.start(hooks("level", stop=stop))).scope("radio")
        service = scope.service("listen", asyncio.Event().wait())
        thread = scope.thread("hum", lambda token: token.sleep(3600))
        scope.on_close(events.append, "closed")
    assert (events, list(path.read_bytes())) == ([(True, False), "saved", "closed", "game"], [0, 1])


@pytest.mark.parametrize("awaited", ["script", "scope", "scene"])
async def test_a_stop_that_waits_for_something_which_is_kept_for_the_save_gets_it(path, awaited, caplog):
    async def stop(ctx):
        await {"script": lambda: job, "scope": scope.wait_closed, "scene": room.aclose}[awaited]()

    async def script():
        with contextlib.suppress(asyncio.CancelledError):
            await ka.sleep(60)

    async with ka.Engine([game := hooks()], stop_timeout=10):
        game.ctx.autosave(path, counting())
        level = await game.ctx.start(hooks("level", stop=stop))
        job = level.spawn(script())
        scope, room = level.scope("bat"), await level.start(hooks("room"))
    assert (path.read_bytes(), caplog.text) == (b"1", "")


@pytest.mark.parametrize(
    ("error", "has_saved", "content"),
    [(ValueError, False, b"good"), (ValueError, True, b"2"), (asyncio.CancelledError, False, b"1")],
)
async def test_a_scope_whose_block_fails_before_its_first_save_overwrites_nothing(
    tmp_path, error, has_saved, content, caplog
):
    (path := tmp_path / "save").write_bytes(b"good")
    async with testing.engine(world := hooks()):
        with pytest.raises(error):
            async with world.ctx.scope("level") as level:
                saver = level.scope("room").autosave(path, counting())
                await (saver.save() if has_saved else turns())
                raise error
    assert path.read_bytes() == content
    assert ("stays as it was" in caplog.text) == (content == b"good")
    assert path.with_name("save.unsaved").exists() == (content == b"good")


async def test_a_scope_that_failed_to_load_does_not_fail_the_run_for_lack_of_a_snapshot(path):
    async with testing.engine(world := hooks()):
        with pytest.raises(OSError, match="damaged"):
            async with world.ctx.scope("level") as level:
                level.autosave(path, lambda: world.never_loaded)
                raise OSError("damaged")
    assert list(path.parent.glob("*")) == []


async def test_a_save_that_stop_does_not_wait_for_may_be_spread_over_frames(path):
    async def snapshot():
        await asyncio.sleep(0.01)
        await ka.next_frame()
        return next_save()

    async def stop(ctx):
        ctx.spawn(saver.save(), priority=ka.Priority.HIGH)
        await turns()

    next_save = counting()
    async with ka.Engine([world := hooks(stop=stop)], grace=0, stop_timeout=5):
        saver = world.ctx.autosave(path, snapshot)
    assert path.read_bytes() == b"2"


@pytest.mark.parametrize("has_entities", [False, True])
async def test_a_stop_hook_may_save_again_unless_the_entities_are_gone(path, has_entities):
    async def stop(ctx):
        with pytest.raises(ka.ClosedError, match="last save") if has_entities else contextlib.nullcontext():
            await saver.save()

    async with testing.engine(world := hooks(stop=stop)):
        saver = world.ctx.autosave(path, counting())
        if has_entities:
            world.ctx.scope("entity")
    assert path.read_bytes() == (b"1" if has_entities else b"2")


@pytest.mark.parametrize("fork", [False, True])
async def test_the_next_scene_loads_what_a_closing_one_saves(path, fork):
    async def start(ctx):
        visits = (path.read_bytes() if path.exists() else b"") + b"."
        ctx.autosave(path, lambda: visits, fork=fork)
        with pytest.raises(ValueError, match="already saves"):
            ctx.autosave(path, bytes)

    async with ka.Engine([world := hooks()]):
        for _ in range(4):
            (await world.ctx.start(hooks("level", start=start))).close()
    assert path.read_bytes() == b"...."


async def test_a_scope_that_comes_and_goes_within_a_start_is_saved(path):
    async def start(ctx):
        async with ctx.scope("import") as scope:
            scope.autosave(path, lambda: b"imported")
        assert path.read_bytes() == b"imported"

    async with ka.Engine([hooks(start=start)]):
        pass


async def test_a_scene_can_start_in_the_grace_of_a_scope_that_has_yet_to_be_saved(path):
    async def last_words():
        await turns()
        await room.scope("epilogue").start(hooks("credits", start=noting(events, "started")))

    events = []
    async with ka.Engine([world := hooks()]):
        (room := world.ctx.scope("room")).autosave(path, lambda: b"%d" % len(events))
        room.spawn(last_words())
        await room.aclose(grace=3600)
    assert path.read_bytes() == b"1"


async def test_a_scene_that_waits_for_anothers_save_can_be_closed(path):
    async def snapshot():
        await may_save.wait()
        return b"saved"

    may_save, events = asyncio.Event(), []
    async with ka.Engine([world := hooks()]):
        (old := world.ctx.scope("old")).autosave(path, snapshot)
        old.close()
        new = world.ctx.scope("title").replace(hooks("level", start=noting(events, "started")))
        await turns()
        await new.aclose()
        may_save.set()
    assert path.read_bytes() == b"saved" and not events


async def test_a_start_that_fails_overwrites_nothing(path):
    async def start(ctx):
        ctx.autosave(path, lambda: b"half loaded")
        raise ValueError("the save is damaged")

    with pytest.raises(ka.ModuleError, match="damaged"):
        async with ka.Engine([hooks(start=start)]):
            pass
    assert not path.exists()


async def test_a_last_save_that_fails_fails_the_run(path):
    with pytest.raises(ka.ModuleError, match=r"last save.*must return bytes"):
        async with ka.Engine([world := hooks()]):
            world.ctx.autosave(path, lambda: "text")


async def test_a_last_snapshot_that_hangs_does_not_hang_the_stop(path):
    with pytest.raises(ka.ModuleError, match="last save"):
        async with ka.Engine([world := hooks()], stop_timeout=0.05):
            world.ctx.autosave(path, lambda: asyncio.Event().wait())
