"""The pytest plugin. It imports no pytest-asyncio, so it loads wherever pytest does."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import pytest

from .._engine import Engine
from . import _Harness, engine

_HELP = "make every maybe_yield() suspend in the engines of kerosene_async.testing"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kerosene").addoption("--kerosene-always-yield", action="store_true", help=_HELP)


def pytest_configure(config: pytest.Config) -> None:
    usual = _Harness.always_yield
    _Harness.always_yield = config.getoption("--kerosene-always-yield")
    config.add_cleanup(lambda: setattr(_Harness, "always_yield", usual))


@pytest.fixture
def kerosene_engine(request: pytest.FixtureRequest) -> Callable[..., Awaitable[Engine]]:
    """`engine = await kerosene_engine(*modules, ...)` enters `testing.engine(...)`; teardown leaves it."""

    async def start(*modules: Any, **options: Any) -> Engine:
        harness = engine(*modules, **options)
        entered = await harness.__aenter__()
        loop = asyncio.get_running_loop()

        def leave() -> None:
            __tracebackhide__ = True
            if loop.is_closed():
                raise RuntimeError(
                    "the test's event loop closed before kerosene_engine could check its engine: "
                    "run the test with pytest-asyncio, or use `async with testing.engine(...)`"
                )
            loop.run_until_complete(harness.__aexit__(None, None, None))

        # Not an async fixture, which could be given another loop than the test's. A finalizer added now runs
        # before those of the loop and of every fixture that the modules may be using.
        request.node.addfinalizer(leave)
        return entered

    return start
