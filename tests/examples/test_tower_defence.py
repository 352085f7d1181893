"""The tower defence's rules and threads, on virtual time unless threads are the subject."""

import asyncio
import contextlib
import os
import random
import subprocess
import sys
import warnings

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.examples.screen import PATIENCE, virtual_screen
from tests.support import ROOT, errors, run_python, until

pygame = pytest.importorskip("pygame")
pytest.importorskip("pymunk")

from examples.tower_defence import TowerDefence, autopilot, orders, rules, saves  # noqa: E402
from examples.tower_defence.actors import Arrow, Creep  # noqa: E402
from examples.tower_defence.campaign import Campaign  # noqa: E402
from examples.tower_defence.levels import CELL, COLUMNS, MAPS, ROWS, centre, read_level  # noqa: E402
from examples.tower_defence.paths import find_routes  # noqa: E402
from examples.tower_defence.progress import CreepRecord, Progress, TowerRecord  # noqa: E402
from examples.tower_defence.simulation import Simulation  # noqa: E402
from examples.tower_defence.stage import Stage  # noqa: E402
from examples.tower_defence.window import FIELD, Window  # noqa: E402
from examples.tower_defence.world import World  # noqa: E402

LAST_WAVE = {"wave": len(rules.WAVES), "released": len(rules.WAVES[-1])}


@pytest.fixture(autouse=True)
def no_display(monkeypatch, tmp_path):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@contextlib.asynccontextmanager
async def battle(progress, **options):
    """The game's logic, with no window and no player."""
    stage, simulation, campaign = Stage(), Simulation(), Campaign()
    async with testing.engine(stage, simulation, campaign, **options) as engine:
        await ka.spawn(campaign.open(progress))
        yield engine, stage, simulation, campaign


def creep_at(cell, health=1000):
    return CreepRecord("beetle", *centre(cell), health, health)


REPLAY = """
    import asyncio, hashlib, threading
    from kerosene_async import testing
    from examples.tower_defence import TowerDefence
    from examples.tower_defence.simulation import Simulation
    from examples.tower_defence.stage import Stage

    async def play():
        history = hashlib.sha256()
        async with testing.engine(TowerDefence(), workers=0) as engine:
            for _ in range(100):
                await engine.step(2, 0.125)
                progress = engine.get(Simulation).world.progress()
                history.update(repr((progress, engine.get(Stage).sprites)).encode())
            assert threading.active_count() == 1
        assert progress.score > 0 and progress.wave > 1, progress
        assert {"bolt", "mortar"} <= {tower.kind for tower in progress.towers}
        print(history.hexdigest())

    asyncio.run(play())
    asyncio.run(play())
"""


@pytest.mark.slow
def test_stepped_without_threads_it_gives_the_same_state_on_every_run():
    histories = []
    for seed in "1", "2":
        result = run_python(REPLAY, cwd=ROOT, env={**os.environ, "PYTHONHASHSEED": seed})
        assert result.returncode == 0, result.stderr
        histories += result.stdout.split()
    assert len(histories) == 4
    assert len(set(histories)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("threads", "where"), [("0", "inside the frame"), ("2", "on its own thread")])
def test_the_headless_demo_prints_a_summary_and_touches_no_save(threads, where, tmp_path):
    result = subprocess.run(
        [sys.executable, "-W", "error", "-m", "examples.tower_defence", "--seconds", "0.3"],
        cwd=ROOT,
        env={**os.environ, "KEROSENE_THREADS": threads},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=45,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "level 1" in result.stdout
    assert where in result.stdout
    assert not list(tmp_path.iterdir())


async def test_unloading_from_the_ticker_thread_leaves_no_sprite_and_no_late_message(caplog):
    towers = (TowerRecord("bolt", 3, 1, 1), TowerRecord("frost", 1, 4, 1))
    progress = Progress(1, 0, towers=towers, creeps=(creep_at((3, 3)),))
    async with battle(progress, fps=60, workers=2) as (engine, stage, simulation, _):
        await until(lambda: stage.sprites)
        dropped = engine.stats().mail.dropped

        def churn(world):
            unloaded = []
            for creep in world.each(Creep):
                arrow = Arrow("arrow", creep.position, target=creep.id, damage=1)
                world.add(arrow)
                creep.health -= 1
                world.publish()  # mail about the creep is now on its way
                world.unload(creep)
                world.unload(creep)
                unloaded += [creep.id, arrow.id]  # the arrow goes when it finds its target gone
            with pytest.raises(ka.WrongThreadError):
                stage.shake()
            return unloaded, list(world.each(Creep))

        # Blocking the main thread keeps the mail in the box until the creep has gone.
        unloaded, still_seen = simulation.ticker.call(churn, simulation.world).result(30)
        await ka.wait_frames(2)
        await until(lambda: not stage.by_id.keys() & set(unloaded))
        assert len(unloaded) == 2
        assert still_seen == []
        assert engine.stats().mail.dropped > dropped
        assert [sprite.pose.look.name for sprite in stage.sprites].count("beetle") == 0
    assert not errors(caplog)


async def test_the_stage_mirrors_the_world_with_ground_effects_underneath():
    towers = (TowerRecord("mortar", 3, 1, 2), TowerRecord("frost", 1, 4, 1), TowerRecord("bolt", 4, 2, 3))
    async with battle(Progress(1, 0, wave=1, towers=towers)) as (engine, stage, simulation, _):
        seen = set()
        for _ in range(100):
            await engine.step(1, 0.05)
            shown = {id: sprite.pose for id, sprite in stage.by_id.items()}
            assert shown == {id: actor.pose() for id, actor in simulation.world.actors.items()}
            names = [sprite.pose.look.name for sprite in stage.sprites]
            assert names == sorted(names, key=lambda name: name not in ("chill", "scorch"))
            seen.update(names)
        assert seen >= {"beetle", "arrow", "shell", "blast", "chill", "scorch"}
        assert stage.status.gold > 0


async def test_a_refused_order_changes_nothing():
    fence = tuple(TowerRecord("wall", *cell, 1) for cell in [(0, 2), (2, 2)])
    progress = Progress(1, 20, towers=fence, creeps=(creep_at((10, 9)),))
    async with battle(progress) as (_, _, simulation, campaign):
        for order, reason in [
            (campaign.build("wall", (1, 3)), "Leave a way"),
            (campaign.build("wall", (10, 9)), "creep is in the way"),
            (campaign.build("wall", (7, 2)), "open ground"),
            (campaign.build("wall", (2, 2)), "open ground"),
            (campaign.build("wall", (99, -1)), "open ground"),
            (campaign.build("bolt", (5, 9)), "30 gold"),
            (campaign.upgrade((2, 2)), "as good as it gets"),
            (campaign.sell((5, 9)), "No tower"),
        ]:
            with pytest.raises(orders.Refused, match=reason):
                await order
        assert await simulation.ask(World.progress) == progress


async def test_orders_given_at_once_cannot_close_the_way_between_them():
    async with battle(Progress(1, 100)) as (_, _, _, campaign):
        jobs = [ka.spawn(campaign.build("wall", cell)) for cell in [(0, 2), (2, 2), (1, 3)]]
        results = await asyncio.gather(*jobs, return_exceptions=True)
        assert [type(result) for result in results] == [type(None), type(None), orders.Refused]


@pytest.mark.slow
@pytest.mark.parametrize("number", range(1, len(MAPS) + 1))
async def test_every_creep_finds_its_way_through_a_maze(number):
    level, dice, walls = read_level(number), random.Random(number), []
    assert {len(line) for line in MAPS[level.name].split()} == {COLUMNS}
    for _ in range(6):
        cells = {(dice.randrange(COLUMNS), dice.randrange(ROWS)) for _ in range(14)}
        more = sorted({*walls, *filter(level.is_ground, cells)})
        if (await find_routes(level, more)).reaches(centre(level.burrow)):
            walls = more
    assert len(walls) > 10
    creeps = tuple(CreepRecord(kind, *centre(level.burrow), 1, 1) for kind in rules.CREEPS)
    towers = tuple(TowerRecord("wall", *cell, 1) for cell in walls)
    async with battle(Progress(number, 0, towers=towers, creeps=creeps)) as (engine, stage, _, _):
        await engine.step(240, 0.25)
        assert stage.status.lives == rules.LIVES - sum(kind.bite for kind in rules.CREEPS.values())


async def test_the_next_level_streams_in_at_low_and_follows_a_win():
    async with battle(Progress(1, 0, lives=3, score=50, **LAST_WAVE)) as (engine, stage, _, campaign):
        assert campaign.upcoming.priority is ka.Priority.LOW
        await engine.step(24, 0.25)
        assert campaign.field.level.number == 2
        assert (stage.status.score, stage.status.lives, stage.status.wave) == (350, rules.LIVES, 0)


async def test_a_lost_level_begins_again_on_an_empty_field():
    towers, creeps = (TowerRecord("wall", 3, 3, 1),), (creep_at((17, 8)), creep_at((2, 3)))
    progress = Progress(1, 0, lives=1, score=70, towers=towers, creeps=creeps)
    async with battle(progress) as (engine, stage, simulation, _):
        await engine.step(6, 0.25)
        assert stage.status.outcome == "lost"
        await engine.step(24, 0.25)
        assert await simulation.ask(World.progress) == Progress.fresh(best=70)
        assert stage.sprites == []


async def test_keys_and_clicks_play_the_game_even_while_it_is_paused():
    async def send(kind, **details):
        pygame.event.post(pygame.Event(kind, details))
        await engine.step()
        await engine.settle()

    async with testing.engine(TowerDefence()) as engine:
        towers = lambda: list(engine.get(Campaign).towers.values())  # noqa: E731
        place = (5 * CELL + 9, FIELD.top + 9 * CELL + 9)
        await send(pygame.KEYDOWN, key=pygame.K_p)
        paused_at = engine.clock.time
        await send(pygame.KEYDOWN, key=pygame.K_3)
        await send(pygame.MOUSEBUTTONDOWN, pos=place, button=pygame.BUTTON_LEFT)
        await send(pygame.MOUSEBUTTONDOWN, pos=place, button=pygame.BUTTON_LEFT)
        assert towers() == [TowerRecord("frost", 5, 9, 2)]
        await send(pygame.MOUSEBUTTONDOWN, pos=place, button=pygame.BUTTON_RIGHT)
        assert towers() == []
        await send(pygame.KEYDOWN, key=pygame.K_SPACE)
        assert engine.get(Stage).status.wave == 1
        assert engine.clock.time == paused_at
        await send(pygame.KEYDOWN, key=pygame.K_ESCAPE)
        assert not engine.running


@pytest.mark.parametrize("vsync", [False, True])
async def test_each_frame_is_flipped_once_when_it_is_fully_drawn(vsync, monkeypatch):
    def flip():
        flips.append(pygame.image.tobytes(pygame.display.get_surface(), "RGB"))

    flips = []
    monkeypatch.setattr(pygame.display, "flip", flip)
    async with testing.engine(TowerDefence(vsync=vsync), vsync=vsync) as engine:
        await engine.step(3)
        assert len(flips) == 3
        assert flips[-1] == pygame.image.tobytes(engine.get(Window).screen, "RGB")


@pytest.mark.parametrize(
    ("display", "requests"), [("able", [1]), ("refuses", [1, 0]), ("warns", [1, 0]), ("dummy", [0])]
)
async def test_the_window_asks_for_vsync_and_does_without_where_there_is_none(display, requests, monkeypatch):
    def set_mode(size, vsync=0):
        asked.append(vsync)
        if vsync and display == "refuses":
            raise pygame.error("regular vsync not available")
        if vsync and display == "warns":
            warnings.warn("no fast renderer available", Warning, stacklevel=1)
        return pygame.Surface(size)

    asked = []
    monkeypatch.setattr(pygame.display, "set_mode", set_mode)
    monkeypatch.setattr(pygame.display, "get_driver", lambda: "dummy" if display == "dummy" else "x11")
    with warnings.catch_warnings(record=True, action="always") as shown:
        async with testing.engine(Window(vsync=True)):
            assert asked == requests
    assert [each for each in shown if each.category is Warning] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opengl", "options"),
    [(True, []), (False, []), (True, ["--no-vsync"])],
    ids=["vsync", "fallback", "no vsync"],
)
def test_in_a_real_window_it_shows_the_meadow_and_saves_when_closed(opengl, options, tmp_path):
    def is_mostly_green(picture):
        red, green, blue = picture.reduce(picture.size).getpixel((0, 0))
        return green > max(red, blue) + 20

    save = tmp_path / "save.json"
    with (
        virtual_screen(opengl=opengl) as screen,
        screen.run("-m", "examples.tower_defence", "--save", str(save), *options) as child,
    ):
        screen.close(screen.wait_for_picture(child, "Lantern Keep", is_mostly_green))
        _, stderr = child.communicate(timeout=PATIENCE)
    assert child.returncode == 0, stderr
    assert saves.read(save).level == 1


async def test_console_commands_reach_the_world():
    async with testing.engine(TowerDefence()) as engine:
        assert "150 gold" in await engine.console.execute("gold 10")
        assert "Built" in await engine.console.execute("build mortar 5 9")
        assert "1 towers, 0 creeps, 15 lives, 90 gold" in await engine.console.execute("battle")


async def test_console_commands_refuse_bad_input_and_change_nothing(caplog):
    async with testing.engine(TowerDefence()) as engine:
        before = await engine.console.execute("battle")
        for line, reason in [
            ("gold 0", "not 0"),
            ("gold lots", "lots"),
            ("build laser 6 9", "bolt, mortar"),
            ("build bolt 20 -1", "0 0 to 19 11, not 20 -1"),
            ("build bolt 7 2", "open ground"),
        ]:
            output = await engine.console.execute(line)
            assert output.startswith("error:")
            assert reason in output
        assert await engine.console.execute("battle") == before
    assert not errors(caplog)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(1, len(MAPS) + 1))
def test_every_map_can_be_won(number):
    async def play():  # on one kind of loop, since it takes seconds
        async with battle(Progress.fresh(number)) as (engine, stage, _, campaign):
            ka.spawn(autopilot.play(campaign, stage))
            while not stage.status.outcome and engine.clock.time < 600:
                await engine.step(4, 0.25)
            return stage.status.outcome

    assert asyncio.run(play()) == "won"
