"""Traces in the Chrome trace format."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any

from .. import _checks, _time
from .._assembly import Assembly
from .._core import Dispatcher, Instrument, Job, Priority, current_owner, maybe_yield, no_scheduler, owner_of
from .._frames import GcCallbacks, calls
from ..memory import swap_tag, tag_for

MAX_EVENTS = 200_000

_OPENING = '{"traceEvents":['
_EVENTS_PER_WRITE = 50

# Spans on one track must nest, and these do not nest with job steps.
_OWN_TRACKS = {"frame": "frames", "hitch": "watchdog"}

# Kind, subject, priority, module, thread id, thread name, start and length in nanoseconds. Only strings
# and numbers, so that a trace keeps no job alive and gives the collector nothing to walk.
Span = tuple[str, Any, int, str | None, int, str, int, int]


def claim(path: str | os.PathLike[str]) -> str:
    """Check now, not after the recording, that a trace can go there. Return the absolute path."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"a trace needs the path of a file, not {path!r}: pass one such as 'trace.json'")
    path = os.path.abspath(os.path.expanduser(path))
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(len(_OPENING)) not in (b"", _OPENING.encode()):
                raise FileExistsError(f"{path!r} exists and is not a trace: choose another name")
    existed = os.path.lexists(path)
    open(path, "ab").close()
    if not existed:
        os.remove(path)  # the trace may go elsewhere in the end, or nowhere
    return path


class Recorder(Instrument):
    """Keeps the newest spans of one dispatcher. Any thread adds to it; the rest is for the main thread."""

    def __init__(self, dispatcher: Dispatcher, path: str, max_events: int = MAX_EVENTS) -> None:
        self.path = path
        self.spans: deque[Span] = deque(maxlen=max_events)
        self._dispatcher = dispatcher
        self._own_timer = dispatcher.turns.timer is not None
        self._origin = _time.now()
        self._tag = tag_for("(trace)")
        self._last_step = (-1.0, self._origin, _time.thread_cpu())
        self._under_way: Iterator[None] = iter(())
        self._collections: deque[tuple[int, float, float, int]] = deque(maxlen=max_events)
        self._recording = contextlib.ExitStack()
        self.start()

    def start(self) -> None:
        self._dispatcher.instruments.attach(self)
        engine = self._dispatcher.locals.get(Assembly)
        if engine is not None and engine.settings.manage_gc is not None:
            gc = GcCallbacks()
            collections = zip(
                gc.generations(), gc.starts(), calls(_time.now), calls(threading.get_ident), strict=True
            )
            self._recording.enter_context(gc.stepping(map(self._collections.append, collections)))

    def stop(self) -> None:
        self._dispatcher.instruments.detach(self)
        self._recording.close()

    def stepped(self, job: Job[Any], start: float, end: float) -> None:
        self.span("job", job, start, end)

    def span(self, kind: str, subject: Any, start: float, end: float) -> None:
        outer = swap_tag(self._tag)  # or the buffer would look like a leak in whichever module just ran
        try:
            level, module = 0, None
            if kind == "job":
                level, module = int(subject.priority), owner_of(subject).account.module
                subject = subject.get_name()
                if self._own_timer:
                    start, end = self._in_real_time(start, end)
            if self._collections:
                self._add_collections()
            thread = threading.current_thread()
            self._add(kind, subject, level, module, thread.ident or 0, thread.name, start, end)
        finally:
            swap_tag(outer)

    def _add_collections(self) -> None:
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        with contextlib.suppress(IndexError):  # none is left
            while True:
                generation, start, end, thread = self._collections.popleft()
                self._add("gc", generation, 0, None, thread, names.get(thread, "ended thread"), start, end)

    def _add(
        self,
        kind: str,
        subject: Any,
        level: int,
        module: str | None,
        thread: int,
        name: str,
        start: float,
        end: float,
    ) -> None:
        began = max(0, int((start - self._origin) * 1e9))
        length = max(0, int((end - self._origin) * 1e9) - began)
        self.spans.append((kind, subject, level, module, thread, name, began, length))

    def _in_real_time(self, start: float, end: float) -> tuple[float, float]:
        """Place a step that a stand-in timer measured. The loop may have slept before a slice's first."""
        last_end, last_now, last_cpu = self._last_step
        _, now, cpu = self._last_step = (end, _time.now(), _time.thread_cpu())
        return (last_now if start == last_end else max(last_now, now - (cpu - last_cpu))), now

    def write(self) -> None:
        self._add_collections()
        _finish(self._begin(self.path, self.spans.copy()))

    async def save(self, path: str) -> int:
        """Write a little at a time, so that frames go on. If cancelled, write the rest at once."""
        self._add_collections()
        spans = self.spans.copy()
        writing = self._begin(path, spans)
        try:
            for _ in writing:
                await maybe_yield()
        finally:
            _finish(writing)
        return len(spans)

    def _begin(self, path: str, spans: deque[Span]) -> Iterator[None]:
        _finish(self._under_way)  # two writers of one file would leave a mixture
        self._under_way = self._writing(path, spans)
        return self._under_way

    def _writing(self, path: str, spans: deque[Span]) -> Iterator[None]:
        events = _events(spans, self._dispatcher.thread)
        about = {"max_events": spans.maxlen, "buffer_full": len(spans) == spans.maxlen}
        with open(path, "w", encoding="ascii") as file:
            file.write(_OPENING + json.dumps(next(events)))
            while some := list(itertools.islice(events, _EVENTS_PER_WRITE)):
                file.write(",\n" + json.dumps(some, separators=(",", ":"))[1:-1])
                yield
            file.write(f'],\n"displayTimeUnit":"ms","otherData":{json.dumps(about)}}}\n')


def _finish(writing: Iterator[None]) -> None:
    for _ in writing:
        pass


def _events(spans: Iterable[Span], main_thread: int) -> Iterator[dict[str, Any]]:
    pid = os.getpid()
    yield {"ph": "M", "pid": pid, "tid": 0, "name": "process_name", "args": {"name": "kerosene"}}
    ids = {(0, "frames"): 1, (main_thread, "main"): 2, (0, "watchdog"): 3}  # viewers sort by these
    named = set()
    for kind, subject, level, module, thread, thread_name, start, length in spans:
        if kind in _OWN_TRACKS:
            track = (0, _OWN_TRACKS[kind])
        else:
            track = (thread, "main" if thread == main_thread else thread_name)
        tid = ids.setdefault(track, len(ids) + 1)
        if tid not in named:
            named.add(tid)
            yield {"ph": "M", "pid": pid, "tid": tid, "name": "thread_name", "args": {"name": track[1]}}
        name, args = _label(kind, subject, level, module)
        times = {"ts": start / 1000, "dur": length / 1000}
        yield {"ph": "X", "pid": pid, "tid": tid, "cat": kind, "name": name, **times, "args": args}


def _label(kind: str, subject: Any, level: int, module: str | None) -> tuple[str, dict[str, object]]:
    if kind == "job":
        return subject, {"priority": Priority(level).name, **({} if module is None else {"module": module})}
    if kind in ("frame", "gc", "mail"):
        return kind, {{"frame": "index", "gc": "generation", "mail": "messages"}[kind]: subject}
    return str(subject), {}


class _Trace:
    name = "trace"  # as a module

    def __init__(self, path: str | os.PathLike[str], max_events: int) -> None:
        self._path = path
        self._max_events = max_events
        self._recorder: Recorder | None = None

    async def __aenter__(self) -> None:
        owner = current_owner()
        if owner is None:
            raise no_scheduler("trace()")
        if self._recorder is not None:
            raise RuntimeError("this trace is already recording: call trace() again for another")
        self._recorder = Recorder(owner.dispatcher, claim(self._path), self._max_events)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        recorder, self._recorder = self._recorder, None
        assert recorder is not None
        recorder.stop()
        if isinstance(error, GeneratorExit):
            recorder.write()
        else:
            await recorder.save(recorder.path)


def trace(
    path: str | os.PathLike[str], *, max_events: int = MAX_EVENTS
) -> AbstractAsyncContextManager[None, None]:
    """Record frames, job steps, pool calls and ticks inside `async with`, and write `path` on leaving.

    Use it on the thread of an open Scheduler or Engine, or list it as a module. It keeps the newest
    `max_events`. Leaving suspends while it writes, and writes the whole file even after an error or a
    cancellation. Entering raises OSError if `path` cannot be written, or holds anything but a trace.
    """
    return _Trace(path, _checks.whole_number("max_events", max_events, 1))
