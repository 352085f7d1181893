"""The Scheduler, and what is built on the core for jobs: maps, statistics, timers and closing."""

import sys

from .. import _core
from ._closing import (
    STOP_TIMEOUT,
    Grace,
    StopTimer,
    Timeouts,
    check_grace,
    close_owner,
    count_by_name,
    leave_jobs_behind,
    leave_tasks_behind,
    timeouts_for,
    wait_through_cancel,
)
from ._map import Progress, map, prepare_progress_bars, race, reporting
from ._scheduler import (
    QUIET_TURNS_BESIDE_FUTURES,
    IdleWatch,
    OnError,
    Scheduler,
    SchedulerStats,
    Wrap,
    choose_gc,
    close_for_engine,
    is_own_job_calling,
    job_info,
    last_call_for_shared_pool,
    live_jobs,
    open_for_engine,
    open_on_standby,
    scheduler_stats,
    take_charge,
    urgency,
)
from ._timers import Deadline, LoopClock, Timer, call_after, reminders

# Saves hold pickles of Priority under this module's name.
sys.modules[f"{__name__}._priority"] = _core
