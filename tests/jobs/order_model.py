"""The promised order of jobs, on plain lists. It stores no lent priority, but works each out when asked."""

from asyncio import CancelledError
from dataclasses import dataclass, field

from tests.jobs.order_scripts import LIMITS, PERMITS, pick
from tests.jobs.support import MEDIUM


@dataclass(eq=False)
class Entry:
    level: int  # its own, while it has no leader
    leader: "Entry | None" = None
    chooser: "Entry | None" = None  # of its priority
    share: int | None = None
    steps: object = None  # None for a plain task
    waits_for: object = None  # a gate's number, an Entry, a Lock or a Group
    cancel: bool = False
    outcome: str = "pending"
    limit: int | None = None  # that it holds a slot of, or waits behind
    group: "Group | None" = None
    ancestors: list = field(default_factory=list)  # the nearest first
    sharers: "list | None" = None  # of its slot, while it has one; each lender before its borrower
    applicants: list = field(default_factory=list)  # for a loan of its slot


@dataclass(eq=False)
class Lock:
    permits: int
    holders: list = field(default_factory=list)
    waiters: list = field(default_factory=list)


@dataclass(eq=False)
class Group:
    is_map: bool
    body: Entry
    members: list = field(default_factory=list)
    aborted: bool = False


def own_level(job):
    return job.level if job.leader is None else own_level(job.leader)


class Model:
    """Every queue is a list, oldest first."""

    def __init__(self):
        self.jobs, self.ready, self.parked, self.plain_tasks, self.log = [], [], [], [], []
        self.free = list(LIMITS)
        self.behind = [[] for _ in LIMITS]
        self.locks = [Lock(permits) for permits in PERMITS]

    def priority(self, job):
        """The best own level among the job, its leader, those who wait for it or its locks, and so on."""
        sources = [job]
        for each in sources:
            lenders = [waiter for lock in self.locks if each in lock.holders for waiter in lock.waiters]
            lenders += [job for job in self.parked if job.waits_for is each and job is not each.chooser]
            sources += [other for other in [each.leader, *lenders] if other and other not in sources]
        return min(map(own_level, sources))

    def take_best(self, queue):
        queue.remove(job := min(queue, key=self.priority))
        return job

    def wake(self, job):
        self.parked.remove(job)
        job.waits_for = None
        self.ready.append(job)

    def wake_all(self, target):
        for job in [each for each in self.parked if each.waits_for == target]:
            self.wake(job)

    def act(self, caller, kind, *args):
        if kind == "spawn":
            self.spawn(caller, *args)
        elif kind == "task":
            self.spawn(caller, args[0]).leader = caller
        elif kind == "open":
            self.wake_all(args[0])
        elif kind == "cancel":
            self.cancel(pick(self.jobs, args[0]))
        elif kind == "priority":
            job = pick(self.jobs, args[0])
            job.level, job.leader = args[1], None
            if caller not in (None, job):
                job.chooser = caller
        elif kind == "plain acquire":
            self.plain_tasks.append(Entry(MEDIUM))
            self.acquire(self.plain_tasks[-1], self.locks[args[0]])
        else:
            self.release(self.plain_holders(args[0])[0], self.locks[args[0]])

    def spawn(self, caller, body, level=None, limit=None, share=None, group=None):
        job = Entry(level if level is not None else own_level(caller) if caller else MEDIUM, group=group)
        job.chooser = None if level is None else caller
        job.share = caller.share if caller and share is None else share
        job.steps = self.live_out(job, *body)
        job.ancestors = [caller, *caller.ancestors] if caller else []
        self.jobs.append(job)
        if group:
            group.members.append(job)
            job.leader = caller if level is None else None
        job.limit = limit
        if limit is None:
            self.ready.append(job)
            return job
        self.behind[limit].append(job)
        if self.free[limit]:
            self.free[limit] -= 1
            self.admit(job, [])
        return job

    def is_behind(self, job):
        return isinstance(job, Entry) and job.limit is not None and job in self.behind[job.limit]

    def admit(self, job, sharers):
        self.behind[job.limit].remove(job)
        job.sharers = sharers
        sharers.append(job)
        self.ready.append(job)

    def apply(self, jobs, candidates):
        """Put `jobs` in line for the slot of the first candidate that has one of their limit. Return it."""
        for holder in candidates:
            if jobs and holder.sharers and holder.limit == jobs[0].limit:
                holder.applicants += [job for job in jobs if job not in holder.applicants]
                return holder
        return None

    def lend(self, holder):
        may_lend = holder in self.parked and holder.sharers and holder.sharers[-1] is holder
        if may_lend and (applicants := list(filter(self.is_behind, holder.applicants))):
            self.admit(self.take_best(applicants), holder.sharers)

    def give_back(self, job):
        sharers, job.sharers = job.sharers, None
        sharers.remove(job)
        ancestor = self.apply(
            sorted(filter(self.is_behind, job.applicants), key=self.priority), job.ancestors
        )
        if sharers:
            self.lend(sharers[-1])
        elif self.behind[job.limit]:
            self.admit(min(self.behind[job.limit], key=self.priority), [])
        else:
            self.free[job.limit] += 1
        self.lend(ancestor)

    def acquire(self, job, lock):
        is_free = len(lock.holders) < lock.permits
        (lock.holders if is_free else lock.waiters).append(job)
        return is_free

    def release(self, job, lock):
        lock.holders.remove(job)
        if lock.waiters:
            lock.holders.append(following := self.take_best(lock.waiters))
            if following.steps:
                self.wake(following)

    def plain_holders(self, lock):
        return [each for each in self.locks[lock].holders if each in self.plain_tasks]

    def plain_tasks_waiting(self):
        return [any(task in lock.waiters for lock in self.locks) for task in self.plain_tasks]

    def cancel(self, job, passed=()):
        """It goes to the job that this one awaits, unless that is among those cancelled already."""
        if isinstance(job.waits_for, Entry) and job.waits_for not in passed:
            return self.cancel(job.waits_for, [*passed, job])
        job.cancel = True
        if isinstance(job.waits_for, Lock):
            job.waits_for.waiters.remove(job)
        if job in self.parked:
            self.wake(job)
        elif self.is_behind(job):
            self.behind[job.limit].remove(job)
            self.ready.append(job)

    def abort(self, group):
        if not group.aborted:
            group.aborted = True
            level = self.priority(group.body)
            for job in group.members:
                job.level = job.level if job.leader else min(job.level, level)
            for job in group.members:
                self.cancel(job, group.members)

    def note(self, job, event):
        self.log.append((self.jobs.index(job), event, self.priority(job)))

    def live_out(self, job, script, stubborn):
        self.note(job, "start")
        for step in script:
            try:
                yield from self.follow(job, [step])
            except CancelledError:
                self.note(job, "interrupted")
                if not stubborn:
                    raise

    def follow(self, job, script):
        for kind, *args in script:
            if kind == "yield":
                yield None
            elif kind == "gate":
                yield args[0]
            elif kind == "join":
                other = pick(self.jobs, args[0])
                if other is not job and other.outcome == "pending":
                    yield other
                if other.outcome == "cancelled":
                    raise CancelledError
            elif kind == "hold":
                yield from self.hold(job, self.locks[args[0]], args[1])
            elif kind == "group":
                yield from self.lead(job, Group(False, job), args[0], args[1])
            elif kind == "map":
                yield from self.lead(job, Group(True, job), [(body, args[1]) for body in args[0]], [])
            else:
                self.act(job, kind, *args)
            self.note(job, kind)

    def hold(self, job, lock, script):
        held_before = lock.holders.count(job)
        try:
            if not self.acquire(job, lock):
                yield lock
            yield from self.follow(job, script)
        except CancelledError:
            if lock.holders.count(job) > held_before:
                self.release(job, lock)
            raise
        self.release(job, lock)

    def lead(self, job, group, members, script):
        for member in members:
            self.spawn(job, *member, group=group)
        try:
            yield from self.follow(job, script)
        except CancelledError:
            self.abort(group)
        for member in filter(self.is_behind, group.members):
            self.lend(self.apply([member], [job, *job.ancestors]))
        while group.members:
            try:
                yield group
            except CancelledError:
                self.abort(group)
        if group.aborted:
            raise CancelledError

    def may_run_next(self):
        """The oldest job of each share at the best level. Which share goes first is not promised."""
        best = min(map(self.priority, self.ready), default=None)
        return list({job.share: job for job in reversed(self.ready) if self.priority(job) == best}.values())

    def step(self, job):
        self.ready.remove(job)
        cancel, job.cancel = job.cancel, False
        try:
            target = job.steps.throw(CancelledError()) if cancel else next(job.steps)
        except StopIteration:
            self.end(job, "cancelled" if job.cancel else "done")
        except CancelledError:
            self.end(job, "cancelled")
        else:
            self.suspend(job, target)

    def suspend(self, job, target):
        if target is None:
            return self.ready.append(job)
        job.waits_for = target
        self.parked.append(job)
        if self.is_behind(target) and (holder := self.apply([target], [job, *job.ancestors])) is not job:
            self.lend(holder)
        if job.cancel:
            job.cancel = False
            self.cancel(job)
        self.lend(job)

    def end(self, job, outcome):
        job.outcome = outcome
        for each in self.jobs:
            if job in (each, each.leader):
                each.level, each.leader = own_level(each), None
        self.wake_all(job)
        if job.sharers:
            self.give_back(job)
        if group := job.group:
            group.members.remove(job)
            if group.is_map and outcome == "cancelled":
                self.abort(group)
            if not group.members:
                self.wake_all(group)
