"""The command line of the suite, and of each script."""

import argparse
import contextlib
import datetime
import importlib
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table

from . import earlier, environment, suite, terminal
from .markdown import markdown
from .results import BadFile, Run, load, save
from .runner import run_benchmark


def main(arguments: Sequence[str] | None = None, *, only: str | None = None) -> int:
    """Returns 0 even if a target is missed; 1 if a side failed, 2 for bad input, and 130 after Ctrl-C."""
    parser = _parser(only)
    options = parser.parse_args(arguments)
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    try:
        names = suite.select(options.names)
    except LookupError as error:
        parser.error(str(error))
    reading = options.list or options.show or options.compare or options.markdown or options.chart
    if reading and (options.quick or options.json or options.against or options.rounds):
        parser.error(
            "--quick, --json, --against and --rounds are for measuring: make a run, then read its file"
        )
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    if options.chart and importlib.util.find_spec("matplotlib") is None:
        parser.error('--chart needs matplotlib: pip install -e ".[bench]"')
    try:
        if reading:
            _read(console, options, names)
            return 0
        return _measure(console, names, options)
    except BadFile as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


def _parser(only: str | None) -> argparse.ArgumentParser:
    if only is None:
        parser = argparse.ArgumentParser(
            "python -m benchmarks",
            description="Measure kerosene_async beside its peers.",
        )
        told = f"a benchmark, or a group: {', '.join(suite.GROUPS)} (default: all)"
        parser.add_argument("names", nargs="*", metavar="NAME", help=told)
    else:
        parser = argparse.ArgumentParser(
            f"python -m benchmarks.{only}",
            description=importlib.import_module(f"benchmarks.{only}").__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.set_defaults(names=[only])
    parser.add_argument("--quick", action="store_true", help="only list which scripts pass and which fail")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the run, with every sample")
    parser.add_argument("--against", metavar="COMMIT", help="also run our sides on that commit, and compare")
    parser.add_argument(
        "--rounds", type=int, metavar="N", help="give every side N rounds, for steadier figures"
    )
    add = parser.add_argument_group("instead of measuring").add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="list the benchmarks")
    add("--show", type=Path, metavar="RUN", help="show a saved run again")
    add("--compare", type=Path, nargs=2, metavar=("BEFORE", "AFTER"), help="compare two saved runs")
    add("--markdown", type=Path, nargs="+", metavar="RUN", help="print saved runs side by side as Markdown")
    add("--chart", type=Path, nargs=2, metavar=("RUN", "IMAGE"), help="draw a saved run as a .png or .svg")
    return parser


def _measure(console: Console, names: list[str], options: argparse.Namespace) -> int:
    quick, file = options.quick, options.json
    if file is not None and (file.is_dir() or not file.parent.is_dir()):
        raise BadFile(f"cannot write {file}: --json needs the name of a file in a folder that exists")
    against = earlier.install(options.against) if options.against else None
    started = time.monotonic()
    run = Run(
        datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"), quick, environment.describe()
    )
    terminal.show_setting(console, run)
    for place, name in enumerate(names, 1):
        with _progress(console, f"{place}/{len(names)} {name}") as on_turn:
            module = f"benchmarks.{name}"
            run.results.append(
                run_benchmark(module, run.environment, quick, on_turn, against, options.rounds)
            )
        if file is not None:
            save(run, file)  # each time, so that an interrupted run keeps what it has
        (terminal.show_check if quick else terminal.show_result)(console, run.results[-1])
    (terminal.show_checks_summary if quick else terminal.show_summary)(console, run)
    saved = "" if file is None else f" Saved in {file}."
    console.print(f"It took {time.monotonic() - started:.0f} s.{saved}", markup=False, emoji=False)
    return int(any(result.failed for result in run.results))


@contextlib.contextmanager
def _progress(console: Console, label: str) -> Iterator[Callable[[str, int, int], None]]:
    columns = TextColumn(label), BarColumn(24), TaskProgressColumn(), TextColumn("[dim]{task.description}")
    # It is redrawn only between turns, so it takes no time from them.
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task("starting")

        def on_turn(side: str, done: int, total: int) -> None:
            progress.update(task, description=side, completed=done, total=total, refresh=True)

        yield on_turn


def _read(console: Console, options: argparse.Namespace, names: list[str]) -> None:
    def chosen(path: Path) -> Run:
        run = load(path)
        if options.names:
            run.results = [result for result in run.results if result.name in names]
        return run

    if options.list:
        table = Table("group", "name", "what it measures", box=None)
        for group, members in suite.GROUPS.items():
            for name in (name for name in members if name in names):
                table.add_row(group, name, importlib.import_module(f"benchmarks.{name}").BENCHMARK.title)
        console.print(table)
    elif options.show:
        run = chosen(options.show)
        if not run.results:
            raise BadFile(f"{options.show} has none of those benchmarks: name none to see what it has")
        terminal.show_setting(console, run)
        for result in run.results:
            terminal.show_result(console, result)
        terminal.show_summary(console, run)
    elif options.compare:
        terminal.show_comparison(console, *map(chosen, options.compare))
    elif options.markdown:
        print(markdown([chosen(path) for path in options.markdown]), end="")
    else:
        from .chart import draw

        draw(chosen(options.chart[0]), options.chart[1])
