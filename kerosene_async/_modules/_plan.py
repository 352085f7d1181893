"""Checks what was passed as modules, and gives the three kinds one shape."""

from __future__ import annotations

import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any

from .. import _checks
from .._core import calling_job
from .._frames import FRAME_HOOKS, PRESENT
from .._jobs import Timeouts, timeouts_for
from ._ctx import Ctx
from ._hints import check_takes_frame, signature_of
from ._hooks import (
    BaseGame,
    BaseGenerator,
    BaseModule,
    BaseScene,
    Claim,
    Phase,
    call_once,
    claims,
    private_engines,
)


class GeneratorManager:
    """Unlike contextlib's, it keeps the generator from the loop.

    A closing loop closes every generator that it knows of, and that fails for one which was left behind.
    """

    def __init__(self, generator: AsyncGenerator[Any, None]) -> None:
        self._generator = generator

    async def __aenter__(self) -> Any:
        hooks = sys.get_asyncgen_hooks()  # this thread's, which a generator takes at its first anext()
        sys.set_asyncgen_hooks(None, None)
        try:
            first_half = anext(self._generator)
        finally:
            sys.set_asyncgen_hooks(*hooks)
        try:
            return await first_half
        except StopAsyncIteration:
            raise RuntimeError(
                "it returned without a `yield`: put one between its start and its stop"
            ) from None

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            await (anext(self._generator) if error is None else self._generator.athrow(error))
        except StopAsyncIteration:
            return
        await self._generator.aclose()
        raise RuntimeError("it yielded twice: keep one `yield`, and give repeated work to ctx.service()")


NOT_YET: Any = object()


class Entry:
    """Any async context manager, as a module."""

    def __init__(self, source: Any, name: str, phase: Phase, timeouts: Timeouts) -> None:
        self.source = source
        self.name = name
        self.phase = phase
        self.timeouts = timeouts
        self.provides: Any = NOT_YET
        self.frame_hooks: dict[str, Callable[..., Awaitable[object]]] = {}
        self._manager: AbstractAsyncContextManager[Any] = source

    def release(self) -> None:
        """It has stopped, so another engine may run it."""

    async def preload(self, ctx: Ctx) -> None:
        pass

    async def start(self, ctx: Ctx) -> None:
        self.provides = await self._manager.__aenter__()

    async def stop(self, ctx: Ctx, interruption: BaseException | None) -> None:
        if interruption is None:
            await self._manager.__aexit__(None, None, None)
        else:
            await self._manager.__aexit__(type(interruption), interruption, interruption.__traceback__)


class GeneratorEntry(Entry):
    async def start(self, ctx: Ctx) -> None:
        self._manager = GeneratorManager(self.source.body(ctx))
        await super().start(ctx)


class ClassEntry(Entry):
    def __init__(self, source: BaseModule, name: str, phase: Phase, timeouts: Timeouts) -> None:
        super().__init__(source, name, phase, timeouts)
        self.provides = source
        self._claim: Claim | None = None
        for kind in ("preload", "start", "stop"):
            _checked_hook(source, kind)
        for kind in FRAME_HOOKS:
            if _has_frame_hook(source, kind):
                self.frame_hooks[kind] = hook = _checked_hook(source, kind)
                check_takes_frame(f"{type(source).__name__}.{kind}", hook)
        for kind, games_kind in (("start", "setup"), ("stop", "shutdown")):
            if isinstance(source, BaseGame):
                _checked_hook(source, games_kind)
            else:
                _check_is_not_misnamed(source, kind, games_kind)

    def release(self) -> None:
        if self._claim is not None:
            claims.pop(id(self.source), None)
            self._claim = None

    async def preload(self, ctx: Ctx) -> None:
        claim = Claim(self.source, ctx, calling_job())
        if claims.setdefault(id(self.source), claim) is not claim:
            raise RuntimeError(f"module {self.name!r} is already running in an engine: make another instance")
        self._claim = claim
        await self.source.preload(ctx)

    async def start(self, ctx: Ctx) -> None:
        await (super().start(ctx) if self._is_entered_for("start") else self.source.start(ctx))
        self.provides = self.source

    async def stop(self, ctx: Ctx, interruption: BaseException | None) -> None:
        await (super().stop(ctx, interruption) if self._is_entered_for("stop") else self.source.stop(ctx))

    def _is_entered_for(self, hook: str) -> bool:
        """Whether to reach `hook` through `__aenter__` or `__aexit__`, which a subclass may have overridden.

        In a module's own `async with`, those are on the stack already, in the caller's task.
        """
        if self._claim is None or self.phase is Phase.ENGINE or id(self.source) in private_engines:
            return False
        self._claim.expects = hook
        return True


class GameEntry(ClassEntry):
    """Calls `setup` and `shutdown` itself, where an override has kept `start` or `stop` from doing so."""

    async def start(self, ctx: Ctx) -> None:
        await super().start(ctx)
        await call_once(self.source, "setup", ctx)

    async def stop(self, ctx: Ctx, interruption: BaseException | None) -> None:
        try:
            await super().stop(ctx, interruption)
        finally:
            await call_once(self.source, "shutdown", ctx)


def _is_async(hook: Any) -> bool:
    return inspect.iscoroutinefunction(hook) or inspect.iscoroutinefunction(inspect.unwrap(hook))


def _has_frame_hook(source: BaseModule, kind: str) -> bool:
    if kind == PRESENT:  # a common word, so a plain method, property or value of that name is left alone
        return _is_async(inspect.getattr_static(source, kind, None))
    return getattr(getattr(source, kind), "__func__", None) is not getattr(BaseModule, kind)


def _checked_hook(source: BaseModule, kind: str) -> Any:
    hook = getattr(source, kind)
    if inspect.isasyncgenfunction(hook):
        raise TypeError(f"{type(source).__name__}.{kind} is a hook, so it cannot `yield`: use @module")
    if not _is_async(hook):
        raise TypeError(f"{type(source).__name__}.{kind} is a hook, so it must be `async def`")
    return hook


def check_has_present(entries: list[Entry]) -> None:
    """For vsync. A scene's hook does not count, since nothing would flip the display between two scenes."""
    if not any(PRESENT in entry.frame_hooks for entry in entries):
        raise TypeError(
            "vsync=True needs the game or a module, and not only a scene, to have "
            "`async def present(self, frame)`: move the call that flips the display there"
        )


def _check_is_not_misnamed(source: BaseModule, hook: str, games_hook: str) -> None:
    """A Module and a Game name these hooks differently. Mixed up, one would never run, and lose a save."""
    kind = type(source)
    games = getattr(kind, games_hook, None)
    if (
        getattr(kind, hook) is getattr(BaseModule, hook)
        and inspect.iscoroutinefunction(games)
        and "ctx" in signature_of(games).parameters
    ):
        raise TypeError(f"{kind.__name__}.{games_hook} is a Game's hook, and would never run: call it {hook}")


def plan(modules: Iterable[object], game: BaseGame | None, timeouts: Timeouts) -> list[Entry]:
    """Every module, in start order."""
    if game is not None and not isinstance(game, BaseGame):
        raise TypeError(
            f"game must be an instance of a Game subclass, not {_checks.describe(game)}{_hint(game)}"
        )
    if game is not None and not callable(game.modules):
        raise TypeError(f"{game.name}.modules must be a method: write `def modules(self): return [...]`")
    given = _as_list("modules", modules) + (
        _as_list("Game.modules()", game.modules()) if game is not None else []
    )
    sources: list[tuple[object, Phase]] = [(source, Phase.MODULES) for source in given]
    if game is not None:
        sources.append((game, Phase.GAME))
    entries: dict[str, Entry] = {}
    for source, phase in sources:
        if isinstance(source, BaseScene):
            raise TypeError(
                f"{source.name} is a Scene, not one of an engine's modules: start it from a game's setup "
                f"or a module's start, with `await ctx.start({type(source).__name__}())`"
            )
        entry = _entry(source, phase, timeouts, entries)
        twin = next((other for other in entries.values() if other.source is source), entry)
        if twin.name in entries:
            raise ValueError(f"two modules are named {twin.name!r}: list it once, or give one another `name`")
        entries[entry.name] = entry
    return list(entries.values())


def scene_entry(source: object, timeouts: Timeouts) -> Entry:
    if isinstance(source, BaseGame):
        raise TypeError(f"{source.name} is a Game, and an engine has only one: subclass Scene instead")
    entry = _entry(source, Phase.MODULES, timeouts, {})
    if isinstance(entry, ClassEntry):
        _check_lists_no_modules(entry.source)
    return entry


def _check_lists_no_modules(scene: BaseModule) -> None:
    kind = type(scene)
    method = getattr(kind, "modules", None)
    if inspect.isfunction(method) and len(signature_of(method).parameters) == 1:
        raise TypeError(
            f"{kind.__name__}.modules is a Game's hook, and would never run: list them in the game, "
            "or rename it and start each in the scene's start, with `await ctx.start(module)`"
        )


def engines_own(module: BaseModule, others: list[Entry], timeouts: Timeouts) -> Entry:
    name = module.name
    while any(other.name == name for other in others):  # no name is reserved
        name = f"engine-{name}"
    return ClassEntry(module, name, Phase.ENGINE, timeouts)


def _as_list(what: str, modules: Any) -> list[object]:
    if isinstance(modules, BaseGame):
        raise TypeError(f"{modules.name} is a Game, not a list of modules: pass it as Engine(game=...)")
    if not isinstance(modules, Iterable) or isinstance(modules, str):
        _checks.discard(modules)
        raise TypeError(f"{what} must be a list of modules, not {_checks.describe(modules)}: write [...]")
    return list(modules)


def _entry(source: Any, phase: Phase, timeouts: Timeouts, earlier: dict[str, Entry]) -> Entry:
    if isinstance(source, BaseGame) and phase is not Phase.GAME:
        raise TypeError(f"{source.name} is a Game, not one of its modules: pass it as Engine(game=...)")
    if isinstance(source, BaseModule):
        name = _checks.name("a module", source.name)
        timeouts = timeouts_for(f"{name}.stop_timeout", source.stop_timeout, timeouts)
        if isinstance(source, BaseGenerator):
            return GeneratorEntry(source, name, phase, timeouts)
        return (GameEntry if phase is Phase.GAME else ClassEntry)(source, name, phase, timeouts)
    if not isinstance(source, AbstractAsyncContextManager):
        _checks.discard(source)
        raise TypeError(
            f"{_checks.describe(source)} is not a module or an async context manager{_hint(source)}"
        )
    own_name = getattr(source, "name", None)
    if isinstance(own_name, str) and own_name:
        return Entry(source, own_name, phase, timeouts)
    # It has no name to choose, so two of a kind are numbered.
    name = stem = getattr(getattr(source, "gen", None), "__name__", type(source).__name__)
    number = 1
    while name in earlier:
        number += 1
        name = f"{stem}-{number}"
    return Entry(source, name, phase, timeouts)


def _hint(source: object) -> str:
    if inspect.isasyncgenfunction(source) or inspect.isasyncgen(source):
        return ": decorate the function with @module, and pass it without calling it"
    if callable(source) and not isinstance(source, BaseModule):
        return f": call it, as in {_checks.describe(source)}()"
    return ": subclass Module or Game, or use @module"


class StandIns:
    """A test's fakes, by the key under which `get` gives them."""

    def __init__(self) -> None:
        self.fakes: dict[type | str, Any] = {}
        self.unused: set[type | str] = set()  # names that matched no module, and that nobody has asked for


def key_of(what: str, key: object) -> type | str:
    if isinstance(key, BaseGenerator):
        return key.name
    if not isinstance(key, type | str):
        raise TypeError(f"{what} a @module function, a class or a module's name, not {_checks.describe(key)}")
    return key


def find(
    key: object, visible: list[Entry], stand_ins: StandIns, asker: str, scenes: Callable[[], list[Entry]]
) -> Any:
    """What `get(key)` gives: a test's stand-in, else the first match among `visible`.

    `scenes()` lists those that are open, only to explain a miss.
    """
    key = key_of("get() needs", key)
    if key in stand_ins.fakes:
        stand_ins.unused.discard(key)
        return stand_ins.fakes[key]
    for entry in visible:
        if entry.provides is not NOT_YET and (
            entry.name == key if isinstance(key, str) else isinstance(entry.provides, key)
        ):
            return entry.provides
    wanted = repr(key) if isinstance(key, str) else key.__qualname__
    for entry in scenes():
        if entry not in visible and (
            entry.name == key if isinstance(key, str) else isinstance(entry.provides, key)
        ):
            raise LookupError(
                f"{asker} cannot get {wanted}: it is a scene, which only itself and the scenes within it "
                "can get. Keep the instance that you started, or call get() on the scope that "
                "ctx.start() or replace() returned."
            )
    names = [entry.name + " (not started yet)" * (entry.provides is NOT_YET) for entry in visible]
    raise LookupError(
        f"{asker} found no module that provides {wanted}, among: {', '.join(names)}. "
        "A module sees those listed before it, once they have started."
    )
