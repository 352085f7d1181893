"""Share: within a level, time goes to shares by weight, in rounds."""

from __future__ import annotations

from contextvars import ContextVar
from math import inf
from typing import Any

from .. import _checks
from . import _queue
from ._queue import JobQueue, Lane, LaneSplitter, Node

# The share of the running code. A context variable, so that it reaches descendants through plain tasks too.
SHARE: ContextVar[Any] = ContextVar("kerosene_async.share", default=None)

_ROUND = 0.0005  # the seconds that the heaviest share gets in one round
_LEAST_WEIGHT = 1e-6
_MOST_WEIGHT = 1e6


class Share:
    """For `share=`. Within a priority, shares get time by `weight`, whatever their number of jobs.

    The jobs with no share count as one share of weight 1. What a job spawns inherits its share. Time that a
    share does not use goes to the others, and is not saved up. `name` is only for statistics and logs.
    """

    __slots__ = ("__weakref__", "_allotments", "_name", "_seconds", "_weight")

    def __init__(self, weight: float = 1, *, name: str | None = None) -> None:
        self._weight = _checks.number("the weight of a share", weight, most=_MOST_WEIGHT)
        if self._weight < _LEAST_WEIGHT:
            raise ValueError(f"the weight of a share must be at least {_LEAST_WEIGHT:f}, not {weight!r}")
        self._name = None if name is None else _checks.name("a share", name)
        self._seconds = 0.0
        self._allotments: dict[JobQueue, Allotment] = {}  # by the ready queue of each open scheduler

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


class Claim:
    """One share's ready jobs at one level."""

    __slots__ = ("following", "is_listed", "lane", "used", "weight")

    def __init__(self, whole: Lane, weight: float) -> None:
        self.lane = Lane(whole.queue, whole.level)
        self.lane.whole = whole
        self.weight = weight
        self.used = 0.0  # seconds for each unit of weight, on the scale of its level's Rounds
        self.is_listed = False  # in the round under way, or waiting for a later one
        self.following: Any = None


class Allotment:
    """One share, in one scheduler."""

    __slots__ = ("high", "low", "medium", "seconds", "share")

    def __init__(self, share: Share, ready: JobQueue) -> None:
        self.share = share
        self.seconds = 0.0
        self.high = Claim(ready.high, share._weight)
        self.medium = Claim(ready.medium, share._weight)
        self.low = Claim(ready.low, share._weight)

    def charge(self, seconds: float) -> None:
        self.seconds += seconds
        self.share._seconds += seconds


class Rounds(LaneSplitter):
    """The claims on one level. In a round they take steps in turn, each until it has used up to `_until`.

    A step costs the same for any number of shares. Only the start of a round looks at them all.

    A job that polls with sleep(0) is out of its lane until the loop has turned, so a round waits for it. That
    wait counts as its claim's time, or it could hold the others up for hundreds of turns.
    """

    def __init__(self, whole: Lane) -> None:
        self._level = whole.level
        self._unshared = Claim(whole, 1.0)
        self._first: Any = None  # the ends of a list of the claims in this round
        self._last: Any = None
        self._later: list[Claim] = []
        self._from = self._until = 0.0
        self._poller: Any = None  # a claim with time left in this round, whose job has polled in this slice
        self._waits_for_poller = False

    def lane_for(self, node: Node) -> Lane:
        return self._enlist(self._claim_of(node))

    def pop(self, may_wait: bool) -> Any:
        return self._pop(may_wait)

    def loop_has_turned(self, seconds: float) -> None:
        if self._waits_for_poller:
            self._poller.used += min(seconds, _ROUND) / self._poller.weight
        self._poller = None
        self._waits_for_poller = False

    def oldest(self) -> Any:
        return self._oldest()

    def charge(self, node: Node, seconds: float) -> None:
        self._charge(self._claim_of(node), seconds, node._place == _queue.POLLING)

    def _charge(self, claim: Claim, seconds: float, polls: bool) -> None:
        claim.used += seconds / claim.weight
        if polls and claim.used <= self._until:
            self._poller = claim

    def _claim_of(self, node: Node) -> Claim:
        allotment = node._share
        if allotment is None:
            return self._unshared
        if self._level == _queue.MEDIUM:
            return allotment.medium  # type: ignore[no-any-return]
        return allotment.high if self._level == _queue.HIGH else allotment.low  # type: ignore[no-any-return]

    def _enlist(self, claim: Claim) -> Lane:
        if not claim.is_listed:
            claim.is_listed = True
            claim.used = max(claim.used, self._from)  # or it would have saved up while it was idle
            self._append(claim)
        return claim.lane

    def _append(self, claim: Claim) -> None:
        if claim.used > self._until:
            self._later.append(claim)
        elif self._first is None:
            self._first = self._last = claim
        else:
            self._last.following = claim
            self._last = claim

    def _pop(self, may_wait: bool) -> Any:
        """An empty claim leaves only when its turn comes, so one whose job is running keeps its place."""
        while True:
            if self._first is None:
                if may_wait and self._poller is not None and self._poller.used <= self._until:
                    self._waits_for_poller = True
                    return None
                self._begin_round()
            claim: Claim = self._first
            self._first = claim.following
            claim.following = None
            if not claim.lane.count:
                claim.is_listed = False
                continue
            self._append(claim)
            if claim.used <= self._until:
                return claim.lane.pop()

    def _begin_round(self) -> None:
        claims = self._later
        self._later = []
        least, heaviest = inf, 0.0
        for claim in claims:
            if claim.lane.count:
                least = min(least, claim.used)
                heaviest = max(heaviest, claim.weight)
        self._from = least
        self._until = least + _ROUND / heaviest
        for claim in claims:
            if claim.lane.count:
                self._append(claim)
            else:
                claim.is_listed = False

    def _oldest(self) -> Any:
        claims = self._later.copy()
        claim = self._first
        while claim is not None:
            claims.append(claim)
            claim = claim.following
        oldest = None
        for claim in claims:
            head = claim.lane.head
            if head is not None and (oldest is None or head._age < oldest._age):
                oldest = head
        return oldest


def current_share() -> Share | None:
    """The share of the calling job, or of the job from which the calling code descends. Any thread."""
    return SHARE.get()  # type: ignore[no-any-return]


def check_share(share: object) -> None:
    if not isinstance(share, Share):
        raise TypeError(
            f"share must be a Share, not {_checks.describe(share)}: make a Share() for each tenant"
        )
    if not share.weight:
        raise TypeError("this Share was never initialised: make it with Share()")


def split_by_share(lane: Lane) -> None:
    nodes = []
    while lane.count:
        nodes.append(lane.pop())
    lane.splitter = Rounds(lane)
    for node in nodes:
        lane.splitter.lane_for(node).append(node)
