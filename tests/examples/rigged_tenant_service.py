"""The tenant service, with faults that last while a file called TENANT.FAULT lies beside its database."""

import asyncio
import functools
import sys
from pathlib import Path

import kerosene_async as ka
from examples.tenant_service import __main__, database, tenants, web

FOLDER = Path(sys.argv[sys.argv.index("--database") + 1].partition(":///")[2]).parent

add, export, newest_events = database.Database.add, tenants.Tenant.export, tenants.Tenant.newest_events
engines = []


def has(tenant, fault):
    return (FOLDER / f"{tenant}.{fault}").exists()


async def rigged_add(self, table, tenant, texts, keep):
    if has(tenant, "stall-consumer") and engines[0].running:
        await asyncio.Event().wait()
    if has(tenant, "fail-write"):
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
    while has(self.name, "spin"):
        await ka.maybe_yield()
    while has(self.name, "read-on"):
        await newest_events(self, *arguments)
    return await newest_events(self, *arguments)


async def note_engine(self, ctx):
    engines.append(ctx.engine)


@web.routes.get("/inbox/{tenant}")
async def inbox(tenant: str):
    return len(engines[0].get(tenants.Tenants).by_name[tenant].inbox)


database.Database.add = rigged_add
tenants.Tenant.export = rigged_export
tenants.Tenant.newest_events = rigged_newest_events
tenants.Tenants.preload = note_engine
tenants.MAX_EVENTS = 1000
tenants.SWEEP_EVERY = 0.2

__main__.main()
