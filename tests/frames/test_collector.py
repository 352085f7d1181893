"""The collector is a process-wide setting, so these run in a child."""

import gc
import json
import textwrap

import pytest

import kerosene_async as ka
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
        "ka.run(engine, trace=path)",
        "ka.run(engine, manage_gc=False)",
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
