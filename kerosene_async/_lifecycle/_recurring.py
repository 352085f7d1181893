"""Functions that are called again and again: after a failure, or on a beat."""

from __future__ import annotations

import asyncio
import inspect
import math
import random
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from .. import _checks
from .._errors import log
from .._jobs._following import following_caller
from .._jobs._loop_clock import LoopClock
from .._jobs._owner import Owner
from .._jobs._queue import PRIORITY_OF_LEVEL
from .._jobs._spawn import not_wrapped, set_is_service, start

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Restart:
    """For `ctx.service(restart=...)`: how a service is called again after a failure.

    It waits `delay` seconds, and twice as long after each further failure, up to `max_delay`. A run that
    lasts for `window` seconds resets the delay. After `limit` restarts within `window` seconds the next
    failure is fatal; with None it never is.
    """

    delay: float = 0.1
    max_delay: float = 30
    limit: int | None = 5
    window: float = 60

    def __post_init__(self) -> None:
        _checks.number("the delay of a Restart", self.delay, zero=True)
        _checks.number("the max_delay of a Restart", self.max_delay, zero=True)
        _checks.number("the window of a Restart", self.window, infinite=True)
        if self.limit is not None:
            _checks.whole_number("the limit of a Restart, unless it is None,", self.limit, 0)


def check_async_function(where: str, fn: Any) -> None:
    if inspect.iscoroutine(fn):
        _checks.discard(fn)
        raise TypeError(
            f"{where} needs a function that it can call again, not a coroutine: "
            f"pass {_checks.describe(fn)} without calling it, or a lambda that calls it"
        )
    _checks.function(where, fn)
    _checks.takes(where, fn)


@not_wrapped
async def keep_running(owner: Owner, name: str, fn: Callable[[], Awaitable[T]], restart: Restart) -> T:
    clock = LoopClock(owner.dispatcher.loop)
    now = clock.now
    restarted_at: deque[float] = deque(maxlen=restart.limit or 0)
    delay = restart.delay
    while True:
        began_at = now()
        try:
            return await _run_once(owner, name, fn, is_service=True)
        except (Exception, asyncio.CancelledError) as error:
            while restarted_at and now() - restarted_at[0] > restart.window:
                restarted_at.popleft()
            if _ends_the_job(owner, error) or len(restarted_at) == restart.limit:
                raise
            if now() - began_at >= restart.window:
                delay = restart.delay
            delay = min(delay, max(restart.delay, restart.max_delay))
            _report(owner, error, "service %r of %s failed, and restarts in %g s", name, owner.label, delay)
        restarted_at.append(now())
        await clock.sleep(delay)
        delay *= 2
        owner.dispatcher.restarts += 1


@not_wrapped
async def keep_beat(
    owner: Owner, name: str, fn: Callable[[], Awaitable[object]], seconds: float, jitter: float, since: float
) -> None:
    """Beats that pass during a run are skipped. `since` is a reading of `loop.time()`."""
    clock = LoopClock(owner.dispatcher.loop)
    now, since = clock.now, clock.from_loop_time(since)
    beat, lateness = 0, 0.0
    keeper: Any = asyncio.current_task()
    while not keeper.cancelling():  # a run may swallow the cancellation
        # At least the next, since a loop's timers may fire a little early.
        beat = max(beat + 1, math.ceil((now() - lateness - since) / seconds))
        lateness = random.uniform(0, jitter)
        await clock.sleep(since + beat * seconds + lateness - now())
        try:
            # A grace waits for a run that began before it.
            await _run_once(owner, name, fn, is_service=_is_closing(owner))
        except (Exception, asyncio.CancelledError) as error:
            if _ends_the_job(owner, error):
                raise
            _report(owner, error, "periodic %r of %s failed, and runs again on its beat", name, owner.label)


def call_async(fn: Callable[[], Awaitable[T]]) -> Coroutine[Any, Any, T]:
    """A coroutine, named after `fn`, that calls it and awaits what it returns."""

    async def run() -> T:
        pending = fn()
        if not inspect.isawaitable(pending):
            raise TypeError(
                f"{_checks.describe(fn)} returned {_checks.describe(pending)}, which cannot be awaited: "
                "make it `async def`, or pass `lambda: pool.run(fn)` for blocking work"
            )
        return await pending

    coro: Any = run()
    coro.__qualname__ = _checks.describe(fn)
    return coro  # type: ignore[no-any-return]


async def _run_once(owner: Owner, name: str, fn: Callable[[], Awaitable[T]], is_service: bool) -> T:
    """In a job of its own. `wrap` then sees its failure, and nothing that it leaves reaches the next run.

    Before Python 3.13, a TaskGroup that fails leaves its task looking cancelled.
    """

    job = start(owner, call_async(fn), None, name)
    set_is_service(job, is_service)

    def set_level(level: int) -> None:
        job.priority = PRIORITY_OF_LEVEL[level]

    with following_caller(None, set_level):
        return await job  # type: ignore[no-any-return]


def _is_closing(owner: Owner) -> bool:
    return owner.closed or owner.dispatcher.stopping


def _ends_the_job(owner: Owner, error: BaseException) -> bool:
    """A cancellation of something that the function awaited is a failure like any other."""
    job: Any = asyncio.current_task()
    if isinstance(error, asyncio.CancelledError):
        is_in_grace = owner.is_in_grace or (owner.dispatcher.root.is_in_grace and not owner.closed)
        return bool(job.cancelling()) or (_is_closing(owner) and not is_in_grace)
    return bool(job.cancelling()) or owner.excuses(error, job.get_context())


def _report(owner: Owner, error: BaseException, text: str, *args: object) -> None:
    owner.dispatcher.failed += isinstance(error, asyncio.CancelledError)  # its job has counted any other
    log.error(text, *args, exc_info=error)
    owner.dispatcher.failures.tell(asyncio.current_task(), error)
