"""The kinds of module that users write: Module, Game, Scene and @module, each with its Entry."""

from __future__ import annotations

import inspect
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from .. import _checks, _platform
from .._core import calling_job
from .._errors import ClosedError
from .._frames import Frame
from ._ctx import Ctx, Scope, new_engine
from ._parts import Provider
from ._runner import Entry

T = TypeVar("T")
Body = Callable[[Ctx], AsyncIterator[T]]

# Both are by the id of the instance, since the engine stores nothing in a user's object.
_running: dict[int, ClassEntry] = {}
_private_engines: dict[int, Any] = {}  # of the modules that are in their own `async with`

_platform.in_forked_child(_running.clear)
_platform.in_forked_child(_private_engines.clear)


class _ClassName:
    def __get__(self, instance: object, kind: type) -> str:
        return kind.__name__


class _Common:
    """What a Module and a Scene have in common, also to a type checker."""

    if TYPE_CHECKING:
        name: str
        stop_timeout: float | None
    else:
        name = _ClassName()
        stop_timeout = None  # the engine's

    async def fixed_update(self, frame: Frame) -> None:
        """Runs `fixed_hz` times per second of game time."""

    async def update(self, frame: Frame) -> None:
        """Runs once a frame, paused or not."""

    async def render(self, frame: Frame) -> None:
        """Runs once a frame, after the jobs that the frame waits for."""

    async def __aenter__(self) -> Self:
        entry = _running.get(id(self))
        if entry is not None and await entry.run_if_expected("start"):
            return self
        if entry is not None or id(self) in _private_engines:
            raise RuntimeError(f"module {self.name!r} is already running: make another instance")
        engine = _private_engines[id(self)] = engine_for(self)
        try:
            await engine.__aenter__()
        except BaseException:
            del _private_engines[id(self)]
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        entry = _running.get(id(self))
        if entry is not None and await entry.run_if_expected("stop"):
            return
        if (engine := _private_engines.get(id(self))) is not None:
            try:
                await engine.__aexit__(kind, error, trace)
            finally:
                _private_engines.pop(id(self), None)


class Module(_Common):
    """A part of a program with a life of its own. Override the hooks that you need, as `async def`.

    Hooks run as jobs on the engine's thread, and an exception in one is fatal. A frame hook that is still
    under way a quarter of a second after a stop is cancelled. `async with module:` runs it
    alone, in a private engine. Subclasses need not call `super().__init__()`.
    """

    async def preload(self, ctx: Ctx) -> None:
        """Runs before any module's `start`, and may use jobs and pools. A stop cancels it."""

    async def start(self, ctx: Ctx) -> None:
        """Runs once earlier modules have started. A stop cancels it, and then `stop` does not run."""

    async def stop(self, ctx: Ctx) -> None:
        """Runs once the module's jobs, threads and pool calls have ended. It can use its pools."""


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
        """Calls `setup`. After an override that does not call this method, the engine calls `setup`."""
        await _call_once(self, "setup", ctx)

    async def stop(self, ctx: Ctx) -> None:
        """Calls `shutdown`. After an override that does not call this method, the engine calls `shutdown`."""
        await _call_once(self, "shutdown", ctx)


async def _call_once(game: Game, hook: str, ctx: Ctx) -> None:
    """Call `setup` or `shutdown`, unless that has been done in this run of the game's engine."""
    called = _running[id(game)].called if id(game) in _running else set()
    if hook not in called:
        called.add(hook)
        await getattr(game, hook)(ctx)


# A type checker compares an override with every base, so under Module no hook could ask for a Scope.
if TYPE_CHECKING:
    _SceneBase = _Common
else:
    _SceneBase = Module


class Scene(_SceneBase):
    """A Module whose `preload`, `start` and `stop` take its Scope, which has `replace`, `close` and `clock`.

    Start it with `await ctx.start(scene)` or `scope.replace(scene)`; an engine refuses it as a module.
    An exception in a hook closes only the scene. A type checker does not take it for a Module.
    """

    if TYPE_CHECKING:

        async def preload(self, ctx: Scope) -> None:
            """Runs before `start`. Closing the scene cancels it."""

        async def start(self, ctx: Scope) -> None:
            """Closing the scene cancels it, and then `stop` does not run."""

        async def stop(self, ctx: Scope) -> None:
            """Runs once the scene's jobs, threads and pool calls have ended. It can use its pools."""


def engine_for(target: _Common) -> Any:
    return new_engine(game=target) if isinstance(target, Game) else new_engine(modules=[target])


class ClassEntry(Entry):
    """Runs an instance through `__aenter__` and `__aexit__`, so that overrides of those are not skipped."""

    _expected: str | None = None  # "start" or "stop", while the engine heads for one of those two methods

    async def preload(self, ctx: Ctx) -> None:
        if _running.setdefault(id(self.source), self) is not self:
            raise RuntimeError(f"module {self.name!r} is already running in an engine: make another instance")
        self.called: set[str] = set()  # of a game's `setup` and `shutdown`
        self._ctx, self._job = ctx, calling_job()
        await self.source.preload(ctx)

    async def start(self, ctx: Ctx) -> None:
        await (super().start(ctx) if self._expect("start") else self.source.start(ctx))
        self.provides = self.source
        if isinstance(self.source, Game):  # an override of `start` may not have called `setup`
            await _call_once(self.source, "setup", ctx)

    async def stop(self, ctx: Ctx, interruption: BaseException | None) -> None:
        try:
            await (super().stop(ctx, interruption) if self._expect("stop") else self.source.stop(ctx))
        finally:
            if isinstance(self.source, Game):
                await _call_once(self.source, "shutdown", ctx)

    def release(self) -> None:
        if _running.get(id(self.source)) is self:
            del _running[id(self.source)]

    def _expect(self, hook: str) -> bool:
        """False in a module's own `async with`, where the two methods are running in the caller's task."""
        self._expected = None if id(self.source) in _private_engines else hook
        return self._expected is not None

    async def run_if_expected(self, hook: str) -> bool:
        """Run `hook` if the caller is the engine, and return whether it was."""
        # Anyone may try to enter, but only an override calls `__aexit__`, perhaps from a task of its own.
        if self._expected != hook or (hook == "start" and calling_job() is not self._job):
            return False
        self._expected = None
        await getattr(self.source, hook)(self._ctx)
        return True


class GeneratorModule(Module, Provider[T]):
    """What @module makes. It holds only the function, so any number of engines can use it."""

    def __init__(self, body: Body[T], name: str | None, stop_timeout: float | None) -> None:
        if not inspect.isasyncgenfunction(body):
            raise TypeError(
                f"@module needs an async generator, and {_checks.describe(body)} is not one: "
                "write `async def`, with one `yield` between its start and its stop"
            )
        _checks.takes("@module", body, "ctx")
        self.body = body
        self.name = getattr(getattr(body, "func", body), "__name__", "module") if name is None else name
        self.stop_timeout = stop_timeout
        self.__doc__ = body.__doc__

    def __repr__(self) -> str:
        return f"<module {self.name!r}>"

    async def __aenter__(self) -> T:  # type: ignore[override]
        if id(self) in _private_engines:
            raise RuntimeError(
                f"module {self.name!r} is already entered: give it to an Engine to run it twice"
            )
        await super().__aenter__()
        try:
            return _private_engines[id(self)].get(self)  # type: ignore[no-any-return]
        except LookupError:
            await self.__aexit__(None, None, None)
            raise ClosedError(f"module {self.name!r} was stopped before its `yield`") from None

    if not TYPE_CHECKING:

        def __call__(self, *args, **kwargs):
            raise TypeError(f"{self.name} is a module already: pass it without calling it")


class GeneratorEntry(Entry):
    async def start(self, ctx: Ctx) -> None:
        self._generator: AsyncGenerator[Any, None] = self.source.body(ctx)
        # Keep the generator from the loop. A closing loop closes every generator that it knows of, and that
        # fails for one which was left behind. A generator takes this thread's hooks at its first anext().
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, None)
        try:
            first_half = anext(self._generator)
        finally:
            sys.set_asyncgen_hooks(*hooks)
        try:
            self.provides = await first_half
        except StopAsyncIteration:
            raise RuntimeError(
                "it returned without a `yield`: put one between its start and its stop"
            ) from None

    async def stop(self, ctx: Ctx, interruption: BaseException | None) -> None:
        try:
            await (anext(self._generator) if interruption is None else self._generator.athrow(interruption))
        except StopAsyncIteration:
            return
        await self._generator.aclose()
        raise RuntimeError("it yielded twice: keep one `yield`, and give repeated work to ctx.service()")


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
