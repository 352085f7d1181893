import os
import subprocess
import sys

import pytest

from kerosene_async._cli import main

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
        finally:
            child.kill()


def test_without_the_extra_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jurigged.codetools", None)
    monkeypatch.delitem(sys.modules, "kerosene_async._cli._reload", raising=False)
    assert main(["run", "game.py", "--reload"]) == 2
    assert "kerosene-async[reload]" in capsys.readouterr().err
