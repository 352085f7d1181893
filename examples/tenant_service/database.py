"""The tables, and connections that are handed out by priority."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

import kerosene_async as ka

VERSION = 1  # of the tables
CONNECTIONS = {"sqlite+aiosqlite": 1, "postgresql+asyncpg": 8}  # SQLite has one writer at a time

schema = sa.MetaData()
version = sa.Table("schema_version", schema, sa.Column("version", sa.Integer, primary_key=True))
events, exports = (
    sa.Table(
        name,
        schema,
        sa.Column("tenant", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
    )
    for name in ("events", "exports")
)


class BadSetting(Exception):
    """The service cannot start as it is set up. The message says what to change."""


def new_id(age: float = 0) -> str:
    """Ids sort by the time at which they were made. With `age`, it is one from that many seconds ago."""
    return f"{time.time_ns() - int(age * 1e9):016x}{secrets.token_hex(4)}"


class Database:
    def __init__(self, address: str) -> None:
        try:
            url = sa.make_url(address)
            size = CONNECTIONS[url.drivername]
            self.pool = create_async_engine(
                url, poolclass=sa.AsyncAdaptedQueuePool, pool_size=size, max_overflow=0, pool_pre_ping=True
            )
        except (sa.exc.ArgumentError, KeyError, ValueError):
            raise BadSetting(  # without the URL, which may hold a password
                "the database URL must look like sqlite+aiosqlite:///FILE "
                "or postgresql+asyncpg://USER:PASSWORD@HOST:PORT/NAME"
            ) from None
        except ModuleNotFoundError as error:
            raise BadSetting(f"the database driver is missing: pip install {error.name}") from None
        # SQLAlchemy's own line knows no priorities. This one serves a HIGH request first, and lends its
        # priority to a LOW export that holds a connection.
        # If the line stands, the middleware refuses the requests that would join it.
        self.turns = ka.Semaphore(size)

    async def __aenter__(self) -> Self:
        try:
            async with self.transaction() as connection:
                await connection.run_sync(prepare)
        except Exception as error:  # a driver's errors on connecting have no common base
            await self.pool.dispose()
            await asyncio.sleep(0.2)  # aiosqlite's thread is still ending, and needs the loop for that
            reason = str(getattr(error, "orig", error)) or repr(error)
            raise BadSetting(f"cannot use the database {self.pool.url.database!r}: {reason}") from None
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.pool.dispose()

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[AsyncConnection]:
        async with self.turns, self.pool.begin() as connection:
            yield connection

    async def read(self, query: sa.Executable) -> list[dict[str, Any]]:
        async with self.transaction() as connection:
            return [dict(row) for row in (await connection.execute(query)).mappings()]

    async def add(self, table: sa.Table, tenant: str, texts: dict[str, str], keep: int) -> None:
        """Store texts by id, and keep only the tenant's newest rows. It is safe to repeat."""
        own = table.c.tenant == tenant
        first_excess = sa.select(table.c.id).where(own).order_by(table.c.id.desc()).offset(keep).limit(1)
        rows = [{"tenant": tenant, "id": id, "text": text} for id, text in texts.items()]
        async with self.transaction() as connection:
            await connection.execute(table.delete().where(own, table.c.id.in_(texts)))
            await connection.execute(table.insert(), rows)
            await connection.execute(table.delete().where(own, table.c.id <= first_excess.scalar_subquery()))


def prepare(connection: sa.Connection) -> None:
    tables = set(sa.inspect(connection).get_table_names())
    if tables and version.name not in tables:
        raise ValueError("it holds another program's tables, so choose an empty one")
    version.create(connection, checkfirst=True)
    if (found := connection.scalar(version.select())) is None:
        connection.execute(version.insert().values(version=VERSION))
    elif found != VERSION:
        raise ValueError(f"its tables are of version {found}, and this program reads only version {VERSION}")
    schema.create_all(connection)
