"""Who holds the memory: call `enable()` as the program starts, and `snapshot()` whenever you want to know.

Any thread may call these functions. None of them suspends, and stopping an engine does not affect them.
"""

import dataclasses as _dataclasses
import warnings as _warnings

from kerosene_async._platform import resident as _resident
from kerosene_async.memory import _tags
from kerosene_async.memory._tags import (  # for the rest of the package
    MISC_TAG,
    start_tracking,
    swap_tag,
    tag_for,
    why_off,
)

__all__ = ["Snapshot", "disable", "enable", "reset_peak", "snapshot"]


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
    if _tags.tracking:
        _at_disable = _read(enabled=False)
        _tags.stop()


def reset_peak() -> None:
    """Start the peak over from the bytes live now, if tracking is on. Any thread; never suspends."""
    _tags.reset_peak()


def snapshot() -> Snapshot:
    """Return the figures, whether tracking is on or not. Any thread; never suspends or holds up others."""
    if _tags.why_off() is None:
        return _read(enabled=True)
    held = _at_disable  # read once: another thread's disable() may replace it
    return _dataclasses.replace(held, tags=dict(held.tags), resident=_resident())


def _read(*, enabled: bool) -> Snapshot:
    live, peak, allocations, frees, by_tag = _tags.figures()
    names = _tags.names()
    tags = dict.fromkeys(names.values(), 0)
    for tag, size in by_tag.items():
        tags[names.get(tag, "misc")] += size
    largest_first = dict(sorted(tags.items(), key=lambda item: -item[1]))
    return Snapshot(live, peak, allocations, frees, largest_first, enabled, _resident())
