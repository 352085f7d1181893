"""Results as rich tables. Everything is passed as Text, so that nothing in a file is taken for markup."""

from collections import Counter

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from . import wording
from .model import Metric
from .results import AT, Outcome, Result, Run, SideResult

_VERDICTS = {"met": "bold green", "missed": "bold red"}
_CHECKS = {"pass": "bold green", "FAIL": "bold red", "skip": "yellow"}
_ROLES = {"ours": "cyan", "reference": "dim", "earlier": "blue"}


def show_setting(console: Console, run: Run) -> None:
    console.print(Text(wording.setting(run), "bold"))
    if run.quick:
        console.print(Text(wording.QUICK_WARNING, "yellow"))
        return
    console.print(Text("Each figure is a median, ± half the range of its rounds.", "dim"))
    if (load := run.environment.load_average) > run.environment.cores / 2:
        console.print(Text(f"The load average was {load} at the start: expect noisy figures.", "yellow"))


def show_result(console: Console, result: Result) -> None:
    _title(console, result)
    sides = [side for side in result.sides if side.samples and side.role != "earlier"]
    if sides and result.error is None:
        console.print(_figures(result, sides))
        if earlier := [side for side in result.sides if side.samples and side.role == "earlier"]:
            pairs = [(old, result.side(old.name.rpartition(AT)[0])) for old in earlier]
            console.print(_changes(result, pairs, earlier[0].name.rpartition(AT)[2], "now"))
        console.print(Text(f"Same work on every side: {result.work}.", "dim"))
    notes: dict[tuple[str, str], list[str]] = {}  # sides with the same note share a line
    for side in result.sides:
        if side.skipped is not None:
            notes.setdefault((f"skipped, {side.skipped}", "yellow"), []).append(side.name)
        elif side.note:
            notes.setdefault((side.note, "dim"), []).append(side.name)
    for (note, style), names in notes.items():
        console.print(Text(f"{'; '.join(names)}: {note}.", style))
    _errors(console, result)
    if result.targets:
        console.print(_targets([(outcome.text, outcome) for outcome in result.targets]))


def show_check(console: Console, result: Result) -> None:
    """One entry in a quick run's list: whether every side ran, and did the same work."""
    verdict = _check_of(result)
    ran = "; ".join(side.name for side in result.sides if side.samples)
    line = Text.assemble((f"{verdict:6}", _CHECKS[verdict]), f"{result.name:20}", (ran, "dim"))
    console.print(line, no_wrap=True, overflow="ellipsis")
    skipped: dict[str, list[str]] = {}
    for side in result.sides:
        if side.skipped is not None:
            skipped.setdefault(side.skipped, []).append(side.name)
    for why, names in skipped.items():
        console.print(Padding.indent(Text(f"skipped {'; '.join(names)}: {why}", "yellow"), 6))
    _errors(console, result)


def show_checks_summary(console: Console, run: Run) -> None:
    counts = Counter(map(_check_of, run.results))
    console.print(
        Text(f"{counts['pass']} passed, {counts['FAIL']} failed, {counts['skip']} skipped.", "bold")
    )


def _check_of(result: Result) -> str:
    return "FAIL" if result.failed else "pass" if any(side.samples for side in result.sides) else "skip"


def _errors(console: Console, result: Result) -> None:
    for side in result.sides:
        if side.error is not None:
            console.print(Text(f"{side.name} failed:", "bold red"))
            console.print(Padding.indent(Text(side.error), 2))
    if result.error is not None:
        console.print(Text(f"Failed: {result.error}", "bold red"))


def show_summary(console: Console, run: Run) -> None:
    outcomes = [(f"{result.name}: {each.text}", each) for result in run.results for each in result.targets]
    console.print()
    if len(run.results) > 1 and (missed := [pair for pair in outcomes if pair[1].verdict == "missed"]):
        console.print(Text("Missed targets", "bold"))
        console.print(_targets(missed))
    if counts := Counter(outcome.verdict for _, outcome in outcomes):
        told = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
        console.print(Text(f"Targets: {told}.", "bold"))
    if failed := [result.name for result in run.results if result.failed]:
        console.print(Text(f"Failed: {', '.join(failed)}.", "bold red"))


def show_comparison(console: Console, before: Run, after: Run) -> None:
    console.print(Text(f"Before: {wording.setting(before)}\nAfter:  {wording.setting(after)}", "bold"))
    console.print(Text("A change is called better or worse only if the runs' ranges do not overlap.", "dim"))
    if before.quick or after.quick:
        console.print(Text(wording.QUICK_WARNING, "yellow"))
    if before.environment.hardware != after.environment.hardware:
        console.print(Text("The runs are from different machines.", "yellow"))
    for new in after.results:
        if (old := before.result(new.name)) is not None:
            _compare(console, old, new)
    names = [{result.name for result in run.results} for run in (before, after)]
    if alone := sorted(names[0] ^ names[1]):
        console.print(Text(f"\nIn only one of the runs: {', '.join(alone)}.", "yellow"))


def _compare(console: Console, old: Result, new: Result) -> None:
    _title(console, new)
    if old.error or new.error or old.work != new.work:
        works = " against ".join(result.error or result.work or "nothing" for result in (old, new))
        console.print(Text(f"Not comparable, because the work differs: {works}.", "yellow"))
        return
    pairs = [(old.side(side.name) or SideResult(side.name, side.role, ""), side) for side in new.sides]
    console.print(_changes(new, pairs, "before", "after"))
    earlier_targets = {(each.text, each.build): each for each in old.targets}
    table = _table(["target", "goal"], ["before", "after"])
    for outcome in new.targets:
        if (was := earlier_targets.get((outcome.text, outcome.build))) is not None:
            cells = [Text.assemble(wording.measured(each), " ", _verdict(each)) for each in (was, outcome)]
            table.add_row(Text(outcome.text), Text(wording.goal(outcome)), *cells)
    if table.rows:
        console.print(table)


def _changes(result: Result, pairs: list[tuple[SideResult, SideResult]], before: str, after: str) -> Table:
    table = _table(["", ""], [before, after, "change", ""])
    for old, new in pairs:
        metrics = [each for each in result.metrics if each.name in new.samples or each.name in old.samples]
        for metric in metrics:
            name = Text(new.name if metric is metrics[0] else "", _ROLES.get(new.role, ""))
            cells = [wording.heading(metric), wording.median(old, metric), wording.median(new, metric)]
            table.add_row(name, *map(Text, cells), *_change(old, new, metric))
    return table


def _change(old: SideResult, new: SideResult, metric: Metric) -> tuple[Text, Text]:
    before, after = old.samples.get(metric.name), new.samples.get(metric.name)
    if not before or not after:
        return Text("-"), Text()
    start, end = old.medians()[metric.name], new.medians()[metric.name]
    change = Text(f"{(end - start) / abs(start):+.0%}" if start else "-")
    rose, fell = min(after) > max(before), max(after) < min(before)
    if metric.better == "neither" or min(len(before), len(after)) < 2 or not (rose or fell):
        return change, Text()
    return change, Text("better", "green") if rose == (metric.better == "higher") else Text("worse", "red")


def _title(console: Console, result: Result) -> None:
    console.print(Text.assemble("\n", (result.name, "bold magenta"), "  ", (result.title, "bold")))


def _figures(result: Result, sides: list[SideResult]) -> Table:
    if len(result.metrics) > len(sides):  # on its side, it fits 80 columns
        table = _table([""], [side.name for side in sides])
        for metric in result.metrics:
            table.add_row(Text(wording.heading(metric)), *(_figure(side, metric) for side in sides))
        return table
    first = result.metrics[0]
    base = sides[0].medians().get(first.name) if len(result.metrics) == 1 else None
    table = _table([""], [*map(wording.heading, result.metrics), *(["relative"] if base else [])])
    for side in sides:
        cells = [_figure(side, metric) for metric in result.metrics]
        if base:
            cells.append(Text(f"{wording.number(side.medians()[first.name] / base)}x"))
        table.add_row(Text(side.name), *cells, style=_ROLES.get(side.role))
    return table


def _figure(side: SideResult, metric: Metric) -> Text:
    spread = wording.spread(side, metric)
    return Text.assemble(wording.median(side, metric), (f" {spread:>4}" if spread else "", "dim"))


def _targets(outcomes: list[tuple[str, Outcome]]) -> Table:
    table = _table(["target", "goal"], ["measured", ""])
    for text, each in outcomes:
        table.add_row(Text(text), Text(wording.goal(each)), Text(wording.measured(each)), _verdict(each))
    return table


def _verdict(outcome: Outcome) -> Text:
    return Text(outcome.verdict, _VERDICTS.get(outcome.verdict, "dim"))


def _table(words: list[str], figures: list[str]) -> Table:
    table = Table(box=box.ROUNDED, border_style="dim")
    for heading in words:
        table.add_column(Text(heading), overflow="fold")
    for heading in figures:
        table.add_column(Text(heading), justify="right", overflow="fold")
    return table
