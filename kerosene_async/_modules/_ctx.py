"""Ctx and Scope: the public handles on a Lifetime. They check arguments, and file what they start there."""

from __future__ import annotations

import asyncio
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, TypeVarTuple, overload

from .. import _checks
from .._assets import Assets, Streaming
from .._core import (
    Job,
    JobSet,
    Priority,
    Share,
    Spawner,
    calling_job,
    check_share,
    failure_of,
    is_finalising,
    is_stopped,
    mark_as_service,
    running_dispatcher,
)
from .._errors import ClosedError, EngineThreadError, ModuleError, WrongThreadError, halt_error, log
from .._frames import Clock, Signal, Ticker, listen
from .._jobs import check_grace
from .._threads import MAX_QUEUED, Mailbox, Pool, Registry, StopToken, close_registry
from ._autosave import Saver
from ._lifetime import Lifetime
from ._parts import Provider
from ._scene import SceneLifetime
from ._services import Drain, Periodic, Restart, check_async_function, keep_running

if TYPE_CHECKING:
    from .._engine import Engine

T = TypeVar("T")
Args = TypeVarTuple("Args")


def new_engine(**options: Any) -> Engine:
    """For `async with module`. Engine imports the modules, so they can import Engine only when they run."""
    from .._engine import Engine

    return Engine(**options)


class Ctx(Spawner):
    """Given to a module's hooks. All that it starts belongs to the module, and ends before its `stop` runs.

    Its methods are for the engine's thread, and raise ClosedError once it is closing. Only `start` suspends.
    """

    def __init__(self, life: Lifetime) -> None:
        super().__init__(life.owner)
        self.name = life.name
        self.engine: Engine = life.parts.engine
        self._life = life
        self._parts = life.parts

    def __repr__(self) -> str:
        return f"<Ctx of {self._life.owner.label}>"

    @functools.cached_property
    def mailbox(self) -> Mailbox:
        """The engine's mailbox. The handlers that are added through this one go when this closes."""
        return Mailbox(self._parts.mail, self._life.owner)

    @property
    def streaming(self) -> Streaming:
        """The engine's pool for level streaming."""
        return self._parts.streaming

    @overload
    def get(self, key: type[T] | Provider[T], /) -> T: ...
    @overload
    def get(self, key: str, /) -> Any: ...
    def get(self, key: object, /) -> Any:
        """What an earlier module provides, by type, name or @module function; else LookupError. Any thread.

        That is the module itself, the value it yielded, or what its `__aenter__` returned.
        """
        return self._parts.get(key, self._life.runner)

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
            given = keep_running(self._life.owner, name, given, restart)
        else:
            _checks.coroutine("ctx.service() with no restart=", given)
        job: Job[T] = self.spawn(given, priority=priority, name=name)
        mark_as_service(job)
        JobSet(functools.partial(self._service_gave_no_result, name)).add(job)
        if drain is not None:
            Drain(self._life.owner, job, drain, self._life.drains)
        return job

    def _check_drain(self, name: str, drain: object) -> None:
        check_async_function("ctx.service(drain=...)", drain)
        if self._parts.settings.grace == 0 and self._life.parent is None:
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
        immediately: bool = False,
        timeout: float | None = None,
    ) -> Job[None]:
        """Await `fn()` every `seconds`, first after one period or `immediately`, until the job is cancelled.

        The time is real, or with `fps=None` virtual; it ignores pause and scale.
        The beat does not drift, and beats that pass during a run are skipped, which is logged once. Each beat
        is late by a random time of up to `jitter` seconds. A run that lasts for `timeout` seconds is
        cancelled, and counts as a failure. A failure is logged, and the beat goes on.
        """
        check_async_function("ctx.periodic()", fn)
        self._check("a periodic job", name)
        seconds = _checks.number("the seconds of ctx.periodic()", seconds)
        if _checks.number("jitter", jitter, zero=True) > seconds:
            raise ValueError(
                f"jitter is in seconds, and must be at most the period of {seconds:g}, not {jitter!r}"
            )
        _checks.flag("immediately", immediately)
        if timeout is not None:
            timeout = _checks.number("the timeout of ctx.periodic()", timeout, infinite=True)
        beat = Periodic(self._life.owner, name, fn, seconds, timeout).keep_beat(jitter, immediately)
        job = self.spawn(beat, priority=priority, name=name)
        mark_as_service(job)
        return job

    def _service_gave_no_result(self, name: str, job: Job[Any]) -> None:
        failure = failure_of(job)
        if failure is not None and failure.seen:  # the stop has excused it
            log.info(
                "service %r of %s ended during the stop: %s", name, self._life.owner.label, failure.error
            )
        elif failure is not None:
            self._life.fail(f"service {name!r}", failure.take())
        elif not (self._life.owner.closed or self._parts.dispatcher.stopping):
            if is_stopped(job):
                hint = ". A job of a closing scope was awaiting it: await asyncio.shield(service) there"
            elif not job.cancelling():
                hint = ". Give it restart=, or catch that while `asyncio.current_task().cancelling()` is 0"
            else:
                return  # someone has called its `cancel`
            self._life.fail(f"service {name!r}", asyncio.CancelledError(), hint)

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
        if not (self._parts.settings.workers or self._parts.settings.threads_without_workers):
            raise RuntimeError(
                f"thread {name!r} cannot start, because this engine has no threads (workers=0, "
                "KEROSENE_THREADS=0 or a browser): use ctx.ticker() or ctx.service()"
            )
        on_crash = functools.partial(self._life.fail, f"thread {name!r}", kind=EngineThreadError)
        threads = self._life.workers().threads
        return threads.start(f"kerosene-{self._life.path}-{name}", fn, on_crash, stack_size)[0]

    def ticker(self, name: str, fn: Callable[[float], object], *, hz: float = 60) -> Ticker:
        """Call `fn(dt)` `hz` times a second on a managed thread; `dt` is game time. An exception is fatal.

        It rests while the game is paused. Without threads, and on virtual time, it runs inside the frame.
        """
        self._check("a ticker", name)
        _check_takes("ctx.ticker()", fn, "dt")
        on_crash = functools.partial(self._life.fail, f"ticker {name!r}", kind=EngineThreadError)
        hz = _checks.number("hz", hz)
        return self._life.workers().tickers.start(f"{self._life.path}-{name}", fn, hz, on_crash)

    def pool(
        self,
        name: str,
        workers: int | None = None,
        *,
        processes: bool = False,
        executor: Executor | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] | list[Any] = (),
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
            f"{self._life.path}-{name}",
            workers,
            processes=processes,
            executor=executor,
            initializer=initializer,
            initargs=initargs,
            max_queued=max_queued,
            stop_timeout=max(self._life.timeouts.ignoring, grace),
        )
        self._life.workers().pools.open(pool, grace)
        return pool

    def command(self, name: str, fn: Callable[..., object]) -> None:
        """Add a console command, until the module or scope has stopped. `fn` may be `async def`.

        Its arguments are parsed from its signature, its docstring is its help, and what it returns is shown.
        """
        self._check("a command", name)
        _checks.function("ctx.command()", fn)
        remove = self._parts.add_command(name, fn, self._life.owner, self._life.command_context)
        self._life.cleanups.append(remove)

    def assets(self, budget: float, *, limit: int = 20) -> Assets:
        """A new cache over streaming, of `budget` bytes, with at most `limit` top-level loads under way.

        All that it has is unloaded once the module or scope has stopped.
        """
        self._check("an asset cache")
        return self._parts.assets.open(self._life.path, self._life.owner, self.streaming, budget, limit)

    def registry(self) -> Registry[Any]:
        """A new Registry of objects by id, which any thread can use."""
        self._check("a registry")
        registry: Registry[Any] = Registry(self._parts.mail, self._life.owner)
        self._life.cleanups.append(functools.partial(close_registry, registry))
        return registry

    def on_close(self, fn: Callable[[*Args], object], *args: *Args) -> None:
        """Call `fn(*args)` when this closes, newest first, after its jobs have ended and after any `stop`.

        An exception in it counts as one in `stop`, and the others are still called.
        """
        _checks.plain_function("ctx.on_close()", fn)
        self._check("a clean-up")
        self._life.cleanups.append(functools.partial(self._life.clean_up, fn, args))

    def connect(self, signal: Signal[T], fn: Callable[[T], object]) -> None:
        """Have each `signal.emit(value)` call `fn(value)` as this scope's code, until it begins to close.

        An `async def` is spawned. An exception is logged, and does not reach the emitter.
        """
        if not isinstance(signal, Signal):
            raise TypeError(
                f"ctx.connect() takes a Signal and then a function, not {_checks.describe(signal)}"
            )
        _checks.takes("ctx.connect()", fn, "value")
        self._check("a listener")
        self._life.cleanups.append(listen(signal, self._life.owner, fn))

    def autosave(
        self,
        path: str | os.PathLike[str],
        snapshot: Callable[[], bytes | Awaitable[bytes]],
        *,
        every: float | None = None,
        fork: bool = False,
    ) -> Saver:
        """Write `snapshot()` to `path` `every` so many seconds, at `await saver.save()`, and at the close.

        Writes are atomic, synced and in order. A failure is logged and tried again; that of the last fails
        the run. The last snapshot is taken after its scenes' `stop`, but before its jobs are cancelled and
        any scope within it closes. None is taken if the module or scene fails to start. If a scope's
        `async with` block raises before the first save, it goes to a file beside that, ending in `.unsaved`.
        With `fork`, on Linux, a forked child takes it.
        """
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"ctx.autosave() takes a path first, not {_checks.describe(path)}")
        _checks.takes("ctx.autosave()", snapshot)
        every = None if every is None else _checks.number("every, unless it is None,", every)
        _checks.flag("fork", fork)
        self._check("an autosave")
        if os.path.isdir(target := Path(path).expanduser().absolute()):
            raise IsADirectoryError(f"ctx.autosave() needs the path of a file, but {target} is a folder")
        return self._parts.savers.open(self._life, target, snapshot, every, fork)

    def scope(self, name: str, *, share: Share | None = None) -> Scope:
        """A child Ctx for a level or a room, closed by `async with`, `await aclose()` or this one.

        It closes, and its registries empty, before the module's `stop`: keep what that saves in the module.
        Its jobs, and those of the scopes within it, use `share`.
        """
        self._check("a scope", name)
        if share is not None:
            check_share(share)
            self._parts.dispatcher.has_extras = True
        scope = Lifetime(self._parts, self._life, name)
        scope.owner.share = share or scope.owner.share
        return Scope(scope)

    async def start(self, module: AbstractAsyncContextManager[Any]) -> Scope:
        """Start a module now, in a new scope within this Ctx, and return that scope: a scene.

        It suspends until the module's `preload` and `start` have run. If one fails, it raises ModuleError,
        and if the scope is closed meanwhile, ClosedError. Cancelling the call closes the scene, unless that
        is because the caller's own scope has closed. Closing the scene stops the module.
        """
        self._parts.dispatcher.check_thread("start a scene")
        scene = SceneLifetime(self._life, module)
        scope = scene.runner.ctx = Scope(scene)
        scene.launch()
        try:
            if await scene.runner.started.wait():
                return scope
            await scope.wait_closed()
        except asyncio.CancelledError:
            if not (is_stopped(calling_job()) or self._parts.dispatcher.stopping):
                scene.close()
            raise
        raise scope.error or halt_error(f"{scene.owner.label} was closed before it had started")

    def _check(self, what: str, name: str = "-") -> None:
        _checks.name(what, name)
        self._parts.dispatcher.check_thread(f"make {what}")
        if self._life.owner.refuses_jobs():
            raise ClosedError(f"{self._life.owner.label} is closed: make {what} before it begins to stop")


class Scope(Ctx):
    """A child Ctx. What would be fatal to a module is logged, and closes only the scope."""

    @property
    def closed(self) -> bool:
        """Whether it has begun to close. Any thread."""
        return self._life.is_closing

    @property
    def clock(self) -> Clock:
        """Game time for this scope and those within it: their `dt`, `fixed_update`, tickers and waits."""
        if self._life.own_clock is None:
            self._parts.dispatcher.check_thread("first use a scope's clock")
        return self._life.clock()

    @property
    def error(self) -> ModuleError | None:
        """The ModuleError that closed it, if one did. Any thread."""
        if self._life.failure is not None:
            self._life.failure.seen = True
        return self._life.errors[0] if self._life.errors else None

    def close(self) -> None:
        """Begin to close it, without waiting. Any thread, any number of times; never suspends."""
        if threading.get_ident() == self._parts.dispatcher.thread:
            self._life.close()
        else:
            self._life.close_soon()

    def replace(self, module: AbstractAsyncContextManager[Any]) -> Scope:
        """Close this scope when the frame under way ends, and then start `module` as a scene in its place.

        It returns the new scene at once, so the old one's own hooks and jobs can call it. If the new one
        fails to start, that is logged, and is its `error`. Raises ClosedError the second time.
        """
        life = self._life
        self._parts.dispatcher.check_thread("replace a scene")
        if life.successor is not None or life.is_closing:
            name = getattr(module, "name", _checks.describe(module))
            why = "is closed" if life.successor is None else f"is changing to {life.successor.owner.label}"
            raise ClosedError(
                f"cannot change to scene {name!r}: {life.owner.label} {why}. "
                "Call replace() on the scene that is current, which the last replace() returned."
            )
        scene = SceneLifetime.replacing(life, module)
        scope = scene.runner.ctx = Scope(scene)
        return scope

    async def aclose(self, grace: float = 0) -> None:
        """Stop all that it started, and wait for that. Closing goes on even if the wait is cancelled.

        First its jobs and pool calls get `grace` seconds to finish; its services run on meanwhile, and are
        not waited for. Called from one of its own jobs, it cancels that job too.
        """
        grace = check_grace(grace)
        if asyncio.get_running_loop() is not self._parts.dispatcher.loop:
            raise WrongThreadError(
                "close a scope on its engine's loop: use asyncio.run_coroutine_threadsafe()"
            )
        if not self._life.close_if_empty():
            self._life.close(grace)
            await self.wait_closed()

    async def wait_closed(self) -> None:
        """Suspend until it has closed, for whatever reason. Cancelling the wait leaves it open."""
        if running_dispatcher() is self._parts.dispatcher:
            self._life.note_waiter()
        await self._life.closed.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if is_finalising(error):
            self._life.close_soon()  # the collector runs anywhere
        else:
            self._life.note_failed_block(error)
            await self.aclose()


def _check_takes(where: str, fn: Callable[..., object], argument: str) -> None:
    _checks.plain_function(where, fn)
    _checks.takes(where, fn, argument)
