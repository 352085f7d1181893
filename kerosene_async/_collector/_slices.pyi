from collections.abc import Callable
from typing import Any

class Slicer:
    """Make and use it on the loop's thread. Raises RuntimeError if Python's lists are not as it expects."""

    is_at_work: bool
    passes: int  # that it has completed
    walked: int  # the old objects that the latest pass has seen
    freed: int  # those of them that it has handed to Python's collector
    size: int  # the bytes of its tables

    def __init__(self, collect: Callable[[int], object], now: Callable[[], float], /) -> None: ...
    def begin(self, most_size: int, /) -> None:
        """Begin a pass over all objects that exist now. It is abandoned if it needs more bytes."""
    def step(self, work: int, /) -> int:
        """Visit about that many references. Return the work of the next step if that cannot be divided."""
    def abandon(self) -> None:
        """The further steps of this pass only let go of what it holds."""
    def close(self) -> None:
        """Let go of everything now."""
    def on_collection(self, phase: str, info: dict[str, Any], /) -> None:
        """For `gc.callbacks`. A full collection ends the pass, so that it finds all garbage."""
    def guard_until(self, time: float, /) -> None:
        """Until then a young collection on another thread frees nothing, and so runs no finaliser there."""
