"""A program on a pseudo-terminal or a Windows console, and what a person would see on it."""

import codecs
import contextlib
import json
import os
import re
import select
import struct
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from tests.support import python_command

_TOKEN = re.compile(r"\x1b\[([0-?]*)[ -/]*([@-~])|([^\x1b])")

# A session of its own with the terminal as its controlling one, so that Ctrl-C is a signal.
_TAKE_TERMINAL = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"

# Wine accepts the modes for escape sequences, and then obeys none. This has prompt_toolkit treat it as a
# legacy console, and take a line that arrives all at once as typed.
LEGACY = """
from prompt_toolkit.input import win32
from prompt_toolkit.output import windows10
win32._is_win_vt100_input_enabled = windows10.is_win_vt100_enabled = lambda: False
win32.ConsoleInputReader._is_paste = staticmethod(lambda keys: False)
"""


def show(output):
    """The lines that `output` leaves on a terminal of endless height and width."""
    lines, row, column = [""], 0, 0
    for count, action, character in _TOKEN.findall(output):
        steps = int(count) if count.isdigit() else 1
        if character == "\n" or action == "B":
            row += steps
        elif character == "\r":
            column = 0
        elif character == "\b" or action == "D":
            column = max(0, column - steps)
        elif action == "A":
            row = max(0, row - steps)
        elif action == "C":
            column += steps
        elif action in ("J", "K"):
            lines[row] = "" if count == "2" else lines[row][:column]
            lines = lines[: row + 1] if action == "J" else lines
        elif character and character.isprintable():
            lines[row] = lines[row][:column].ljust(column) + character + lines[row][column + 1 :]
            column += 1
        lines += [""] * (row + 1 - len(lines))
    return "\n".join(line.rstrip() for line in lines).rstrip()


def _environment(home, env):
    usual = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "TERM")}
    return {**usual, "XDG_STATE_HOME": str(home), **env}


class PseudoTerminal:
    def __init__(self, source, home, **env):
        self._termios, self._fcntl = pytest.importorskip("termios"), pytest.importorskip("fcntl")
        self._master, self._slave = os.openpty()
        self._fcntl.ioctl(self._slave, self._termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        self.state_before = self.state()
        self.output = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")  # Ctrl-C can cut a character
        self.process = subprocess.Popen(
            python_command(_TAKE_TERMINAL + textwrap.dedent(source)),
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            start_new_session=True,
            env=_environment(home, {"TERM": "xterm", "PYTHONUTF8": "1", **env}),
        )

    def state(self):
        return self._termios.tcgetattr(self._slave), self._fcntl.fcntl(self._slave, self._fcntl.F_GETFL)

    @property
    def screen(self):
        return show(self.output)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def _pump(self):
        if not select.select([self._master], [], [], 0.02)[0]:
            return False
        self.output += self._decoder.decode(os.read(self._master, 65536))
        return True

    def expect(self, pattern):
        deadline = time.monotonic() + 30
        while not re.search(pattern, self.screen):
            assert time.monotonic() < deadline, f"never saw {pattern!r} in:\n{self.screen}"
            self._pump()

    def wait(self):
        while self.process.poll() is None:
            self._pump()
        while self._pump():
            pass
        return self.process.returncode

    def ends_within(self, seconds):
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            self._pump()
        return self.process.poll() is not None

    def hang_up(self):
        os.close(self._master)
        self._master = -1

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        for fd in (self._master, self._slave):
            with contextlib.suppress(OSError):
                os.close(fd)


class WindowsConsole:
    """Through a process between, since only one that is attached to a console can read it and type at it."""

    def __init__(self, source, home, prelude=LEGACY, **env):
        self._seat = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("windows_console.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            creationflags=subprocess.CREATE_NO_WINDOW,  # a console of its own
            env=_environment(home, env),
        )
        self.state_before = self.state()
        self._ask("start", python_command(prelude + textwrap.dedent(source)))

    def _ask(self, *request):
        print(json.dumps(request), file=self._seat.stdin, flush=True)
        answer = self._seat.stdout.readline()
        assert not answer.startswith("Traceback"), self._seat.stdout.read()
        return json.loads(answer)

    def state(self):
        return self._ask("state")

    def _look(self):
        """`screen` holds still between two looks, so that no assertion meets a half-drawn dashboard."""
        self.screen = self._ask("screen")
        return self.screen

    def type(self, keys):
        self._ask("type", keys)

    def expect(self, pattern):
        deadline = time.monotonic() + 30
        while not re.search(pattern, self._look()):
            assert time.monotonic() < deadline, f"never saw {pattern!r} in:\n{self.screen}"
            time.sleep(0.05)

    def wait(self):
        assert self.ends_within(30), f"it never ended:\n{self.screen}"
        return self._ask("poll")

    def ends_within(self, seconds):
        deadline = time.monotonic() + seconds
        while (code := self._ask("poll")) is None and time.monotonic() < deadline:
            time.sleep(0.02)
        self._look()
        return code is not None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._seat.communicate(timeout=30)


Terminal = WindowsConsole if sys.platform == "win32" else PseudoTerminal
