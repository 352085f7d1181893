"""Every use of a private name of asyncio, a loop or another library. Each is checked, or has a fallback.

The names that a job mirrors, so that it passes for a task, are in the last sections of Promise and Job.
"""

from . import _tasks  # first, for its checks
from ._adoption import SENTRY, Carrier, TaskFactory, isolated_for_sentry, sentrys_coroutine
from ._libraries import (
    AnyioThreadCalls,
    AnyioWorkers,
    ObservedFuture,
    before_multiprocessing_exits,
    has_instruction_events,
    hypercorns_stop_event,
    is_in_cancel_scope,
    multiprocessing_is_exiting,
    raw_environment,
    shielded_from_anyio,
    size_of_executor,
    submit_of,
)
from ._loops import (
    coarse_step,
    current_loop,
    default_executor,
    io_check,
    is_patched_for_nesting,
    poller_descriptor,
    ready_callbacks,
    refine_clock,
    resting,
)
from ._stacks import (
    HAS_CALL_GRAPHS,
    StandIn,
    await_chain,
    blocks_entered_by,
    format_frames,
    is_in_anyio_group,
    leak,
    locks_awaited_by,
    reached_by,
    tasks_awaited_through,
    users_line,
    waiters_of,
)
from ._tasks import (
    EAGER_TASKS,
    current_tasks,
    is_asyncios_wait,
    leave_task,
    list_task,
    running_loop,
    swap_current_task,
    task_references,
    unlist_task,
)
