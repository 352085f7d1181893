"""Checks the settings, and runs the server."""

import argparse
import asyncio
import logging

import uvicorn

from .database import BadSetting, Database
from .web import DATABASE, TENANTS, create_app


async def try_database(url: str) -> None:
    """The engine would find the same fault, but uvicorn reports it with a traceback."""
    async with Database(url):
        pass


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.tenant_service", description="An event log for several tenants."
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one; default: %(default)s")
    parser.add_argument("--database", default=DATABASE, metavar="URL", help="default: ./tenant_service.db")
    parser.add_argument(
        "--tenants", default=TENANTS, metavar="NAME[=WEIGHT],...", help="default: %(default)s"
    )
    args = parser.parse_args()
    if not 0 <= args.port <= 65535:
        parser.error(f"--port must be from 0 to 65535, not {args.port}")
    logging.basicConfig(format="%(levelname)s: %(message)s")
    try:
        app = create_app(args.database, args.tenants)
        asyncio.run(try_database(args.database))
    except BadSetting as error:
        parser.error(str(error))
    uvicorn.run(app, host=args.host, port=args.port)


if __name__ == "__main__":
    main()
