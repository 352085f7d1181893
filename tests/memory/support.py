"""The hook cannot be removed once installed, so every test that touches it runs in a process of its own."""

import contextlib
import ctypes
import functools
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import kerosene_async
from kerosene_async import memory

MB = 1_000_000
ROUNDS = int(os.environ.get("KEROSENE_STRESS_ROUNDS", "20"))
DOMAINS = ("PyMem_Raw", "PyMem_", "PyObject_")
HOOK = "kerosene_async.memory._hook"
# What AddressSanitizer and the malloc of macOS print when they refuse a huge request.
REFUSAL_NOTICE = re.compile(
    r"==\d+==WARNING: AddressSanitizer failed to allocate .*\n"
    r"|.* malloc: (can't allocate region|\*\*\* set a breakpoint).*\n(:?\*\*\* .*\n)*"
)


def in_child(test=None, *, compiled=True, options=(), needs=None):
    """Run the test's body in a new interpreter, which must exit with 0 and write nothing to stderr."""
    if test is None:
        return functools.partial(in_child, compiled=compiled, options=options, needs=needs)

    @functools.wraps(test)
    def parent():
        import pytest  # here, to spare every child the import

        if compiled:
            pytest.importorskip(HOOK)
        if needs is not None and not needs:
            pytest.skip("not on this platform or version")
        roots = [str(Path(kerosene_async.__file__).parents[1]), str(Path(__file__).parents[2])]
        program = f"""if True:
            import runpy, sys
            sys.path += {roots!r}
            if not {compiled}:
                sys.modules[{HOOK!r}] = None
            names = runpy.run_path({test.__code__.co_filename!r})
            names[{test.__name__!r}].__wrapped__()
            print("passed")
        """
        command = [sys.executable, "-W", "error", "-X", "faulthandler", *options, "-c", program]
        child = subprocess.run(command, capture_output=True, text=True, timeout=50 + ROUNDS / 4)
        errors = REFUSAL_NOTICE.sub("", child.stderr)
        assert (child.returncode, child.stdout, errors) == (0, "passed\n", ""), errors

    return parent


@contextlib.contextmanager
def tagged(name):
    previous = memory.swap_tag(memory.tag_for(name))
    try:
        yield
    finally:
        memory.swap_tag(previous)


def held_by(name):
    return memory.snapshot().tags[name]


def assert_near(actual, expected, within=50_000):
    """The interpreter allocates a little of its own around whatever a test does."""
    assert abs(actual - expected) <= within, f"{actual} is not within {within} of {expected}"


def assert_sound(snapshot):
    assert 0 <= snapshot.live <= snapshot.peak, snapshot
    assert 0 <= snapshot.frees <= snapshot.allocations, snapshot
    assert all(size >= 0 for size in snapshot.tags.values()), snapshot
    assert sum(snapshot.tags.values()) == snapshot.live, snapshot


@contextlib.contextmanager
def running(*functions):
    """Run each function on a thread; join them on leaving. One that raises fails the child through stderr."""
    threads = [threading.Thread(target=function, daemon=True) for function in functions]
    for thread in threads:
        thread.start()
    yield
    for thread in threads:
        thread.join()


class Allocator:
    """One of Python's allocators, called as an extension would: the raw one without the GIL."""

    def __init__(self, prefix):
        prototype = ctypes.CFUNCTYPE if prefix == "PyMem_Raw" else ctypes.PYFUNCTYPE
        pointer, size = ctypes.c_void_p, ctypes.c_size_t
        self.malloc = prototype(pointer, size)((prefix + "Malloc", ctypes.pythonapi))
        self.calloc = prototype(pointer, size, size)((prefix + "Calloc", ctypes.pythonapi))
        self.realloc = prototype(pointer, pointer, size)((prefix + "Realloc", ctypes.pythonapi))
        self.free = prototype(None, pointer)((prefix + "Free", ctypes.pythonapi))


def installed_allocators():
    """The five pointers that make up each domain's allocator."""
    tables = [(ctypes.c_void_p * 5)() for _ in DOMAINS]
    for domain, table in enumerate(tables):
        ctypes.pythonapi.PyMem_GetAllocator(domain, table)
    return [tuple(table) for table in tables]
