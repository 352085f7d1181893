"""What the rest of the package needs to have its allocations counted under a module's name.

Any thread may call anything here, and nothing suspends. There are no locks, so a fork or a signal handler can
never find one held.
"""

from collections.abc import Callable

MISC_TAG = 0
LIMIT = 1024  # TAG_LIMIT in _shadow.h

tracking: bool = False
"""True while tracking is on. Read it as `_tags.tracking`: a copy made by an import goes stale."""

swap_tag: Callable[[int], int]
"""Set the calling thread's tag and return the previous one. Every thread starts with `MISC_TAG`."""


def _swap_nothing(tag: int, /) -> int:
    return MISC_TAG


try:
    import kerosene_async.memory._hook as _hook
except ImportError:
    COMPILED = False
    swap_tag = _swap_nothing
else:
    COMPILED = True
    swap_tag = _hook.swap

_REASONS = {
    None: "Memory tracking is off. To turn it on, call kerosene_async.memory.enable() as the program starts.",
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

_names = {MISC_TAG: "misc"}
_ids = {"misc": MISC_TAG}


def tag_for(name: str) -> int:
    """Return the tag for a module name, always the same one. Once all are taken, new names get `MISC_TAG`."""
    if name in _ids:
        return _ids[name]
    # setdefault is atomic and every caller tries the tags in one order, so racing callers agree.
    for tag in range(LIMIT):
        if _names.setdefault(tag, name) == name:
            _ids[name] = tag
            return tag
    return MISC_TAG


def names() -> dict[int, str]:
    """Return the name of each tag given out so far."""
    return _names.copy()


def why_off() -> str | None:
    """Return None while tracking is on; otherwise say why it is off and what to do about it."""
    obstacle = _hook.obstacle() if COMPILED else "not compiled"
    _follow_hook()
    return None if tracking else _REASONS[obstacle]


def start_tracking() -> str | None:
    """Turn tracking on, or return the reason why it cannot be."""
    obstacle = _hook.start() if COMPILED else "not compiled"
    _follow_hook()
    return None if obstacle is None else _REASONS[obstacle]


def stop() -> None:
    """Turn tracking off."""
    if COMPILED:
        _hook.stop()
        _follow_hook()


def reset_peak() -> None:
    """Start the peak over."""
    if COMPILED:
        _hook.reset_peak()


def figures() -> tuple[int, int, int, int, dict[int, int]]:
    """Return live bytes, peak bytes, allocations, frees, and the live bytes of each tag that has any."""
    return _hook.figures() if COMPILED else (0, 0, 0, 0, {})


def _follow_hook() -> None:
    # Whoever writes last also looks last, so a start racing a stop cannot leave the two flags apart.
    global tracking
    while COMPILED and tracking != (counting := _hook.is_counting()):
        tracking = counting
