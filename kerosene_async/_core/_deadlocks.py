"""Ending the waits that cannot end: for a frame that awaits the waiter, or for an engine that has halted.

A search for a deadlock follows only our own links: a job parked on a job, or on a counter, group, scope or
latch. A wait through anything else, such as `gather`, a task group or an event, goes unnoticed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import Context
from typing import Any

from .._asyncio import is_asyncios_wait, is_in_anyio_group, reached_by
from .._errors import ClosedError
from ._game_time import GameTimes, Moment
from ._job import Job, jobs_parked_on
from ._owner import Role
from ._promise import Promise, is_awaited, parked_on
from ._run_loop import Dispatcher
from ._stopping import stop_jobs


def holding_up(jobs: list[Job[Any]], candidates: list[Any]) -> list[Any]:
    """The jobs and tasks among `candidates` that `jobs` wait for, or that are among `jobs`."""
    needed: set[Any] = set(jobs)
    for job in jobs:  # downwards, which is the only way to find a plain task that a job awaits
        awaited = job._fut_waiter
        while awaited is not None and not (awaited.done() or awaited in needed):
            needed.add(awaited)
            awaited = awaited._fut_waiter if isinstance(awaited, Job) else None
    return _awaited_by(needed, candidates, lambda job: [])


def _awaited_by(needed: set[Any], candidates: list[Any], others: Callable[[Any], list[Any]]) -> list[Any]:
    innocent: set[Any] = set()  # a later search can stop at these, as at the `needed`
    for candidate in candidates:
        passed = []
        for each in _waiting_for([candidate], innocent, others):
            if each in needed:
                needed.add(candidate)
                break
            passed.append(each)
        else:
            innocent.update(passed)
    return [each for each in candidates if each in needed]


def stuck_with(waiters: list[Job[Any]]) -> set[Any]:
    """`waiters`, and the jobs that wait for them, or that will in a `gather` or a task group."""
    return set(_waiting_for(waiters, set(), lambda job: _asyncios_waiters(job) + _creators(job)))


class Standstill:
    """Some waiters, the jobs that wait for them, and what those still have at work in their groups and tasks.

    `look_again` is called as such work ends.
    """

    def __init__(self, waiters: list[Any], look_again: Callable[..., object]) -> None:
        self._waiters, self._look_again = waiters, look_again
        self._stuck = {each for each in _waiting_for(waiters, set(), _asyncios_waiters) if type(each) is Job}
        self._at_work: dict[Any, bool] = {}  # for each set, whether one of its members does not wait

    def idle(self) -> set[Any]:
        """The jobs that do nothing else, nor wait for one that does."""
        busy = [job for job in self._stuck if job._led and self._has_work(_led_by(job))]
        return self._stuck.difference(_waiting_for(busy, set(), _asyncios_waiters))

    def not_to_be_cancelled_yet(self) -> set[Any]:
        """A cancellation goes up to all who wait, and from each down to its groups and tasks.

        One of those may be saving, so it is put off until all of them wait.
        """
        held_back = set(filter(self._would_end_work, self._stuck))
        return set(_awaited_by(held_back, self._waiters, _asyncios_waiters)) if held_back else set()

    def _would_end_work(self, job: Any) -> bool:
        if not (job._is_task and is_awaited(job)):
            return self._has_work(_led_by(job))
        is_body_at_work = job._set.leader not in self._stuck and is_in_anyio_group(job)
        return self._has_work([job._set, *_led_by(job)]) or is_body_at_work

    def _has_work(self, sets: list[Any]) -> bool:
        for each in sets:
            if each not in self._at_work:
                self._at_work[each] = any(map(self._watch_if_at_work, each.jobs()))
        return any(self._at_work[each] for each in sets)

    def _watch_if_at_work(self, job: Any) -> bool:
        if job._is_task and not is_awaited(job):
            return False
        if job in self._stuck:
            return self._has_work(_led_by(job))
        job.remove_done_callback(self._look_again)
        job.add_done_callback(self._look_again)
        return True


def _led_by(job: Any) -> list[Any]:
    """A JobGroup that it is leaving lets its other jobs run on."""
    return [each for each in job._led or () if job._fut_waiter not in each.waiters()]


def _asyncios_waiters(job: Any) -> list[Any]:
    """The jobs that wait for it through `gather` or the like, or at the end of a task group."""
    reached = reached_by(job, jobs_parked_on) if job._callbacks else {}
    return [each for each in reached if type(each) is Job and each._fut_waiter in reached]


def _creators(job: Any) -> list[Any]:
    return [job._set.leader] if job._is_task and job._set is not None and is_awaited(job) else []


def _waiting_for(jobs: list[Any], skipped: set[Any], others: Callable[[Any], list[Any]]) -> Iterator[Any]:
    """`jobs`, and all above them: a counter or a group knows who waits for it, but not whom it waits for."""
    found: set[Any] = {None}  # what a task has for its creator, once that has ended
    unvisited = list(jobs)
    while unvisited:
        each = unvisited.pop()
        if each in found or each in skipped:
            continue
        found.add(each)
        yield each
        if isinstance(each, Promise):
            unvisited += parked_on(each)
        if isinstance(each, Job):
            unvisited += each._joins() + others(each)


def wait_only_for(jobs: list[Job[Any]], waiters: list[Any]) -> bool:
    """Whether each of `jobs` is one of `waiters`, or waits for one of either to end."""
    links = {*jobs, *waiters, *(join for job in jobs for join in job._joins())}
    return all(job._fut_waiter in links for job in {*jobs} - {*waiters})


def refuse_waits(waiters: list[Any], times: GameTimes, problem: str) -> None:
    """Raise a RuntimeError in each of these jobs and plain tasks, which wait in game time."""
    for_tasks: dict[Any, BaseException] = {}
    for waiter in waiters:
        error = RuntimeError(f"{waiter.get_name()!r} {problem}")
        if not isinstance(waiter, Job):
            for_tasks[waiter] = error
        elif waiter._fut_waiter is not None and not waiter._fut_waiter.done():  # else it is on its way out
            waiter._interrupt(error)
    if for_tasks:
        times.refuse(for_tasks.get)


_HALTED_WAIT = (
    "waits for a frame, a close or a stop that cannot come first, because the engine is stopping: "
    "in a clean-up or a stop hook, wait with asyncio.sleep(), and close a scope with aclose()"
)


def is_cleaning_up(job: Job[Any]) -> bool:
    return job._is_stopped or (job._owner.role is Role.TASK and job.cancelling() > 0)


def end_halted_waits(dispatcher: Dispatcher, waiters: list[Any], look_again: Callable[..., object]) -> bool:
    """A job is cancelled. A hook or a clean-up gets ClosedError, since it must not be cut short in silence.

    Return whether it has put any cancellation off.
    """
    ours = [job for job in waiters if type(job) is Job and job._owner.dispatcher is dispatcher]
    put_off = Standstill(ours, look_again).not_to_be_cancelled_yet()
    to_cancel, tasks = [], []
    for job in dict.fromkeys(ours):
        owner = job._owner
        may_cancel = not is_cleaning_up(job)
        if may_cancel and owner.role is Role.TASK:
            tasks += [job] if is_awaited(job) and job not in put_off else []
        elif may_cancel and owner.role is Role.USER and (owner.is_in_grace or not owner.closed):
            to_cancel += [] if job in put_off else [job]
        elif owner.role is not Role.ENGINE:
            job._interrupt(ClosedError(f"{job.get_name()!r} {_HALTED_WAIT}"))
    stop_jobs(to_cancel)
    for task in tasks:
        _cancel_task(task)
    return bool(put_off)


def wait_of(job: Job[Any]) -> object:
    return job._fut_waiter


def is_still_in(job: Job[Any], wait: object) -> bool:
    """Also if a timeout has ended that wait, but the job has yet to take the step that tells it so."""
    return not job.done() and (job._must_cancel or (wait is not None and job._fut_waiter is wait))


def pass_wait(job: Job[Any]) -> None:
    """End its wait in game time as if the time had passed."""
    if isinstance(moment := job._fut_waiter, Moment):
        moment.pass_early()


def orphans_of(dispatcher: Dispatcher) -> list[Any]:
    """The tasks that a gather(), a wait() or a shield() still holds, though their creator has ended."""
    tasks = [] if dispatcher.adoption is None else dispatcher.adoption.tasks()
    orphans = [task for task in tasks if task._set.leader is None]
    return [task for task in orphans if any(is_asyncios_wait(fn) for fn, _ in task._callbacks or ())]


def _cancel_task(task: Any) -> None:
    """To a TaskGroup or a wait(), a cancelled task is a finished one. Its creator must not go on as if so.

    So the creator is cancelled too, if its wait is ended by the done callbacks between these two.
    """
    creator, wait = task._set.leader, None

    def note_wait(task: object) -> None:
        nonlocal wait
        if creator._fut_waiter is not None and not creator._fut_waiter.done():
            wait = creator._fut_waiter

    def cancel_if_woken(task: object) -> None:
        if wait is not None and wait.done():
            if creator._is_task:
                _cancel_task(creator)
            else:
                stop_jobs([creator])

    if creator is not None:
        task.add_done_callback(cancel_if_woken)
        task._callbacks.insert(0, (note_wait, Context()))
    task.cancel()
    task._is_stopped_directly = True
