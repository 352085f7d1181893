from collections.abc import Callable
from types import CodeType
from typing import Any

class TracingTrap:
    """The Trap of _trap.py, for Python 3.11."""

    is_set: bool

    def set(self, action: Callable[[], object], /) -> bool: ...
    def lift(self) -> None: ...
    def place(self) -> tuple[CodeType, int, dict[str, Any]] | None: ...
