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
"""Enemies arrive in waves. Run it with `kerosene run game.py --console`, and type `help`."""

import kerosene_async as ka

ka.memory.enable()  # the console's `mem` shows what each module holds


class Waves(ka.Module):
    name = "waves"

    async def start(self, ctx: ka.Ctx) -> None:
        self.enemies: list[float] = []  # how far each has to go
        # A HIGH script steps before `render`, so a wave shows in the frame that sends it.
        ctx.service("spawner", self.keep_spawning(), priority=ka.Priority.HIGH)
        ctx.command("wave", self.wave)

    async def keep_spawning(self) -> None:
        async for _ in ka.every(2):  # game time: it holds while the game is paused
            self.wave()

    def wave(self, count: int = 3) -> str:
        """Send in a wave now."""
        self.enemies += [100.0] * count
        return f"{len(self.enemies)} enemies are on their way."

    async def fixed_update(self, frame: ka.Frame) -> None:
        self.enemies = [left - 20 * frame.dt for left in self.enemies if left > 0]


class $game(ka.Game):
    def modules(self) -> list[ka.Module]:
        return [Waves()]

    async def setup(self, ctx: ka.Ctx) -> None:
        self.waves = ctx.get(Waves)
        self.drawn = self.shown = "enemies: 0"
        print("$title is running. Ctrl-C stops it.")

    async def render(self, frame: ka.Frame) -> None:
        self.drawn = f"enemies: {len(self.waves.enemies)}"

    async def present(self, frame: ka.Frame) -> None:
        """Show what `render` drew. With a window, flip it here: jobs run until just before the refresh."""
        if self.shown != self.drawn:
            self.shown = self.drawn
            print(self.shown)


if __name__ == "__main__":
    ka.run(ka.Engine(game=$game(), vsync=True))  # the flip in `present` paces the frames
'''

_TEST = """\
from game import Waves
from kerosene_async import testing


async def test_a_wave_arrives_after_two_seconds():
    waves = Waves()
    async with testing.engine(waves) as engine:
        await engine.step(110)  # frames of 1/60 s, in virtual time
        assert waves.enemies == []
        await engine.step(20)
        assert len(waves.enemies) == 3


async def test_the_wave_command_sends_enemies():
    async with testing.engine(Waves()) as engine:
        assert await engine.console.execute("wave 5") == "5 enemies are on their way."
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
        directory / "test_game.py": _TEST,
        directory / "pytest.ini": _PYTEST_INI,
    }
    for path in files:
        if os.path.lexists(path):
            raise Refusal(f"{str(path)!r} exists, and nothing was written: choose another name")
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
        raise Refusal(f"cannot write a game in {name!r}: {error.strerror}") from None
    return (
        f"Wrote {', '.join(one_line(str(path)) for path in files)}. Next:\n"
        f"  cd {quote(name)}\n"
        "  kerosene run game.py --console\n"
        "  pytest\n"
        "The tests need pytest and pytest-asyncio, the testing extra."
    )


def _class_name(directory: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", directory))
    if name.isidentifier() and not keyword.iskeyword(name) and name != "Waves":
        return name
    return f"Game{name}" if f"Game{name}".isidentifier() else "Game"
