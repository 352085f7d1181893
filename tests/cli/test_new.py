import ast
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
    assert "ka.memory.enable()" in (tmp_path / "space-siege" / "game.py").read_text()
    child = kerosene("run", "space-siege", "--console", input="wave 2\nquit\n")
    assert child.returncode == 0 and "SpaceSiege is running" in child.stdout and "2 enemies" in child.stdout
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd="space-siege", env=env, capture_output=True, check=False
    )
    assert tests.returncode == 0 and b"2 passed" in tests.stdout, tests.stdout


@pytest.mark.slow
def test_run_as_a_program_the_new_game_presents_what_it_draws(kerosene):
    assert main(["new", "siege"]) == 0
    child = kerosene("run", "siege", "--frames", "240")  # the first few are not paced
    assert child.returncode == 0 and "enemies: 3" in child.stdout


async def test_a_wave_is_presented_in_the_frame_that_sends_it(monkeypatch, capsys):
    monkeypatch.setattr("kerosene_async.memory.enable", lambda: None)  # it would outlast the test
    assert main(["new", "siege"]) == 0
    game = runpy.run_path("siege/game.py")["Siege"]()
    async with testing.engine(game, vsync=True) as engine:
        while not game.waves.enemies:
            await engine.step()
        assert capsys.readouterr().out.endswith("enemies: 3\n")


@pytest.mark.parametrize("name", ["2048", "waves", "none", "my game!", "größe", "a/b", "___", "."])
def test_any_directory_name_gives_a_valid_game(name, tmp_path):
    assert main(["new", name]) == 0
    tree = ast.parse((tmp_path / name / "game.py").read_bytes())
    assert len({each.name for each in tree.body if isinstance(each, ast.ClassDef)}) == 2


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
