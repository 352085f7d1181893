"""Waiting until an engine has nothing left to do right now."""

import asyncio

from .._jobs import _ready
from ._parts import Parts

_QUIET_TURNS = 10  # a wake-up through foreign futures takes a turn for each link in its chain


async def settle(parts: Parts) -> None:
    if (job := _ready.calling_job()) is not None and job._owner.ready is parts.dispatcher:
        raise RuntimeError(
            f"job {job.get_name()!r} cannot await settle(): call it from outside the engine's jobs"
        )
    quiet = 0
    wakes = parts.dispatcher.wakes
    while quiet < _QUIET_TURNS:
        idle = parts.dispatcher.is_idle() and wakes == parts.dispatcher.wakes
        wakes = parts.dispatcher.wakes
        waiting = bool(parts.office.queue) or any(pool._pending for pool in list(parts.pools))
        quiet = quiet + 1 if idle and not waiting else 0
        await asyncio.sleep(0.001 if idle and waiting and parts.workers else 0)
