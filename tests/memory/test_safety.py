import atexit
import ctypes
import gc
import os
import queue
import signal
import sys
import threading
import traceback
import tracemalloc
import warnings

from kerosene_async import memory
from tests.memory.support import (
    MB,
    ROUNDS,
    Allocator,
    assert_near,
    assert_sound,
    held_by,
    in_child,
    installed_allocators,
    running,
    tagged,
)

RAW = Allocator("PyMem_Raw")


def churn(allocator=RAW):
    """Allocate, resize and free in every domain, with and without the GIL."""
    buffer = bytearray()
    for size in range(0, 3000, 37):
        buffer += bytes(size)
        allocator.free(allocator.realloc(allocator.malloc(size), 3000 - size))
    return [{number: str(number)} for number in range(100)]


def churner(stop, started, allocator=RAW):
    def work():
        with tagged("churn"):
            churn(allocator)
            started.release()
            while not stop.is_set():
                churn(allocator)

    sys.setswitchinterval(1e-4)
    return work


def assert_churn_left_nothing():
    gc.collect()
    assert_sound(memory.snapshot())
    assert_near(held_by("churn"), 0)


@in_child
def test_threads_running_at_once_each_keep_their_own_tag():
    sys.setswitchinterval(1e-4)
    memory.enable()
    barrier, kept = threading.Barrier(4), []

    def worker(number):
        def work():
            with tagged(f"worker {number}"):
                barrier.wait()
                for _ in range(ROUNDS):
                    churn()
                kept.append(bytes(number * MB))

        return work

    with running(*map(worker, range(4))):
        pass
    gc.collect()
    for number in range(4):
        assert_near(held_by(f"worker {number}"), number * MB)


@in_child
def test_the_peak_adds_up_what_threads_held_together():
    memory.enable()
    idle = []  # without a GIL, each thread has a table that grows with the code that is loaded
    started = threading.Barrier(3, lambda: idle.append(memory.snapshot().live))
    barrier = threading.Barrier(3)

    def hold():
        started.wait()
        kept = [bytes(1000 - sys.getsizeof(b"")) for _ in range(2000)]
        barrier.wait()
        kept.clear()

    with running(hold, hold, hold):
        pass
    assert_near(memory.snapshot().peak - idle[0], 6 * MB, within=MB // 2)
    assert_near(memory.snapshot().live, 0, within=MB // 2)


@in_child
def test_blocks_freed_by_another_thread_never_make_a_figure_negative():
    sys.setswitchinterval(1e-4)
    memory.enable()
    blocks, done = queue.Queue(4), threading.Event()

    def produce():
        with tagged("churn"):
            for _ in range(ROUNDS * 50):
                blocks.put(RAW.malloc(MB))
        blocks.put(None)

    def consume():
        while block := blocks.get():
            RAW.free(block)
        done.set()

    with running(produce, consume):
        while not done.is_set():
            assert_sound(memory.snapshot())
    assert_churn_left_nothing()
    assert MB <= memory.snapshot().peak < 7 * MB  # four queued, and one in each thread's hands


@in_child
def test_what_ended_threads_allocated_stays_counted():
    memory.enable()
    kept = []

    def work():
        memory.swap_tag(memory.tag_for("churn"))
        kept.append(bytes(10_000))

    for _ in range(ROUNDS):
        with running(*[work] * 5):
            pass
    assert_near(held_by("churn"), sum(map(sys.getsizeof, kept)))
    kept.clear()
    assert_churn_left_nothing()


@in_child
def test_any_thread_may_enable_and_disable_beside_busy_threads():
    stop, started, barrier = threading.Event(), threading.Semaphore(0), threading.Barrier(2)

    def toggle():
        barrier.wait()
        for _ in range(ROUNDS * 5):
            for action in (memory.enable, memory.reset_peak, memory.disable, memory.enable):
                action()
                assert_sound(memory.snapshot())

    with running(*[churner(stop, started)] * 3):
        for _ in range(3):
            started.acquire()
        with running(toggle, toggle):
            pass
        stop.set()
    assert memory.snapshot().enabled
    assert_churn_left_nothing()


@in_child(needs=hasattr(os, "fork"))
def test_a_child_forked_beside_busy_threads_carries_on_counting():
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    memory.enable()
    stop, started = threading.Event(), threading.Semaphore(0)
    # AddressSanitizer's own malloc can hang the child if another thread was inside it at the fork.
    allocator = Allocator("PyMem_") if "ASAN_OPTIONS" in os.environ else RAW
    with tagged("level"):
        kept = [bytes(MB)]

    def child():
        signal.alarm(30)
        assert_near(held_by("level"), MB)
        with tagged("level"):
            kept[0] = bytes(3 * MB)
            churn()
        memory.disable()
        memory.enable()
        assert_near(held_by("level"), 3 * MB, within=100_000)
        assert_sound(memory.snapshot())
        os._exit(0)

    with running(*[churner(stop, started, allocator)] * 2):
        started.acquire()
        started.acquire()
        for _ in range(ROUNDS):
            if (pid := os.fork()) == 0:
                try:
                    child()
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
            assert os.waitpid(pid, 0)[1] == 0
        stop.set()
    assert_near(held_by("level"), MB)


@in_child(needs=sys.version_info >= (3, 14))
def test_interpreters_with_their_own_gil_are_counted_too():
    from concurrent import interpreters

    memory.enable()
    program = f"for _ in range({ROUNDS}): [str(number) for number in range(5000)]\nkept = bytes({5 * MB})"
    both = [interpreters.create(), interpreters.create()]

    def work():
        interpreter = both[next(turns)]
        with tagged("churn"):
            interpreter.exec(program)

    turns = iter(range(2))
    with running(work, work):
        pass
    assert_near(held_by("churn"), 10 * MB, within=200_000)
    for interpreter in both:
        interpreter.close()
    assert_sound(memory.snapshot())
    assert held_by("churn") < MB


@in_child(options=("-X", "tracemalloc"))
def test_enable_declines_while_an_earlier_tracemalloc_runs():
    before = installed_allocators()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        memory.enable()
        memory.enable()
    assert [str(each.message) for each in caught] == [memory.why_off()]
    assert "tracemalloc started first" in memory.why_off()
    assert not memory.snapshot().enabled
    assert installed_allocators() == before

    tracemalloc.stop()
    assert "tracemalloc" not in memory.why_off()
    memory.enable()
    kept = bytes(MB)
    assert_near(memory.snapshot().live, len(kept))


@in_child
def test_a_later_tracemalloc_may_start_and_stop_at_any_time():
    memory.enable()
    kept = []
    for number in range(ROUNDS):
        tracemalloc.start()
        if number % 2:
            memory.disable()
            memory.enable()
        with tagged("level"):
            kept[:] = [bytes(MB)]
        with running(churn, churn):
            pass
        assert tracemalloc.get_traced_memory()[0] >= MB
        assert_near(held_by("level"), MB)
        tracemalloc.stop()
        with tagged("level"):
            kept.append(bytes(MB))
        assert_near(held_by("level"), 2 * MB)
    assert memory.snapshot().enabled


@in_child
def test_a_hook_that_another_tool_removed_is_reported_and_not_trusted_again():
    original = installed_allocators()
    memory.enable()
    hooked = installed_allocators()

    def put(allocators):
        for domain, pointers in enumerate(allocators):
            ctypes.pythonapi.PyMem_SetAllocator(domain, (ctypes.c_void_p * 5)(*pointers))

    put(original)
    assert not memory.snapshot().enabled
    put(hooked)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        memory.enable()
    assert [str(each.message) for each in caught] == [memory.why_off()]
    assert "another tool" in memory.why_off()


@in_child(options=("-X", "dev"))
def test_the_hook_lasts_through_interpreter_exit():
    class Late:
        def __del__(self, figures=memory._hook.figures):
            assert figures()[0] >= 0

    memory.enable()
    sys.late = Late(), churn()
    atexit.register(lambda: assert_sound(memory.snapshot()))
    tracemalloc.start()
    tracemalloc.stop()
    started = threading.Semaphore(0)
    for _ in range(3):
        threading.Thread(target=churner(threading.Event(), started), daemon=True).start()
        started.acquire()
