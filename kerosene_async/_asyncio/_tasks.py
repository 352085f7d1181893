"""The private functions through which a job becomes asyncio's current task, and one of its listed tasks.

The import checks these names, since a change would otherwise show as a hang or as the wrong current task.
"""

import asyncio
import contextlib
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

_tasks: Any = asyncio.tasks

# An eager task starts inside its creator's step, so a running job is then not the current task.
EAGER_TASKS = sys.version_info >= (3, 12)

# What asyncio and anyio read of a task, and Job therefore mirrors.
_MIRRORED = "_asyncio_future_blocking _cancel_message _fut_waiter _loop _make_cancelled_error _must_cancel"


def _refusal(problem: str) -> ImportError:
    return ImportError(
        f"kerosene_async cannot run on Python {sys.version.split()[0]}, in whose asyncio {problem}: "
        "upgrade kerosene_async, or use an older Python"
    )


def _required(holder: object, name: str) -> Any:
    if not hasattr(holder, name):
        raise _refusal(f"{name} is missing")
    return getattr(holder, name)


# asyncio documents these, for those who write a task or a loop of their own.
leave_task: Callable[[asyncio.AbstractEventLoop, object], None] = _required(_tasks, "_leave_task")
enter_task: Callable[[asyncio.AbstractEventLoop, object], None] = _required(_tasks, "_enter_task")
running_loop: Callable[[], asyncio.AbstractEventLoop | None] = _required(asyncio, "_get_running_loop")
_set_running_loop = _required(asyncio, "_set_running_loop")


def _leave_and_enter(loop: asyncio.AbstractEventLoop, task: object) -> None:
    if (current := asyncio.current_task(loop)) is not None:
        leave_task(loop, current)
    enter_task(loop, task)


# One swap per step costs half as much as _enter_task and _leave_task around each.
# Python 3.11 has no function for it, so there we write to the table of current tasks.
swap_current_task: Any = getattr(_tasks, "_swap_current_task", _leave_and_enter)
current_tasks: Any = None if EAGER_TASKS else getattr(_tasks, "_current_tasks", None)

# For all_tasks(). asyncio's WeakSet of tasks is written in Python, and costs more than a whole job. So we use
# its plain set of eager tasks; and on Python 3.11, which has none, the references inside the WeakSet.
_kind = "eager_task" if {"_register_eager_task", "_unregister_eager_task"} <= vars(_tasks).keys() else "task"
list_task: Any = _required(_tasks, f"_register_{_kind}")
unlist_task: Any = _required(_tasks, f"_unregister_{_kind}")
task_references: Any = None if EAGER_TASKS else getattr(getattr(_tasks, "_all_tasks", None), "data", None)


@contextlib.contextmanager
def pretend_loop() -> Iterator[Any]:
    """Have asyncio take a loop that never runs for the running one."""
    running, loop = running_loop(), asyncio.BaseEventLoop()
    loop.set_debug(False)  # or each task would read the source of its stack
    _set_running_loop(loop)
    try:
        yield loop
    finally:
        _set_running_loop(running)
        loop.close()


def _check_asyncio() -> None:
    """Do to a future what the core does to a job, and see that asyncio takes it for a task."""
    real_loop = running_loop()
    importer = None if real_loop is None else asyncio.current_task()
    with contextlib.ExitStack() as undo:
        if real_loop is not None and importer is not None:
            leave_task(real_loop, importer)
            undo.callback(enter_task, real_loop, importer)
        loop = undo.enter_context(pretend_loop())
        coro = undo.enter_context(contextlib.closing(asyncio.sleep(0)))
        task: Any = asyncio.Task(coro, loop=loop, name="a sample")
        task._log_destroy_pending = False
        for name in _MIRRORED.split():
            _required(task, name)
        job = loop.create_future()
        if current_tasks is None:
            swap_current_task(loop, job)
        else:
            current_tasks[loop] = job
        if asyncio.current_task() is not job:
            raise _refusal("current_task() does not give the task that was swapped in")
        leave_task(loop, job)
        if task_references is None:
            list_task(job)
            undo.callback(unlist_task, job)
        else:
            task_references.add(weakref.ref(job, task_references.discard))
        if job not in asyncio.all_tasks():
            raise _refusal("all_tasks() does not give a task that was registered")


try:
    _check_asyncio()
except (AttributeError, TypeError, RuntimeError) as error:
    raise _refusal(f"the private functions for tasks have changed ({error})") from error


def is_asyncios_wait(callback: object) -> bool:
    """Whether gather(), wait(), wait_for() or shield() has made this done callback."""
    fn = getattr(callback, "func", callback)
    # Before 3.14.8, shield() leaves that one behind when its own wait is cancelled.
    return (
        getattr(fn, "__module__", None) == "asyncio.tasks"
        and getattr(fn, "__name__", "") != "_clear_awaited_by_callback"
    )
