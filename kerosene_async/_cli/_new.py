"""`kerosene new`: writes a small game and its test."""

import keyword
import os
import re
from pathlib import Path
from string import Template

from .._platform import quote
from .._tools import one_line
from ._launch import Refusal

_GAME = '''\
"""Click the fireflies. Start it with `kerosene run game.py --reload`, and edit it while it runs."""

import json
import math
import random
from pathlib import Path

import kerosene_async as ka

try:
    import pygame
except ModuleNotFoundError:
    pygame = None

WIDTH, HEIGHT = 800, 500
SAVE = Path(__file__).with_name("save.json")
Point = tuple[float, float]


class Window(ka.Module):
    """All that knows pygame. Without that, or without a display, the game runs unseen."""

    async def start(self, ctx: ka.Ctx) -> None:
        self.engine = ctx.engine
        self.clicked: ka.Signal[Point] = ka.Signal()
        if pygame is None:
            print("There is no window. For one: pip install pygame-ce")
            return
        pygame.display.init()
        pygame.font.init()
        ctx.on_close(pygame.quit)
        pygame.display.set_caption("$game")
        self.screen, self.font = pygame.display.set_mode((WIDTH, HEIGHT)), pygame.Font(None, 40)

    async def update(self, frame: ka.Frame) -> None:
        for event in pygame.event.get() if pygame else ():
            if event.type == pygame.QUIT:
                self.engine.stop()
            elif event.type == pygame.MOUSEBUTTONDOWN:
                self.clicked.emit(event.pos)

    def circle(self, colour: str, centre: Point, radius: float) -> None:
        if pygame:
            pygame.draw.aacircle(self.screen, colour, centre, radius)

    def write(self, text: str, y: float) -> None:
        if pygame:
            picture = self.font.render(text, True, "white")
            self.screen.blit(picture, picture.get_rect(center=(WIDTH / 2, y)))

    async def present(self, frame: ka.Frame) -> None:
        if pygame:
            pygame.display.flip()
            self.screen.fill("midnightblue")


class Score(ka.Module):
    def __init__(self, path: Path) -> None:
        self.path = path

    async def start(self, ctx: ka.Ctx) -> None:
        self.caught = json.loads(self.path.read_bytes())["caught"] if self.path.exists() else 0
        ctx.autosave(self.path, self.snapshot, every=10)  # and at the stop, Ctrl-C included

    def snapshot(self) -> bytes:
        return json.dumps({"version": 1, "caught": self.caught}).encode()


class Firefly:
    """It lives as long as its scope: closing that ends its script and its place in the swarm."""

    def __init__(self, scope: ka.Scope, swarm: list["Firefly"]) -> None:
        self.scope, self.position, self.radius = scope, anywhere(), 0.0
        swarm.append(self)
        scope.on_close(swarm.remove, self)
        scope.connect(scope.get(Window).clicked, self.on_click)
        scope.spawn(self.roam())

    async def roam(self) -> None:
        await ka.tween(self, 0.5, radius=16.0)
        while True:
            await self.fly()

    async def fly(self) -> None:
        await ka.tween(self, random.uniform(1.5, 3), position=anywhere(), ease=smooth)

    def on_click(self, point: Point) -> None:
        if math.dist(point, self.position) < 2 * self.radius:
            self.scope.get(Score).caught += 1
            self.scope.close()


def anywhere() -> Point:
    return random.uniform(40, WIDTH - 40), random.uniform(80, HEIGHT - 40)


def smooth(part: float) -> float:
    return part * part * (3 - 2 * part)


class Title(ka.Scene):
    async def start(self, ctx: ka.Scope) -> None:
        self.window = ctx.get(Window)
        ctx.spawn(self.wait_for_player(ctx))

    async def wait_for_player(self, ctx: ka.Scope) -> None:
        await self.window.clicked.wait()
        ctx.replace(Level())

    async def render(self, frame: ka.Frame) -> None:
        self.window.write("Click to play", HEIGHT / 2)


class Level(ka.Scene):
    async def start(self, ctx: ka.Scope) -> None:
        self.window, self.score = ctx.get(Window), ctx.get(Score)
        self.swarm: list[Firefly] = []
        ctx.spawn(self.hatch(ctx))

    async def hatch(self, ctx: ka.Scope) -> None:
        async for _ in ka.every(0.5):  # game time: it holds while the game is paused
            if len(self.swarm) < 8:
                Firefly(ctx.scope("firefly"), self.swarm)

    async def render(self, frame: ka.Frame) -> None:
        for firefly in self.swarm:
            self.window.circle("gold", firefly.position, firefly.radius)
        self.window.write(f"Caught: {self.score.caught}", 30)


class $game(ka.Game):
    def __init__(self, save: Path = SAVE) -> None:
        self.save = save

    def modules(self) -> list[ka.Module]:
        return [Window(), Score(self.save)]

    async def setup(self, ctx: ka.Ctx) -> None:
        await ctx.start(Title())
        print("$title is running. Ctrl-C stops it.")


if __name__ == "__main__":
    ka.run($game())
'''

_TEST = """\
import pytest
from kerosene_async import testing

import game


@pytest.fixture(autouse=True)
def unseen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(game, "anywhere", lambda: (100, 100))


async def test_a_click_catches_a_firefly_and_the_score_is_saved(tmp_path):
    async with testing.engine(game.$game(tmp_path / "save.json")) as engine:
        await engine.step()
        engine.get(game.Window).clicked.emit((0, 0))  # on the title
        await engine.step(45)  # frames of 1/60 s, in virtual time
        engine.get(game.Window).clicked.emit((100, 100))
    async with testing.engine(game.$game(tmp_path / "save.json")) as engine:
        assert engine.get(game.Score).caught == 1
"""

_PYTEST_INI = """\
[pytest]
asyncio_mode = auto
asyncio_default_fixture_loop_scope = function
pythonpath = .
"""


def new_game(name: str) -> str:
    """Write the files, or none of them. Return what to tell the user."""
    if not name.strip() or not name.isprintable():
        raise Refusal(f"{name!r} cannot name a directory: try `kerosene new my_game`")
    directory = Path(name)
    game = _class_name(os.path.basename(os.path.abspath(name)))
    title = game if game.isascii() else "The game"  # print() fails on what a legacy code page lacks
    files = {
        directory / "game.py": Template(_GAME).substitute(game=game, title=title),
        directory / "test_game.py": Template(_TEST).substitute(game=game),
        directory / "pytest.ini": _PYTEST_INI,
    }
    written = []
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(text)
    except OSError as error:
        for path in written:
            path.unlink()
        raise Refusal(f"nothing was written ({error}): choose another name") from None
    return (
        f"Wrote {', '.join(one_line(str(path)) for path in files)}. Next:\n"
        f"  cd {quote(name)}\n"
        "  kerosene run game.py --reload\n"
        "  pytest\n"
        'For the window, --reload and the test: pip install pygame-ce "kerosene-async[reload,testing]"'
    )


def _class_name(directory: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", directory))
    taken = re.findall(r"(?<!\.)\b\w+", _GAME)
    if name.isidentifier() and not keyword.iskeyword(name) and name not in taken:
        return name
    return f"Game{name}" if f"Game{name}".isidentifier() else "Game"
