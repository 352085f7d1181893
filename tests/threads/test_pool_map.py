import asyncio
import contextvars
import itertools
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import kerosene_async as ka
from kerosene_async import Priority, testing
from kerosene_async._core._calls import Batch
from kerosene_async._threads._pool_map import BatchedMap
from tests.support import errors, turns, until
from tests.threads.support import Gate, Thing, coroutine_function, fail, occupy, on_thread, until_freed

SIZES = pytest.mark.parametrize("workers", [0, 1, 2, 8])
VARIABLE = contextvars.ContextVar("variable", default=None)


@SIZES
@pytest.mark.every_loop
@pytest.mark.parametrize("kind", [list, iter, dict.fromkeys])
async def test_the_results_are_in_order(workers, kind):
    async with ka.Pool("p", workers) as pool:
        for count in (0, 1, 2, 17, 5000):
            assert await pool.map(str, kind(range(count))) == [str(n) for n in range(count)]


@SIZES
async def test_each_item_runs_once_although_batches_run_out_of_time(workers, monkeypatch):
    def work(number):
        ran.append(number)
        if number % 500 == 499:
            time.sleep(0.011)  # longer than a batch may take
        return -number

    ran = []
    async with ka.Pool("p", workers) as pool:
        assert await pool.map(work, range(3000)) == [-n for n in range(3000)]
    assert sorted(ran) == list(range(3000))


@SIZES
async def test_small_items_share_calls(workers):
    async with ka.Pool("p", workers) as pool:
        await pool.map(abs, range(100_000))
        assert pool.stats().completed < 5000


def test_a_batch_that_is_out_of_time_leaves_the_rest():
    results, _ = Batch("b", time.sleep, 0.0001, False)([0.001] * 50)
    assert results == [None]


class Costs:
    """Stands in for a pool, on which an item and the trip of a batch take the given seconds."""

    name, at_once, max_queued, shares_gil, is_inline = "costs", 2, 100, False, False

    def __init__(self, item, trip):
        self.item, self.trip = item, trip
        self.sizes, self.out, self.most_out = [], 0, 0

    def add(self, batch, args, priority, counter):
        def end():
            self.out -= 1
            call.set_result((items, at_work))
            call.on_end()

        (items,) = args
        at_work = len(items) * self.item
        call = type("Call", (asyncio.Future,), {"failed": False, "seconds": at_work + self.trip})()
        self.sizes.append(len(items))
        self.out += 1
        self.most_out = max(self.most_out, self.out)
        asyncio.get_running_loop().call_soon(end)
        return call


@pytest.mark.one_loop
@pytest.mark.parametrize("trip", [0.0001, 0.5])
@pytest.mark.parametrize(("item", "size"), [(1e-8, 16_384), (1e-4, 200), (1.0, 1)])
async def test_batches_grow_to_their_time_whatever_the_trip_costs(item, trip, size):
    costs, items = Costs(item, trip), list(range(size * 20))
    assert await BatchedMap(costs, abs, items).run(None) == items
    assert max(costs.sizes) == pytest.approx(size, rel=0.01)
    assert len(costs.sizes) < 50
    assert costs.most_out <= (4 if item == 1.0 else 6)


async def test_a_high_call_gets_in_before_the_map_ends():
    def items():
        while not urgent:
            yield 0

    urgent = []
    async with ka.Scheduler() as jobs, ka.Pool("p", 1) as pool:
        mapping = jobs.spawn(pool.map(abs, items(), priority=Priority.LOW))
        await until(lambda: pool.stats().completed > 3)
        await pool.run(urgent.append, True, priority=Priority.HIGH)
        assert set(await mapping) == {0}


@pytest.mark.parametrize("how", ["argument", "calling job"])
async def test_its_batches_have_its_priority(how):
    gate, order = Gate(), []
    async with ka.Scheduler() as jobs, ka.Pool("p", 1) as pool:
        await occupy(pool, gate)
        for each in reversed(Priority):
            if how == "argument":
                jobs.spawn(pool.map(order.append, [each], priority=each))
            else:
                jobs.spawn(pool.map(order.append, [each]), priority=each)
            await turns()
        await until(lambda: pool.stats().queued == 3)
        gate.open()
    assert order == list(Priority)


async def test_it_leaves_room_in_the_queue_and_reads_no_further_ahead():
    gate, source = Gate(), itertools.count()
    async with ka.Pool("p", 4, max_queued=4) as pool:
        await occupy(pool, gate, 4)
        mapping = asyncio.ensure_future(pool.map(abs, source))
        await until(lambda: pool.stats().queued == 2)
        await turns()
        assert (pool.stats().queued, next(source)) == (2, 2)
        mapping.cancel()
        await asyncio.wait([mapping])
        gate.open()


@pytest.mark.parametrize("workers", [0, 4])
async def test_an_executor_gets_as_many_batches_at_once_as_it_has_workers(workers, monkeypatch):
    monkeypatch.setenv("KEROSENE_THREADS", str(workers))
    together = threading.Barrier(4)
    with ThreadPoolExecutor(4) as executor:
        async with ka.Pool("p", executor=executor) as pool:
            assert sorted(await pool.map(together.wait, [50] * 4)) == [0, 1, 2, 3]


async def test_without_threads_frames_go_on_during_a_map():
    class Counting(ka.Game):
        async def setup(self, ctx):
            self.mapping = ctx.spawn(ctx.pool("p").map(work, range(20_000)), priority=Priority.LOW)

        async def update(self, frame):
            seen.append(len(done))

    def work(number):
        done.append(number)

    done, seen, game = [], [], Counting()
    async with testing.engine(game) as engine:
        while not game.mapping.done():
            await engine.step()
    assert done == list(range(20_000))
    assert len({count for count in seen if 0 < count < 20_000}) > 3


@SIZES
async def test_the_function_sees_the_callers_context(workers):
    VARIABLE.set("mine")
    async with ka.Pool("p", workers) as pool:
        assert await pool.map(lambda _: VARIABLE.get(), range(50)) == ["mine"] * 50


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_failure_drops_the_rest_and_raises_a_group(workers, caplog):
    def work(number):
        ran.append(number)
        if number == 1000:
            fail()

    ran = []
    async with ka.Pool("p", workers) as pool:
        with pytest.raises(ExceptionGroup, match=r"map\(.*work\) failed on pool 'p'") as caught:
            await pool.map(work, itertools.count())
        assert await pool.map(abs, [-1]) == [1]
    assert [str(each) for each in caught.value.exceptions] == ["on purpose"]
    assert ran[-1] == 1000
    assert not errors(caplog)


async def test_no_failure_is_lost(caplog):
    def work(number):
        together.wait(50)
        raise ValueError(number)

    together = threading.Barrier(3)
    async with ka.Pool("p", 3) as pool:
        with pytest.raises(ExceptionGroup) as caught:
            await pool.map(work, range(3))
    logged = [each.exc_info[1] for each in errors(caplog)]
    assert sorted(each.args[0] for each in (*caught.value.exceptions, *logged)) == [0, 1, 2]


@SIZES
@pytest.mark.parametrize("kind", [StopIteration, asyncio.CancelledError])
async def test_an_exception_that_would_end_the_loop_quietly_is_a_failure(workers, kind):
    def work(_):
        raise kind

    async with ka.Pool("p", workers) as pool:
        with pytest.raises(ExceptionGroup) as caught:
            await pool.map(work, [1])
    assert type(caught.value.exceptions[0].__cause__) is kind


@SIZES
@pytest.mark.parametrize("culprit", ["items", "progress"])
async def test_a_failure_of_the_items_or_the_progress_function_is_in_the_group(workers, culprit):
    items = map(fail, [1]) if culprit == "items" else range(100)
    async with ka.Pool("p", workers) as pool:
        with pytest.raises(ExceptionGroup) as caught:
            await pool.map(abs, items, progress=fail)
    assert [str(each) for each in caught.value.exceptions] == ["on purpose"]


async def test_cancelling_starts_no_further_item(caplog):
    def work(number):
        ran.append(number)
        if number == 1000:
            gate()

    gate, ran = Gate(), []
    async with ka.Pool("p", 1) as pool:
        mapping = asyncio.ensure_future(pool.map(work, range(100_000)))
        await until(lambda: gate.entered)
        mapping.cancel()
        await asyncio.wait([mapping])
        assert mapping.cancelled()
        assert pool.stats().queued == 0
        gate.open()
    assert ran[-1] == 1000
    assert not caplog.records


async def test_a_pool_that_closes_under_it_fails_it_once(caplog):
    gate = Gate()
    with pytest.raises(ValueError, match="on purpose"):
        async with ka.Pool("p", 1) as pool:
            await occupy(pool, gate)
            mapping = asyncio.ensure_future(pool.map(abs, range(100)))
            mapping.add_done_callback(lambda _: gate.open())
            await until(lambda: pool.stats().queued == 2)
            fail()
    assert [type(each) for each in mapping.exception().exceptions] == [ka.ClosedError]
    assert not caplog.records


@SIZES
@pytest.mark.parametrize(("kind", "total"), [(list, 3000), (iter, None)])
async def test_progress_counts_up_to_the_end(workers, kind, total):
    reports = []
    async with ka.Pool("p", workers) as pool:
        await pool.map(abs, kind(range(3000)), progress=lambda *report: reports.append(report))
    assert reports[-1] == (3000, total)
    assert all(before[0] < after[0] for before, after in itertools.pairwise(reports))


@pytest.mark.one_loop
async def test_progress_can_be_a_bar(capsys):
    async with ka.Pool("p", 1) as pool:
        await pool.map(abs, range(40), progress=True)
    assert "40/40" in capsys.readouterr().err


@SIZES
async def test_it_keeps_neither_items_nor_results(workers):
    items = [Thing() for _ in range(50)]
    async with ka.Pool("p", workers) as pool:
        refs = [weakref.ref(each) for each in items + await pool.map(lambda _: Thing(), items)]
        del items
        await until_freed(lambda: not any(ref() for ref in refs))


@pytest.mark.one_loop
async def test_misuse_is_refused_with_the_way_out():
    async def stream():
        yield 1

    pool = ka.Pool("p", 1)
    with pytest.raises(ka.ClosedError, match="not open yet"):
        await pool.map(abs, [])
    async with pool:
        for args, options, text in [
            ((coroutine_function, [1]), {}, r"pool\.map\(\).*plain function"),
            ((5, [1]), {}, r"pool\.map\(\).*5"),
            ((abs, 5), {}, "needs items"),
            ((abs, stream()), {}, "collect them in a list"),
            ((abs, [1]), {"progress": "yes"}, "progress"),
            ((abs, []), {"priority": "high"}, "priority must be"),
        ]:
            with pytest.raises(TypeError, match=text):
                await pool.map(*args, **options)
        with pytest.raises(ka.WrongThreadError):
            await on_thread(asyncio.run, pool.map(abs, [1]))
    with pytest.raises(ka.ClosedError, match="is closed"):
        await pool.map(abs, [1])
