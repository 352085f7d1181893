"""What only Windows has, and the twins of tests that need POSIX."""

import os
import re
import subprocess
import sys

import pytest

from tests.console import test_scripts as scripts
from tests.console.support import Terminal
from tests.console.test_terminal import PROMPT, game

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs a Windows console")

# As prompt_toolkit reads a modern console, and a legacy one whenever the halves come in two reads.
NEVER_JOINS = (
    "from prompt_toolkit.input import win32; "
    "win32.ConsoleInputReader._merge_paired_surrogates = staticmethod(iter)"
)


@pytest.mark.slow
def test_a_console_without_escape_sequences_is_sent_none(tmp_path):
    with Terminal(game(dashboard=True), tmp_path) as term:
        term.expect("mail(.|\n)*" + PROMPT)
        term.type("say so\r")
        term.expect("said so\n╭─ frame .*╮\n│(.*\n)+" + PROMPT)
        assert term.screen.count("╭─ frame") == 1 and not re.search(r"\x1b|\[\??\d+[A-Za-z]", term.screen)


@pytest.mark.slow
def test_the_history_is_kept_in_the_local_application_data(tmp_path):
    with Terminal(game(), tmp_path, XDG_STATE_HOME="", LOCALAPPDATA=str(tmp_path)) as term:
        term.expect(PROMPT)
        term.type("quit\r")
        assert term.wait() == 0
    assert "quit" in (tmp_path / "kerosene" / "history").read_text()


@pytest.mark.slow
def test_a_character_that_arrives_in_halves_is_one_character(tmp_path):
    with Terminal(game(NEVER_JOINS).replace('" ".join(words)', "ascii(words)"), tmp_path) as term:
        term.expect(PROMPT)
        term.type("say 🚀🚀\x7f\r")
        term.expect(re.escape(f"said {('🚀',)!a}\n") + PROMPT)
    assert "+say 🚀\n" in (tmp_path / "kerosene" / "history").read_text("utf-8")


@pytest.mark.slow
def test_a_child_python_starts_beside_the_prompt(tmp_path):
    child = "subprocess.call([sys.executable, '-c', 'exit(7)'], timeout=20)"
    source = game("import subprocess, sys").replace('" ".join(words)', f"str({child})")
    with Terminal(source, tmp_path) as term:
        term.expect(PROMPT)
        term.type("say\r")
        term.expect("said 7\n" + PROMPT)


@pytest.mark.parametrize("stdin", ["NUL", "write-only", "closed"])
def test_with_nothing_to_read_the_game_runs_quietly(stdin, tmp_path):
    source = ("\n    import os; os.close(0)" if stdin == "closed" else "") + scripts.game(last=3)
    with (
        open(tmp_path / "file", "wb") if stdin == "write-only" else open(os.devnull, "rb") as file,
        scripts.start(source, stdin=file) as child,
    ):
        assert (*child.communicate(timeout=45), child.returncode) == (b"", b"", 0)


def test_a_silent_pipe_delays_no_exit():
    command = "lambda: signal.raise_signal(signal.SIGBREAK)"
    source = "\n    import signal" + scripts.game().replace("threading.active_count", command)
    with scripts.start(source, stdin=subprocess.PIPE) as child:
        child.stdin.write(b"wait 0.01\nsay ready\ncount\nsay never entered")
        child.stdin.flush()
        assert (child.wait(45), child.stdout.read(), child.stderr.read()) == (0, b"ready\r\n", b"")
