"""Module, Game, Scene and @module: the hooks of the lifecycle, and `async with`, which needs an Engine."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypeVar, overload

from ._engine import Engine
from ._errors import ClosedError
from ._modules import BaseGame, BaseGenerator, BaseModule, BaseScene, Body, claims, private_engines

T = TypeVar("T")


class Module(BaseModule):
    """A part of a program with a life of its own. Override the hooks that you need, as `async def`.

    Hooks run as jobs on the engine's thread, and an exception in one is fatal. A frame hook that is still
    under way a quarter of a second after a stop is cancelled. `async with module:` runs it
    alone, in a private engine. Subclasses need not call `super().__init__()`.
    """

    async def __aenter__(self) -> Self:
        claim = claims.get(id(self))
        if claim is not None and claim.take("start"):
            await self.start(claim.ctx)
            return self
        if claim is not None or id(self) in private_engines:
            raise RuntimeError(f"module {self.name!r} is already running: make another instance")
        engine = private_engines[id(self)] = engine_for(self)
        try:
            await engine.__aenter__()
        except BaseException:
            del private_engines[id(self)]
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        claim = claims.get(id(self))
        if claim is not None and claim.take("stop"):
            await self.stop(claim.ctx)
        elif (engine := private_engines.get(id(self))) is not None:
            try:
                await engine.__aexit__(kind, error, trace)
            finally:
                private_engines.pop(id(self), None)


class Game(BaseGame, Module):
    """The module that starts last and stops first, and that lists the others."""


if TYPE_CHECKING:
    # A type checker compares an override with every base, so under Module no hook could ask for a Scope.
    class _SceneModule:
        async def __aenter__(self) -> Self: ...
        async def __aexit__(
            self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
        ) -> None: ...

else:
    _SceneModule = Module


class Scene(BaseScene, _SceneModule):
    """A Module whose `preload`, `start` and `stop` take its Scope, which has `replace`, `close` and `clock`.

    Start it with `await ctx.start(scene)` or `scope.replace(scene)`; an engine refuses it as a module.
    An exception in a hook closes only the scene. A type checker does not take it for a Module.
    """


class GeneratorModule(BaseGenerator[T], Module):
    """What @module makes."""

    async def __aenter__(self) -> T:  # type: ignore[override]
        if id(self) in private_engines:
            raise RuntimeError(
                f"module {self.name!r} is already entered: give it to an Engine to run it twice"
            )
        await super().__aenter__()
        try:
            return private_engines[id(self)].get(self)  # type: ignore[no-any-return]
        except LookupError:
            await self.__aexit__(None, None, None)
            raise ClosedError(f"module {self.name!r} was stopped before its `yield`") from None


def engine_for(target: Module) -> Engine:
    return Engine(game=target) if isinstance(target, Game) else Engine([target])


@overload
def module(body: Body[T], /) -> GeneratorModule[T]: ...
@overload
def module(
    *, name: str | None = None, stop_timeout: float | None = None
) -> Callable[[Body[T]], GeneratorModule[T]]: ...
def module(
    body: Body[T] | None = None, /, *, name: str | None = None, stop_timeout: float | None = None
) -> GeneratorModule[T] | Callable[[Body[T]], GeneratorModule[T]]:
    """Make a module of an async generator that takes `ctx`, and name it after the function.

    The code before its `yield` is its start, the code after is its stop, and what it yields is what
    `ctx.get` gives later modules. Both halves run in one job, so `async with` can span the `yield`.
    """
    if body is None:
        return lambda body: GeneratorModule(body, name, stop_timeout)
    return GeneratorModule(body, name, stop_timeout)
