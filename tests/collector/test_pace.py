"""How much time a pass takes from the program, on a heap and a clock that the test moves."""

from types import SimpleNamespace

import pytest

from kerosene_async._collector import _heap, _passes

LIVE, AT_START = 1_000_000, 1_400_000  # blocks


class Pass:
    """A pass that gets no spare time, through a heap of one block for each object."""

    def __init__(self, monkeypatch):
        self.blocks, self.now = LIVE, 0.0
        monkeypatch.setattr(_heap, "sys", SimpleNamespace(getallocatedblocks=lambda: self.blocks))
        monkeypatch.setattr(_heap, "_time", SimpleNamespace(now=lambda: self.now))
        monkeypatch.setattr(_heap, "resident", lambda: None)
        monkeypatch.setattr(_passes, "Owner", lambda *args: None)
        self.gauge, self.slicer = _heap.HeapGauge(2), SimpleNamespace(walked=AT_START, freed=0)
        self.passes = _passes.Passes(None, self.slicer, self.gauge, None)
        self.change(AT_START - LIVE, seconds=1)
        self.gauge.pass_began()
        self.passes._blocks = AT_START

    def change(self, blocks, seconds):
        self.blocks += blocks
        self.now += seconds
        self.gauge.read(0, self.passes.live_part)


@pytest.fixture
def a_pass(monkeypatch):
    return Pass(monkeypatch)


@pytest.mark.parametrize("seconds", [0, 1], ids=["between two counts", "at a count"])
def test_what_a_pass_frees_does_not_hurry_it(a_pass, seconds):
    a_pass.change(300_000, seconds=1)
    assert a_pass.gauge.pressure == pytest.approx(0.5)
    a_pass.slicer.freed = 200_000
    a_pass.change(-200_000, seconds)
    assert a_pass.gauge.pressure == pytest.approx(0.5)


def test_a_heap_that_grows_evenly_pays_for_a_pass_evenly(a_pass):
    passes, slices = a_pass.passes, []
    while passes._spent < passes._seconds_per_block * AT_START:
        a_pass.change(10_000, seconds=1)
        slices.append(passes._seconds_owed(program_ran=1))
        passes._spent += slices[-1]
    assert a_pass.gauge.pressure < 1
    assert max(slices) == pytest.approx(min(slices))
