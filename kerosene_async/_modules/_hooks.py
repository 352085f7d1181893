"""The hooks that an engine calls, and its claim on each instance. `_module.py` adds `async with` to these."""

from __future__ import annotations

import enum
import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _checks, _platform
from .._core import calling_job
from .._frames import Frame
from ._ctx import Ctx, Provider, Scope
from ._hints import signature_of


@dataclass(slots=True)
class Claim:
    """An engine's hold on one instance, which it keeps alive so that the id stays its own."""

    module: object
    ctx: Ctx
    job: object  # the one that starts and stops it
    expects: str | None = None  # "start" or "stop", while that job heads for `__aenter__` or `__aexit__`
    called: set[str] = field(default_factory=set)  # of a game's `setup` and `shutdown`

    def take(self, hook: str) -> bool:
        """Whether the caller is the engine, come to run `hook`. That is true once."""
        # Anyone may try to enter, but only an override calls `__aexit__`, perhaps from a task of its own.
        expected = self.expects == hook and (hook == "stop" or calling_job() is self.job)
        if expected:
            self.expects = None
        return expected


claims: dict[int, Claim] = {}

private_engines: dict[int, Any] = {}  # of the modules that are in their own `async with`

_platform.in_forked_child(claims.clear)
_platform.in_forked_child(private_engines.clear)


async def call_once(game: object, hook: str, ctx: Ctx) -> None:
    """Call a game's `setup` or `shutdown`, unless that has been done in this run of its engine."""
    claim = claims.get(id(game))
    called = set() if claim is None else claim.called
    if hook not in called:
        called.add(hook)
        await getattr(game, hook)(ctx)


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


class FrameHooks:
    """What is the same in a module and a scene."""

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


class BaseModule(FrameHooks):
    async def preload(self, ctx: Ctx) -> None:
        """Runs before any module's `start`, and may use jobs and pools. A stop cancels it."""

    async def start(self, ctx: Ctx) -> None:
        """Runs once earlier modules have started. A stop cancels it, and then `stop` does not run."""

    async def stop(self, ctx: Ctx) -> None:
        """Runs once the module's jobs, threads and pool calls have ended. It can use its pools."""


class BaseScene(FrameHooks):
    if TYPE_CHECKING:  # at run time a Scene has those of BaseModule

        async def preload(self, ctx: Scope) -> None:
            """Runs before `start`. Closing the scene cancels it."""

        async def start(self, ctx: Scope) -> None:
            """Closing the scene cancels it, and then `stop` does not run."""

        async def stop(self, ctx: Scope) -> None:
            """Runs once the scene's jobs, threads and pool calls have ended. It can use its pools."""


class BaseGame(BaseModule):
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
        await call_once(self, "setup", ctx)

    async def stop(self, ctx: Ctx) -> None:
        """Calls `shutdown`. After an override that does not call this method, the engine calls `shutdown`."""
        await call_once(self, "shutdown", ctx)


T = TypeVar("T")
Body = Callable[[Ctx], AsyncIterator[T]]


class BaseGenerator(BaseModule, Provider[T]):
    """Holds only the function, so any number of engines can use it."""

    def __init__(self, body: Body[T], name: str | None, stop_timeout: float | None) -> None:
        if not inspect.isasyncgenfunction(body):
            raise TypeError(
                f"@module needs an async generator, and {_checks.describe(body)} is not one: "
                "write `async def`, with one `yield` between its start and its stop"
            )
        try:
            signature_of(body).bind(None)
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
