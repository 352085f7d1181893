import ast
import json
import os
import runpy
import subprocess
import sys

import pytest

from kerosene_async import testing
from kerosene_async._cli import main


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_new_game_runs_and_its_tests_pass(kerosene, tmp_path):
    assert kerosene("new", "space-siege").returncode == 0
    child = kerosene("run", "space-siege", "--frames", "20", SDL_VIDEODRIVER="dummy")
    assert child.returncode == 0 and "SpaceSiege is running" in child.stdout
    assert json.loads((tmp_path / "space-siege" / "save.json").read_text()) == {"version": 1, "caught": 0}
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd="space-siege", env=env, capture_output=True, check=False
    )
    assert tests.returncode == 0 and b"1 passed" in tests.stdout, tests.stdout


async def test_without_pygame_it_says_what_to_install_and_still_plays(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pygame", None)
    assert main(["new", "siege"]) == 0
    game = runpy.run_path("siege/game.py")
    async with testing.engine(game["Siege"]()) as engine:
        await engine.step()
        engine.get(game["Window"]).clicked.emit((0, 0))
        await engine.step(100)
        assert engine.stats().modules["Level"].scopes == 3
    assert "pip install pygame-ce" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["2048", "level", "none", "my game!", "größe", "a/b", "___", "."])
def test_any_directory_name_gives_a_valid_game(name, tmp_path):
    assert main(["new", name]) == 0
    tree = ast.parse((tmp_path / name / "game.py").read_bytes())
    assert len({each.name for each in tree.body if isinstance(each, ast.ClassDef)}) == 6


@pytest.mark.parametrize("taken", ["siege/game.py", "siege/pytest.ini", "siege"])
def test_it_overwrites_nothing_and_writes_nothing_by_halves(taken, tmp_path, capsys):
    (tmp_path / taken).parent.mkdir(exist_ok=True)
    (tmp_path / taken).write_text("mine")
    assert main(["new", "siege"]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert [each.read_text() for each in tmp_path.rglob("*") if each.is_file()] == ["mine"]


@pytest.mark.parametrize("name", ["siege", "my game", "it's (a) game & more"])
def test_the_cd_that_it_prints_works_in_the_systems_shell(name, capsys):
    assert main(["new", name]) == 0
    steps = [line.strip() for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    subprocess.run(f"{steps[0]} && mkdir here", shell=True, check=True, timeout=45)
    assert os.path.isdir(os.path.join(name, "here"))
    assert "#" not in "".join(steps)  # cmd has no such comments


def test_a_name_outside_the_code_page_can_be_written_and_run(kerosene):
    legacy = {"PYTHONIOENCODING": "cp1252"}  # of a pipe or a file on Windows
    child = kerosene("new", "攻城", **legacy)
    assert (child.returncode, child.stderr) == (0, "") and "\\u653b" in child.stdout
    child = kerosene("run", "攻城", "--frames=1", "--no-watchdog", **legacy)
    assert child.returncode == 0 and "is running" in child.stdout
