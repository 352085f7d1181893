import json
from pathlib import Path

import pytest

from benchmarks._harness import Metric
from benchmarks._harness.cli import main
from benchmarks._harness.results import Environment, Outcome, Result, Run, SideResult, load, save
from tests.support import ROOT


def make_run(ours=(90, 100, 110), compiled=True, work="1,000 jobs", quick=False):
    where = Environment("3.11.7", compiled, False, "A processor", 2, 8, "Linux", 0.0, None, {"trio": "1.0"})
    sides = [
        SideResult("kerosene", "ours", "", samples={"time": list(ours)}),
        SideResult("[bold]a|b", "peer", "lacks priorities", samples={"time": [1000, 2000, 3000]}),
        SideResult("trio", "peer", "", skipped="not installed: trio"),
    ]
    targets = [
        Outcome("near", "at least", 6, "x", "any", 20, "met"),
        Outcome("far", "at least", 60, "x", "any", 20, "missed"),
        Outcome("elsewhere", "at least", 2, "x", "free-threaded", 20, "not judged"),
    ]
    result = Result("spawn_join", "Spawn", [Metric("time", "ns")], sides, targets, work)
    return Run("2026-01-01T00:00:00+00:00", quick, where, [result])


@pytest.fixture
def saved(tmp_path):
    def saved(**changes):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        save(make_run(**changes), path)
        return str(path)

    return saved


@pytest.fixture
def output(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")

    def output(*arguments):
        assert main(arguments) == 0
        return capsys.readouterr().out

    return output


def line(text, word):
    return " ".join(next(each for each in text.splitlines() if word in each).replace("│", " ").split())


def test_a_saved_run_loads_unchanged(tmp_path):
    save(make_run(), tmp_path / "run.json")
    assert load(tmp_path / "run.json") == make_run()


def test_tables_show_medians_spread_skips_and_verdicts_with_names_as_text(saved, output):
    text = output("--show", saved())
    assert line(text, "kerosene") == "kerosene 100 ±10% 1.00x"
    assert line(text, "a|b") == "[bold]a|b 2,000 ±50% 20.0x"
    assert "trio: skipped, not installed: trio" in text
    assert line(text, "near") == "near at least 6x 20.0x met"
    assert line(text, "far") == "far at least 60x 20.0x missed"


@pytest.mark.parametrize(
    ("after", "told"),
    [((40, 50, 60), "50.0 -50% better"), ((190, 200, 210), "200 +100% worse"), ((105, 120, 130), "120 +20%")],
)
def test_a_comparison_calls_a_change_only_beyond_the_spread(saved, output, after, told):
    assert (
        line(output("--compare", saved(), saved(ours=after)), "kerosene") == f"kerosene time (ns) 100 {told}"
    )


def test_runs_of_different_work_are_not_compared(saved, output):
    text = output("--compare", saved(), saved(work="10 jobs"))
    assert "1,000 jobs against 10 jobs" in text
    assert "kerosene" not in text


def test_markdown_puts_runs_side_by_side(saved, output):
    lines = output("--markdown", saved(), saved(ours=[400], compiled=False)).splitlines()
    assert "| time (ns) | 3.11 compiled | 3.11 interpreted |" in lines
    assert "| kerosene | 100 ±10% | 400 |" in lines
    assert r"| [bold]a\|b | 2,000 ±50% | 2,000 ±50% |" in lines
    assert "| trio | skipped | skipped |" in lines
    assert "| `spawn_join` | far | at least 60x | 20.0x **missed** | 20.0x **missed** |" in lines


def test_markdown_keeps_the_caveats(saved, output):
    text = output("--markdown", saved())
    assert "- [bold]a|b: lacks priorities." in text.splitlines()
    assert line(text, "elsewhere").endswith("| 20.0x (not judged) |")


def test_showing_what_a_run_lacks_is_an_error(saved, capsys):
    assert main(["fork_join", "--show", saved()]) == 2
    assert "none of those benchmarks" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--show", "--markdown"])
def test_the_figures_of_a_quick_run_come_with_a_warning(saved, output, option):
    assert "mean nothing" in output(option, saved(quick=True))


def test_the_chart_shows_each_side_of_both_programs(output, tmp_path):
    pytest.importorskip("matplotlib")
    output("--chart", str(ROOT / "docs" / "results.json"), str(tmp_path / "chart.svg"))
    image = (tmp_path / "chart.svg").read_text()
    assert [image.count(f"{side}: ") for side in ("kerosene", "by hand", "plain asyncio")] == [2, 2, 2]


def test_a_run_that_was_saved_in_format_1_still_opens(output):
    file = str(Path(__file__).with_name("format_1.json"))
    assert "kerosene counters" in output("--show", file)
    assert "kerosene counters" in output("--markdown", file)
    assert "kerosene counters" in output("--compare", file, file)


def test_a_run_with_an_earlier_commit_shows_the_change(tmp_path, output):
    run = make_run()
    run.results[0].sides.append(
        SideResult("kerosene at abc123", "earlier", "", samples={"time": [190, 200, 210]})
    )
    save(run, tmp_path / "run.json")
    text = output("--show", str(tmp_path / "run.json"))
    assert line(text, "abc123") == "abc123 now change"
    assert line(text, "better") == "kerosene time (ns) 200 100 -50% better"


def test_a_commit_that_git_does_not_know_is_refused_before_measuring(capsys):
    assert main(["--against", "no-such-commit"]) == 2
    assert "does not know 'no-such-commit'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (None, "cannot read"),
        ("", "is not a benchmark run"),
        ("[1]", "is not a benchmark run"),
        (json.dumps({"format": 1, "results": [{}]}), "is not a benchmark run"),
        (json.dumps({"format": 2}), "has format 2"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(tmp_path, capsys, content, told):
    path = tmp_path / "run.json"
    if content is not None:
        path.write_text(content)
    assert main(["--show", str(path)]) == 2
    [message] = capsys.readouterr().err.splitlines()
    assert told in message
    assert str(path) in message


def test_a_json_file_that_cannot_be_made_is_refused_before_measuring(tmp_path, capsys):
    assert main(["--json", str(tmp_path / "missing" / "run.json")]) == 2
    assert capsys.readouterr().out == ""


def test_an_unknown_name_suggests_the_nearest(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["spawn_jion"])
    assert "did you mean spawn_join?" in capsys.readouterr().err


def test_a_quick_run_lists_what_passed_and_what_failed_and_shows_no_figure(monkeypatch, capsys):
    def run_benchmark(module, *_):
        [result] = make_run().results
        result.name = module.rpartition(".")[2]
        if result.name == "yield_cost":
            result.sides[1].error = "ValueError: broken"
        elif result.name == "fork_join":
            del result.sides[:2]
        return result

    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    monkeypatch.setattr("benchmarks._harness.cli.run_benchmark", run_benchmark)
    assert main(["spawn_join", "yield_cost", "fork_join", "--quick"]) == 1
    shown = capsys.readouterr().out
    verdicts = [line.split()[:2] for line in shown.splitlines() if line.startswith(("pass", "FAIL", "skip"))]
    assert verdicts == [["pass", "spawn_join"], ["FAIL", "yield_cost"], ["skip", "fork_join"]]
    assert "ValueError: broken" in shown
    assert "1 passed, 1 failed, 1 skipped." in shown
    assert "2,000" not in shown
