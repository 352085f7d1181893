"""How one job's priority reaches others: those that follow it, what it awaits, and the holders of locks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from . import _promise, _queue
from ._promise import Promise
from ._queue import Node

_serials = itertools.count()


class Relations:
    """What only some jobs have. It is made on first use, and dropped when the job ends."""

    __slots__ = ("at_end", "locks", "stand_in", "tasks", "waiters", "watchers")

    def __init__(self) -> None:
        self.tasks: Any = None  # the JobSet of its adopted tasks
        self.locks: list[Any] = []  # the Permits of which it holds any
        self.waiters: dict[Any, None] = {}  # its places in the lines of locks
        self.watchers: list[Callable[[], object]] = []  # called when its level changes
        self.at_end: list[Callable[[], object]] = []
        self.stand_in: Any = None  # see `_call_graph`


def of(job: Node) -> Relations:
    if job._relations is None:
        job._relations = Relations()
    return job._relations  # type: ignore[no-any-return]


def level_as_seen(job: Node) -> int:
    """HIGH, MEDIUM or LOW: a place in a frame is not passed on."""
    return max(job._level, _queue.HIGH)


def note_chooser(work: Node, chooser: Node | None) -> None:
    """`chooser` has given a job or a pool call its priority, and so will lend it nothing by awaiting it."""
    if chooser is not None and chooser is not work:
        work._chooser = serial_of(chooser)


def serial_of(job: Node) -> int:
    if not job._serial:
        job._serial = next(_serials) % 0xFFFFFFFF + 1
    return job._serial


def set_own_level(first: Node, level: int) -> None:
    """For a job, and all that took their priority from it."""
    family = [first]
    for job in family:
        job._own_level = level
        family += _followers(job)
    for job in family:
        update(job)


def raise_for_clean_up(job: Node) -> None:
    """Its followers are raised only until it ends, since an adopted task may live on."""
    job._follows = False
    job._own_level = _queue.FRAME if job._level == _queue.FRAME else _queue.HIGH
    _promise.set_job_level(job, job._own_level)
    if job._relations is not None or job._led is not None:
        update_all(_borrowers_to_update(job))


def update(job: Node) -> None:
    """Give a job the best of its own level and those lent to it, and pass any change on."""
    update_all([job])


def update_all(pending: list[Any]) -> None:
    """In order, since a pool call that moves with its job goes to the back of its new level."""
    for job in pending:
        level = _best_level(job)
        if level != job._level:
            pending += _move(job, level)
        elif level < job._own_level and not is_backed(_lenders(job), level):
            pending += _take_back(job)


def is_backed(lenders: Iterator[Any], level: int) -> bool:
    """Whether a loan comes from someone whose own level it is. A circle of loans would hold itself up."""
    seen = set()
    unfinished = [lenders]
    while unfinished:
        job: Any = next(unfinished[-1], False)
        if job is False:
            unfinished.pop()
        elif job is None or _own_level_of(job) <= level:  # None is a plain task
            return True
        elif job not in seen:
            seen.add(job)
            unfinished.append(_lenders(job))
    return False


def end(job: Node) -> None:
    relations = job._relations
    followers = _followers(job)
    for follower in followers:
        follower._follows = False
    while (job_set := job._led) is not None:
        job._led = job_set.led_before
        job_set.leader = job_set.led_before = None
    if relations is None:
        update_all(followers)
        return
    for waiter in list(relations.waiters):
        waiter.job_has_ended()
    for lock in relations.locks:
        lock.forget_holder(job)
    job._relations = None
    update_all(followers)
    for fn in relations.at_end:
        fn()


def _move(job: Node, level: int) -> list[Any]:
    """Return the jobs that the change may reach."""
    _promise.set_job_level(job, level)
    if job._place == _queue.PARKED:
        awaited: Promise[Any] = job._fut_waiter  # type: ignore[attr-defined]
        awaited._follow_waiters()
    if job._relations is not None:
        for watcher in job._relations.watchers:
            watcher()
    return _borrowers_to_update(job)


def _borrowers_to_update(job: Node) -> list[Any]:
    relations = job._relations
    jobs = _followers(job)
    if relations is not None:
        for waiter in relations.waiters:
            jobs += waiter.follow_job()
    return jobs


def _take_back(first: Node) -> list[Any]:
    """End a loan that nothing backs, for this job and all who lend it. Return the jobs to update."""
    circle = {first: None}
    unvisited = [first]
    while unvisited:
        for job in _lenders(unvisited.pop()):
            if job not in circle:
                circle[job] = None
                unvisited.append(job)
    reached = list(circle)
    for job in circle:
        reached += _move(job, job._own_level)
    return reached


def _lenders(job: Any) -> Iterator[Any]:
    """Those who lend a job its level. Lazily, since a lock may have a crowd and the first will often do."""
    leader, level, locks = _sources_of_loans(job)
    if leader is not None:
        yield leader
    for lock in locks:
        if lock._lent_level == level:
            yield from lock.lenders()


def _sources_of_loans(job: Node) -> tuple[Any, int, list[Any]]:
    leader = job._set.leader if job._follows and level_as_seen(job._set.leader) == job._level else None
    return leader, job._level, [] if job._relations is None else job._relations.locks


def _own_level_of(job: Node) -> int:
    return job._own_level


def _best_level(job: Node) -> int:
    level = job._own_level
    if job._follows:
        level = min(level, level_as_seen(job._set.leader))
    relations = job._relations
    if relations is not None:
        for lock in relations.locks:
            level = min(level, lock._lent_level)
    return level


def _followers(job: Node) -> list[Any]:
    """Those of its oldest set first."""
    sets = []
    job_set = job._led
    while job_set is not None:
        sets.append(job_set)
        job_set = job_set.led_before
    found = []
    for job_set in reversed(sets):
        for member in job_set.jobs():
            if member._follows:
                found.append(member)
    return found
