"""Console: the table of commands, and running one line."""

from __future__ import annotations

import asyncio
import functools
import inspect
import io
import threading
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextvars import Context
from types import TracebackType

from .. import _checks
from .._assembly import Assembly
from .._asyncio import users_line
from .._core import Owner, Priority, spawn_in
from .._errors import WrongThreadError, log
from ._builtins import Builtins
from ._command import Command, CommandError, find_command, split
from ._text import many_lines


class Console:
    """An engine's commands: the built-in ones, and those that modules add with `ctx.command`."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._table: dict[str, Command] = {}  # those that were added, by folded name
        self._owners: dict[Command, tuple[Owner, Callable[[], Context]]] = {}
        self._builtins = Builtins(assembly, lambda: self._commands)

    async def execute(self, line: str) -> str:
        """Run one line and return its output as plain text. Engine's thread only.

        A mistake in the line, or an exception in the command, gives text that begins with `error:`; the
        exception is logged too. It suspends if the command does. Cancelling it cancels the command, and so
        does stopping the command's module.
        """
        if not isinstance(line, str):
            raise TypeError(f"execute() needs a line of text, not {_checks.describe(line)}")
        if threading.get_ident() != self._assembly.dispatcher.thread:
            raise WrongThreadError(
                "commands run on the engine's thread: use asyncio.run_coroutine_threadsafe()"
            )
        return (await self._answer(line))[1]

    @functools.cached_property
    def _commands(self) -> Mapping[str, Command]:
        """An added command hides a built-in one. Made on first use: most engines never run a command."""
        names = [name for name in vars(Builtins) if not name.startswith("_")]
        return ChainMap(self._table, {name: Command(name, getattr(self._builtins, name)) for name in names})

    async def _answer(self, line: str) -> tuple[bool, str]:
        """Whether it worked, and the output."""
        name = ""
        try:
            if not (words := split(line)):
                return True, ""
            name = words[0].text
            command = find_command(name, self._commands)
            return True, _as_text(await self._call(command, command.parse(words[1:])))
        except CommandError as error:
            return False, many_lines(f"error: {error}")
        except (SystemExit, KeyboardInterrupt) as exit:
            self._assembly.fail(exit)
            return True, "Stopping."
        except Exception as error:
            log.error("the command %r failed", name, exc_info=(type(error), error, _users_part(error)))
            return False, many_lines(f"error: {name} failed: {error!r}")

    async def _call(self, command: Command, call: Callable[[], object]) -> object:
        if command not in self._owners:
            result = call()
            return await result if inspect.isawaitable(result) else result
        owner, new_context = self._owners[command]
        if owner.closed:
            raise CommandError(f"{command.name} cannot run, because {owner.label} is stopping")
        context = new_context()
        result = owner.call(context, call)
        if not inspect.isawaitable(result):
            return result
        # A job of the module: charged to it, listed by `jobs`, and ended before the module stops.
        coro = result if inspect.iscoroutine(result) else asyncio.wait_for(result, None)
        job = context.run(spawn_in, owner, coro, Priority.MEDIUM, f"command {command.name}")
        caller = asyncio.current_task()
        cancels = 0 if caller is None else caller.cancelling()
        try:
            return await job
        except asyncio.CancelledError:
            if caller is not None and caller.cancelling() > cancels:
                raise
            raise CommandError(f"{command.name} was cancelled") from None

    def _complete(self, before: str) -> list[str]:
        """The words that could stand at the end of `before`, where the last one is still being typed."""
        *done, last = (before + ".").split()
        options = [each.name for each in self._commands.values()]
        if done:
            name = done[0].casefold()
            if name not in self._commands:
                return []
            if name == "cancel" and len(done) == 1:
                options = [f'"{each}"' if " " in each else each for each in self._builtins._job_names()]
            elif name != "help":
                options = self._commands[name].choices(len(done) - 1)
        return [each for each in options if each.lstrip('"').casefold().startswith(last[:-1].casefold())]


def add_command(
    console: Console, name: str, fn: Callable[..., object], owner: Owner, new_context: Callable[[], Context]
) -> Callable[[], object]:
    """Add a module's command, and return the function that removes it."""
    if not name.isprintable() or name.split() != [name] or name[0] in "#'\"":
        raise ValueError(f"the name of a command must be one word that can be typed, not {name!r}")
    table, key = console._table, name.casefold()
    if key in table:
        module = table[key].module
        holder = "is built in" if module is None else f"belongs to module {module!r}"
        raise ValueError(f"the command {name!r} {holder}: choose another name")
    table[key] = Command(name, fn, owner.account.module)
    console._owners[table[key]] = owner, new_context
    return lambda: console._owners.pop(table.pop(key))


def record_trace(console: Console, path: str) -> None:
    """Start the console's own trace, so that `trace save` works on it."""
    console._builtins._start_trace(path)


def finish_trace(console: Console) -> None:
    console._builtins._finish_trace()


def _users_part(error: Exception) -> TracebackType | None:
    """The traceback from the command's own first frame."""
    trace = error.__traceback__
    while trace is not None and not users_line([trace.tb_frame]):
        trace = trace.tb_next
    return trace or error.__traceback__


def _as_text(result: object) -> str:
    if hasattr(type(result), "__rich_console__") or hasattr(type(result), "__rich__"):
        import rich.console

        text = io.StringIO()
        rich.console.Console(file=text, width=100, color_system=None, markup=False).print(result)
        result = text.getvalue()
    return "" if result is None else many_lines(str(result)).rstrip("\n")
