"""Pyodide: Python on a page's own event loop, with no threads."""

from __future__ import annotations

import asyncio
import functools
import importlib
import math
import sys
from collections import deque
from collections.abc import Callable, Generator
from contextvars import Context
from typing import Any, Protocol, TypeVar

from .. import _time

T = TypeVar("T")
SendMarker = Callable[[Callable[[], object]], None]  # it takes what to call when the marker arrives

IN_BROWSER = sys.platform == "emscripten"
HAS_THREADS = not IN_BROWSER

# A page's loop makes each callback a message of its own. So it has no turn in which all that is ready runs.
LOOP_HAS_TURNS = not IN_BROWSER

_LONGEST_BATCH = 0.001


def _js() -> Any:
    return importlib.import_module("js")


def _ffi() -> Any:
    return importlib.import_module("pyodide.ffi")


def _paints() -> bool:
    """Node has no display."""
    return IN_BROWSER and hasattr(_js(), "requestAnimationFrame")


def can_block() -> bool:
    """Whether the caller can wait while the page goes on, which takes WebAssembly's stack switching."""
    return bool(_ffi().can_run_sync())


def block_on(future: asyncio.Future[T]) -> None:
    # Meanwhile Pyodide 0.29 gives the page a thread state that lacks the loop's hooks for async generators.
    future.get_loop().call_soon(sys.set_asyncgen_hooks, *sys.get_asyncgen_hooks())
    _ffi().run_sync(asyncio.wait([future]))


def call_soon_for_jobs(loop: asyncio.AbstractEventLoop, jobs: JobTime) -> Callable[..., object]:
    """`loop.call_soon`, in a form that lets a page paint however often it is called."""
    return MessageBrake(loop, jobs, _second_port()).call_soon if _paints() else loop.call_soon


class JobTime(Protocol):
    @property
    def job_seconds(self) -> float: ...


class MessageBrake:
    """Keeps a chain of slices from holding the page.

    Chromium handles the messages of one port in batches, for up to 50 ms, and neither paints nor takes input
    meanwhile. Pyodide's loop has one port. So we send a marker through a second, which can arrive only
    between two batches. Once jobs have run for a while, further callbacks wait for it.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, jobs: JobTime, send_marker: SendMarker) -> None:
        self._loop = loop
        self._jobs = jobs
        self._send_marker = send_marker
        self._hold_from: float | None = None  # in `job_seconds`, while a marker is on its way
        self._held: list[tuple[Callable[[], object], Context]] = []

    def call_soon(self, callback: Callable[[], object], context: Context) -> None:
        if self._hold_from is None:
            self._hold_from = self._jobs.job_seconds + _LONGEST_BATCH
            self._send_marker(self._on_marker)
        if self._jobs.job_seconds < self._hold_from:
            self._loop.call_soon(callback, context=context)
        else:
            self._held.append((callback, context))

    def _on_marker(self) -> None:
        held, self._held, self._hold_from = self._held, [], None
        for callback, context in held:
            self._loop.call_soon(callback, context=context)


class TaskLine:
    """The same brake for plain tasks: of those that give way, one goes on after each marker."""

    def __init__(self, send_marker: SendMarker) -> None:
        self._send_marker = send_marker
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._is_moving = False

    def wait(self) -> Generator[Any, None, None]:
        self._waiting.append(place := asyncio.get_running_loop().create_future())
        if not self._is_moving:
            self._move()
        yield from place.__await__()

    def _move(self) -> None:
        self._is_moving = bool(self._waiting)
        if self._is_moving:
            self._send_marker(self._on_marker)

    def _on_marker(self) -> None:
        place = self._waiting.popleft()
        if not place.cancelled():
            place.set_result(None)
        place.get_loop().call_soon(self._move, context=Context())  # from here, markers would make a batch


@functools.cache
def _second_port() -> SendMarker:
    channel = _js().MessageChannel.new()
    on_their_way: deque[Callable[[], object]] = deque()
    channel.port1.onmessage = _ffi().create_proxy(lambda event: on_their_way.popleft()())

    def send(on_arrival: Callable[[], object]) -> None:
        on_their_way.append(on_arrival)
        channel.port2.postMessage(0)

    return send


def _next_turn() -> Generator[Any, None, None]:
    yield


# What a plain task yields from to let the loop turn, and a page paint.
task_turn = TaskLine(lambda on_arrival: _second_port()(on_arrival)).wait if _paints() else _next_turn


class _Visibility:
    """That of the page. A worker cannot see it, and counts as shown."""

    def __init__(self) -> None:
        self.shown_since = -math.inf  # infinity while it is hidden
        self.watchers: list[Callable[[], object]] = []
        self._document = getattr(_js(), "document", None)
        if self._document is not None:
            self._document.addEventListener("visibilitychange", _ffi().create_proxy(self._on_change))
            if self._document.hidden:
                self.shown_since = math.inf

    def _on_change(self, event: object) -> None:
        assert self._document is not None
        self.shown_since = math.inf if self._document.hidden else _time.now()
        for watcher in self.watchers.copy():
            watcher()


_visibility = functools.cache(_Visibility)


def timers_are_prompt_since() -> float:
    """Infinity while the page is hidden, which delays its timers by a second or a minute."""
    return _visibility().shown_since if IN_BROWSER else -math.inf


class PageDisplay:
    """The page's refreshes. Where nothing paints, a timer stands in for them, every `period` seconds."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._request: Any = None  # the id of the one that is pending
        self._timer_due = 0.0

    @property
    def is_hidden(self) -> bool:
        return _visibility().shown_since == math.inf

    def open(self, on_refresh: Callable[[float], object], on_visibility: Callable[[], object]) -> None:
        """`on_refresh` gets the time of the refresh, in seconds. What it draws is painted next."""
        self._on_refresh, self._on_visibility = on_refresh, on_visibility
        self._callback = _ffi().create_proxy(self._refreshed)
        self._ask: Any = _js().requestAnimationFrame if _paints() else self._set_timer
        self._cancel: Any = _js().cancelAnimationFrame if _paints() else _js().clearTimeout
        _visibility().watchers.append(on_visibility)

    def request_refresh(self) -> None:
        if self._request is None:
            self._request = self._ask(self._callback)

    def close(self) -> None:
        _visibility().watchers.remove(self._on_visibility)
        if self._request is not None:
            self._cancel(self._request)
        self._callback.destroy()

    def _set_timer(self, callback: object) -> object:
        now = _time.now()
        self._timer_due = max(self._timer_due + self._period, now)
        return _js().setTimeout(callback, 1000 * (self._timer_due - now), 1000 * self._timer_due)

    def _refreshed(self, milliseconds: float) -> None:
        self._request = None
        self._on_refresh(milliseconds / 1000)
