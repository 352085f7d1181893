"""The public names are a promise: one may be added, and none taken away."""

import inspect
import pickle
import sysconfig

import pytest

import kerosene_async as ka
from kerosene_async import asgi, testing
from tests.support import run_python

PUBLIC = {
    ka: """
        AssetHandle Assets
        COMPILED ClosedError CommandError Counter Ctx Engine EngineThreadError Frame Game Job JobGroup Limit
        Lock Queue Restart Scene Semaphore Share current_priority current_share
        every next_fixed_update race timeout wait_until
        Mailbox Module ModuleError Phase Pool Priority QueueFullError Registry Scheduler Scope StopToken
        Ticker WrongThreadError default_workers main_thread_only map maybe_yield memory module next_frame run
        should_yield sleep spawn trace wait_frames Clock EngineStats Streaming Host give_way watchdog
        to_thread Signal tween
    """,
    ka.memory: "Snapshot disable enable reset_peak snapshot",
    asgi: "Placement PriorityMiddleware lifespan",
    testing: "engine",
}


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_the_public_names_are_these(module):
    assert sorted(module.__all__) == sorted(PUBLIC[module].split())


def test_the_package_shows_nothing_else():
    shown = {name for name in dir(ka) if name[0].isalpha()} - {"prometheus"}  # there once it is imported
    assert shown == {
        *ka.__all__,
        "asgi",
        "testing",
    }


@pytest.mark.parametrize("name", [name for name in ka.__all__ if name != "COMPILED"])
def test_each_public_name_and_method_is_documented(name):
    exported = getattr(ka, name)
    assert exported.__doc__
    if inspect.isclass(exported) and not issubclass(exported, BaseException | int):
        members = {key: getattr(exported, key) for key in dir(exported) if not key.startswith("_")}
        assert [
            key for key, member in members.items() if callable(member) and not inspect.getdoc(member)
        ] == []


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free-threaded Python")
def test_importing_leaves_the_gil_off():
    result = run_python("import sys, kerosene_async; print(sys._is_gil_enabled())")
    assert (result.stdout, result.stderr) == ("False\n", "")


def test_the_interpreted_core_can_be_chosen(monkeypatch):
    monkeypatch.setenv("KEROSENE_INTERPRETED", "1")
    assert run_python("import kerosene_async as ka; print(ka.COMPILED)").stdout == "False\n"


def test_a_priority_in_a_save_of_the_last_release_can_be_read():
    saved = b"ckerosene_async._jobs._priority\nPriority\np0\n(I2\ntp1\nRp2\n."
    assert run_python(f"import pickle; print(repr(pickle.loads({saved!r})))").stdout == "<Priority.LOW: 2>\n"
    assert b"._" not in pickle.dumps(ka.Priority.LOW)
