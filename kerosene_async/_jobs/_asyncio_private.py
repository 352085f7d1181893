"""Everything private that the core takes from asyncio. Job mirrors a few more names; see its last section."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

_tasks: Any = asyncio.tasks

# An eager task starts inside its creator's step, so a running job is then not the current task.
EAGER_TASKS = sys.version_info >= (3, 12)

# One swap per step costs half as much as _enter_task and _leave_task around each.
# Python 3.11 has no function for it, so there we write to the table of current tasks.
swap_current_task: Any = getattr(_tasks, "_swap_current_task", None)
current_tasks: Any = _tasks._current_tasks if swap_current_task is None else None
leave_task: Callable[[asyncio.AbstractEventLoop, object], None] = _tasks._leave_task
running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop
