"""Who waits for whom, through our own links: a job parked on a job, or on a counter, group, scope or latch.

A wait through anything else, such as `gather`, a task group or an event, goes unnoticed.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import Any

from . import _stacks
from ._asyncio_private import futures_woken_by, waiters_of
from ._dispatcher import Dispatcher
from ._job import Job
from ._promise import Promise
from ._timeline import Timeline


def holding_up(jobs: list[Job[Any]], candidates: list[Any]) -> list[Any]:
    """The jobs and tasks among `candidates` that `jobs` wait for, or that are among `jobs`."""
    needed: set[Any] = set(jobs)
    for job in jobs:  # downwards, which is the only way to find a plain task that a job awaits
        awaited = job._fut_waiter
        while awaited is not None and not (awaited.done() or awaited in needed):
            needed.add(awaited)
            awaited = awaited._fut_waiter if isinstance(awaited, Job) else None
    innocent: set[Any] = set()
    return [each for each in candidates if _holds_up(each, needed, innocent)]


def _holds_up(job: Any, needed: set[Any], innocent: set[Any]) -> bool:
    """Follow the links upwards: a counter or a group knows who waits for it, but not whom it waits for."""
    found: set[Any] = set()
    unvisited: list[Any] = [job]
    while unvisited:
        each = unvisited.pop()
        if each in needed:
            needed.add(job)  # so that a later search can stop here
            return True
        if isinstance(each, Promise) and not (each in found or each in innocent):
            found.add(each)
            unvisited += each._parked_jobs()
            if isinstance(each, Job):
                unvisited += each._joins()
    innocent |= found
    return False


def wait_only_for(jobs: list[Job[Any]], waiters: list[Any]) -> bool:
    """Whether each of `jobs` is one of `waiters`, or waits for one of either to end."""
    links = {*jobs, *waiters, *(join for job in jobs for join in job._joins())}
    return all(job._fut_waiter in links for job in {*jobs} - {*waiters})


def refuse_waits(waiters: list[Any], timelines: list[Timeline], problem: str) -> None:
    """Raise a RuntimeError in each of these jobs and plain tasks, which wait on those timelines."""
    for_tasks: dict[Any, BaseException] = {}
    for waiter in waiters:
        error = RuntimeError(f"{waiter.get_name()!r} {problem}")
        if not isinstance(waiter, Job):
            for_tasks[waiter] = error
        elif waiter._fut_waiter is not None and not waiter._fut_waiter.done():  # else it is on its way out
            waiter._interrupt(error)
    for timeline in timelines if for_tasks else ():
        timeline.refuse_tasks(for_tasks)


def _is_under_timeout(future: Any) -> bool:
    return isinstance(future, asyncio.Task) and _stacks.is_under_timeout(future.get_coro())


def stuck_behind(stuck: list[Any]) -> set[Any]:
    """These jobs and tasks, which cannot end, and all that are sure to wait for them with nothing else to do.

    The other jobs of a group or a counter do not count as something to do: they are jobs in their own right.
    """
    found = set(stuck)
    unvisited = list(stuck)
    joins: set[Any] = set()
    still_going: dict[Any, set[Any]] = {}  # the tasks of each gather() and each TaskGroup that is being left
    while unvisited:
        each = unvisited.pop()
        waiters = waiters_of(each)
        for join in each._joins() if isinstance(each, Job) else ():
            if join not in joins:
                joins.add(join)
                waiters += waiters_of(join)
        for waiter in waiters:
            awaited = waiter._fut_waiter
            if not (awaited is each or awaited in joins):
                if awaited not in still_going:
                    tasks = getattr(awaited, "_children", None) or _tasks_of_group(each, awaited)
                    if not tasks:
                        continue
                    still_going[awaited] = {task for task in tasks if not task.done()}
                still_going[awaited].discard(each)
                if still_going[awaited]:
                    continue
            if waiter not in found and not _is_under_timeout(waiter):
                found.add(waiter)
                unvisited.append(waiter)
    return found


def _tasks_of_group(task: Any, awaited: Any) -> Iterable[Any]:
    """Those of the TaskGroup that `task` is in, if `awaited` is what the group's exit waits on."""
    for callback, _ in getattr(task, "_callbacks", None) or ():
        group = getattr(callback, "__self__", None)
        if awaited is not None and getattr(group, "_on_completed_fut", None) is awaited:
            return getattr(group, "_tasks", ())
    return ()


def jobs_waiting_for(future: Any) -> list[Any]:
    """The nearest jobs that its end may wake, through any plain tasks."""
    found = dict.fromkeys(waiters_of(future))
    tasks = [each for each in found if not isinstance(each, Job)]
    for task in tasks:
        for waiter in waiters_of(task):
            if waiter not in found:
                found[waiter] = None
                if not isinstance(waiter, Job):
                    tasks.append(waiter)
    return [each for each in found if isinstance(each, Job)]


def jobs_with_tasks_at_work(dispatcher: Dispatcher) -> list[Any]:
    """The dispatcher's jobs that wait for a plain task which is about to take a step."""
    unvisited: list[Any] = [
        task
        for task in asyncio.all_tasks(dispatcher.loop)
        if not isinstance(task, Job)
        and ((waiter := getattr(task, "_fut_waiter", None)) is None or waiter.done())
    ]
    found = set(unvisited)
    while unvisited:
        for callback, _ in getattr(unvisited.pop(), "_callbacks", None) or ():
            for future in futures_woken_by(callback):
                if future not in found:
                    found.add(future)
                    if type(future) is not Job:
                        unvisited.append(future)
    return [each for each in found if type(each) is Job and each._owner.dispatcher is dispatcher]
