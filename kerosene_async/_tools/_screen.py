"""Keeps the dashboard and the prompt at the foot of a terminal, below whatever the program prints."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TextIO

from .._platform import _terminal, undone_in_forked_child
from .._threads._reply import LoopWaker
from ._stdin import descriptor

_LONGEST_PARTIAL_LINE = 65_536


class Prompt(Protocol):
    async def read(self) -> str | None:
        """The next entry; None at Ctrl-D."""

    def erase(self) -> None:
        """Take it off the screen, and leave the cursor where it began. Any thread, with the screen held."""

    def draw(self) -> None:
        """Put it back at the cursor. Main thread, with the screen held."""


def is_terminal(stream: object) -> bool:
    """Whether we can move a cursor on it."""
    fd = descriptor(stream)
    if fd is None or os.environ.get("TERM") == "dumb":
        return False
    return _terminal.is_interactive(fd) and not _terminal.in_background(fd)


class Screen:
    """A writer erases the foot and prints at once, on its own thread; the loop then draws the foot again.

    Leaving the printing to the loop would hold back the watchdog's report for as long as the hitch lasts.
    """

    def __init__(self, out: TextIO, has_escapes: bool) -> None:
        self.out = out
        self.has_escapes = has_escapes
        self.prompt: Prompt | None = None
        self._lock = threading.RLock()
        self._panel: list[str] = []
        self._drawn = 0  # lines of the panel that are on the screen
        self._open = True
        self._waker = LoopWaker(asyncio.get_running_loop(), self.redraw)
        self._undo = contextlib.ExitStack()
        self._set_modes: Callable[[], object] = lambda: None

    @property
    def size(self) -> os.terminal_size:
        with contextlib.suppress(OSError, ValueError):
            if all(size := os.get_terminal_size(self.out.fileno())):
                # Without escape sequences wrapping cannot be turned off, and the last column would wrap.
                return size if self.has_escapes else os.terminal_size((size.columns - 1, size.lines))
        return os.terminal_size((80, 24))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        # With a timeout: a finaliser that logs while this is held takes it and a handler's lock in the
        # opposite order to other threads. A garbled line is better than a deadlock.
        locked = self._lock.acquire(timeout=1)
        try:
            yield
        finally:
            if locked:
                self._lock.release()

    def open(self) -> None:
        """Send standard output, and log handlers that write to the terminal, through here."""
        if self.has_escapes:
            self._undo.enter_context(_terminal.escapes_on(self.out.fileno()))
        if is_terminal(sys.stdin):  # an echoed key would move the cursor behind our back
            self._set_modes = self._undo.enter_context(_terminal.keys_unechoed(sys.stdin.fileno()))
        # Apart from the terminal's modes, which are not a child's to undo.
        streams = self._undo.enter_context(contextlib.ExitStack())
        self._undo.enter_context(undone_in_forked_child(streams.close))
        streams.enter_context(_terminal.on_resume(self._resumed))
        loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
        handlers = [each for logger in loggers for each in getattr(logger, "handlers", ())]
        for name in ("stdout", "stderr"):
            if is_terminal(real := getattr(sys, name)):
                relay: Any = Relay(self, real)
                self._undo.callback(relay.release)
                for handler in handlers:
                    if isinstance(handler, logging.StreamHandler) and vars(handler).get("stream") is real:
                        handler.stream = relay
                        streams.callback(setattr, handler, "stream", real)
                setattr(sys, name, relay)
                streams.callback(setattr, sys, name, real)

    def close(self) -> None:
        """Put the terminal back; the last dashboard stays to be read. Also from a signal handler."""
        with self.held():
            if self._open:
                self._open = False
                with contextlib.suppress(OSError, RuntimeError):  # hung up, or interrupted while writing
                    self._erase()
                    self.out.write("".join(f"{line}\n" for line in self._panel))
                    self.out.flush()
                self._undo.close()

    def write(self, stream: TextIO, text: str) -> None:
        """Print whole lines. Any thread."""
        with self.held():
            if self._open:
                self._erase()
                self._waker.wake()
            stream.write(text)
            stream.flush()

    def show(self, panel: list[str]) -> None:
        self._panel = panel
        self.redraw()

    def redraw(self) -> None:
        with self.held(), contextlib.suppress(OSError):
            if not self._open or _terminal.in_background(self.out.fileno()):
                return
            if self.prompt is not None:
                self.prompt.erase()
            if self._panel or self._drawn:
                self._draw_panel()
            self._drawn = len(self._panel)
            if self.prompt is not None:
                self.prompt.draw()

    def _draw_panel(self) -> None:
        if self.has_escapes:
            # Over the old lines, since erasing first would flicker. With wrapping off, a line stays one line.
            up = f"\r\x1b[{self._drawn}A" if self._drawn else ""
            lines = "".join(f"\x1b[2K{line}\n" for line in self._panel)
            self.out.write(f"{up}\x1b[?7l{lines}\x1b[?7h\x1b[J")
        else:
            _terminal.erase_rows(self.out, self._drawn)
            self.out.write("".join(f"{line}\n" for line in self._panel))
        self.out.flush()

    def _resumed(self) -> None:
        """After Ctrl-Z, the shell has written below the foot and set its own modes."""
        self._drawn = 0
        self._set_modes()
        self._waker.wake()

    def _erase(self) -> None:
        if self.prompt is not None:
            self.prompt.erase()
        if self._drawn:
            _terminal.erase_rows(self.out, self._drawn)
            self._drawn = 0


class Relay:
    """Stands in for sys.stdout or sys.stderr. It holds a line until it ends, or the foot would cover it."""

    def __init__(self, screen: Screen, real: TextIO) -> None:
        self._screen = screen
        self._real = real
        self._partial: str | None = ""  # None once released: someone may have kept a reference

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def write(self, text: str) -> int:
        with self._screen.held():
            if self._partial is None:
                return self._real.write(text)
            lines, newline, self._partial = (self._partial + text).rpartition("\n")
            if len(self._partial) > _LONGEST_PARTIAL_LINE:
                lines, newline, self._partial = lines + newline + self._partial, "\n", ""
            if newline:
                self._screen.write(self._real, lines + newline)
        return len(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))

    def release(self) -> None:
        partial, self._partial = self._partial, None
        if partial:
            with contextlib.suppress(OSError, RuntimeError):
                self._real.write(partial)
                self._real.flush()
