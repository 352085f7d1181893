"""Every script works. Nothing here says anything about speed."""

import signal
import subprocess
import sys

import pytest

from benchmarks._harness import suite
from benchmarks._harness.cli import main
from benchmarks._harness.results import load
from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("name", suite.NAMES)
def test_every_side_runs_and_does_the_same_work(name, tmp_path, capsys):
    assert main([name, "--quick", "--json", str(tmp_path / "run.json")]) == 0, capsys.readouterr().out
    [result] = load(tmp_path / "run.json").results
    if not (present := [side for side in result.sides if side.skipped is None]):
        pytest.skip(result.sides[0].skipped)
    assert {metric for side in present for metric in side.samples} == {each.name for each in result.metrics}
    if present == result.sides:
        assert all(outcome.value is not None for outcome in result.targets)


def test_every_script_is_in_the_suite_and_in_the_manual():
    scripts = {path.stem for path in (ROOT / "benchmarks").glob("[a-z]*.py")} - {"soak", "benchmarks"}
    assert scripts == set(suite.NAMES)
    manual = (ROOT / "docs" / "benchmarks.md").read_text()
    assert [name for name in suite.NAMES if f"`{name}`" not in manual] == []


@pytest.mark.slow
@pytest.mark.parametrize("how", ["file", "module"])
def test_a_script_runs_alone(how, tmp_path):
    script = [ROOT / "benchmarks" / "yield_cost.py"] if how == "file" else ["-m", "benchmarks.yield_cost"]
    folder = tmp_path if how == "file" else ROOT
    done = subprocess.run([sys.executable, *script, "--quick"], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "maybe_yield" in done.stdout
    assert "spawn_join" not in done.stdout


@pytest.mark.slow
def test_ctrl_c_keeps_the_benchmarks_that_have_finished(tmp_path):
    file = tmp_path / "run.json"
    command = [
        sys.executable,
        "-u",
        "-m",
        "benchmarks",
        "queue_ping_pong",
        "frames",
        "--quick",
        "--json",
        file,
    ]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        next(line for line in process.stdout if "queue_ping_pong" in line)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert (process.returncode, errors) == (130, "Interrupted.\n")
    assert load(file).results[0].name == "queue_ping_pong"
