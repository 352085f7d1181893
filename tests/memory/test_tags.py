import sys
import sysconfig
import threading
import warnings

from kerosene_async import memory
from tests.memory.support import MB, assert_near, held_by, in_child, running, tagged


def test_the_public_names_are_these():
    assert memory.__all__ == ["Snapshot", "disable", "enable", "reset_peak", "snapshot"]
    # pytest adds names that begin with @ where it rewrites the package, as it may do to a plugin.
    shown = {name for name in vars(memory) if not name.startswith(("_", "@"))}
    assert shown - set(memory.__all__) == {"MISC_TAG", "start_tracking", "swap_tag", "tag_for", "why_off"}


@in_child(compiled=False)
def test_racing_threads_agree_on_one_tag_for_each_name():
    sys.setswitchinterval(1e-5)
    names = [f"module {number}" for number in range(300)]
    barrier, answers = threading.Barrier(4), []

    def ask():
        barrier.wait()
        answers.append([memory.tag_for(name) for name in names])

    with running(*[ask] * 4):
        pass
    assert answers == [list(range(1, 301))] * 4
    assert memory.tag_for("misc") == 0


@in_child
def test_names_past_the_limit_go_to_misc():
    tags = [memory.tag_for(str(number)) for number in range(1, memory._TAG_LIMIT + 50)]
    assert tags == [*range(1, memory._TAG_LIMIT), *[0] * 50]
    last = str(memory._TAG_LIMIT - 1)
    memory.enable()
    with tagged(last):
        kept = [bytes(MB)]
    with tagged("one too many"):
        kept.append(bytes(5 * MB))
    assert_near(held_by(last), MB)
    assert_near(held_by("misc"), 5 * MB, within=MB)
    assert len(memory.snapshot().tags) == memory._TAG_LIMIT


@in_child
def test_swap_returns_the_previous_tag_of_its_own_thread():
    audio, seen = memory.tag_for("audio"), []
    assert memory.swap_tag(audio) == 0
    with running(lambda: seen.append(memory.swap_tag(memory.tag_for("physics")))):
        pass
    assert seen == [0]
    assert memory.swap_tag(0) == audio


@in_child
def test_a_tag_set_before_enable_is_in_force_after_it():
    with tagged("audio"):
        memory.enable()
        kept = bytes(MB)
    assert_near(held_by("audio"), len(kept))


@in_child
def test_swap_refuses_what_is_not_a_tag_and_keeps_the_current_one():
    import pytest

    memory.swap_tag(7)
    for bad in (-1, memory._TAG_LIMIT, 2**80):
        with pytest.raises(ValueError, match=f"{bad} is not a memory tag.*tag_for"):
            memory.swap_tag(bad)
    with pytest.raises(TypeError, match="str"):
        memory.swap_tag("audio")
    assert memory.swap_tag(0) == 7


@in_child(compiled=False)
def test_without_the_hook_enable_warns_once_and_the_program_goes_on():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        memory.enable()
        memory.enable()
    assert [(each.category, each.filename) for each in caught] == [(RuntimeWarning, __file__)]
    assert str(caught[0].message) == memory.why_off()
    assert "not compiled" in memory.why_off()
    with tagged("audio"):
        memory.reset_peak()
        snapshot = memory.snapshot()
    memory.disable()
    assert (snapshot.enabled, snapshot.live) == (False, 0)


@in_child(needs=bool(sysconfig.get_config_var("Py_GIL_DISABLED")))
def test_the_gil_stays_off():
    memory.enable()
    assert not sys._is_gil_enabled()
