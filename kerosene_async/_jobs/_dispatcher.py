"""One open scheduler as its jobs and the floors above see it, and how running code finds it."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable
from typing import Any

from .._errors import WrongThreadError
from .._time import LONGEST_WAIT
from . import _fast, _queue
from ._asyncio_private import EAGER_TASKS
from ._failure import FailureLog
from ._instruments import Instruments
from ._policy import Policy
from ._turns import Turns

COMPILED = bool(_fast.COMPILED)

# Bound here so that the compiled module keeps them in C variables.
_EAGER_TASKS = EAGER_TASKS
_current_task = asyncio.current_task


class Dispatcher:
    """Other threads may read `loop`, `thread`, `instruments` and `failures`. The rest is for the loop's."""

    def __init__(self, time_slice: float, timer: Callable[[], float] | None, minimum_share: float) -> None:
        self.loop = asyncio.get_running_loop()
        self.thread = _fast.thread_id()
        self.policy = Policy(time_slice, minimum_share)
        self.turns = Turns(self.policy, timer)
        self.instruments = Instruments()
        self.failures = FailureLog(self.loop, self.instruments)
        self.root: Any = None  # the Owner of the jobs that belong to no module
        self.owners: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()  # oldest first
        self.current: Any = None  # the Job being stepped
        self.cancel_wave: Any = None  # the CancelWave that is spreading
        self.carried: Any = None  # the asyncio.Task that `current` is stepping; see `_carrier`
        self.spawned = self.failed = self.refused = self.restarts = 0
        self.wrap: Callable[[Any], Any] | None = None
        self.adoption: Any = None  # its Adoption, if all of the user's jobs adopt their tasks
        self.lists_jobs = False  # in asyncio.all_tasks(), from when each first suspends
        self.has_extras = False  # `wrap` or a share is in use, so spawn() takes its longer path
        self.is_closed = False  # only adopted tasks still run
        self.stopping = False  # its engine has been asked to stop; any thread may set it
        self.on_exit: Callable[[BaseException], object] | None = None  # takes a job's SystemExit
        # For calls such as ka.sleep(), which are given no engine. A part files its own object, by class.
        self.locals: dict[type, Any] = {}
        self.quiet_from = self.quiet_until = 0.0  # the cycles in which should_yield() need not read the clock

    def check_thread(self, action: str) -> None:
        if self.thread != _fast.thread_id():
            raise WrongThreadError(
                f"cannot {action} from another thread: use mailbox.call() or loop.call_soon_threadsafe()"
            )

    def has_frame_work(self) -> bool:
        """Whether a job that is part of a frame is running or ready. Under a GIL, any thread may ask."""
        job = self.current
        return (
            job is not None and job._level <= _queue.TIED
        ) or self.policy.ready.best_level() <= _queue.TIED

    def step_now(self) -> bool:
        """Take one step from outside the loop's callbacks. False if a job is in the middle of its own."""
        if self.current is not None:
            return False
        self.turns.step_at_once()
        return True

    def call_later(self, delay: float, fn: Callable[..., object], *args: object) -> asyncio.TimerHandle:
        return self.loop.call_later(min(delay, LONGEST_WAIT), fn, *args, context=_fast.empty_context())

    def call_soon(self, fn: Callable[..., object], *args: object) -> asyncio.Handle:
        return self.loop.call_soon(fn, *args, context=_fast.empty_context())


def running() -> Dispatcher | None:
    """The dispatcher whose job this thread is stepping."""
    return _fast.get_local()  # type: ignore[no-any-return]


def set_running(dispatcher: Dispatcher | None) -> None:
    _fast.set_local(dispatcher)


def calling_job() -> Any:
    """The job that an `await` here would suspend, or None in a plain task."""
    dispatcher = running()
    if dispatcher is None:
        return None
    tasks_may_run_inside = _EAGER_TASKS or dispatcher.turns.is_reentrant or dispatcher.carried is not None
    if tasks_may_run_inside and _current_task(dispatcher.loop) is not dispatcher.current:
        return None
    return dispatcher.current


def acting_job() -> Any:
    """The job at whose priority the caller runs: `calling_job()`, or the carrier of the calling task."""
    job = calling_job()
    dispatcher = running()
    if job is not None or dispatcher is None or dispatcher.carried is None:
        return job
    return dispatcher.current if dispatcher.carried is asyncio.current_task(dispatcher.loop) else None


def carry(dispatcher: Dispatcher, job: Any, task: Any) -> tuple[Any, Any]:
    """Have `task` act as `job`. Return the arguments that undo it."""
    before = dispatcher.current, dispatcher.carried
    dispatcher.current, dispatcher.carried = job, task
    return before


def make_ready(dispatcher: Dispatcher, job: Any) -> None:
    dispatcher.turns.make_ready(job)
