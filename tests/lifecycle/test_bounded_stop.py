"""Every stop ends within a bound, and each piece of work that was handed over is done or reported.

A seed fixes a program, and when and how its stop is asked for. Time is the fake clock's.

KEROSENE_WAIT_SEEDS=100000        runs that many seeds
KEROSENE_WAIT_FIRST_SEED=10000    begins there, to split a long run or to repeat one seed
"""

import asyncio
import contextlib
import ctypes
import itertools
import logging
import math
import os
import pprint
import re
import threading

import pytest
from anyio._backends._asyncio import _task_states

import kerosene_async as ka
from tests.lifecycle.stop_plans import plan_for
from tests.lifecycle.stop_programs import Program
from tests.lifecycle.stop_steps import BUSY_STEP
from tests.lifecycle.support import Boom
from tests.virtual import VirtualLoop, default_signals, seldom_collecting

FIRST = int(os.environ.get("KEROSENE_WAIT_FIRST_SEED", "0"))
END = FIRST + int(os.environ.get("KEROSENE_WAIT_SEEDS", "300"))
BATCH = 100

NAME = re.compile(r"[a-z]+-\d+(?:\.[a-z]+)?")


def bound(program):
    """The graces, and the time that the program's own code took, as far as a stop must allow that."""
    graces = 2 + program.loop.is_closed()  # an engine that owns its loop gives the last tasks one too
    seconds = 0.5 + graces * program.grace + program.seconds_of_calls  # 0.5 for a frame that stalls
    for work, since in program.delays.items():
        # Whoever awaits it can be given a stop timeout of its own, and so can a task when the loop closes.
        waits = sum(each.kind != "block" for each in work.lineage()) + (work.kind == "task")
        most = program.at_work if work.kind == "stop" else waits * program.ignoring
        seconds += min(max((work.ended_at or math.inf) - max(since, program.asked_at), 0), most)
    turn = program.loop.longest_turn + program.spinners * BUSY_STEP
    return seconds + 20 * turn * (len(program.places) + 2)  # with the halt, and the engine's own module


def check_time(program):
    if program.asked_at is not None:  # or else a fatal error came first
        assert program.ended_at - program.asked_at <= bound(program)


def names_in(program, words=""):
    return set(NAME.findall(" ".join(text for text in program.reports if re.search(words, text))))


def fails_with(program, words):
    """The run raises its first error, and the log has each."""
    return program.engine.error and any(re.search(words, text) for text in program.reports)


def check_work(program):
    """Jobs, hooks, the adopted tasks that they await, and the items of backlogs."""
    named = names_in(program)
    counts = re.findall(r"^stop\(\) failed (\d+) more times", "\n".join(program.reports), re.MULTILINE)
    repeats = itertools.repeat(program.engine.error, sum(map(int, counts)))  # each stands for one scene
    has_no_grace = not program.grace or (program.engine.error and not program.has_run)  # a failed start

    def is_reported(work):
        if work.kind == "stop":
            is_named = fails_with(program, rf"^(stop|shutdown)\(\) of \w+ '{work.place.name}' failed")
            return is_named or (work.place.kind == "scene" and next(repeats, False))
        return work.name in named

    def may_be_cancelled(work):
        is_closed = any(place.has_lost_its_grace for place in work.place.lineage())
        return has_no_grace or is_closed or work.is_expendable or work.is_cancelled_by_program()

    def is_accounted_for(work):
        return (
            any(is_reported(each) or may_be_cancelled(each) for each in work.lineage())
            or work.has_own_reason
            or any(map(is_accounted_for, work.awaited))
        )

    for work in program.work:
        if not work.is_done and (work.kind != "task" or type(work.task) is ka.Job):
            is_in_order = is_reported(work) if work.kind == "stop" else is_accounted_for(work)
            assert is_in_order, f"{work} was lost in silence"


def check_calls(program):
    """A submitted call is run, whatever the grace. Reports know a call by its pool."""
    for call in program.calls:
        if call.is_done or (call.task and not call.task.done()):
            continue  # a plain task may keep its pool open after the stop
        if call.began_at:
            assert call.name in names_in(program) or fails_with(program, "never ran"), (
                f"{call} was left in silence"
            )
        else:
            is_reported = call.name in names_in(program, "dropped") or fails_with(program, "never ran")
            assert is_reported, f"{call} was dropped in silence"


def check_stop_hooks(program):
    saved = [place for place in program.places if place.snapshots is not None]
    for place in program.places:
        assert len(place.stops) == bool(place.started_at), f"{place} stopped {len(place.stops)} times"
        is_held = any(each.runner() in place.lineage()[1:] for each in saved)
        jobs = [job for job in place.jobs_at_stop if not (is_held and job.is_script)]
        assert not jobs, f"{place} stopped before {jobs} had ended"
    started = [place for place in program.places if place.started_at]
    for earlier, later in itertools.permutations(started, 2):
        if must_stop_first(later, earlier):
            (first,), (second,) = later.stops, earlier.stops
            assert (first.ended_at or first.began_at) < second.began_at, f"{earlier} stopped before {later}"


def must_stop_first(place, other):
    if other in place.lineage():
        return True
    if other.kind == "module":
        return other.made_at < place.lineage()[-1].made_at
    is_closed = any(each.is_closed_by_program for each in other.lineage())
    return other.parent is place.parent and other.started_at < place.made_at and not is_closed


def check_saves(program):
    """One last snapshot, before its own `stop`; none of a module or scene that has failed to start."""
    for place in program.places:
        if place.snapshots is not None:
            # A scope can come and go within a start. Once the stop is asked for, that counts as cut short.
            started_at = place.runner().started_at
            is_closed = any(each.is_closed_by_program for each in place.lineage())
            least = started_at is not None and not (is_closed and started_at > (program.asked_at or 0))
            most = started_at is not None or is_closed
            assert least <= len(place.snapshots) <= most, f"{place} was saved at {place.snapshots}"
            assert all(at < stop.began_at for at in place.snapshots for stop in place.stops), place


def check_clean_ups(program):
    assert not program.cancelled_twice, f"{program.cancelled_twice[0]} was cancelled twice"


def live_jobs(program):
    """With the engine's own."""
    owners = program.engine.scheduler._dispatcher.owners
    return [job for owner in owners if owner.role.name != "TASK" for job in owner.jobs()]


def check_nothing_is_left(program):
    left_behind = names_in(program, "left behind")
    # With no threads, a call that is left running is a job of its pool's, and `check_calls` covers those.
    assert not [job for job in live_jobs(program) if "pool" not in job.get_name()], "jobs are left"
    for work in program.work:
        if work.kind == "job" and work.is_running:
            assert work.name in left_behind, f"{work} still runs"
    # As in asyncio, a program's own tasks outlive the engine, unless that owns the loop.
    may_stay = left_behind if program.loop.is_closed() else {"stepper", *(each.name for each in program.work)}
    assert not {task.get_name() for task in asyncio.all_tasks(program.loop)} - may_stay
    assert sorted(map(id, program.unloaded)) == sorted(map(id, program.loaded))


def check_errors(program):
    """A stop that fails for a reason of its own would pass for a report."""
    errors = [program.outcome, *program.logged_errors]
    for error in errors:
        if isinstance(error, BaseExceptionGroup):
            errors += error.exceptions
        elif isinstance(error, ka.ModuleError):
            errors.append(error.__cause__)
        elif type(error) is RuntimeError:
            assert re.search("cannot await|cannot return|waits for a", str(error)), repr(error)
        else:
            exits = SystemExit | KeyboardInterrupt | asyncio.CancelledError
            assert isinstance(error, Boom | ka.ClosedError | TimeoutError | exits | None), repr(error)
    assert program.engine.error is None or program.outcome is not None


CHECKS = (
    check_time,
    check_work,
    check_calls,
    check_stop_hooks,
    check_saves,
    check_clean_ups,
    check_nothing_is_left,
    check_errors,
)


class Bench:
    """Gives each program the package's clock, loop and log."""

    def __init__(self, monkeypatch):
        self.loop, self.program, self.kept = None, None, []
        monkeypatch.setattr("kerosene_async._time.now", lambda: self.loop.time())
        monkeypatch.setattr("kerosene_async._time.nap", lambda seconds: self.loop.advance(seconds))
        monkeypatch.setattr("kerosene_async._loop.fast_loop", lambda: self.loop)
        monkeypatch.setattr(logging.getLogger("kerosene_async"), "filters", [self.note])
        monkeypatch.setenv("KEROSENE_THREADS", "0")  # or each pool would read the system's CPU quota
        for name in ("write_draft", "put_in_place"):
            monkeypatch.setattr(f"kerosene_async._platform.{name}", lambda *args: None)
        # What is left behind is kept for ever on purpose, and a long run could not afford that.
        monkeypatch.setattr(ctypes.pythonapi, "Py_IncRef", lambda held: self.kept.append(held.value))

    def note(self, record):
        self.program.note_record(record)

    def play(self, plan, seed):
        self.loop = VirtualLoop()
        self.program = program = Program(plan, self.loop)
        try:
            program.run()
            for check in CHECKS:
                check(program)
        except BaseException as error:
            shown = pprint.pformat(plan, width=110, sort_dicts=False)
            error.add_note("\n".join([f"seed {seed}: {program.outcome!r}", *program.reports, shown]))
            raise
        finally:
            self.dispose(program)

    def dispose(self, program):
        """End the coroutines that are still suspended, so that the collector finds none to finalise."""
        loop = program.loop
        tasks = [*asyncio.all_tasks(loop), *live_jobs(program)]
        loop.close()
        for each in [*self.kept, *tasks]:
            coro = each.get_coro() if isinstance(each, asyncio.Task) else each
            while coro.cr_frame is not None:
                with contextlib.suppress(BaseException):
                    coro.throw(Boom)
        self.kept.clear()
        for task in [task for task in _task_states if task.get_loop() is loop]:
            del _task_states[task]  # anyio would keep a task that did not leave its cancel scopes itself


@pytest.fixture
def bench(monkeypatch):
    with default_signals(), seldom_collecting():
        yield Bench(monkeypatch)


@pytest.mark.filterwarnings("ignore:coroutine 'Steps.perform_for_anyio' was never awaited")
@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_every_stop_ends_within_a_bound_with_its_work_done_or_reported(first, bench):
    threads = threading.enumerate()
    for seed in range(first, min(first + BATCH, END)):
        bench.play(plan_for(seed), seed)
        assert set(threading.enumerate()) <= set(threads), f"seed {seed}"
