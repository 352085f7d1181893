"""map and race: running several coroutines as the jobs of one group."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
import sys
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Iterator, Sized
from types import CoroutineType
from typing import Any, TypeVar

from .. import _checks, _time
from .._core import Job, JobGroup, MapGroup, Priority, act_for_caller, is_stopped

T = TypeVar("T")
Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int | None], object]

_END: Any = object()
_REDRAW_EVERY = 0.1


async def map(
    fn: Callable[[Item], Awaitable[Result]],
    items: Iterable[Item] | AsyncIterable[Item],
    *,
    limit: int = 20,
    priority: Priority | None = None,
    progress: bool | Progress = False,
) -> list[Result]:
    """Run `fn(item)` as a job for each item, `limit` at a time, and return the results in order.

    An item is read only when there is room for it. A failure cancels the rest and raises an
    ExceptionGroup; cancelling the call cancels its jobs. `progress=True` shows a bar on standard error;
    a function is called with `(done, total or None)` as each item ends. Scheduler's thread only.
    """
    _checks.function("map()", fn)
    limit = min(_checks.whole_number("limit", limit, 1), sys.maxsize)
    if not isinstance(items, Iterable | AsyncIterable) and not hasattr(items, "__getitem__"):
        _checks.discard(items)
        raise TypeError(f"map() needs items to iterate over, not {_checks.describe(items)}")
    name = _checks.describe(fn)
    total = len(items) if isinstance(items, Sized) else None
    done = 0

    async def run(item: Item) -> Result:
        nonlocal done
        pending = fn(item)
        if type(pending) is not CoroutineType and not inspect.isawaitable(pending):
            raise TypeError(
                f"map() needs an async function, but {name} returned {_checks.describe(pending)}: "
                "make it `async def`, or pass `lambda item: pool.run(fn, item)` for blocking work"
            )
        result = await pending
        done += 1
        if report is not None:
            report(done, total)
        return result

    source: Any = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
    with reporting("map(progress=...)", progress, name, total) as report:
        # To call an `async def` runs none of its code, so its own coroutine can be the item's job.
        is_direct = report is None and _checks.is_async_def(fn)
        async with MapGroup(priority, fn if is_direct else run, name, limit) as group:
            if isinstance(items, AsyncIterable):
                while await group.wait_for_room() and (item := await anext(source, _END)) is not _END:
                    if not group.start_item(item):
                        break
            else:
                while group.start_items(source) and await group.wait_for_room():
                    pass
    if group.is_aborting:
        raise asyncio.CancelledError(f"a job of map({name}) was cancelled")
    return group.results


def reporting(
    what: str, progress: bool | Progress, name: str, total: int | None
) -> contextlib.AbstractContextManager[Progress | None]:
    """Gives the function to report to, for the `progress` option of a map."""
    if progress is True:
        return _progress_bar(name, total)
    if progress is not False:
        _checks.plain_function(what, progress)
    return contextlib.nullcontext(None if progress is False else progress)


@functools.cache
def prepare_progress_bars() -> Callable[[], Any]:
    """Import rich, so that the first bar does not stall a frame. Return what makes a bar."""
    from rich import console, progress

    shared = console.Console(stderr=True)  # so that rich stacks bars that overlap in time
    return lambda: progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=shared,
        auto_refresh=False,
        redirect_stdout=False,
    )


@contextlib.contextmanager
def _progress_bar(name: str, total: int | None) -> Iterator[Progress]:
    """The function that it yields redraws the bar, so there is no refresh thread."""
    bar, drawn_at = prepare_progress_bars()(), _time.now()
    task = bar.add_task(name if name.isprintable() else repr(name), total=total)

    def report(done: int, total: int | None) -> None:
        nonlocal drawn_at
        bar.update(task, completed=done)
        if _time.now() - drawn_at >= _REDRAW_EVERY:
            bar.refresh()
            drawn_at = _time.now()

    with bar:
        yield report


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
            if outcomes or (isinstance(error, asyncio.CancelledError) and is_stopped(jobs[index])):
                raise  # a loser's, or a failure in its clean-up. One that a stop cancels has not won either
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
                act_for_caller(jobs[-1])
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
