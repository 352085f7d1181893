"""The fallbacks for the private names of other libraries. Those for anyio are in test_wrong_calls.py."""

import os
from concurrent.futures import Executor, ThreadPoolExecutor

from kerosene_async._asyncio import raw_environment, size_of_executor
from tests.support import run_python


def test_only_a_standard_executor_tells_its_size():
    with ThreadPoolExecutor(3) as executor:
        assert [size_of_executor(each) for each in (executor, Executor(), None)] == [3, None, None]


def test_an_environment_that_is_a_plain_mapping_is_copied(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {"LEVEL": "1"})
        before = raw_environment()
        os.environ["LEVEL"] = "2"
        assert before != raw_environment()


def test_exit_hooks_work_without_the_private_names_of_multiprocessing():
    child = run_python("""
        import multiprocessing.util
        from kerosene_async._asyncio import before_multiprocessing_exits, multiprocessing_is_exiting

        del multiprocessing.util.Finalize, multiprocessing.util.is_exiting
        before_multiprocessing_exits(lambda: print("kept"))
        before_multiprocessing_exits(lambda: print("undone"))()
        print(multiprocessing_is_exiting())
    """)
    assert (child.stdout.split(), child.stderr) == (["False", "kept"], "")
