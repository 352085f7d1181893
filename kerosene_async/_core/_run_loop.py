"""The run loop: each job runs as asyncio's current task until it yields, and what it yields places it."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from asyncio import CancelledError, Future, Handle, TimerHandle, current_task, get_running_loop, isfuture
from collections.abc import Awaitable, Callable, Generator
from math import inf
from typing import TYPE_CHECKING, Any, final

from .. import _checks, _time
from .._asyncio import (
    HAS_CALL_GRAPHS,
    current_tasks,
    leave_task,
    running_loop,
    swap_current_task,
    tasks_awaited_through,
)
from .._errors import REACH_THE_LOOP, WrongThreadError, log
from .._platform import IN_BROWSER, task_turn
from ..memory import MISC_TAG, swap_tag
from ._current import calling_job, current_owner
from ._failure import Failure, FailureLog, TaskFailure
from ._fast import COMPILED, bind, empty_context, quick_now, resume, running, set_running, thread_id
from ._job import FUTURE_DONE, CancelWave, Job
from ._lines import Lines
from ._owner import Account, Owner, Role
from ._policy import USUAL_SLICE, Policy
from ._promise import CANCELLED, FAILED, RESOLVED, Promise, is_awaited
from ._queue import FRAME, HIGH, NOWHERE, RUNNING, TIED
from ._stopping import stop_jobs
from ._turns import Turns

if TYPE_CHECKING:
    from ._requests import Admission
    from ._scripts import Scripts
    from ._spawn import Adoption

# To go round a page's loop costs half of the usual slice, and its clock may step by a whole millisecond.
DEFAULT_TIME_SLICE = 10 * USUAL_SLICE if IN_BROWSER else USUAL_SLICE

# What maybe_yield() yields: back of the level, with no loop turn. A bare `yield` means sleep(0).
_GIVE_WAY = object()

_add_done_callback = Future.add_done_callback
_loop_of = Future.get_loop


@final
class Dispatcher:
    """One open scheduler, as its jobs and the rest of the package see it.

    Other threads may read `loop`, `thread`, `instruments` and `failures`. The rest is for the loop's thread.
    """

    __weakref__: Any

    def __init__(self, time_slice: float, timer: Callable[[], float] | None, minimum_share: float) -> None:
        self.loop = get_running_loop()
        self.thread: int = thread_id()
        self.policy = Policy(time_slice, minimum_share)
        self.turns = Turns(self, timer)
        self.lines = Lines(self)
        self.instruments = Instruments()
        self.failures = FailureLog(self.loop, self.instruments)
        self.owners: weakref.WeakKeyDictionary[Owner, None] = weakref.WeakKeyDictionary()  # oldest first
        self.root = Owner(self, "the scheduler", Role.USER)  # of the jobs that belong to no module
        self.current: Job[Any] | None = None  # the job being stepped
        self.carried: Any = None  # the real task that `current` is stepping
        self.cancel_wave: CancelWave | None = None  # the one that is spreading
        self.spawned = self.failed = self.refused = self.restarts = 0
        self.longest_step: float = inf  # whoever lowers this is told of a user's longer step,
        self.longest_stepper: Any = ""  # and of the name of its job
        self.wrap: Callable[[Any], Any] | None = None
        self.has_extras = False  # `wrap`, Sentry or a share is in use, so spawn() takes its longer path
        self.modules_seen = 0  # how many had been imported when spawn() last looked for Sentry among them
        self.adoption: Adoption | None = None  # set once any job adopts its tasks
        self.adopts_tasks = False  # all of the user's jobs do
        self.lists_jobs = False  # in asyncio.all_tasks(), from when each first suspends
        self.is_closed = False  # only adopted tasks still run
        self.stopping = False  # its engine has been asked to stop; any thread may set this
        self.on_exit: Callable[[BaseException], object] | None = None  # takes a job's SystemExit
        self.scripts: Scripts | None = None  # its engine's
        self.at_close: list[Callable[[], object]] = []  # called newest first
        self.shared_pool: Any = None  # behind to_thread(), from its first call
        # For calls such as Pool(), which are given no engine. A part files its own object here, by class.
        self.locals: dict[type, Any] = {}
        self._box: list[Any] = [None]  # see `resume`

    def check_thread(self, action: str) -> None:
        if self.thread != thread_id():
            raise WrongThreadError(f"cannot {action} from another thread: {REACH_THE_LOOP}")

    def level_of_work(self) -> int:
        """The best level of a job that is running or ready. Under a GIL, any thread may ask."""
        job, level = self.current, self.policy.ready.best_level()
        return level if job is None else min(job._level, level)

    def call_later(self, delay: float, fn: Callable[..., object], *args: object) -> TimerHandle:
        return self.loop.call_later(min(delay, _time.LONGEST_WAIT), fn, *args, context=empty_context())

    def call_soon(self, fn: Callable[..., object], *args: object) -> Handle:
        return self.loop.call_soon(fn, *args, context=empty_context())

    def carry(self, job: Job[Any] | None, task: Any) -> tuple[Any, Any]:
        """Have `task` act as `job`. Return the arguments that undo this."""
        before = self.current, self.carried
        self.current, self.carried = job, task
        return before

    def make_ready(self, job: Job[Any]) -> None:
        job._wake()

    def refuse(self, job: Job[Any], error: BaseException) -> None:
        """End a job that is in a line. Its error is reported as a failure is, but is not counted as one."""
        _checks.discard(job._coroutine)
        job._detach()
        self._fail(job, error, False)

    def count_jobs(self, role: Role) -> dict[Account, int]:
        """The live jobs of that role. Accounts that have none are left out."""
        counts: dict[Account, int] = {}
        for reference in self.owners.keyrefs():
            owner: Owner | None = reference()
            if owner is not None and owner.count and owner.role is role:
                counts[owner.account] = counts.get(owner.account, 0) + owner.count
        return counts

    def run_slice(self, now: float, one_step: bool, only_high: bool, high_until: float) -> bool:
        """Step jobs from `now`, and return whether the slice was used up.

        Until `high_until` it goes on past its end, for as many steps as there are HIGH jobs ready now.
        """
        policy, turns, loop, timer = self.policy, self.turns, self.loop, self.turns.timer
        ends_at = -1e300 if one_step else now + policy.time_slice
        began_at = now
        admission: Admission | None = turns.admission
        tag = MISC_TAG
        outer, outer_job = running(), self.current  # these are set only where the loop is nested in a step
        self.current = None
        set_running(self)
        policy.begin_slice(not one_step)
        high_steps = policy.ready.high.count
        try:
            while True:
                if only_high and policy.ready.best_level() > HIGH:
                    return False
                job: Job[Any] | None = policy.pick(now)
                if job is None:
                    return False
                owner = job._owner
                if owner.is_stopping_jobs and not job._is_stopped_directly:
                    stop_jobs([job])
                account = owner.account
                if account.tag is not tag:
                    tag = account.tag
                    swap_tag(tag)
                turns.stamp = started = now
                self.current = job
                if current_tasks is None:
                    swap_current_task(loop, job)
                else:
                    current_tasks[loop] = job
                self._step(job)
                job._is_guest = False
                now = quick_now() if timer is None else timer()
                seconds = now - started if now > started else 0.0
                policy.charge(job, seconds)
                account.seconds += seconds
                if seconds > self.longest_step and owner.is_users:
                    self.longest_step, self.longest_stepper = seconds, job.get_name()
                if self.instruments.want_steps:
                    self.instruments.tell("stepped", job, started, started + seconds)
                if admission is not None and admission.backed_up:
                    admission.after_step(job)
                high_steps -= 1
                if now >= ends_at and not (now < high_until and high_steps > 0 and policy.ready.high.count):
                    return now >= began_at + policy.time_slice
        finally:
            job = None  # a failure's traceback leads back to this frame
            turns.stamp = now
            set_running(outer)
            if tag is not MISC_TAG:
                swap_tag(MISC_TAG)
            self._leave_last_job(outer_job)

    def _leave_last_job(self, outer_job: Job[Any] | None) -> None:
        job, self.current = self.current, outer_job
        if job is not None and current_tasks is None:
            leave_task(self.loop, job)
        elif job is not None:
            current_tasks.pop(self.loop, None)

    def _step(self, job: Job[Any]) -> None:
        box = self._box
        value: Any = None  # what the coroutine returns, or else `box`, which holds what it yields
        job._place = RUNNING
        job._has_stepped = True
        if job._cancels and self.lists_jobs and self.adoption is not None:
            self.adoption.notice_cancellation(job)
        try:
            if job._throw is None and not job._cancel_pending:
                job._fut_waiter = None
            elif job._starts_first:
                job._starts_first = False
            else:
                box[0] = job._context.run(job._coroutine.throw, job._take_throw())
                value = box
            if value is None and COMPILED:
                value = resume(job._context, job._coroutine, box)
            elif value is None:
                box[0] = job._context.run(job._coroutine.send, None)
                value = box
        except StopIteration as stop:
            value = stop.value
        except BaseException as error:
            self._end_by(job, error)
            job = None  # type: ignore[assignment]  # the traceback leads back to this frame
            return
        if value is box:
            value, box[0] = box[0], None
            self._suspend(job, value)
            if job._slot is not None:
                job._slot.lend()
        elif job._cancel_pending:
            job._end(CANCELLED, job._value)
        else:
            job._end(RESOLVED, value)

    def _end_by(self, job: Job[Any], error: BaseException) -> None:
        if isinstance(error, CancelledError):
            if job._is_task:
                job._throw = _without_own_frame(error)
            job._end(CANCELLED, error.args[0] if error.args else None)
        elif not isinstance(error, (SystemExit, KeyboardInterrupt)):
            self._fail(job, _without_own_frame(error), True)
        elif job._is_task:
            self._fail(job, error, True)
            raise error
        elif self.on_exit is None:
            job._end(CANCELLED, None)
            raise error  # out of the loop, as from a task
        else:
            self.on_exit(error)  # first, so that whoever sees the job end knows of the stop
            job._end(CANCELLED, None)

    def _fail(self, job: Job[Any], error: BaseException, has_run: bool) -> None:
        owner = job._owner
        met_a_close = not job._is_stopped and owner.excuses(error, job._context)
        if job._is_task:
            failure: Failure = TaskFailure(job, error)
        else:
            of_module = "" if owner.account.module is None else f" of {owner.label}"
            failure = Failure(f"job {job.get_name()!r}{of_module}", error, self.failures, job._context)
            scripts = self.scripts
            is_script = scripts is not None and (scripts.woken or self.policy._picked.level == FRAME)
            if is_script or met_a_close:
                failure.is_repeat = functools.partial(self.failures.is_repeat, f"job {job.get_name()!r}")
        failure.seen = met_a_close and (job._is_service or owner.excuses_job(error, job._context))
        counts: bool = owner.is_counted and not failure.seen
        self.failed += counts and has_run
        was_awaited = is_awaited(job) or (job._counter is not None and job._counter._is_awaited())
        job._end(FAILED, failure)
        if counts and self.failures.on_error is not None:
            self.failures.job_failed(job, failure, was_awaited)

    def _suspend(self, job: Job[Any], yielded: Any) -> None:
        job._place = NOWHERE
        if self.lists_jobs and not job._adopts and job._owner.is_counted and self.adoption is not None:
            self.adoption.enrol(job)  # at the spawn, this would cost half as much as the job
        if yielded is _GIVE_WAY:
            self.policy.ready.push(job)
            return
        if yielded is None:
            self.policy.poll(job)
            return
        if type(yielded) is Future and _loop_of(yielded) is self.loop:
            yielded._asyncio_future_blocking = False
            _add_done_callback(yielded, bind(FUTURE_DONE, job), context=empty_context())
            self._await_future(job, yielded)
        elif isinstance(yielded, Promise) and not _has_callbacks_to_run_first(yielded):
            promise: Promise[Any] = yielded
            promise._blocking = False
            if promise._loop is not self.loop or promise is job:
                _refuse(job, yielded)
                return
            promise._park(job)
        elif getattr(yielded, "_asyncio_future_blocking", None) and yielded.get_loop() is self.loop:
            yielded._asyncio_future_blocking = False
            yielded.add_done_callback(bind(FUTURE_DONE, job), context=empty_context())
            self._await_future(job, yielded)
        else:
            _refuse(job, yielded)
            return
        job._fut_waiter = yielded
        if job._cancel_pending:  # it was cancelled while it ran
            job._cancel_pending = False
            job._cancels -= 1
            job._request_cancel(job._value)

    def _await_future(self, job: Job[Any], future: Any) -> None:
        self.turns.count_awaiting(job, 1)
        self.turns.expects_wake = True
        if HAS_CALL_GRAPHS and not adopts(job) and (tasks := tasks_awaited_through(future, job._coroutine)):
            job._stand_in().await_only(tasks)


def adopts(job: Job[Any]) -> bool:
    return job._adopts or (job._owner.is_counted and job._owner.dispatcher.adopts_tasks)


def _refuse(job: Job[Any], yielded: object) -> None:
    if yielded is job:
        problem = "cannot await itself"
    elif isfuture(yielded):
        problem = f"awaited {yielded!r}, which belongs to another event loop"
    else:
        problem = f"awaited something that yields {yielded!r}: only asyncio libraries work in a job"
    job._interrupt(RuntimeError(f"job {job.get_name()!r} {problem}"))


def _without_own_frame(error: BaseException) -> BaseException:
    """The frame of `_step` would hold the job, and so keep an unseen failure from being logged at once."""
    trace = error.__traceback__
    return error.with_traceback(trace and trace.tb_next)


def _has_callbacks_to_run_first(promise: Promise[Any]) -> bool:
    """Whoever awaits a task wakes after the callbacks that it had by then, which asyncio code counts on."""
    if promise._callbacks is None or type(promise) is not Job:
        return False
    job: Job[Any] = promise
    return job._is_task and job._place != RUNNING


# The yield that checks elapsed time.


def should_yield() -> bool:
    """Whether the calling job has used up its time slice, or a frame is due. Never suspends.

    A plain task's slice begins at its first check since the loop last turned. On a thread without an
    event loop the answer is always False.
    """
    dispatcher: Dispatcher | None = running()
    if dispatcher is None:
        return _task_should_yield()
    job = dispatcher.current
    # A frame does not wait for the long loop of a job that it has only spawned or woken.
    return (job is not None and job._is_guest) or _is_slice_used(dispatcher)


def is_slice_used() -> bool:
    """`should_yield()`, for a call that does not show its caller to be in a long loop."""
    dispatcher: Dispatcher | None = running()
    return _task_should_yield() if dispatcher is None else _is_slice_used(dispatcher)


def _is_slice_used(dispatcher: Dispatcher) -> bool:
    turns, policy = dispatcher.turns, dispatcher.policy
    now: float = quick_now() if turns.timer is None else turns.timer()
    # The quick clock can step back by nanoseconds, which matters with a slice of 0.
    return max(now, turns.stamp) >= turns.stamp + policy.time_slice or now >= policy.until


def maybe_yield() -> Awaitable[None]:
    """Await this in long loops. If `should_yield()`, the job goes to the back of its level.

    Otherwise it is nearly free, does not suspend, and so does not notice a cancellation.
    It works in plain tasks too, where it lets the loop turn.
    """
    return TO_BACK_OF_LEVEL if should_yield() else CARRY_ON  # type: ignore[no-any-return]


@final
class CarryOn:
    def __await__(self) -> Generator[Any, None, None]:
        # A spent tuple iterator ends the await without making a frame or a StopIteration.
        return _SPENT  # type: ignore[return-value]


@final
class GiveWay:
    def __await__(self) -> Generator[Any, None, None]:
        return _task_gives_way() if calling_job() is None else iter((_GIVE_WAY,))  # type: ignore[return-value]


_SPENT = iter(())
CARRY_ON: Any = CarryOn()
TO_BACK_OF_LEVEL: Any = GiveWay()

_MOST_TURNS_FOR_A_FRAME = 100  # frames that follow each other with no gap must not starve a task

# The slice of the plain task that is running on this thread: `holder`, `now` and `ends_at`. The holder is
# the ids of the loop and the task, so that neither is kept alive. A callback ends it when the loop turns.
_task_slice = threading.local()


def _task_should_yield() -> bool:
    loop = running_loop()
    if loop is None:
        return False
    state, holder = vars(_task_slice), (id(loop), id(current_task(loop)))
    if state.get("holder") != holder:
        if state.get("holder", (0, 0))[0] != id(loop):
            loop.call_soon(state.clear, context=empty_context())
        owner = current_owner()
        if owner is None:
            state.update(holder=holder, now=_time.now, ends_at=_time.now() + DEFAULT_TIME_SLICE)
        else:
            policy, now = owner.dispatcher.policy, owner.dispatcher.turns.now
            ends_at = min(now() + policy.time_slice, policy.frame_due_at)
            state.update(
                holder=holder, now=now, ends_at=-inf if policy.ready.best_level() <= TIED else ends_at
            )
    return bool(state["now"]() >= state["ends_at"])


def _task_gives_way() -> Generator[Any, None, None]:
    """Let the loop turn, and go on doing so while a frame has hooks or scripts to step."""
    yield from task_turn()
    owner = current_owner()
    for _ in range(_MOST_TURNS_FOR_A_FRAME):
        if owner is None or not owner.dispatcher.policy.ready.frame.count:
            return
        yield


# The one protocol through which tools watch a scheduler or an engine.


class Instrument:
    """Define a method for each event that you want. An instrument that raises is logged and detached.

    - `stepped(job, start, end)`: a job took a step, between these readings of the scheduler's timer.
    - `span(kind, subject, start, end)`: a "frame", "mail", "pool", "tick", "gc" or "hitch" has ended, in real
      time. Any thread.
    - `slow_frame(slow)`: a frame was slow, for the reasons in this SlowFrame.
    - `went_unseen(failure)`: nobody read this Failure before its last holder went or its scheduler closed.
      Any thread.
    - `left_behind(kind, description)`: a "job" or a "thread" outlasted its stop timeout.
    """


@final
class Instruments:
    """Those attached to one dispatcher. Any thread may `tell` them."""

    def __init__(self) -> None:
        self._attached: list[Any] = []  # never rebound, since other threads read it
        self.want_steps = self.want_spans = False  # so that events which nobody wants cost nothing

    def attach(self, instrument: Instrument) -> None:
        self._attached.append(instrument)
        self._note_wants()

    def detach(self, instrument: Instrument) -> None:
        with contextlib.suppress(ValueError):
            self._attached.remove(instrument)
        self._note_wants()

    def tell(self, event: str, *args: object) -> None:
        """Call the method named `event` on each."""
        for instrument in self._attached.copy():
            try:
                if hasattr(instrument, event):
                    getattr(instrument, event)(*args)
            except Exception:
                self.detach(instrument)
                log.exception("the instrument %r failed and is detached", instrument)

    def _note_wants(self) -> None:
        self.want_steps = any(hasattr(each, "stepped") for each in self._attached.copy())
        self.want_spans = any(hasattr(each, "span") for each in self._attached.copy())
