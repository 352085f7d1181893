"""Ctx: a module's handle on the engine. It checks arguments, and files what it starts in the Holdings."""

from __future__ import annotations

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

from .. import _checks
from .._assets import Assets
from .._core import (
    Job,
    JobSet,
    Priority,
    Share,
    Spawner,
    acting_job,
    calling_job,
    check_share,
    failure_of,
    holding_up,
    is_finalising,
    is_stopped,
    mark_as_service,
    running_dispatcher,
)
from .._errors import ClosedError, EngineThreadError, ModuleError, WrongThreadError, log
from .._frames import Clock, Ticker
from .._jobs import check_grace
from .._threads import MAX_QUEUED, Mailbox, Pool, Registry, StopToken, Streaming, close_registry
from ._holdings import Holdings
from ._scope_holdings import ScopeHoldings
from ._services import Drain, Restart, check_async_function, keep_beat, keep_running

if TYPE_CHECKING:
    from .._engine import Engine

T = TypeVar("T")


class Provider(Generic[T]):
    """To a type checker: a @module function that yields a T."""


class Ctx(Spawner):
    """Given to a module's hooks. All that it starts belongs to the module, and ends before its `stop` runs.

    Its methods are for the engine's thread, and raise ClosedError once it is closing. Only `start` suspends.
    """

    def __init__(self, name: str, holdings: Holdings, find: Callable[[object], Any]) -> None:
        super().__init__(holdings.owner)
        self.name = name
        self.engine: Engine = holdings.facilities.engine
        self.mailbox = Mailbox(holdings.facilities.mail, holdings.owner)
        self._facilities = holdings.facilities
        self._held = holdings
        self._find = find

    def __repr__(self) -> str:
        return f"<Ctx of {self._held.owner.label}>"

    @property
    def streaming(self) -> Streaming:
        """The engine's pool for level streaming."""
        return self._facilities.streaming

    @overload
    def get(self, key: type[T] | Provider[T], /) -> T: ...
    @overload
    def get(self, key: str, /) -> Any: ...
    def get(self, key: object, /) -> Any:
        """What an earlier module provides, by type, name or @module function; else LookupError. Any thread.

        That is the module itself, the value it yielded, or what its `__aenter__` returned.
        """
        return self._find(key)

    def service(
        self,
        name: str,
        coro: Coroutine[Any, Any, T] | Callable[[], Awaitable[T]],
        *,
        priority: Priority | None = None,
        restart: Restart | None = None,
        drain: Callable[[], Awaitable[object]] | None = None,
    ) -> Job[T]:
        """Spawn a job that the module cannot do without: an exception in it is fatal. It may return.

        With `restart`, pass an async function in place of the coroutine. It is called again after a failure,
        which is fatal only past the limit.

        A grace does not wait for a service, but for its `drain`: an async function, such as `queue.join`.
        That is awaited when a grace begins, and again just before the service is cancelled. It is cancelled
        if the service ends for good.
        """
        try:
            _checks.name("a service", name)
            if not (restart is None or isinstance(restart, Restart)):
                raise TypeError(
                    f"restart must be a Restart or None, not {restart!r}: write restart=Restart()"
                )
            if drain is not None:
                self._check_drain(name, drain)
        except (TypeError, ValueError):
            _checks.discard(name)
            _checks.discard(coro)
            _checks.discard(drain)
            raise
        given: Any = coro
        if restart is not None:
            check_async_function("ctx.service(restart=...)", given)
            given = keep_running(self._held.owner, name, given, restart)
        else:
            _checks.coroutine("ctx.service() with no restart=", given)
        job: Job[T] = self.spawn(given, priority=priority, name=name)
        mark_as_service(job)
        JobSet(functools.partial(self._service_gave_no_result, name)).add(job)
        if drain is not None:
            Drain(self._held.owner, job, drain, self._held.drains)
        return job

    def _check_drain(self, name: str, drain: object) -> None:
        check_async_function("ctx.service(drain=...)", drain)
        if not (self._facilities.new_grace() or isinstance(self._held, ScopeHoldings)):
            raise ValueError(
                f"the drain of service {name!r} would never run, because this engine has grace=0: "
                "leave that out, or give it some seconds"
            )

    def periodic(
        self,
        name: str,
        fn: Callable[[], Awaitable[object]],
        seconds: float,
        *,
        jitter: float = 0,
        priority: Priority | None = None,
    ) -> Job[None]:
        """Await `fn()` every `seconds`, first after one period, until the job is cancelled.

        The time is real, or with `fps=None` virtual; it ignores pause and scale.
        The beat does not drift, and beats that pass during a run are skipped. Each run is late by a random
        time of up to `jitter` seconds. A failure is logged, and the beat goes on.
        """
        check_async_function("ctx.periodic()", fn)
        self._check("a periodic job", name)
        seconds = _checks.number("the seconds of ctx.periodic()", seconds)
        if _checks.number("jitter", jitter, zero=True) > seconds:
            raise ValueError(
                f"jitter is in seconds, and must be at most the period of {seconds:g}, not {jitter!r}"
            )
        beat = keep_beat(self._held.owner, name, fn, seconds, jitter)
        job = self.spawn(beat, priority=priority, name=name)
        mark_as_service(job)
        return job

    def _service_gave_no_result(self, name: str, job: Job[Any]) -> None:
        failure = failure_of(job)
        if failure is not None and failure.seen:  # the stop has excused it
            log.info(
                "service %r of %s ended during the stop: %s", name, self._held.owner.label, failure.error
            )
        elif failure is not None:
            self._held.fail(ModuleError, f"service {name!r}", failure.take())
        elif not (self._held.owner.closed or self._facilities.dispatcher.stopping):
            if is_stopped(job):
                hint = ". A job of a closing scope was awaiting it: await asyncio.shield(service) there"
            elif not job.cancelling():
                hint = ". Give it restart=, or catch that while `asyncio.current_task().cancelling()` is 0"
            else:
                return  # someone has called its `cancel`
            self._held.fail(ModuleError, f"service {name!r}", asyncio.CancelledError(), hint)

    def thread(
        self, name: str, fn: Callable[[StopToken], object], *, stack_size: int | None = None
    ) -> threading.Thread:
        """Run `fn(token)` on a thread named `kerosene-<module>-<name>`. An exception in it is fatal.

        It should return once `token.stopped`; after the stop timeout it is logged and left running.
        """
        self._check("a thread", name)
        _check_takes("ctx.thread()", fn, "token")
        if stack_size is not None:
            _checks.whole_number("stack_size", stack_size, 32_768)
        if not self._facilities.allows_threads:
            raise RuntimeError(
                f"thread {name!r} cannot start, because this engine has no threads (workers=0, "
                "KEROSENE_THREADS=0 or a browser): use ctx.ticker() or ctx.service()"
            )
        on_crash = functools.partial(self._held.fail, EngineThreadError, f"thread {name!r}")
        thread, _ = self._held.threads.start(f"kerosene-{self._held.path}-{name}", fn, on_crash, stack_size)
        return thread

    def ticker(self, name: str, fn: Callable[[float], object], *, hz: float = 60) -> Ticker:
        """Call `fn(dt)` `hz` times a second on a managed thread; `dt` is game time. An exception is fatal.

        It rests while the game is paused. Without threads, and on virtual time, it runs inside the frame.
        """
        self._check("a ticker", name)
        _check_takes("ctx.ticker()", fn, "dt")
        on_crash = functools.partial(self._held.fail, EngineThreadError, f"ticker {name!r}")
        return self._held.tickers.start(f"{self._held.path}-{name}", fn, _checks.number("hz", hz), on_crash)

    def pool(
        self,
        name: str,
        workers: int | None = None,
        *,
        processes: bool = False,
        executor: Executor | None = None,
        max_queued: int = MAX_QUEUED,
        grace: float = 0,
    ) -> Pool:
        """A Pool that is open until the module's `stop` has ended. Each call is run, unless it is cancelled.

        A `grace` lets its calls take that long in a stop, where the stop's own timeouts are shorter. With
        `processes`, its workers are processes, which are killed if they outlast those.
        """
        self._check("a pool", name)
        grace = check_grace(grace)
        pool = Pool(
            f"{self._held.path}-{name}",
            workers,
            processes=processes,
            executor=executor,
            max_queued=max_queued,
            stop_timeout=max(self._held.timeouts.ignoring, grace),
        )
        self._held.pools.open(pool, grace)
        return pool

    def command(self, name: str, fn: Callable[..., object]) -> None:
        """Add a console command, until the module or scope has stopped. `fn` may be `async def`.

        Its arguments are parsed from its signature, its docstring is its help, and what it returns is shown.
        """
        self._check("a command", name)
        _checks.function("ctx.command()", fn)
        self._held.cleanups.append(
            self._facilities.add_command(name, fn, self._held.owner, self._held.command_context)
        )

    def assets(self, budget: float, *, limit: int = 20) -> Assets:
        """A new cache over streaming, of `budget` bytes, with at most `limit` top-level loads under way.

        All that it has is unloaded once the module or scope has stopped.
        """
        self._check("an asset cache")
        return self._facilities.assets.open(self._held.path, self._held.owner, self.streaming, budget, limit)

    def registry(self) -> Registry[Any]:
        """A new Registry of objects by id, which any thread can use."""
        self._check("a registry")
        registry: Registry[Any] = Registry(self._facilities.mail, self._held.owner)
        self._held.cleanups.append(functools.partial(close_registry, registry))
        return registry

    def scope(self, name: str, *, share: Share | None = None) -> Scope:
        """A child Ctx for a level or a room, closed by `async with`, `await aclose()` or this one.

        It closes, and its registries empty, before the module's `stop`: keep what that saves in the module.
        Its jobs, and those of the scopes within it, use `share`.
        """
        self._check("a scope", name)
        if share is not None:
            check_share(share)
        return Scope(name, ScopeHoldings(self._held, name, share), self._find)

    async def start(self, module: AbstractAsyncContextManager[Any]) -> Scope:
        """Start a module now, in a new scope within this Ctx, and return that scope: a scene.

        It suspends until the module's `preload` and `start` have run. If one fails, it raises ModuleError,
        and if the scope is closed meanwhile, ClosedError. Cancelling the call closes the scene, unless that
        is because the caller's own scope has closed. Closing the scene stops the module.
        """
        self._facilities.dispatcher.check_thread("start a scene")
        scene = self._facilities.new_scene(self._held, module)
        scope: Scope = scene.runner.ctx
        scene.launch()
        try:
            if await scene.started.wait():
                return scope
            await scope.wait_closed()
        except asyncio.CancelledError:
            if not (is_stopped(calling_job()) or self._facilities.dispatcher.stopping):
                scene.close()
            raise
        raise scope.error or ClosedError(f"{scene.owner.label} was closed before it had started")

    def _check(self, what: str, name: str = "-") -> None:
        _checks.name(what, name)
        self._facilities.dispatcher.check_thread(f"make {what}")
        if self._held.owner.refuses_jobs():
            raise ClosedError(f"{self._held.owner.label} is closed: make {what} before it begins to stop")


class Scope(Ctx):
    """A child Ctx. What would be fatal to a module is logged, and closes only the scope."""

    _held: ScopeHoldings

    @property
    def closed(self) -> bool:
        """Whether it has begun to close. Any thread."""
        return self._held.is_closing

    @property
    def clock(self) -> Clock:
        """Game time for this scope and those within it: their `dt`, `fixed_update`, tickers and waits."""
        if not self._held.has_own_clock:
            self._facilities.dispatcher.check_thread("first use a scope's clock")
        return self._held.clock()

    @property
    def error(self) -> ModuleError | None:
        """The ModuleError that closed it, if one did. Any thread."""
        if self._held.failure is not None:
            self._held.failure.seen = True
        return self._held.errors[0] if self._held.errors else None

    def close(self) -> None:
        """Begin to close it, without waiting. Any thread, any number of times; never suspends."""
        if threading.get_ident() == self._facilities.dispatcher.thread:
            self._held.close()
        else:
            self._held.close_soon()

    def replace(self, module: AbstractAsyncContextManager[Any]) -> Scope:
        """Close this scope when the frame under way ends, and then start `module` as a scene in its place.

        It returns the new scene at once, so the old one's own hooks and jobs can call it. If the new one
        fails to start, that is logged, and is its `error`. Raises ClosedError the second time.
        """
        held = self._held
        self._facilities.dispatcher.check_thread("replace a scene")
        if held.successor is not None or held.is_closing:
            name = getattr(module, "name", _checks.describe(module))
            why = "is closed" if held.successor is None else f"is changing to {held.successor.owner.label}"
            raise ClosedError(
                f"cannot change to scene {name!r}: {held.owner.label} {why}. "
                "Call replace() on the scene that is current, which the last replace() returned."
            )
        scene = self._facilities.new_scene(held.parent, module)
        # One that has yet to start hands on its place, so that the next still waits for the old `stop`.
        scene.predecessor = getattr(held, "predecessor", None) or held
        scene.predecessor.successor = scene
        scene.rank = held.rank or scene.rank
        if scene.predecessor is held:
            within: list[Any] = held.with_scopes()
            for each in within:
                each.stop_hooks("fixed_update", "update")  # it is still drawn in this frame
            self._facilities.frames.between_frames(held.close)
        else:
            held.close()
        return scene.runner.ctx  # type: ignore[no-any-return]

    async def aclose(self, grace: float = 0) -> None:
        """Stop all that it started, and wait for that. Closing goes on even if the wait is cancelled.

        First its jobs and pool calls get `grace` seconds to finish; its services run on meanwhile, and are
        not waited for. Called from one of its own jobs, it cancels that job too.
        """
        grace = check_grace(grace)
        if asyncio.get_running_loop() is not self._facilities.dispatcher.loop:
            raise WrongThreadError(
                "close a scope on its engine's loop: use asyncio.run_coroutine_threadsafe()"
            )
        self._held.close(grace)
        await self.wait_closed()

    async def wait_closed(self) -> None:
        """Suspend until it has closed, for whatever reason. Cancelling the wait leaves it open."""
        held, frames = self._held, self._facilities.frames
        if running_dispatcher() is self._facilities.dispatcher:
            frames.scripts.note_wait()
            if held.grace is not None:
                held.grace.exempt(acting_job())
            hooks = frames.jobs.hook.jobs()
            if hooks and holding_up(hooks, [asyncio.current_task()]):
                self._let_hooks_go(hooks)
        await held.closed.wait()

    def _let_hooks_go(self, hooks: list[Job[Any]]) -> None:
        """A close waits for the frame's hook, but that is waiting for the caller."""
        within: list[Any] = self._held.with_scopes()
        for each in within:
            each.let_hook_go(hooks)
        if self._held.successor is not None:
            self._held.close()  # `replace` would wait for the frame's end, and the frame for this hook

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if is_finalising(error):
            self._held.close_soon()  # the collector runs anywhere
        else:
            await self.aclose()


def _check_takes(where: str, fn: Callable[..., object], argument: str) -> None:
    _checks.plain_function(where, fn)
    _checks.takes(where, fn, argument)
