"""Console: the table of commands."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._jobs._owner import Owner

if TYPE_CHECKING:
    from .._lifecycle._parts import Parts


class Console:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._commands: dict[str, tuple[Owner, Callable[..., object]]] = {}

    def _add(self, name: str, fn: Callable[..., object], owner: Owner) -> Callable[[], object]:
        """Add a module's command, and return the function that removes it."""
        self._commands[name] = (owner, fn)
        return lambda: self._commands.pop(name)
