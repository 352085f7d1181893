"""Runs one benchmark: a process for each side, taking turns so that only one is ever at work."""

import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from .earlier import Earlier
from .environment import ROOT
from .model import Benchmark, Medians, Sample, Target
from .results import AT, Environment, Outcome, Result, SideResult


class SideFailed(Exception):
    """A side's process ended without an answer. The message is what it printed."""


class Worker:
    def __init__(self, module: str, side: str, quick: bool, earlier: Earlier | None) -> None:
        folders = [earlier and earlier.folder, ROOT, os.environ.get("PYTHONPATH")]
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", module, side, "quick" if quick else "full"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(str(each) for each in folders if each)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            bufsize=0,
        )
        self._ready = False

    def wait_ready(self) -> None:
        if not self._ready:
            self._read()
            self._ready = True

    def sample(self) -> Sample:
        self.wait_ready()
        with contextlib.suppress(BrokenPipeError):  # then the read says why
            self._process.stdin.write(b"\n")
        return Sample(**self._read())

    def close(self) -> None:
        with self._process:
            self._process.kill()
        self._output.close()

    def _read(self) -> Any:
        if line := self._process.stdout.readline():
            return json.loads(line)
        code = self._process.wait()
        self._output.seek(0)
        printed = self._output.read().decode(errors="replace").strip()
        raise SideFailed(f"{printed}\nIts process ended with code {code}.".lstrip())


def run_benchmark(
    module: str,
    environment: Environment,
    quick: bool,
    on_turn: Callable[[str, int, int], None],
    earlier: Earlier | None = None,
    rounds: int | None = None,
) -> Result:
    """Measure a module's BENCHMARK. Before each turn, `on_turn` gets the side, turns done and their total."""
    benchmark: Benchmark = importlib.import_module(module).BENCHMARK
    sides = [SideResult(side.name, side.role, side.note, side.why_skipped()) for side in benchmark.sides]
    declared = {side.name: side.name for side in sides}
    for side in [side for side in sides if earlier and side.role == "ours"]:
        sides.append(SideResult(f"{side.name}{AT}{earlier.commit}", "earlier", "", side.skipped))
        declared[sides[-1].name] = side.name
    present = [side for side in sides if side.skipped is None]
    numbers = range(1) if quick else range(-1 if benchmark.warm_up else 0, rounds or benchmark.rounds)
    # Each round starts one side later, so that none is always first.
    turns = [(n, present[(n + i) % len(present)]) for n in numbers for i in range(len(present))]
    turns = [(n, side) for n, side in turns if side.role != "plain" or n <= 0 or rounds]
    works: dict[str, str] = {}  # each distinct account of the work, and the first side that gave it

    with contextlib.ExitStack() as stack:

        def start(side: SideResult) -> Worker:
            worker = Worker(module, declared[side.name], quick, earlier if side.role == "earlier" else None)
            return stack.enter_context(contextlib.closing(worker))

        kept = {} if benchmark.fresh else {side.name: start(side) for side in present}
        for worker in kept.values():
            with contextlib.suppress(SideFailed):  # it fails again at its turn
                worker.wait_ready()
        for done, (number, side) in enumerate(turns):
            if side.error is not None:
                continue
            on_turn(side.name, done, len(turns))
            worker = start(side) if benchmark.fresh else kept[side.name]
            try:
                sample = worker.sample()
            except SideFailed as failure:
                side.error, side.samples = str(failure), {}
                continue
            if benchmark.fresh:
                worker.close()
            works.setdefault(sample.work, side.name)
            if number >= 0:
                for metric, value in sample.values.items():
                    side.samples.setdefault(metric, []).append(value)

    for side in sides:
        if side.role == "earlier" and side.error is not None:  # as when that commit lacks a feature
            side.skipped, side.error = f"it fails there: {side.error.splitlines()[-2:][0]}", None
    result = Result(module.rpartition(".")[2], benchmark.title, list(benchmark.metrics), sides)
    if len(works) > 1:
        result.error = "the sides did different work: " + "; ".join(f"{s}: {w}" for w, s in works.items())
    else:
        result.work = next(iter(works), "")
    medians = {} if result.error else {side.name: side.medians() for side in sides if side.samples}
    result.targets = [judge(target, medians, environment, quick) for target in benchmark.targets]
    return result


def judge(target: Target, medians: Medians, environment: Environment, quick: bool) -> Outcome:
    try:
        value = target.measure(medians)
    except (KeyError, ZeroDivisionError):
        value = None
    if value is None:
        verdict = "not measured"
    elif quick or not environment.is_build(target.build):
        verdict = "not judged"
    else:
        met = value >= target.limit if target.bound == "at least" else value <= target.limit
        verdict = "met" if met else "missed"
    return Outcome(target.text, target.bound, target.limit, target.unit, target.build, value, verdict)
