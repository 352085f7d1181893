"""An async test runs on each supported loop, unless it is marked `one_loop`.

No test may leave a thread or a frame behind.
"""

import asyncio
import importlib
import sys
import threading

import pytest

from kerosene_async import _gate
from tests.support import FAST_LOOP, WINDOWS

if WINDOWS:
    from tests import windows

    windows.prepare_for_children()
    collect_ignore = ["benchmarks"]  # they measure on uvloop, which has no build for Windows
else:
    collect_ignore = ["test_windows.py"]


def debug_loop():
    loop = asyncio.new_event_loop()
    loop.set_debug(True)
    loop.slow_callback_duration = 3600
    return loop


def eager_loop():
    loop = asyncio.new_event_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    return loop


def pytest_asyncio_loop_factories(config, item):
    loops = {"stock": asyncio.new_event_loop}
    if item.get_closest_marker("one_loop"):
        return loops
    if FAST_LOOP is not None:
        loops[FAST_LOOP] = importlib.import_module(FAST_LOOP).new_event_loop
    if item.get_closest_marker("every_loop"):
        loops["debug"] = debug_loop
        if sys.version_info >= (3, 12):
            loops["eager"] = eager_loop
    return loops


def pytest_make_parametrize_id(val, argname):
    """pytest puts a test's id in an environment variable, and Windows limits the length of those."""
    return f"long {argname}" if isinstance(val, str | bytes) and len(val) > 1000 else None


@pytest.fixture(autouse=True)
def default_threads(monkeypatch):
    monkeypatch.delenv("KEROSENE_THREADS", raising=False)


@pytest.fixture(autouse=True)
def no_thread_left(request):
    before = set(threading.enumerate())
    yield
    ours = [each for each in threading.enumerate() if each not in before and each.name.startswith("kerosene")]
    if request.node.get_closest_marker("leaves_threads"):
        for thread in ours:
            thread.join(10)
    assert not [thread.name for thread in ours if thread.is_alive()]


@pytest.fixture(autouse=True)
def no_frame_left_under_way():
    yield
    left = _gate.under_way.copy()
    _gate.under_way.clear()
    assert not left
