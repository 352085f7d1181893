import dataclasses
import os
import sys

import pytest

from benchmarks._harness import TALLY, environment, percentile, timed
from benchmarks._harness.earlier import Earlier
from benchmarks._harness.runner import run_benchmark

MODULE = "tests.benchmarks.sample_suite"


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(case, quick=False, **options):
        monkeypatch.setenv("CASE", case)
        monkeypatch.setenv("TURNS", str(tmp_path / "turns"))
        where = dataclasses.replace(environment.describe(), compiled=True)
        result = run_benchmark(MODULE, where, quick, lambda *turn: None, **options)
        return result, [line.split() for line in (tmp_path / "turns").read_text().splitlines()]

    yield run
    sys.modules.pop(MODULE, None)


def verdicts(result):
    return [outcome.verdict for outcome in result.targets]


def test_sides_take_turns_each_in_a_process_that_ends_with_the_benchmark(run):
    result, turns = run("plain")
    assert [name for name, _ in turns] == ["ours", "peer", "peer", "ours", "ours", "peer"]
    assert result.side("peer").samples == {"time": [10, 20, 30]}
    assert len({pid for _, pid in turns}) == 2
    for _, pid in turns:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_targets_are_judged_on_medians_and_a_miss_is_no_failure(run):
    result, _ = run("plain")
    assert [outcome.value for outcome in result.targets] == [10, 2, None, 10]
    assert verdicts(result) == ["met", "missed", "not measured", "not judged"]
    assert not result.failed


def test_a_quick_run_takes_one_round_judges_nothing_and_skips_peers_by_name(run):
    result, turns = run("warm", quick=True)
    assert len(turns) == 2
    assert verdicts(result) == ["not judged", "not judged", "not measured", "not judged"]
    assert result.side("absent").skipped == "not installed: no_such_peer"
    assert result.side("future").skipped == "needs Python 3.99"


def test_a_plain_side_takes_one_round_unless_rounds_are_asked_for(run):
    assert run("untuned")[0].side("peer").samples == {"time": [10]}
    assert run("untuned", rounds=2)[0].side("peer").samples == {"time": [10, 20]}


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "kerosene_async.py").write_text("SLOWNESS = 7")
    return Earlier("abc123", tmp_path)


def test_our_sides_also_run_on_an_earlier_commit_and_no_target_is_judged_on_that(run, earlier):
    result, _ = run("old", earlier=earlier)
    assert {side.name: side.samples["time"] for side in result.sides if side.samples} == {
        "ours": [1, 2, 3],
        "peer": [10, 20, 30],
        "ours at abc123": [7, 14, 21],
    }
    assert result.targets[0].value == 10


def test_an_earlier_commit_that_lacks_a_feature_is_skipped_with_the_reason(run, earlier):
    result, _ = run("new feature", earlier=earlier)
    assert "no attribute 'to_thread'" in result.side("ours at abc123").skipped
    assert not result.failed


def test_the_warm_up_round_is_not_counted(run):
    result, _ = run("warm")
    assert result.side("ours").samples == {"time": [2, 3, 4]}


def test_a_fresh_benchmark_gets_a_new_process_for_each_sample(run):
    result, _ = run("fresh")
    assert result.side("ours").samples == {"time": [1, 1, 1]}


def test_sides_that_did_different_work_fail_the_benchmark_and_meet_no_target(run):
    result, _ = run("shirks")
    assert result.failed
    assert "ours: all; peer: less" in result.error
    assert set(verdicts(result)) == {"not measured"}


@pytest.mark.parametrize("case", ["raises", "dies"])
def test_a_side_that_fails_gives_no_figure_and_spares_the_others(run, case):
    result, _ = run(case)
    assert result.failed
    assert {"raises": "ValueError: [bold]broken", "dies": "code 7"}[case] in result.side("peer").error
    assert result.side("peer").samples == {}
    assert result.side("ours").samples == {"time": [1, 2, 3]}


async def test_a_repetition_that_does_too_little_is_an_error():
    async def once():
        TALLY.count += 9

    with pytest.raises(AssertionError, match="9 jobs instead of 10"):
        await timed(once, 10, "jobs")


def test_a_percentile_is_always_one_of_the_values():
    assert [percentile(range(200, 0, -1), rank) for rank in (50, 99, 100)] == [100, 198, 200]
    assert percentile([5], 99) == 5
