"""What a benchmark script is written with. The rest of this package runs the scripts and shows results."""

import sys
from pathlib import Path
from typing import NoReturn

from .model import Benchmark, Medians, Metric, Sample, Side, Target, figure, ratio
from .timing import TALLY, percentile, sized, timed

__all__ = [
    "TALLY",
    "Benchmark",
    "Medians",
    "Metric",
    "Sample",
    "Side",
    "Target",
    "figure",
    "percentile",
    "ratio",
    "run_script",
    "sized",
    "timed",
]


def run_script(path: str) -> NoReturn:
    """The command line of one script."""
    from .cli import main  # here, so that a measuring process never imports rich

    sys.exit(main(only=Path(path).stem))
