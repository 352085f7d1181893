import array
import dataclasses
import mmap
import random
import sys
import zlib

from kerosene_async import memory
from tests.memory.support import (
    DOMAINS,
    MB,
    ROUNDS,
    Allocator,
    assert_near,
    assert_sound,
    held_by,
    in_child,
    installed_allocators,
    tagged,
)


@in_child
def test_nothing_is_installed_or_counted_before_enable():
    before = installed_allocators()
    memory.disable()
    memory.reset_peak()
    with tagged("audio"):
        snapshot = memory.snapshot()
    assert dataclasses.replace(snapshot, resident=None) == memory.Snapshot(0, 0, 0, 0, {}, False, None)
    assert "memory.enable()" in memory.why_off()
    assert installed_allocators() == before
    memory.enable()
    assert installed_allocators() != before
    assert (memory.why_off(), memory.snapshot().enabled) == (None, True)


@in_child
def test_bytes_go_to_the_current_tag_and_the_rest_to_misc():
    memory.enable()
    with tagged("audio"):
        kept = [bytes(MB)]
        with tagged("physics"):
            kept.append(bytes(3 * MB))
    kept.append(bytes(2 * MB))
    snapshot = memory.snapshot()
    assert_sound(snapshot)
    assert list(snapshot.tags) == ["physics", "misc", "audio"]
    for name, size in {"audio": MB, "misc": 2 * MB, "physics": 3 * MB}.items():
        assert_near(snapshot.tags[name], size)


@in_child
def test_a_free_is_credited_to_the_tag_that_allocated():
    memory.enable()
    with tagged("audio"):
        kept = [bytes(MB)]
    with tagged("physics"):
        kept.append(bytes(2 * MB))
        del kept[0]
    assert_near(held_by("audio"), 0)
    assert_near(held_by("physics"), 2 * MB)


@in_child
def test_allocations_and_frees_are_counted():
    memory.enable()
    first = memory.snapshot()
    kept = [object() for _ in range(50_000)]
    second = memory.snapshot()
    kept.clear()
    third = memory.snapshot()
    assert_near((second.allocations - second.frees) - (first.allocations - first.frees), 50_000, within=500)
    assert_near(third.frees - second.frees, 50_000, within=500)


@in_child
def test_the_peak_sees_between_snapshots_until_it_is_reset():
    memory.enable()
    kept = bytes(MB)
    bytes(5 * MB)
    memory.enable()
    assert_near(memory.snapshot().peak, 6 * MB)
    memory.reset_peak()
    del kept
    assert_near(memory.snapshot().peak, MB)
    memory.reset_peak()
    assert_near(memory.snapshot().peak, 0)


def check_against_a_model():
    """Random calls to all three allocators; each tag must hold exactly what was asked for."""
    rng = random.Random(5)
    allocators = [Allocator(prefix) for prefix in DOMAINS]
    sizes = [*range(70), 511, 512, 513, 2**15 - 1, 2**15, 2**15 + 1, MB]
    names = ["a", "b", "c"]
    slots = 300
    addresses = array.array("Q", [0] * slots)  # an int object would itself be counted
    owners = [None] * slots

    def step(name):
        slot, size, tag = rng.randrange(slots), rng.choice(sizes), memory.tag_for(name)
        allocator, address = allocators[slot % 3], addresses[slot]
        choices = [(allocator.realloc, address, size)]
        if address:
            choices += [(allocator.free, address)]
        else:
            choices += [(allocator.malloc, size), (allocator.calloc, size, 1), (allocator.calloc, 1, size)]
        choice = rng.choice(choices)
        call, arguments = choice[0], choice[1:]
        memory.swap_tag(tag)
        addresses[slot] = call(*arguments) or 0
        memory.swap_tag(0)
        owners[slot] = (name, size) if addresses[slot] else None

    for _ in range(200):
        step("older than the hook")
    memory.enable()
    for _ in range(200):
        step("warming caches")
    for _ in range(ROUNDS):
        for name in names * 100:
            step(name)
        expected = {name: sum(owner[1] for owner in owners if owner and owner[0] == name) for name in names}
        actual = {name: held_by(name) for name in names}
        assert actual == expected, (actual, expected)
    assert held_by("older than the hook") == 0


@in_child
def test_every_allocator_call_is_counted_once_and_to_the_byte():
    check_against_a_model()


@in_child(options=("-X", "dev"))
def test_the_count_is_the_same_over_the_debug_allocators():
    check_against_a_model()


@in_child(needs=sys.maxsize > 2**32)
def test_a_block_of_over_four_gigabytes_keeps_its_size():
    raw = Allocator("PyMem_Raw")
    memory.enable()
    with tagged("huge"):
        block = raw.malloc(2**32 + MB)  # never touched, so never resident
    assert_near(held_by("huge"), 2**32 + MB if block else 0)
    raw.free(block)
    assert_near(held_by("huge"), 0)


@in_child
def test_a_failed_request_changes_nothing():
    memory.enable()
    for allocator in map(Allocator, DOMAINS):
        with tagged("owner"):
            block = allocator.malloc(MB)
        with tagged("greedy"):
            assert allocator.malloc(sys.maxsize) is None
            assert allocator.calloc(sys.maxsize // 2, 2) is None
            assert allocator.realloc(block, sys.maxsize) is None
            allocator.free(None)
        assert_near(held_by("owner"), MB)
        assert_near(held_by("greedy"), 0)
        allocator.free(block)
        assert_near(held_by("owner"), 0)


@in_child
def test_a_buffer_belongs_to_whoever_last_resized_it():
    memory.enable()
    with tagged("maker"):
        buffer = bytearray(MB)
    with tagged("grower"):
        buffer *= 3
    assert_near(held_by("maker"), 0)
    assert_near(held_by("grower"), 3 * MB)


@in_child
def test_blocks_older_than_the_hook_are_not_subtracted():
    old = [bytes(size % 900) for size in range(20_000)]
    memory.enable()
    new = bytes(MB)
    old.clear()
    assert_near(memory.snapshot().live, len(new))


@in_child
def test_what_extensions_take_from_the_raw_allocator_is_counted():
    memory.enable()
    with tagged("saves"):
        compressor = zlib.compressobj()
    assert held_by("saves") > 200_000
    del compressor
    assert_near(held_by("saves"), 0)


@in_child
def test_disable_holds_the_figures_still():
    memory.enable()
    kept = [bytes(MB)]
    memory.disable()
    first = memory.snapshot()
    kept[0] = bytes(5 * MB)
    memory.disable()
    memory.reset_peak()
    assert dataclasses.replace(memory.snapshot(), resident=first.resident) == first
    assert_near(first.live, MB)
    assert not first.enabled
    assert "memory.enable()" in memory.why_off()


@in_child
def test_enabling_again_knows_what_was_freed_meanwhile():
    memory.enable()
    allocators = installed_allocators()
    with tagged("level"):
        kept = {"stays": bytes(MB), "goes": bytes(2 * MB), "grows": bytearray(MB)}
        memory.disable()
        kept["unseen"] = bytes(4 * MB)
        kept["grows"] *= 3
        del kept["goes"]
        memory.enable()
    assert_near(held_by("level"), MB)
    assert_near(memory.snapshot().peak, MB)
    kept.clear()
    assert_near(held_by("level"), 0)
    assert installed_allocators() == allocators


@in_child(needs=sys.platform == "linux")
def test_resident_shows_what_the_hook_cannot_see():
    memory.enable()
    before = memory.snapshot()
    with mmap.mmap(-1, 40 * MB) as pages:
        for offset in range(0, len(pages), mmap.PAGESIZE):
            pages[offset] = 1
        after = memory.snapshot()
    assert_near(after.live, before.live)
    assert_near(after.resident, before.resident + 40 * MB, within=20 * MB)
