"""How figures are written, in the terminal, in Markdown and on the chart alike."""

from .model import Metric
from .results import Outcome, Run, SideResult

QUICK_WARNING = (
    "A quick run only shows that the scripts work: its sizes are cut, and its figures mean nothing."
)


def number(value: float) -> str:
    """Three significant digits, or every digit before the point."""
    size = abs(value)
    if size >= 99.95 or size == 0:
        return f"{value:,.0f}"
    return f"{value:.{1 if size >= 9.995 else 2 if size >= 0.9995 else 3}f}"


def with_unit(text: str, unit: str) -> str:
    return text + unit if unit in ("x", "%", "") else f"{text} {unit}"


def heading(metric: Metric) -> str:
    return f"{metric.name} ({metric.unit})" if metric.unit else metric.name


def median(side: SideResult, metric: Metric) -> str:
    return number(side.medians()[metric.name]) if metric.name in side.samples else "-"


def spread(side: SideResult, metric: Metric) -> str:
    return f"±{side.spread(metric.name):.0%}" if len(side.samples.get(metric.name, ())) > 1 else ""


def goal(outcome: Outcome) -> str:
    text = f"{outcome.bound} {with_unit(f'{outcome.limit:,g}', outcome.unit)}"
    return text if outcome.build == "any" else f"{text}, {outcome.build}"


def measured(outcome: Outcome) -> str:
    return "-" if outcome.value is None else with_unit(number(outcome.value), outcome.unit)


def setting(run: Run) -> str:
    where = run.environment
    python = f"Python {where.python}{' free-threaded' * where.free_threaded}"
    commit = f", commit {where.commit}" if where.commit else ""
    return f"{python}, {'compiled' if where.compiled else 'interpreted'} core{commit}; {where.hardware}"
