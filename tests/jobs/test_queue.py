"""ka.Queue has asyncio's methods, and serves its waiters by priority."""

import asyncio
import inspect
import threading

import pytest

import kerosene_async as ka
from tests.jobs.support import HIGH, LOW, MEDIUM, note
from tests.support import turns

BOTH = pytest.mark.parametrize("kind", [ka.Queue, asyncio.Queue], ids=["ours", "asyncio's"])
SHUT_DOWN = getattr(asyncio, "QueueShutDown", ka.ClosedError)


async def take(queue, log, name):
    log.append((name, await queue.get()))


@pytest.mark.one_loop
def test_it_has_every_method_of_asyncios():
    names = [name for name in dir(asyncio.Queue) if not name.startswith("_")]
    assert [name for name in names if not hasattr(ka.Queue, name)] == []
    assert ka.Queue[int]().empty()


@BOTH
def test_it_is_first_in_first_out_and_bounded_with_no_loop(kind):
    queue = kind(2)
    assert (queue.maxsize, queue.qsize(), queue.empty(), queue.full()) == (2, 0, True, False)
    queue.put_nowait(None)
    queue.put_nowait((1, 2))
    assert (queue.qsize(), queue.empty(), queue.full()) == (2, False, True)
    with pytest.raises(asyncio.QueueFull):
        queue.put_nowait(3)
    assert [queue.get_nowait(), queue.get_nowait()] == [None, (1, 2)]
    with pytest.raises(asyncio.QueueEmpty):
        queue.get_nowait()


@BOTH
@pytest.mark.parametrize("maxsize", [0, -1, 1, 3])
async def test_every_item_arrives_once_and_in_order(kind, maxsize, start):
    async def produce():
        for item in range(50):
            await queue.put(item)

    async def consume():
        while True:
            got.append(await queue.get())
            queue.task_done()

    queue, got = kind(maxsize), []
    consumers = [start(consume()) for _ in range(3)]
    await start(produce())
    await queue.join()
    assert got == list(range(50))
    with pytest.raises(ValueError, match="too many times"):
        queue.task_done()
    for consumer in consumers:
        consumer.cancel()
    await asyncio.wait(consumers)


async def test_getters_are_served_by_priority_then_by_age(jobs):
    queue, log = ka.Queue(), []
    for name, priority in [("low", LOW), ("first", MEDIUM), ("second", MEDIUM), ("high", HIGH)]:
        jobs.spawn(take(queue, log, name), priority=priority)
        await turns()
    for item in range(4):
        queue.put_nowait(item)
        await turns()
    assert log == [("high", 0), ("first", 1), ("second", 2), ("low", 3)]


async def test_putters_are_served_by_priority(jobs):
    queue = ka.Queue(1)
    queue.put_nowait("old")
    for priority in (LOW, HIGH, MEDIUM):
        jobs.spawn(queue.put(priority), priority=priority)
        await turns()
    assert [await queue.get() for _ in range(4)] == ["old", HIGH, MEDIUM, LOW]


async def test_a_waiter_whose_priority_changes_moves_in_the_line(jobs):
    queue, log = ka.Queue(), []
    raised = jobs.spawn(take(queue, log, "raised"), priority=LOW)
    await turns()
    jobs.spawn(take(queue, log, "medium"))
    await turns()
    raised.priority = HIGH
    queue.put_nowait(0)
    await turns()
    assert log == [("raised", 0)]


async def test_a_job_wakes_another_with_no_loop_turn(jobs):
    async def put():
        asyncio.get_running_loop().call_soon(log.append, "the loop")
        queue.put_nowait(0)

    queue, log = ka.Queue(), []
    jobs.spawn(take(queue, log, "getter"))
    await turns()
    await jobs.spawn(put())
    assert log == [("getter", 0), "the loop"]


@pytest.mark.parametrize("method", ["get", "put"])
async def test_a_loop_that_never_has_to_wait_gives_way_when_its_slice_is_used_up(jobs, timer, method):
    async def hog():
        for _ in range(10):
            await (queue.get() if method == "get" else queue.put(0))
            timer.advance(0.6)
            log.append("hog")

    queue, log = ka.Queue(), []
    for item in range(10):
        queue.put_nowait(item)
    await asyncio.gather(jobs.spawn(hog()), jobs.spawn(note(log, "other")))
    assert log.index("other") == 2


@BOTH
@pytest.mark.parametrize("when", ["before its turn", "after its turn"])
async def test_a_cancelled_getter_loses_no_item(kind, start, when):
    queue, log = kind(), []
    doomed, other = start(take(queue, log, "doomed")), start(take(queue, log, "other"))
    await turns()
    if when == "before its turn":
        doomed.cancel()
    queue.put_nowait(0)
    doomed.cancel()
    await asyncio.wait([doomed, other])
    assert log == [("other", 0)]


@BOTH
async def test_a_cancelled_putter_adds_nothing_and_passes_its_room_on(kind, start):
    queue = kind(1)
    queue.put_nowait("old")
    doomed, other = start(queue.put("doomed")), start(queue.put("other"))
    await turns()
    queue.get_nowait()
    doomed.cancel()
    await asyncio.wait([doomed, other])
    assert (queue.get_nowait(), queue.qsize()) == ("other", 0)


async def test_waits_that_time_out_leave_nothing_in_the_line(start):
    async def poll():
        for _ in range(100):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0):
                    await queue.get()

    queue = ka.Queue()
    await asyncio.gather(start(poll()), start(poll()))
    assert "0 waiting to get" in repr(queue)


async def test_a_shutdown_ends_every_wait_but_keeps_the_items(start):
    empty, full = ka.Queue(), ka.Queue(1)
    full.put_nowait("kept")
    waiters = [start(empty.get()), start(empty.get()), start(full.put("refused"))]
    await turns()
    empty.shutdown()
    full.shutdown()
    assert {type(each) for each in await asyncio.gather(*waiters, return_exceptions=True)} == {SHUT_DOWN}
    assert await full.get() == "kept"
    with pytest.raises(SHUT_DOWN):
        await full.get()


async def test_an_immediate_shutdown_drops_the_items_and_ends_a_join(start):
    queue = ka.Queue()
    queue.put_nowait(0)
    joiner = start(queue.join())
    await turns()
    queue.shutdown(immediate=True)
    await joiner
    assert queue.empty()


async def test_another_thread_is_refused_before_it_could_wake_a_waiter(jobs):
    def put():
        with pytest.raises(ka.WrongThreadError, match="call_soon_threadsafe"):
            queue.put_nowait(0)
        refused.append(True)

    queue, refused = ka.Queue(), []
    jobs.spawn(queue.get())
    await turns()
    (thread := threading.Thread(target=put)).start()
    thread.join()
    assert (refused, queue.qsize()) == ([True], 0)


@pytest.mark.one_loop
@pytest.mark.parametrize("maxsize", ["3", None, True])
def test_a_maxsize_that_is_no_number_is_refused(maxsize):
    with pytest.raises(TypeError, match="maxsize must be a whole number"):
        ka.Queue(maxsize)


@pytest.mark.parametrize("method", ["get", "put"])
async def test_a_check_just_before_holds_although_the_caller_gives_way(jobs, timer, method):
    async def work():
        while not (queue.empty() if method == "get" else queue.full()):
            timer.advance(2)
            done.append(await (queue.get() if method == "get" else queue.put(0)))

    queue, done = ka.Queue(20), []
    for item in range(20 if method == "get" else 0):
        queue.put_nowait(item)
    await asyncio.gather(*(jobs.spawn(work()) for _ in range(3)))
    assert done == (list(range(20)) if method == "get" else [None] * 20)


@pytest.mark.parametrize("method", ["get", "put"])
async def test_what_was_kept_for_a_caller_that_is_cancelled_goes_to_the_next(jobs, timer, method):
    async def use(seconds):
        timer.advance(seconds)
        if not seconds:
            jobs.spawn(cancel_first(), priority=HIGH)
        return await (queue.get() if method == "get" else queue.put(seconds))

    async def cancel_first():
        first.cancel()

    queue = ka.Queue(1)
    if method == "get":
        queue.put_nowait("only")
    first, second = jobs.spawn(use(2)), jobs.spawn(use(0))
    assert await second == ("only" if method == "get" else None)
    assert first.cancelled()
    assert queue.qsize() == (method == "put")


@pytest.mark.one_loop
def test_it_looks_like_asyncios_to_a_library_that_inspects_it():
    assert inspect.iscoroutinefunction(ka.Queue().put)
    assert str(inspect.signature(ka.Queue)).startswith("(maxsize")
    assert not ka.Queue(float("inf")).full()


@pytest.mark.one_loop
def test_a_subclass_that_counts_on_asyncios_hooks_is_refused():
    with pytest.raises(TypeError, match=r"subclass asyncio\.Queue"):
        type("Stack", (ka.Queue,), {"_get": lambda self: self._queue.pop()})()
