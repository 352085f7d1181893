"""The console: running one line, and the built-in commands."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import heapq
import inspect
import io
import itertools
import math
import threading
import weakref
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextvars import Context
from typing import Any, Literal, TypeVar

from .. import _checks, memory
from .._assembly import Assembly
from .._core import MAX_SCALE, Job, Owner, Priority, cancel_together, is_stopped, owner_of, spawn_in, state_of
from .._errors import MOST_SHOWN, WrongThreadError, log
from .._jobs import job_info, live_jobs, urgency
from .._time import LONGEST_WAIT
from ._command import Command, CommandError, find_command, split, suggestion
from ._text import Row, breakdown, counted, duration, many_lines, one_line, pace, place, resident, size, table
from ._trace import Recorder, claim, start_trace

T = TypeVar("T")

_MOST_SLOW_FRAMES = 3


class Console:
    """An engine's commands: the built-in ones, and those that modules add with `ctx.command`."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._added: dict[str, Command] = {}  # by folded name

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
    def _commands(self) -> ChainMap[str, Command]:
        """An added command hides a built-in one. Made on first use: most engines never run a command."""
        commands = ChainMap(self._added, {})
        builtins = Builtins(self._assembly, commands)
        for name in vars(Builtins):
            if not name.startswith("_"):
                commands.maps[-1][name] = Command(name, getattr(builtins, name))
        return commands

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
            log.exception("the command %r failed", name)
            return False, many_lines(f"error: {name} failed: {error!r}")

    async def _call(self, command: Command, call: Callable[[], object]) -> object:
        if (owner := command.owner) is None:
            result = call()
            return await result if inspect.isawaitable(result) else result
        if owner.closed:
            raise CommandError(f"{command.name} cannot run, because {owner.label} is stopping")
        context = command.new_context()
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
                options = [f'"{each}"' if " " in each else each for each in _job_names(self._assembly)]
            elif name != "help":
                options = self._commands[name].choices(len(done) - 1)
        return [each for each in options if each.lstrip('"').casefold().startswith(last[:-1].casefold())]


def add_command(
    console: Console, name: str, fn: Callable[..., object], owner: Owner, new_context: Callable[[], Context]
) -> Callable[[], object]:
    """Add a module's command, and return the function that removes it."""
    if not name.isprintable() or name.split() != [name] or name[0] in "#'\"":
        raise ValueError(f"the name of a command must be one word that can be typed, not {name!r}")
    added, key = console._added, name.casefold()
    if key in added:
        raise ValueError(f"the command {name!r} belongs to module {added[key].module!r}: choose another name")
    added[key] = Command(name, fn, owner, new_context)
    return lambda: added.pop(key)


def _as_text(result: object) -> str:
    if hasattr(type(result), "__rich_console__") or hasattr(type(result), "__rich__"):
        import rich.console

        text = io.StringIO()
        rich.console.Console(file=text, width=100, color_system=None, markup=False).print(result)
        result = text.getvalue()
    return "" if result is None else many_lines(str(result)).rstrip("\n")


class Builtins:
    """Each public method is a command, and its docstring is what `help` shows."""

    def __init__(self, assembly: Assembly, commands: Mapping[str, Command]) -> None:
        self._assembly = assembly
        self._clock = assembly.clock
        self._commands = commands
        self._last_mem: memory.Snapshot | None = None
        self._ids: weakref.WeakKeyDictionary[Job[Any], int] = weakref.WeakKeyDictionary()
        self._next_id = itertools.count(1)

    def help(self, command: str | None = None) -> str:
        """List the commands, or explain one."""
        if command is not None:
            found = find_command(command, self._commands)
            return f"{found.usage}\n{found.help}"
        rows = [
            (each.name, each.help.partition("\n")[0] + (f" ({each.module})" if each.module else ""))
            for each in self._commands.values()
        ]
        return table("<<", rows) + "\nType help COMMAND for its arguments."

    def mem(self, action: Literal["reset_peak"] | None = None) -> str:
        """Show live and peak memory, and what each module holds.

        From the second time on it also shows each module's change. reset_peak starts the peak over.
        """
        if action is not None:
            memory.reset_peak()
        now = memory.snapshot()
        if (reason := memory.why_off()) is not None:
            return reason + resident(now, "\n")
        earlier, self._last_mem = self._last_mem, now
        rows = [("module", "live", "share", "" if earlier is None else "since last mem")]
        for name, live in now.tags.items():
            change = 0 if earlier is None else live - earlier.tags.get(name, 0)
            shown = f"{'+' if change > 0 else ''}{size(change)}" if change else ""
            rows.append((name, size(live), f"{live / max(now.live, 1):.0%}", shown))
        return ("" if action is None else "The peak starts over.\n") + (
            f"live {size(now.live)}, peak {size(now.peak)}{resident(now, ', ')}\n"
            f"{now.allocations:,} allocations, {now.frees:,} frees\n{table('<>>>', rows)}"
        )

    def modules(self) -> str:
        """List the modules in start order, with their jobs, time and memory."""
        now = memory.snapshot()
        rows: list[Row] = [("module", "phase", "state", "jobs", "scopes", "time", "memory" * now.enabled)]
        for each in self._assembly.stats().modules.values():
            time, live = duration(each.seconds), size(now.tags.get(each.name, 0)) if now.enabled else ""
            rows.append((each.name, each.phase.name, each.state, each.jobs, each.scopes, time, live))
        return table("<<<>>>>", rows)

    def jobs(self, match: str = "", *, limit: int = 40) -> str:
        """List the jobs, and the line where each waits.

        MATCH is a priority, a state, a module, a scope or part of a name. The most urgent come first.
        """
        _checked(_checks.whole_number, "limit", limit, 1)
        live = live_jobs(self._assembly.dispatcher, with_tasks=True)
        if not (found := [job for job in live if not match or _matches(job, match.casefold())]):
            return f"No job matches {match!r}." if match else "No jobs."
        more = f"\nand {len(found) - limit:,} more: narrow it with MATCH, or raise limit="
        return self._list(found, limit) + (more if len(found) > limit else "")

    def cancel(self, job: str, which: Literal["all"] | None = None) -> str:
        """Cancel a job, by its name or by the id that `jobs` shows.

        Where several have that name, add `all`.
        """
        live = live_jobs(self._assembly.dispatcher)
        found = (
            [each for each in live if each in self._ids and str(self._ids[each]) == job]
            or [each for each in live if job in (each.get_name(), one_line(each.get_name()))]
            or [each for each in live if each.get_name().casefold() == job.casefold()]
        )
        if not found:
            nearest = "" if job.isdigit() else suggestion(job, _job_names(self._assembly))
            raise CommandError(f"no job is called {job!r}.{nearest or ' Type jobs for a list.'}")
        if len(found) > 1 and which is None:
            some = self._list(found, MOST_SHOWN)
            raise CommandError(f"{len(found):,} jobs are called {job!r}: give an id, or add `all`.\n{some}")
        if not (to_cancel := [each for each in found if not is_stopped(each)]):
            return f"{found[0].get_name()!r} is cleaning up after a close, and is not cancelled again."
        cancel_together(to_cancel, False)
        return f"Cancelled {counted(len(to_cancel), 'job')} called {found[0].get_name()!r}."

    def threads(self) -> str:
        """List the managed threads, and each ticker's rate."""
        stats = self._assembly.stats()
        rates = {each.name: f"{each.rate:.1f} of {each.hz:g} Hz" for each in stats.tickers}
        rows = [("thread", "module", "state", "rate" if rates else "")]
        for thread in stats.threads:
            rate = rates.get(thread.name.removeprefix("kerosene-"), "")
            rows.append((thread.name, thread.module, "stopping" if thread.stopping else "running", rate))
        rows += [
            (each.name, "", "in the frame", rates[each.name]) for each in stats.tickers if not each.threaded
        ]
        return table("<<<>", rows) if rows[1:] else "No managed threads or tickers."

    def pools(self) -> str:
        """List the pools, with their workers and queues."""
        counts = ("workers", "running", "queued", "waiting", "completed", "failed")
        rows = [
            (pool.name, *(getattr(pool, each) for each in counts)) for pool in self._assembly.stats().pools
        ]
        return table("<", [("pool", *counts), *rows]) if rows else "No pools."

    def assets(self) -> str:
        """List the asset caches, with their bytes and loads."""
        counts = ("held", "cached", "loading", "waiting", "hits", "misses", "failed", "evicted")
        rows: list[Row] = [("cache", "budget", "used", "in held", *counts)]
        for cache in self._assembly.assets.stats():
            budget = "none" if cache.budget == math.inf else size(cache.budget)
            numbers = [f"{getattr(cache, each):,}" for each in counts]
            rows.append((cache.name, budget, size(cache.bytes), size(cache.held_bytes), *numbers))
        return table("<", rows) if rows[1:] else "No asset caches."

    def frame(self) -> str:
        """Show the frame rate, the last 600 frames' times, mail and collector pauses."""
        stats = self._assembly.stats()
        frames, mail, gc = stats.frames, stats.mail, stats.gc
        times = {"frame time": frames.time, "interval": frames.interval, "gc pause": gc.pause}
        ranks = ("p50", "p95", "p99", "max")
        rows = [(name, *(duration(getattr(of, each)) for each in ranks)) for name, of in times.items()]
        speed = pace(self._clock.paused, self._clock.scale)
        lines = [
            f"frame {frames.count}, {frames.fps:.1f} fps, {frames.overruns:,} over budget{speed}",
            table("<", [("", *ranks), *rows]),
            f"mail: {mail.per_second:.0f} a second, {mail.pending:,} pending, {mail.dropped:,} dropped",
            f"gc: {counted(gc.collections, 'collection')}, {gc.full:,} full, {gc.slice_share:.1%} in slices",
        ]
        if frames.refresh_rate is not None or frames.missed_refreshes:
            rate = "not in step" if frames.refresh_rate is None else f"{frames.refresh_rate:.2f} Hz"
            lines.append(f"vsync: {rate}, {frames.missed_refreshes:,} missed")
        if frames.scripts_behind:
            lines.append(f"LOW scripts fell behind {counted(frames.scripts_behind, 'time')}")
        if slow := frames.slow[-_MOST_SLOW_FRAMES:]:
            lines += [*(f"slow: frame {each.index}, {breakdown(each)}" for each in slow), slow[-1].advice]
        if self._assembly.frames.began_at is not None:
            for job in map(job_info, itertools.islice(self._assembly.frames.jobs.awaited(), MOST_SHOWN)):
                lines.append(f"waits for {job.name!r}, {job.state} {place(job.where)}".rstrip())
        return "\n".join(lines)

    def pause(self) -> str:
        """Stop game time. Jobs, mail, update and render go on."""
        self._clock.paused = True
        return f"Paused at {self._clock.time:.3f} s of game time."

    def resume(self) -> str:
        """Let game time run again."""
        self._clock.paused = False
        return "Resumed."

    async def step(self, frames: int = 1) -> str:
        """Pause, and advance by one fixed step a frame."""
        _checked(_checks.whole_number, "frames", frames, 1)
        assembly, clock = self._assembly, self._clock
        if not assembly.running:
            raise CommandError("no frames run while the engine starts or stops")
        was_paused = clock.paused
        clock.paused = not assembly.is_stepped  # on virtual time, a paused step would not advance
        try:
            await assembly.step(frames)
        finally:
            if assembly.is_stepped and was_paused:
                clock.paused = True
        note = " It stays paused until resume." if clock.paused and not was_paused else ""
        return f"Stepped {counted(frames, 'frame')}, to {clock.time:.3f} s of game time.{note}"

    def timescale(self, scale: float | None = None) -> str:
        """Show or set the game seconds that pass in a real second."""
        if scale is not None:
            self._clock.scale = _checked(_checks.number, "scale", scale, zero=True, most=MAX_SCALE)
        return f"The timescale is {self._clock.scale:g}."

    async def trace(
        self, action: Literal["start", "save", "stop"] | None = None, file: str | None = None
    ) -> str:
        """Record a trace, to open in Perfetto.

        start begins, for FILE or trace.json. save writes what it has so far, and goes on. stop writes
        and ends; so does stopping the engine. Alone, it says whether one is being recorded.
        """
        found = self._assembly.dispatcher.locals
        recorder: Recorder | None = found.get(Recorder)
        if recorder is None and action == "start":
            start_trace(self._assembly, path := _checked(claim, file or "trace.json"))
            return f"Recording for {one_line(path)}. Type trace stop to write it."
        if recorder is None:
            if action is None:
                return "No trace is being recorded. Type trace start [FILE]."
            raise CommandError("no trace is being recorded. Type trace start [FILE].")
        if action is None:
            return f"Recording for {one_line(recorder.path)}: {counted(len(recorder.spans), 'event')} so far."
        if action == "start":
            raise CommandError(f"already recording for {one_line(recorder.path)}. Type trace stop first.")
        try:
            count = await recorder.save(path := _checked(claim, file or recorder.path))
        except OSError as error:
            raise CommandError(f"{error}. Type trace {action} FILE to write it elsewhere.") from None
        if action == "stop" and found.get(Recorder) is recorder:  # the engine may have stopped it meanwhile
            found.pop(Recorder).stop()
        return f"Wrote {counted(count, 'event')} to {one_line(path)}. Open it at https://ui.perfetto.dev"

    async def wait(self, seconds: float) -> None:
        """Let the game run for some real seconds before a script's next line."""
        _checked(_checks.number, "seconds", seconds, zero=True)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, LONGEST_WAIT)):
                await self._assembly.stopped.wait()

    def quit(self) -> str:
        """Stop the engine, in order."""
        self._assembly.stop()
        return "Stopping."

    def _list(self, jobs: list[Job[Any]], limit: int) -> str:
        rows: list[Row] = [("id", "job", "priority", "module", "scope", "state", "age", "where")]
        for job in heapq.nsmallest(limit, jobs, key=urgency):
            number = self._ids[job] = self._ids.get(job) or next(self._next_id)
            info = job_info(job)
            module, age = info.module or "-", duration(info.age)
            scope, where = owner_of(job).scope or "-", place(info.where)
            rows.append((number, info.name, info.priority.name, module, scope, info.state, age, where))
        return table("><<<<<><", rows)


def _job_names(assembly: Assembly) -> list[str]:
    jobs = live_jobs(assembly.dispatcher)[:1000]  # enough to suggest from, and quick
    return sorted({one_line(job.get_name()) for job in jobs})


def _matches(job: Job[Any], word: str) -> bool:
    module = (owner_of(job).account.module or "").casefold()
    exact = job.priority.name.lower(), state_of(job), module, (owner_of(job).scope or "").casefold()
    return word in job.get_name().casefold() or word in exact


def _checked(check: Callable[..., T], *args: object, **options: object) -> T:
    try:
        return check(*args, **options)
    except (ValueError, OSError) as error:
        raise CommandError(str(error)) from None
