"""The engine, the place of each request in it, and the routes."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from typing import Annotated

import prometheus_client
from fastapi import APIRouter, Body, Depends, FastAPI, Header, HTTPException, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import StringConstraints
from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import Scope

import kerosene_async as ka
from kerosene_async import asgi
from kerosene_async.prometheus import Collector

from .database import Database, version
from .tenants import PAGE, Tenant, Tenants, parse_weights

DATABASE = os.environ.get("TENANT_SERVICE_DATABASE", "sqlite+aiosqlite:///tenant_service.db")
TENANTS = os.environ.get("TENANT_SERVICE_TENANTS", "acme,globex")
MAX_BODY = 128 * 1024

routes = APIRouter()


def create_app(url: str = DATABASE, names: str = TENANTS) -> FastAPI:
    database = Database(url)
    tenants = Tenants(parse_weights(names), database)
    engine = ka.Engine([database, tenants])

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, ka.Engine]]:
        async with asgi.lifespan(engine):
            yield {"engine": engine}

    def place(scope: Scope) -> asgi.Placement | None:
        tenant = tenants.by_name.get(Headers(scope=scope).get("x-tenant", ""))
        if scope["path"] == "/metrics":
            return None  # a plain task, which is answered even while the engine stops
        if tenant is None:
            return asgi.Placement(ka.Priority.HIGH)  # /ready, or a request that is about to be turned away
        priority = ka.Priority.HIGH if scope.get("method") == "GET" else ka.Priority.MEDIUM
        return asgi.Placement(priority, tenant.share)

    app = FastAPI(
        title="Tenant service", lifespan=lifespan, exception_handlers={RequestValidationError: reject}
    )
    app.include_router(routes)
    app.add_middleware(asgi.PriorityMiddleware, choose=place)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY)
    return app


async def reject(request: Request, error: RequestValidationError) -> Response:
    """FastAPI's own answer repeats the input, and fails on one that JSON cannot hold, such as NaN."""
    return JSONResponse(
        {"detail": [{"loc": each["loc"], "msg": each["msg"]} for each in error.errors()]}, 422
    )


async def find_tenant(request: Request, x_tenant: Annotated[str, Header(max_length=24)]) -> Tenant:
    engine: ka.Engine = request.state.engine
    if (tenant := engine.get(Tenants).by_name.get(x_tenant)) is None:
        raise HTTPException(404, f"there is no tenant called {x_tenant!r}: check the X-Tenant header")
    return tenant


Caller = Annotated[Tenant, Depends(find_tenant)]
Text = Annotated[str, StringConstraints(max_length=200, pattern=r"^[^\x00]*$")]  # PostgreSQL stores no NUL


@routes.post("/events", status_code=202, response_class=Response)
async def add_events(tenant: Caller, texts: Annotated[list[Text], Body(max_length=PAGE)]) -> None:
    """Answers at once. The tenant's consumer stores them."""
    tenant.accept(texts)


@routes.get("/events")
async def list_events(
    tenant: Caller, count: Annotated[int, Query(ge=1, le=PAGE)] = 20
) -> list[dict[str, str]]:
    return await tenant.newest_events(count)


@routes.post("/exports", status_code=202)
async def start_export(tenant: Caller) -> dict[str, str]:
    return {"url": f"/exports/{tenant.start_export()}"}


@routes.get("/exports/{id}")
async def fetch_export(tenant: Caller, id: Annotated[str, Path(pattern=r"^[0-9a-f]{24}$")]) -> Response:
    if id in tenant.unfinished_exports:
        return JSONResponse({"detail": "the export is not ready yet"}, 202, {"Retry-After": "1"})
    if (text := await tenant.stored_export(id)) is None:
        raise HTTPException(404, "there is no such export, or it has failed or expired: start another")
    return Response(text, media_type="application/x-ndjson")


@routes.get("/ready", status_code=204)
async def ready(request: Request) -> None:
    """Once the engine begins to stop, the middleware answers 503 in place of this."""
    try:
        async with asyncio.timeout(2):
            await request.state.engine.get(Database).read(version.select())
    except Exception:
        raise HTTPException(503, "the database does not answer") from None


@routes.get("/metrics")
async def metrics(request: Request) -> Response:
    text = prometheus_client.generate_latest(Collector(request.state.engine))
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)
