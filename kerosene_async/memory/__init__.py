"""Who holds the memory: call `enable()` as the program starts, and `snapshot()` whenever you want to know.

Any thread may call these functions. None of them suspends, and stopping an engine does not affect them.
There are no locks, so a fork or a signal handler can never find one held.
"""

import dataclasses as _dataclasses
import warnings as _warnings

from kerosene_async._platform import resident as _resident

try:
    import kerosene_async.memory._hook as _hook
except ImportError:
    _is_compiled = False
else:
    _is_compiled = True

__all__ = ["Snapshot", "disable", "enable", "reset_peak", "snapshot"]

MISC_TAG = 0
_TAG_LIMIT = 1024  # as in _hook.c

_REASONS: dict[str | None, str] = {
    "off": (
        "Memory tracking is off. To turn it on, call kerosene_async.memory.enable() as the program starts."
    ),
    "not compiled": (
        "Memory tracking is off because its hook was not compiled for this Python. "
        "Reinstall kerosene-async with a C compiler and Python's headers present."
    ),
    "tracemalloc": (
        "Memory tracking is off because tracemalloc started first, and would remove the hook when it stops. "
        "Call kerosene_async.memory.enable() before tracemalloc.start() or after tracemalloc.stop()."
    ),
    "displaced": (
        "Memory tracking is off because another tool removed its hook from Python's allocators. "
        "Restart the program, and call kerosene_async.memory.enable() before that tool starts."
    ),
}


@_dataclasses.dataclass(frozen=True, slots=True)
class Snapshot:
    """The figures at one moment. No figure is ever negative."""

    live: int
    """Bytes allocated while tracking was on, and not yet freed. The sum of `tags`."""
    peak: int
    """The highest `live` since tracking was turned on or `reset_peak()` was called."""
    allocations: int
    """Blocks counted so far. Resizing a block counts as a free and an allocation."""
    frees: int
    """How many of those blocks have been freed."""
    tags: dict[str, int]
    """Live bytes by the name of the module that allocated them, largest first. `misc` is all the rest."""
    enabled: bool
    """Whether tracking is on. If not, the figures above are those of the last `disable()`, or zero."""
    resident: int | None
    """Bytes of the whole process that are in RAM, tracked or not; None where the system does not say."""


_names = {MISC_TAG: "misc"}
_tags = {"misc": MISC_TAG}
_warned: set[str] = set()
_at_disable = Snapshot(live=0, peak=0, allocations=0, frees=0, tags={}, enabled=False, resident=None)


def enable() -> None:
    """Turn tracking on for the whole process; if it is on, do nothing. Any thread; never suspends.

    After a `disable()`, the figures carry on with the blocks counted before, and the peak starts over. Where
    tracking is impossible (the hook was not compiled, or tracemalloc started first) this gives one
    `RuntimeWarning` that says why, and the program goes on untracked.
    """
    reason = start_tracking()
    if reason is not None and reason not in _warned:
        _warned.add(reason)
        _warnings.warn(reason, RuntimeWarning, stacklevel=2)


def disable() -> None:
    """Turn tracking off and hold the figures still; if it is off, do nothing. Any thread; never suspends."""
    global _at_disable
    if why_off() is None:
        _at_disable = _read(enabled=False)
        _hook.stop()


def reset_peak() -> None:
    """Start the peak over from the bytes live now, if tracking is on. Any thread; never suspends."""
    if _is_compiled:
        _hook.reset_peak()


def snapshot() -> Snapshot:
    """Return the figures, whether tracking is on or not. Any thread; never suspends or holds up others."""
    if why_off() is None:
        return _read(enabled=True)
    held = _at_disable  # read once: another thread's disable() may replace it
    return _dataclasses.replace(held, tags=dict(held.tags), resident=_resident())


def _read(*, enabled: bool) -> Snapshot:
    live, peak, allocations, frees, packed = _hook.figures()
    sizes = memoryview(packed).cast("q")
    largest_first = sorted(_names.copy().items(), key=lambda item: -sizes[item[0]])
    tags = {name: sizes[tag] for tag, name in largest_first}
    return Snapshot(live, peak, allocations, frees, tags, enabled, _resident())


# For the rest of the package.


def why_off() -> str | None:
    """Return None while tracking is on; otherwise say why it is off and what to do about it."""
    return _REASONS.get(_hook.obstacle() if _is_compiled else "not compiled")


def start_tracking() -> str | None:
    """Turn tracking on, or return the reason why it cannot be."""
    _resident()  # so that what its first call imports is not counted
    return _REASONS.get(_hook.start() if _is_compiled else "not compiled")


def tag_for(name: str) -> int:
    """Return the tag for a module name, always the same one. Once all are taken, new names get `MISC_TAG`."""
    if name in _tags:
        return _tags[name]
    # setdefault is atomic and every caller tries the tags in one order, so racing callers agree.
    for tag in range(_TAG_LIMIT):
        if _names.setdefault(tag, name) == name:
            _tags[name] = tag
            return tag
    return MISC_TAG


def _swap_nothing(tag: int, /) -> int:
    return MISC_TAG


swap_tag = _hook.swap if _is_compiled else _swap_nothing
"""Set the calling thread's tag and return the previous one. Every thread starts with `MISC_TAG`."""
