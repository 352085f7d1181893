"""Connects a running engine to standard input and output: a prompt or a script, and the dashboard."""

from __future__ import annotations

import asyncio
import codecs
import io
import json
import os
import sys
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Literal, TextIO

from .. import _time, memory
from .._errors import log
from .._platform import (
    is_usable,
    read_input,
)
from ._command import MAX_LINE, Command
from ._console import Console
from ._dashboard import Dashboard, Reading
from ._screen import LEAD, Screen
from ._text import encodable, one_line
from ._watchdog import DEFAULT_LIMIT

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
            self._say(LEAD + one_line(line), sys.stdout)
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
