"""Module, @module and Game: what users write."""

from __future__ import annotations

import enum
import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, overload

from .. import _checks
from .._errors import ClosedError
from .._frames._frame import Frame
from ._ctx import Ctx

if TYPE_CHECKING:
    from .._engine import Engine


class Phase(enum.IntEnum):
    """The order in which modules start. They stop in reverse."""

    ENGINE = 0
    """The engine's own parts."""
    MODULES = 1
    """The modules, in the order given."""
    GAME = 2


class _ClassName:
    def __get__(self, instance: object, kind: type) -> str:
        return kind.__name__


class Module:
    """A part of a program with a life of its own. Override the hooks that you need, as `async def`.

    Hooks run as jobs on the engine's thread, and an exception in one is fatal. A frame hook that is still
    under way a quarter of a second after a stop is cancelled. `async with module:` runs it
    alone, in a private engine. Subclasses need not call `super().__init__()`.
    """

    if TYPE_CHECKING:
        name: str
        stop_timeout: float | None
    else:
        name = _ClassName()
        stop_timeout = None  # the engine's

    _make_engine: ClassVar[Callable[[Module], Engine]]  # set by the floor above
    _private_engine = None  # type: Engine | None
    _hosted_in = None  # type: Ctx | None

    async def preload(self, ctx: Ctx) -> None:
        """Runs before any module's `start`, and may use jobs and pools. A stop cancels it."""

    async def start(self, ctx: Ctx) -> None:
        """Runs once earlier modules have started. A stop cancels it, and then `stop` does not run."""

    async def stop(self, ctx: Ctx) -> None:
        """Runs once the module's jobs, threads and pools have ended. Left behind after `stop_timeout`."""

    async def fixed_update(self, frame: Frame) -> None:
        """Runs `fixed_hz` times per second of game time, at most 8 times a frame."""

    async def update(self, frame: Frame) -> None:
        """Runs once a frame, paused or not."""

    async def render(self, frame: Frame) -> None:
        """Runs once a frame, after the jobs that the frame waits for."""

    async def __aenter__(self) -> Self:
        if self._hosted_in is not None and self._hosted_in._is_entering():  # an override called us
            await self.start(self._hosted_in)
            return self
        if self._hosted_in is not None or self._private_engine is not None:
            raise RuntimeError(f"module {self.name!r} is already running: make another instance")
        engine = Module._make_engine(self)
        object.__setattr__(self, "_private_engine", engine)
        try:
            await engine.__aenter__()
        except BaseException:
            object.__setattr__(self, "_private_engine", None)
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if (engine := self._private_engine) is not None:
            try:
                await engine.__aexit__(kind, error, trace)
            finally:
                object.__setattr__(self, "_private_engine", None)
        elif self._hosted_in is not None:
            await self.stop(self._hosted_in)


class Game(Module):
    """The module that starts last and stops first, and that lists the others."""

    def modules(self) -> Iterable[AbstractAsyncContextManager[Any]]:
        """The modules to start before the game, in order. Called once, when the engine is made."""
        return ()

    async def setup(self, ctx: Ctx) -> None:
        """The game's `start`: every module is running, and frames begin when it returns."""

    async def shutdown(self, ctx: Ctx) -> None:
        """The game's `stop`: frames and tickers have halted, and every module is still running.

        The game's own jobs have ended and its scopes have closed; its own registries are still full.
        """

    async def start(self, ctx: Ctx) -> None:
        """Calls `setup`: override that instead."""
        await self.setup(ctx)

    async def stop(self, ctx: Ctx) -> None:
        """Calls `shutdown`: override that instead."""
        await self.shutdown(ctx)


T = TypeVar("T")
Body = Callable[[Ctx], AsyncIterator[T]]


class GeneratorModule(Module, Generic[T]):
    """Holds only the function, so any number of engines can use it."""

    def __init__(self, body: Body[T], name: str | None, stop_timeout: float | None) -> None:
        if not inspect.isasyncgenfunction(body):
            raise TypeError(
                f"@module needs an async generator, and {_checks.describe(body)} is not one: "
                "write `async def`, with one `yield` between its start and its stop"
            )
        try:
            inspect.signature(body).bind(None)
        except TypeError:
            raise TypeError(f"@module needs {_checks.describe(body)} to take one argument, ctx") from None
        self.body = body
        self.name = getattr(getattr(body, "func", body), "__name__", "module") if name is None else name
        self.stop_timeout = stop_timeout
        self.__doc__ = body.__doc__

    def __repr__(self) -> str:
        return f"<module {self.name!r}>"

    if not TYPE_CHECKING:

        def __call__(self, *args, **kwargs):
            raise TypeError(f"{self.name} is a module already: pass it without calling it")

    async def __aenter__(self) -> T:  # type: ignore[override]
        if self._private_engine is not None:
            raise RuntimeError(
                f"module {self.name!r} is already entered: give it to an Engine to run it twice"
            )
        await super().__aenter__()
        assert self._private_engine is not None
        try:
            return self._private_engine.get(self)
        except LookupError:
            await self.__aexit__(None, None, None)
            raise ClosedError(f"module {self.name!r} was stopped before its `yield`") from None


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
