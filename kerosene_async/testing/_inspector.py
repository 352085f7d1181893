"""Watches one engine for failures that reach nobody, and for what outlives it."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading
import weakref
from collections.abc import Iterator
from contextvars import Context
from typing import Any

from .. import _time
from .._assembly import Assembly
from .._jobs._failure import Failure
from .._jobs._instruments import Instrument
from .._jobs._owner import OWNER

# Idle workers of the loop's default executor and of anyio belong to the loop, which ends them.
_SHARED_WORKERS = ("asyncio_", "uvloop_", "ThreadPoolExecutor-", "AnyIO worker")
_GRACE = 0.5  # for a task or a thread that has been told to end, but was not waited for


_WAY_OUT = {"job": "let its cancellation through", "thread": "have it return sooner"}


class Inspector(Instrument):
    def __init__(self) -> None:
        self._unseen: list[Failure] = []
        self._left_behind: list[str] = []
        self._task_owners: weakref.WeakKeyDictionary[asyncio.Task[Any], Any] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def attached(self, assembly: Assembly) -> Iterator[None]:
        self._assembly = assembly
        self._threads_before = set(threading.enumerate())
        assembly.dispatcher.instruments.attach(self)
        if sys.version_info >= (3, 12):
            yield
        else:
            with self._noting_task_owners(assembly.dispatcher.loop):
                yield

    def went_unseen(self, failure: Failure) -> None:
        self._unseen.append(failure)

    def left_behind(self, kind: str, description: str) -> None:
        self._left_behind.append(f"{kind} {description} was left behind: {_WAY_OUT[kind]}")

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
            if owner is not None and owner.dispatcher is self._assembly.dispatcher:
                name = getattr(task.get_coro(), "__qualname__", task.get_name())
                yield f"task {name!r} of {owner.label} is still running: use ctx.spawn(), or end it in stop()"

    def _stray_threads(self) -> Iterator[str]:
        for thread in threading.enumerate():
            if not (
                thread in self._threads_before or thread.daemon or thread.name.startswith(_SHARED_WORKERS)
            ):
                yield f"thread {thread.name!r} is still running: use ctx.thread(), or join it in stop()"

    def _unused_stand_ins(self) -> Iterator[str]:
        names = ", ".join(entry.name for entry in self._assembly.settings.entries)
        for key in self._assembly.settings.stand_ins.unused:
            yield f"provide has {key!r}, which replaced no module and was never read; these ran: {names}"

    async def verdict(self) -> AssertionError | None:
        """Once the engine has stopped: what should fail the test, if anything."""
        deadline = _time.now() + _GRACE
        while (strays := [*self._stray_tasks(), *self._stray_threads()]) and _time.now() < deadline:
            await asyncio.sleep(0.001)
        unseen = [(each.source, each.error) for each in self._unseen if not each.seen]
        findings = [
            *self._unused_stand_ins(),
            *(f"{source} failed unseen: {error!r}" for source, error in unseen),
            *self._left_behind,
            *(
                f"pool {pool.name!r} is still open: use ctx.pool()"
                for pool in list(self._assembly.pools.open)
            ),
            *strays,
        ]
        if not findings:
            return None
        failure = AssertionError("\n- ".join(["the engine did not end cleanly:", *findings]))
        errors = [error for _, error in unseen]
        if errors:
            failure.__cause__ = errors[0] if len(errors) == 1 else BaseExceptionGroup("unseen", errors)
        return failure
