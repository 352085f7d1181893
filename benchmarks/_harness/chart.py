"""The README's chart: a panel of bars for each headline benchmark in a run."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import wording
from .results import BadFile, Result, Run

# Down the left, then down the right: the benchmark, its metric and the panel's title.
LEFT = [
    ("open_world", "longest interval", "The longest frame in an open world"),
    ("frame_pacing", "p99 error", "Frame jitter at 60 Hz beside 200 busy jobs"),
    ("whole_service", "HIGH p99.9", "Urgent requests in a whole service"),
    ("host_latency", "p99", "Web request latency beside 200 busy jobs"),
]
RIGHT = [
    ("spawn_join", "time", "Spawn and join 1,000 jobs"),
    ("pool_calls", "one at a time", "Small calls on threads, one at a time"),
]
COLOURS = {"ours": "#e8590c", "peer": "#748196", "reference": "#ced4da"}


def draw(run: Run, path: Path) -> None:
    columns = [
        [(result, metric, title) for name, metric, title in column if (result := _usable(run, name))]
        for column in (LEFT, RIGHT)
    ]
    columns = [column for column in columns if column]
    if not columns:
        names = dict.fromkeys(name for name, _, _ in LEFT + RIGHT)
        raise BadFile(f"the run has nothing to chart: it needs one of {', '.join(names)}")
    heights = [[len(result.sides) + 1 for result, _, _ in column] for column in columns]
    figure = Figure(figsize=(6.2 * len(columns), 1.2 + 0.27 * max(map(sum, heights))), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.15, h_pad=0.08)
    parts = figure.subfigures(1, len(columns), squeeze=False)[0]
    for part, column, ratios in zip(parts, columns, heights, strict=True):
        panels = part.subplots(len(column), squeeze=False, height_ratios=ratios)[:, 0]
        for axes, panel in zip(panels, column, strict=True):
            _bars(axes, *panel)
    caption = wording.QUICK_WARNING if run.quick else "Medians; shorter is better."
    figure.supxlabel(f"{caption}\n{wording.setting(run)}", fontsize=8, color="#495057", parse_math=False)
    try:
        figure.savefig(path, dpi=130, facecolor="white")
    except (OSError, ValueError) as error:
        raise BadFile(f"cannot write {path}: {error}") from None


def _usable(run: Run, name: str) -> Result | None:
    result = run.result(name)
    return result if result and not result.error and any(side.samples for side in result.sides) else None


def _bars(axes: Axes, result: Result, metric: str, title: str) -> None:
    unit = next(each.unit for each in result.metrics if each.name == metric)
    sides = sorted((s for s in result.sides if metric in s.samples), key=lambda s: -s.medians()[metric])
    values = [side.medians()[metric] for side in sides]
    bars = axes.barh([s.name for s in sides], values, height=0.7, color=[COLOURS[s.role] for s in sides])
    axes.bar_label(bars, [wording.number(value) for value in values], padding=4, fontsize=9)
    for label, side in zip(axes.get_yticklabels(), sides, strict=True):
        label.set(fontsize=9, fontweight="bold" if side.role == "ours" else "normal", parse_math=False)
    told = f"{metric}, {unit}" if "p99" in metric else unit
    axes.set_title(f"{title} ({told})", loc="right", fontsize=10.5, fontweight="bold")
    axes.set(xticks=[], xlim=(0, max(values) * 1.15), ylim=(-0.6, len(sides) - 0.4))
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
