"""How one job's priority reaches others: those that follow it, what it awaits, and the holders of locks.

A wait is known by a key: the waiter itself if it is parked, or else its done callback. Only a wait that
is above the own level of what it awaits is filed as a loan, so an await of equal levels records nothing.
"""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from . import _dispatcher, _promise, _queue
from ._asyncio_private import is_asyncios_wait
from ._promise import Promise
from ._queue import Node

_serials = itertools.count()


class Relations:
    """What only some jobs and pool calls have. It is made on first use, and dropped when they end."""

    __slots__ = (
        "at_end",
        "awaits",
        "callbacks",
        "loans",
        "locks",
        "stand_in",
        "tasks",
        "waiters",
        "watchers",
    )

    def __init__(self) -> None:
        self.tasks: Any = None  # the JobSet of its adopted tasks
        self.locks: list[Any] = []  # the Permits of which it holds any
        self.waiters: dict[Any, None] = {}  # its places in the lines of locks
        self.watchers: list[Callable[[], object]] = []  # called when its level changes
        self.at_end: list[Callable[[], object]] = []
        self.stand_in: Any = None  # see `_call_graph`
        # These three are None until they are needed.
        self.callbacks: Any = None  # those of its done callbacks through which a job waits, each with its job
        self.awaits: Any = None  # the other side of that: a dict whose keys are (awaited, callback)
        self.loans: Any = None  # for each level, the waits that lend it that level: the waiter, by key

    def forget_callback(self, awaited: Node, callback: object) -> None:
        if self.callbacks and isinstance(callback, Hashable) and callback in self.callbacks:
            del of(self.callbacks.pop(callback)).awaits[awaited, callback]
            end_wait(awaited, callback)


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
        work._chooser = _serial_of(chooser)


def act_for(job: Node, caller: Node) -> None:
    """Have a job that only waits on behalf of `caller` count as the chooser of what `caller` has chosen."""
    job._serial = _serial_of(caller)


def _serial_of(job: Node) -> int:
    if not job._serial:
        job._serial = next(_serials) % 0xFFFFFFFF + 1
    return job._serial


def note_callback(awaited: Promise[Any], callback: Any) -> None:
    """A job waits for `awaited` if shield(), gather() or the like has added `callback` on its behalf."""
    waiter = _dispatcher.acting_job()
    if waiter is None or waiter._loop is not awaited._loop or awaited._state != _promise.PENDING:
        return
    if awaited._follows and awaited._set.leader is waiter:
        return  # it has that job's level already
    if is_asyncios_wait(callback) or getattr(callback, "__self__", None) is waiter:
        theirs, ours = of(awaited), of(waiter)
        if theirs.callbacks is None:
            theirs.callbacks = {}
        if ours.awaits is None:
            ours.awaits = {}
        theirs.callbacks[callback] = waiter
        ours.awaits[awaited, callback] = None
        waiter._begin_wait(awaited, callback)


def begin_wait(waiter: Node, awaited: Node, key: object) -> None:
    if _file_loan(waiter, awaited, key):
        update(awaited)


def end_wait(awaited: Node, key: object) -> None:
    if _drop_loan(awaited, key):
        update(awaited)


def review_waits(awaited: Promise[Any]) -> None:
    """Its own level or its chooser has changed, and with that who lends to it. The caller must `update`."""
    for waiter in awaited._parked_jobs():
        _file_loan(waiter, awaited, waiter)
    relations = awaited._relations
    if relations is not None and relations.callbacks:
        for callback, waiter in relations.callbacks.items():
            _file_loan(waiter, awaited, callback)


def set_own_level(first: Node, level: int) -> None:
    """For a pool call, or for a job and all that took their priority from it."""
    family: list[Any] = [first]
    for job in family:
        job._own_level = level
        family += _followers(job)
    for job in family:
        review_waits(job)
    for job in family:
        update(job)


def raise_for_clean_up(job: Node) -> None:
    """Its followers are raised only until it ends, since an adopted task may live on."""
    job._follows = False
    job._own_level = _queue.FRAME if job._level == _queue.FRAME else _queue.HIGH
    job._set_level(job._own_level)
    if job._relations is not None or job._led is not None or job._place == _queue.PARKED:
        update_all(_borrowers_to_update(job))


def raise_to_waiter(jobs: list[Any], waiter: Node | None) -> None:
    """For the clean-up of a group's jobs, which `waiter` cannot leave before. None is a plain task."""
    level = _queue.MEDIUM if waiter is None else level_as_seen(waiter)
    for job in jobs:
        if job._own_level > level and not job._follows:
            set_own_level(job, level)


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
    for awaited, callback in list(relations.awaits or ()):
        of(awaited).forget_callback(awaited, callback)
    for callback, waiter in (relations.callbacks or {}).items():
        del of(waiter).awaits[job, callback]
    job._relations = None
    update_all(followers)
    for fn in relations.at_end:
        fn()


def end_call(call: Node) -> None:
    if call._relations is not None:
        end(call)


def _file_loan(waiter: Node, awaited: Node, key: object) -> bool:
    """Bring the loan of one wait up to date. Return whether that may change the level of `awaited`."""
    had_one = _drop_loan(awaited, key)
    level = level_as_seen(waiter)
    if level >= awaited._own_level or not waiter._lends_to(awaited):
        return had_one
    relations = of(awaited)
    if relations.loans is None:
        # Ordered, because a plain dict is slow to find its first item once a crowd has left it.
        relations.loans = {_queue.HIGH: OrderedDict(), _queue.MEDIUM: OrderedDict()}
    relations.loans[level][key] = waiter
    return had_one or level < awaited._level


def _drop_loan(awaited: Node, key: object) -> bool:
    relations = awaited._relations
    if relations is not None and relations.loans is not None:
        for waits in relations.loans.values():
            if waits.pop(key, None) is not None:
                return True
    return False


def _move(job: Node, level: int) -> list[Any]:
    """Return the jobs that the change may reach."""
    job._set_level(level)
    if job._place == _queue.PARKED and job._next is job:
        awaited: Promise[Any] = job._fut_waiter
        awaited._follow_waiter()
    if job._relations is not None:
        for watcher in job._relations.watchers:
            watcher()
    return _borrowers_to_update(job)


def _borrowers_to_update(job: Node) -> list[Any]:
    relations = job._relations
    jobs = _followers(job)
    if job._place == _queue.PARKED:
        awaited = job._fut_waiter  # type: ignore[attr-defined]
        if _file_loan(job, awaited, job):
            jobs.append(awaited)
    if relations is not None:
        for awaited, callback in relations.awaits or ():
            if _file_loan(job, awaited, callback):
                jobs.append(awaited)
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
    leader, level, relations = _sources_of_loans(job)
    if leader is not None:
        yield leader
    if relations is None:
        return
    if relations.loans is not None and level in relations.loans:
        yield from relations.loans[level].values()
    for lock in relations.locks:
        if lock._lent_level == level:
            yield from lock.lenders()


def _sources_of_loans(job: Node) -> tuple[Any, int, Relations | None]:
    leader = job._set.leader if job._follows and level_as_seen(job._set.leader) == job._level else None
    return leader, job._level, job._relations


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
        if relations.loans is not None:
            for lent_level, waits in relations.loans.items():
                if waits:
                    level = min(level, lent_level)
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
