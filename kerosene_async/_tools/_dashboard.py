"""The dashboard: two readings of an engine, as rich panels."""

import io
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from .. import _time
from .._assembly import EngineStats
from .._core import Priority
from ..memory import Snapshot
from ._text import Row, duration, one_line, pace, resident, size


@dataclass(frozen=True, slots=True)
class Reading:
    at: float
    stats: EngineStats
    memory: Snapshot
    paused: bool
    scale: float
    budget: float
    """The seconds that a frame may take; 0 if uncapped."""

    def rate(self, before: "Reading", growth: float) -> float:
        """A growth since `before`, per second. A scene may have taken the name of one that has ended."""
        return max(growth, 0) / max(self.at - before.at, _time.MILLISECOND)


class Dashboard:
    """Draws one panel at a time. Before each, it awaits `give_way` with the seconds that a panel may take."""

    def __init__(
        self, encoding: str | None, color: bool, give_way: Callable[[float], Awaitable[None]]
    ) -> None:
        self._console = Console(
            file=io.TextIOWrapper(io.BytesIO(), encoding),  # tells rich which characters it may use
            force_terminal=color,
            color_system="auto" if color else None,
            legacy_windows=False,  # prompt_toolkit turns escape sequences on whenever it writes
        )
        self._bars = "_.-=+*#" if self._console.options.ascii_only else "▁▂▃▄▅▆▇█"
        self._give_way = give_way
        self._costs: dict[Callable[..., Panel], float] = {}  # the seconds that each panel last took

    async def render(self, before: Reading, now: Reading, width: int, height: int) -> list[str]:
        """The frames come first. The lists of threads and modules get the room that the rest leaves."""
        column = width // 2 if width // 2 > height else width  # two columns, unless the area is upright
        top = await self._draw(width, self._frames, now, width)
        jobs, mail = await self._draw(column, _jobs, before, now), await self._draw(column, _mail, now)
        trim = len(jobs) - len(Priority)  # the borders and the heading of a table
        room = height - len(top) - trim
        thread_rows, module_rows = room - len(jobs), room - len(mail)
        if column == width:
            thread_rows = module_rows = (room - trim - len(jobs) - len(mail)) // 2
        left = jobs + await self._draw(column, _threads, before, now, thread_rows)
        right = await self._draw(column, _modules, before, now, module_rows) + mail
        pairs = itertools.zip_longest(left, right, fillvalue=" " * column)
        below = left + right if column == width else [(one + other).rstrip() for one, other in pairs]
        return (top + below)[:height]

    async def _draw(self, width: int, panel: Callable[..., Panel], *args: object) -> list[str]:
        await self._give_way(max(self._costs.values(), default=0.0))
        began = _time.now()
        self._console.size = (width, self._console.height)
        with self._console.capture() as captured:
            self._console.print(panel(*args))
        self._costs[panel] = _time.now() - began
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
        pauses = f"  gc max {duration(gc.pause.max)}"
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
    """Rich would read a plain string as markup."""
    return Text(one_line(str(text)), no_wrap=True, overflow="crop")


def _panel(title: str, body: RenderableType) -> Panel:
    return Panel(body, title=Text(title, "bold cyan"), title_align="left", border_style="cyan")


def _table(heading: Sequence[str], rows: Sequence[Row], most: int) -> Table:
    if len(rows) > (most := max(most, 1)):
        rows = [*rows[: most - 1], (f"and {len(rows) - most + 1} more",)]
    table = Table(box=None, expand=True, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column(heading[0], ratio=1, no_wrap=True, overflow="crop")
    for title in heading[1:]:
        table.add_column(title, justify="right", no_wrap=True, overflow="crop")
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _jobs(before: Reading, now: Reading) -> Panel:
    jobs, then = now.stats.jobs, before.stats.jobs
    shares = {each: now.rate(before, jobs.seconds[each] - then.seconds[each]) for each in Priority}
    rows = [(each.name, f"{jobs.ready[each]:,}", f"{share:6.1%}") for each, share in shares.items()]
    return _panel(f"jobs: {jobs.live:,} live", _table(("priority", "ready", "time"), rows, len(rows)))


def _modules(before: Reading, now: Reading, most: int) -> Panel:
    modules, memory = now.stats.modules, now.memory
    then = {name: each.seconds for name, each in before.stats.modules.items()}
    shares = {name: now.rate(before, each.seconds - then.get(name, 0.0)) for name, each in modules.items()}
    rows = []
    for name in shares if len(shares) <= most else sorted(shares, key=lambda name: -shares[name]):
        held = size(memory.tags.get(name, 0)) if memory.enabled else "-"
        rows.append((name, f"{modules[name].jobs:,}", f"{shares[name]:6.1%}", held))
    return _panel("modules", _table(("module", "jobs", "time", "memory"), rows, most))


def _threads(before: Reading, now: Reading, most: int) -> Panel:
    stats = now.stats
    completed = {pool.name: pool.completed for pool in before.stats.pools}
    rows = [(each.name, "", "", f"{each.rate:.0f}/{each.hz:g} Hz") for each in stats.tickers]
    for pool in stats.pools:
        rate = now.rate(before, pool.completed - completed.get(pool.name, 0))
        rows.append((pool.name, f"{pool.running}/{pool.workers}", f"{pool.queued:,}", f"{rate:,.0f}/s"))
    names = (each.name.removeprefix("kerosene-") for each in stats.threads)
    rows += [(name, "", "", "") for name in names if name not in {each.name for each in stats.tickers}]
    return _panel("threads and pools", _table(("name", "busy", "queue", "rate"), rows, most))


def _mail(now: Reading) -> Panel:
    mail = now.stats.mail
    text = f"{mail.per_second:,.0f}/s, {mail.pending:,} pending, {mail.dropped:,} dropped"
    return _panel("mail", _text(text))
