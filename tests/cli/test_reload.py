import ast
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kerosene_async._cli import main
from kerosene_async._cli._edits import why_restart

GAME = """
import kerosene_async as ka
import rules


class Game(ka.Game):
    async def setup(self, ctx):
        self.seen = []
        ctx.spawn(self.script())

    async def script(self):
        while True:
            await ka.next_frame()
            if (state := f"{rules.SPEED} {self.look()} in the old loop") not in self.seen:
                self.seen.append(state)
                print(len(self.seen), state, flush=True)

    def look(self):
        return "red"


if __name__ == "__main__":
    ka.run(Game())
"""


@pytest.mark.slow
def test_saved_files_take_effect_and_the_state_is_kept(tmp_path):
    pytest.importorskip("jurigged")
    (game := tmp_path / "game.py").write_text(GAME)
    (rules := tmp_path / "rules.py").write_text("SPEED = 1\n")
    command = [sys.executable, "-m", "kerosene_async", "run", "game.py", "--reload", "--no-watchdog"]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as child:
        try:
            assert child.stdout.readline() == "1 1 red in the old loop\n"
            rules.write_text("SPEED = 2\n")
            assert child.stdout.readline() == "2 2 red in the old loop\n"
            game.write_text(GAME.replace('"red"', '"red'))
            assert any("is not reloaded" in line for line in child.stderr)
            (draft := tmp_path / "game.py~").write_text(GAME.replace("red", "blue").replace("old", "new"))
            draft.replace(game)
            assert child.stdout.readline() == "3 2 blue in the old loop\n"
            game.write_text(GAME.replace("red", "grey"))
            assert child.stdout.readline() == "4 2 grey in the old loop\n"
            game.write_text(GAME.replace("red", "pink").replace("ka.run(", "# go\n    ka.run(  # now\n"))
            assert child.stdout.readline() == "5 2 pink in the old loop\n"
            assert [child.stderr.readline() for _ in range(3)] == ["Reloaded game.py\n"] * 3
        finally:
            child.kill()


def test_without_the_extra_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jurigged.codetools", None)
    monkeypatch.delitem(sys.modules, "kerosene_async._cli._reload", raising=False)
    assert main(["run", "game.py", "--reload"]) == 2
    assert "kerosene-async[reload]" in capsys.readouterr().err


CLASSES = """
import dataclasses

@dataclasses.dataclass
class World:
    gold: int = 1

class Bat:
    speed = 1
    def __init__(self):
        super().__init__()
        self.__secret = 1
    def fly(self):
        return 1

if __name__ == "__main__":
    print(1)
"""


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("speed = 1", "speed = 2", None),
        ("return 1", "return self.__class__", None),
        ("class Bat:", "class Owl(World):\n    def f(self): super().f()\nclass Bat:", None),
        ("class Bat:", "class Owl:", "Bat is gone"),
        ("class Bat:", "class Bat(World):", "bases or decorators of Bat"),
        ("dataclasses.dataclass\n", "dataclasses.dataclass(order=True)\n", "decorators of World"),
        ("int = 1", "int = 2", "fields or members of World"),
        ("return 1", "return super().fly()", "Bat.fly has begun to use super"),
        ("secret = 1", "secret = 2", "two underscores"),
        ("print(1)", "print(2)", "starts the program"),
    ],
)
def test_an_edit_that_patching_would_get_wrong_asks_for_a_restart(old, new, why):
    exec(CLASSES, live := {"__name__": __name__})
    answer = why_restart(ast.parse(CLASSES), ast.parse(CLASSES.replace(old, new)), SimpleNamespace(**live))
    assert answer is None if why is None else why in answer
