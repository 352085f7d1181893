"""The dashboard: two readings of an engine, as rich panels."""

import io
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from .._assembly import EngineStats
from .._core import Priority
from ..memory import Snapshot
from ._text import duration, one_line, size
from ._views import pace, resident

_TWO_COLUMNS = 76  # the least width for them
_FRAMES_HEIGHT, _JOBS_HEIGHT, _MAIL_HEIGHT, _TRIM = 5, 6, 3, 3  # the trim is two borders and a heading


@dataclass(frozen=True, slots=True)
class Reading:
    at: float
    stats: EngineStats
    memory: Snapshot
    paused: bool
    scale: float
    budget: float
    """The seconds that a frame may take; 0 if uncapped."""


class Dashboard:
    def __init__(self, encoding: str | None, color: bool, give_way: Callable[[], Awaitable[None]]) -> None:
        self._console = Console(
            file=io.TextIOWrapper(io.BytesIO(), encoding),  # tells rich which characters it may use
            force_terminal=color,
            color_system="auto" if color else None,
            legacy_windows=False,  # prompt_toolkit turns escape sequences on whenever it writes
        )
        self._bars = "_.-=+*#" if self._console.options.ascii_only else "▁▂▃▄▅▆▇█"
        self._give_way = give_way

    async def render(self, before: Reading, now: Reading, width: int, height: int) -> list[str]:
        span = max(now.at - before.at, 1e-9)
        rest = height - _FRAMES_HEIGHT - _TRIM
        if width >= _TWO_COLUMNS:
            column, thread_rows, module_rows = width // 2, rest - _JOBS_HEIGHT, rest - _MAIL_HEIGHT
        else:
            column = width
            thread_rows = module_rows = (rest - _TRIM - _JOBS_HEIGHT - _MAIL_HEIGHT) // 2
        top = await self._lines(width, self._frames(now, width))
        left = await self._lines(column, _jobs(before, now, span), _threads(before, now, span, thread_rows))
        right = await self._lines(column, _modules(before, now, span, module_rows), _mail(now))
        pairs = itertools.zip_longest(left, right, fillvalue=" " * column)
        below = [(one + other).rstrip() for one, other in pairs] if column < width else left + right
        return (top + below)[:height]

    async def _lines(self, width: int, *panels: Panel) -> list[str]:
        self._console.size = (width, 1000)
        with self._console.capture() as captured:
            for panel in panels:
                await self._give_way()
                self._console.print(panel)
        return captured.get().splitlines()

    def _frames(self, now: Reading, width: int) -> Panel:
        frames, gc = now.stats.frames, now.stats.gc
        times = frames.time
        summary = (
            f"{frames.fps:.1f} fps  p50 {duration(times.p50)}  p99 {duration(times.p99)}  "
            f"max {duration(times.max)}  {frames.overruns:,} over budget"
        )
        held = f"live {size(now.memory.live)}, peak {size(now.memory.peak)}"
        memory = (held if now.memory.enabled else "memory tracking is off") + resident(now.memory, ", ")
        pauses = "" if gc is None else f"  gc max {duration(gc.pause.max)}"
        lines = (_text(summary), self._chart(frames.recent, now.budget, width - 4), _text(memory + pauses))
        return _panel(f"frame {frames.count}{pace(now.paused, now.scale)}", Group(*lines))

    def _chart(self, samples: Sequence[float], budget: float, width: int) -> Text:
        """Each bar is the worst of its frames, so no hitch falls between two. A full bar is the budget."""
        each = max(1, -(-len(samples) // max(width, 1)))
        worst = [max(samples[at : at + each]) for at in range(0, len(samples), each)]
        full = budget or max(worst, default=0.0) or 1.0
        chart = _text("")
        for late, run in itertools.groupby(worst, lambda seconds: 0 < budget < seconds):
            levels = (min(int(seconds / full * len(self._bars)), len(self._bars) - 1) for seconds in run)
            chart.append("".join(self._bars[level] for level in levels), "red" if late else "green")
        return chart


def _text(text: object) -> Text:
    """Never markup."""
    return Text(one_line(str(text)), no_wrap=True, overflow="crop")


def _panel(title: str, body: RenderableType) -> Panel:
    return Panel(body, box.ROUNDED, title=Text(title, "bold cyan"), title_align="left", border_style="cyan")


def _table(heading: Sequence[str], rows: Sequence[Sequence[Any]], most: int) -> Table:
    if len(rows) > (most := max(most, 1)):
        rows = [*rows[: most - 1], (f"and {len(rows) - most + 1} more",)]
    table = Table(box=None, expand=True, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column(heading[0], ratio=1, no_wrap=True, overflow="crop")
    for title in heading[1:]:
        table.add_column(title, justify="right", no_wrap=True, overflow="crop")
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _jobs(before: Reading, now: Reading, span: float) -> Panel:
    jobs, then = now.stats.jobs, before.stats.jobs
    rows = [
        (each.name, f"{jobs.ready[each]:,}", f"{(jobs.seconds[each] - then.seconds[each]) / span:6.1%}")
        for each in Priority
    ]
    return _panel(f"jobs: {jobs.live:,} live", _table(("priority", "ready", "time"), rows, 3))


def _modules(before: Reading, now: Reading, span: float, most: int) -> Panel:
    memory = now.memory
    then = {name: each.seconds for name, each in before.stats.modules.items()}
    # A scene may be new since `before`, or have taken the name of one that has ended.
    seconds = {name: max(0.0, each.seconds - then.get(name, 0.0)) for name, each in now.stats.modules.items()}
    names = list(seconds) if len(seconds) <= most else sorted(seconds, key=lambda name: -seconds[name])
    rows = [
        (
            name,
            f"{now.stats.modules[name].jobs:,}",
            f"{seconds[name] / span:6.1%}",
            f"{size(memory.tags.get(name, 0)):>10}" if memory.enabled else "-",
        )
        for name in names
    ]
    return _panel("modules", _table(("module", "jobs", "time", "memory"), rows, most))


def _threads(before: Reading, now: Reading, span: float, most: int) -> Panel:
    stats = now.stats
    completed = {pool.name: pool.completed for pool in before.stats.pools}
    rows = [(each.name, "", "", f"{each.rate:.0f}/{each.hz:g} Hz") for each in stats.tickers]
    for pool in stats.pools:
        rate = max(0, pool.completed - completed.get(pool.name, 0)) / span
        rows.append((pool.name, f"{pool.running}/{pool.workers}", f"{pool.queued:,}", f"{rate:,.0f}/s"))
    names = (each.name.removeprefix("kerosene-") for each in stats.threads)
    rows += [(name, "", "", "") for name in names if name not in {each.name for each in stats.tickers}]
    return _panel("threads and pools", _table(("name", "busy", "queue", "rate"), rows, most))


def _mail(now: Reading) -> Panel:
    mail = now.stats.mail
    return _panel(
        "mail", _text(f"{mail.per_second:,.0f}/s, {mail.pending:,} pending, {mail.dropped:,} dropped")
    )
