"""The open world: on virtual time, and then as a whole program."""

import contextlib
import signal
import subprocess
import sys

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.examples.screen import PATIENCE, virtual_screen
from tests.support import ROOT, send_signal

pygame = pytest.importorskip("pygame")

from examples.open_world import __main__, art, chunks, files, land, saves, world  # noqa: E402
from examples.open_world.game import OpenWorld  # noqa: E402
from examples.open_world.menus import Loading, Title  # noqa: E402
from examples.open_world.paths import find_path  # noqa: E402
from examples.open_world.terrain import SIDE, SPAN, ground_at  # noqa: E402
from examples.open_world.window import GOLD, NIGHT, TITLE, Window  # noqa: E402

HOME = files.chunk_name((0, 0))


@pytest.fixture(autouse=True)
def small_and_unseen(monkeypatch, tmp_path):
    """Only the chunks on screen are wanted, and nothing is written before the stop."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(chunks, "keys_around", lambda x, y: land.keys_around(x, y, margin=0))
    monkeypatch.setattr(world, "BUDGET", 8 * 2**20)
    monkeypatch.setattr(saves, "AUTOSAVE_SECONDS", 3600)


def scenes(engine):
    running = {name for name, module in engine.stats().modules.items() if module.state == "running"}
    return running & {"title", "loading", "world", "pause"}


async def until_showing(engine, *names):
    for _ in range(300):
        await engine.step()
        if scenes(engine) == set(names):
            return await engine.step()
    pytest.fail(f"{scenes(engine)} are showing")


async def press(engine, key):
    pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))
    await engine.step()


async def move(engine, scene, x):
    scene.player.x = x
    await engine.step()
    await engine.settle()
    await engine.step()


@contextlib.asynccontextmanager
async def playing(folder, creatures=0):
    scene = world.World(creatures=creatures)
    async with testing.engine(OpenWorld(folder, scene), workers=0, vsync=True) as engine:
        await until_showing(engine, "world")
        yield engine, scene


def picture(engine):
    return pygame.image.tobytes(engine.get(Window).screen, "RGB")


async def test_a_path_goes_round_a_wall_and_a_hopeless_search_ends():
    wall = {(1, -1), (1, 0), (1, 1)}
    path = await find_path(lambda cell: cell not in wall, (0, 0), (2, 0), ka.maybe_yield)
    assert (len(path), path[-1], wall & set(path)) == (6, (2, 0), set())
    assert await find_path(lambda cell: cell not in wall, (0, 0), (1, 0), ka.maybe_yield) == []


def test_chunks_join_without_a_seam():
    across = pygame.Surface((2 * SPAN, SPAN))
    for column in -1, 0:
        across.blit(land.make_chunk((column, 0), frozenset(), int).picture, ((column + 1) * SPAN, 0))
    tiles = {(x, y): ground_at(x, y) for y in range(-1, SIDE + 1) for x in range(-SIDE, SIDE)}
    astride = art.paint_chunk(tiles, (-SIDE // 2, 0), int)
    joined = across.subsurface(SPAN // 2, 0, SPAN, SPAN)
    assert pygame.image.tobytes(joined, "RGB") == pygame.image.tobytes(astride, "RGB")


async def test_the_title_leads_through_real_progress_to_the_world(tmp_path, monkeypatch):
    shown, render = [], Loading.render

    async def watched(self, frame):
        shown.append(self._assets.progress)
        await render(self, frame)

    async def slow_disk(self, name):
        await ka.next_frame()
        return frozenset()

    monkeypatch.setattr(Loading, "render", watched)
    monkeypatch.setattr(saves.Saves, "get", slow_disk)
    async with testing.engine(OpenWorld(tmp_path, Title(world.World)), workers=0, vsync=True) as engine:
        await until_showing(engine, "title")
        await press(engine, pygame.K_RETURN)
        await until_showing(engine, "world")
        assert engine.stats().jobs.live >= 1000
    assert shown == sorted(shown) and any(0 < done < total for done, total in shown)


async def test_chunks_load_nearest_first_and_stay_within_the_budget(tmp_path, monkeypatch):
    made = []
    async with playing(tmp_path) as (engine, scene):
        monkeypatch.setattr(
            chunks, "make_chunk", lambda key, *rest: made.append(key) or land.make_chunk(key, *rest)
        )
        await move(engine, scene, 10_000)
        distances = land.keys_around(scene.player.x, scene.player.y, margin=0)
        assert [distances[key] for key in made] == sorted(distances.values())
        cache = scene.assets.stats()
        assert cache.evicted and cache.bytes <= cache.budget


async def test_each_texture_is_painted_once(tmp_path, monkeypatch):
    painted, paint = [], art.paint_texture
    monkeypatch.setattr(art, "paint_texture", lambda name: painted.append(name) or paint(name))
    async with playing(tmp_path, creatures=24) as (_, scene):
        assert len({id(creature.material) for creature in scene.creatures}) == 8
    assert [painted.count(name) for name in ("shadow", "sheep", "hare", "fox")] == [1, 1, 1, 1]


async def test_the_menu_moves_while_the_world_stands(tmp_path):
    async with playing(tmp_path, creatures=30) as (engine, scene):

        def cells():
            return [creature.cell for creature in scene.creatures]

        await press(engine, pygame.K_ESCAPE)
        await until_showing(engine, "world", "pause")
        before, first = cells(), picture(engine)
        await press(engine, pygame.K_SPACE)
        await engine.step(12, dt=0.25)
        assert cells() == before and picture(engine) != first
        assert not scene.chunks.land.chunks[0, 0].lanterns
        await press(engine, pygame.K_ESCAPE)
        await until_showing(engine, "world")
        await engine.step(12, dt=0.25)
        assert cells() != before and all(map(scene.chunks.land.is_free, cells()))


async def test_the_overlay_is_drawn_over_the_world_until_tab(tmp_path):
    async with playing(tmp_path) as (engine, _):
        await engine.step(2, dt=0.25)
        screen = engine.get(Window).screen
        with_it = sum(screen.get_at((16, 80))[:3])
        await press(engine, pygame.K_TAB)
        assert sum(screen.get_at((16, 80))[:3]) > with_it


async def test_a_chunk_dropped_before_its_write_comes_back_changed(tmp_path):
    async with playing(tmp_path) as (engine, scene):
        await press(engine, pygame.K_SPACE)
        changed = scene.chunks.land.chunks[0, 0]
        for x in 10_000, 20_000, 0:
            await move(engine, scene, x)
        again = scene.chunks.land.chunks[0, 0]
        assert again is not changed and not (tmp_path / HOME).exists()
        assert again.lanterns == {(0, 0)}


async def test_changes_survive_the_title_and_a_restart(tmp_path):
    async with playing(tmp_path, creatures=10) as (engine, scene):
        await move(engine, scene, 100)
        for key, showing in (pygame.K_SPACE, ["world"]), (pygame.K_ESCAPE, ["world", "pause"]):
            await press(engine, key)
            await until_showing(engine, *showing)
        await press(engine, pygame.K_q)
        await until_showing(engine, "title")
        assert engine.stats().jobs.live < 10
    async with playing(tmp_path) as (_, scene):
        assert scene.player.cell == (4, 0)
        assert scene.chunks.land.chunks[0, 0].lanterns == {(4, 0)}


@pytest.mark.parametrize("content", ["{", '{"version": 2}'])
async def test_a_bad_save_is_shown_and_kept_and_loses_nothing_else(tmp_path, content, caplog):
    for name in HOME, files.PLAYER:
        (tmp_path / name).write_text(content)
    (other := tmp_path / files.chunk_name((-1, 0))).write_bytes(files.encode(frozenset({(-5, 5)})))
    async with playing(tmp_path) as (engine, scene):
        await press(engine, pygame.K_SPACE)
        assert not scene.chunks.land.chunks[0, 0].lanterns
        assert engine.get(Window).screen.get_at((1, land.HEIGHT - 1))[:3] == NIGHT
        await move(engine, scene, -1)
        await press(engine, pygame.K_SPACE)
    assert HOME in caplog.text and files.PLAYER in caplog.text
    assert (tmp_path / HOME).read_text() == (tmp_path / files.PLAYER).read_text() == content
    assert files.read(other) == {(-5, 5), (-1, 0)}


def test_a_save_folder_that_cannot_be_reached_is_refused_with_the_cause(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["open_world", "--save", str(tmp_path / ("long" * 100))])
    with pytest.raises(SystemExit, match="2"):
        __main__.main()
    assert "--save cannot use" in capsys.readouterr().err


@pytest.mark.slow
def test_with_no_display_it_flies_by_itself():
    command = [sys.executable, "-m", "examples.open_world", "--seconds", "0.5"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert "creatures  1,000" in done.stdout


@pytest.mark.slow
def test_ctrl_c_writes_what_is_unsaved(tmp_path):
    program = """
from examples.open_world import __main__, saves
saves.AUTOSAVE_SECONDS, put = 3600, saves.Saves.put
saves.Saves.put = lambda self, name, cells: (put(self, name, cells), print(name, flush=True))[0]
__main__.main()
"""
    command = [sys.executable, "-c", program, "--seconds", str(PATIENCE), "--save", str(tmp_path)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        name = next(line.strip() for line in child.stdout if line.startswith("chunk_"))
        assert files.PLAYER in (line.strip() for line in child.stdout)  # waits until the player has moved
        send_signal(child, signal.SIGINT)
        child.communicate(timeout=PATIENCE)
    assert child.returncode == 130
    assert files.read(tmp_path / name) and files.read(tmp_path / files.PLAYER)


@pytest.mark.slow
def test_it_can_be_played_in_a_window(tmp_path):
    def shows(colour):
        return lambda shot: colour in {each for _, each in shot.getcolors(2**20)}

    with (
        virtual_screen() as screen,
        screen.run("-m", "examples.open_world", "--save", str(tmp_path)) as child,
    ):
        window = screen.wait_for_picture(child, TITLE, shows(GOLD))
        screen.press(window, "Return")
        screen.wait_for_picture(child, TITLE, shows(art.COLOURS[ground_at(0, 0)][0]))
        screen.press(window, "space")
        screen.wait_for_picture(child, TITLE, lambda _: (tmp_path / HOME).exists())
        screen.close(window)
        assert child.wait(PATIENCE) == 0
    assert files.read(tmp_path / HOME) == {(0, 0)}
