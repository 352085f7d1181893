"""The tenant service, with faults that last while a file called TENANT.FAULT lies beside its database.

With `--observed`, Sentry and OpenTelemetry record in memory, and /observed shows what they have.
"""

import asyncio
import functools
import sys
from pathlib import Path

import kerosene_async as ka
from examples.tenant_service import __main__, database, tenants, web

FOLDER = Path(sys.argv[sys.argv.index("--database") + 1].partition(":///")[2]).parent

add, export, newest_events = database.Database.add, tenants.Tenant.export, tenants.Tenant.newest_events
have_failed = set()
engines = []


def has(tenant, fault):
    return (FOLDER / f"{tenant}.{fault}").exists()


async def rigged_add(self, table, tenant, texts, keep):
    if has(tenant, "stall-consumer") and engines[0].running:
        await asyncio.Event().wait()
    if has(tenant, "fail-write") or (has(tenant, "fail-write-once") and tenant not in have_failed):
        have_failed.add(tenant)
        raise ConnectionError(f"write of {tenant}")
    await add(self, table, tenant, texts, keep)
    if has(tenant, "fail-after-write"):
        raise ConnectionError("the commit's reply was lost")


@functools.wraps(export)
async def rigged_export(self, id):
    while has(self.name, "hold"):
        if not engines[0].running:
            print("an export is held in the stop", flush=True)
        await asyncio.sleep(0.01)
    await export(self, id)


async def rigged_newest_events(self, *arguments):
    if has(self.name, "fail-read"):
        raise ConnectionError(f"read of {self.name}")
    while has(self.name, "spin"):
        await ka.maybe_yield()
    while has(self.name, "read-on"):
        await newest_events(self, *arguments)
    return await newest_events(self, *arguments)


async def note_engine(self, ctx):
    engines.append(ctx.engine)


def observe_in_memory():
    import sentry_sdk
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from sentry_sdk.integrations.asyncio import AsyncioIntegration

    from examples.tenant_service import telemetry

    errors, exporter = [], InMemorySpanExporter()

    class InMemory(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                error = event.get("exception", {"values": [{"value": "no exception"}]})["values"][-1]
                errors.append((event.get("tags", {}).get("tenant", "no tenant"), error["value"]))

    sentry_sdk.init(dsn="", transport=InMemory(), spotlight=False, integrations=[AsyncioIntegration()])
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)

    @web.routes.get("/observed")
    async def observed():
        spans = [
            {
                "name": span.name,
                "trace": str(span.context.trace_id),
                "tenant": span.attributes["tenant"],
                "error": (span.status.description or "").partition("ConnectionError: ")[2],
            }
            for span in exporter.get_finished_spans()
            if "tenant" in span.attributes
        ]
        return {"errors": errors, "spans": spans}

    return telemetry.observe


database.Database.add = rigged_add
tenants.Tenant.export = rigged_export
tenants.Tenant.newest_events = rigged_newest_events
tenants.Tenants.preload = note_engine
tenants.MAX_EVENTS = 1000
tenants.SWEEP_EVERY = 0.2

if "--observed" in sys.argv:
    sys.argv.remove("--observed")
    __main__.main(observe_in_memory())
else:
    __main__.main()
