"""The exceptions of the package, and the logger that reports those nobody catches."""

import logging

log = logging.getLogger("kerosene_async")

MOST_SHOWN = 10  # a report names this many jobs or kinds, and counts the rest

# The way out of a WrongThreadError, for a server as for a game.
REACH_THE_LOOP = (
    "do it in an `async def` on the loop, or go through loop.call_soon_threadsafe() or an engine's "
    "mailbox.call()"
)


class ClosedError(RuntimeError):
    """Work was given to a scheduler, group, module, scope, pool or mailbox that is not open."""

    _is_halt = False


class QueueFullError(RuntimeError):
    """Work was refused, and never ran: its queue was full, or it had waited there for too long."""


class WrongThreadError(RuntimeError):
    """Something that belongs to one thread was used from another."""


class ModuleError(RuntimeError):
    """A module's hook or service failed. `__cause__` is the original exception."""

    def __init__(self, message: str, module: str = "") -> None:
        super().__init__(message)
        self.module = module


class EngineThreadError(ModuleError):
    """A managed thread or a ticker crashed. `__cause__` is the original exception."""


def halt_error(message: str) -> ClosedError:
    """For code that needs the game to go on. Like a cancellation, it says nothing of lost work."""
    error = ClosedError(message)
    error._is_halt = True
    return error


def is_halt(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_halt, error.exceptions))
    return isinstance(error, ClosedError) and error._is_halt


# Tracebacks and pickles then show the public name.
for _error in (ClosedError, QueueFullError, WrongThreadError, ModuleError, EngineThreadError):
    _error.__module__ = "kerosene_async"
