import sys
from types import SimpleNamespace

import pytest

from kerosene_async import memory
from kerosene_async.memory import _resident


@pytest.fixture
def no_proc(monkeypatch):
    def missing(path, *args, **kwargs):
        raise FileNotFoundError(path)

    monkeypatch.setattr(_resident, "open", missing, raising=False)


def test_without_proc_psutil_gives_the_resident_size(no_proc, monkeypatch):
    process = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=1234))
    monkeypatch.setitem(sys.modules, "psutil", SimpleNamespace(Process=lambda: process))
    assert memory.snapshot().resident == 1234


def test_with_neither_the_resident_size_is_none(no_proc, monkeypatch):
    monkeypatch.setitem(sys.modules, "psutil", None)
    assert memory.snapshot().resident is None
