"""The service as FastAPI's own manual would have it written."""

from fastapi import FastAPI

from .shop import Shop


def create_app() -> FastAPI:
    return Shop().app
