"""Standard input that is no terminal."""

import os
import signal
import subprocess
import sys

import pytest

from kerosene_async._tools import _session
from tests.support import python_command, run_python

posix = pytest.mark.skipif(sys.platform == "win32", reason="its twin is in test_windows.py")

GAME = """
    import sys, threading, kerosene_async as ka

    class Game(ka.Game):
        async def setup(self, ctx):
            self.engine = ctx.engine
            ctx.command("say", lambda *words: " ".join(words))
            ctx.command("count", threading.active_count)

        async def update(self, frame):
            if frame.index == {last}:
                self.engine.stop()

    ka.run(Game(), console=True, dashboard={dashboard}, watchdog=30)
"""
SCRIPT = "say Größe\n\n# a comment\ntimescale 2\nquit"


def game(last=-1, dashboard=False):
    return GAME.format(last=last, dashboard=dashboard)


def start(source, **options):
    return subprocess.Popen(python_command(source), stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


@pytest.mark.parametrize("source", ["file", "pipe"])
def test_a_script_runs_in_order_up_to_quit(source, tmp_path):
    script = tmp_path / "script"
    script.write_bytes(b"\xef\xbb\xbfSAY  a\r\nsya\r\nwait 0.01\r\nsay b\r\nquit\r\nsay c\r\n")
    with script.open() as file:
        given = {"stdin": file} if source == "file" else {"stdin": None, "input": script.read_text("utf-8")}
        child = run_python(game(), encoding="utf-8", **given)
    assert (child.returncode, child.stdout) == (0, "a\nb\nStopping.\n")
    assert child.stderr == "line 2: error: unknown command 'sya'. Did you mean 'say'?\n"


@pytest.mark.parametrize("chunk", [1, 4096])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
async def test_every_line_end_and_marked_encoding_reads_the_same(encoding, end, chunk, tmp_path, monkeypatch):
    read = _session.read_input
    monkeypatch.setattr(_session, "read_input", lambda stream, most: read(stream, min(most, chunk)))
    (tmp_path / "script").write_bytes(SCRIPT.replace("\n", end).encode(encoding))
    with (tmp_path / "script").open("rb") as file:
        assert [line async for line in _session.script_lines(file)] == SCRIPT.split("\n")


def test_an_endless_or_undecodable_line_costs_only_itself(tmp_path):
    (tmp_path / "script").write_bytes(b"say " + b"x" * 300_000 + b"\nsay Gr\xf6\xdfe\nsay ok\nquit\n")
    with (tmp_path / "script").open() as file:
        child = run_python(game(), stdin=file)
    assert child.stdout == "ok\nStopping.\n"
    assert "line 1: error: a line may have at most" in child.stderr
    assert "line 2: error: this line is not UTF-8" in child.stderr


@posix
@pytest.mark.parametrize("redirection", ["</dev/null", "<&-", "0>/dev/null", "<&- >&-"])
def test_with_nothing_to_read_the_game_runs_quietly(redirection):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *python_command(game(last=3))]
    child = subprocess.run(command, capture_output=True, timeout=45, check=False)
    assert (child.returncode, child.stdout, child.stderr) == (0, b"", b"")


@posix
@pytest.mark.parametrize("blocking", [True, False])
def test_a_silent_pipe_delays_no_exit_and_keeps_its_flags(blocking):
    reader, writer = os.pipe()
    os.set_blocking(reader, blocking)
    with open(reader, "rb") as stdin, open(writer, "wb", 0) as pipe, start(game(), stdin=stdin) as child:
        pipe.write(b"wait 0.01\nsay ready\nsay never entered")
        assert child.stdout.readline() == b"ready\n"
        child.send_signal(signal.SIGTERM)
        assert child.communicate(timeout=45) == (b"", b"")
        assert (child.returncode, os.get_blocking(reader)) == (0, blocking)


def test_when_the_reader_goes_away_the_game_stops_without_a_traceback():
    with start(game(), stdin=subprocess.PIPE) as child:
        child.stdout.close()
        child.stdin.write(b"help\n")
        child.stdin.flush()
        assert (child.wait(45), child.stderr.read()) == (0, b"")


def test_with_no_threads_no_tool_starts_one():
    env = {**os.environ, "KEROSENE_THREADS": "0"}
    child = run_python(game(dashboard=True), stdin=None, input="count\nquit\n", env=env)
    assert child.stdout == "1\nStopping.\n"


def test_on_the_null_device_the_game_runs_on():
    source = game(last=10) + "    print('done', file=sys.stderr)"
    source = source.replace("self.engine.stop()", "self.engine.stop(); print('last', file=sys.stderr)")
    null = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    child = subprocess.run(python_command(source), timeout=45, check=False, **null)
    assert child.stderr.split() == [b"last", b"done"]


def test_a_script_is_read_as_bytes_and_answered_in_what_the_code_page_has():
    env = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    with start(game(), stdin=subprocess.PIPE, env=env) as child:
        output, errors = child.communicate("# \x1a\r\nsay é模\r\nquit\r\n".encode(), timeout=45)
    assert (output.splitlines(), errors) == ([b"\xe9\\u6a21", b"Stopping."], b"")


def test_beside_a_silent_pipe_children_start_and_no_line_is_taken_after_the_end():
    source = """
        import os, subprocess, sys, kerosene_async as ka

        class Game(ka.Game):
            async def setup(self, ctx):
                ctx.spawn(self.work(ctx))

            async def work(self, ctx):
                await ka.wait_frames(5)  # by now the console is waiting for input
                subprocess.run([sys.executable, "-c", "pass"], check=True, timeout=30)
                assert await ctx.pool("far", 1, processes=True).run(os.getpid) != os.getpid()
                ctx.engine.stop()

        ka.run(Game(), console=True, watchdog=None)
        print("stopped", flush=True)
        print(input())
    """
    with start(source, stdin=subprocess.PIPE) as child:
        assert child.stdout.readline().strip() == b"stopped"
        output, errors = child.communicate(b"mine\n", timeout=45)
    assert (output.strip(), errors) == (b"mine", b"")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_the_dashboard_is_plain_text_in_a_pipe(encoding):
    env = {**os.environ, "PYTHONIOENCODING": encoding, "FORCE_COLOR": "1"}
    with start(game(dashboard=True), stdin=subprocess.PIPE, env=env) as child:
        seen = b""
        while b"mail" not in seen:
            seen += (line := child.stdout.readline())
            assert line
        seen += child.communicate(b"quit\n", timeout=45)[0]
    assert b"fps" in seen and seen.isascii() and b"\x1b" not in seen


def test_importing_the_package_and_running_a_command_imports_no_terminal_library():
    child = run_python("""
        import asyncio, sys, kerosene_async as ka

        async def main():
            async with ka.Engine() as engine:
                await engine.console.execute("frame")

        asyncio.run(main())
        print([name for name in ("rich.console", "prompt_toolkit", "argparse") if name in sys.modules])
    """)
    assert child.stdout == "[]\n"
