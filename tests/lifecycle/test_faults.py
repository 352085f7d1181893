"""Whatever goes wrong, and wherever, an engine stops in order, reports each error once and leaks nothing.

A seed fixes the modules and their faults, not the thread timing. Threads, loops and time are real here;
test_bounded_stop.py covers graces, timeouts and clean-ups on a fake clock.

KEROSENE_FAULT_SEEDS=10000            runs that many seeds
KEROSENE_FAULT_FIRST_SEED=10000       begins there, to split a long run or to repeat one seed
KEROSENE_FAULT_TANGLES=calls,cycles   keeps only those kinds from tangles.py, to narrow a failure down
"""

import asyncio
import gc
import importlib
import logging
import os
import re
import sys
import threading
import weakref

import pytest

import kerosene_async as ka
from tests.lifecycle.faults import FRAME_HOOKS, Injected, World
from tests.lifecycle.tangles import KINDS
from tests.support import FAST_LOOP

FIRST = int(os.environ.get("KEROSENE_FAULT_FIRST_SEED", "0"))
END = FIRST + int(os.environ.get("KEROSENE_FAULT_SEEDS", "400"))
TANGLES = os.environ.get("KEROSENE_FAULT_TANGLES", ",".join(KINDS)).replace(",", " ").split()
BATCH = 100

OUT_OF_TIME = re.compile("left behind|without waiting any longer|never ran")


def new_loop(seed):
    if seed % 2 and FAST_LOOP:
        return importlib.import_module(FAST_LOOP).new_event_loop()
    loop = asyncio.new_event_loop()
    if seed % 4 == 2 and sys.version_info >= (3, 12):
        loop.set_task_factory(asyncio.eager_task_factory)
    return loop


@pytest.fixture
def records(monkeypatch):
    """The package's log, kept from pytest, which would hold on to every traceback."""
    kept = []
    monkeypatch.setattr(logging.getLogger("kerosene_async"), "filters", [kept.append])
    return kept


def check_order(world):
    every = [part.name for part in world.parts]
    of = {
        hook: [name for kind, name in world.events if kind == hook] for hook in ("start", "started", "stop")
    }
    assert of["start"] == every[: len(of["start"])]
    assert of["stop"] == of["started"][::-1]
    kinds = [kind for kind, _ in world.events if kind != "started"]
    assert kinds == sorted(kinds, key=("preload", "start", "stop").index)
    for site in world.busy_at_stop:
        assert site.module in world.hasty or (world.engine_is_hasty and site.kind in FRAME_HOOKS)


def check_reports(world, records):
    logged = [record.exc_info[1] for record in records if record.exc_info]
    texts = [record.getMessage() for record in records if not record.exc_info]
    for site, error, _ in world.raised:
        if isinstance(error, SystemExit):
            count = sum(repr(error) in text for text in texts) + (error is world.outcome)
        else:
            count = logged.count(error)
        assert count == 1 or (count == 0 and may_come_too_late(world, site)), site
    if world.body_error is not None:
        assert logged.count(world.body_error) + (world.outcome is world.body_error) == 1

    cancellations = [error for error in logged if not isinstance(error, Injected | TimeoutError)]
    assert all("CancelledError" in repr(error) for error in cancellations), cancellations
    assert len(cancellations) <= sum(site.fired and site.fault == "cancelled" for site in world.sites)
    texts += [
        record.getMessage() for record in records if record.exc_info and record.exc_info[0] is TimeoutError
    ]
    for text in texts:
        if not text.startswith(("SystemExit", "the grace is over")):
            assert OUT_OF_TIME.search(text), text
            module = re.search(r"m\d", text.partition("\n")[0])
            assert world.engine_is_hasty or (module and module[0] in world.hasty), text


def check_calls(world):
    """A submitted call is run, whatever else fails."""
    assert all(
        site.fired
        for site in world.sites
        if site.kind == "call" and site.begun and site.module not in world.hasty
    )


def check_tangles(world):
    tangles = world.tangles
    assert tangles.unfinished_at_stop == []
    assert all(scope.closed for scopes in tangles.scopes.values() for scope in scopes)
    assert not any(tangles.registries)
    tasks_were_cancelled = any(site.fired and site.fault == "cancel tasks" for site in world.sites)
    closes = tangles.has_closed_a_scope
    for cleanup in tangles.cleanups:
        if cleanup.state == "new":
            continue
        if cleanup.awaits_others and (tasks_were_cancelled or closes or not cleanup.cancels_before):
            # What it awaited ended it, or a waiter's scope closed. The stop may then find it cleaning up.
            assert cleanup.state in ("clean", "cut short"), cleanup
            assert tasks_were_cancelled or cleanup.cancels_after <= 1 + closes, cleanup
        else:
            assert (cleanup.state, cleanup.cancels_after) == ("clean", 1), cleanup


def may_come_too_late(world, site):
    return site.kind in ("thread", "ticker", "call") and site.module in world.hasty


def check_outcome(world):
    fatal = [each for each in world.raised if each[0].fatal or isinstance(each[1], SystemExit)]
    outcome = world.outcome
    if any(site.kind == "stop" and site.fault == "stubborn" and site.fired for site in world.sites):
        assert outcome is not None
    if outcome is None:
        assert all(may_come_too_late(world, site) for site, _, _ in fatal)
    elif outcome is world.body_error:
        assert world.body_came_first
    else:
        assert outcome is world.engine.error
        cause = outcome.__cause__ if isinstance(outcome, ka.ModuleError) else outcome
        if not isinstance(cause, asyncio.CancelledError | TimeoutError):
            # An error on another thread can overtake, or be overtaken, before it is recorded.
            first_on_loop = [error for _, error, on_loop in fatal if on_loop][:1]
            assert cause in first_on_loop + [error for _, error, on_loop in fatal if not on_loop]
        if isinstance(cause, Injected):
            assert isinstance(outcome, ka.EngineThreadError) == (cause.site.kind in ("thread", "ticker"))
    assert world.host.cancelled() == bool(world.cancels)
    assert world.host.cancelling() == world.cancels


async def play(world, threads_before):
    complaints = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: complaints.append(context))
    await world.play()
    assert world.host.done(), "it hangs"
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert world.engine.scheduler.jobs() == []
    assert {module.state for module in world.engine.stats().modules.values()} == {"stopped"}
    for thread in set(threading.enumerate()) - threads_before:
        module = re.search(r"m\d", thread.name)
        assert module[0] in world.hasty if module else world.hasty, thread
    return complaints


def run_seed(seed, records):
    world, threads_before = World(seed, TANGLES), set(threading.enumerate())
    records.clear()
    try:
        try:
            with asyncio.Runner(loop_factory=lambda: new_loop(seed)) as runner:
                complaints = runner.run(play(world, threads_before))
        finally:
            world.release.set()
            for thread in set(threading.enumerate()) - threads_before:
                thread.join()
        assert not complaints, complaints
        check_order(world)
        check_reports(world, records)
        check_calls(world)
        check_outcome(world)
        check_tangles(world)
    except BaseException as error:
        error.add_note("\n".join([f"seed {seed}: {world}", *(record.getMessage() for record in records)]))
        raise
    # A job that is left behind is never finalised, on purpose, and so keeps its engine.
    left_behind = any("left behind" in record.getMessage() for record in records)
    records.clear()
    return None if left_behind else weakref.ref(world.engine)


@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_random_faults_end_in_one_orderly_stop(first, records):
    engines = {seed: run_seed(seed, records) for seed in range(first, min(first + BATCH, END))}
    gc.collect()
    assert [seed for seed, engine in engines.items() if engine is not None and engine() is not None] == []
    assert records == []
