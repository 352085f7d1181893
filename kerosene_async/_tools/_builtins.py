"""The built-in commands: each public method of `Builtins` is one, and its docstring is what `help` shows."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Literal

from .. import _checks, memory
from .._assembly import Assembly
from .._core import MAX_SCALE, Job, cancel_together, is_stopped, owner_of, state_of
from .._errors import log
from .._jobs import job_info, live_jobs, urgency
from .._time import LONGEST_WAIT
from ..memory import why_off
from . import _views
from ._command import Command, CommandError, suggestion
from ._text import counted, one_line
from ._trace import Recorder, claim


def unknown(name: str, commands: Mapping[str, Command]) -> CommandError:
    nearest = suggestion(name, (each.name for each in commands.values()))
    return CommandError(f"unknown command {name!r}.{nearest or ' Type help for a list.'}")


def _checked(check: Callable[..., Any], *args: Any, **options: Any) -> Any:
    try:
        return check(*args, **options)
    except (ValueError, OSError) as error:
        raise CommandError(str(error)) from None


class Builtins:
    def __init__(self, assembly: Assembly, commands: Callable[[], Mapping[str, Command]]) -> None:
        self._assembly = assembly
        self._commands = commands
        self._last_mem: memory.Snapshot | None = None
        self._ids: weakref.WeakKeyDictionary[Job[Any], int] = weakref.WeakKeyDictionary()
        self._next_id = itertools.count(1)
        self._recorder: Recorder | None = None

    def help(self, command: str | None = None) -> str:
        """List the commands, or explain one."""
        if command is not None:
            if (found := self._commands().get(command.casefold())) is None:
                raise unknown(command, self._commands())
            return f"{found.usage}\n{found.help}"
        rows = [
            (each.name, each.help.partition("\n")[0] + (f" ({each.module})" if each.module else ""))
            for each in self._commands().values()
        ]
        return _views.table("<<", rows) + "\nType help COMMAND for its arguments."

    def mem(self, action: Literal["reset_peak"] | None = None) -> str:
        """Show live and peak memory, and what each module holds.

        From the second time on it also shows each module's change. reset_peak starts the peak over.
        """
        if action is not None:
            memory.reset_peak()
        now = memory.snapshot()
        if (reason := why_off()) is not None:
            return reason + _views.resident(now, "\n")
        earlier, self._last_mem = self._last_mem, now
        return ("" if action is None else "The peak starts over.\n") + _views.memory(now, earlier)

    def modules(self) -> str:
        """List the modules in start order, with their jobs, time and memory."""
        return _views.modules(self._assembly.stats(), memory.snapshot())

    def jobs(self, match: str = "", *, limit: int = 40) -> str:
        """List the jobs, and the line where each waits.

        MATCH is a priority, a state, a module or part of a name. The most urgent and oldest come first.
        """
        _checked(_checks.whole_number, "limit", limit, 1)
        found = [
            job
            for job in live_jobs(self._assembly.dispatcher, with_tasks=True)
            if _matches(job, match.casefold())
        ]
        if not found:
            return f"No job matches {match!r}." if match else "No jobs."
        more = f"\nand {len(found) - limit:,} more: narrow it with MATCH, or raise limit=" * (
            len(found) > limit
        )
        return self._list(found, limit) + more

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
            nearest = "" if job.isdigit() else suggestion(job, self._job_names())
            raise CommandError(f"no job is called {job!r}.{nearest or ' Type jobs for a list.'}")
        if len(found) > 1 and which is None:
            raise CommandError(
                f"{len(found):,} jobs are called {job!r}: give an id, or add `all`.\n{self._list(found, 10)}"
            )
        if not (to_cancel := [each for each in found if not is_stopped(each)]):
            return f"{found[0].get_name()!r} is cleaning up after a close, and is not cancelled again."
        cancel_together(to_cancel, False)
        return f"Cancelled {counted(len(to_cancel), 'job')} called {found[0].get_name()!r}."

    def threads(self) -> str:
        """List the managed threads, and each ticker's rate."""
        return _views.threads(self._assembly.stats())

    def pools(self) -> str:
        """List the pools, with their workers and queues."""
        return _views.pools(self._assembly.stats())

    def assets(self) -> str:
        """List the asset caches, with their bytes and loads."""
        return _views.assets(self._assembly.assets.stats())

    def frame(self) -> str:
        """Show the frame rate, the last 600 frames' times, mail and collector pauses."""
        assembly = self._assembly
        awaited = [] if assembly.frames.began_at is None else [*assembly.frames.jobs.awaited()][:5]
        return _views.frames(
            assembly.stats(), assembly.clock.paused, assembly.clock.scale, [*map(job_info, awaited)]
        )

    def pause(self) -> str:
        """Stop game time. Jobs, mail, update and render go on."""
        self._assembly.clock.paused = True
        return f"Paused at {self._assembly.clock.time:.3f} s of game time."

    def resume(self) -> str:
        """Let game time run again."""
        self._assembly.clock.paused = False
        return "Resumed."

    async def step(self, frames: int = 1) -> str:
        """Pause, and advance by one fixed step a frame."""
        _checked(_checks.whole_number, "frames", frames, 1)
        assembly = self._assembly
        if not assembly.running:
            raise CommandError("no frames run while the engine starts or stops")
        was_paused = assembly.clock.paused
        assembly.clock.paused = not assembly.is_stepped  # on virtual time, a paused step would not advance
        try:
            await assembly.step(frames)
        finally:
            if assembly.is_stepped and was_paused:
                assembly.clock.paused = True
        note = " It stays paused until resume." if assembly.clock.paused and not was_paused else ""
        return f"Stepped {counted(frames, 'frame')}, to {assembly.clock.time:.3f} s of game time.{note}"

    def timescale(self, scale: float | None = None) -> str:
        """Show or set the game seconds that pass in a real second."""
        if scale is not None:
            self._assembly.clock.scale = _checked(_checks.number, "scale", scale, zero=True, most=MAX_SCALE)
        return f"The timescale is {self._assembly.clock.scale:g}."

    async def trace(
        self, action: Literal["start", "save", "stop"] | None = None, file: str | None = None
    ) -> str:
        """Record a trace, to open in Perfetto.

        start begins, for FILE or trace.json. save writes what it has so far, and goes on. stop writes
        and ends; so does stopping the engine. Alone, it says whether one is being recorded.
        """
        recorder = self._recorder
        if recorder is None and action == "start":
            recorder = self._start_trace(_checked(claim, file or "trace.json"))
            return f"Recording for {one_line(recorder.path)}. Type trace stop to write it."
        if recorder is None:
            if action is None:
                return "No trace is being recorded. Type trace start [FILE]."
            raise CommandError("no trace is being recorded. Type trace start [FILE].")
        if action is None:
            return f"Recording for {one_line(recorder.path)}: {counted(len(recorder.spans), 'event')} so far."
        if action == "start":
            raise CommandError(f"already recording for {one_line(recorder.path)}. Type trace stop first.")
        path = _checked(claim, file or recorder.path)
        if action == "stop":
            self._recorder = None
            recorder.stop()
        try:
            count = await recorder.save(path)
        except OSError as error:
            if self._recorder is None:
                self._recorder = recorder  # so that it can still be saved elsewhere
                recorder.start()
            raise CommandError(f"{error}. Type trace {action} FILE to write it elsewhere.") from None
        return f"Wrote {counted(count, 'event')} to {one_line(path)}. Open it at https://ui.perfetto.dev"

    async def wait(self, seconds: float) -> None:
        """Let the game run for some real seconds before a script's next line."""
        _checked(_checks.number, "seconds", seconds, zero=True)
        try:
            async with asyncio.timeout(min(seconds, LONGEST_WAIT)):
                await self._assembly.stopped.wait()
        except TimeoutError:
            pass

    def quit(self) -> str:
        """Stop the engine, in order."""
        self._assembly.stop()
        return "Stopping."

    def _list(self, jobs: list[Job[Any]], limit: int) -> str:
        first = heapq.nsmallest(limit, jobs, key=urgency)
        for job in first:
            if job not in self._ids:
                self._ids[job] = next(self._next_id)
        return _views.jobs({self._ids[job]: job_info(job) for job in first})

    def _job_names(self) -> list[str]:
        jobs = live_jobs(self._assembly.dispatcher)[:1000]  # enough to suggest from, and quick
        return sorted({one_line(job.get_name()) for job in jobs})

    def _start_trace(self, path: str) -> Recorder:
        self._assembly.tools.callback(self._finish_trace)
        self._recorder = Recorder(self._assembly.dispatcher, path)
        return self._recorder

    def _finish_trace(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is not None:
            recorder.stop()
            try:
                recorder.write()
            except OSError as error:
                log.error("the trace could not be written to %r: %s", recorder.path, error)


def _matches(job: Job[Any], word: str) -> bool:
    return (
        not word
        or word in job.get_name().casefold()
        or word in (job.priority.name.lower(), state_of(job), (owner_of(job).account.module or "").casefold())
    )
