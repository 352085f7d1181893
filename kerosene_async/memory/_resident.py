"""The resident size of the process, which includes the memory that the hook cannot see."""

import importlib
import mmap


def resident() -> int | None:
    """Return the bytes of this process that are in RAM, from /proc or else psutil; None with neither."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            return int(statm.read(256).split()[1]) * mmap.PAGESIZE
    except (OSError, ValueError, IndexError):
        pass
    try:
        return int(importlib.import_module("psutil").Process().memory_info().rss)
    except Exception:  # not installed, or refused with one of its own error types
        return None
