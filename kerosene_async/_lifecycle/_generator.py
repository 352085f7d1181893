"""An async generator, entered and left like a context manager."""

import sys
from collections.abc import AsyncGenerator
from types import TracebackType
from typing import Any


class GeneratorManager:
    """Unlike contextlib's, it keeps the generator from the loop.

    A closing loop closes every generator that it knows of, and that fails for one which was left behind.
    """

    def __init__(self, generator: AsyncGenerator[Any, None]) -> None:
        self._generator = generator

    async def __aenter__(self) -> Any:
        hooks = sys.get_asyncgen_hooks()  # this thread's, which a generator takes at its first anext()
        sys.set_asyncgen_hooks(None, None)
        try:
            first_half = anext(self._generator)
        finally:
            sys.set_asyncgen_hooks(*hooks)
        try:
            return await first_half
        except StopAsyncIteration:
            raise RuntimeError(
                "it returned without a `yield`: put one between its start and its stop"
            ) from None

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            await (anext(self._generator) if error is None else self._generator.athrow(error))
        except StopAsyncIteration:
            return
        await self._generator.aclose()
        raise RuntimeError("it yielded twice: keep one `yield`, and give repeated work to ctx.service()")
