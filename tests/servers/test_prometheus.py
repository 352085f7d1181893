"""Statistics from another thread, and as Prometheus reads them."""

import asyncio

import pytest

import kerosene_async as ka
from tests.lifecycle.support import context

client = pytest.importorskip("prometheus_client")

from prometheus_client.parser import text_string_to_metric_families  # noqa: E402

from kerosene_async.prometheus import Collector  # noqa: E402


def scrape(registry):
    families = text_string_to_metric_families(client.generate_latest(registry).decode())
    samples = [
        ((each.name, *each.labels.values()), each.value) for family in families for each in family.samples
    ]
    assert len(dict(samples)) == len(samples)
    return dict(samples)


@pytest.mark.parametrize("is_named", [False, True])
async def test_a_collector_registered_early_exports_a_scheduler_from_the_scrapers_thread(is_named):
    jobs, registry = ka.Scheduler(), client.CollectorRegistry(auto_describe=True)
    registry.register(Collector(jobs) if is_named else Collector())
    assert scrape(registry) == {}
    shares = [ka.Share(name="acme"), ka.Share(name="acme"), ka.Share()]
    async with jobs:
        for share in shares:
            await ka.spawn(asyncio.sleep(0), priority=ka.Priority.LOW, share=share)
        found = await asyncio.to_thread(scrape, registry)
    assert (found["kerosene_jobs_spawned_total",], found["kerosene_job_steps_total", "LOW"]) == (3, 6)
    assert found["kerosene_share_run_seconds_total", "acme"] == shares[0].seconds + shares[1].seconds


async def test_an_engine_can_be_scraped_while_scopes_shares_pools_and_frames_come_and_go():
    async def churn():
        while True:
            scope = ctx.scope("room", share=ka.Share(name="room"))
            scope.spawn(ka.next_frame())
            await scope.pool("work", 1).run(int)
            await scope.aclose()

    async with context(fps=1000) as ctx:
        ctx.service("churn", churn())
        registry = client.CollectorRegistry()
        registry.register(Collector(ctx.engine))
        scrapes = await asyncio.to_thread(lambda: [scrape(registry) for _ in range(100)])
    assert all(("kerosene_module_run_seconds_total", "m") in each for each in scrapes)


def test_anything_else_is_refused():
    with pytest.raises(TypeError, match="a Scheduler, an Engine or nothing"):
        Collector(ka.Limit(1))
