"""A failure that someone could still read is logged after a while, and can be read all the same."""

import asyncio
import contextvars
import gc
import sys
import weakref

import pytest

import kerosene_async as ka
from kerosene_async import testing
from tests.jobs.support import clean_up_slowly, fail, wait_on
from tests.support import errors, turns, until
from tests.threads.support import Gate, Thing, hosted
from tests.threads.support import fail as crash

USER = contextvars.ContextVar("user", default=None)


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr("kerosene_async._core._failure.PATIENCE", 0.005)


async def after_patience(jobs, caplog):
    """Failures are looked at in order, so every earlier one is overdue once a new one has been logged."""
    error = LookupError()
    kept = jobs.spawn(fail(error))
    await until(lambda: any(each.exc_info[1] is error for each in errors(caplog)))
    return [each.exc_info[1] for each in errors(caplog) if each.exc_info[1] is not kept.exception()]


@pytest.mark.parametrize("holder", ["job", "counter", "pool call", "mailbox call"])
async def test_a_kept_failure_is_logged_once_and_still_raised(caplog, holder):
    async with hosted() as ctx:
        counter = ka.Counter()
        if holder == "pool call":
            kept = ctx.pool("p").submit(crash)
        elif holder == "mailbox call":
            kept = ctx.mailbox.call(crash)
        else:
            kept = ctx.spawn(fail(ValueError()), counter=counter)
        await until(lambda: errors(caplog))
        with pytest.raises((ValueError, ExceptionGroup)):
            await (counter.wait() if holder == "counter" else kept)
    assert len(errors(caplog)) == 1


@pytest.mark.parametrize("when", ["dropped", "overdue", "closed"])
@pytest.mark.parametrize("holder", ["job", "counter", "mailbox call"])
async def test_a_failure_is_logged_in_the_context_of_the_code_that_failed(monkeypatch, holder, when):
    def fail_for_ann():
        USER.set("ann")
        if holder == "pool call":
            return ctx.pool("p").submit(crash)
        if holder == "mailbox call":
            return ctx.mailbox.call(crash)
        counter = ka.Counter()
        job = ctx.spawn(fail(ValueError()), counter=counter)
        return job if holder == "job" else counter

    users = []
    monkeypatch.setattr(ka._errors.log, "filters", [lambda record: users.append(USER.get())])
    if when != "overdue":
        monkeypatch.setattr("kerosene_async._core._failure.PATIENCE", 3600)
    USER.set("bob")
    async with hosted() as ctx:
        kept = [contextvars.copy_context().run(fail_for_ann)]
        await until(lambda: kept[0].value == 0 if holder == "counter" else kept[0].done())
        if when == "dropped":
            kept.clear()
        if when != "closed":
            await until(lambda: users)
    assert users == ["ann"]


async def test_an_adopted_tasks_failure_reaches_the_loops_handler_in_its_own_context(jobs):
    async def export():
        USER.set("ann")
        raise KeyError

    async def create():
        return [asyncio.create_task(export())]

    users = []
    asyncio.get_running_loop().set_exception_handler(lambda *_: users.append(USER.get()))
    kept = await jobs.spawn(create())
    await turns()
    USER.set("bob")
    kept.clear()
    gc.collect()
    assert users == ["ann"]


async def test_a_failure_that_has_been_logged_keeps_no_context_variables(jobs, caplog):
    gauge, users = ka.Counter(), weakref.WeakSet()

    async def export():
        USER.set(Thing())
        users.add(USER.get())
        raise KeyError

    jobs.spawn(export(), counter=gauge)
    await until(lambda: errors(caplog))
    gc.collect()
    assert list(users) == []


async def test_a_failure_that_was_read_in_time_is_not_logged(jobs, caplog, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr("kerosene_async._time.now", lambda: 0.0)  # so that a stall cannot make it late
        await (kept := jobs.spawn(fail(KeyError())))
    assert kept.done()
    assert await after_patience(jobs, caplog) == []


async def test_a_failure_is_not_logged_while_its_counter_is_awaited_but_is_once_that_ends(jobs, caplog):
    counter, error = ka.Counter(), KeyError()
    counter.add()
    waiter = jobs.spawn(counter.wait())
    jobs.spawn(fail(error), counter=counter)
    assert await after_patience(jobs, caplog) == []
    waiter.cancel()
    await until(lambda: errors(caplog)[-1].exc_info[1] is error)


@pytest.mark.parametrize("through", ["gather", "wait"])
async def test_a_failure_is_not_logged_while_gather_or_wait_waits_for_the_others(jobs, caplog, through):
    gate = asyncio.Event()
    pair = [jobs.spawn(fail(KeyError())), jobs.spawn(gate.wait())]
    wait = asyncio.wait(pair) if through == "wait" else asyncio.gather(*pair, return_exceptions=True)
    waiter = jobs.spawn(wait_on(wait), priority=ka.Priority.HIGH)
    assert await after_patience(jobs, caplog) == []
    gate.set()
    await waiter
    if through == "wait":  # which reads nothing
        await until(lambda: isinstance(errors(caplog)[-1].exc_info[1], KeyError))


async def test_a_failure_is_not_logged_while_its_group_cleans_up(jobs, caplog):
    gate = asyncio.Event()

    async def run_group():
        async with ka.JobGroup() as group:
            group.spawn(clean_up_slowly([], gate))
            group.spawn(fail(KeyError()))

    parent = jobs.spawn(run_group())
    await turns()
    assert await after_patience(jobs, caplog) == []
    gate.set()
    with pytest.raises(ExceptionGroup):
        await parent


async def test_a_counter_that_is_only_a_gauge_keeps_a_hundred_failures(jobs, monkeypatch):
    gauge, logged, rows = ka.Counter(), [], weakref.WeakSet()
    monkeypatch.setattr(ka._errors.log, "filters", [lambda record: logged.append(None)])

    async def export():
        rows.add(row := Thing())
        raise ValueError(id(row))

    for _ in range(250):
        jobs.spawn(export(), counter=gauge)
    await until(lambda: len(logged) == 250)
    gc.collect()
    assert len(rows) == 100
    with pytest.raises(ExceptionGroup, match="150 more that were read or logged") as caught:
        await gauge.wait()
    assert len(caught.value.exceptions) == 100


async def test_a_failure_that_a_test_reads_late_does_not_fail_the_test(caplog):
    async with testing.engine() as engine:
        kept = engine.scheduler.spawn(fail(KeyError()))
        await until(lambda: errors(caplog))
        assert isinstance(kept.exception(), KeyError)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="before that, shield() drops the error for tasks too")
@pytest.mark.parametrize("kind", ["job", "pool call"])
async def test_a_shielded_failure_whose_waiter_has_gone_is_reported_once(jobs, caplog, kind):
    """Some versions of shield() give it to the loop's handler. Others leave it unread, so it is logged."""
    reports = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, report: reports.append(report["exception"]))
    gate = Gate()
    async with ka.Pool("p", 1) as pool:
        call = pool.submit(lambda: crash(gate()))
        asyncio.shield(jobs.spawn(wait_on(call)) if kind == "job" else call).cancel()
        await turns()
        gate.open()
        await until(lambda: reports or errors(caplog))
    reports += [each.exc_info[1] for each in errors(caplog)]
    assert [type(each) for each in reports] == [ValueError]
