"""Limit: how many jobs may be under way, and how a holder lends its slot to those that it waits for."""

from __future__ import annotations

from contextvars import Context
from math import inf
from typing import TYPE_CHECKING, Any, final

from .. import _checks
from .._errors import QueueFullError, WrongThreadError
from ._current import SLOTS
from ._fast import new_lock, thread_id
from ._lines import Stay
from ._promise import Promise, parked_on
from ._queue import AWAITING, HIGH, LIMITED, PARKED, POLLING, JobQueue, move_to_level

if TYPE_CHECKING:
    from ._job import Job
    from ._requests import ServerRequest


@final
class Limit:
    """At most `n` jobs spawned with it are under way. The rest wait unstarted, highest priority first.

    While such a job waits for others in line, as for their group or counter, it lends them its slot in turn,
    so nested loads cannot deadlock. It serves one thread at a time.

    With `max_waiting`, a spawn that finds that many waiting raises QueueFullError. With `max_wait`, once the
    line has stood for a second, a job that has waited that many seconds ends unstarted, with the same error.
    A holder's descendants are neither refused nor counted.
    """

    __weakref__: Any

    def __init__(self, n: int, max_waiting: int | None = None, max_wait: float | None = None) -> None:
        self._size: int = min(_checks.whole_number("a limit", n, 1), 0x7FFFFFFF)
        self._max_waiting = max_waiting
        if max_waiting is not None:
            self._max_waiting = _checks.whole_number("max_waiting", max_waiting, 0)
        self._max_wait = None if max_wait is None else check_max_wait(max_wait)
        self._taken = 0
        self._urgent = 0  # the slots that HIGH requests hold
        self._lock = new_lock()  # guards the next two, and the `_ancestor` of each slot
        self._thread = 0
        self._jobs = 0  # that hold a slot or wait for one
        self._line = JobQueue(LIMITED)
        self._descendants: set[Job[Any]] = set()  # those in line that were spawned under a holder
        self._counted: dict[object, dict[Job[Any], None]] = {}  # those in line, by their counter

    def __repr__(self) -> str:
        return f"<Limit {self._taken} of {self._size} under way, {self._line.size()} waiting>"

    @property
    def active(self) -> int:
        """How many slots are taken. A slot that is lent counts once."""
        return self._taken

    @property
    def waiting(self) -> int:
        """How many jobs wait for a slot."""
        return self._line.size()

    def _has_slot_for(self, slot: Slot) -> bool:
        """A HIGH request waits for no slot that other work holds."""
        return self._taken < self._size or (slot.is_urgent and self._urgent < self._size)

    def _make_room(self, slot: Slot, level: int) -> None:
        """In a full line, a request takes the place of the last one, if that is of a lower priority."""
        waiting = self._line.size() - len(self._descendants)
        if self._max_waiting is None or waiting < self._max_waiting or self._has_slot_for(slot):
            return
        self._count_jobs(0)
        last: Job[Any] | None = None if slot.request is None else self._last_in_line()
        if last is None or last._level <= level or last._slot is None or last._slot.request is None:
            raise QueueFullError(
                f"this Limit has {self._taken} jobs under way and {waiting} waiting, which is its "
                "max_waiting: refuse the work, try again later, or raise max_waiting"
            )
        last._owner.dispatcher.refused += 1
        last._slot.request.turn_away()

    def _last_in_line(self) -> Any:
        """The newest job of the lowest priority among those that count towards `max_waiting`, or None."""
        for lane in reversed(self._line.lanes):
            for job in lane.newest_first():
                if job not in self._descendants:
                    return job
        return None

    def _count_jobs(self, change: int) -> None:
        """While it has jobs, it serves only their thread."""
        with self._lock:
            if self._jobs == 0 or self._thread == thread_id():
                self._thread = thread_id()
                self._jobs += change
                return
        raise WrongThreadError("this Limit has jobs under way on another thread: give each thread its own")

    def _admit(self, job: Job[Any], slot: Slot) -> None:
        slot.job = job
        if self._has_slot_for(slot):
            self._taken += 1
            slot.start()
            return
        dispatcher, request = job._owner.dispatcher, slot.request
        max_wait: float = inf
        if slot.nearest_held() is not None:
            self._descendants.add(job)
        elif self._max_wait is not None:
            max_wait = self._max_wait
        elif request is not None:
            max_wait = request.max_wait
        self._line.minimum_share = dispatcher.policy.minimum_share
        slot.stay = dispatcher.lines.join(job, self._line, max_wait, request)
        if request is not None:
            request.protocol.watch_client()  # at once, since its place counts towards `max_waiting`
        if job._counter is not None:
            slot.counter = job._counter
            self._counted.setdefault(job._counter, {})[job] = None
            note_joiners(job)

    def _release(self) -> None:
        """The slot passes straight to the next job, so a newcomer cannot slip in between."""
        self._taken -= 1
        while self._line.size():
            has_room = self._taken < self._size
            job: Job[Any] | None = self._line.take_next() if has_room else self._line.high.oldest()
            if job is None or job._slot is None or not self._has_slot_for(job._slot):
                return
            self._taken += 1
            job._slot.start()


def check_max_wait(seconds: object) -> float:
    return _checks.number("max_wait, unless it is None,", seconds, zero=True, infinite=True)


@final
class Slot:
    """A job's place under a limit.

    A job in line *applies* for the slots of those who wait for it. A holder that waits lends its slot to one
    applicant, which may lend it on. The slot is free once all who share it have ended.
    """

    def __init__(
        self, limit: Limit, ancestor: Slot | None, request: ServerRequest | None, level: int
    ) -> None:
        self.limit = limit
        self.request = request  # whose job this is
        self.is_urgent: bool = request is not None and level <= HIGH
        self.stay: Stay | None = None  # if its job has had to wait
        self.job: Job[Any] = None  # type: ignore[assignment]  # set from its admission until it ends
        self.held = False
        self.counter: object = None  # its job's, while that is in line
        # In a tuple, because Python bounds the recursion that frees a long chain of those.
        self._ancestor: tuple[Slot | None] = (ancestor,)
        self._lender: Slot | None = None
        self._borrower: Slot | None = None
        self._applicants: JobQueue | None = None  # each is a promise whose value is the applicant's slot
        self._applications: dict[Slot, Promise[Any]] | None = None  # its own places in such lines, by holder

    def nearest_held(self) -> Slot | None:
        """This slot or that of the nearest ancestor, whichever is still held. Any thread."""
        slot: Slot | None = self
        with self.limit._lock:
            while slot is not None and not slot.held:
                slot = slot._ancestor[0]
        return slot

    def start(self) -> None:
        self.leave_lines(True)
        self.held = True
        self.limit._urgent += self.is_urgent
        if self.request is None:
            self.job._wake()
        else:
            self.request.admission.enter(self.request, self.job)

    def apply_to(self, holder: Slot) -> None:
        if self._applications is None:
            self._applications = {}
        if holder._applicants is None:
            holder._applicants = JobQueue(LIMITED)
            holder._applicants.minimum_share = self.limit._line.minimum_share
        if holder not in self._applications:
            place: Promise[Any] = Promise.__new__(Promise)
            place._init_promise(None)
            place._level, place._value = self.job._level, self
            self._applications[holder] = place
            holder._applicants.push(place)

    def follow_job(self) -> None:
        """Its job has changed its level."""
        for place in (self._applications or {}).values():
            move_to_level(place, self.job._level)

    def leave_lines(self, is_let_in: bool) -> None:
        limit = self.limit
        if self.stay is not None:
            self.job._owner.dispatcher.lines.leave(self.stay, is_let_in)
        limit._line.discard(self.job)
        limit._descendants.discard(self.job)
        if self.counter is not None:
            del limit._counted[self.counter][self.job]
            if not limit._counted[self.counter]:
                del limit._counted[self.counter]
            self.counter = None
        if self._applications is not None:
            for holder, place in self._applications.items():
                holder._applicants.discard(place)  # type: ignore[union-attr]
            self._applications = None

    def lend(self) -> None:
        """Start the next applicant, if this slot's job waits and the slot is not lent already."""
        if self._applicants is not None and self._borrower is None:
            borrower = self._next_applicant() if self.job._place in (PARKED, AWAITING, POLLING) else None
            if borrower is not None:
                borrower._lender, self._borrower = self, borrower
                borrower.start()

    def give_back(self) -> None:
        """Its job has ended, or has answered its request."""
        was_held, self.held, self.request = self.held, False, None
        self.limit._urgent -= was_held and self.is_urgent
        ancestor = self.nearest_held()
        shorter = (ancestor,)  # or a job that hands on to the next would keep every slot before it
        with self.limit._lock:
            shorter, self._ancestor = self._ancestor, shorter  # the old one is freed outside the lock
        while (orphan := self._next_applicant()) is not None:
            if ancestor is not None:  # it may be waiting for them too
                orphan.apply_to(ancestor)
        self.job = self._applicants = None  # type: ignore[assignment]
        if was_held:
            self._pass_on()
        if ancestor is not None:
            ancestor.lend()
        self.limit._count_jobs(-1)

    def _next_applicant(self) -> Slot | None:
        place = None if self._applicants is None else self._applicants.take_next()
        if place is None:
            return None
        del place._value._applications[self]
        return place._value  # type: ignore[no-any-return]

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


def take_slot(limit: Limit, context: Context, request: ServerRequest | None, level: int) -> Slot:
    """A slot for a job that will run in `context`. It is not held until `Limit._admit` has let the job in."""
    if not limit._size:
        raise TypeError("this Limit was never initialised: make it with Limit(n)")
    slot: Slot
    ancestor: Slot | None = None
    others = []  # the slots under other limits that are still held
    chain = outer = context.get(SLOTS)
    length = 0
    while outer is not None:
        slot, outer = outer
        length += 1
        held = slot.nearest_held()
        if held is not None and held.limit is limit:
            ancestor = held
        elif held is not None:
            others.append(held)
    slot = Slot(limit, ancestor, request, level)
    if ancestor is None:
        limit._make_room(slot, level)
    if len(others) < length:
        chain = None
        while others:
            chain = (others.pop(), chain)
    limit._count_jobs(1)
    context.run(SLOTS.set, (slot, chain))
    return slot


def note_waiter(job: Job[Any], slots: Any) -> None:
    """Code under `slots` waits for `job`. If that is in line for one of their limits, that slot will do."""
    each: Slot
    slot = job._slot
    while slots is not None and slot is not None and job._place == LIMITED and not slot.held:
        each, slots = slots
        holder = each.nearest_held() if each.limit is slot.limit else None
        if holder is not None:
            slot.apply_to(holder)
            holder.lend()


def note_joiners(job: Job[Any]) -> None:
    """A job has joined a line, and a group or a counter that others may be waiting for already."""
    for promise in job._joins():
        for waiter in parked_on(promise):
            note_waiter(job, waiter._context.get(SLOTS))


def note_counter_wait(counter: object, slots: Any) -> None:
    outer = slots
    while outer is not None:
        holder, outer = outer
        for job in list(holder.limit._counted.get(counter, ())):
            note_waiter(job, slots)
