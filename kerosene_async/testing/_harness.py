"""testing.engine: an Engine set up for a test."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from .. import _checks
from .._engine import Engine, configure, settings_of
from .._lifecycle._hooks import Phase
from .._lifecycle._plan import GeneratorEntry, StandIns, key_of
from .._module import Game
from ._inspector import Inspector


@dataclass
class Defaults:
    always_yield: bool = False  # set by pytest's --kerosene-always-yield


defaults = Defaults()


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
    if always_yield or defaults.always_yield:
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
    return Harness(made)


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


class Harness:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._inspector = Inspector()
        configure(engine, self._inspector.attached)

    async def __aenter__(self) -> Engine:
        return await self._engine.__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        try:
            await self._engine.__aexit__(kind, error, trace)
        except Exception as fatal:
            await self._annotate(fatal)
            raise
        if error is None:
            if failure := await self._inspector.verdict():
                raise failure
        elif isinstance(error, Exception):
            await self._annotate(error)

    async def _annotate(self, error: Exception) -> None:
        if failure := await self._inspector.verdict():
            error.add_note(str(failure))
