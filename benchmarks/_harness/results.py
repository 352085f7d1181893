"""The results of a run, and their JSON file. A file holds all that is needed to show it again."""

import dataclasses
import json
import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .model import Metric

FORMAT = 1
AT = " at "  # in the name of an earlier side, between that of ours and the commit


class BadFile(Exception):
    """A file or a commit cannot be used. The message names it and says why."""


@dataclass
class Environment:
    python: str
    compiled: bool
    free_threaded: bool
    processor: str
    cores: int
    memory_gib: float
    system: str
    load_average: float
    """Over the minute before the run."""
    commit: str | None
    packages: dict[str, str]

    @property
    def label(self) -> str:
        version = ".".join(self.python.split(".")[:2]) + "t" * self.free_threaded
        return f"{version} {'compiled' if self.compiled else 'interpreted'}"

    @property
    def hardware(self) -> str:
        return f"{self.processor}, {self.cores} cores, {self.memory_gib:g} GiB, {self.system}"

    def is_build(self, build: str) -> bool:
        return build in ("any", "compiled" if self.compiled else "interpreted")


@dataclass
class SideResult:
    name: str
    role: str
    """That of its Side, or "earlier" for one of ours on the commit of `--against`."""
    note: str
    skipped: str | None = None
    error: str | None = None
    samples: dict[str, list[float]] = field(default_factory=dict)
    """By metric, a value for each round."""

    def medians(self) -> dict[str, float]:
        return {metric: statistics.median(values) for metric, values in self.samples.items()}

    def spread(self, metric: str) -> float:
        """Half the distance from the lowest sample to the highest, as a share of the median."""
        values = self.samples[metric]
        middle = abs(statistics.median(values))
        return (max(values) - min(values)) / 2 / middle if middle else 0.0


@dataclass
class Outcome:
    text: str
    bound: str
    limit: float
    unit: str
    build: str
    value: float | None
    verdict: str
    """met, missed, not judged (a quick run, or another build's target) or not measured."""


@dataclass
class Result:
    name: str
    title: str
    metrics: list[Metric]
    sides: list[SideResult]
    targets: list[Outcome] = field(default_factory=list)
    work: str = ""
    error: str | None = None

    @property
    def failed(self) -> bool:
        return self.error is not None or any(side.error is not None for side in self.sides)

    def side(self, name: str) -> SideResult | None:
        return next((side for side in self.sides if side.name == name), None)


@dataclass
class Run:
    date: str
    quick: bool
    environment: Environment
    results: list[Result] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.environment.label + ", quick" * self.quick

    def result(self, name: str) -> Result | None:
        return next((result for result in self.results if result.name == name), None)


def save(run: Run, path: Path) -> None:
    try:
        path.write_text(json.dumps({"format": FORMAT, **dataclasses.asdict(run)}, indent=1) + "\n", "utf-8")
    except OSError as error:
        raise BadFile(f"cannot write {path}: {error.strerror}") from None


def load(path: Path) -> Run:
    try:
        data = json.loads(path.read_bytes())
        if data["format"] != FORMAT:
            raise BadFile(
                f"{path} has format {data['format']!r}, and this suite reads {FORMAT}: run it again"
            )
        results = [_result(**result) for result in data["results"]]
        return Run(data["date"], data["quick"], Environment(**data["environment"]), results)
    except OSError as error:
        raise BadFile(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise BadFile(f"{path} is not a benchmark run: make one with --json FILE") from None


def _result(metrics: list[Any], sides: list[Any], targets: list[Any], **rest: Any) -> Result:
    result = Result(
        metrics=[Metric(**metric) for metric in metrics],
        sides=[SideResult(**side) for side in sides],
        targets=[Outcome(**target) for target in targets],
        **rest,
    )
    for side in result.sides:
        if not all(values and all(map(math.isfinite, values)) for values in side.samples.values()):
            raise ValueError(side.name)
    return result
