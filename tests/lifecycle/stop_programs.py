"""Runs a plan from `stop_plans.py` on a fake clock, and records what became of each piece of work."""

import asyncio
import collections
import contextlib
import itertools
import logging
import signal

import kerosene_async as ka
from tests.lifecycle.stop_steps import Place, ScriptedGame, ScriptedModule, Steps, Work
from tests.support import turns
from tests.virtual import raise_handled

FRAME = 1 / 30


class Program:
    def __init__(self, plan, loop):
        self.plan, self.loop = plan, loop
        options = plan["options"]
        self.grace = 1 if options["grace"] is None else options["grace"]
        self.ignoring, self.at_work = options["stop_timeout"] or 5, options["stop_timeout"] or 60
        self.numbers = itertools.count()
        self.places, self.work, self.reports, self.logged_errors = [], [], [], []
        self.calls, self.loaded, self.unloaded, self.cancelled_twice = [], [], [], []
        self.delays = {}  # since when each clean-up or `stop` has been under way
        self.queued = collections.Counter()  # the seconds of all the calls on each pool
        self.seconds_of_calls = self.spinners = self.steps_taken = 0
        self.has_run = False
        self.asked_at = self.ended_at = self.outcome = self.main = None
        self.wants_to_leave = asyncio.Event()
        self.steps = Steps(self)
        self.modules = [Place(self, "module") for _ in plan["modules"]]
        parts = list(zip(self.modules, plan["modules"], strict=True))
        game = ScriptedGame(self, *parts.pop()) if plan["has_game"] else None
        modules = [ScriptedModule(self, *part) for part in parts]
        self.engine = ka.Engine(modules, game=game, workers=0, timer=self.loop.time, **options)

    def new_name(self, kind):
        return f"{kind}-{next(self.numbers)}"

    def hand_over(self, work):
        self.work.append(work)
        return work

    def is_closing(self, place):
        return not self.engine.running or any(each.is_closed_by_program for each in place.lineage())

    async def run_hook(self, place, hook, script, frame=None):
        work = self.hand_over(Work(self, hook, place, name=f"{place.name}.{hook}"))
        work.is_expendable, work.frame = hook in ("preload", "start"), frame
        if hook == "stop":
            place.stops.append(work)
            jobs = [each for each in self.work if each.kind == "job" and not each.task.done()]
            place.jobs_at_stop = [each for each in jobs if place in each.place.lineage()]
            self.note_delay(work)
        await self.steps.perform(work, script, None if hook == "stop" else place.close)

    # What the checks read

    def note_record(self, record):
        """Only a warning or an error is a report. One that runs out of names counts the other jobs."""
        if self.ended_at is not None:
            return
        text = record.getMessage()
        if text.endswith("and others") or "and others." in text:
            jobs = [work for work in self.work if work.kind == "item" or (work.task and not work.task.done())]
            text += f" ({', '.join(work.name for work in jobs)})"
        if record.levelno >= logging.WARNING and not text.startswith("still waiting"):
            self.reports.append(text)
        if record.exc_info:
            self.logged_errors.append(record.exc_info[1])

    def note_second_cancellation(self, work):
        """After the stop, the closing of the loop cancels each task that is left, as asyncio.run() would."""
        if any(module.state != "stopped" for module in self.engine.stats().modules.values()):
            self.cancelled_twice.append(work)

    def note_complaint(self, loop, context):
        self.logged_errors.append(context.get("exception") or AssertionError(context["message"]))

    def note_delay(self, work):
        """The job, task or hook goes on after a cancellation."""
        self.delays.setdefault(work.runner(), self.loop.now)

    def allow_for_call(self, pool_name, seconds):
        """It may queue behind each earlier call."""
        self.queued[pool_name] += seconds
        self.seconds_of_calls += min(self.queued[pool_name], self.at_work + 2 * self.ignoring)

    # Asking for the stop

    def count_step(self):
        self.steps_taken += 1
        if self.steps_taken == self.plan["at_step"]:
            self.ask()

    def ask(self):
        if self.asked_at is None:
            self.asked_at = self.loop.now
            self.ask_by(self.plan["way"])
            if (delay := self.plan["again_after"]) is not None:
                self.loop.call_later(delay, self.ask_again)

    def ask_again(self):
        """Not by Ctrl-C, since a second one ends the process."""
        way = self.plan["way"]
        if self.ended_at is None:
            self.ask_by("SIGTERM" if way.startswith("SIG") else "cancel" if "cancel" in way else "stop")

    def ask_by(self, way):
        if way == "stop":
            self.engine.stop()
        elif way.startswith("SIG"):
            raise_handled(signal.Signals[way])
        elif way == "cancel":
            self.main.cancel()
        elif way == "cancel all tasks":
            self.loop.call_soon(self.cancel_all_tasks)
        else:
            self.wants_to_leave.set()
            self.loop.call_later(0.1, self.engine.stop)  # a start or a frame may be holding the host
            if way == "exit":
                with contextlib.suppress(ka.ClosedError):
                    self.engine.scheduler.spawn(self.exit(), priority=ka.Priority.HIGH)

    async def exit(self):
        raise SystemExit

    def cancel_all_tasks(self):
        """As asyncio.run() does when it ends."""
        for work in self.work:
            if work.kind == "task" and not work.is_done:
                work.cancel()
        for task in () if self.main.done() else asyncio.all_tasks():
            task.cancel()

    # The hosts

    def run(self):
        loop, host = self.loop, self.plan["host"]
        loop.set_exception_handler(self.note_complaint)
        loop.call_later(self.plan["at"], self.ask)
        loop.limit = 5000  # seconds, far past any bound
        try:
            if host == "run":
                ka.run(self.engine, watchdog=None, manage_gc=False, loop_factory=lambda: loop)
            elif host == "hosted":
                self.tick_until_stopped()
            else:
                self.main = loop.create_task(self.embed())
                loop.run_until_complete(self.main)
        except (Exception, asyncio.CancelledError, SystemExit, KeyboardInterrupt) as error:
            self.outcome = error
        if not loop.is_closed():
            loop.run_until_complete(turns())  # for what the stop's last act has cancelled
        self.ended_at = loop.now

    def tick_until_stopped(self):
        way = self.plan["way"]
        with self.engine.hosted() as host:
            while host.tick():
                self.loop.advance(FRAME)
                if self.wants_to_leave.is_set() and way == "leave":
                    return
                if self.wants_to_leave.is_set() and way.startswith("between ticks"):
                    raise_handled(signal.Signals[way.split()[-1]])

    async def embed(self):
        try:
            async with self.engine as engine:
                if self.plan["host"] == "stepped":
                    self.stepper = asyncio.create_task(self.step_until_stopped(), name="stepper")
                await (self.wants_to_leave.wait() if self.plan["way"] == "leave" else engine.wait_stopped())
        except SystemExit as error:  # which would break out of the loop
            self.outcome = error

    async def step_until_stopped(self):
        with contextlib.suppress(ka.ModuleError):
            while self.engine.running:
                await self.engine.step(dt=FRAME)
                await asyncio.sleep(FRAME)
