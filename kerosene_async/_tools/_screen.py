"""The foot of a terminal, where the dashboard and the prompt stay below what the program prints."""

from __future__ import annotations

import asyncio
import functools
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input import DummyInput, create_input
from prompt_toolkit.output import create_output

from .._platform import (
    STATE_DIRECTORY,
    is_usable,
    join_halves,
    keep_ctrl_c_a_signal,
    make_blocking,
    undone_in_forked_child,
)
from .._threads import LoopWaker
from ._command import MAX_LINE

LEAD = "kerosene> "


class _History(FileHistory):
    """Where the file cannot be used, the history lasts for this run."""

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return [*super().load_history_strings()][:1000]
        return []

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            Path(os.fsdecode(self.filename)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            super().store_string(string)


def _join_typed_halves(buffer: Buffer) -> None:
    typed = buffer.document.text_before_cursor
    if (whole := join_halves(typed)) != typed:
        buffer.document = Document(whole + buffer.document.text_after_cursor, len(whole))


class Screen:
    """Keeps the dashboard and the prompt at the foot of a terminal, below what the program prints.

    prompt_toolkit's own `patch_stdout` starts a thread and prints on the loop, so it would hold back the
    watchdog's report for as long as a hitch lasts. Here a writer erases the foot and prints at once, on its
    own thread, and the loop then draws the foot again. All else is for the main thread.
    """

    def __init__(self, prompts: bool) -> None:
        usual = (sys.stdout, sys.__stdout__, sys.stderr, sys.__stderr__)  # a wrapper writes to one of these
        streams = [each for each in usual if isinstance(each, io.TextIOWrapper) and is_usable(each)]
        self._stream = streams[0] if streams else sys.stdout
        self.output = create_output(self._stream)
        vars(self.output)["enable_cpr"] = False  # a reply that came after the exit would reach the shell
        keyboard = create_input() if is_usable(sys.stdin) else DummyInput()
        # Raw mode lasts for the whole run, and not for each prompt: an echoed key would move the cursor.
        self._raw_mode, vars(keyboard)["raw_mode"] = keyboard.raw_mode, nullcontext
        state = os.environ.get("XDG_STATE_HOME") or STATE_DIRECTORY
        self._prompt: PromptSession[str] = PromptSession(
            LEAD,
            input=keyboard,
            output=self.output,
            history=_History(os.path.join(state, "kerosene", "history")),
            complete_while_typing=False,
            enable_suspend=True,
            erase_when_done=True,
            interrupt_exception=EOFError,
        )
        for buffer in (self._prompt.default_buffer, self._prompt.search_buffer):
            buffer.on_text_insert += _join_typed_halves
        self._prompts = prompts
        self._app = self._prompt.app
        self._app.before_render += self._before_render
        self._app.after_render += lambda app: self._rendering.close()
        self._partial_lines = dict.fromkeys(streams, "")
        self._panel: list[str] = []
        self._drawn = 0  # lines of the panel that are on the screen
        self._lock = threading.RLock()
        self._is_open = True
        self._modes, self._hooks, self._rendering = ExitStack(), ExitStack(), ExitStack()
        self._waker = LoopWaker(asyncio.get_running_loop(), self._redraw)
        self._take_terminal()
        if hasattr(signal, "SIGCONT") and threading.current_thread() is threading.main_thread():
            handler = signal.signal(signal.SIGCONT, lambda number, frame: self._take_terminal())
            self._hooks.callback(signal.signal, signal.SIGCONT, handler or signal.SIG_DFL)
        for stream in streams:  # on the stream itself, which log handlers and others have kept
            vars(stream)["write"] = functools.partial(self._write, stream)
            self._hooks.callback(vars(stream).pop, "write", None)
        self._hooks.enter_context(undone_in_forked_child(self._hooks.close))  # a child leaves the modes alone

    def close(self) -> None:
        """Put the terminal back; the last dashboard stays to be read. Also from a signal handler."""
        # The terminal may have hung up, and the signal may have interrupted a write.
        with self._held(), suppress(OSError, RuntimeError):
            with self._hooks, self._modes if self._is_ours() else nullcontext():
                self._redraw()
            self._is_open = False
            while self._partial_lines:
                stream, text = self._partial_lines.popitem()
                print(text, end="", file=stream, flush=True)

    async def read(self, complete: Callable[[str], list[str]]) -> str:
        """The next entry. It raises EOFError at Ctrl-D."""
        buffer = self._prompt.default_buffer
        words = WordCompleter(lambda: complete(buffer.document.text_before_cursor), WORD=True)
        words.ignore_case = words.match_middle = True  # so that it offers all that `complete` has chosen
        with self._rendering:  # a render that fails would keep the lock
            return await self._prompt.prompt_async(
                completer=words, handle_sigint=False, set_exception_handler=False
            )

    def room(self) -> tuple[int, int]:
        """The width and the height that the dashboard may take."""
        rows, columns = self.output.get_size()
        return columns, rows - (self._prompt.reserve_space_for_menu if self._prompts else 1)

    def show(self, panel: list[str]) -> None:
        self._panel = panel
        self._redraw()

    def _is_ours(self) -> bool:
        return self._is_open and is_usable(self._stream)

    def _take_terminal(self) -> None:
        """At the start and after Ctrl-Z: the shell has written below the foot, and set its own modes."""
        self._drawn = 0
        if self._is_ours() and is_usable(sys.stdin):
            self._modes.enter_context(self._raw_mode())
            keep_ctrl_c_a_signal(sys.stdin.fileno(), ctrl_z_is_a_key=self._prompts)
        self._waker.wake()

    @contextmanager
    def _held(self) -> Iterator[None]:
        # With a timeout: a finaliser that logs while this is held takes it and a handler's lock in the
        # opposite order to other threads. A garbled line is better than a deadlock.
        locked = self._lock.acquire(timeout=1)
        try:
            yield
        finally:
            if locked:
                self._lock.release()

    def _before_render(self, app: object) -> None:
        self._rendering.enter_context(self._held())
        make_blocking(self._app.input.fileno())  # the prompt renders whenever it attaches to the loop

    def _write(self, stream: io.TextIOWrapper, text: str) -> int:
        """Hold a line until it ends, or the foot would cover it. Any thread."""
        with self._held():
            if not self._is_open:  # someone has kept this method
                return type(stream).write(stream, text)
            lines, newline, rest = (self._partial_lines[stream] + text).rpartition("\n")
            if len(rest) > MAX_LINE:
                lines, newline, rest = lines + newline + rest, "\n", ""
            self._partial_lines[stream] = rest
            if newline:
                self._draw([])
                self._waker.wake()
                type(stream).write(stream, lines + newline)
                stream.flush()
        return len(text)

    def _redraw(self) -> None:
        with self._held(), suppress(OSError):
            self._draw(self._panel)
            self._app.invalidate()

    def _draw(self, panel: list[str]) -> None:
        """Erase the prompt, and write `panel` over the old one, since erasing that first would flicker.

        The panel is no part of prompt_toolkit's layout, which would cost a frame at each key and log line.
        """
        if not self._is_ours():
            return
        if self._app.is_running:
            self._app.renderer.erase()
        if panel or self._drawn:
            self.output.cursor_up(self._drawn)
            self.output.disable_autowrap()
            for line in panel:
                self.output.erase_end_of_line()
                self.output.write_raw(f"\r{line}\r\n")  # Ctrl-C can discard the end of the last one
            self._drawn = len(panel)
            self._app.renderer.erase()  # whatever is left below
