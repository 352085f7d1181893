"""Connects a running engine to standard input and output: a prompt or a script, and the dashboard."""

from __future__ import annotations

import asyncio
import codecs
import functools
import io
import json
import os
import signal
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal, TextIO

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory
from prompt_toolkit.input import DummyInput, create_input
from prompt_toolkit.output import create_output

from .. import _time, memory
from .._errors import log
from .._platform import (
    STATE_DIRECTORY,
    is_usable,
    keep_ctrl_c_a_signal,
    make_blocking,
    read_input,
    undone_in_forked_child,
)
from .._threads import LoopWaker
from ._command import MAX_LINE, Command
from ._console import Console
from ._dashboard import Dashboard, Reading
from ._text import encodable, one_line
from ._watchdog import DEFAULT_LIMIT

_LEAD = "kerosene> "
_MARK_STARTS = (b"\xff", b"\xfe", b"\0")  # a byte-order mark may arrive in pieces
_REFRESH, _REFRESH_IN_A_PIPE = 0.5, 5.0
_DRAWING = 0.003  # seconds that reading and drawing the dashboard may take


class Session:
    """Runs as plain tasks and not as jobs, so that it still answers when jobs are starved."""

    def __init__(self, console: bool, dashboard: bool) -> None:
        self._reads = console
        self._shows = dashboard and sys.stdout is not None
        self._screen: Screen | None = None

    async def serve(self, console: Console) -> None:
        """Return with the terminal put back, at the latest when the engine has stopped."""
        self._console, self._assembly = console, console._assembly
        if self._assembly.running:
            task = asyncio.create_task(self._serve(), name="kerosene-console")
            self._assembly.tools.callback(task.cancel)
            await asyncio.wait([task])

    def restore_terminal(self) -> None:
        if self._screen is not None:
            self._screen.close()

    async def _serve(self) -> None:
        on_terminal = is_usable(sys.stdout) and os.environ.get("TERM") != "dumb"
        prompts = self._reads and on_terminal and is_usable(sys.stdin)
        try:
            async with asyncio.TaskGroup() as tasks:
                if prompts or (self._shows and on_terminal):
                    self._screen = Screen(prompts)
                self._refreshing = tasks.create_task(self._refresh()) if self._shows else None
                if self._screen is not None and prompts:
                    await self._serve_prompt(self._screen, tasks)
                elif self._reads:
                    await self._serve_script()
        except Exception:
            log.exception("the console failed; the game goes on without it")
        finally:
            self.restore_terminal()

    def _say(self, text: str, stream: TextIO | None) -> None:
        if not text or stream is None:  # a windowed program has no streams
            return
        try:
            print(encodable(text, stream), file=stream, flush=True)
        except OSError:  # as after `| head`. The null device takes what is still buffered.
            with suppress(OSError), open(os.devnull, "wb") as null:
                os.dup2(null.fileno(), stream.fileno())
            self._assembly.stop()

    async def _serve_script(self) -> None:
        number = 0
        async for line in script_lines(sys.stdin):
            if not self._assembly.running:
                return
            number += 1
            worked, text = await self._console._answer(line)
            self._say(text if worked else f"line {number}: {text}", sys.stdout if worked else sys.stderr)
            await asyncio.sleep(0)

    async def _serve_prompt(self, screen: Screen, tasks: asyncio.TaskGroup) -> None:
        def dashboard(show: Literal["on", "off"] | None = None) -> None:
            """Show or hide the dashboard."""
            was_shown = self._refreshing is not None and self._refreshing.cancel()
            is_wanted = not was_shown if show is None else show == "on"
            self._refreshing = tasks.create_task(self._refresh()) if is_wanted else None
            screen.show([])

        self._console._commands.maps[-1]["dashboard"] = Command("dashboard", dashboard)
        with suppress(EOFError, OSError):  # Ctrl-D, or the terminal hung up
            while True:
                entry = await screen.read(self._console._complete)
                # After as long as a hitch, the prompt comes back, and the output follows when it is ready.
                await asyncio.wait([tasks.create_task(self._run_entry(entry))], timeout=DEFAULT_LIMIT)
        self._assembly.stop()

    async def _run_entry(self, entry: str) -> None:
        for line in entry.split("\n"):  # several, if it was pasted
            self._say(_LEAD + one_line(line), sys.stdout)
            self._say(await self._console.execute(line), sys.stdout)

    def _read(self) -> Reading:
        stats, clock, beat = self._assembly.stats(), self._assembly.clock, self._assembly.frames.beat
        return Reading(_time.now(), stats, memory.snapshot(), clock.paused, clock.scale, beat.period)

    async def _refresh(self) -> None:
        screen, before = self._screen, self._read()
        color = screen is not None and type(screen.output).__name__ != "Win32Output"  # a legacy console
        dashboard = Dashboard(getattr(sys.stdout, "encoding", None), color)
        await asyncio.sleep(_REFRESH)
        while self._assembly.running:
            await self._wait_for_spare_time()
            now = self._read()
            width, height = (100, 1000) if screen is None else screen.room()
            lines = dashboard.render(before, now, max(width, 20), max(height, 1))
            if screen is None:
                self._say("\n".join(lines), sys.stdout)
            else:
                screen.show(lines)
            before = now
            await asyncio.sleep(_REFRESH_IN_A_PIPE if screen is None else _REFRESH)

    async def _wait_for_spare_time(self) -> None:
        """Wait for a gap between frames, or the dashboard would cause the hitches that it shows.

        If no such gap comes within one frame's period, none will.
        """
        dispatcher, frames = self._assembly.dispatcher, self._assembly.frames
        give_up_at = _time.now() + min(frames.beat.period, DEFAULT_LIMIT)
        while dispatcher.turns.timer is None and (now := _time.now()) < give_up_at:
            if frames.began_at is None and dispatcher.policy.frame_due_at - now > _DRAWING:
                return
            await asyncio.sleep(_time.MILLISECOND)


async def script_lines(stream: TextIO) -> AsyncGenerator[str, None]:
    """The lines of a script: UTF-8, or UTF-16 or 32 with a byte-order mark, with any kind of line end."""
    data = await read_input(stream, io.DEFAULT_BUFFER_SIZE)
    while data[:1] in _MARK_STARTS and len(data) < 4 and (more := await read_input(stream, 1)):
        data += more
    characters = codecs.getincrementaldecoder(json.detect_encoding(data))("replace")
    decoder, rest = io.IncrementalNewlineDecoder(characters, translate=True), ""
    while data:
        # Of a line that is too long, keep just enough for the console to refuse it.
        *whole, rest = (rest[: MAX_LINE + 1] + decoder.decode(data)).split("\n")
        for line in whole:
            yield line
        await asyncio.sleep(0)  # a file never makes `read` suspend
        data = await read_input(stream, io.DEFAULT_BUFFER_SIZE)
    if rest := rest + decoder.decode(b"", final=True):
        yield rest.removesuffix("\n")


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
            _LEAD,
            input=keyboard,
            output=self.output,
            history=_History(os.path.join(state, "kerosene", "history")),
            complete_while_typing=False,
            enable_suspend=True,
            erase_when_done=True,
            interrupt_exception=EOFError,
        )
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
