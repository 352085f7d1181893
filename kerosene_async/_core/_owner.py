"""Sets of live jobs. Every job has one Owner, and may be in one JobSet besides. The loop's thread only."""

from __future__ import annotations

import contextvars
import enum
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any, final

from .._errors import ClosedError, is_halt
from ..memory import swap_tag, tag_for
from ._current import OWNER, STARTED_BY_STOP, acting_job
from ._fast import running
from ._loans import update_level
from ._promise import RESOLVED, Latch
from ._queue import SPARE_GAPS, Roster

if TYPE_CHECKING:
    from ._game_time import GameTime
    from ._job import Job
    from ._run_loop import Dispatcher


class JobSet(Roster):
    """The live jobs of a group, a frame or a service, or the tasks that one job has created.

    `on_no_result(job)` is called at once, not through the loop, when a member fails or is cancelled.
    """

    on_no_result: Callable[[Any], object] | None = None
    leader: Job[Any] | None = None  # the job whose priority some of its members follow
    is_part_of_frame: bool = False  # a frame waits for its jobs, so they cannot wait for a frame
    is_bulk: bool = False  # its jobs are background work, even those that are spawned in a frame
    _latch: Latch | None = None
    _wakes_below: int = 0
    _active: dict[Job[Any], None] | None = None  # see `followers`; None stands for all

    def __init__(self, on_no_result: Callable[[Any], object] | None = None) -> None:
        self.count = 0
        self._members = []
        self.on_no_result = on_no_result

    def __contains__(self, job: Any) -> bool:
        return job._set is self

    def add(self, job: Job[Any]) -> None:
        members = self._members
        if len(members) > 4 * self.count + SPARE_GAPS:
            self._close_gaps()
        job._set = self
        job._position_in_set = len(members)
        members.append(job)
        self.count += 1

    def follow(self, job: Job[Any], leader: Job[Any]) -> None:
        """Have a member, which took its priority from `leader`, keep in step with that."""
        self._set_leader(leader)
        job._follows = True
        if self._active is not None:
            self._active[job] = None
        if leader._level < job._level:
            update_level(job)

    def followers(self, only_active: bool) -> list[Job[Any]]:
        """A loan to the leader must reach the active ones now. A dormant one catches up when it wakes."""
        found = []
        for job in self._active if only_active and self._active is not None else self.jobs():
            if job._follows and not (only_active and job._is_dormant()):
                found.append(job)
        if only_active:
            self._active = dict.fromkeys(found)
        return found

    def _activate(self, job: Job[Any]) -> None:
        if job._follows and self._active is not None and job not in self._active:
            self._active[job] = None
            update_level(job)

    def jobs(self) -> list[Job[Any]]:
        """Oldest first."""
        return [job for job in self._members if job is not None]

    async def wait(self, fewer_than: int = 1) -> None:
        """Suspend until it is empty, or has `fewer_than` that many jobs."""
        while self.count >= fewer_than:
            await self._latch_below(fewer_than).wait()

    def waiters(self) -> list[Any]:
        """What cannot end before its jobs do: the promises that the callers of `wait` are parked on."""
        return [] if self._latch is None else self._latch.promises()

    def _latch_below(self, count: int) -> Latch:
        """It opens below `count` jobs, or sooner."""
        if self._latch is None:
            self._latch = Latch()
        self._wakes_below = max(self._wakes_below, count)
        return self._latch

    def _remove(self, job: Job[Any]) -> None:
        self._members[job._position_in_set] = job._set = None
        job._follows = False
        if self._active is not None:
            self._active.pop(job, None)
        self.count -= 1
        if job._state != RESOLVED and self.on_no_result is not None:
            self.on_no_result(job)
        if self.count < self._wakes_below:
            self._wake_waiters()

    def _wake_waiters(self) -> None:
        latch, self._latch, self._wakes_below = self._latch, None, 0
        if latch is not None:
            latch._open(None)

    def _renumber(self, member: Any, position: int) -> None:
        job: Job[Any] = member
        job._position_in_set = position

    def _set_leader(self, leader: Job[Any]) -> None:
        if self.leader is None:
            self.leader = leader
            leader._led = [self] if leader._led is None else [*leader._led, self]

    def _dismiss_leader(self) -> None:
        leader, self.leader = self.leader, None
        if leader is not None and leader._led is not None:
            leader._led.remove(self)
            leader._led = leader._led or None


class Role(enum.Enum):
    """What an owner's jobs are. Statistics count only USER jobs. Those and TASKs pass their priority on."""

    USER = "spawned by a user's code"
    TASK = "an adopted task"
    FRAME = "a frame hook, or a ticker's turn in a frame"
    LIFECYCLE = "the job that starts and stops a module"
    ENGINE = "the engine's own work"


@final
class Account:
    """What one module is charged for. Its scopes and its hooks share it."""

    def __init__(self, module: str | None) -> None:
        self.module = module
        self.tag: Any = 0 if module is None else tag_for(module)  # under which its allocations are counted
        self.seconds = 0.0


@final
class Owner(JobSet):
    """Keeps the jobs of a module, a scope or the scheduler itself alive."""

    __weakref__: Any

    def __init__(
        self, dispatcher: Dispatcher, label: str, role: Role, account: Account | None = None
    ) -> None:
        JobSet.__init__(self)
        self.dispatcher = dispatcher
        self.label = label  # for messages: "module 'audio'"
        self.scope: str | None = None  # the name of its scope, unless it is a module's or a scene's
        self.role = role
        self.is_counted: bool = role is Role.USER
        self.is_users: bool = role in (Role.USER, Role.TASK)
        self.steps_in_frames: bool = self.is_users  # its jobs are scripts when a frame makes them ready
        self.account: Account = account or Account(None)
        self.share: Any = None  # for the jobs that are spawned here from outside
        self.game_time: GameTime | None = None  # of its scope's clock; None for the engine's
        self.closed = False  # it refuses new jobs; any thread may set this
        self.is_in_grace = False  # though it is closed, its jobs may still finish, and spawn
        self.is_stopping_jobs = False  # it is closing gradually, and has yet to cancel some of its jobs
        self.on_empty: Callable[[], object] | None = None  # called once, when its last job has ended
        dispatcher.owners[self] = None

    def refuses_jobs(self) -> bool:
        """From the calling code. In a grace, only callers from outside are refused."""
        if self.closed and not self.is_in_grace:
            return True
        if not (self.closed or (self.dispatcher.stopping and self.is_counted)):
            return False
        if running() is self.dispatcher and acting_job() is not None:
            return False
        callers = OWNER.get()  # a plain task, a callback or a handler is inside if its module's code began it
        if callers is None or self.closed:
            return callers is not self
        return callers.dispatcher is not self.dispatcher

    def excuses(self, error: BaseException, context: Context) -> bool:
        """Whether `error` only means that a stop got to something else before the code in `context`.

        What a stop hook starts is meant to run, and so is the clean-up after such an error, so their errors
        count. Any thread.
        """
        if isinstance(error, BaseExceptionGroup):
            only_closed = error.split(ClosedError)[1] is None
        else:
            only_closed = isinstance(error, ClosedError) and not isinstance(error.__context__, ClosedError)
        return only_closed and (self.closed or self.dispatcher.stopping) and not context.get(STARTED_BY_STOP)

    def excuses_job(self, error: BaseException, context: Context) -> bool:
        """As `excuses`. But a task, or a job in a grace, is meant to finish: its refused work is a loss."""
        is_meant_to_finish = self.role is Role.TASK or (self.is_counted and self.has_grace())
        return self.excuses(error, context) and (is_halt(error) or not is_meant_to_finish)

    def has_grace(self) -> bool:
        """Once it is closing, or the engine is stopping: whether its jobs may still finish."""
        return self.is_in_grace or (self.dispatcher.root.is_in_grace and not self.closed)

    def with_role(self, role: Role) -> Owner:
        """A new owner, under the same name and account, for the jobs that run this one's hooks."""
        return Owner(self.dispatcher, self.label, role, self.account)

    def new_context(self) -> Context:
        """A copy of the caller's context variables, in which code counts as this owner's."""
        context = contextvars.copy_context()
        context.run(OWNER.set, self)
        return context

    def call(self, context: Context, fn: Callable[..., Any], *args: Any) -> Any:
        """Run `fn(*args)` in one of its contexts, with allocations counted under its module. Any thread."""
        outer = swap_tag(self.account.tag)
        try:
            return context.run(fn, *args)
        finally:
            swap_tag(outer)

    def _last_job_has_ended(self) -> None:
        if len(self._members) > SPARE_GAPS:
            self._close_gaps()
        if self.on_empty is not None:
            on_empty, self.on_empty = self.on_empty, None
            on_empty()
        self._wake_waiters()

    def _renumber(self, member: Any, position: int) -> None:
        job: Job[Any] = member
        job._position_in_owner = position
