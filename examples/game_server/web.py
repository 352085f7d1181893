"""The HTTP and WebSocket routes. Every handler is `async def`, so it runs on the engine's thread."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import (
    APIRouter,
    Depends,
    FastAPI,
    Path,
    Request,
    Response,
    WebSocket,
    WebSocketDisconnect,
    status,
)
from fastapi.requests import HTTPConnection
from fastapi.responses import JSONResponse

import kerosene_async as ka

from .rooms import Lobby, NoSuchRoom, Player, Refused, Room
from .scores import Scores

SEND_TIMEOUT = 5.0  # a client that takes nothing for this long loses its seat


async def running_engine(connection: HTTPConnection) -> ka.Engine:
    engine: ka.Engine = connection.state.engine
    if not engine.running:
        raise ka.ClosedError
    return engine


Engine = Annotated[ka.Engine, Depends(running_engine)]
Name = Annotated[str, Path(pattern=r"^[A-Za-z0-9_-]{1,24}$")]

routes = APIRouter()


def create_app(engine: ka.Engine) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, ka.Engine]]:
        async with engine:
            yield {"engine": engine}

    app = FastAPI(title="Coin chase", lifespan=lifespan)
    app.include_router(routes)
    app.add_exception_handler(Refused, refuse)
    app.add_exception_handler(ka.ClosedError, refuse)
    return app


async def refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, ka.ClosedError):
        return JSONResponse({"detail": "the server is stopping"}, 503)
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NoSuchRoom) else 409)


@routes.get("/scores")
async def high_scores(engine: Engine) -> dict[str, int]:
    return engine.get(Scores).best


@routes.get("/rooms")
async def list_rooms(engine: Engine) -> dict[str, list[str]]:
    return {name: list(room.players) for name, room in engine.get(Lobby).rooms.items()}


@routes.put("/rooms/{name}", status_code=201, response_class=Response)
async def open_room(engine: Engine, name: Name) -> None:
    engine.get(Lobby).open(name)


@routes.get("/rooms/{name}")
async def show_room(engine: Engine, name: Name) -> Response:
    return Response(engine.get(Lobby).find(name).state, media_type="application/json")


@routes.delete("/rooms/{name}", status_code=204)
async def close_room(engine: Engine, name: Name) -> None:
    await engine.get(Lobby).find(name).scope.aclose()


@routes.post("/rooms/{name}/route", status_code=202, response_class=Response)
async def plan_route(engine: Engine, name: Name) -> None:
    """Answers at once. The route appears in the room's state when it has been found."""
    engine.get(Lobby).find(name).plan_route()


@routes.websocket("/rooms/{name}/players/{player}")
async def play(socket: WebSocket, engine: Engine, name: Name, player: Name) -> None:
    await socket.accept()
    with contextlib.suppress(WebSocketDisconnect, TimeoutError):
        try:
            room = engine.get(Lobby).find(name)
            with room.seat(player) as seated:
                await relay(socket, room, seated)
        except Refused as refusal:
            code, reason = status.WS_1008_POLICY_VIOLATION, str(refusal)
        else:
            code, reason = status.WS_1000_NORMAL_CLOSURE, "the room has closed"
            if room.scope.error:
                code, reason = status.WS_1011_INTERNAL_ERROR, "the room has crashed"
        async with asyncio.timeout(SEND_TIMEOUT):
            await socket.close(code, reason)


async def relay(socket: WebSocket, room: Room, player: Player) -> None:
    """Orders go in and states go out, until the room closes or either direction fails."""

    async def take_orders() -> None:
        while (message := await socket.receive())["type"] == "websocket.receive":
            player.steer((message.get("text") or "").strip())
        raise WebSocketDisconnect

    try:
        async with asyncio.TaskGroup() as group:
            orders = group.create_task(take_orders())
            async for state in room.states():
                async with asyncio.timeout(SEND_TIMEOUT):
                    await socket.send_text(state)
            orders.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
