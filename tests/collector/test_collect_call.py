"""`engine.collect()` outside `run()`, and the checks on `gc_growth`."""

import gc
import math
import threading
import weakref

import pytest

import kerosene_async as ka


class Cycle:
    def __init__(self):
        self.me = self


@pytest.mark.one_loop
async def test_collect_works_in_an_embedded_engine():
    async with ka.Engine(fps=None) as engine:
        cycle = weakref.ref(Cycle())
        engine.collect()
        assert cycle() is None


def test_collect_waits_for_a_collection_that_another_thread_is_in(monkeypatch):
    inside, may_end = threading.Event(), threading.Event()

    class Slow(Cycle):
        def __del__(self):
            inside.set()
            may_end.wait(50)

    def litter_and_collect():
        Slow()
        gc.collect()

    def nap(seconds):
        may_end.set()
        other.join()

    monkeypatch.setattr("kerosene_async._time.nap", nap)
    other = threading.Thread(target=litter_and_collect)
    other.start()
    assert inside.wait(50)
    cycle = weakref.ref(Cycle())
    try:
        ka.Engine().collect()
        assert cycle() is None
    finally:
        nap(0)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        *[({"gc_growth": bad}, ValueError, "above 1") for bad in (1, 0.5, -2, math.nan)],
        *[({"gc_growth": bad}, TypeError, r"math\.inf leaves") for bad in (None, True, "2")],
        ({"gc_growth": 3, "manage_gc": False}, ValueError, "or leave it out"),
    ],
)
def test_a_bad_growth_is_refused_before_anything_runs(options, error, text):
    with pytest.raises(error, match=text):
        ka.run(ka.Game(), **options)
