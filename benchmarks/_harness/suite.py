"""The scripts of the suite, by group, in the order in which they run."""

import difflib
from collections.abc import Sequence

GROUPS = {
    "programs": ("whole_game", "whole_service"),
    "frames": ("frame_pacing", "library_frames", "busy_workers", "large_heap"),
    "services": ("host_latency", "overload", "two_shares", "orderly_exit"),
    "jobs": (
        "spawn_join",
        "fork_join",
        "yield_cost",
        "queue_ping_pong",
        "socket_echo",
        "script_resume",
        "pool_calls",
    ),
}
NAMES = [name for names in GROUPS.values() for name in names]


def select(words: Sequence[str]) -> list[str]:
    """The scripts that these names of scripts and groups stand for; all of them if there are none."""
    chosen: list[str] = []
    for word in words:
        if word not in GROUPS and word not in NAMES:
            nearest = difflib.get_close_matches(word, [*NAMES, *GROUPS], 1)
            hint = f"did you mean {nearest[0]}?" if nearest else "--list shows them"
            raise LookupError(f"no benchmark or group is called {word!r}: {hint}")
        chosen += GROUPS.get(word, [word])
    return list(dict.fromkeys(chosen or NAMES))
