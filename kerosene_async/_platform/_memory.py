"""How much of this process is in RAM."""

import importlib
import mmap
import sys


def resident() -> int | None:
    """In bytes, from the system or else psutil; None with neither."""
    if sys.platform == "win32":
        from ._windows._memory import working_set

        return working_set()
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            return int(statm.read(256).split()[1]) * mmap.PAGESIZE
    except (OSError, ValueError, IndexError):
        pass
    try:
        return int(importlib.import_module("psutil").Process().memory_info().rss)
    except Exception:  # not installed, or refused with one of its own error types
        return None
