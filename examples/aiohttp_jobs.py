"""An aiohttp service that counts primes in LOW jobs, and stays quick to answer meanwhile.

python examples/aiohttp_jobs.py
curl -X POST 'http://127.0.0.1:8080/counts?below=2000000'     # {"id": 1}
curl http://127.0.0.1:8080/counts/1                           # {"done": false}, later the answer
curl -X DELETE http://127.0.0.1:8080/counts/1
"""

import argparse
import functools
import itertools
import math
import re
import sys
from collections.abc import AsyncIterator

from aiohttp import web

import kerosene_async as ka

MAX_COUNTS = 100  # remembered, finished or not


async def count_primes(below: int) -> int:
    found = 0
    for n in range(2, below):
        found += all(n % divisor for divisor in range(2, math.isqrt(n) + 1))
        await ka.maybe_yield()
    return found


class Counts:
    def __init__(self) -> None:
        self.scheduler = ka.Scheduler()
        self.limit = ka.Limit(4)
        self.jobs: dict[str, ka.Job[int]] = {}
        self.ids = itertools.count(1)

    async def lifetime(self, app: web.Application) -> AsyncIterator[None]:
        async with self.scheduler:
            yield
            await self.scheduler.aclose()  # cancels the jobs, where leaving the block would wait for them

    async def start(self, request: web.Request) -> web.Response:
        below = request.query.get("below", "")
        if not re.fullmatch("[0-9]{1,8}", below):
            raise web.HTTPBadRequest(text="below= must be a whole number from 0 to 99999999")
        if len(self.jobs) >= MAX_COUNTS:
            oldest_finished = next((key for key, job in self.jobs.items() if job.done()), None)
            if oldest_finished is None:
                raise web.HTTPTooManyRequests(text=f"{MAX_COUNTS} counts are unfinished: try again later")
            del self.jobs[oldest_finished]
        number = next(self.ids)
        work = count_primes(int(below))
        self.jobs[str(number)] = self.scheduler.spawn(work, priority=ka.Priority.LOW, limit=self.limit)
        return web.json_response({"id": number}, status=202)

    async def show(self, request: web.Request) -> web.Response:
        job = self.find(request)
        return web.json_response({"done": True, "primes": job.result()} if job.done() else {"done": False})

    async def cancel(self, request: web.Request) -> web.Response:
        self.find(request).cancel()
        del self.jobs[request.match_info["id"]]
        return web.Response(status=204)

    def find(self, request: web.Request) -> ka.Job[int]:
        if (job := self.jobs.get(request.match_info["id"])) is None:
            raise web.HTTPNotFound(text="no count has that id: start one with POST /counts?below=N")
        return job


def create_app() -> web.Application:
    counts = Counts()
    app = web.Application()
    app.cleanup_ctx.append(counts.lifetime)
    app.router.add_post("/counts", counts.start)
    app.router.add_get("/counts/{id}", counts.show)
    app.router.add_delete("/counts/{id}", counts.cancel)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8080, help="0 picks a free one; default: %(default)s")
    args = parser.parse_args()
    if not 0 <= args.port <= 65535:
        parser.error(f"--port must be from 0 to 65535, not {args.port}")
    try:
        web.run_app(create_app(), host=args.host, port=args.port, print=functools.partial(print, flush=True))
    except OSError as error:
        sys.exit(f"cannot listen: {error}; choose another --host or --port")
