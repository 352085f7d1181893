"""The dashboard: two readings of an engine, as rich panels."""

import io
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import set_cell_size
from rich.console import Console
from rich.panel import Panel
from rich.text import Text

from .. import _time
from .._assembly import EngineStats
from .._core import Priority
from ..memory import Snapshot
from ._text import Row, duration, one_line, pace, resident, size, table

_BORDERS = 4  # the columns that a panel takes from its text


class Reading(NamedTuple):
    at: float
    stats: EngineStats
    memory: Snapshot
    paused: bool
    scale: float
    budget: float  # the seconds that a frame may take; 0 if uncapped

    def rate(self, before: "Reading", growth: float) -> float:
        """A growth since `before`, per second. A scene may have taken the name of one that has ended."""
        return max(growth, 0) / max(self.at - before.at, _time.MILLISECOND)


class Dashboard:
    def __init__(self, encoding: str | None, color: bool) -> None:
        self._console = Console(
            file=io.TextIOWrapper(io.BytesIO(), encoding),  # tells rich which characters it may use
            force_terminal=color,
            color_system="auto" if color else None,
            legacy_windows=False,  # prompt_toolkit turns escape sequences on whenever it writes
        )
        self._bars = "_.-=+*#" if self._console.options.ascii_only else "▁▂▃▄▅▆▇█"

    def render(self, before: Reading, now: Reading, width: int, height: int) -> list[str]:
        """The frames come first. The lists of threads and modules get the room that the rest leaves."""
        column = width // 2 if width // 2 > height else width  # two columns, unless the area is upright
        top, mail = self._frames(now, width), self._panel(column, "mail", _mail(now))
        jobs = self._table(column, f"jobs: {now.stats.jobs.live:,} live", _jobs(before, now), height)
        room = height - len(top)
        for_threads, for_modules = room - len(jobs), room - len(mail)
        if column == width:
            for_threads = for_modules = (room - len(jobs) - len(mail)) // 2
        left = jobs + self._table(column, "threads and pools", _threads(before, now), for_threads)
        right = self._table(column, "modules", _modules(before, now), for_modules) + mail
        pairs = itertools.zip_longest(left, right, fillvalue=" " * column)
        below = left + right if column == width else [(one + other).rstrip() for one, other in pairs]
        return (top + below)[:height]

    def _panel(self, width: int, title: str, *lines: Text) -> list[str]:
        body = Text("\n", no_wrap=True, overflow="crop").join(lines)
        self._console.size = (width, self._console.height)
        with self._console.capture() as captured:
            self._console.print(
                Panel(body, title=Text(title, "bold"), title_align="left", border_style="cyan")
            )
        return captured.get().splitlines()

    def _table(self, width: int, title: str, rows: Sequence[Row], height: int) -> list[str]:
        """The first column takes the width that the figures leave."""
        most = max(height - 2, 2)  # within the borders
        names = [one_line(str(row[0])) for row in rows[:most]]
        figures = table("", (row[1:] for row in rows[:most])).split("\n")
        if len(rows) > most:
            names[-1], figures[-1] = f"and {len(rows) - most + 1} more", ""
        room = max(width - _BORDERS - len(figures[0]) - 1, 8)
        lines = (
            Text(f"{set_cell_size(name, room)} {rest}") for name, rest in zip(names, figures, strict=True)
        )
        return self._panel(width, title, *lines)

    def _frames(self, now: Reading, width: int) -> list[str]:
        frames, times = now.stats.frames, now.stats.frames.time
        summary = (
            f"{frames.fps:.1f} fps  p50 {duration(times.p50)}  p99 {duration(times.p99)}  "
            f"max {duration(times.max)}  {frames.overruns:,} over budget"
        )
        held = f"live {size(now.memory.live)}, peak {size(now.memory.peak)}"
        memory = (held if now.memory.enabled else "memory tracking is off") + resident(now.memory, ", ")
        pauses = f"  gc max {duration(now.stats.gc.pause.max)}"
        chart = self._chart(frames.recent, now.budget, width - _BORDERS)
        title = f"frame {frames.count}{pace(now.paused, now.scale)}"
        return self._panel(width, title, Text(summary), chart, Text(memory + pauses))

    def _chart(self, samples: Sequence[float], budget: float, width: int) -> Text:
        """Each bar is the worst of its frames, so no hitch falls between two. A full bar is the budget."""
        each = max(1, -(-len(samples) // max(width, 1)))
        worst = [max(samples[at : at + each]) for at in range(0, len(samples), each)]
        full = budget or max(worst, default=0.0) or 1.0
        chart = Text()
        for late, run in itertools.groupby(worst, lambda seconds: 0 < budget < seconds):
            levels = (min(int(seconds / full * len(self._bars)), len(self._bars) - 1) for seconds in run)
            chart.append("".join(self._bars[level] for level in levels), "red" if late else "green")
        return chart


def _jobs(before: Reading, now: Reading) -> list[Row]:
    jobs, then = now.stats.jobs, before.stats.jobs
    shares = {each: now.rate(before, jobs.seconds[each] - then.seconds[each]) for each in Priority}
    rows = [(each.name, f"{jobs.ready[each]:,}", f"{share:6.1%}") for each, share in shares.items()]
    return [("priority", "ready", "time"), *rows]


def _modules(before: Reading, now: Reading) -> list[Row]:
    """The busiest come first. Those within a percent keep their order, so that the list holds still."""
    modules, memory = now.stats.modules, now.memory
    then = {name: each.seconds for name, each in before.stats.modules.items()}
    shares = {name: now.rate(before, each.seconds - then.get(name, 0.0)) for name, each in modules.items()}
    rows: list[Row] = [("module", "jobs", "time", "memory")]
    for name in sorted(shares, key=lambda name: -round(shares[name], 2)):
        held = size(memory.tags.get(name, 0)) if memory.enabled else "-"
        rows.append((name, f"{modules[name].jobs:,}", f"{shares[name]:6.1%}", held))
    return rows


def _threads(before: Reading, now: Reading) -> list[Row]:
    stats = now.stats
    completed = {pool.name: pool.completed for pool in before.stats.pools}
    rows = [(each.name, "", "", f"{each.rate:.0f}/{each.hz:g} Hz") for each in stats.tickers]
    for pool in stats.pools:
        rate = now.rate(before, pool.completed - completed.get(pool.name, 0))
        rows.append((pool.name, f"{pool.running}/{pool.workers}", f"{pool.queued:,}", f"{rate:,.0f}/s"))
    names = (each.name.removeprefix("kerosene-") for each in stats.threads)
    rows += [(name, "", "", "") for name in names if name not in {each.name for each in stats.tickers}]
    return [("name", "busy", "queue", "rate"), *rows]


def _mail(now: Reading) -> Text:
    mail = now.stats.mail
    return Text(f"{mail.per_second:,.0f}/s, {mail.pending:,} pending, {mail.dropped:,} dropped")
