"""For `wrap=`: an OpenTelemetry span for each job, and the name of its tenant on that and on Sentry's errors.

Nothing else here imports this file, so the service runs without either SDK.
"""

from collections.abc import Coroutine
from typing import Any, TypeVar

import sentry_sdk
from opentelemetry import trace

import kerosene_async as ka

T = TypeVar("T")

tracer = trace.get_tracer(__name__)


async def observe(coro: Coroutine[Any, Any, T]) -> T:
    tags = {"tenant": share.name} if (share := ka.current_share()) and share.name else {}
    sentry_sdk.set_tags(tags)
    with tracer.start_as_current_span(getattr(coro, "__qualname__", "job"), attributes=tags):
        return await coro
