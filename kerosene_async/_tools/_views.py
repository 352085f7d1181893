"""Frozen records as plain text."""

from collections.abc import Iterable, Mapping, Sequence

from .._assembly import EngineStats
from .._assets import AssetStats
from .._frames import Percentiles, SlowFrame
from .._jobs import JobInfo
from ..memory import Snapshot
from ._text import counted, duration, one_line, place, size

_MOST_SLOW_FRAMES = 3


def table(sides: str, rows: Iterable[Sequence[object]]) -> str:
    """`sides` has a < or a > for each column. A rich table of forty jobs would take longer than a frame."""
    from rich.cells import cell_len  # here, since importing the package imports no rich

    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def pad(cell: str, side: str, room: int) -> str:
        gap = " " * (room - cell_len(cell))
        return cell + gap if side == "<" else gap + cell

    return "\n".join("  ".join(map(pad, row, sides, widths)).rstrip() for row in cells)


def memory(now: Snapshot, earlier: Snapshot | None) -> str:
    totals = (
        f"live {size(now.live)}, peak {size(now.peak)}{resident(now, ', ')}\n"
        f"{now.allocations:,} allocations, {now.frees:,} frees"
    )
    rows = [["module", "live", "share", "" if earlier is None else "since last mem"]]
    for name, live in now.tags.items():
        change = 0 if earlier is None else live - earlier.tags.get(name, 0)
        shown = f"{'+' if change > 0 else ''}{size(change)}" if change else ""
        rows.append([name, size(live), f"{live / max(now.live, 1):.0%}", shown])
    return f"{totals}\n{table('<>>>', rows)}"


def resident(now: Snapshot, lead: str) -> str:
    return "" if now.resident is None else f"{lead}resident {size(now.resident)}"


def modules(stats: EngineStats, now: Snapshot) -> str:
    rows: list[Sequence[object]] = [
        ("module", "phase", "state", "jobs", "scopes", "time", "memory" if now.enabled else "")
    ]
    for each in stats.modules.values():
        live = size(now.tags.get(each.name, 0)) if now.enabled else ""
        time = duration(each.seconds)
        rows.append((each.name, each.phase.name, each.state, each.jobs, each.scopes, time, live))
    return table("<<<>>>>", rows)


def assets(caches: Sequence[AssetStats]) -> str:
    if not caches:
        return "No asset caches."
    counts = ("held", "cached", "loading", "waiting", "hits", "misses", "failed", "evicted")
    rows: list[Sequence[object]] = [("cache", "budget", "used", "in held", *counts)]
    for each in caches:
        budget = "none" if each.budget == float("inf") else size(each.budget)
        numbers = [f"{getattr(each, name):,}" for name in counts]
        rows.append((each.name, budget, size(each.bytes), size(each.held_bytes), *numbers))
    return table("<" + ">" * 11, rows)


def jobs(shown: Mapping[int, JobInfo]) -> str:
    rows: list[Sequence[object]] = [("id", "job", "priority", "module", "state", "age", "where")]
    for number, job in shown.items():
        where = place(job.where)
        rows.append(
            (number, job.name, job.priority.name, job.module or "-", job.state, duration(job.age), where)
        )
    return table("><<<<><", rows)


def threads(stats: EngineStats) -> str:
    tickers = {f"kerosene-{each.name}": each for each in stats.tickers if each.threaded}
    rows: list[Sequence[object]] = []
    for thread in stats.threads:
        ticker = tickers.get(thread.name)
        rate = "" if ticker is None else f"{ticker.rate:.1f} of {ticker.hz:g} Hz"
        rows.append((thread.name, thread.module, "stopping" if thread.stopping else "running", rate))
    rows += [
        (each.name, "", "in the frame", f"{each.rate:.1f} of {each.hz:g} Hz")
        for each in stats.tickers
        if not each.threaded
    ]
    if not rows:
        return "No managed threads or tickers."
    return table("<<<>", [("thread", "module", "state", "rate" if stats.tickers else ""), *rows])


def pools(stats: EngineStats) -> str:
    rows = [
        (each.name, each.workers, each.running, each.queued, each.waiting, each.completed, each.failed)
        for each in stats.pools
    ]
    heading = ("pool", "workers", "running", "queued", "waiting", "completed", "failed")
    return table("<>>>>>>", [heading, *rows]) if rows else "No pools."


def pace(paused: bool, scale: float) -> str:
    return ", paused" * paused + ("" if scale == 1 else f", timescale {scale:g}")


def frames(stats: EngineStats, paused: bool, scale: float, awaited: Sequence[JobInfo]) -> str:
    log, mail = stats.frames, stats.mail
    rows = [
        ["", "p50", "p95", "p99", "max"],
        _spread("frame time", log.time),
        _spread("interval", log.interval),
    ]
    if stats.gc is not None:
        rows.append(_spread("gc pause", stats.gc.pause))
    lines = [
        f"frame {log.count}, {log.fps:.1f} fps, {log.overruns:,} over budget{pace(paused, scale)}",
        table("<>>>>", rows),
        f"mail: {mail.per_second:.0f} a second, {mail.pending:,} pending, {mail.dropped:,} dropped",
    ]
    if stats.gc is not None:
        lines.append(f"gc: {counted(stats.gc.collections, 'collection')}, {stats.gc.full:,} full")
    if log.refresh_rate is not None or log.missed_refreshes:
        rate = "not in step" if log.refresh_rate is None else f"{log.refresh_rate:.2f} Hz"
        lines.append(f"vsync: {rate}, {log.missed_refreshes:,} missed")
    if log.scripts_behind:
        lines.append(f"LOW scripts fell behind {counted(log.scripts_behind, 'time')}")
    if log.slow:
        lines += [f"slow: frame {each.index}, {slow_frame(each)}" for each in log.slow[-_MOST_SLOW_FRAMES:]]
        lines.append(log.slow[-1].advice)
    lines += [f"waits for {job.name!r}, {job.state} {place(job.where)}".rstrip() for job in awaited]
    return "\n".join(lines)


def slow_frame(slow: SlowFrame) -> str:
    names = {slow.cause: f"{slow.cause} ({one_line(slow.culprit)})"} if slow.culprit else {}
    parts = (
        f"{names.get(cause, cause)} {duration(seconds)}"
        for cause, seconds in slow.parts.items()
        if seconds >= slow.seconds / 20
    )
    return f"{duration(slow.seconds)}: {', '.join(parts)}"


def _spread(label: str, times: Percentiles) -> list[str]:
    return [label, *map(duration, (times.p50, times.p95, times.p99, times.max))]
