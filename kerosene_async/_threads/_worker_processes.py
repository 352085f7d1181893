"""The worker processes of one pool. Imported on first use, because it imports multiprocessing.

ProcessPoolExecutor would not do: one death breaks all of it, and its workers outlive a parent that is killed.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from .. import _checks
from .._asyncio import before_multiprocessing_exits, multiprocessing_is_exiting, raw_environment
from .._errors import ClosedError
from .._platform import Family, killer, starting_worker
from ._process_main import (
    EXIT_UNGUARDED,
    NAME_PREFIX,
    STOP,
    Arrival,
    Initializer,
    Parcel,
    follow_game,
    pack_call,
    receive,
    serve,
    unpack_outcome,
)
from ._workers import SECONDS_TO_EXIT

_SPAWN = multiprocessing.get_context("spawn")
_GUARD = "`if __name__ == '__main__':`"
_NO_RESULT: Arrival = (False, None)
_reaping = threading.Lock()  # Process.start() polls every child; two threads that reap one lose its exit code


@contextlib.contextmanager
def _as_no_daemon() -> Iterator[None]:
    """multiprocessing allows a daemon no children, lest they be orphaned. A worker ends with its parent."""
    current = multiprocessing.current_process()
    was_daemon, current.daemon = current.daemon, False
    try:
        yield
    finally:
        current.daemon = was_daemon


class _Worker:
    """One process, and the connection to it. Only `kill` is for other threads than the one that made it."""

    def __init__(self) -> None:
        self.connection: Any  # Windows has another class
        self.connection, theirs = _SPAWN.Pipe()
        self.is_ready = False
        self._followed: object = None  # the surroundings that it was last sent
        self._process = _SPAWN.Process(
            target=serve, args=(theirs, os.getpid()), name=f"{NAME_PREFIX}{os.getpid()}", daemon=True
        )
        try:
            with theirs, _reaping, _as_no_daemon(), starting_worker():
                self._process.start()
        except BaseException:
            self.connection.close()
            raise
        self._family = Family(self._process.pid or 0, self._process.sentinel)
        # At the exit, multiprocessing would send SIGTERM, which a worker outlasts, and then wait for ever.
        self._forget_at_exit = before_multiprocessing_exits(self._process.kill)

    def prepare(self) -> None:
        """Wait for its start. Send the game's directory, environment and `sys.path`, if they have changed."""
        if not self.is_ready:
            # On Windows the worker's end stays open here until its imports are over, so its death is no EOF.
            ready = multiprocessing.connection.wait([self.connection, self._process.sentinel])
            if self.connection not in ready:
                raise EOFError
            self.connection.recv_bytes()
            self.is_ready = True
        try:
            directory = os.getcwd()
        except OSError:  # it has been deleted
            directory = os.curdir
        now = directory, raw_environment(), sys.path.copy()
        if now != self._followed:
            self._followed = now
            environment = {name: value for name in os.environ if (value := os.getenv(name)) is not None}
            pack_call(follow_game, (directory, environment, sys.path)).send(self.connection)
            self.receive()

    def receive(self) -> Arrival:
        return receive(self.connection, self.connection.recv_bytes())

    def kill(self) -> None:
        with contextlib.suppress(ValueError):  # `end` has closed it
            self._process.kill()
            self._family.kill()

    def end(self) -> int | None:
        """See that the process has gone, and return its exit code."""
        # The worker would not notice a mere close while a fork of this process holds the connection open.
        with self.connection, contextlib.suppress(OSError):
            self.connection.send_bytes(STOP)
        if not multiprocessing.connection.wait([self._process.sentinel], SECONDS_TO_EXIT):
            self.kill()
        with _reaping:
            self._process.kill()
            self._process.join()
            code = self._process.exitcode
        self._forget_at_exit()
        self._family.release()
        with contextlib.suppress(ValueError):  # a foreign thread has reaped it, and has yet to say so
            self._process.close()
        return code


class WorkerProcesses:
    """Each worker thread of the pool has one process, which it starts, feeds and replaces.

    A thread (1) lists its new worker, then (2) reads `_killed`. `kill` (a) sets that, then (b) kills those
    listed. So if b misses a worker, 2 sees the flag.

    A call is in `_busy` while its process has it. `kill_call` kills only if it takes the call out, and a
    thread that finds its call gone replaces the process. So that kill never hits the next call.
    """

    def __init__(self, name: str, initializer: Initializer | None) -> None:
        self._name = name
        self._initializer = initializer
        self._workers: dict[int, _Worker] = {}  # by the id of its thread
        self._lock = threading.Lock()  # guards `_busy`
        self._busy: dict[int, _Worker] = {}  # by the id of its call
        self.cancelled: set[int] = set()  # the ids of calls that threads have taken; the loop writes it
        self._killed: str | None = None  # the reason, for the errors of the calls
        self._cannot_start: str | None = None  # the reason, once another try is certain to fail too

    def call(self, fn: Callable[..., Any], args: tuple[Any, ...], call_id: int) -> Any:
        """On a worker thread: have its process make the call. One that was skipped or killed gives None."""
        return unpack_outcome(self._exchange(pack_call(fn, args), _checks.describe(fn), call_id), fn)

    def _exchange(self, request: Parcel, name: str, call_id: int, may_retry: bool = True) -> Arrival:
        if self._initializer is not None:
            self._initializer.check()
        worker = self._workers.get(threading.get_ident()) or self._start(name)
        arrived = was_killed = False
        try:
            is_new = not worker.is_ready
            worker.prepare()
            if is_new and self._initializer is not None:
                self._initializer.run(self._initialize)
            with self._lock:
                if call_id in self.cancelled:  # during the worker's start, which a kill would only repeat
                    return _NO_RESULT
                self._busy[call_id] = worker
            try:
                request.send(worker.connection)
                arrived = True
                return worker.receive()
            finally:
                with self._lock:
                    was_killed = self._busy.pop(call_id, None) is None
                if was_killed:
                    self.retire()
        except (EOFError, OSError) as error:
            arrived &= not isinstance(error, ConnectionResetError)  # it died with the request unread
        except BaseException:  # such as MemoryError: half a message may be left in the connection
            worker.kill()
            self.retire()
            self._check_usable(name)
            raise
        if was_killed:
            return _NO_RESULT
        code = self.retire()
        death = f"a worker process of pool {self._name!r} {_ending(code)}"
        if code == EXIT_UNGUARDED and self._killed is None:
            if not worker.is_ready:
                self._cannot_start = death
            raise BrokenProcessPool(death)
        if not worker.is_ready and code is not None and killer(code) is None:
            self._cannot_start = (
                f"{death} while it imported the main script, and may have printed why. "
                f"That script must be a file, with all that it runs under {_GUARD}"
            )
        self._check_usable(name)
        if may_retry and not arrived:
            return self._exchange(request, name, call_id, may_retry=False)
        raise BrokenProcessPool(
            f"{death} during {name}. "
            "The pool replaces it, and its other calls go on; repeat this one if that is safe"
        )

    def _initialize(self, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        worker = self._workers[threading.get_ident()]
        try:
            pack_call(fn, args, wants_result=False).send(worker.connection)
            reply = worker.receive()
        except (EOFError, OSError):
            raise BrokenProcessPool(f"its worker process {_ending(self.retire())}") from None
        unpack_outcome(reply, fn)

    def _start(self, name: str) -> _Worker:
        self._check_usable(name)
        try:
            worker = _Worker()
        except OSError as error:
            raise BrokenProcessPool(
                f"pool {self._name!r} could not start a worker process for {name} ({error}): "
                "use fewer workers"
            ) from error
        self._workers[threading.get_ident()] = worker
        if self._killed is not None or multiprocessing_is_exiting():
            worker.kill()
        return worker

    def _check_usable(self, name: str) -> None:
        if self._killed is not None:
            raise ClosedError(f"pool {self._name!r} killed the worker process of {name}, {self._killed}")
        if multiprocessing_is_exiting():  # it would wait for a new process for ever
            raise ClosedError(f"pool {self._name!r} cannot run {name}, because Python is exiting")
        if self._cannot_start is not None:
            raise BrokenProcessPool(self._cannot_start)

    def retire(self) -> int | None:
        """On a worker thread: end its process, if it has one, and return the exit code."""
        thread = threading.get_ident()
        try:
            return self._workers[thread].end() if thread in self._workers else None
        finally:
            self._workers.pop(thread, None)

    def kill_call(self, call_id: int) -> bool:
        """Any thread. Kill the process that has this call, and return whether one had."""
        with self._lock:
            if worker := self._busy.pop(call_id, None):
                worker.kill()
        return worker is not None

    def kill(self, timeout: float) -> None:
        """Any thread. Each call that it hits gets ClosedError."""
        self._killed = f"which outlasted the {timeout:g} s of its stop: await the call first, or allow longer"
        for worker in self._workers.copy().values():
            worker.kill()


def _ending(code: int | None) -> str:
    if code is None:
        return "ended"
    if code == EXIT_UNGUARDED:
        return (
            "imported your code, and that began to run the whole program again: "
            f"put the call of ka.run() or asyncio.run() under {_GUARD}"
        )
    cause = killer(code)
    return f"exited with code {code}" if cause is None else f"was killed by {cause}"
