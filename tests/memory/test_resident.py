import sys
from types import SimpleNamespace

import pytest

from kerosene_async import _platform as _memory
from kerosene_async import memory


@pytest.fixture
def no_proc(monkeypatch):
    def missing(*args, **options):
        raise FileNotFoundError

    if sys.platform == "win32":
        pytest.skip("Windows always tells")
    monkeypatch.setattr(_memory, "open", missing, raising=False)


@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="other systems need psutil")
def test_the_system_gives_the_resident_size_without_psutil(monkeypatch):
    monkeypatch.setitem(sys.modules, "psutil", None)
    before = memory.snapshot().resident
    picture = b"x" * 100_000_000
    assert 0.8 < (memory.snapshot().resident - before) / len(picture) < 1.2


def test_without_proc_psutil_gives_the_resident_size(no_proc, monkeypatch):
    process = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=1234))
    monkeypatch.setitem(sys.modules, "psutil", SimpleNamespace(Process=lambda: process))
    assert memory.snapshot().resident == 1234


def test_with_neither_the_resident_size_is_none(no_proc, monkeypatch):
    monkeypatch.setitem(sys.modules, "psutil", None)
    assert memory.snapshot().resident is None
