"""Ctx: a module's handle on the engine, and the owner of all that the module starts."""

from __future__ import annotations

import asyncio
import inspect
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Executor
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from .. import _checks
from .._errors import ClosedError, EngineThreadError, ModuleError, WrongThreadError, log
from .._frames._ticker import FrameTicker, ThreadTicker, Ticker
from .._jobs import _ready, _spawn
from .._jobs._cancellation import is_finalising
from .._jobs._job import Job
from .._jobs._latch import Latch
from .._jobs._owner import Account, Owner
from .._jobs._priority import Priority
from .._threads._doorbell import Doorbell
from .._threads._mailbox import Mailbox
from .._threads._managed import ManagedThread, StopToken, leave_behind, wait_for_threads
from .._threads._pool import MAX_QUEUED, Pool
from .._threads._registry import Registry
from ._parts import Parts

if TYPE_CHECKING:
    from .._engine import Engine
    from .._streaming import Streaming
    from ._module import GeneratorModule

T = TypeVar("T")


class Ctx(_spawn.Spawner):
    """Given to a module's hooks. All that it starts belongs to the module, and ends before its `stop` runs.

    Its methods are for the engine's thread, never suspend, and raise ClosedError once it is closing.
    """

    def __init__(
        self,
        parts: Parts,
        name: str,
        path: str,
        owner: Owner,
        stop_timeout: float,
        find: Callable[[object], Any],
        on_fatal: Callable[[BaseException], object],
    ) -> None:
        super().__init__(owner)
        self.name = name
        self.engine: Engine = parts.engine
        self.mailbox = Mailbox(parts.office, owner)
        self._jobs = owner
        self._parts = parts
        self._path = path  # "module-scope", for the names of threads
        self._stop_timeout = stop_timeout
        self._find = find
        self._on_fatal = on_fatal  # any thread
        self._errors: list[ModuleError] = []  # any thread appends
        self._threads: list[ManagedThread] = []
        self._tickers: list[Ticker] = []
        self._pools: list[Pool] = []
        self._scopes: dict[Scope, None] = {}
        self._cleanups: list[Callable[[], object]] = []  # run last, after the module's stop

    def __repr__(self) -> str:
        return f"<Ctx of {self._jobs.label}>"

    @property
    def streaming(self) -> Streaming:
        """The engine's pool for level streaming."""
        return self._parts.streaming

    @overload
    def get(self, key: type[T] | GeneratorModule[T], /) -> T: ...
    @overload
    def get(self, key: str, /) -> Any: ...
    def get(self, key: object, /) -> Any:
        """What an earlier module provides, by type, name or @module function; else LookupError. Any thread.

        That is the module itself, the value it yielded, or what its `__aenter__` returned.
        """
        return self._find(key)

    def service(self, name: str, coro: Coroutine[Any, Any, T], *, priority: Priority | None = None) -> Job[T]:
        """Spawn a job that the module cannot do without: an exception in it is fatal. It may return."""
        try:
            _checks.name("a service", name)
        except (TypeError, ValueError):
            _checks.discard(name)
            _checks.discard(coro)
            raise

        def ended(job: Job[T]) -> None:
            if failure := job._failure():
                self._fail(ModuleError, f"service {name!r}", failure.take())

        job = self.spawn(coro, priority=priority, name=name)
        job._on_end = ended
        return job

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
        if not self._parts.allows_threads:
            raise RuntimeError(
                f"thread {name!r} cannot start, because this engine has no threads (workers=0 or "
                "KEROSENE_THREADS=0): use ctx.ticker() or ctx.service()"
            )
        on_crash = self._crash_handler(f"thread {name!r}")
        managed = ManagedThread(f"kerosene-{self._path}-{name}", self._jobs, fn, on_crash, stack_size)
        self._keep(managed)
        return managed.thread

    def ticker(self, name: str, fn: Callable[[float], object], *, hz: float = 60) -> Ticker:
        """Call `fn(dt)` `hz` times a second on a managed thread; `dt` is game time. An exception is fatal.

        It rests while the game is paused. Without threads, and on virtual time, it runs inside the frame.
        """
        self._check("a ticker", name)
        _check_takes("ctx.ticker()", fn, "dt")
        args = (
            f"{self._path}-{name}",
            self._jobs,
            fn,
            _checks.number("hz", hz),
            self._crash_handler(f"ticker {name!r}"),
        )
        frames = self._parts.frames
        ticker: Ticker
        if frames.virtual or not self._parts.workers:
            ticker = FrameTicker(*args)
            ticker._start(frames.virtual)
            frames.add_ticker(ticker)
        else:
            ticker = ThreadTicker(*args)
            self._keep(ticker._start(self._parts.clock))
        if self._parts.halted:
            ticker.stop()
        self._tickers = [*(other for other in self._tickers if not other._stopped), ticker]
        return ticker

    def pool(
        self,
        name: str,
        workers: int | None = None,
        *,
        executor: Executor | None = None,
        max_queued: int = MAX_QUEUED,
    ) -> Pool:
        """An open Pool. When the module stops, queued calls are dropped and running ones waited for."""
        self._check("a pool", name)
        pool = Pool(
            f"{self._path}-{name}",
            workers,
            executor=executor,
            max_queued=max_queued,
            stop_timeout=self._stop_timeout,
        )
        pool._open(self._jobs)
        self._pools.append(pool)
        return pool

    def command(self, name: str, fn: Callable[..., object]) -> None:
        """Add a console command, until the module or scope has stopped. `fn` may be `async def`.

        Its arguments are parsed from its signature, its docstring is its help, and what it returns is shown.
        """
        self._check("a command", name)
        _checks.function("ctx.command()", fn)
        self._cleanups.append(self.engine.console._add(name, fn, self._jobs))

    def registry(self) -> Registry[Any]:
        """A new Registry of objects by id, which any thread can use."""
        self._check("a registry")
        registry: Registry[Any] = Registry(self._parts.office, self._jobs)
        self._cleanups.append(registry._close)
        return registry

    def scope(self, name: str) -> Scope:
        """A child Ctx for a level or a room, closed by `async with`, `await aclose()` or this one.

        It closes, and its registries empty, before the module's `stop`: keep what that saves in the module.
        """
        self._check("a scope", name)
        scope = Scope(self, name)
        self._scopes[scope] = None
        return scope

    def _check(self, what: str, name: str = "-") -> None:
        _checks.name(what, name)
        self._parts.dispatcher.check_thread(f"make {what}")
        if self._jobs.closed:
            raise ClosedError(f"{self._jobs.label} is closed: make {what} before it begins to stop")

    def _is_entering(self) -> bool:
        """Whether the caller is the job that enters and leaves this module."""
        job = _ready.calling_job()
        return job is not None and job._owner.internal and job._owner.account is self._jobs.account

    def _keep(self, managed: ManagedThread) -> None:
        self._threads = [*(other for other in self._threads if other.thread.is_alive()), managed]

    def _crash_handler(self, what: str) -> Callable[[BaseException], None]:
        return lambda error: self._fail(EngineThreadError, what, error)

    def _fail(self, kind: type[ModuleError], what: str, cause: BaseException) -> None:
        """Report something fatal. Any thread."""
        if isinstance(cause, SystemExit | KeyboardInterrupt):
            self._parts.fail(cause)
            return
        if any(error.__cause__ is cause for error in self._errors):
            return  # a hook or a service passed on the failure of a service that it awaited
        error = kind(f"{what} of {self._jobs.label} failed: {_show(cause)}", self._jobs.account.module or "")
        error.__cause__ = cause
        log.error("%s", error, exc_info=cause)
        self._errors.append(error)
        self._on_fatal(error)

    def _with_scopes(self) -> Iterator[Ctx]:
        yield self
        for scope in list(self._scopes):
            yield from scope._with_scopes()

    def _request_stop(self) -> None:
        self._jobs.close(self._stop_timeout)
        for scope in reversed(list(self._scopes)):
            scope._close()
        for ticker in self._tickers:
            ticker.stop()
        for managed in self._threads:
            managed.request_stop()
        for pool in self._pools:
            pool._request_stop()

    async def _wind_down(self) -> None:
        """Stop all that it started, and wait for that under one deadline."""
        deadline = time.monotonic() + self._stop_timeout
        self._request_stop()
        await self._jobs.wait_idle()
        for scope in list(self._scopes):
            await scope.wait_closed()
        while self._pools:
            pool = self._pools.pop()
            await pool._wait_stopped(deadline)
            if pool._crew is not None:
                self._note_left_behind(pool._crew.at_work.copy())
        await self._wait_for_threads(self._threads, deadline)

    async def _wait_for_threads(self, threads: list[ManagedThread], deadline: float) -> None:
        stuck = await wait_for_threads([managed.thread for managed in threads], deadline)
        # A closing scope and a halting engine can both be waiting for one ticker; the first reports it.
        stuck = [managed.thread for managed in self._threads if managed.thread in stuck]
        leave_behind(stuck, self._stop_timeout)
        self._note_left_behind(stuck)
        self._threads = [managed for managed in self._threads if managed not in threads]

    def _note_left_behind(self, threads: Iterable[threading.Thread]) -> None:
        if self._parts.audit is not None:
            self._parts.audit.left_behind += [thread.name for thread in threads]

    def _clean_up(self) -> None:
        while self._cleanups:
            self._cleanups.pop()()


class Scope(Ctx):
    """A child Ctx. What would be fatal to a module is logged, and closes only the scope."""

    def __init__(self, parent: Ctx, name: str) -> None:
        parts = parent._parts
        account: Account = parent._jobs.account
        owner = Owner(parts.dispatcher, f"scope {name!r} of {parent._jobs.label}", account)
        super().__init__(
            parts, name, f"{parent._path}-{name}", owner, parent._stop_timeout, parent._find, self._failed
        )
        self._parent = parent
        self._closing = False
        self._closed = Latch()

    @property
    def closed(self) -> bool:
        """Whether it has begun to close. Any thread."""
        return self._jobs.closed

    @property
    def error(self) -> ModuleError | None:
        """The ModuleError that closed it, if one did. Any thread."""
        if not self._errors:
            return None
        if self._parts.audit is not None:
            self._parts.audit.unread[self] = None
        return self._errors[0]

    def close(self) -> None:
        """Begin to close it, without waiting. Any thread, any number of times; never suspends."""
        if threading.get_ident() == self._parts.dispatcher.thread:
            self._close()
        else:
            Doorbell(self._parts.dispatcher.loop, self._close).ring()

    async def aclose(self) -> None:
        """Stop all that it started, and wait for that. Closing goes on even if the wait is cancelled.

        Called from one of its own jobs, it cancels that job too.
        """
        if asyncio.get_running_loop() is not self._parts.dispatcher.loop:
            raise WrongThreadError(
                "close a scope on its engine's loop: use asyncio.run_coroutine_threadsafe()"
            )
        self._close()
        await self.wait_closed()

    async def wait_closed(self) -> None:
        """Suspend until it has closed, for whatever reason. Cancelling the wait leaves it open."""
        await self._closed.wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if is_finalising(error):
            Doorbell(self._parts.dispatcher.loop, self._close).ring()  # the collector runs anywhere
        else:
            await self.aclose()

    def _failed(self, error: BaseException) -> None:
        if self._parts.audit is not None:
            self._parts.audit.unread.setdefault(self, (self._jobs.label, error))
        self._jobs.closed = True
        Doorbell(self._parts.dispatcher.loop, self._close).ring()

    def _close(self) -> None:
        if not self._closing:
            self._closing = True
            self._request_stop()
            _spawn.start(
                self._parts.housekeeping, self._finish(), Priority.HIGH, None, None, f"close {self.name}"
            )

    async def _finish(self) -> None:
        try:
            await self._wind_down()
        finally:
            self._clean_up()
            self._parts.office.remove_handlers(self._jobs)
            del self._parent._scopes[self]
            self._closed.open()


def _check_takes(where: str, fn: Callable[..., object], argument: str) -> None:
    _checks.plain_function(where, fn)
    try:
        inspect.signature(fn, follow_wrapped=False).bind(None)
    except ValueError:
        pass  # a built-in with no signature to read
    except TypeError:
        raise TypeError(f"{where} needs {_checks.describe(fn)} to take one argument, {argument}") from None


def _show(cause: BaseException) -> str:
    if isinstance(cause, asyncio.CancelledError):
        return "it was cancelled, or awaited something that was"
    try:
        return repr(cause)
    except Exception:
        return type(cause).__name__
