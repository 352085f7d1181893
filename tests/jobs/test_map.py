"""map(): results in order, a bounded number at a time."""

import asyncio
import itertools
import os
import threading

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, MEDIUM, Gauge, forever, give, is_closed, own_priority
from tests.support import run_python, turns

pytestmark = pytest.mark.every_loop


async def slowly(items):
    for item in items:
        await asyncio.sleep(0)
        yield item


@pytest.mark.parametrize("source", [list, iter, slowly, dict.fromkeys])
@pytest.mark.parametrize("count", [0, 1, 10])
async def test_results_come_in_the_order_of_the_items(start, source, count):
    async def square(n):
        await turns(2 * (count - n))
        return n * n

    assert await start(ka.map(square, source(range(count)), limit=4)) == [n * n for n in range(count)]


async def test_none_is_an_item_and_any_awaitable_will_do(jobs):
    assert await ka.map(lambda item: asyncio.gather(give(item)), [None, 0]) == [[None], [0]]


@pytest.mark.parametrize(("options", "peak"), [({}, 20), ({"limit": 1}, 1), ({"limit": 500}, 100)])
async def test_at_most_limit_are_under_way(start, options, peak):
    gauge = Gauge()

    async def load(n):
        with gauge:
            await turns(1 + n % 3)

    await start(ka.map(load, range(100), **options))
    assert (gauge.peak, gauge.total) == (peak, 100)


@pytest.mark.parametrize("source", [iter, slowly])
async def test_an_item_is_read_only_when_there_is_room_and_a_slow_one_holds_only_its_own(jobs, start, source):
    gates = []

    def endless():
        while True:
            gates.append(asyncio.Event())
            yield gates[-1]

    mapping = start(ka.map(asyncio.Event.wait, source(endless()), limit=3))
    for read in (3, 4, 5):
        await turns(30)
        assert len(gates) == read
        gates[-1].set()
    mapping.cancel()
    await asyncio.wait([mapping])
    assert (mapping.cancelled(), jobs.jobs()) == (True, [])


@pytest.mark.parametrize("source", [iter, slowly])
async def test_a_failure_cancels_the_rest_and_reads_no_further(jobs, start, source):
    items, error = itertools.count(), KeyError()

    async def load(n):
        await (turns() if n == 1 else forever())
        raise error

    with pytest.raises(ExceptionGroup) as caught:
        await start(ka.map(load, source(items), limit=3))
    assert (caught.value.exceptions, next(items), jobs.jobs()) == ((error,), 3, [])


async def test_a_failure_of_the_items_cancels_the_jobs(jobs, start):
    def broken():
        yield 1
        raise KeyError

    with pytest.raises(ExceptionGroup) as caught:
        await start(ka.map(lambda _: forever(), broken()))
    assert ([type(error) for error in caught.value.exceptions], jobs.jobs()) == ([KeyError], [])


@pytest.mark.parametrize("waiting_for", ["room", "the next item", "the last jobs"])
async def test_when_one_of_its_jobs_is_cancelled_so_is_the_map(jobs, start, waiting_for):
    read = []

    async def items():
        for n in range(5 if waiting_for == "room" else 2):
            read.append(n)
            yield n
        if waiting_for == "the next item":
            await forever()

    mapping = start(ka.map(lambda _: forever(), items(), limit=2 if waiting_for == "room" else 3))
    await turns()
    jobs.jobs()[-1].cancel()
    await turns()
    assert (mapping.cancelled(), read, jobs.jobs()) == (True, [0, 1], [])


async def test_its_jobs_take_the_given_priority_else_the_callers(jobs):
    def priorities(**options):
        return ka.map(lambda _: own_priority(), [1], **options)

    assert await priorities() == [MEDIUM]
    assert await jobs.spawn(priorities(), priority=LOW) == [LOW]
    assert await jobs.spawn(priorities(priority=HIGH), priority=LOW) == [HIGH]


async def test_nested_maps_do_not_deadlock(jobs):
    assert await ka.map(lambda n: ka.map(give, range(n), limit=1), [2, 3], limit=1) == [[0, 1], [0, 1, 2]]


@pytest.mark.parametrize(("source", "total"), [(list, 3), (iter, None), (slowly, None)])
async def test_progress_is_told_of_each_item_and_of_the_total_if_known(jobs, source, total):
    calls = []
    await ka.map(give, source("abc"), progress=lambda *call: calls.append(call))
    assert calls == [(1, total), (2, total), (3, total)]


async def test_a_progress_function_that_raises_fails_the_map(jobs):
    with pytest.raises(ExceptionGroup) as caught:
        await ka.map(give, [1], progress=lambda done, total: done / 0)
    assert [type(error) for error in caught.value.exceptions] == [ZeroDivisionError]


async def test_the_bar_needs_no_thread(jobs):
    before = set(threading.enumerate())

    async def new_threads(_):
        return set(threading.enumerate()) - before

    assert await ka.map(new_threads, [1], progress=True) == [set()]


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_bars_go_to_standard_error_may_overlap_and_show_names_as_text(terminal):
    source = """
        import asyncio, kerosene_async as ka

        async def load(n):
            await asyncio.sleep(0)
        load.__qualname__ = "[bold]load\\x1b[2J"

        async def main():
            async with ka.Scheduler():
                await asyncio.gather(ka.map(load, range(30), progress=True), ka.map(load, [1], progress=True))
            print("result")

        asyncio.run(main())
    """
    child = run_python(
        source, env={**os.environ, "TTY_COMPATIBLE": terminal, "TERM": "xterm", "COLUMNS": "99"}
    )
    assert (child.returncode, child.stdout) == (0, "result\n"), child.stderr
    assert "[bold]load" in child.stderr
    assert "30/30" in child.stderr
    assert "\x1b[2J" not in child.stderr
    assert child.stderr.rfind("\x1b[?25h") >= child.stderr.rfind("\x1b[?25l"), "the cursor stays hidden"


@pytest.mark.one_loop
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 0}, "at least 1, not 0"),
        ({"limit": None}, "at least 1, not None"),
        ({"priority": 7}, "not 7"),
        ({"progress": "yes"}, "needs a function, not 'yes'"),
        ({"progress": give}, "plain function"),
        ({"fn": 5}, "needs a function, not 5"),
        ({"items": 5}, "iterate over, not 5"),
    ],
)
async def test_a_bad_argument_is_named_before_anything_is_read(jobs, options, message):
    items = itertools.count()
    with pytest.raises((TypeError, ValueError), match=message):
        await ka.map(**{"fn": give, "items": items, **options})
    assert next(items) == 0


@pytest.mark.one_loop
@pytest.mark.parametrize("argument", ["fn", "items"])
async def test_a_coroutine_in_the_wrong_place_is_refused_and_closed(jobs, argument):
    coro = give()
    with pytest.raises(TypeError, match="give"):
        await ka.map(**{"fn": give, "items": [1], argument: coro})
    closed = is_closed(coro)
    coro.close()
    assert closed


async def test_a_plain_function_is_pointed_to_the_pool(jobs):
    with pytest.raises(ExceptionGroup) as caught:
        await ka.map(abs, range(5))
    [error] = caught.value.exceptions
    assert isinstance(error, TypeError)
    assert "pool.run" in str(error)


async def test_it_needs_a_scheduler():
    with pytest.raises(ka.ClosedError, match="Scheduler"):
        await ka.map(give, [1])


async def test_no_item_is_taken_for_the_end(jobs):
    items = [None, ka.maybe_yield(), StopIteration, 0]
    assert await ka.map(give, items) == items


async def test_items_that_cannot_be_iterated_over_raise_their_own_error(jobs, tmp_path):
    with (tmp_path / "closed").open("w+") as file:
        pass
    with pytest.raises(ValueError, match="closed file"):
        await ka.map(give, file)
