"""Limit: admission control, as a layer above the ready queue."""

from __future__ import annotations

from contextvars import Context, ContextVar
from typing import Any

from .. import _checks
from .._errors import QueueFullError, WrongThreadError
from . import _fast, _queue
from ._queue import JobQueue, Node


class Limit:
    """At most `n` jobs spawned with it are under way. The rest wait unstarted, highest priority first.

    While such a job waits for others in line, as for their group or counter, it lends them its slot in turn,
    so nested loads cannot deadlock. With `max_waiting`, a spawn that finds that many waiting raises
    QueueFullError; a holder's descendants are neither refused nor counted. It serves one thread at a time.
    """

    __slots__ = (
        "__weakref__",
        "_counted",
        "_descendants",
        "_jobs",
        "_lock",
        "_max_waiting",
        "_minimum_share",
        "_size",
        "_taken",
        "_thread",
        "_waiting",
    )

    def __init__(self, n: int, max_waiting: int | None = None) -> None:
        self._size = min(_checks.whole_number("a limit", n, 1), 0x7FFFFFFF)
        self._max_waiting = (
            None if max_waiting is None else _checks.whole_number("max_waiting", max_waiting, 0)
        )
        self._minimum_share = 0.0  # that of the scheduler whose job last had to wait
        self._taken = 0
        self._lock = _fast.new_lock()  # guards the next two, and the `_ancestor` of each slot
        self._thread = 0
        self._jobs = 0
        self._waiting = JobQueue(_queue.LIMITED)
        self._descendants: set[Node] = set()  # those waiting that were spawned under a holder
        self._counted: dict[object, dict[Node, None]] = {}  # those waiting, by their counter

    def __repr__(self) -> str:
        return f"<Limit {self._taken} of {self._size} under way, {len(self._waiting)} waiting>"

    @property
    def active(self) -> int:
        """How many slots are taken. A slot that is lent counts once."""
        return self._taken

    @property
    def waiting(self) -> int:
        """How many jobs wait for a slot."""
        return len(self._waiting)

    def _check_room(self) -> None:
        waiting = len(self._waiting) - len(self._descendants)
        if self._taken >= self._size and waiting >= self._max_waiting:  # type: ignore[operator]
            self._claim_thread(0)
            raise QueueFullError(
                f"this Limit has {self._taken} jobs under way and {waiting} waiting, which is its "
                "max_waiting: refuse the work, try again later, or raise max_waiting"
            )

    def _claim_thread(self, jobs: int) -> None:
        """Count jobs that hold a slot or wait for one. While there are any, it serves only their thread."""
        _fast.acquire(self._lock)
        is_free = self._jobs == 0 or self._thread == _fast.thread_id()
        if is_free:
            self._thread = _fast.thread_id()
            self._jobs += jobs
        _fast.release(self._lock)
        if not is_free:
            raise WrongThreadError(
                "this Limit has jobs under way on another thread: give each thread its own"
            )

    def _admit(self, job: Any, counter: object, minimum_share: float) -> None:
        slot = job._slot
        slot.job = job
        if self._taken < self._size:
            self._taken += 1
            slot.start()
            return
        self._minimum_share = minimum_share
        self._waiting.push(job)
        if slot.nearest_held() is not None:
            self._descendants.add(job)
        if counter is not None:
            slot.counter = counter
            self._counted.setdefault(counter, {})[job] = None
            note_joiners(job)

    def _release(self) -> None:
        # The slot passes straight to the next job, so a newcomer cannot slip in between.
        job = _queue.next_in_line(self._waiting, self._minimum_share)
        if job is not None:
            slot = job._slot
            slot.start()
        else:
            self._taken -= 1


def last_in_line(limit: Limit) -> Any:
    """The newest job of the lowest priority among those that count towards `max_waiting`, or None."""
    line = limit._waiting
    for lane in (line.low, line.medium, line.high):
        job = lane.tail
        while job in limit._descendants:
            job = job._prev
        if job is not None:
            return job
    return None


class Applicant(Node):
    """A waiting job's place in the line for a loan of one slot. The job itself is in its limit's line."""

    __slots__ = ("slot",)

    def __init__(self, slot: Slot, level: int) -> None:
        self._prev = self._next = self._lane = None
        self._place = _queue.NOWHERE
        self._level = level
        self.slot = slot


class Slot:
    """A job's place under a limit.

    A job in line applies for the slots of those who wait for it. A holder that waits lends its slot to one
    applicant, which may lend it on. The slot is free once all who share it have ended.
    """

    __slots__ = (
        "_ancestor",
        "_applications",
        "_borrower",
        "_lender",
        "_line",
        "counter",
        "held",
        "job",
        "limit",
    )

    def __init__(self, limit: Limit, ancestor: Slot | None) -> None:
        self.limit = limit
        self.job: Any = None  # from when it is admitted or joins the line, until it ends
        self.held = False
        self.counter: object = None  # its job's, while that is in line
        # In a tuple, because Python bounds the recursion that frees a long chain of those.
        self._ancestor: tuple[Slot | None] = (ancestor,)
        self._lender: Slot | None = None
        self._borrower: Slot | None = None
        self._line: JobQueue | None = None  # of the applicants for a loan of this slot
        self._applications: dict[Slot, Applicant] | None = None  # its own places in such lines

    def nearest_held(self) -> Slot | None:
        """This slot or that of the nearest ancestor, whichever is still held. Any thread."""
        slot: Slot | None = self
        _fast.acquire(self.limit._lock)
        while slot is not None and not slot.held:
            slot = slot._ancestor[0]
        _fast.release(self.limit._lock)
        return slot

    def start(self) -> None:
        self.leave_lines()
        self.held = True
        self.job._wake()

    def apply_to(self, holder: Slot) -> None:
        if self._applications is None:
            self._applications = {}
        if holder._line is None:
            holder._line = JobQueue(_queue.LIMITED)
        if holder not in self._applications:
            applicant = self._applications[holder] = Applicant(self, self.job._level)
            holder._line.push(applicant)

    def follow_job(self) -> None:
        """Its job has changed its level."""
        if self._applications is not None:
            for applicant in self._applications.values():
                _queue.set_level(applicant, self.job._level)

    def leave_lines(self) -> None:
        self.limit._waiting.discard(self.job)
        self.limit._descendants.discard(self.job)
        if self.counter is not None:
            del self.limit._counted[self.counter][self.job]
            if not self.limit._counted[self.counter]:
                del self.limit._counted[self.counter]
            self.counter = None
        if self._applications is not None:
            for holder, applicant in self._applications.items():
                holder._line.discard(applicant)  # type: ignore[union-attr]
            self._applications = None

    def lend(self) -> None:
        """Start the next applicant, if this slot's job waits and the slot is not lent already."""
        if self._line is None or self._borrower is not None:
            return
        place = self.job._place
        if place in (_queue.PARKED, _queue.AWAITING, _queue.POLLING):
            borrower = self._next_applicant(self.limit._minimum_share)
            if borrower is not None:
                borrower._lender, self._borrower = self, borrower
                borrower.start()

    def give_back(self) -> None:
        """Its job has ended."""
        was_held, self.held = self.held, False
        ancestor = self.nearest_held()
        shorter = (ancestor,)  # or a job that hands on to the next would keep every slot before it
        _fast.acquire(self.limit._lock)
        shorter, self._ancestor = self._ancestor, shorter  # the old one is freed outside the lock
        _fast.release(self.limit._lock)
        while self._line is not None and (orphan := self._next_applicant(0.0)) is not None:
            if ancestor is not None:  # it may be waiting for them too
                orphan.apply_to(ancestor)
        self.job = self._line = None
        if was_held:
            self._pass_on()
        if ancestor is not None:
            ancestor.lend()
        self.limit._claim_thread(-1)

    def _next_applicant(self, minimum_share: float) -> Slot | None:
        applicant = _queue.next_in_line(self._line, minimum_share)  # type: ignore[arg-type]
        if applicant is None:
            return None
        del applicant.slot._applications[self]
        return applicant.slot  # type: ignore[no-any-return]

    def _pass_on(self) -> None:
        lender, borrower = self._lender, self._borrower
        self._lender = self._borrower = None
        if borrower is not None:
            borrower._lender = lender
        if lender is not None:
            lender._borrower = borrower
            lender.lend()
        elif borrower is None:
            self.limit._release()


# The slots that the running code is under, one for each limit, as nested pairs: (slot, (slot, ... None)).
# A context variable, so that they reach a job's descendants through plain tasks too.
SLOTS: ContextVar[Any] = ContextVar("kerosene_async.slots", default=None)


def take_slot(limit: Limit, context: Context) -> Slot:
    """A slot for a job that will run in `context`. It is not held until `Limit._admit` has let the job in."""
    if not limit._size:
        raise TypeError("this Limit was never initialised: make it with Limit(n)")
    ancestor = None
    others = []
    chain = outer = context.get(SLOTS)
    length = 0
    while outer is not None:
        slot, outer = outer
        length += 1
        slot = slot.nearest_held()
        if slot is not None and slot.limit is limit:
            ancestor = slot
        elif slot is not None:
            others.append(slot)
    if ancestor is None and limit._max_waiting is not None:
        limit._check_room()
    if len(others) < length:
        chain = None
        while others:
            chain = (others.pop(), chain)
    limit._claim_thread(1)
    slot = Slot(limit, ancestor)
    context.run(SLOTS.set, (slot, chain))
    return slot


def note_waiter(job: Any, slots: Any) -> None:
    """Code under `slots` waits for `job`. If that is in line for one of their limits, that slot will do."""
    slot = job._slot
    while slots is not None and job._is_in_line():
        holder, slots = slots
        if holder.limit is slot.limit and (holder := holder.nearest_held()) is not None:
            slot.apply_to(holder)
            holder.lend()


def note_joiners(job: Any) -> None:
    """A job has joined a line, and a group or a counter that others may be waiting for already."""
    for promise in job._joins():
        for waiter in promise._parked_jobs():
            note_waiter(job, waiter._context.get(SLOTS))


def note_counter_wait(counter: object, slots: Any) -> None:
    outer = slots
    while outer is not None:
        holder, outer = outer
        for job in list(holder.limit._counted.get(counter, ())):
            note_waiter(job, slots)
