"""All that is compiled: plain typed Python, from which the build makes one extension module.

Without that module, or with KEROSENE_INTERPRETED=1, the same files run as they are.
"""

import importlib
import os
import sys

COMPILED = False
# A frozen game runs in its players' environment, which must not change it.
if getattr(sys, "frozen", False) or os.environ.get("KEROSENE_INTERPRETED", "").strip() in ("", "0"):
    try:
        _compiled = importlib.import_module(f"{__name__}._compiled")
    except ModuleNotFoundError as error:
        if error.name != f"{__name__}._compiled":
            raise
    else:  # it has the names of each of its source files, so the imports below find them there
        sys.modules.update({f"{__name__}.{name}": _compiled for name in _compiled.SOURCES})
        COMPILED = True


from ._calls import Batch, Call, CallPath, fit_for_await, outcome_of, urgency_of
from ._counter import Counter, check_counter
from ._current import (
    OWNER,
    STARTED_BY_STOP,
    acting_job,
    calling_job,
    current_owner,
    current_priority,
    current_share,
    default_level,
    no_scheduler,
    open_dispatchers,
    running_dispatcher,
    users_job,
)
from ._deadlocks import (
    Standstill,
    end_halted_waits,
    holding_up,
    is_cleaning_up,
    is_still_in,
    orphans_of,
    pass_wait,
    refuse_waits,
    stuck_with,
    wait_of,
    wait_only_for,
)
from ._failure import Failure, FailureLog
from ._frame_jobs import FrameJobs, FrameSpawner, start_in_frame, tie_running_job
from ._game_time import (
    EPSILON,
    FIXED_STEPS,
    FRAMES,
    MAX_DT,
    MAX_SCALE,
    SECONDS,
    GameTime,
    GameTimes,
    Moment,
    StepCounter,
)
from ._group import JobGroup, MapGroup, is_finalising, keep_cancellation
from ._job import Job, is_service, mark_as_service, owner_of, spawned_at, state_of, was_cut_short
from ._limit import Limit, check_max_wait
from ._loans import act_for_caller, call_at_end, following_caller, set_own_level, tie_to_frame
from ._mail import MailPath, Poster, Route
from ._owner import Account, JobSet, Owner, Role
from ._policy import DEFAULT_MINIMUM_SHARE
from ._promise import Latch, Promise, failure_of, parked_on, resolve
from ._queue import (
    HIGH,
    LOW,
    MEDIUM,
    NO_LEVEL,
    PRIORITY_OF_LEVEL,
    SPARE_GAPS,
    TIED,
    Priority,
    Share,
    check_share,
    level_of,
)
from ._requests import Admission, ServerRequest, enter_server, leave_server, note_queued, request_of
from ._run_loop import (
    DEFAULT_TIME_SLICE,
    TO_BACK_OF_LEVEL,
    Dispatcher,
    Instrument,
    Instruments,
    maybe_yield,
    should_yield,
)
from ._scripts import DEADLOCK, Scripts
from ._spawn import (
    Adoption,
    Spawner,
    not_wrapped,
    release_jobs,
    spawn,
    spawn_in,
    start_job,
    start_request,
)
from ._stopping import (
    cancel_together,
    end_now,
    is_stopped,
    is_yet_to_be_told,
    leave_job_behind,
    split_for_stop,
    stop_jobs,
)
from ._sync import Lock, Queue, Semaphore
from ._waits import (
    Every,
    Motion,
    QuickWait,
    Timeout,
    find_scripts,
    is_callers_clock_held,
    moment_after,
    promise_for_signal,
)
