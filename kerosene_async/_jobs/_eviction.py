"""Seeing out the jobs that a close has cancelled, and leaving behind what outlasts its stop timeout."""

from __future__ import annotations

import asyncio
import collections
import ctypes
import gc
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractAsyncContextManager
from types import AsyncGeneratorType, CoroutineType, GeneratorType, MethodType
from typing import Any

from .._errors import log
from . import _stacks
from ._deadline import Deadline
from ._dispatcher import Dispatcher
from ._job_set import JobSet, evict
from ._stacks import GENERATOR_STEPS

_HOLDERS = (CoroutineType, GeneratorType, MethodType, AsyncIterator, AbstractAsyncContextManager)
_WEAK_SET_MODULES = ("_weakrefset", "winloop.loop")  # winloop has a WeakSet of its own


def leak(coro: object) -> None:
    """Keep a coroutine, and the async generators that it has open, from ever being finalised.

    One that loops on `except BaseException` would swallow GeneratorExit and spin for ever at exit.
    A global reference is not enough, because globals are cleared too.
    """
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
                or type(each).__name__ in GENERATOR_STEPS
                or (type(each) is dict and each is getattr(holder, "__dict__", None))
                or type(each) is deque  # an exit stack keeps its managers in a deque of tuples
                or (type(each) is tuple and type(holder) is deque)
            ):
                found[id(each)] = each
                unvisited.append(each)
    return [each for each in found.values() if type(each) is AsyncGeneratorType]


_BATCH = 200  # jobs evicted on one loop turn, when that is done gradually

_MOST_SHOWN = 10


class Eviction:
    """Gives `jobs` `timeout` seconds to end. One that is still there then is left behind.

    The time counts from when the last of them has been told, since a job that is still waiting for its turn
    has ignored nothing.
    """

    def __init__(self, dispatcher: Dispatcher, jobs: JobSet, timeout: float) -> None:
        self._dispatcher = dispatcher
        self._jobs = jobs
        self._timeout = timeout
        self._deadline: Deadline | None = None
        self._remaining: list[Any] = []  # to evict gradually, the oldest last
        self._untold: list[Any] = []
        self._finished = False

    def begin(self) -> None:
        """Evict the jobs."""
        self._jobs.evict()
        self._dispatcher.call_soon(self._start_once_all_are_told)

    def begin_gradually(self, now: list[Any], later: list[Any]) -> None:
        """For an Owner. While it `is_evicting`, the stepper evicts any job that gets its turn first."""
        owner: Any = self._jobs
        owner.is_evicting = bool(later)
        self._remaining = later
        evict(now)
        self._dispatcher.call_soon(self._evict_a_batch)

    def start_timeout(self) -> None:
        self._deadline = Deadline(self._dispatcher, self._timeout, self._leave_behind)

    def finish(self) -> None:
        """The jobs have done what they were given the time for."""
        self._finished = True
        if self._deadline is not None:
            self._deadline.cancel()

    def _evict_a_batch(self) -> None:
        if not self._dispatcher.policy.ready.frame.count:
            evict(self._remaining[: -_BATCH - 1 : -1])
            del self._remaining[-_BATCH:]
        owner: Any = self._jobs
        owner.is_evicting = bool(self._remaining)
        self._dispatcher.call_soon(self._evict_a_batch if self._remaining else self._start_once_all_are_told)

    def _start_once_all_are_told(self) -> None:
        if self._finished:
            return
        self._untold = self._untold or self._jobs.jobs()
        while self._untold and not _is_yet_to_be_told(self._untold[-1]):
            self._untold.pop()
        if self._untold:
            self._dispatcher.call_soon(self._start_once_all_are_told)
        else:
            self.start_timeout()

    def _leave_behind(self) -> None:
        jobs = [job for job in self._jobs.jobs() if not job._is_running()]
        if len(jobs) < self._jobs.count:  # one has this loop nested in its step
            self.start_timeout()
        _log_left_behind("job", jobs, _name_of_job, self._timeout)
        for job in jobs:
            self._dispatcher.instruments.tell("left_behind", "job", _name_of_job(job))
            job._abandon()


def leave_tasks_behind(tasks: Collection[asyncio.Task[Any]], timeout: float) -> None:
    """For a loop that is about to close."""
    _log_left_behind("task", list(tasks), lambda task: repr(task.get_name()), timeout)
    for task in tasks:
        leak(task)
        leak(task.get_coro())


def _is_yet_to_be_told(job: Any) -> bool:
    """Whether its cancellation, or the end of its wait, is only waiting for the job's next step."""
    has_news = job._must_cancel or (job._fut_waiter is not None and job._fut_waiter.done())
    return bool(has_news and not (job._has_stepped or job.done()))


def _name_of_job(job: Any) -> str:
    return f"{job.get_name()!r} of {job._owner.label}"


def count_by_name(jobs: list[Any], name_of: Callable[[Any], str] = _name_of_job) -> str:
    """The commonest names, each with its count."""
    counts = collections.Counter(map(name_of, jobs))
    shown = [f"{name} ({count})" for name, count in counts.most_common(_MOST_SHOWN)]
    return ", ".join(shown) + " and others" * (len(counts) > _MOST_SHOWN)


def _log_left_behind(kind: str, stuck: list[Any], name_of: Callable[[Any], str], timeout: float) -> None:
    for each in stuck[:_MOST_SHOWN]:
        stack = _stacks.format_frames(_stacks.await_chain(each.get_coro()))
        log.error(
            "%s %s did not stop within %g s and is left behind, at:\n%s", kind, name_of(each), timeout, stack
        )
    if rest := stuck[_MOST_SHOWN:]:
        log.error("%d more %ss are left behind too: %s", len(rest), kind, count_by_name(rest, name_of))
