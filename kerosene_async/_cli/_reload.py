"""`kerosene run --reload`: patches the running game with each of its source files that is saved.

watchdog tells of changes, and jurigged does the patching. It must be imported before the game is.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import os
import sys
import sysconfig
import tokenize
from collections.abc import Iterator
from contextvars import Context
from pathlib import Path
from typing import Any

from jurigged.codetools import CodeFile, LineDefinition
from jurigged.register import add_sniffer
from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from .._assembly import Assembly
from .._errors import log
from ._edits import why_restart

_SETTLE = 0.1  # seconds after a file's last change, since an editor may save in several steps
_CHANGES = ("created", "modified", "moved")
_STANDARD_LIBRARY = [Path(sysconfig.get_path(each)).resolve() for each in ("stdlib", "platstdlib")]
_NOT_THE_GAMES = [*_STANDARD_LIBRARY, Path(__file__).resolve().parent.parent]


class Reloader(FileSystemEventHandler):
    """Knows the source of each of the game's modules as it was loaded."""

    def __init__(self) -> None:
        self._files: dict[str, dict[str, _Loaded]] = {}  # by real path, and then by module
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
        is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
        if is_installed or any(map(path.is_relative_to, _NOT_THE_GAMES)):
            return
        with contextlib.suppress(OSError, SyntaxError, UnicodeError):  # the import will say so
            loaded = _Loaded(module, filename, _read(filename))
            self._files.setdefault(str(path), {}).setdefault(module, loaded)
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
        frames, dispatcher = assembly.frames, assembly.dispatcher
        self._timers[path] = dispatcher.call_later(_SETTLE, frames.between_frames, lambda: self._patch(path))

    def _patch(self, path: str) -> None:
        for loaded in list(self._files[path].values()):
            loaded.patch()


@dataclasses.dataclass
class _Loaded:
    module: str
    filename: str
    source: str  # that it runs now
    code: Any = None  # jurigged's view of it, from its first change

    def patch(self) -> None:
        try:
            source = _read(self.filename)
            compile(source, self.filename, "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError) as error:
            log.error("%s is not reloaded, and the game goes on as it was: %s", self.filename, error)
            return
        if not (source.strip() and self.module in sys.modules):
            return
        if why := why_restart(ast.parse(self.source), ast.parse(source), sys.modules[self.module]):
            log.warning("%s is not reloaded, because %s: restart the game, or undo that", self.filename, why)
            return
        events: list[object] = []
        try:
            self._merge(source, events)
        except Exception as error:
            events.append(error)
        failures = [each for each in events if isinstance(each, Exception)]
        for failure in failures:
            log.error("a part of %s is not reloaded", self.filename, exc_info=failure)
        if not failures and sys.stderr is not None:
            print(f"Reloaded {os.path.basename(self.filename)}", file=sys.stderr, flush=True)

    def _merge(self, source: str, events: list[object]) -> None:
        if self.code is None:
            self.code = CodeFile(self.filename, self.module, self.source)
            self.code.associate(sys.modules[self.module])
        self.source, new = source, CodeFile(self.filename, self.module, source)
        # jurigged compares text, so it would run a statement again for a mere comment, even `ka.run(...)`.
        texts = {ast.dump(each.node): each.text for each in _statements(self.code)}
        for each in _statements(new):
            each.text = texts.get(ast.dump(each.node), each.text)
        self.code.activity[:] = [events.append]
        self.code.merge(new)


def _statements(code: Any) -> list[Any]:
    return [each for each in code.root.children if isinstance(each, LineDefinition) and each.node]


def _read(filename: str) -> str:
    with tokenize.open(filename) as file:
        return file.read()
