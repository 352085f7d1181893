"""The C part by itself, each test in a child."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.collector.support import needs_slices
from tests.support import run_python

pytestmark = needs_slices

PRELUDE = """
    import collections, gc, sys, threading, time, weakref
    from kerosene_async._collector._slices import Slicer

    batches = []  # the size of the young generation at each collection that the slicer starts

    def collect(generation):
        batches.append(len(gc.get_objects(0)))
        gc.collect(generation)

    class Node:
        def __init__(self, owner=None):
            self.owner = self if owner is None else owner

    def begin():
        slicer.begin(sys.maxsize)
        batches.clear()

    def finish(work=1000):
        steps = 0
        while slicer.is_at_work:
            slicer.step(work)
            steps += 1
        return steps

    gc.disable()
    slicer = Slicer(collect, time.perf_counter)
    gc.callbacks.append(slicer.on_collection)
    gc.collect()
    gc.freeze()
"""


def output_of(source):
    child = run_python(textwrap.dedent(PRELUDE) + textwrap.dedent(source))
    assert (child.returncode, child.stderr) == (0, "")
    return child.stdout.strip()


@pytest.mark.parametrize("options", [[], pytest.param(["libraries"], marks=pytest.mark.slow)])
def test_random_heaps_lose_nothing_live_and_keep_nothing_dead(options):
    seeds = os.environ.get("KEROSENE_HEAP_SEEDS", "15")
    command = [sys.executable, Path(__file__).with_name("random_heaps.py"), "0", seeds, *options]
    child = subprocess.run(command, capture_output=True, text=True)
    assert (child.returncode, child.stderr) == (0, "")
    assert int(child.stdout.split()[-3]) > 0


def test_a_dead_tree_of_cycles_is_freed_in_small_batches():
    assert (
        output_of("""
        root = Node()
        root.children = [Node() for _ in range(50_000)]
        reference = weakref.ref(root.children[0])
        gc.collect(1)
        del root
        begin(), finish()
        print(reference(), len(batches) > 20, max(batches) < 5000)
    """)
        == "None True True"
    )


@pytest.mark.parametrize(
    "kind",
    [
        "list",
        "tuple",
        "set",
        "dict.fromkeys",
        "collections.OrderedDict.fromkeys",
        "collections.deque",
        "Mine",
    ],
)
def test_a_large_container_is_traversed_in_parts_and_freed_with_its_cycle(kind):
    assert output_of(f"""
        Mine = type("Mine", (list,), {{}})
        owner = Node()
        owner.items = {kind}([Node(owner), *range(200_000), Node(owner)])
        reference = weakref.ref(owner)
        gc.collect(1)
        begin()
        print(finish() > 300, reference() is owner)
        del owner
        begin(), finish()
        print(reference())
    """).split() == ["True", "True", "None"]


def test_a_large_cycle_that_is_live_after_all_is_not_collected():
    assert (
        output_of("""
        world = Node()
        world.tiles = [Node(world) for _ in range(50_000)]
        reference = weakref.ref(world)
        gc.collect(1)
        del world
        begin()
        for _ in range(10**6):
            slicer.step(1000)
            if slicer.walked > 50_000 and sys.getrefcount(reference().tiles[-1]) > 2:
                break  # it has picked them
        world = reference()
        finish()
        print(slicer.passes, max(batches, default=0) < 5000, sys.getrefcount(world.tiles[-1]))
    """)
        == "1 True 2"
    )


def test_a_tuple_that_is_being_built_is_never_held():
    assert (
        output_of("""
        def items():
            for each in range(5000):
                if each in (10, 11, 3000):
                    gc.collect(1)
                    for steps in range(200):
                        slicer.close(), begin()
                        for _ in range(steps):
                            slicer.step(1)
                        held = [each for each in gc.get_objects() if type(each) is tuple and len(each) >= 10]
                        assert all(sys.getrefcount(held[at]) == 3 for at in range(len(held)))
                        del held
                yield [each]

        print(len(tuple(items())))
    """)
        == "5000"
    )


@pytest.mark.parametrize(
    "move", ["gc.freeze()", "gc.freeze(), gc.unfreeze()", "gc.collect(0)", "gc.collect(1)", "0"]
)
def test_a_cursor_that_lands_in_another_list_ends_the_pass(move):
    assert (
        output_of(f"""
        import ctypes

        def retrack(thing):
            ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(thing))
            ctypes.pythonapi.PyObject_GC_Track(ctypes.py_object(thing))

        gc.collect(), gc.freeze()
        things = [[] for _ in range(1000)]
        begin()
        while slicer.walked < 500:
            slicer.step(1)
        for each in things:
            retrack(each)
        gc.collect(1) if "freeze" in {move!r} else None
        {move}
        finish()
        print(slicer.passes, {{sys.getrefcount(things[at]) for at in range(999)}})
    """)
        == "0 {2}"
    )


def test_another_threads_collection_frees_nothing_until_the_guard_lapses():
    assert (
        output_of("""
        def is_freed_by_a_thread(guarded_until):
            slicer.guard_until(guarded_until)
            reference = weakref.ref(Node())
            thread = threading.Thread(target=gc.collect, args=[0])
            thread.start(), thread.join()
            return reference() is None

        print(is_freed_by_a_thread(float("inf")), is_freed_by_a_thread(0.0))
    """)
        == "False True"
    )


def test_the_self_test_refuses_lists_that_are_not_as_expected():
    assert "not laid out" in output_of("""
        try:
            Slicer(lambda generation: None, time.perf_counter)
        except RuntimeError as error:
            print(error)
    """)


@pytest.mark.parametrize("index", [0, -1])
def test_one_outside_reference_to_any_item_keeps_a_large_cycle_from_being_picked(index):
    assert (
        output_of(f"""
        def play():
            world = Node()
            world.entities = [Node(world) for _ in range(20_000)]
            player = world.entities[{index}]  # only this frame refers to it
            del world
            begin(), finish()
            print(slicer.freed < 100)

        play()
    """)
        == "True"
    )
