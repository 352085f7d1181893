"""Watches one engine for failures that reach nobody, and for what outlives it."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextvars import Context
from typing import Any

from .._jobs._job import Job
from .._jobs._owner import OWNER
from .._lifecycle._parts import Audit, Parts
from .._lifecycle._settings import Settings

# Idle workers of the loop's default executor and of anyio belong to the loop, which ends them.
_SHARED_WORKERS = ("asyncio_", "uvloop_", "ThreadPoolExecutor-", "AnyIO worker")
_GRACE = 0.5  # for a task or a thread that has been told to end, but was not waited for


class Inspector:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._unseen: list[tuple[str, BaseException]] = []
        self._audit = Audit()
        self._suspended: dict[Job[Any], None] = {}
        self._task_owners: weakref.WeakKeyDictionary[asyncio.Task[Any], Any] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def attached(self, parts: Parts) -> Iterator[None]:
        self._parts = parts
        self._threads_before = set(threading.enumerate())
        parts.audit = self._audit
        parts.dispatcher.failures.on_unseen = lambda source, error: self._unseen.append((source, error))
        parts.dispatcher.add_listener(self._on_span)
        if sys.version_info >= (3, 12):
            yield
        else:
            with self._noting_task_owners(parts.dispatcher.loop):
                yield

    def _on_span(self, kind: str, subject: Any, start: float, end: float) -> None:
        # A job ends in a step of its own, unless it is left behind: then it stays in this table.
        if kind == "job":
            if subject.done():
                self._suspended.pop(subject, None)
            else:
                self._suspended[subject] = None

    @contextlib.contextmanager
    def _noting_task_owners(self, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        """Before Python 3.12 a task does not show its context variables, so they are read as it is made."""
        usual: Any = loop.get_task_factory()

        def make(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
            task = usual(loop, coro, **options) if usual else asyncio.Task(coro, loop=loop, **options)
            context: Context | None = options.get("context")
            self._task_owners[task] = OWNER.get() if context is None else context.get(OWNER)
            return task

        loop.set_task_factory(make)
        try:
            yield
        finally:
            if loop.get_task_factory() is make:
                loop.set_task_factory(usual)

    def _stray_tasks(self) -> Iterator[str]:
        for task in asyncio.all_tasks():
            if sys.version_info >= (3, 12):
                owner = task.get_context().get(OWNER)
            else:
                owner = self._task_owners.get(task)
            if owner is not None and owner.ready is self._parts.dispatcher:
                name = getattr(task.get_coro(), "__qualname__", task.get_name())
                yield f"task {name!r} of {owner.label} is still running: use ctx.spawn(), or end it in stop()"

    def _stray_threads(self) -> Iterator[str]:
        for thread in threading.enumerate():
            if not (
                thread in self._threads_before or thread.daemon or thread.name.startswith(_SHARED_WORKERS)
            ):
                yield f"thread {thread.name!r} is still running: use ctx.thread(), or join it in stop()"

    def _unused_stand_ins(self) -> Iterator[str]:
        names = ", ".join(entry.name for entry in self._settings.entries[1:])
        for key in self._settings.stand_ins.unused:
            yield f"provide has {key!r}, which replaced no module and was never read; these ran: {names}"

    async def verdict(self) -> AssertionError | None:
        """Once the engine has stopped: what should fail the test, if anything."""
        deadline = time.monotonic() + _GRACE
        while (strays := [*self._stray_tasks(), *self._stray_threads()]) and time.monotonic() < deadline:
            await asyncio.sleep(0.001)
        unseen = [*self._unseen, *filter(None, self._audit.unread.values())]
        findings = [
            *self._unused_stand_ins(),
            *(f"{source} failed unseen: {error!r}" for source, error in unseen),
            *(
                f"job {job.get_name()!r} of {job._owner.label} was left behind: let its cancellation through"
                for job in self._suspended
            ),
            *(f"thread {name!r} was left behind: have it return sooner" for name in self._audit.left_behind),
            *(f"pool {pool.name!r} is still open: use ctx.pool()" for pool in list(self._parts.pools)),
            *strays,
        ]
        if not findings:
            return None
        failure = AssertionError("\n- ".join(["the engine did not end cleanly:", *findings]))
        errors = [error for _, error in unseen]
        if errors:
            failure.__cause__ = errors[0] if len(errors) == 1 else BaseExceptionGroup("unseen", errors)
        return failure
