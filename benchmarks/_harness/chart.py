"""The README's chart: the frame times of the whole game, and the request times of the whole service."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from . import wording
from .programs import RANKS
from .results import BadFile, Run, SideResult

PANELS = {"whole_game": "A game: time to draw a frame", "whole_service": "A service: time to answer a lookup"}
COLOURS = {"ours": "#e8590c", "peer": "#1c7ed6", "plain": "#748196", "earlier": "#ffc078"}


def draw(run: Run, path: Path) -> None:
    panels = {
        PANELS[result.name]: sides
        for result in run.results
        if result.name in PANELS and not result.error
        if (sides := [side for side in result.sides if RANKS.keys() <= side.samples.keys()])
    }
    if not panels:
        raise BadFile(f"the run has nothing to chart: make one of {' or '.join(PANELS)}")
    figure = Figure(figsize=(5.6 * len(panels), 4.2), layout="constrained")
    for axes, title in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _curves(axes, title, panels[title])
    caption = wording.QUICK_WARNING if run.quick else "Medians of the rounds; lower is better."
    figure.supxlabel(f"{caption}\n{wording.setting(run)}", fontsize=8, color="#495057", parse_math=False)
    try:
        figure.savefig(path, dpi=130, facecolor="white")
    except (OSError, ValueError) as error:
        raise BadFile(f"cannot write {path}: {error}") from None


def _curves(axes: Axes, title: str, sides: list[SideResult]) -> None:
    for side in sides:
        medians = side.medians()
        lines, worst = medians["scheduling code"], wording.number(medians["worst"])
        label = f"{side.name}: {lines:.0f} lines, worst {worst} ms"
        axes.plot(list(RANKS), [medians[rank] for rank in RANKS], "o-", color=COLOURS[side.role], label=label)
    axes.set(yscale="log", ylabel="ms")
    axes.yaxis.set_major_formatter(ScalarFormatter())
    axes.set_title(title, fontweight="bold")
    axes.grid(axis="y", color="#e9ecef")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=9, loc="upper center", bbox_to_anchor=(0.5, -0.08))
