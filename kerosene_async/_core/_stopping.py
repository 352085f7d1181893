"""Cancelling many jobs, and a job in a stop.

A job that a close or a stop has cancelled is *stopped*. No later close cancels it again, since that would cut
its clean-up short, unless the first reached it only through a job of another owner.
"""

from __future__ import annotations

from asyncio import Future
from operator import attrgetter
from typing import Any

from .._asyncio import leak
from ._job import CancelWave, Job, owner_of
from ._loans import raise_for_clean_up
from ._owner import Owner
from ._promise import CANCELLED, PENDING
from ._queue import PARKED


def cancel_together(jobs: list[Job[Any]], is_stop: bool) -> None:
    """Cancel each job once, even where one awaits another."""
    if jobs:
        wave = CancelWave(owner_of(jobs[0]).dispatcher, set(jobs), is_stop)
        for job in jobs:
            wave.spread(job, None)


def stop_jobs(jobs: list[Job[Any]]) -> None:
    """Cancel jobs for a close or a stop. They clean up at HIGH, so that nothing starves them."""
    jobs = sorted(jobs, key=attrgetter("_level"))
    for job in jobs:
        raise_for_clean_up(job)
    cancel_together(jobs, True)


def split_for_stop(owner: Owner) -> tuple[list[Job[Any]], list[Job[Any]]]:
    """Its jobs that must be stopped at once, and those that await nothing which would work on meanwhile."""
    now, later = [], []
    for job in owner.jobs():
        is_queued = job._lane is not None and job._place != PARKED
        is_idle = is_queued or type(job._fut_waiter) is Future or job._is_parked_with_others()
        if is_idle and not job._is_stopped:
            later.append(job)
        else:
            now.append(job)
    return now, later


def is_stopped(task: object) -> bool:
    return type(task) is Job and task._is_stopped


def is_yet_to_be_told(job: Job[Any]) -> bool:
    """Whether its cancellation, or the end of its wait, is only waiting for the job's next step."""
    has_news = job._must_cancel or (job._fut_waiter is not None and job._fut_waiter.done())
    return bool(has_news) and not (job._has_stepped or job._state != PENDING)


def leave_job_behind(job: Job[Any]) -> None:
    """It counts as cancelled, and its coroutine never runs again."""
    if job._state == PENDING:
        leak(job._coroutine)
        job._detach()
        job._end(CANCELLED, None)


def end_now(job: Job[Any]) -> None:
    """For a job of ours that has no clean-up, when the loop may never turn again."""
    if job._state == PENDING and job._lane is not None:
        job._coroutine.close()
        job._detach()
        job._end(CANCELLED, None)
