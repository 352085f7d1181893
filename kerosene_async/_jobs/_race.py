"""race: the first of several waits to end."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

from .. import _checks
from . import _relations
from ._group import JobGroup
from ._job import Job

T = TypeVar("T")


async def race(*awaitables: Awaitable[T]) -> tuple[int, T]:
    """Return the index and the result of the first to end, or raise its exception. Scheduler's thread only.

    Coroutines run as jobs at the caller's priority. Those that lose are cancelled and waited for, as all are
    if the race is cancelled. Jobs, tasks and futures that lose are left as they are.
    """
    jobs: list[Job[None]] = []
    outcomes: list[tuple[int, Any, BaseException | None]] = []  # only ever the winner's

    async def run(index: int, awaitable: Awaitable[T]) -> None:
        try:
            outcome = index, await _result_of(awaitable), None
        except (Exception, asyncio.CancelledError) as error:
            if outcomes:
                raise  # a loser's cancellation, or a failure in its clean-up
            outcomes.append((index, None, error))
        else:
            outcomes.extend([] if outcomes else [outcome])
        if outcomes[0][0] == index:
            for job in jobs[:index] + jobs[index + 1 :]:
                if not job.cancelling():
                    job.cancel()  # now, before another that is due in this frame takes its step

    try:
        _check(awaitables)
        async with JobGroup() as group:
            for index, awaitable in enumerate(awaitables):
                jobs.append(group.spawn(run(index, awaitable), name=_checks.describe(awaitable)))
                if group._leader is not None:
                    _relations.act_for(jobs[-1], group._leader)
    finally:
        for awaitable in awaitables:
            _checks.discard(awaitable)  # it may have lost before its first step
    if not outcomes:
        raise asyncio.CancelledError("the jobs of race() were cancelled")
    index, result, failure = outcomes.pop()
    if failure is not None:
        try:
            raise failure
        finally:
            failure = None  # the traceback leads back to this frame
    return index, result


async def _result_of(awaitable: Awaitable[T]) -> T:
    if isinstance(awaitable, Coroutine) or not asyncio.isfuture(awaitable):
        return await awaitable
    if not awaitable.done():
        await asyncio.wait([awaitable])  # to await it would pass a cancellation on to it
    return awaitable.result()  # type: ignore[no-any-return]


def _check(awaitables: tuple[object, ...]) -> None:
    if not awaitables:
        raise ValueError("race() needs something to wait for: pass at least one awaitable")
    for each in awaitables:
        if not inspect.isawaitable(each):
            hint = "call it" if callable(each) else "pass each as an argument of its own"
            raise TypeError(f"race() needs awaitables, not {_checks.describe(each)}: {hint}")
