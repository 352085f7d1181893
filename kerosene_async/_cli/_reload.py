"""`kerosene run --reload`: patches the running game with each of its source files that is saved.

watchdog tells of changes, and jurigged does the patching. It must be imported before the game is.
"""

from __future__ import annotations

import ast
import contextlib
import os
import sys
import sysconfig
import tokenize
from collections.abc import Iterator
from contextvars import Context
from pathlib import Path
from typing import Any

from jurigged.codetools import CodeFile
from jurigged.register import add_sniffer
from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from .._assembly import Assembly
from .._errors import log
from ._edits import why_restart

_SETTLE = 0.1  # seconds after a file's last change, since an editor may save in several steps
_CHANGES = ("created", "modified", "moved")
_NOT_THE_GAMES = [
    Path(each).resolve()
    for each in (*map(sysconfig.get_path, ("stdlib", "platstdlib")), str(Path(__file__).parent.parent))
]


class Reloader(FileSystemEventHandler):
    """Knows the source of each of the game's modules as it was loaded."""

    def __init__(self) -> None:
        self._files: dict[str, list[tuple[str, str, str]]] = {}  # by real path: module, filename and source
        self._code: dict[str, Any] = {}  # jurigged's view of each module that has changed
        self._patched: dict[str, str] = {}  # and the source that it runs now
        self._timers: dict[str, Any] = {}
        self._observer = Observer()
        self._assembly: Assembly | None = None

    @contextlib.contextmanager
    def noting_imports(self) -> Iterator[None]:
        sniffer = add_sniffer(lambda name, filename: self.note(name, filename))
        self._observer.start()
        try:
            yield
        finally:
            sniffer.uninstall()
            self._observer.stop()
            self._observer.join()

    def note(self, module: str, filename: str) -> None:
        path = Path(filename).resolve()
        if {"site-packages", "dist-packages"} & set(path.parts) or any(
            map(path.is_relative_to, _NOT_THE_GAMES)
        ):
            return
        with contextlib.suppress(OSError, SyntaxError, UnicodeError):  # the import will say so
            known = self._files.setdefault(str(path), [])
            if all(module != each[0] for each in known):
                known.append((module, filename, _read(filename)))
            self._observer.schedule(self, str(path.parent))  # a watch on the file would not survive a rename

    @contextlib.contextmanager
    def patching(self, assembly: Assembly) -> Iterator[None]:
        self._assembly = assembly
        try:
            yield
        finally:
            self._assembly = None

    def on_any_event(self, event: FileSystemEvent) -> None:
        """On watchdog's thread."""
        path, assembly = os.fsdecode(event.dest_path or event.src_path), self._assembly
        if event.event_type in _CHANGES and path in self._files and assembly is not None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                assembly.dispatcher.loop.call_soon_threadsafe(self._settle, assembly, path, context=Context())

    def _settle(self, assembly: Assembly, path: str) -> None:
        if path in self._timers:
            self._timers[path].cancel()
        between_frames = assembly.frames.between_frames
        self._timers[path] = assembly.dispatcher.call_later(
            _SETTLE, between_frames, lambda: self._patch(path)
        )

    def _patch(self, path: str) -> None:
        for module, filename, loaded in self._files[path]:
            try:
                source = _read(filename)
                compile(source, filename, "exec", dont_inherit=True)
            except (OSError, SyntaxError, ValueError) as error:
                log.error("%s is not reloaded, and the game goes on as it was: %s", filename, error)
                return
            if not (source.strip() and module in sys.modules):
                continue
            running = ast.parse(self._patched.get(module, loaded))
            if why := why_restart(running, ast.parse(source), sys.modules[module]):
                log.warning("%s is not reloaded, because %s: restart the game, or undo that", filename, why)
                return
            self._patched[module] = source
            self._merge(module, filename, loaded, source)

    def _merge(self, module: str, filename: str, loaded: str, source: str) -> None:
        errors: list[object] = []
        try:
            if module not in self._code:
                self._code[module] = CodeFile(filename, module, loaded)
                self._code[module].associate(sys.modules[module])
            code = self._code[module]
            code.activity[:] = [errors.append]
            code.merge(CodeFile(filename, module, source))
        except Exception as error:
            errors.append(error)
        failures = [each for each in errors if isinstance(each, Exception)]
        for failure in failures:
            log.error("a part of %s is not reloaded", filename, exc_info=failure)
        if not failures and sys.stderr is not None:
            print(f"Reloaded {os.path.basename(filename)}", file=sys.stderr, flush=True)


def _read(filename: str) -> str:
    with tokenize.open(filename) as file:
        return file.read()
