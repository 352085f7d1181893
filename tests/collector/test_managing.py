"""What `manage_gc` changes. That is process-wide, so most of these run in a child."""

import gc
import json
import os
import textwrap

import pytest

import kerosene_async as ka
from tests.collector.support import needs_slices
from tests.frames.support import hooks
from tests.support import run_python

GAME = """
    import asyncio, gc, json, math, weakref, kerosene_async as ka

    class Node:
        def __init__(self):
            self.me = self

    class Litter(ka.Game):
        in_frame, inside, most, enabled = False, 0, 0, set()
        alive = weakref.WeakSet()

        def on_gc(self, phase, info):
            self.inside += self.in_frame

        async def setup(self, ctx):
            self.engine = ctx.engine
            gc.callbacks.append(self.on_gc)

        async def update(self, frame):
            self.in_frame = True
            self.enabled.add(gc.isenabled())
            self.alive.update([Node() for _ in range(3000)])
            self.most = max(self.most, len(self.alive))

        async def render(self, frame):
            self.in_frame = False
            if frame.index == 99:
                self.engine.stop()

    game = Litter()
    engine = ka.Engine(game=game, fps=math.inf)
    frozen = gc.get_freeze_count()
"""
REPORT = """
    stats = engine.stats().gc
    print(json.dumps({
        "inside": game.inside, "most": game.most, "enabled": sorted(game.enabled), "after": gc.isenabled(),
        "frozen": gc.get_freeze_count() > frozen, "callbacks": len(gc.callbacks),
        "collections": stats.collections, "full_in_frames": stats.full_in_frames, "pause": stats.pause.max,
    }))
"""


def play(source):
    child = run_python("\n".join(textwrap.dedent(part) for part in (GAME, source, REPORT)))
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


def test_run_keeps_collections_out_of_frames_bounds_garbage_and_puts_everything_back():
    seen = play("ka.run(engine)")
    assert (seen["inside"], seen["full_in_frames"]) == (0, 0)
    assert seen["collections"] > 1 and seen["pause"] > 0
    assert seen["most"] < 50 * 3000
    assert (seen["after"], seen["frozen"], seen["callbacks"]) == (True, False, 1)


def test_the_collector_can_be_left_alone_and_is_still_timed():
    seen = play("ka.run(engine, manage_gc=False)")
    assert seen["enabled"] == [True]
    assert seen["inside"] > 0 and seen["collections"] > 0


def test_a_collector_that_the_game_turned_off_stays_off():
    seen = play("gc.disable(); ka.run(engine)")
    assert (seen["collections"], seen["after"]) == (0, False)


def test_a_stalled_frame_lets_the_collector_back_in():
    seen = play("""
        async def stall(self, frame):
            while True:
                self.enabled.add(gc.isenabled())
                if gc.isenabled():
                    return self.engine.stop()
                await asyncio.sleep(0.01)

        Litter.update = stall
        ka.run(engine := ka.Engine(game=game))
    """)
    assert seen["enabled"] == [False, True]


@pytest.mark.parametrize("fps", [None, 1000])
async def test_an_embedded_engine_leaves_the_collector_alone(fps):
    seen = []

    async def update(frame):
        seen.append((gc.isenabled(), list(gc.callbacks)))
        engine.stop()

    before = gc.isenabled(), list(gc.callbacks)
    async with ka.Engine([hooks(update=update)], fps=fps) as engine:
        await (engine.wait_stopped() if fps else engine.step())
    assert seen == [before]


@pytest.mark.parametrize(
    "way",
    [
        "ka.run(engine, trace=path, watchdog=None)",
        "ka.run(engine, manage_gc=False, watchdog=None)",
        "with engine.hosted(manage_gc=True) as host: host.tick()",
    ],
)
def test_no_python_code_runs_inside_a_collection(way, tmp_path):
    """It could give up the GIL in the middle of `pickle.dumps` on another thread, and tear a save."""
    child = run_python(f"""
        import gc, sys, kerosene_async as ka

        class Game(ka.Game):
            async def update(self, frame):
                gc.collect()
                called, before = [], engine.stats().gc
                sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
                gc.collect(0), gc.collect()
                sys.setprofile(None)
                after = engine.stats().gc
                print(called, after.collections - before.collections, after.seconds > before.seconds)
                print(after.full_in_frames - before.full_in_frames == after.full - before.full > 0)
                engine.stop()

        engine, path = ka.Engine(game=Game()), {str(tmp_path / "trace.json")!r}
        {way}
    """)
    assert (child.stdout, child.stderr) == ("[] 2 True\nTrue\n", "")


@pytest.mark.parametrize(
    ("way", "is_managed"),
    [
        ("ka.run(engine(manage_gc=False))", False),
        ("ka.run(engine(manage_gc=False), manage_gc=True)", True),
        ("ka.run(engine(gc_growth=3))", True),
        ("with engine().hosted() as host: host.tick()", False),
        ("with engine(manage_gc=True).hosted() as host: host.tick()", True),
        ("asyncio.run(embed(engine()))", False),
        ("asyncio.run(embed(engine(manage_gc=True)))", True),
    ],
)
def test_the_option_of_run_comes_before_the_engines(way, is_managed):
    child = run_python(f"""
        import asyncio, kerosene_async as ka

        class Game(ka.Game):
            async def start(self, ctx):
                self.engine = ctx.engine

            async def update(self, frame):
                print(self.engine.stats().gc.method != "python")
                self.engine.stop()

        async def embed(engine):
            async with engine:
                await engine.wait_stopped()

        engine = lambda **options: ka.Engine(game=Game(), **options)
        {way}
    """)
    assert (child.stdout, child.stderr) == (f"{is_managed}\n", "")


async def test_any_scheduler_counts_collections_and_times_them_once_it_has_been_asked():
    before = gc.callbacks.copy()
    async with ka.Scheduler() as jobs:
        gc.collect(0)
        assert gc.callbacks == before
        first = jobs.stats().gc
        gc.collect(0)
        second = jobs.stats().gc
    assert first.method == "python" and 0 < first.collections < second.collections
    assert first.seconds < second.seconds
    assert jobs.stats().gc.collections >= second.collections and gc.callbacks == before


async def test_a_growth_that_nothing_would_keep_to_is_refused():
    with pytest.raises(ValueError, match="without manage_gc=True"):
        async with ka.Scheduler(gc_growth=3):
            pass


@needs_slices
def test_a_server_frees_old_cycles_on_its_loops_thread_with_no_full_collection():
    child = run_python("""
        import asyncio, collections, gc, threading, kerosene_async as ka
        from kerosene_async._collector import _passes

        _passes._GUARD = 3600  # a busy machine may keep the loop from turning
        threads = collections.Counter()

        class Session:
            def __init__(self):
                self.me = self

            def __del__(self):
                threads[threading.current_thread().name] += 1

        async def main():
            cache = collections.deque(maxlen=20_000)
            async with ka.Scheduler(manage_gc=True) as jobs:
                while jobs.stats().gc.passes < 3:
                    cache.extend(Session() for _ in range(500))
                    Session()
                    await asyncio.to_thread(lambda: len([[] for _ in range(3000)]))
                    await asyncio.sleep(0.001)
                stats = jobs.stats().gc
                print(stats.full, list(threads))
                assert 0 < stats.slice_seconds < stats.seconds and 0 < stats.slice_share < 1

        asyncio.run(main())
    """)
    assert (child.stdout, child.stderr) == ("0 ['MainThread']\n", "")


IN_A_PASS = """
    import asyncio, gc, os, sys, weakref, kerosene_async as ka
    from kerosene_async._collector import Collector, _passes

    class Node:
        def __init__(self):
            self.me = self

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.001)

    async def until_a_pass_frees(jobs):
        _passes._STEP, _passes.SLICE, _passes._MOST_FORCED = 500, 0, 0
        nodes = [Node() for _ in range(sys.getallocatedblocks() // 2)]
        references = [weakref.ref(each) for each in nodes[::100]]
        gc.collect(1)
        del nodes
        slicer = jobs._dispatcher.locals[Collector]._passes.slicer
        while not slicer.freed:
            await asyncio.sleep(0)
        assert slicer.is_at_work and any(each() for each in references)
        return slicer, references

    async def main():
        async with ka.Scheduler(0, manage_gc=True) as jobs:
            slicer, references = await until_a_pass_frees(jobs)
            alive = lambda: sum(each() is not None for each in references)
            {}
        gc.collect()
        print(alive() == 0)

    asyncio.run(main())
"""


@needs_slices
@pytest.mark.parametrize(
    ("event", "output"),
    [
        ("pass", "True"),
        ("gc.collect(); print(alive())", "0 True"),
        ("gc.freeze(); before = alive(); await asyncio.sleep(0.2); print(alive() == before)", "True False"),
        ("gc.disable(); await until(lambda: not slicer.is_at_work); print(jobs.stats().gc.passes)", "0 True"),
        (
            "_passes._GUARD = 3600; gc.disable(); await asyncio.sleep(0.2); gc.enable(); "
            "await until(lambda: not slicer.is_at_work); print(slicer.passes, alive())",
            "1 0 True",
        ),
        ("sys.exit()", ""),
        pytest.param(
            "os.wait() if os.fork() else (gc.collect(), print(alive(), flush=True), os._exit(0))",
            "0 True",
            marks=pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
        ),
    ],
)
def test_a_pass_gives_way_to_the_program(event, output):
    child = run_python(IN_A_PASS.replace("{}", event))
    assert (child.stdout.split(), child.stderr, child.returncode) == (output.split(), "", 0)


@needs_slices
def test_passes_that_cannot_get_memory_fall_back_on_a_full_collection():
    child = run_python("""
        import asyncio, types, kerosene_async as ka
        from kerosene_async._collector import _passes

        _passes.sys = types.SimpleNamespace(maxsize=0)

        async def main():
            heap = []
            async with ka.Scheduler(manage_gc=True) as jobs:
                while not jobs.stats().gc.full:
                    heap.append([[] for _ in range(500)])
                    await asyncio.sleep(0.001)
                print(jobs.stats().gc.passes)

        asyncio.run(main())
    """)
    assert (child.stdout, child.stderr) == ("0\n", "")


def test_the_watchdog_names_a_collection_and_its_advice_fits():
    child = run_python("""
        import asyncio, functools, gc, logging, sys, kerosene_async as ka

        logging.basicConfig(stream=sys.stdout, format="%(message)s")

        class Slow:
            def __init__(self):
                self.me = self

            __del__ = staticmethod(functools.partial(sum, range(30_000_000)))  # it keeps the GIL

        async def main():
            async with ka.Scheduler(), ka.watchdog(limit=0.02):
                asyncio.get_running_loop().call_soon(lambda: Slow() is None or gc.collect())
                await asyncio.sleep(0.3)

        asyncio.run(main())
    """)
    assert "a garbage collection held the main thread" in child.stdout
    assert "Pass manage_gc=True" in child.stdout


@needs_slices
@pytest.mark.parametrize("has_frames", [False, True])
def test_a_job_that_a_finaliser_spawns_is_the_programs(has_frames):
    child = run_python(f"""
        import asyncio, gc, math, kerosene_async as ka

        class Cycle:
            def __init__(self):
                self.me = self

        class Resource(Cycle):
            def __del__(self):
                spawned.append(ka.spawn(asyncio.sleep(3600)))

        class Frames(ka.Module):
            async def update(self, frame): ...

        async def main():
            async with ka.Engine([Frames()] * {has_frames}, manage_gc=True, grace=0) as engine:
                resource = Resource()
                gc.collect()
                del resource
                while not spawned:
                    heap.append([[] for _ in range(2000)])
                    await asyncio.sleep(0.001)
                print(engine.scheduler.jobs() == spawned)
            print(spawned[0].cancelled())

        spawned, heap = [], []
        asyncio.run(main())
    """)
    assert (child.stdout, child.stderr) == ("True\nTrue\n", "")


@needs_slices
def test_a_scheduler_that_opens_during_another_threads_collection_gets_slices_later():
    child = run_python("""
        import asyncio, gc, threading, kerosene_async as ka

        class Slow:
            def __del__(self):
                inside.set()
                may_end.wait()

        def collect():
            slow = Slow()
            slow.me = slow
            del slow
            gc.collect()

        async def main():
            threading.Thread(target=collect).start()
            inside.wait()
            async with ka.Scheduler(manage_gc=True) as jobs:
                may_end.set()
                while jobs.stats().gc.method == "python":
                    await asyncio.sleep(0.001)
                print(jobs.stats().gc.method)

        inside, may_end = threading.Event(), threading.Event()
        asyncio.run(main())
    """)
    assert (child.stdout, child.stderr) == ("slices\n", "")
