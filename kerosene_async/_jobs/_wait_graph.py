"""Who waits for whom, through our own links: a job parked on a job, or on a counter, group, scope or latch.

A wait through anything else, such as `gather`, a task group or an event, goes unnoticed.
"""

from __future__ import annotations

from typing import Any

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
