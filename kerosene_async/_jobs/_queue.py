"""A queue with a lane for each level, and the minimum share that a lane earns while it is passed over.

Within a level it is first in, first out. It has no lock of its own.
"""

from __future__ import annotations

from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from ._priority import Priority

# Users see the first two levels as HIGH.
FRAME = 0  # the frame driver, and the first step of each hook
TIED = 1  # the HIGH jobs that the frame under way waits for
HIGH = 2
MEDIUM = 3
LOW = 4
NO_LEVEL = 5  # sorts after every level

# Where a node sits.
NOWHERE = 0  # new, on its way to another place, or done
LIMITED = 1  # in the queue of a Limit, unstarted
READY = 2  # in the policy's ready queue, or in a pool's queue
POLLING = 3  # in the policy's polling queue, until the loop has turned
RUNNING = 4  # being stepped
PARKED = 5  # on a Promise
AWAITING = 6  # among the callbacks of a foreign future, and in `Turns.awaiting`

_HIGH, _MEDIUM, _LOW = Priority
PRIORITY_OF_LEVEL = (_HIGH, _HIGH, _HIGH, _MEDIUM, _LOW)


def level_of(priority: object) -> int:
    if priority is _HIGH:
        return HIGH
    if priority is _LOW:
        return LOW
    if priority is _MEDIUM:
        return MEDIUM
    kind = ValueError if isinstance(priority, int) else TypeError
    raise kind(f"priority must be Priority.HIGH, Priority.MEDIUM or Priority.LOW, not {priority!r}")


class Node:
    """The links of a job or a pool call. They live in it, so to queue, move or remove it allocates nothing.

    `_prev` and `_next` link it into one lane, or into the ring of jobs parked on one promise.
    `_older` and `_newer` link it to the other live jobs of its owner, and their twins to those of its `_set`.
    """

    __slots__ = (
        "_age",
        "_chooser",
        "_follows",
        "_lane",
        "_led",
        "_level",
        "_newer",
        "_newer_in_set",
        "_next",
        "_older",
        "_older_in_set",
        "_own_level",
        "_place",
        "_prev",
        "_relations",
        "_serial",
        "_set",
        "_share",
    )

    if TYPE_CHECKING:
        _prev: Any
        _next: Any
        _older: Any
        _newer: Any
        _older_in_set: Any
        _newer_in_set: Any
        _set: Any  # the JobSet that it is in, besides its owner
        _lane: Lane | None
        _place: int
        _level: int
        _age: int
        # The rest are for jobs. A pool call uses those that let it borrow.
        _own_level: int  # its level with nothing lent to it
        _chooser: int  # the `_serial` of the job that chose its priority, or 0
        _serial: int  # 0 until it chooses a priority; a number, so that nothing keeps an ended job alive
        _follows: bool  # it has its priority from the leader of its `_set`
        _led: Any  # the newest JobSet that it leads; each of those has the next in `led_before`
        _relations: Any
        _share: Any  # the Allotment of its Share

    def _wake(self) -> None:
        """Become ready: whatever held this node has let it go."""
        raise NotImplementedError

    def _set_level(self, level: int) -> None:
        """Run, or wait in line, at `level` from now on. Only `_relations` decides that."""
        raise NotImplementedError

    def _begin_wait(self, awaited: Node, callback: object) -> None:
        """This job is about to park on `awaited`, or waits for it through a done `callback`."""
        raise NotImplementedError

    def _lends_to(self, awaited: Node) -> bool:
        """Whether this job passes its level on to `awaited` by waiting for it."""
        raise NotImplementedError

    def _is_counted_in(self, counter: object) -> bool:
        raise NotImplementedError

    def _can_be_evicted_later(self) -> bool:
        """Whether it has not been interrupted, and awaits nothing that would work on meanwhile."""
        return False


class LaneSplitter:
    """Keeps a lane's nodes in smaller lanes, and chooses among those. See `_share`."""

    __slots__ = ()

    def lane_for(self, node: Node) -> Lane:
        """Where to put a node that is about to be added."""
        raise NotImplementedError

    def pop(self, may_wait: bool) -> Any:
        """With `may_wait`, None if the turn belongs to a node that is polling."""
        raise NotImplementedError

    def loop_has_turned(self, seconds: float) -> None:
        raise NotImplementedError

    def oldest(self) -> Any:
        raise NotImplementedError

    def charge(self, node: Node, seconds: float) -> None:
        raise NotImplementedError


class Lane:
    """The nodes of one level, oldest first.

    Arrivals join a linked list. A node moved here from another level keeps its age, which may belong in
    the middle of the list, so it waits in a heap instead, and `pop` takes the older of the two fronts.
    """

    def __init__(self, queue: JobQueue, level: int) -> None:
        self.queue = queue
        self.level = level
        self.head: Any = None
        self.tail: Any = None
        self.count = 0
        self.moved: dict[int, Any] = {}  # by age
        self.ages: list[int] = []  # a heap of the keys of `moved`, and of some that have left it
        self.seconds = 0.0  # time its jobs have run
        self.credit = 0.0  # the time, or in a line the turns, that it has earned by the minimum share
        self.steps = 0
        self.waited = 0.0  # time its jobs have spent in it, all added up
        self.waiting = 0  # how many were in it when the step under way began
        self.splitter: LaneSplitter | None = None  # if set, the nodes are in its lanes, and only counted here
        self.whole: Lane | None = None  # the lane that this one is a part of

    def take_next(self) -> Any:
        """`pop`, for a lane that may be split."""
        return self.pop() if self.splitter is None else self.splitter.pop(False)

    def oldest(self) -> Any:
        """None if it is empty. It leaves out nodes that were moved here."""
        return self.head if self.splitter is None else self.splitter.oldest()

    def append(self, node: Node) -> None:
        tail = self.tail
        if tail is None:
            self.head = node
        else:
            tail._next = node
            node._prev = tail
        self.tail = node
        self._count_in(node)

    def insert(self, node: Node) -> None:
        """Add a node at the place that its age gives it."""
        head = self.head
        tail = self.tail
        if tail is None or tail._age < node._age:
            self.append(node)
            return
        if node._age < head._age:
            node._next = head
            head._prev = node
            self.head = node
        else:
            if len(self.ages) > 2 * len(self.moved) + 64:
                self.ages = sorted(self.moved)
            self.moved[node._age] = node
            heappush(self.ages, node._age)
        self._count_in(node)

    def remove(self, node: Node) -> None:
        before = node._prev
        after = node._next
        self._count_out(node)
        if before is not None:
            before._next = after
            node._prev = None
        elif self.head is node:
            self.head = after
        else:
            del self.moved[node._age]
            return
        if after is None:
            self.tail = before
        else:
            after._prev = before
            node._next = None

    def pop(self) -> Any:
        """Take the oldest node. The lane must not be empty."""
        node = self.head
        if self.moved:
            while self.ages[0] not in self.moved:
                heappop(self.ages)
            moved = self.moved[self.ages[0]]
            if node is None or moved._age < node._age:
                self.remove(moved)
                return moved
        after = self.head = node._next
        if after is None:
            self.tail = None
        else:
            after._prev = node._next = None
        self._count_out(node)
        return node

    def _count_in(self, node: Node) -> None:
        node._lane = self
        node._place = self.queue.place
        self.count += 1
        if self.whole is not None:
            self.whole.count += 1

    def _count_out(self, node: Node) -> None:
        node._lane = None
        node._place = NOWHERE
        self.count -= 1
        if self.whole is not None:
            self.whole.count -= 1


class JobQueue:
    """A node in it is at `place`."""

    __slots__ = ("frame", "high", "low", "medium", "place", "pushes", "tied")

    def __init__(self, place: int) -> None:
        self.place = place
        self.frame = Lane(self, FRAME)
        self.tied = Lane(self, TIED)
        self.high = Lane(self, HIGH)
        self.medium = Lane(self, MEDIUM)
        self.low = Lane(self, LOW)
        self.pushes = 0

    def __len__(self) -> int:
        return self.frame.count + self.tied.count + self.high.count + self.medium.count + self.low.count

    def lane(self, level: int) -> Lane:
        if level == MEDIUM:
            return self.medium
        if level == HIGH:
            return self.high
        return self.low if level == LOW else self.tied if level == TIED else self.frame

    def best_lane(self) -> Lane:
        """The highest that is not empty, if there is one."""
        if self.frame.count:
            return self.frame
        if self.tied.count:
            return self.tied
        if self.high.count:
            return self.high
        return self.medium if self.medium.count else self.low

    def best_level(self) -> int:
        if self.frame.count:
            return FRAME
        if self.tied.count:
            return TIED
        if self.high.count:
            return HIGH
        if self.medium.count:
            return MEDIUM
        return LOW if self.low.count else NO_LEVEL

    def is_mixed(self) -> bool:
        """Whether it holds nodes of more than one level."""
        return (self.tied.count > 0) + (self.high.count > 0) + (self.medium.count > 0) + (
            self.low.count > 0
        ) > 1

    def push(self, node: Node) -> None:
        assert node._place == NOWHERE, "a node is in one place at a time"
        self.pushes += 1
        node._age = self.pushes
        lane = self.lane(node._level)
        if lane.splitter is not None:
            lane = lane.splitter.lane_for(node)
        lane.append(node)

    def discard(self, node: Node) -> bool:
        """Take a node out, and return whether it was here."""
        if node._lane is None or node._lane.queue is not self:
            return False
        node._lane.remove(node)
        return True


def set_level(node: Node, level: int) -> None:
    """Change a node's level. If it is queued, it moves to the new lane and keeps its age.

    A script that has been promised a step in the FRAME lane stays there.
    """
    lane = node._lane
    before = node._level
    node._level = level
    if lane is not None and lane.level == before != level:
        lane.remove(node)
        lane = lane.queue.lane(level)
        if lane.splitter is not None:
            lane = lane.splitter.lane_for(node)
        lane.insert(node)


# These stand in for a `minimum_share` of 0 during a wait that must end, and for a `time_slice` of 0.
_USUAL_SHARE = 0.05
_USUAL_SLICE = 0.0005


class Minimum:
    """A level with a job that is ready or polling earns its share of each step's time, as `credit`.

    The level is *owed* once its credit has passed a slice. Its own steps spend the credit.
    """

    __slots__ = ("_polling", "_rate", "_ready", "share", "slice", "waits")

    def __init__(self, ready: JobQueue, polling: JobQueue, time_slice: float, share: float) -> None:
        self.share = self._rate = share
        self.slice = time_slice or _USUAL_SLICE
        self.waits = 0  # the starts, stops and frames that are under way
        self._ready = ready
        self._polling = polling

    def begin_wait(self) -> None:
        """Until `end_wait`, no level starves even with a share of 0: the caller may be waiting for any."""
        self.waits += 1
        self._rate = self.share or _USUAL_SHARE

    def end_wait(self) -> None:
        self.waits -= 1
        if not (self.waits or self.share):
            self._rate = self._ready.high.credit = self._ready.medium.credit = self._ready.low.credit = 0.0

    def most_owed(self) -> Lane | None:
        ready = self._ready
        owed = None
        most = self.slice
        if ready.high.credit > most and ready.high.count:
            owed, most = ready.high, ready.high.credit
        if ready.medium.credit > most and ready.medium.count:
            owed, most = ready.medium, ready.medium.credit
        if ready.low.credit > most and ready.low.count:
            owed = ready.low
        return owed

    def seconds_owed(self) -> float:
        seconds = 0.0
        for lane in (self._ready.high, self._ready.medium, self._ready.low):
            if lane.count and lane.credit > self.slice:
                seconds += lane.credit
        return seconds

    def earn(self, seconds: float, running: Lane | None) -> None:
        """A job that became ready only during these seconds was not passed over, so `waiting` decides."""
        ready, polling = self._ready, self._polling
        earned = seconds * self._rate
        if ready.high.waiting or polling.high.count or ready.high is running:
            ready.high.credit += earned
        if ready.medium.waiting or polling.medium.count or ready.medium is running:
            ready.medium.credit += earned
        if ready.low.waiting or polling.low.count or ready.low is running:
            ready.low.credit += earned

    def charge(self, lane: Lane, seconds: float, was_out_of_turn: bool) -> None:
        """A step in turn leaves no debt. Nor does a level that has caught up save for a later burst."""
        self.earn(seconds, lane)
        lane.credit -= seconds
        if not was_out_of_turn and (lane.credit < 0 or not lane.count):
            lane.credit = 0.0


def next_in_line(line: JobQueue, rate: float) -> Any:
    """Take the next waiter of a limit or a lock, if any. Each level that waits gets `rate` of the turns."""
    lane = line.best_lane()
    if rate:
        _earn_a_turn(line.medium, lane, rate)
        _earn_a_turn(line.low, lane, rate)
        owed = line.low if line.low.credit > line.medium.credit else line.medium
        if owed.credit >= 1:
            owed.credit -= 1
            lane = owed
    return lane.pop() if lane.count else None


def _earn_a_turn(lane: Lane, best: Lane, rate: float) -> None:
    lane.credit = lane.credit + rate if lane.count and lane is not best else 0.0
