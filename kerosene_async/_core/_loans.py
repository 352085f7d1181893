"""How one job's priority reaches others: its followers, what it awaits, and the holders of its locks.

*Work* is a job or a pool call. Its level is the best of its own level and those that are lent to it.

A wait is known by a key: the waiter itself if it is parked, or else its done callback. Only a wait that is
above the own level of the awaited work is filed as a loan, so an await of equal levels records nothing.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, final

from .._asyncio import is_asyncios_wait
from ._current import acting_job, default_level, users_job
from ._promise import PENDING, Promise, parked_on
from ._queue import FRAME, HIGH, MEDIUM, PARKED, TIED, Priority, level_of

if TYPE_CHECKING:
    from ._job import Job
    from ._owner import JobSet
    from ._sync import Permits, Waiter

_serials = itertools.count()


@final
class Extras:
    """The fields that only some jobs and pool calls need. They are made on first use, and go at the end."""

    def __init__(self) -> None:
        self.at_end: list[Callable[[], object]] = []
        self.watchers: list[Callable[[], object]] = []  # called when its level changes
        self.tasks: JobSet | None = None  # those that it has created, if they were adopted
        self.stand_in: Any = None  # the real task that shows it in call graphs
        self.locks: list[Permits] = []  # those that it holds and that others may wait for
        self.waiters: dict[Waiter, None] = {}  # its places in the lines of locks
        self.callbacks: dict[Any, Job[Any]] = {}  # its done callbacks through which a job waits, and that job
        self.awaits: dict[tuple[Promise[Any], Any], None] = {}  # the other side: (awaited, callback)
        self.loans: dict[int, OrderedDict[Any, Job[Any]]] = {}  # by level, the waiters that lend it, by key

    def forget_callback(self, awaited: Promise[Any], callback: object) -> None:
        if self.callbacks and isinstance(callback, Hashable) and callback in self.callbacks:
            del extras_of(self.callbacks.pop(callback)).awaits[awaited, callback]
            end_wait(awaited, callback)


def extras_of(work: Promise[Any]) -> Extras:
    if work._extras is None:
        work._extras = Extras()
    return work._extras


def call_at_end(work: Promise[Any], fn: Callable[[], object]) -> None:
    """At once, not through the loop. A running pool call that is cancelled ends only when it returns."""
    extras_of(work).at_end.append(fn)


def level_as_seen(work: Promise[Any]) -> int:
    """HIGH, MEDIUM or LOW: a place in a frame is not passed on."""
    return max(work._level, HIGH)


def note_chooser(work: Promise[Any], chooser: Job[Any] | None) -> None:
    """`chooser` has given the work its priority, and so will lend it nothing by awaiting it."""
    if chooser is not None and chooser is not work:
        work._chooser = _serial_of(chooser)


def act_for_caller(job: Job[Any]) -> None:
    """Have a job that only waits for the caller count as the chooser of what the caller has chosen."""
    caller = users_job()
    if caller is not None:
        job._serial = _serial_of(caller)


def _serial_of(job: Job[Any]) -> int:
    """A number stands for the chooser, so that nothing keeps an ended job alive."""
    if not job._serial:
        job._serial = next(_serials) % 0x7FFFFFFF + 1
    return job._serial


@contextlib.contextmanager
def following_caller(priority: Priority | None, set_level: Callable[[int], object]) -> Iterator[None]:
    """Call `set_level` now, and unless a `priority` is given, whenever that of the calling job changes."""
    job = users_job() if priority is None else None
    set_level(default_level() if priority is None else level_of(priority))
    if job is None:
        yield
        return
    watchers = extras_of(job).watchers
    watchers.append(watcher := lambda: set_level(level_as_seen(job)))
    try:
        yield
    finally:
        watchers.remove(watcher)


def note_callback(awaited: Promise[Any], callback: Any, leader: Job[Any] | None) -> None:
    """A job waits for `awaited` if shield(), gather() or the like has added `callback` on its behalf.

    The `leader` whose level `awaited` follows anyway has nothing to lend it.
    """
    waiter = acting_job()
    if waiter is None or waiter is leader or waiter._loop is not awaited._loop or awaited._state != PENDING:
        return
    if is_asyncios_wait(callback) or getattr(callback, "__self__", None) is waiter:
        extras_of(awaited).callbacks[callback] = waiter
        extras_of(waiter).awaits[awaited, callback] = None
        waiter._begin_wait(awaited, callback)


def begin_wait(waiter: Job[Any], awaited: Promise[Any], key: object) -> None:
    if _file_loan(waiter, awaited, key):
        update_level(awaited)


def end_wait(awaited: Promise[Any], key: object) -> None:
    if _drop_loan(awaited, key):
        update_level(awaited)


def review_waits(awaited: Promise[Any]) -> None:
    """Its own level or its chooser has changed, and with that who lends to it. Call `update_level` next."""
    if awaited._parked:
        for waiter in parked_on(awaited):
            _file_loan(waiter, awaited, waiter)
    if awaited._extras is not None:
        for callback, waiter in awaited._extras.callbacks.items():
            _file_loan(waiter, awaited, callback)


def set_own_level(first: Promise[Any], level: int) -> None:
    """For a pool call, or for a job and all that took their priority from it."""
    family: list[Promise[Any]] = [first]
    for work in family:
        work._own_level = level
        family += work._followers(False)
    for work in family:
        review_waits(work)
    for work in family:
        update_level(work)


def raise_for_clean_up(job: Job[Any]) -> None:
    """The job's followers are raised only until it ends, since an adopted task may live on."""
    job._follows = False
    job._own_level = FRAME if job._level == FRAME else HIGH
    job._set_level(job._own_level)
    if job._extras is not None or job._led is not None or job._place == PARKED:
        update_levels(_borrowers_to_update(job))


def tie_to_frame(job: Job[Any]) -> None:
    """Put a job that the frame under way waits for ahead of other HIGH jobs."""
    job._own_level = TIED
    if job._has_stepped:
        update_level(job)
    else:
        job._set_level(TIED)


def update_level(work: Promise[Any]) -> None:
    update_levels([work])


def update_levels(pending: list[Promise[Any]]) -> None:
    """Give each its best level, and pass any change on.

    In order, since a pool call that moves with its job goes to the back of its new level.
    """
    for work in pending:
        level = _best_level(work)
        if level != work._level:
            pending += _move(work, level)
        elif level < work._own_level and not is_backed(_lenders(work), level):
            pending += _take_back(work)


def is_backed(lenders: Iterator[Any], level: int) -> bool:
    """Whether a loan comes from someone whose own level it is. A circle of loans would hold itself up."""
    seen = set()
    unfinished = [lenders]
    while unfinished:
        job: Any = next(unfinished[-1], False)
        if job is False:
            unfinished.pop()
        elif job is None or job._own_level <= level:  # None is a plain task
            return True
        elif job not in seen:
            seen.add(job)
            unfinished.append(_lenders(job))
    return False


def end_loans(work: Promise[Any]) -> None:
    extras = work._extras
    if extras is None:
        return
    for waiter in list(extras.waiters):
        waiter._job_has_ended()
    for lock in extras.locks:
        lock._forget_holder(work)
    for awaited, callback in list(extras.awaits):
        extras_of(awaited).forget_callback(awaited, callback)
    for callback, job in extras.callbacks.items():
        del extras_of(job).awaits[work, callback]
    work._extras = None
    for fn in extras.at_end:
        fn()


def _file_loan(waiter: Job[Any], awaited: Promise[Any], key: object) -> bool:
    """Bring the loan of one wait up to date. Return whether that may change the level of `awaited`."""
    had_one = _drop_loan(awaited, key)
    level = level_as_seen(waiter)
    if level >= awaited._own_level or not waiter._lends_to(awaited):
        return had_one
    extras = extras_of(awaited)
    if not extras.loans:
        # Ordered, because a plain dict is slow to find its first item once a crowd has left it.
        extras.loans = {HIGH: OrderedDict(), MEDIUM: OrderedDict()}
    extras.loans[level][key] = waiter
    return had_one or level < awaited._level


def _drop_loan(awaited: Promise[Any], key: object) -> bool:
    if awaited._extras is not None:
        for waits in awaited._extras.loans.values():
            if waits.pop(key, None) is not None:
                return True
    return False


def _move(work: Promise[Any], level: int) -> list[Any]:
    """Return the work that the change may reach."""
    work._set_level(level)
    if work._extras is not None:
        for watcher in work._extras.watchers:
            watcher()
    return _borrowers_to_update(work)


def _borrowers_to_update(work: Promise[Any]) -> list[Any]:
    job: Any = work  # only a job waits
    awaited: Promise[Any]
    borrowers = work._followers(True)
    if work._place == PARKED:
        awaited = job._fut_waiter
        if awaited._parked == 1:
            awaited._follow_waiter(job)
        if _file_loan(job, awaited, job):
            borrowers.append(awaited)
    if work._extras is not None:
        for awaited, callback in work._extras.awaits:
            if _file_loan(job, awaited, callback):
                borrowers.append(awaited)
        for waiter in work._extras.waiters:
            borrowers += waiter._follow_job()
    return borrowers


def _take_back(first: Promise[Any]) -> list[Any]:
    """End a loan that nothing backs, for this work and all who lend it. Return the work to update."""
    circle = {first: None}
    unvisited = [first]
    while unvisited:
        for job in _lenders(unvisited.pop()):
            if job not in circle:
                circle[job] = None
                unvisited.append(job)
    reached = list(circle)
    for work in circle:
        reached += _move(work, work._own_level)
    return reached


def _lenders(work: Promise[Any]) -> Iterator[Any]:
    """Those who lend it its level. Lazily, since a lock may have a crowd and the first will often do."""
    leader, level, extras = work._leader(), work._level, work._extras
    if leader is not None and level_as_seen(leader) == level:
        yield leader
    if extras is not None:
        yield from extras.loans.get(level, {}).values()
        for lock in extras.locks:
            if lock._lent_level == level:
                yield from lock._lenders()


def _best_level(work: Promise[Any]) -> int:
    level: int = work._own_level
    leader = work._leader()
    if leader is not None:
        level = min(level, level_as_seen(leader))
    if work._extras is not None:
        for lock in work._extras.locks:
            level = min(level, lock._lent_level)
        for lent_level, waits in work._extras.loans.items():
            if waits:
                level = min(level, lent_level)
    return level
