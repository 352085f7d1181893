"""The priority queue under ready jobs, pool calls and the lines of limits and locks, and its split by share.

Nothing here has a lock of its own.
"""

from __future__ import annotations

import enum
from heapq import heappop, heappush
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, Any, final

from .. import _checks

if TYPE_CHECKING:
    from ._job import Job
    from ._promise import Promise


class Priority(enum.IntEnum):
    """How soon a job's result is needed. A ready job of higher priority runs before any lower one.

    The values give the run order, so sorting puts HIGH first.
    """

    HIGH = 0
    """Needed now: in this frame, or for a request that must stay quick."""
    MEDIUM = 1
    """Needed soon: in the next frame, or for an ordinary request."""
    LOW = 2
    """No deadline: background work, and the first requests to be refused."""


Priority.__module__ = "kerosene_async"  # so that a pickle names no private module

# The levels. Users see the first two as HIGH.
FRAME = 0  # the frame driver, and the first step of each hook
TIED = 1  # the HIGH jobs that the frame under way waits for
HIGH = 2
MEDIUM = 3
LOW = 4
NO_LEVEL = 5  # sorts after every level

# The places where a job can be.
NOWHERE = 0  # new, on its way to another place, or done
LIMITED = 1  # in the line of a Limit, unstarted
READY = 2  # in the policy's ready queue; a pool call in its pool's queue
POLLING = 3  # in the policy's polling queue, until the loop has turned
RUNNING = 4  # being stepped
PARKED = 5  # on a Promise
AWAITING = 6  # among the callbacks of a foreign future, and counted in `Turns.awaiting`

_HIGH_PRIORITY, _MEDIUM_PRIORITY, _LOW_PRIORITY = Priority
PRIORITY_OF_LEVEL = (_HIGH_PRIORITY, _HIGH_PRIORITY, _HIGH_PRIORITY, _MEDIUM_PRIORITY, _LOW_PRIORITY)

SPARE_GAPS = 64  # a container that removes lazily is tidied once it has this many gaps, and is mostly gaps

age_of = attrgetter("_age")


def level_of(priority: object) -> int:
    if priority is _HIGH_PRIORITY:
        return HIGH
    if priority is _LOW_PRIORITY:
        return LOW
    if priority is _MEDIUM_PRIORITY:
        return MEDIUM
    kind = ValueError if isinstance(priority, int) else TypeError
    raise kind(f"priority must be Priority.HIGH, Priority.MEDIUM or Priority.LOW, not {priority!r}")


class Roster:
    """A list in order of arrival. Each member knows its position, and leaves None there when it goes."""

    count: int
    _members: list[Any]

    def _renumber(self, member: Any, position: int) -> None:
        raise NotImplementedError

    def _close_gaps(self) -> None:
        """For a subclass, before it appends to a list that is mostly gaps, and when a crowd has left."""
        members = self._members
        kept = 0
        if self.count:
            for member in members:
                if member is not None:
                    members[kept] = member
                    self._renumber(member, kept)
                    kept += 1
        del members[kept:]


@final
class Lane(Roster):
    """The entries of one level, oldest first.

    An entry that moves here from another level keeps its age, which may belong in the middle of the list.
    So it waits in a heap instead, and `pop` takes the older of the two fronts.
    """

    def __init__(self, queue: JobQueue, level: int) -> None:
        self.queue = queue
        self.level = level
        self.count = 0
        self._members = []
        self._head = 0  # every position before this one is a gap
        self._moved: dict[int, Any] | None = None  # by age
        self._ages: list[int] | None = None  # a heap of the keys of `_moved`, and of some that have left it
        self.rounds: Rounds | None = None  # if set, the entries are in its lanes, and only counted here
        self.whole: Lane | None = None  # the lane that this one is a part of
        self.credit = 0.0  # the time, or in a line the turns, that the minimum share has earned it
        self.seconds = 0.0  # that its jobs have run
        self.steps = 0
        self.waited = 0.0  # the seconds that its jobs have spent in it, all added up
        self.waiting = 0  # how many jobs were in it when the step under way began
        self.since = 0.0  # see Lines
        self.stands_until: float = -inf  # of a line that has refused a job

    def push(self, entry: Promise[Any]) -> None:
        assert entry._place == NOWHERE, "an entry is in one place at a time"
        if self.rounds is not None:
            self.rounds.lane_for(entry).push(entry)
        else:
            queue = self.queue
            entry._age = queue.pushes = queue.pushes + 1
            entry._place = queue.place
            if queue.only_lane is not None and queue.only_lane is not self:
                queue.only_lane = None
            if len(self._members) > 4 * self.count + SPARE_GAPS:
                self._close_gaps()
                self._head = 0
            entry._lane = self
            entry._position = len(self._members)
            self._members.append(entry)
        self.count += 1

    def insert(self, entry: Promise[Any]) -> None:
        """Add an entry at the place that its age gives it."""
        self.queue.only_lane = None
        lane = self
        if self.rounds is not None:
            lane = self.rounds.lane_for(entry)
            self.count += 1
        if lane._moved is None or lane._ages is None:
            lane._moved, lane._ages = {}, []
        elif len(lane._ages) > 2 * len(lane._moved) + SPARE_GAPS:
            lane._ages = sorted(lane._moved)
        lane._moved[entry._age] = entry
        heappush(lane._ages, entry._age)
        entry._lane, entry._position, entry._place = lane, -1, self.queue.place
        lane.count += 1

    def remove(self, entry: Promise[Any]) -> None:
        if entry._position >= 0:
            self._members[entry._position] = None
        elif self._moved is not None:
            del self._moved[entry._age]
            if not self._moved:
                self._moved = self._ages = None
        entry._lane = None
        entry._place = NOWHERE
        self.count -= 1
        if self.whole is not None:
            self.whole.count -= 1

    def pop(self) -> Any:
        """Take the oldest entry. The lane must be neither empty nor split."""
        if self._moved is not None or self.whole is not None:
            oldest = self.oldest()
            self.remove(oldest)
            return oldest
        members, head = self._members, self._head
        while members[head] is None:
            head += 1
        entry: Promise[Any] = members[head]
        members[head] = entry._lane = None
        entry._place = NOWHERE
        self._head = head + 1
        self.count -= 1
        if not self.count and head > SPARE_GAPS:
            self._close_gaps()
            self._head = 0
        return entry

    def oldest(self) -> Any:
        """None if the lane is empty."""
        if self.rounds is not None:
            return self.rounds.oldest()
        while self._head < len(self._members) and self._members[self._head] is None:
            self._head += 1
        first: Promise[Any] | None = self._members[self._head] if self._head < len(self._members) else None
        if self._moved is None or self._ages is None:
            return first
        while self._ages[0] not in self._moved:
            heappop(self._ages)
        return first if first is not None and first._age < self._ages[0] else self._moved[self._ages[0]]

    def newest_first(self) -> Any:
        """An iterator, so that a search which ends early does not pay for a crowd."""
        members = self._members
        while len(members) > self._head and members[-1] is None:
            members.pop()
        for position in range(len(members) - 1, self._head - 1, -1):
            if members[position] is not None:
                yield members[position]
        yield from reversed((self._moved or {}).values())

    def younger_than(self, age: int) -> list[Any]:
        """The entries that were pushed after the one of that age, in no order."""
        if self.rounds is not None:
            parts = set(self.rounds._later + self.rounds._round)
            return [each for part in parts for each in part.lane.younger_than(age)]
        found = [each for each in (self._moved or {}).values() if each._age > age]
        for position in range(len(self._members) - 1, self._head - 1, -1):
            entry: Promise[Any] | None = self._members[position]
            if entry is not None and entry._age <= age:
                break
            if entry is not None:
                found.append(entry)
        return found

    def _renumber(self, member: Any, position: int) -> None:
        entry: Promise[Any] = member
        entry._position = position


@final
class JobQueue:
    """A lane for each level. Its entries are at `place`."""

    def __init__(self, place: int) -> None:
        self.place = place
        self.pushes = 0
        self.only_lane: Lane | None = None  # the policy sets this; a ready or polling job elsewhere clears it
        self.minimum_share = 0.0  # of the turns, for `take_next`
        self.frame = Lane(self, FRAME)
        self.tied = Lane(self, TIED)
        self.high = Lane(self, HIGH)
        self.medium = Lane(self, MEDIUM)
        self.low = Lane(self, LOW)
        self.lanes: list[Lane] = [self.frame, self.tied, self.high, self.medium, self.low]

    def size(self) -> int:
        return self.frame.count + self.tied.count + self.high.count + self.medium.count + self.low.count

    def best_lane(self) -> Lane:
        """The highest lane that is not empty, if there is one."""
        if self.frame.count:
            return self.frame
        if self.tied.count:
            return self.tied
        if self.high.count:
            return self.high
        return self.medium if self.medium.count else self.low

    def best_level(self) -> int:
        lane = self.best_lane()
        return lane.level if lane.count else NO_LEVEL

    def push(self, entry: Promise[Any]) -> None:
        self.lanes[entry._level].push(entry)

    def discard(self, entry: Promise[Any]) -> bool:
        """Take an entry out, and return whether it was here."""
        lane = entry._lane
        if lane is None or lane.queue is not self:
            return False
        lane.remove(entry)
        return True

    def take_next(self) -> Any:
        """For a line: take the entry whose turn it is, or None. Each level gets its minimum of turns."""
        lane, medium, low = self.best_lane(), self.medium, self.low
        medium.credit = medium.credit + self.minimum_share if medium.count and medium is not lane else 0.0
        low.credit = low.credit + self.minimum_share if low.count and low is not lane else 0.0
        owed = low if low.credit > medium.credit else medium
        if owed.credit >= 1:
            owed.credit -= 1
            lane = owed
        return lane.pop() if lane.count else None


def move_to_level(entry: Promise[Any], level: int) -> None:
    """A queued entry keeps its age. A script that has been promised a step in the FRAME lane stays there."""
    lane, before = entry._lane, entry._level
    entry._level = level
    if lane is not None and lane.level == before != level:
        lane.remove(entry)
        lane.queue.lanes[level].insert(entry)


_ROUND = 0.0005  # the seconds that the heaviest share gets in one round
_MOST_WEIGHT = 1e6


@final
class Share:
    """For `share=`. Within a priority, shares get time by `weight`, whatever their number of jobs.

    The jobs with no share count as one share of weight 1. What a job spawns inherits its share. Time that a
    share does not use goes to the others, and is not saved up. `name` is only for statistics and logs.
    """

    __weakref__: Any

    def __init__(self, weight: float = 1, *, name: str | None = None) -> None:
        self._weight: float = _checks.number("the weight of a share", weight, most=_MOST_WEIGHT)
        if self._weight < 1 / _MOST_WEIGHT:
            raise ValueError(f"the weight of a share must be at least {1 / _MOST_WEIGHT:f}, not {weight!r}")
        self._name = None if name is None else _checks.name("a share", name)
        self._seconds = 0.0
        self._lanes: dict[JobQueue, ShareLanes] = {}  # by the ready queue of each open scheduler

    def __repr__(self) -> str:
        name = "" if self._name is None else f" {self._name!r}"
        return f"<Share{name} of weight {self._weight:g}, {self._seconds:.3f} s used>"

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def weight(self) -> float:
        return self._weight

    @property
    def seconds(self) -> float:
        """The time that its jobs have run. Any thread."""
        return self._seconds


def check_share(share: object) -> None:
    if not isinstance(share, Share):
        shown = _checks.describe(share)
        raise TypeError(f"share must be a Share, not {shown}: make a Share() for each tenant")
    if not share.weight:
        raise TypeError("this Share was never initialised: make it with Share()")


@final
class ShareLane:
    """One share's ready jobs at one level."""

    def __init__(self, whole: Lane, weight: float) -> None:
        self.lane = Lane(whole.queue, whole.level)
        self.lane.whole = whole
        self.weight = weight
        self.used = 0.0  # seconds for each unit of weight, on the scale of its level's Rounds
        self.is_listed = False  # in the round under way, or waiting for a later one


@final
class ShareLanes:
    """One share in one scheduler."""

    def __init__(self, share: Share, ready: JobQueue) -> None:
        self.share = share
        self.seconds = 0.0
        self.by_level: list[ShareLane] = [ShareLane(lane, share._weight) for lane in ready.lanes[HIGH:]]


@final
class Rounds:
    """Splits one level by share. In a round the shares step in turn, each until it has used up to `_until`.

    A step costs the same for any number of shares. Only the start of a round looks at them all.

    A job that polls with sleep(0) is out of its lane until the loop has turned, so a round waits for it. That
    wait counts as its share's time, or it could hold the others up for hundreds of turns.
    """

    def __init__(self, whole: Lane) -> None:
        self._index: int = whole.level - HIGH
        self._unshared = ShareLane(whole, 1.0)
        self._round: list[ShareLane] = []  # the turns of the round under way
        self._turn = 0  # the index of the next
        self._later: list[ShareLane] = []
        self._from = self._until = 0.0
        self._poller: ShareLane | None = None  # it has time left in this round, and its job has just polled
        self._waits_for_poller = False
        jobs = [whole.pop() for _ in range(whole.count)]
        whole.rounds = self
        for job in jobs:
            whole.insert(job)

    def lane_for(self, entry: Any) -> Lane:
        """Where to put a job that is about to be added."""
        part = self._part_of(entry)
        if not part.is_listed:
            part.is_listed = True
            part.used = max(part.used, self._from)  # or it would have saved up while it was idle
            self._enlist(part)
        return part.lane

    def pop(self, may_wait: bool) -> Any:
        """With `may_wait`, None if the turn belongs to a job that is polling.

        An empty share leaves the round only when its turn comes, so one whose job is running keeps its place.
        """
        while True:
            if self._turn == len(self._round):
                if may_wait and self._poller is not None and self._poller.used <= self._until:
                    self._waits_for_poller = True
                    return None
                self._begin_round()
                continue
            part: ShareLane = self._round[self._turn]
            self._turn += 1
            if not part.lane.count:
                part.is_listed = False
                continue
            self._enlist(part)
            if part.used <= self._until:
                return part.lane.pop()

    def lane_of(self, share: ShareLanes | None) -> Lane:
        part: ShareLane = self._unshared if share is None else share.by_level[self._index]
        return part.lane

    def charge(self, job: Job[Any], seconds: float) -> None:
        part = self._part_of(job)
        part.used += seconds / part.weight
        if job._place == POLLING and part.used <= self._until:
            self._poller = part

    def loop_has_turned(self, seconds: float) -> None:
        if self._waits_for_poller and self._poller is not None:
            self._poller.used += min(seconds, _ROUND) / self._poller.weight
        self._poller = None
        self._waits_for_poller = False

    def oldest(self) -> Any:
        parts = self._later + self._round[self._turn :]
        return min([each.lane.oldest() for each in parts if each.lane.count], key=age_of, default=None)

    def _part_of(self, job: Job[Any]) -> ShareLane:
        return self._unshared if job._share is None else job._share.by_level[self._index]

    def _enlist(self, part: ShareLane) -> None:
        if part.used > self._until:
            self._later.append(part)
        else:
            self._round.append(part)

    def _begin_round(self) -> None:
        parts: list[ShareLane] = self._later
        self._later, self._round, self._turn = [], [], 0
        least, heaviest = inf, 0.0
        for part in parts:
            if part.lane.count:
                least = min(least, part.used)
                heaviest = max(heaviest, part.weight)
        self._from = least
        self._until = least + _ROUND / heaviest
        for part in parts:
            if part.lane.count:
                self._enlist(part)
            else:
                part.is_listed = False
