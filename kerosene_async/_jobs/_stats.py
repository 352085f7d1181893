"""Frozen records of what a scheduler is doing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import _stacks
from ._dispatcher import Dispatcher
from ._job import Job
from ._priority import Priority


@dataclass(frozen=True, slots=True)
class SchedulerStats:
    live: int
    """Jobs that have been spawned and have not ended."""
    spawned: int
    """Jobs spawned so far. Like `live`, it leaves out hooks and the engine's own."""
    ready: Mapping[Priority, int]
    """The length of each ready queue."""
    seconds: Mapping[Priority, float]
    """The time that the jobs of each priority have run."""


@dataclass(frozen=True, slots=True)
class JobInfo:
    name: str
    priority: Priority
    module: str | None
    state: str
    """limited, ready, polling, running or waiting."""
    age: float
    where: str
    """`file:line` of the user's code where it waits."""
    internal: bool
    """A hook, or one of the engine's own jobs."""


def live_jobs(dispatcher: Dispatcher, *, internal: bool = False) -> list[Job[Any]]:
    return [
        job for owner in list(dispatcher.owners) if internal or not owner.internal for job in owner.jobs()
    ]


def scheduler_stats(dispatcher: Dispatcher) -> SchedulerStats:
    lanes = dict(zip(Priority, (dispatcher.high, dispatcher.medium, dispatcher.low), strict=True))
    return SchedulerStats(
        live=sum(owner.count for owner in list(dispatcher.owners) if not owner.internal),
        spawned=dispatcher.spawned,
        ready={priority: lane.count for priority, lane in lanes.items()},
        seconds={priority: lane.seconds for priority, lane in lanes.items()},
    )


def job_info(job: Job[Any]) -> JobInfo:
    dispatcher: Any = job._owner.ready
    return JobInfo(
        name=job.get_name(),
        priority=job.priority,
        module=job._owner.account.module,
        state=job._describe_state(),
        age=max(0.0, dispatcher.now() - job._spawned_at),
        where=_stacks.users_line(job.get_stack()),
        internal=job._owner.internal,
    )
