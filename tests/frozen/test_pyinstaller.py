"""A game that PyInstaller has frozen, with no options of its own, behaves as it does under Python."""

import contextlib
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

from tests.support import ROOT

pytest.importorskip("PyInstaller")
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

posix = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("KEROSENE_")}
# Installed for other tests, and found through our dependencies' optional imports. They only slow the build.
UNUSED = ("PIL", "numpy", "pygments", "pytest", "_pytest", "setuptools", "trio")


@dataclass
class Frozen:
    program: Path
    is_compiled: bool

    def run(self, mode, input="", **variables):
        command, env = [self.program, "-c", mode], ENVIRONMENT | variables
        return subprocess.run(command, input=input, env=env, capture_output=True, text=True, timeout=200)

    @contextlib.contextmanager
    def playing(self, **variables):
        """Yield the process, which leads a group as it would on a terminal, once a worker has answered."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command, env = [self.program, "-c", "play"], ENVIRONMENT | variables
        with subprocess.Popen(command, env=env, text=True, start_new_session=True, **pipes) as game:
            try:
                assert game.stdout.readline() == "setup\n"
                assert game.stdout.readline().startswith("ready")
                yield game
            finally:
                if game.poll() is None:
                    os.killpg(game.pid, signal.SIGKILL)


@pytest.fixture(scope="module", params=[("--onedir", True), ("--onefile", False)], ids=["folder", "file"])
def frozen(request, tmp_path_factory):
    """One folder with the core as it is installed, and one file with the core as plain Python."""
    layout, as_installed = request.param
    folder = tmp_path_factory.mktemp("frozen")
    compiled = () if as_installed else ("*.so", "*.pyd")
    ignored = shutil.ignore_patterns("__pycache__", *compiled)
    shutil.copytree(ROOT / "kerosene_async", folder / "kerosene_async", ignore=ignored)
    shutil.copy(Path(__file__).with_name("game.py"), folder)
    options = [layout, *(f"--exclude-module={name}" for name in UNUSED)]
    build = subprocess.run(
        [sys.executable, "-m", "PyInstaller", *options, "game.py"],
        cwd=folder,
        env=ENVIRONMENT | {"PYTHONPATH": str(folder), "PYINSTALLER_CONFIG_DIR": str(folder / "config")},
        capture_output=True,
        text=True,
    )
    assert build.returncode == 0, (
        build.stderr
    )  # also where this Python, lacking its library, cannot be frozen
    assert "pyi_rth_kerosene_async" in build.stderr, "install the package again, for its entry point"
    is_compiled = any((folder / "kerosene_async/_core").glob(f"*{EXTENSION_SUFFIXES[-1]}"))
    shutil.rmtree(folder / "kerosene_async")
    (program,) = (path for path in (folder / "dist").rglob("game*") if path.is_file())
    return Frozen(program, is_compiled)


@pytest.mark.parametrize(
    "variables", [{}, {"FREEZE_SUPPORT": "1"}, {"KEROSENE_INTERPRETED": "1"}], ids=lambda each: "".join(each)
)
def test_it_starts_once_and_its_pools_run_the_functions_of_its_script(frozen, variables):
    game = frozen.run("console", "squares\ncore\nquit\n", **variables)
    assert (game.returncode, game.stderr) == (0, "")
    assert game.stdout.count("setup") == game.stdout.count("saved") == 1
    assert "squares True" in game.stdout
    assert f"compiled {frozen.is_compiled}, tracking {frozen.is_compiled}" in game.stdout


def test_a_script_with_no_guard_gets_the_usual_error(frozen):
    game = frozen.run("play", UNGUARDED="1")
    assert game.returncode == 1
    assert game.stdout.count("setup") == 1
    assert "put the call of ka.run() or asyncio.run() under `if __name__ == '__main__':`" in game.stderr


def test_the_games_own_executors_work_with_every_start_method(frozen):
    game = frozen.run("executors")
    assert game.stdout.split() == ["True"] * len(multiprocessing.get_all_start_methods()), game.stderr


def test_the_tools_work_and_show_the_games_line_and_not_asyncios(frozen, tmp_path):
    trace = tmp_path / "trace.json"
    game = frozen.run("dashboard", f'trace start\njobs rest\nmem\nframe\ntrace stop "{trace}"\nquit\n')
    assert (game.returncode, game.stderr) == (0, "")
    assert re.search(r"game\.py:\d+", game.stdout), game.stdout
    assert trace.exists()


@posix
def test_sigterm_stops_it_in_order(frozen):
    with frozen.playing() as game:
        game.terminate()
        assert game.stdout.read().split() == ["saving", "saved"]  # this also waits for every child to end
        assert game.wait() == 0


@posix
def test_one_ctrl_c_stops_it_in_order(frozen):
    """The launcher of a one-file build gets the signal too, and passes it on."""
    with frozen.playing(SECONDS_TO_SAVE="1") as game:
        os.killpg(game.pid, signal.SIGINT)
        assert game.stdout.read().split() == ["saving", "saved", "interrupted"]
