"""Run modules on virtual time in a test, and fail the test if work failed unseen or leaked.

It works with any test runner. With pytest there is also the fixture `kerosene_engine`.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from types import TracebackType
from typing import Any

from .. import _checks, _time
from .._assembly import Assembly
from .._core import OWNER, Failure, Instrument
from .._engine import Engine, configure, settings_of
from .._modules import Game, GeneratorEntry, Phase, StandIns, key_of

__all__ = ["engine"]

# Idle workers of the loop's default executor and of anyio belong to the loop, which ends them.
_SHARED_WORKERS = ("asyncio_", "uvloop_", "ThreadPoolExecutor-", "AnyIO worker")
_GRACE = 0.5  # for a task or a thread that has been told to end, but was not waited for
_WAY_OUT = {"job": "let its cancellation through", "thread": "have it return sooner"}


class _Harness(Instrument):
    """Holds an engine open, and watches for unseen failures and for what outlives that engine."""

    always_yield = False  # pytest's --kerosene-always-yield sets it

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._unseen: list[Failure] = []
        self._left_behind: list[str] = []
        configure(engine, self._attach)

    async def __aenter__(self) -> Engine:
        return await self._engine.__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        try:
            await self._engine.__aexit__(kind, error, trace)
        except Exception as fatal:
            await self._check(fatal)
            raise
        if error is None or isinstance(error, Exception):
            await self._check(error)

    def _attach(self, assembly: Assembly) -> contextlib.AbstractContextManager[None]:
        self._assembly = assembly
        self._threads_before = set(threading.enumerate())
        assembly.dispatcher.instruments.attach(self)
        return contextlib.nullcontext()

    def went_unseen(self, failure: Failure) -> None:
        self._unseen.append(failure)

    def left_behind(self, kind: str, description: str) -> None:
        self._left_behind.append(f"{kind} {description} was left behind: {_WAY_OUT[kind]}")

    def _strays(self) -> Iterator[str]:
        for task in asyncio.all_tasks():
            owner = _context_of(task).get(OWNER)
            if owner is not None and owner.dispatcher is self._assembly.dispatcher:
                name = getattr(task.get_coro(), "__qualname__", task.get_name())
                yield f"task {name!r} of {owner.label} is still running: use ctx.spawn(), or end it in stop()"
        for thread in set(threading.enumerate()) - self._threads_before:
            if not (thread.daemon or thread.name.startswith(_SHARED_WORKERS)):
                yield f"thread {thread.name!r} is still running: use ctx.thread(), or join it in stop()"

    async def _check(self, error: Exception | None) -> None:
        """Once the engine has stopped, raise the findings, or add them to the error that is under way."""
        __tracebackhide__ = True
        deadline = _time.now() + _GRACE
        while (strays := list(self._strays())) and _time.now() < deadline:
            await asyncio.sleep(_time.MILLISECOND)
        settings, pools = self._assembly.settings, list(self._assembly.pools.open)
        ran = ", ".join(entry.name for entry in settings.entries)
        unseen = [each for each in self._unseen if not each.seen]
        findings = [
            *(
                f"provide has {key!r}, which replaced no module and was never read; these ran: {ran}"
                for key in settings.stand_ins.unused
            ),
            *(f"{each.source} failed unseen: {each.error!r}" for each in unseen),
            *self._left_behind,
            *(f"pool {pool.name!r} is still open: use ctx.pool()" for pool in pools),
            *strays,
        ]
        if not findings:
            return
        failure = AssertionError("\n- ".join(["the engine did not end cleanly:", *findings]))
        if errors := [each.error for each in unseen]:
            failure.__cause__ = errors[0] if len(errors) == 1 else BaseExceptionGroup("unseen", errors)
        if error is None:
            raise failure
        error.add_note(str(failure))


def _context_of(task: Any) -> Context:
    """Before Python 3.12 a task has no `get_context`, but its context is the first that it refers to."""
    found = [task.get_context()] if hasattr(task, "get_context") else gc.get_referents(task)
    return next((each for each in found if isinstance(each, Context)), Context())


def engine(
    *modules: AbstractAsyncContextManager[Any],
    game: Game | None = None,
    provide: Mapping[Any, object] | None = None,
    always_yield: bool = False,
    workers: int | None = None,
    **engine_options: Any,
) -> AbstractAsyncContextManager[Engine]:
    """For `async with`: an Engine on virtual time, driven by `step()` and `settle()`. Any thread with a loop.

    A Game among `modules` is the game. `provide` maps a type or a module's name to what `get` gives for it;
    a module of that type or name is not started. `always_yield` makes every `maybe_yield()` suspend.
    By default pool calls run as jobs, in the same order on every run, yet `ctx.thread` starts its thread;
    a number of `workers` means what it does to Engine, as do the other options.

    Leaving stops the modules, even if it is cancelled, and raises AssertionError if a failure reached nobody
    or something leaked. If another exception is on its way out, that report is added to it as a note.
    """
    games = [*(each for each in modules if isinstance(each, Game)), *([] if game is None else [game])]
    if len(games) > 1:
        raise TypeError(f"an engine runs one Game, not {len(games)}: open an engine for each")
    engine_options.setdefault("fps", None)
    if always_yield or _Harness.always_yield:
        engine_options["time_slice"] = 0
    made = Engine(
        [each for each in modules if not isinstance(each, Game)],
        game=games[0] if games else None,
        workers=0 if workers is None else workers,
        **engine_options,
    )
    configure(made, threads_without_workers=workers is None)
    if provide is not None:
        _stand_in(made, provide)
    return _Harness(made)


def _stand_in(engine: Engine, provide: Mapping[Any, object]) -> None:
    if not isinstance(provide, Mapping):
        raise TypeError(f"provide must be a mapping, not {_checks.describe(provide)}: write {{Type: fake}}")
    entries, stand_ins = list(settings_of(engine).entries), StandIns()
    for given, fake in provide.items():
        key = key_of("a key of provide must be", given)
        stand_ins.fakes[key] = fake
        matches = [
            entry
            for entry in entries
            if entry.phase is Phase.MODULES
            and (entry.name == key if isinstance(key, str) else isinstance(entry.source, key))
        ]
        if not matches and isinstance(key, str):  # a name can be misspelt
            stand_ins.unused.add(key)
        for entry in matches:
            if entry.source is not fake:  # a fake may itself be one of the modules
                entries.remove(entry)
                stand_ins.fakes.setdefault(entry.name, fake)
                if not isinstance(entry, GeneratorEntry):
                    stand_ins.fakes.setdefault(type(entry.source), fake)
    configure(engine, entries=entries, stand_ins=stand_ins)
