"""Which module instances are running. Kept here by id, so that nothing is written into a user's object."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .. import _platform
from .._jobs._dispatcher import calling_job
from ._ctx import Ctx


@dataclass(slots=True)
class Claim:
    """An engine's hold on one instance, which it keeps alive so that the id stays its own."""

    module: object
    ctx: Ctx
    job: object  # the one that starts and stops it
    expects: str | None = None  # "start" or "stop", while that job heads for `__aenter__` or `__aexit__`
    called: set[str] = field(default_factory=set)  # of a game's `setup` and `shutdown`

    def take(self, hook: str) -> bool:
        """Whether the caller is the engine, come to run `hook`. That is true once."""
        # Anyone may try to enter, but only an override calls `__aexit__`, perhaps from a task of its own.
        expected = self.expects == hook and (hook == "stop" or calling_job() is self.job)
        if expected:
            self.expects = None
        return expected


claims: dict[int, Claim] = {}

private_engines: dict[int, Any] = {}  # of the modules that are in their own `async with`

_platform.in_forked_child(claims.clear)
_platform.in_forked_child(private_engines.clear)


async def call_once(game: object, hook: str, ctx: Ctx) -> None:
    """Call a game's `setup` or `shutdown`, unless that has been done in this run of its engine."""
    claim = claims.get(id(game))
    called = set() if claim is None else claim.called
    if hook not in called:
        called.add(hook)
        await getattr(game, hook)(ctx)
