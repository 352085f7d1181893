"""What each tenant has: a share of the time, a bounded line of exports, and an inbox with its consumer."""

import asyncio
import itertools
import json
import re

import sqlalchemy as sa

import kerosene_async as ka

from .database import BadSetting, Database, events, exports, new_id

MAX_TENANTS = 64
MAX_INBOX = 5_000
MAX_EVENTS = 20_000
MAX_EXPORTS = 8
PAGE = 500  # the most rows that one use of a connection reads or writes
EXPORT_VERSION = 1
EXPORT_LIFETIME = 3600.0
SWEEP_EVERY = 60.0


class Tenant:
    def __init__(self, name: str, weight: int, database: Database) -> None:
        self.name = name
        self.database = database
        self.share = ka.Share(weight, name=name)  # time goes by weight, however many jobs a tenant has
        self.exports = ka.Limit(1, max_waiting=4)
        self.unfinished_exports: set[str] = set()
        self.inbox: dict[str, str] = {}  # events by id, until they are stored
        self.has_mail = asyncio.Event()

    def accept(self, texts: list[str]) -> None:
        if len(self.inbox) + len(texts) > MAX_INBOX:
            raise ka.QueueFullError(f"the inbox of {self.name} is full")
        self.inbox |= {new_id(): text for text in texts}
        self.has_mail.set()

    async def consume(self) -> None:
        while True:
            await self.store_inbox()
            self.has_mail.clear()
            await self.has_mail.wait()

    async def store_inbox(self) -> None:
        while batch := dict(itertools.islice(self.inbox.items(), PAGE)):
            await self.database.add(events, self.name, batch, keep=MAX_EVENTS)
            for id in batch:  # only now, so that a failure loses nothing
                del self.inbox[id]

    async def newest_events(self, count: int, before: str | None = None) -> list[dict[str, str]]:
        query = sa.select(events.c.id, events.c.text).where(events.c.tenant == self.name)
        if before is not None:
            query = query.where(events.c.id < before)
        return await self.database.read(query.order_by(events.c.id.desc()).limit(count))

    def start_export(self) -> str:
        """The job takes its share from the calling request. A full line raises QueueFullError."""
        id = new_id()
        job = ka.spawn(self.export(id), priority=ka.Priority.LOW, limit=self.exports)
        self.unfinished_exports.add(id)
        job.add_done_callback(lambda _: self.unfinished_exports.remove(id))
        return id

    async def export(self, id: str) -> None:
        lines = [json.dumps({"version": EXPORT_VERSION, "tenant": self.name})]
        before = None
        while page := await self.newest_events(PAGE, before):
            for event in page:
                lines.append(json.dumps(event, ensure_ascii=False))
                await ka.maybe_yield()
            before = page[-1]["id"]
        await self.database.add(exports, self.name, {id: "\n".join(lines) + "\n"}, keep=MAX_EXPORTS)

    async def stored_export(self, id: str) -> str | None:
        query = sa.select(exports.c.text).where(exports.c.tenant == self.name, exports.c.id == id)
        rows = await self.database.read(query)
        return rows[0]["text"] if rows else None


class Tenants(ka.Module):
    name = "tenants"

    def __init__(self, weights: dict[str, int], database: Database) -> None:
        self.database = database
        self.by_name = {name: Tenant(name, weight, database) for name, weight in weights.items()}

    async def start(self, ctx: ka.Ctx) -> None:
        ctx.periodic("sweep", self.sweep, SWEEP_EVERY, jitter=SWEEP_EVERY / 10, priority=ka.Priority.LOW)
        for name, tenant in self.by_name.items():
            # It never gives up, because the inbox holds events that have been accepted.
            restart = ka.Restart(max_delay=5, limit=None)
            ctx.scope(name, share=tenant.share).service("consumer", tenant.consume, restart=restart)

    async def stop(self, ctx: ka.Ctx) -> None:
        """A grace does not wait for services, so the consumers may have left something."""
        for tenant in self.by_name.values():
            await tenant.store_inbox()

    async def sweep(self) -> None:
        async with self.database.transaction() as connection:
            await connection.execute(exports.delete().where(exports.c.id < new_id(age=EXPORT_LIFETIME)))


def parse_weights(text: str) -> dict[str, int]:
    weights: dict[str, int] = {}
    for entry in text.split(","):
        if not (match := re.fullmatch(r"([a-z0-9_-]{1,24})(?:=([1-9][0-9]?))?", entry.strip())):
            raise BadSetting(
                f"{entry!r} is not a tenant: write NAME or NAME=WEIGHT, with a name of up to 24 of a-z, 0-9, "
                "_ and -, and a weight from 1 to 99"
            )
        if match[1] in weights:
            raise BadSetting(f"the tenant {match[1]} is listed twice")
        weights[match[1]] = int(match[2] or 1)
    if len(weights) > MAX_TENANTS:
        raise BadSetting(f"there can be at most {MAX_TENANTS} tenants, not {len(weights)}")
    return weights
