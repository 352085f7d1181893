"""The scripts of the suite, by group, in the order in which they run."""

import difflib
from collections.abc import Sequence

GROUPS = {
    "jobs": (
        "spawn_join",
        "cold_spawn",
        "fork_join",
        "yield_cost",
        "hand_over",
        "queue_ping_pong",
        "free_lock",
        "socket_echo",
        "timers",
        "map_items",
        "parked_memory",
        "million_jobs",
        "import_time",
    ),
    "threads": (
        "pool_calls",
        "mailbox_messages",
        "pool_scaling",
        "pool_map",
        "busy_workers",
        "thread_requests",
        "thread_priorities",
        "process_results",
    ),
    "latency": ("wake_up", "host_latency"),
    "frames": (
        "frame_pacing",
        "pacing_with_ticker",
        "idle_frames",
        "frame_hooks",
        "frame_spawn",
        "coarse_timer",
        "sprites",
        "most_sprites",
        "collector",
    ),
    "games": (
        "vsync_60",
        "vsync_144",
        "vsync_changing",
        "script_resume",
        "script_waits",
        "many_scripts",
        "many_scopes",
        "entity_scopes",
        "tweens",
        "forked_save",
        "hosted_tick",
        "open_world",
        "asset_reorder",
        "asset_hit",
        "browser_frames",
    ),
    "services": (
        "library_frames",
        "library_latency",
        "overload",
        "easy_load",
        "whole_service",
        "middleware_cost",
        "busy_host",
        "busy_server",
        "two_shares",
        "many_shares",
        "share_cost",
        "adopted_children",
    ),
    "memory": (
        "memory_hook",
        "memory_hook_game",
        "level_load",
        "large_heap",
        "heap_shapes",
        "cache_server",
        "scene_changes",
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
