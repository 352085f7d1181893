"""Looking into a suspended coroutine: to show where it stands, or to keep it from ever being finalised."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import gc
import itertools
import os
import traceback
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from types import AsyncGeneratorType, CoroutineType, FrameType, FunctionType, GeneratorType, MethodType
from typing import Any

_GENERATOR_STEPS = ("async_generator_asend", "async_generator_athrow")  # awaited, but they show no frame

_PLUMBING = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    # By their code, whose file names are not those of the standard library's folder in a frozen game.
    os.path.dirname(asyncio.Event.wait.__code__.co_filename) + os.sep,
    contextlib.closing.__exit__.__code__.co_filename,
    "kerosene_async" + os.sep,  # compiled modules know only relative file names
)


def _links(coro: object) -> Iterator[tuple[Any, str]]:
    """A coroutine and all that it awaits, outermost first, each with the prefix of its attributes."""
    while coro is not None:
        if type(coro).__name__ in _GENERATOR_STEPS:
            coro = next(
                (each for each in gc.get_referents(coro) if isinstance(each, AsyncGeneratorType)), None
            )
        kind = next((kind for kind in ("cr", "gi", "ag") if hasattr(coro, f"{kind}_frame")), None)
        if kind is None:
            return
        yield coro, kind
        coro = getattr(coro, "gi_yieldfrom" if kind == "gi" else f"{kind}_await", None)


def await_chain(coro: object) -> list[FrameType]:
    """The frames of a coroutine and of all that it awaits, outermost first."""
    return [frame for link, kind in _links(coro) if (frame := getattr(link, f"{kind}_frame")) is not None]


def format_frames(frames: list[FrameType]) -> str:
    summary = traceback.StackSummary.extract((frame, frame.f_lineno or 0) for frame in frames)
    return "".join(summary.format()).rstrip()


def users_line(frames: list[FrameType]) -> str:
    """`file:line` of the innermost frame that is not ours, asyncio's or anyio's; empty if there is none."""
    for frame in reversed(frames):
        is_anyios = str(frame.f_globals.get("__name__")).startswith("anyio.")
        if not (is_anyios or frame.f_code.co_filename.startswith(_PLUMBING)):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
    return ""


def locks_awaited_by(coro: object) -> set[int]:
    """The ids of the locks or semaphores, of any library, that it is waiting to acquire."""
    frames = [each for each in await_chain(coro) if each.f_code.co_name in ("__aenter__", "acquire")]
    if not frames or frames[-1].f_code.co_name != "acquire":
        return set()
    return {id(each.f_locals["self"]) for each in frames if "self" in each.f_locals}


def blocks_entered_by(coro: object) -> set[int]:
    """The ids of the managers of its `async with` blocks. asyncio's locks do not know who holds them."""
    managers = []
    for link, _ in _links(coro):
        # A frame keeps each block's `__aexit__`: bound or, from Python 3.14, followed by its `self`.
        for held, after in itertools.pairwise([*gc.get_referents(link), None]):
            if type(held) in (MethodType, FunctionType) and getattr(held, "__name__", "") == "__aexit__":
                managers.append(held.__self__ if type(held) is MethodType else after)
    generators = [
        each.gen for each in managers if type(each).__module__ == "contextlib" and hasattr(each, "gen")
    ]
    return set(map(id, managers)).union(*map(blocks_entered_by, generators))


_HOLDERS = (CoroutineType, GeneratorType, MethodType, AsyncIterator, AbstractAsyncContextManager)
_WEAK_SET_MODULES = ("_weakrefset", "winloop.loop")  # winloop has a WeakSet of its own


def leak(coro: object) -> None:
    """Keep a coroutine, and the async generators that it has open, from ever being finalised.

    One that loops on `except BaseException` would swallow GeneratorExit and spin for ever at exit.
    A global reference is not enough, because globals are cleared too.
    """
    import ctypes  # slow, and seldom needed

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(coro))
    for generator in _generators_of(coro):
        # A loop lists its generators in a WeakSet, and runs their clean-up when it closes, with no deadline.
        for entry in weakref.getweakrefs(generator):
            if _module_of(entry.__callback__) in _WEAK_SET_MODULES:
                entry.__callback__(entry)  # takes it off that list


def _module_of(callback: object) -> str:
    return getattr(callback, "__module__", type(callback).__module__)


def _generators_of(coro: object) -> list[object]:
    """The async generators in a coroutine's frames, and in the async managers and iterators there."""
    found = {id(coro): coro}
    unvisited = [coro]
    while unvisited:
        holder = unvisited.pop()
        for each in gc.get_referents(holder):
            if id(each) not in found and (
                issubclass(type(each), _HOLDERS)
                or type(each).__name__ in _GENERATOR_STEPS
                or (type(each) is dict and each is getattr(holder, "__dict__", None))
                or type(each) is deque  # an exit stack keeps its managers in a deque of tuples
                or (type(each) is tuple and type(holder) is deque)
            ):
                found[id(each)] = each
                unvisited.append(each)
    return [each for each in found.values() if type(each) is AsyncGeneratorType]


# Showing jobs to the tools of Python 3.14 and later: call graphs and `python -m asyncio ps`. All of this is
# for display: a private name that has gone only leaves a gap there.

_add_waiter: Any = getattr(asyncio, "future_add_to_awaited_by", None)
_discard_waiter: Any = getattr(asyncio, "future_discard_from_awaited_by", None)
_TASK_GROUP_EXIT = getattr(getattr(asyncio.TaskGroup, "_aexit", None), "__code__", None)

HAS_CALL_GRAPHS = _add_waiter is not None


class _NoLoop:
    """A task on this loop is never stepped, and is not among the `all_tasks()` of any real one."""

    def get_debug(self) -> bool:
        return False

    def call_soon(self, *args: object, **options: object) -> None:
        pass


class StandIn(asyncio.Task[Any]):
    """A real task that never runs. The tools read a task's fields from C, or from another process."""

    def __init__(self, job: Any) -> None:
        super().__init__(job.get_coro(), loop=_NoLoop(), name=job.get_name())  # type: ignore[arg-type]
        self._log_destroy_pending = False
        self._job = job
        self._awaited: Iterable[Any] = ()

    @property
    def _asyncio_awaited_by(self) -> Any:
        return self._job._asyncio_awaited_by

    def await_only(self, tasks: Iterable[Any] = ()) -> None:
        for task in self._awaited:
            _discard_waiter(task, self)
        self._awaited = tasks
        for task in tasks:
            _add_waiter(task, self)

    def show_waiters(self, tasks: Iterable[Any]) -> None:
        for task in tasks:
            _add_waiter(self, task)


def tasks_awaited_through(future: Any, coro: Any) -> list[Any]:
    """The real tasks that `coro` waits for by awaiting `future`: that itself, a gather's or a TaskGroup's."""
    awaited = getattr(future, "_children", None) or [future]
    if type(future) is asyncio.Future:
        while type(getattr(coro, "cr_await", None)) is CoroutineType:
            coro = coro.cr_await
        if getattr(coro, "cr_code", True) is not _TASK_GROUP_EXIT:
            return []
        awaited = getattr(coro.cr_frame.f_locals.get("self"), "_tasks", ())
    return [each for each in awaited if issubclass(type(each), asyncio.Task)]


def _held_by(callback: object) -> list[Any]:
    """What a done callback knows: as a method, a partial or a closure."""
    values = [getattr(callback, "__self__", None)]
    if isinstance(callback, functools.partial):
        values += callback.args
    for cell in getattr(callback, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # it is empty
            values.append(cell.cell_contents)
    return values


def is_in_anyio_group(task: Any) -> bool:
    """To cancel such a task cancels its whole group, with the body."""
    callbacks = getattr(task, "_callbacks", None) or ()
    groups = [group for callback, _ in callbacks for group in _task_groups(_held_by(callback))]
    return any(type(group).__module__.startswith("anyio.") for group in groups)


def _task_groups(values: list[Any]) -> list[Any]:
    """asyncio's or anyio's, whose class is private."""
    return [value for value in values if type(value).__name__ == "TaskGroup"]


def _futures_woken_by(callback: object) -> list[Any]:
    values = _held_by(callback)
    for group in _task_groups(values):
        values += [getattr(group, name, None) for name in ("_parent_task", "_on_completed_fut")]
    return [value for value in values if asyncio.isfuture(value)]


def waiters_of(future: Any, jobs_parked_on: Callable[[Any], list[Any]]) -> list[Any]:
    """The tasks and jobs that its end may wake, directly or through gather(), wait() or a TaskGroup."""
    reached = reached_by(future, jobs_parked_on)
    return [each for each in reached if each is not future and isinstance(each, asyncio.Task)]


def reached_by(future: Any, jobs_parked_on: Callable[[Any], list[Any]]) -> dict[Any, None]:
    """Itself, the futures that its end may settle, and the tasks and jobs that those may wake."""
    found = {future: None}
    unvisited = [future]
    while unvisited:
        each = unvisited.pop()
        woken = jobs_parked_on(each)
        for callback, _ in getattr(each, "_callbacks", None) or ():
            woken += _futures_woken_by(callback)
        for other in woken:
            if other not in found:
                found[other] = None
                if not isinstance(other, asyncio.Task):
                    unvisited.append(other)
    return found
