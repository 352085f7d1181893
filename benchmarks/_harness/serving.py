"""What the server benchmarks share: uvicorn on the running loop, with the open-loop client against it."""

import asyncio
import contextlib
import json
import resource
import sys
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from . import open_client
from .background import burn
from .open_client import Answer
from .timing import percentile

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

NEEDS = ["uvicorn"]
FRAMEWORK_NEEDS = ["fastapi", "uvicorn", "httptools"]
STEPS = 3  # of a handler
STEP = 0.0003  # seconds of work in each
PAUSE = 0.001  # seconds of sleep after it


async def handle() -> None:
    for _ in range(STEPS):
        burn(STEP)
        await asyncio.sleep(PAUSE)


async def answer(scope: Message, send: Send, status: int = 200) -> None:
    body = f"{scope['path']}\n".encode()
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def serve(
    app: App,
    *,
    connections: int,
    on_start: Callable[[], object] = int,
    on_end: Callable[[], object] = int,
    is_framework: bool = False,
    **client: object,
) -> list[Answer]:
    """Serve `app` while the client runs. See `main` in open_client.py for the `client` options.

    The connections are made first. `on_start` is called just before the first request, and `on_end` after the
    last. The application of a framework has its lifespan run, and uvicorn's quicker parser. Await this in a
    plain task, never in a job.
    """
    import uvicorn

    async def outermost(scope: Message, receive: Receive, send: Send) -> None:
        if scope.get("path") not in ("/warm", "/start"):
            return await app(scope, receive, send)
        if scope["path"] == "/start":
            on_start()
        await answer(scope, send)

    _allow_descriptors(2 * connections + 16_384)
    server = uvicorn.Server(
        uvicorn.Config(
            outermost,
            host="127.0.0.1",
            port=0,
            http="httptools" if is_framework else "h11",
            ws="none",
            lifespan="on" if is_framework else "off",
            proxy_headers=False,
            access_log=False,
            log_level="warning",
            timeout_keep_alive=3600,
        )
    )
    serving = asyncio.create_task(server.serve())
    try:
        while not (server.started or serving.done()):
            await asyncio.sleep(0.001)
        port = server.servers[0].sockets[0].getsockname()[1]
        answers = await _run_client(port=port, connections=connections, **client)
        on_end()
        return answers
    finally:
        server.should_exit = True
        await serving


def latency(answers: Iterable[Answer], rank: float) -> float:
    """A percentile of the time from when a request was due until its answer, in milliseconds."""
    return percentile((each.ended - each.due for each in answers), rank) * 1000


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        allowed = count if hard == resource.RLIM_INFINITY else min(count, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


async def _run_client(**plan: object) -> list[Answer]:
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-I", open_client.__file__, json.dumps(plan), stdout=asyncio.subprocess.PIPE
    )
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise RuntimeError(f"the client ended with code {process.returncode}")
    return [Answer(*each) for each in json.loads(output)]
