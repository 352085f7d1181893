"""The statistics of a scheduler or an engine, for Prometheus. It needs the `prometheus` extra."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

try:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector as _Collector
except ModuleNotFoundError as error:
    error.add_note('Install it with: pip install "kerosene-async[prometheus]"')
    raise

from . import _checks
from ._assembly import Assembly, EngineStats
from ._core import open_dispatchers
from ._engine import Engine
from ._errors import ClosedError
from ._jobs import Scheduler, SchedulerStats, scheduler_stats

__all__ = ["Collector"]

_Gauge = GaugeMetricFamily
_Counter = CounterMetricFamily


class Collector(_Collector):
    """Pass it to a registry's `register`, at any time. It reads `stats()` at each scrape, on any thread.

    With no `source`, it exports the scheduler or engine that serves requests, or else the oldest that is
    open. Until its source has opened, it exports nothing.
    """

    def __init__(self, source: Scheduler | Engine | None = None) -> None:
        if not (source is None or isinstance(source, Scheduler | Engine)):
            raise TypeError(
                f"Collector() needs a Scheduler, an Engine or nothing, not {_checks.describe(source)}"
            )
        self._source = source

    def collect(self) -> Iterator[Metric]:
        """For the registry."""
        stats = self._stats()
        if stats is not None:
            yield from _of_jobs(stats.jobs if isinstance(stats, EngineStats) else stats)
        if isinstance(stats, EngineStats):
            yield from _of_engine(stats)

    def _stats(self) -> SchedulerStats | EngineStats | None:
        if self._source is not None:
            try:
                return self._source.stats()
            except ClosedError:
                return None
        every = [each for on_loop in list(open_dispatchers.values()) for each in on_loop]
        if (dispatcher := min(every, key=lambda each: each.turns.admission is None, default=None)) is None:
            return None
        engine: Assembly | None = dispatcher.locals.get(Assembly)
        return scheduler_stats(dispatcher) if engine is None else engine.stats()


def _of_jobs(jobs: SchedulerStats) -> Iterator[Metric]:
    yield _Gauge("kerosene_jobs_live", "Jobs that have not ended.", jobs.live)
    yield _Gauge("kerosene_tasks_adopted", "Adopted tasks that have not ended.", jobs.adopted)
    yield _Counter("kerosene_jobs_spawned", "Jobs and requests so far.", jobs.spawned)
    yield _Counter("kerosene_jobs_failed", "Jobs, and runs of services, that raised.", jobs.failed)
    yield _Counter("kerosene_jobs_refused", "Jobs and requests that a line refused.", jobs.refused)
    yield _Counter("kerosene_service_restarts", "Restarts of services.", jobs.restarts)
    for kind, name, text, values in [
        (_Gauge, "jobs_ready", "Jobs that are ready to run.", jobs.ready),
        (_Counter, "job_steps", "How often jobs have been resumed.", jobs.steps),
        (_Counter, "job_run_seconds", "Time that jobs have run.", jobs.seconds),
        (_Counter, "job_wait_seconds", "Time that jobs have spent ready, or in line to start.", jobs.waited),
    ]:
        yield _labelled(kind, name, text, "priority", ((each.name, values[each]) for each in values))
    shares = ((share.name, seconds) for share, seconds in jobs.shares.items() if share.name)
    yield _labelled(_Counter, "share_run_seconds", "Time that each named share has run.", "share", shares)
    yield _Counter("kerosene_gc_seconds", "Time in garbage collections and slices.", jobs.gc.seconds)
    yield _Counter("kerosene_gc_full_collections", "Collections of the whole heap.", jobs.gc.full)
    yield _Gauge("kerosene_gc_longest_pause_seconds", "The longest recent pause.", jobs.gc.pause.max)


def _of_engine(engine: EngineStats) -> Iterator[Metric]:
    yield _Counter("kerosene_frames", "Frames so far.", engine.frames.count)
    yield _Counter("kerosene_frame_overruns", "Frames that took over a period.", engine.frames.overruns)
    yield _Gauge("kerosene_frame_p99_seconds", "Of the time of recent frames.", engine.frames.time.p99)
    yield _Gauge("kerosene_mail_queued", "Messages that wait for the loop.", engine.mail.pending)
    modules = ((name, each.seconds) for name, each in engine.modules.items())
    yield _labelled(_Counter, "module_run_seconds", "Time that each module has run.", "module", modules)
    for kind, field in [
        (_Gauge, "running"),
        (_Gauge, "queued"),
        (_Counter, "completed"),
        (_Counter, "failed"),
    ]:
        calls = ((pool.name, getattr(pool, field)) for pool in engine.pools)
        yield _labelled(kind, f"pool_calls_{field}", f"Pool calls, {field}.", "pool", calls)


def _labelled(
    kind: type[_Gauge | _Counter], name: str, text: str, label: str, values: Iterable[tuple[str, float]]
) -> Metric:
    """Equal labels are added up, since Prometheus rejects a series that comes twice."""
    totals: defaultdict[str, float] = defaultdict(float)
    for key, value in values:
        totals[key] += value
    family = kind(f"kerosene_{name}", text, labels=[label])
    for key, value in totals.items():
        family.add_metric([key], value)
    return family
