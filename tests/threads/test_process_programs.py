"""Whole programs with a process pool: how they end, and how workers find their code."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support import ROOT, WINDOWS, run_python
from tests.threads.in_worker import is_alive, kill

KILLED_WITH_PARENT = sys.platform in ("linux", "win32")
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "KEROSENE_THREADS": "2"}
KEROSENE_RUN = ("-m", "kerosene_async", "run")
GUARDED = "if __name__ == '__main__':\n    ka.run(Squares())\n"
UNGUARDED = "ka.run(Squares())\n"

SQUARES = """
import dataclasses
import kerosene_async as ka

@dataclasses.dataclass
class Square:
    area: int

def square(side):
    return Square(side * side)

class Squares(ka.Game):
    async def setup(self, ctx):
        print("setup", flush=True)
        result = await ctx.pool("p", 1, processes=True).run(square, 3)
        print(result == Square(9))
        ctx.engine.stop()
"""

BUSY = """
import os, pathlib, sys, time
import kerosene_async as ka

def say(text):
    os.write(1, f"{text}\\n".encode())

def wait_for_go():
    say(os.getpid())
    while not pathlib.Path("go").exists():
        time.sleep(0.002)
    return "finished"

def run_a_program():
    import subprocess
    program = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    say(program.pid)
    program.wait()

def keep_the_gil():
    say(os.getpid())
    sum(range(10**15))

class Busy(ka.Game):
    async def setup(self, ctx):
        pool = ctx.pool("p", 2, processes=True)
        self.calls = [pool.submit(globals()[sys.argv[1]]) for _ in range(2)]
        ctx.spawn(ka.sleep(3600)).add_done_callback(lambda job: say("stopping"))

    async def shutdown(self, ctx):
        say([call.result() for call in self.calls])

if __name__ == "__main__":
    ka.run(Busy())
elif sys.argv[2:] == ["slow import"]:
    wait_for_go()
"""


def run(folder, source, *args, file="game.py"):
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_text(source)
    return subprocess.run(
        [sys.executable, *args],
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=45,
        check=False,
    )


@contextlib.contextmanager
def busy_game(folder, *args):
    """Yield the game once both workers have spoken. Afterwards, wait for them to be gone."""
    (folder / "game.py").write_text(BUSY)
    with subprocess.Popen(
        [sys.executable, "game.py", *args],
        cwd=folder,
        env=os.environ | ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as game:
        workers = []
        try:
            workers += [int(game.stdout.readline()) for _ in range(2)]
            game.workers = workers
            yield game
            game.wait()
            while workers := list(filter(is_alive, workers)):
                time.sleep(0.01)
        finally:
            game.kill()
            for pid in filter(is_alive, workers):
                kill(pid)


def press(game, key="CTRL_C"):
    """A terminal tells the game's group, and a Windows console every process."""
    if WINDOWS:
        from tests import windows

        for pid in (*game.workers, game.pid):
            windows.send_event(pid, getattr(windows, key))
    else:
        os.killpg(game.pid, signal.SIGINT)


@pytest.mark.skipif(not WINDOWS, reason="only Windows has Ctrl-Break")
def test_ctrl_break_spares_the_workers(tmp_path):
    with busy_game(tmp_path, "wait_for_go") as game:
        press(game, "BREAK")
        assert game.stdout.readline() == "stopping\n"
        (tmp_path / "go").touch()
        assert game.communicate()[0] == "['finished', 'finished']\n"
        assert game.returncode == 0


@pytest.mark.skipif(not WINDOWS, reason="elsewhere they run on")
def test_the_programs_that_calls_started_do_not_outlive_a_game_that_is_killed(tmp_path):
    with busy_game(tmp_path, "run_a_program") as game:
        game.kill()


@pytest.mark.parametrize("number", ["SIGTERM"] if WINDOWS else ["SIGKILL", "SIGABRT"])
def test_no_worker_outlives_a_game_that_is_killed_or_crashes(number, tmp_path):
    with busy_game(tmp_path, "keep_the_gil" if KILLED_WITH_PARENT else "wait_for_go") as game:
        game.send_signal(signal.Signals[number])  # on Windows, that kills
        assert game.wait() == (1 if WINDOWS else -signal.Signals[number])


def test_a_worker_that_was_still_starting_does_not_outlive_the_game(tmp_path):
    with busy_game(tmp_path, "keep_the_gil", "slow import") as game:
        game.kill()
        game.wait()
        if not KILLED_WITH_PARENT:  # elsewhere it notices only once its import has ended
            (tmp_path / "go").touch()
        assert game.communicate() == ("", "")


@pytest.mark.parametrize("when", ["in a call", "slow import"])
def test_ctrl_c_is_one_orderly_stop(when, tmp_path):
    with busy_game(tmp_path, "wait_for_go", when) as game:
        press(game)
        assert game.stdout.readline() == "stopping\n"
        (tmp_path / "go").touch()
        output, log = game.communicate()
    assert output.splitlines()[-1] == "['finished', 'finished']"
    assert (log.count("KeyboardInterrupt\n"), log.count("Traceback")) == (2, 1), log


def test_a_second_ctrl_c_takes_the_workers_along(tmp_path):
    with busy_game(tmp_path, "wait_for_go") as game:
        press(game)
        assert game.stdout.readline() == "stopping\n"
        press(game)
        assert game.wait() == 130


def test_a_pool_that_is_never_closed_does_not_hold_up_the_exit():
    source = """
        import asyncio, time, kerosene_async as ka

        async def main():
            pool = await ka.Pool("p", 1, processes=True).__aenter__()
            await pool.run(abs, 1)
            pool.submit(time.sleep, 100)
            while not pool.stats().running:
                await asyncio.sleep(0.001)

        asyncio.run(main())
    """
    assert run_python(source).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "file", "args"),
    [
        (GUARDED, "game.py", ("game.py",)),
        (GUARDED, "game.py", (*KEROSENE_RUN, "game.py")),
        ("", "game.py", (*KEROSENE_RUN, "game.py")),
        ("", "game.py", (*KEROSENE_RUN, "game.py:Squares")),
        ("", "game.py", (*KEROSENE_RUN, "game")),
        ("", "game.py", (*KEROSENE_RUN, "game.py", "--threads", "0")),
        ("", "folder/my-game.py", (*KEROSENE_RUN, "folder/my-game.py:Squares")),
        ("", "package/game.py", (*KEROSENE_RUN, "package.game")),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else "",
)
def test_workers_find_the_functions_and_classes_of_the_game(ending, file, args, tmp_path):
    result = run(tmp_path, SQUARES + ending, *args, file=file)
    assert (result.returncode, result.stdout, result.stderr) == (0, "setup\nTrue\n", "")


@pytest.mark.parametrize("args", [("game.py",), (*KEROSENE_RUN, "game.py")], ids=" ".join)
def test_a_missing_guard_is_named_and_the_game_runs_once(args, tmp_path):
    result = run(tmp_path, SQUARES + UNGUARDED, *args)
    assert (result.returncode, result.stdout) == (1, "setup\n")
    assert "under `if __name__ == '__main__':`" in result.stderr.splitlines()[-1]


def test_a_missing_guard_is_named_without_an_engine(tmp_path):
    source = (
        "import asyncio, kerosene_async as ka\n"
        "async def main():\n"
        "    async with ka.Pool('p', 1, processes=True) as pool:\n"
        "        calls = [pool.run(abs, 1) for _ in range(20)]\n"
        "        print(*await asyncio.gather(*calls, return_exceptions=True))\n"
        "asyncio.run(main())\n"
    )
    result = run(tmp_path, source, "game.py")
    assert (result.stdout.count("under `if __name__ == '__main__':`"), result.stderr) == (20, "")


def test_a_main_script_that_fails_in_the_worker_is_named(tmp_path):
    result = run(tmp_path, SQUARES + GUARDED + "else:\n    1 / 0\n", "game.py")
    assert "ZeroDivisionError" in result.stderr
    assert "exited with code 1 while it imported the main script" in result.stderr.splitlines()[-1]


def test_a_function_that_no_worker_can_import_is_explained(tmp_path):
    result = run(tmp_path, "", "-c", SQUARES + GUARDED)
    assert "top level of a module that can be imported" in result.stderr.splitlines()[-1]


def test_a_process_of_the_users_own_is_not_taken_for_a_worker(tmp_path):
    ending = (
        "import multiprocessing\n"
        "def main():\n"
        "    ka.run(Squares())\n"
        "if __name__ == '__main__':\n"
        "    multiprocessing.get_context('spawn').Process(target=main, name='kerosene-server').start()\n"
    )
    assert run(tmp_path, SQUARES + ending, "game.py").stdout == "setup\nTrue\n"


@pytest.mark.skipif(WINDOWS, reason="Windows has no such signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_to_every_process_spares_a_worker_that_is_still_starting_and_the_tracker(name, tmp_path):
    source = f"""if True:
        import os, signal, kerosene_async as ka

        class Game(ka.Game):
            async def setup(self, ctx):
                self.pool = ctx.pool("p", 1, processes=True)

            async def update(self, frame):
                if frame.index == 0:
                    self.call = self.pool.submit(abs, -1)

            async def shutdown(self, ctx):
                print(await self.call, await ctx.pool("last", 1, processes=True).run(abs, -2))

        if __name__ == "__main__":
            os.setsid()
            signal.signal(signal.{name}, signal.SIG_DFL)
            ka._jobs._timers._REMINDER = 3600  # a slow machine would be told that `shutdown` still waits
            ka.run(Game(), watchdog=None)
        elif not os.path.exists("sent"):
            open("sent", "w").close()
            os.killpg(os.getsid(0), signal.{name})  # the game's own group, which this worker has yet to leave
            print("went on", flush=True)
    """
    done = run(tmp_path, source, "game.py")
    assert (done.stdout, done.stderr, done.returncode) == ("went on\n1 2\n", "", 0)


@pytest.mark.parametrize("method", ["spawn"] if WINDOWS else ["spawn", "fork"])
def test_a_daemonic_process_can_have_a_pool_whose_workers_end_with_it(method, tmp_path):
    source = f"""if True:
        import asyncio, multiprocessing, os, kerosene_async as ka

        async def handle(connection):
            async with ka.Pool("p", 1, processes=True) as pool:
                connection.send((await pool.run(os.getpid), multiprocessing.current_process().daemon))
                await asyncio.Event().wait()

        def serve(connection):
            asyncio.run(handle(connection))

        if __name__ == "__main__":
            ours, theirs = multiprocessing.Pipe()
            multiprocessing.get_context("{method}").Process(target=serve, args=(theirs,), daemon=True).start()
            print(*ours.recv())
    """
    done = run(tmp_path, source, "game.py")
    worker, is_daemon = done.stdout.split()
    assert (is_daemon, done.stderr, done.returncode) == ("True", "", 0)
    while is_alive(int(worker)):
        time.sleep(0.01)
