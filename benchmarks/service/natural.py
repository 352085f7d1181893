"""The service as the manual would have it written."""

from fastapi import FastAPI

import kerosene_async as ka
from kerosene_async import asgi

from .shop import Shop


def choose(scope: dict) -> ka.Priority:
    return ka.Priority.HIGH if scope["path"] == "/lookup" else ka.Priority.LOW


def create_app() -> FastAPI:
    app = Shop().app
    app.add_middleware(asgi.PriorityMiddleware, choose=choose)
    return app
