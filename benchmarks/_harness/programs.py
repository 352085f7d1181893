"""What the two whole programs share: their sides, their measures of cost, and their targets."""

import ast
import inspect
import multiprocessing
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

from .model import Metric, Sample, Side, Target, ratio

OURS, BY_HAND, PLAIN = "kerosene", "by hand", "plain asyncio"
RANKS = {"p50": 50, "p90": 90, "p99": 99, "p99.9": 99.9, "worst": 100}
COSTS = [Metric("memory", "MiB"), Metric("scheduling code", "lines")]


def sides(measure: Callable[[str], Sample], needs: Sequence[str]) -> list[Side]:
    """`measure` gets the name of the file in which a side is written."""
    return [
        Side(OURS, partial(measure, "natural"), "ours", needs),
        Side(
            BY_HAND,
            partial(measure, "by_hand"),
            "peer",
            needs,
            note="it uses a second core, and never frees an old cycle",
        ),
        Side(PLAIN, partial(measure, "plain"), "plain", needs),
    ]


def targets(delay: str, *work: str) -> list[Target]:
    return [
        Target(f"{delay}: by hand against ours", ratio(BY_HAND, OURS, delay), "at least", 2),
        Target(f"{delay}: plain against ours", ratio(PLAIN, OURS, delay), "at least", 10),
        *(
            Target(f"{each}: ours against by hand", ratio(OURS, BY_HAND, each), "at least", 1)
            for each in work
        ),
        Target("memory: ours against by hand", ratio(OURS, BY_HAND, "memory"), "at most", 1.2),
    ]


def peak_memory() -> float:
    """The highest resident size so far of this process, plus those of its pools' workers. Linux only."""
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    peaks = (re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()) for pid in pids)
    return sum(int(peak[1]) for peak in peaks) / 1024


def lines_of_code(module: ModuleType) -> int:
    """Without imports, docstrings, comments and blank lines, and however the statements are wrapped."""
    return sum(
        isinstance(node, ast.stmt)
        and not isinstance(node, ast.Import | ast.ImportFrom)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        for node in ast.walk(ast.parse(inspect.getsource(module)))
    )
