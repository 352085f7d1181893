"""Everything private that the core takes from asyncio. Job mirrors a few more names; see its last section."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

_tasks: Any = asyncio.tasks

# An eager task starts inside its creator's step, so a running job is then not the current task.
EAGER_TASKS = sys.version_info >= (3, 12)

# One swap per step costs half as much as _enter_task and _leave_task around each.
set_current_task: Callable[[asyncio.AbstractEventLoop, object], object] = (
    _tasks._swap_current_task if EAGER_TASKS else _tasks._current_tasks.__setitem__
)
leave_task: Callable[[asyncio.AbstractEventLoop, object], None] = _tasks._leave_task
running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop
