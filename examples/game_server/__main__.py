"""Runs the server, and shuts it down if the engine fails."""

import argparse
import asyncio
import logging
import sys
from pathlib import Path

import uvicorn

import kerosene_async as ka

from .rooms import HZ, MAX_PLAYERS, MAX_ROOMS, Lobby
from .scores import Scores
from .web import create_app


async def serve(engine: ka.Engine, config: uvicorn.Config) -> None:
    server = uvicorn.Server(config)

    async def stop_with_engine() -> None:
        # uvicorn goes on serving after its lifespan has raised, so it has to be told.
        await engine.wait_stopped()
        server.should_exit = True

    watcher = asyncio.create_task(stop_with_engine())
    try:
        await server.serve()
    finally:
        watcher.cancel()


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m examples.game_server", description="A coin chase server."
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one; default: %(default)s")
    parser.add_argument("--scores", type=Path, default="scores.json", help="default: %(default)s")
    args = parser.parse_args()
    if not 0 <= args.port <= 65535:
        parser.error(f"--port must be from 0 to 65535, not {args.port}")
    if not args.scores.parent.is_dir():
        parser.error(f"--scores must be in a folder that exists, and {args.scores.parent} is not one")
    logging.basicConfig(format="%(levelname)s: %(message)s")

    engine = ka.Engine([Scores(args.scores), Lobby()], fps=HZ)
    config = uvicorn.Config(
        create_app(engine),
        args.host,
        args.port,
        lifespan="on",
        limit_concurrency=MAX_ROOMS * MAX_PLAYERS + 256,
        ws="websockets-sansio",
        ws_max_size=64,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=2,
    )
    try:
        with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
            runner.run(serve(engine, config))
    except KeyboardInterrupt:
        return 130
    return 1 if engine.error else 0


if __name__ == "__main__":
    sys.exit(main())
