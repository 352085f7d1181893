"""What a benchmark declares: its sides, what it measures, and its targets."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Medians = Mapping[str, Mapping[str, float]]
"""By side, then by metric. A side that was skipped, or that failed, is absent."""


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    better: Literal["lower", "higher", "neither"] = "lower"


@dataclass(frozen=True)
class Sample:
    """One turn of one side."""

    values: dict[str, float]
    """By metric, in the metric's unit. A side leaves out what does not apply to it."""
    work: str
    """What was done, as counted during the turn. Every sample of a benchmark must say the same."""


@dataclass(frozen=True)
class Side:
    """One way to do the work. It runs in a process of its own."""

    name: str
    run: Callable[[], Sample]
    role: Literal["ours", "peer", "plain", "reference"] = "peer"
    """A plain side is asyncio with no tuning. It is so far behind that it takes one round only."""
    needs: Sequence[str] = ()
    """Modules without which it is skipped."""
    python: tuple[int, int] = (3, 11)
    note: str = ""

    def why_skipped(self) -> str | None:
        if sys.version_info < self.python:
            return f"needs Python {self.python[0]}.{self.python[1]}"
        missing = [name for name in self.needs if importlib.util.find_spec(name) is None]
        return f"not installed: {', '.join(missing)}" if missing else None


@dataclass(frozen=True)
class Target:
    text: str
    measure: Callable[[Medians], float]
    bound: Literal["at least", "at most"]
    limit: float
    unit: str = "x"
    build: Literal["any", "compiled", "interpreted"] = "any"
    """On other builds the figure is shown, but not judged."""


@dataclass(frozen=True)
class Benchmark:
    title: str
    metrics: Sequence[Metric]
    sides: Sequence[Side]
    targets: Sequence[Target] = ()
    rounds: int = 3
    warm_up: bool = False
    """Whether to begin with a round that is not counted."""
    fresh: bool = False
    """Whether each sample gets a new process. Otherwise a side keeps its process between rounds."""


def ratio(above: str, below: str, metric: str = "time") -> Callable[[Medians], float]:
    """One side's median over another's."""
    return lambda medians: medians[above][metric] / medians[below][metric]


def figure(side: str, metric: str) -> Callable[[Medians], float]:
    """One side's median."""
    return lambda medians: medians[side][metric]
