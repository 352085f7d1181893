"""One frozen record of a whole engine, gathered from its parts."""

from collections.abc import Mapping
from dataclasses import dataclass

from .._frames._collector import CollectorStats
from .._frames._stats import FrameStats
from .._frames._ticker import TickerStats
from .._jobs._stats import SchedulerStats, scheduler_stats
from .._threads._managed import ThreadStats
from .._threads._pool import PoolStats
from .._threads._post_office import MailStats
from ._parts import Parts
from ._runner import ModuleStats, Runner


@dataclass(frozen=True, slots=True)
class EngineStats:
    """What `engine.stats()` returns. It is frozen, so any thread may read it."""

    frames: FrameStats
    jobs: SchedulerStats
    modules: Mapping[str, ModuleStats]
    """By name, in start order."""
    tickers: tuple[TickerStats, ...]
    threads: tuple[ThreadStats, ...]
    pools: tuple[PoolStats, ...]
    mail: MailStats
    gc: CollectorStats | None
    """None unless under run(): an embedded engine leaves the collector alone."""


def engine_stats(parts: Parts, runners: list[Runner]) -> EngineStats:
    contexts = [ctx for runner in runners for ctx in runner.ctx._with_scopes()]
    collector = parts.frames.collector
    return EngineStats(
        frames=parts.frames.log.stats(),
        jobs=scheduler_stats(parts.dispatcher),
        modules={runner.entry.name: runner.stats() for runner in runners},
        tickers=tuple(ticker._stats() for ctx in contexts for ticker in ctx._tickers),
        threads=tuple(each.stats() for ctx in contexts for each in ctx._threads if each.thread.is_alive()),
        pools=tuple(pool.stats() for pool in list(parts.pools)),
        mail=parts.office.stats(),
        gc=None if collector is None else collector.stats(),
    )
