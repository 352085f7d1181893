"""The threads on which a web framework runs plain `def` handlers and dependencies, by priority.

Starlette and FastAPI use anyio's workers, and Litestar the loop's default executor. With either, each
priority gets threads of its own, and a call that computes gives way to higher work.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .._asyncio import AnyioThreadCalls, default_executor, size_of_executor
from .._core import Dispatcher, Job, Priority, note_queued, owner_of, users_job
from .._gate import LoopThread, referee, short_switch_interval
from ._to_thread import call_for_job


class HandlerThreads:
    """The calls that one dispatcher's jobs give to anyio. It is made for the first of them."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        import anyio

        self._loop = LoopThread.of(dispatcher.loop)
        self._usual = anyio.to_thread.current_default_thread_limiter()
        self._limiters = {each: anyio.CapacityLimiter(1) for each in Priority} | {
            Priority.MEDIUM: self._usual
        }
        self._calls: Counter[object] = Counter()  # by limiter, those that have not ended
        self._here = threading.local()
        changes = contextlib.ExitStack()
        dispatcher.at_close.append(changes.close)
        changes.enter_context(
            referee.watching(self._loop, parks=False)
        )  # or each call would start its thread
        changes.enter_context(short_switch_interval())

    async def run(self, usual: Any, job: Job[Any], fn: Any, args: Any, abandon: bool, limiter: Any) -> Any:
        if limiter is None:
            limiter = self._limiters[job.priority]
            if limiter.total_tokens != self._usual.total_tokens:
                limiter.total_tokens = self._usual.total_tokens
        place = _Place()
        self._calls[limiter] += 1
        note_queued(place, True, self._calls[limiter] <= limiter.total_tokens)
        try:
            return await usual(self._on_worker, (place, job, fn, args), abandon, limiter)
        finally:
            place.is_left = place.has_ended = True
            self._calls[limiter] -= 1
            if not self._calls[limiter]:
                del self._calls[limiter]

    def _on_worker(self, place: _Place, job: Job[Any], fn: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        place.is_left = True
        if (worker := getattr(self._here, "worker", None)) is None:
            worker = self._here.worker = referee.new_worker(self._loop)
        return referee.run_as_guest(worker, job, fn, args)


class _Place:
    """That of a call on its way to a thread."""

    is_left = has_ended = False

    def is_queued(self) -> bool:
        return not self.is_left

    def done(self) -> bool:
        return self.has_ended


def _run_for_anyio(usual: Any, fn: Any, args: Any, abandon: bool, limiter: Any) -> Any:
    job = users_job()
    dispatcher = None if job is None else owner_of(job).dispatcher
    if job is None or dispatcher is None or dispatcher.turns.admission is None or dispatcher.is_closed:
        return usual(fn, args, abandon, limiter)
    if HandlerThreads not in dispatcher.locals:
        dispatcher.locals[HandlerThreads] = HandlerThreads(dispatcher)
    return dispatcher.locals[HandlerThreads].run(usual, job, fn, args, abandon, limiter)


_anyio_calls = AnyioThreadCalls(_run_for_anyio)


class _ServersExecutor(ThreadPoolExecutor):
    """asyncio's own, except for the calls of a server's jobs. A loop cannot be rid of it, so it stays."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **options: Any) -> Future[Any]:
        job, call = users_job(), functools.partial(fn, *args, **options)
        is_served = job is not None and owner_of(job).dispatcher.turns.admission is not None
        return (is_served and call_for_job(call)) or super().submit(call)


@contextlib.contextmanager
def handler_threads(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """A default executor that the program has chosen, of another class or size than asyncio's, is kept."""
    before, ours = default_executor(loop), _ServersExecutor(thread_name_prefix="asyncio")
    is_usual = type(before) is ThreadPoolExecutor and size_of_executor(before) == size_of_executor(ours)
    if before is None or is_usual:
        loop.set_default_executor(ours)
    with _anyio_calls.covered():
        yield
