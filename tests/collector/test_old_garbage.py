"""When old garbage is collected, by slices and by the fallback.

Each test plays a game in a child. The heap is measured on a clock that only frames move.
"""

import json
import os
import sys
import textwrap

import pytest

from kerosene_async._platform import GC_KIND
from tests.collector.support import HAS_SLICES
from tests.support import run_python

PRELUDE = """
    import asyncio, collections, gc, json, math, os, sys, weakref, kerosene_async as ka
    from kerosene_async._collector import _collector, _heap

    class Clock:
        seconds, MILLISECOND = 0.0, 0.001
        now = classmethod(lambda cls: cls.seconds)

    _heap._time = Clock
    if os.environ["METHOD"] != "slices":
        _collector.new_slicer = lambda: None

    class Node:
        count = most = 0

        def __init__(self, payload=None):
            self.me, self.payload = self, payload
            Node.count += 1
            Node.most = max(Node.most, Node.count)

        def __del__(self):
            Node.count -= 1

    def lists(count):
        return [[] for _ in range(count)]

    def play(script, **options):
        '''Each `yield` of `script(engine)` ends a frame of 0.1 s. Print what it returns.'''
        class Game(ka.Game):
            async def update(self, frame):
                Clock.seconds += 0.11
                try:
                    next(steps)
                except StopIteration as end:
                    print(json.dumps(end.value))
                    engine.stop()

        engine = ka.Engine(game=Game(), fps=math.inf)
        steps = script(engine)
        ka.run(engine, watchdog=None, **options)

    def full(engine):
        stats = engine.stats().gc
        assert stats.method == os.environ["METHOD"]
        return stats.full

    def busy(engine):
        passes = engine.scheduler._dispatcher.locals[_collector.Collector]._passes
        return passes is not None and passes._blocks

    def rounds(engine):
        return full(engine) + engine.stats().gc.passes
"""


@pytest.fixture(autouse=True, params=["slices"] * HAS_SLICES + ["full collections"])
def method(request, monkeypatch):
    monkeypatch.setenv("METHOD", request.param)
    return request.param


def outcome(source, **options):
    child = run_python(textwrap.dedent(PRELUDE) + textwrap.dedent(source), **options)
    assert (child.returncode, child.stderr) == (0, "")
    return [json.loads(line) for line in child.stdout.splitlines()]


@pytest.mark.parametrize("thresholds", ["", "gc.set_threshold(100, 1, 1)"])
def test_a_heap_of_steady_size_causes_no_full_collection_however_much_streams_through(thresholds):
    assert outcome(f"""
        def script(engine):
            world = collections.deque((lists(5000) for _ in range(40)), 40)
            engine.collect()
            {thresholds}
            before = full(engine)
            for _ in range(200):
                yield
                world.append(lists(5000))
            return full(engine) - before

        play(script)
    """) == [0]


@pytest.mark.skipif(GC_KIND == "whole heap", reason="it has no generations")
def test_streamed_objects_do_not_pile_up_in_the_young_generation():
    [young] = outcome("""
        def script(engine):
            world = collections.deque((lists(5000) for _ in range(40)), 40)
            engine.collect()
            for _ in range(80):
                world.popleft()
                world.append(lists(5000))
                yield
            return len(gc.get_objects(0))

        play(script)
    """)
    assert young < 5000


@pytest.mark.skipif(GC_KIND == "whole heap", reason="it has no generations")
def test_cycles_that_die_within_their_frame_are_freed_at_its_end():
    assert outcome("""
        def script(engine):
            before = full(engine)
            for _ in range(50):
                [Node() for _ in range(100)]
                yield
            return Node.most, full(engine) - before

        play(script)
    """) == [[100, 0]]


@pytest.mark.parametrize("growth", [2, *(pytest.param(each, marks=pytest.mark.slow) for each in (1.5, 3))])
def test_with_no_spare_time_the_heap_stays_within_gc_growth(growth, method):
    [(peak, collections)] = outcome(f"""
        def script(engine):
            world = collections.deque(([Node() for _ in range(5000)] for _ in range(20)), 20)
            engine.collect()
            live, peak, before = sys.getallocatedblocks(), 0, full(engine)
            for _ in range({int(40 * growth)}):
                world.append([Node() for _ in range(5000)])
                peak = max(peak, sys.getallocatedblocks())
                yield
            return peak / live, full(engine) - before

        play(script, gc_growth={growth})
    """)
    noticed_late = 0 if method == "slices" else 1 / 20  # the fallback acts after the frame that reaches it
    assert peak < growth + 0.1 + noticed_late
    assert (collections > 0) == (method != "slices")


@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="needs the resident size")
@pytest.mark.slow
@pytest.mark.parametrize("size", [20_000, 1_000_000])
def test_a_few_cycles_that_hold_large_buffers_are_freed_too(size):
    [(peak, made)] = outcome(f"""
        def script(engine):
            batch = lambda: [Node(b"x" * {size}) for _ in range(4_000_000 // {size})]
            world = collections.deque((batch() for _ in range(15)), 15)
            engine.collect()
            live = ka.memory.snapshot().resident
            for _ in range(250):
                world.append(batch())
                yield
            return Node.most * {size} / live, 250 * 4_000_000 / live

        play(script)
    """)
    assert made > 8
    # A free-threaded build's allocator keeps what was freed, so there the limit does climb.
    assert peak < (0.75 * made if GC_KIND == "whole heap" else 3)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or GC_KIND == "whole heap", reason="needs /proc, and malloc")
def test_garbage_is_bounded_where_python_counts_no_blocks():
    [most] = outcome(
        """
        def script(engine):
            assert sys.getallocatedblocks() == 0
            world = collections.deque(maxlen=20)
            for _ in range(200):
                world.append([Node(bytearray(b"x" * 2000)) for _ in range(1000)])
                yield
            return Node.most

        play(script)
        """,
        env=os.environ | {"PYTHONMALLOC": "malloc"},
    )
    assert most < 100_000


@pytest.mark.parametrize(("frames_smaller", "collections"), [(20, 0), (200, 1)])
def test_the_limit_follows_a_heap_that_has_shrunk_for_good_but_not_a_dip(frames_smaller, collections):
    assert outcome(f"""
        def script(engine):
            size = 3 * sys.getallocatedblocks()
            level = lists(size)
            engine.collect()
            yield
            del level
            before = rounds(engine)
            for _ in range({frames_smaller}):
                yield
            level = lists(size)
            for _ in range(3):
                yield
            while busy(engine):
                yield
            return rounds(engine) - before

        play(script)
    """) == [collections]


def test_infinite_growth_leaves_every_full_collection_to_collect():
    assert outcome("""
        def script(engine):
            world = []
            for _ in range(10):
                world.append([Node() for _ in range(25_000)])
                yield
            engine.collect()
            del world
            for _ in range(3):
                yield
            before = full(engine), Node.count
            engine.collect()
            return before, (full(engine), Node.count)

        play(script, gc_growth=math.inf)
    """) == [[[1, 250_000], [2, 0]]]


@pytest.mark.parametrize("collect", ["gc.collect", "engine.collect"])
def test_a_collection_by_the_game_frees_all_garbage_and_growth_is_measured_from_it(collect):
    assert outcome(f"""
        from_start_up = [Node()]

        def script(engine):
            old = [Node() for _ in range(1000)]
            for _ in range(30):
                yield
            del old
            from_start_up.clear()
            level = lists(3 * sys.getallocatedblocks())
            {collect}()
            left, before = Node.count, full(engine)
            for _ in range(5):
                yield
            return left, full(engine) - before

        play(script)
    """) == [[0, 0]]


def test_what_the_host_froze_stays_frozen_and_nothing_else_is():
    during, after = outcome("""
        def is_frozen(thing):
            return not any(each is thing for each in gc.get_objects())

        def script(engine):
            for _ in range(3):
                games.append(lists(sys.getallocatedblocks()))
                yield
            engine.collect()
            return is_frozen(hosts), is_frozen(games[0]), Node.count

        hosts = [Node()]
        gc.freeze()
        hosts.clear()
        games = []
        play(script)
        print(json.dumps([is_frozen(hosts), is_frozen(games[0]), Node.count]))
    """)
    assert during == after == [True, False, 1]


@pytest.mark.slow
def test_garbage_is_bounded_while_no_frames_run():
    [most] = outcome("""
        class Server(ka.Module):
            async def start(self, ctx):
                ctx.spawn(self.serve(ctx.engine))

            async def serve(self, engine):
                sessions = collections.deque(maxlen=10)
                for _ in range(300):
                    Clock.seconds += 0.11
                    sessions.append([Node() for _ in range(5000)])
                    await asyncio.sleep(0)
                assert engine.stats().frames.count == 0
                print(Node.most)
                engine.stop()

        ka.run(Server(), watchdog=None)
    """)
    assert most < 300 * 5000 / 3


def test_thresholds_that_the_game_sets_are_the_ones_left_afterwards():
    assert outcome("""
        def script(engine):
            gc.set_threshold(5000, 7, 900)
            wanted.extend(gc.get_threshold())
            yield
            engine.collect()
            yield

        wanted = []
        play(script)
        print(json.dumps(list(gc.get_threshold()) == wanted))
    """) == [None, True]


def test_a_game_that_switches_collection_off_midway_gets_its_other_thresholds_back():
    assert outcome("""
        def script(engine):
            yield
            gc.set_threshold(0)
            yield

        usual = gc.get_threshold()
        play(script)
        print(json.dumps(gc.get_threshold() == (0, *usual[1:])))
    """) == [None, True]


@pytest.mark.parametrize("earlier_collections", [0, 1000])
def test_garbage_is_bounded_while_the_loop_is_blocked(earlier_collections):
    [most] = outcome(f"""
        class Importer(ka.Module):
            async def start(self, ctx):
                for _ in range({earlier_collections if GC_KIND == "generational" else 0}):
                    gc.collect(1)
                await asyncio.sleep(0.2)
                batches = collections.deque(maxlen=10)
                for _ in range(300):
                    batches.append([Node() for _ in range(5000)])
                print(Node.most)
                ctx.engine.stop()

        ka.run(Importer(), watchdog=None)
    """)
    assert most < 300 * 5000 / 2


def test_a_first_threshold_of_zero_switches_collection_off_as_it_does_in_python():
    assert outcome("""
        def script(engine):
            world = []
            for _ in range(3):
                world.append(lists(sys.getallocatedblocks()))
                yield
            return engine.stats().gc.collections, gc.get_threshold()[0]

        gc.set_threshold(0)
        play(script)
    """) == [[0, 0]]


def test_of_two_schedulers_the_second_takes_over_and_the_last_leaves_no_trace(method):
    assert outcome("""
        async def overlap():
            async with contextlib.AsyncExitStack() as stack:
                async with ka.Scheduler(manage_gc=True) as first:
                    second = await stack.enter_async_context(ka.Scheduler(manage_gc=True))
                    seen = [first.stats().gc.method, second.stats().gc.method]
            return [*seen, second.stats().gc.method]

        import contextlib
        state = lambda: (gc.get_threshold(), gc.isenabled(), gc.callbacks[:])
        before = state()
        print(json.dumps([asyncio.run(overlap()), state() == before]))
    """) == [[[method, "python", method], True]]


@pytest.mark.slow
def test_a_high_job_that_leaves_no_spare_time_stays_within_gc_growth():
    [peak] = outcome("""
        async def churn():
            world, sizes = collections.deque(maxlen=300), []
            for _ in range(2000):
                Clock.seconds += 0.11
                world.append([Node() for _ in range(2000)])
                sizes.append(sys.getallocatedblocks())
                await ka.maybe_yield()
            print(max(sizes) / sizes[299])

        async def main():
            async with ka.Scheduler(manage_gc=True) as jobs:
                await jobs.spawn(churn(), priority=ka.Priority.HIGH)

        asyncio.run(main())
    """)
    assert peak < (2.2 if GC_KIND == "generational" else 3)
