"""Traces in the Chrome trace format."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from .. import _checks, _time
from .._assembly import Assembly
from .._collector import Collector, GcCallbacks, calls
from .._core import Dispatcher, Instrument, Job, Priority, current_owner, maybe_yield, no_scheduler, owner_of
from .._errors import log
from ..memory import swap_tag, tag_for

MAX_EVENTS = 200_000

_OPENING = '{"traceEvents":['

# Spans on one track must nest, and these do not nest with job steps.
_OWN_TRACKS = {"frame": "frames", "hitch": "watchdog"}

# These spans are named for their kind, and their subject is a number with this meaning.
_NUMBERED = {"frame": "index", "gc": "generation", "mail": "messages"}

# Kind, subject, priority, module, thread id, thread name, start and end. A span holds only strings and
# numbers, so that a trace keeps no job alive and gives the collector nothing to walk.
Span = tuple[str, object, int, str | None, int, str, float, float]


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
        dispatcher.instruments.attach(self)
        if dispatcher.locals[Collector].is_watching:
            # Only C code may run inside a collection, so each is noted now and becomes a span later.
            gc = GcCallbacks()
            notes = zip(
                gc.generations(), gc.starts(), calls(_time.now), calls(threading.get_ident), strict=True
            )
            self._recording.enter_context(gc.stepping(map(self._collections.append, notes)))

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
            self.spans.append((kind, subject, level, module, thread.ident or 0, thread.name, start, end))
        finally:
            swap_tag(outer)

    def _add_collections(self) -> None:
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        with contextlib.suppress(IndexError):  # none is left
            while True:
                generation, start, end, thread = self._collections.popleft()
                name = names.get(thread, "ended thread")
                self.spans.append(("gc", generation, 0, None, thread, name, start, end))

    def _in_real_time(self, start: float, end: float) -> tuple[float, float]:
        """Place a step that a stand-in timer measured. The loop may have slept before a slice's first."""
        last_end, last_now, last_cpu = self._last_step
        _, now, cpu = self._last_step = (end, _time.now(), _time.thread_cpu())
        return (last_now if start == last_end else max(last_now, now - (cpu - last_cpu))), now

    def write(self) -> None:
        """Write the whole file now."""
        self._begin_writing(self.path)
        _finish(self._under_way)

    async def save(self, path: str) -> int:
        """Write a little at a time, so that frames go on. If cancelled, write the rest at once."""
        count = self._begin_writing(path)
        writing = self._under_way
        try:
            for _ in writing:
                await maybe_yield()
        finally:
            _finish(writing)
        return count

    def _begin_writing(self, path: str) -> int:
        _finish(self._under_way)  # two writers of one file would leave a mixture
        self._add_collections()
        spans = self.spans.copy()
        self._under_way = self._writing(path, spans)
        return len(spans)

    def _writing(self, path: str, spans: deque[Span]) -> Iterator[None]:
        events = _events(spans, self._dispatcher.thread, self._origin)
        about = {"max_events": spans.maxlen, "buffer_full": len(spans) == spans.maxlen}
        with open(path, "w", encoding="ascii") as file:
            file.write(_OPENING + next(events))
            for event in events:
                file.write(",\n" + event)
                yield
            file.write(f'],\n"displayTimeUnit":"ms","otherData":{json.dumps(about)}}}\n')


def _finish(writing: Iterator[None]) -> None:
    for _ in writing:
        pass


def _events(spans: Iterable[Span], main_thread: int, origin: float) -> Iterator[str]:
    pid = os.getpid()
    yield _naming("process_name", pid, 0, "kerosene")
    ids = {(0, "frames"): 1, (main_thread, "main"): 2, (0, "watchdog"): 3}  # viewers sort by these
    for kind, subject, level, module, thread, thread_name, start, end in spans:
        if kind in _OWN_TRACKS:
            track = (0, _OWN_TRACKS[kind])
        else:
            track = (thread, "main" if thread == main_thread else thread_name)
        tid = ids.setdefault(track, len(ids) + 1)
        # In whole nanoseconds first, or rounding could make a span overlap the next.
        began, ended = max(0, int((start - origin) * 1e9)), int((end - origin) * 1e9)
        times = f'"ts":{began / 1000},"dur":{max(0, ended - began) / 1000}'
        yield f'{{"ph":"X","pid":{pid},"tid":{tid},{times},{_label(kind, subject, level, module)}}}'
    yield from (_naming("thread_name", pid, tid, name) for (_, name), tid in ids.items())


def _naming(what: str, pid: int, tid: int, name: str) -> str:
    return json.dumps({"ph": "M", "pid": pid, "tid": tid, "name": what, "args": {"name": name}})


@functools.lru_cache
def _label(kind: str, subject: object, level: int, module: str | None) -> str:
    """The fields that name an event, as JSON. Most recur, and encoding them is the slow part of a write."""
    name, args = (kind, {_NUMBERED[kind]: subject}) if kind in _NUMBERED else (str(subject), {})
    if kind == "job":
        args = {"priority": Priority(level).name, **({} if module is None else {"module": module})}
    return json.dumps({"cat": kind, "name": name, "args": args}, separators=(",", ":"))[1:-1]


def start_trace(assembly: Assembly, path: str) -> None:
    """Start the engine's own trace, on which the `trace` command works. The engine's stop writes it."""
    assembly.dispatcher.locals[Recorder] = Recorder(assembly.dispatcher, path)
    assembly.tools.callback(finish_trace, assembly)


def finish_trace(assembly: Assembly) -> None:
    if recorder := assembly.dispatcher.locals.pop(Recorder, None):
        recorder.stop()
        try:
            recorder.write()
        except OSError as error:
            log.error("the trace could not be written to %r: %s", recorder.path, error)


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

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        recorder, self._recorder = self._recorder, None
        assert recorder is not None
        recorder.stop()
        if kind is GeneratorExit:  # it may not suspend
            recorder.write()
        else:
            await recorder.save(recorder.path)


def trace(
    path: str | os.PathLike[str], *, max_events: int = MAX_EVENTS
) -> contextlib.AbstractAsyncContextManager[None, None]:
    """Record frames, job steps, pool calls and ticks inside `async with`, and write `path` on leaving.

    Use it on the thread of an open Scheduler or Engine, or list it as a module. It keeps the newest
    `max_events`. Leaving suspends while it writes, and writes the whole file even after an error or a
    cancellation. Entering raises OSError if `path` cannot be written, or holds anything but a trace.
    """
    return _Trace(path, _checks.whole_number("max_events", max_events, 1))
