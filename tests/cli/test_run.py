import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import kerosene_async as ka
from kerosene_async._cli import main

GAME = """
import sys, threading, kerosene_async as ka

class Base(ka.Game):
    frames = 0

    async def update(self, frame):
        self.frames += 1

    async def shutdown(self, ctx):
        print(self.name, self.frames, *sys.argv[1:])

class Siege(Base):
    pass

class Needy(ka.Module):
    def __init__(self, level): ...

@ka.module
async def probe(ctx):
    print(ka.memory.snapshot().enabled, ka.default_workers(), threading.active_count())
    yield
    print(ctx.engine.stats().frames.count, round(1 / ctx.engine._assembly.frames.beat.period))

def make():
    return ka.Engine(game=Siege(), fps=None)

def fixed():
    return ka.Engine([probe], fps=30, workers=4)

def main():
    ka.run(Siege())

def nothing():
    pass
"""


@pytest.fixture(autouse=True)
def project(tmp_path):
    (tmp_path / "game.py").write_text(GAME)
    (tmp_path / "instance.py").write_text("from game import Siege\nsiege = Siege()\nsiege.name = 'mine'")
    (tmp_path / "script.py").write_text("from game import *\nka.run(Base())\nprint(__name__)")
    (tmp_path / "two.py").write_text("from game import *\nclass A(Base): pass\nclass B(Base): pass")
    (tmp_path / "empty.py").write_text("")
    (package := tmp_path / "my" / "games").mkdir(parents=True)
    (package / "__init__.py").write_text("")
    (package / "siege.py").write_text(GAME)
    (package / "__main__.py").write_text("from .siege import main\nif __name__ == '__main__': main()")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "output"),
    [
        ("game.py", "Siege 3"),
        ("game.py:Base", "Base 3"),
        ("game:make", "Siege 3"),
        ("game:main", "Siege 3"),
        ("instance.py", "mine 3"),
        ("instance:siege", "mine 3"),
        ("script.py", "Base 3\n__main__"),
        ("my.games.siege:Siege", "Siege 3"),
        ("my.games", "Siege 3"),
        ("my/games", "Siege 3"),
    ],
)
def test_every_kind_of_target_runs_once_with_the_options(kerosene, target, output):
    child = kerosene("run", target, "--frames", "3", "--no-watchdog")
    assert (child.returncode, child.stdout.strip(), child.stderr) == (0, output, "")


def test_options_override_an_engines_own_and_frames_need_no_hook(kerosene):
    child = kerosene("run", "game:fixed", "--frames=4", "--fps=200", "--threads=0", "--no-memory")
    assert child.stdout == "False 0 1\n4 200\n"


def test_memory_and_the_watchdog_are_on_unless_refused(kerosene):
    pytest.importorskip("kerosene_async.memory._hook")
    threads = 2 + (sys.platform == "win32")  # there, one more listens for a log-off
    assert kerosene("run", "game:probe", "--frames=1", "--threads=2").stdout == f"True 2 {threads}\n1 60\n"


def test_console_trace_and_the_games_own_arguments(kerosene, tmp_path):
    options = ["--console", "--trace", "out.json", "--", "--level", "2"]
    child = kerosene("run", "game:make", *options, input="step 2\ntrace\nquit\n")
    assert "Recording for" in child.stdout and child.stdout.endswith("Siege 2 --level 2\n")
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert [each["name"] for each in events].count("frame") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "problem"),
    [
        (["gmae.py"], "there is no file 'gmae.py'. Did you mean 'game.py'?"),
        (["no\nsuch/x.py"], r"there is no file 'no\nsuch/x.py'"),
        (["x" * 300 + "/game.py"], "there is no file"),
        (["my.gmaes.siege:Siege"], "there is no file or module 'my.gmaes'"),
        (["script.Siege"], "there is no file or module 'script.Siege'"),  # and the script is not run
        (["game.py:Seige"], "Did you mean 'Siege'?"),
        (["game.py:"], "lacks a part"),
        (["my"], "is a directory"),
        (["two.py"], "several to run (A, B): name one, as in two.py:A"),
        (["empty.py"], "defines no Game"),
        (["game:Needy"], "needs arguments"),
        (["game:sys"], "is not a Game"),
        (["game:nothing"], "returned None"),
        (["game:make", "--fps=30"], "fps=None"),
        (["script.py", "--trace", "game.py"], "is not a trace"),
    ],
)
def test_a_wrong_path_or_name_is_one_line_and_code_2(kerosene, args, problem):
    child = kerosene("run", *args)
    (line,) = child.stderr.splitlines()
    assert child.returncode == 2 and line.startswith("kerosene: error: ") and problem in line


def test_a_bad_thread_setting_is_one_line(kerosene):
    (line,) = kerosene("run", "game.py", KEROSENE_THREADS="four").stderr.splitlines()
    assert "KEROSENE_THREADS must be" in line


@pytest.mark.parametrize(
    "option", ["--fps=nan", "--fps=0", "--frames=1.5", "--threads=-1", "--watchdog=x", "--con"]
)
def test_a_bad_option_is_one_line_and_code_2(option, capsys):
    assert main(["run", "game.py", option]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert option.partition("=")[0] in line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "code"),
    [
        ("1 / 0", 1),
        ("sys.exit(3)", 3),
        ("signal.raise_signal(signal.SIGINT)", 130),
        ("signal.raise_signal(signal.SIGTERM)", 0),
    ],
)
def test_exit_codes_are_conventional_and_a_pipe_gets_plain_text(kerosene, tmp_path, statement, code):
    source = f"from game import *\nimport signal\nclass G(Base):\n async def render(self, frame): {statement}"
    (tmp_path / "ends.py").write_text(source)
    child = kerosene("run", "ends.py")
    assert (child.returncode, child.stdout) == (code, "G 1\n")
    assert child.stderr.count("Traceback") == (code == 1) and "\x1b" not in child.stderr


def test_an_error_in_the_games_imports_is_its_own_traceback(kerosene, tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_library")
    child = kerosene("run", "broken:Game")
    assert child.returncode == 1 and "no_such_library" in child.stderr.splitlines()[-1]
    assert "broken.py" in child.stderr.splitlines()[1]


def test_version_says_which_core_runs(kerosene):
    assert f"({'compiled' if ka.COMPILED else 'interpreted'} core" in kerosene("--version").stdout
    if not os.environ.get("KEROSENE_INTERPRETED"):
        assert "(interpreted core" in kerosene("--version", KEROSENE_INTERPRETED="1").stdout


def test_help_lists_the_options_and_no_command_is_a_mistake(capsys):
    with pytest.raises(SystemExit) as caught:
        main(["run", "--help"])
    shown = capsys.readouterr().out
    assert caught.value.code == 0
    assert all(f"--{each}" in shown for each in ("fps", "frames", "threads", "console", "dashboard", "trace"))
    assert main([]) == 2 and "usage: kerosene" in capsys.readouterr().err


@pytest.mark.slow
def test_where_memory_cannot_be_tracked_only_mem_says_so(kerosene):
    child = kerosene(
        "run", "game.py", "--console", "--no-watchdog", input="mem\nquit\n", PYTHONTRACEMALLOC="1"
    )
    assert child.stderr == "" and "Memory tracking is off because" in child.stdout


def test_a_full_path_may_have_a_drive_and_a_name_and_the_file_any_line_ends(kerosene, tmp_path):
    (path := tmp_path / "my game.py").write_text(GAME, newline="\r\n")
    for target, output in ((str(path), "Siege 1\n"), (f"{path}:Base", "Base 1\n")):
        assert kerosene("run", target, "--frames=1").stdout == output


WINDOWED = """
import logging, os, pathlib, sys, kerosene_async as ka

class Windowed(ka.Game):
    async def setup(self, ctx):
        assert sys.stdin is sys.stdout is sys.stderr is None
        ctx.spawn(self.play(ctx))

    async def play(self, ctx):
        logging.getLogger("kerosene_async").warning("unseen")
        await ctx.pool("far", 1, processes=True).run(os.getpid)
        await ka.sleep(0.7)  # the dashboard is due
        pathlib.Path("saved").write_text(await ctx.engine.console.execute("timescale"))
        ctx.engine.stop()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "code"),
    [
        ("run windowed.py --console --dashboard", 0),
        ("run broken.py", 1),
        ("run missing.py", 2),
        ("", 2),
        ("--help", 0),
        ("--version", 0),
        ("new siege", 0),
    ],
)
def test_it_needs_no_standard_streams(tmp_path, args, code):
    (tmp_path / "windowed.py").write_text(WINDOWED)
    (tmp_path / "broken.py").write_text("1 / 0")
    if sys.platform == "win32":
        python, options = (
            [Path(sys.executable).with_name("pythonw.exe")],
            {"creationflags": subprocess.DETACHED_PROCESS},
        )
    else:
        python, options = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", sys.executable], {}
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [*python, "-m", "kerosene_async", *args.split()]
    assert subprocess.call(command, cwd=tmp_path, env=env, timeout=45, **options) == code
    assert (tmp_path / "saved").exists() == ("windowed" in args)
