"""The steps that a plan from `stop_plans.py` is made of, and the records that they keep."""

import asyncio
import contextlib
import functools
import itertools
import math

import anyio

import kerosene_async as ka
from tests.lifecycle.support import Boom, forever
from tests.virtual import VirtualExecutor

BUSY_STEP = 0.02  # the seconds for which a step of computing holds the loop
GROUPS = {"ka": ka.JobGroup, "asyncio": asyncio.TaskGroup, "anyio": anyio.create_task_group}


class Place:
    """A module, a scene or a scope."""

    def __init__(self, program, kind, parent=None):
        self.kind, self.parent, self.name = kind, parent, program.new_name(kind)
        self.ctx = self.backlog = self.consumer = self.assets = None
        self.pools, self.jobs_at_stop = {}, []
        self.is_closed_by_program = False
        self.has_lost_its_grace = False  # its program has closed it with none, or it has failed
        self.made_at, self.started_at, self.stops = program.loop.time(), None, []
        self.is_saved = program.plan["saves"][len(program.places) % len(program.plan["saves"])]
        self.snapshots = None  # if it has an autosave, the times of its snapshots
        program.places.append(self)

    def open(self, ctx, now):
        self.ctx = ctx
        if self.is_saved:
            snapshots = []
            with contextlib.suppress(ka.ClosedError):
                ctx.autosave(self.name, lambda: snapshots.append(now()) or b"")
                self.snapshots = snapshots

    def __repr__(self):
        return self.name

    def lineage(self):
        return [self, *(self.parent.lineage() if self.parent else ())]

    def runner(self):
        """Itself, or the module or scene around a scope."""
        return next(each for each in self.lineage() if each.kind != "scope")

    def close(self, has_grace=False):
        if self.kind != "module":
            self.is_closed_by_program = True
            self.has_lost_its_grace |= not has_grace


class Work:
    """A job, task, hook, pool call or item of a backlog; or a block in one of those that can be cancelled."""

    def __init__(self, program, kind, place, waiter=None, name=None):
        self.kind, self.place, self.name = kind, place, name or program.new_name(kind)
        self.waiter = waiter  # a cancellation of that work passes down to this
        self.shielded_from = None  # work that awaits this, and whose cancellation does not reach it
        self.awaited = []  # the work that this was waiting for when an exception came
        self.is_done = self.is_running = self.is_service = self.is_from_service = False
        self.is_cancelled_by_program = lambda: False  # a function, since only a library may know
        self.is_expendable = False  # neither it nor what it awaits needs a report
        self.has_own_reason = False  # it failed, was refused, or was in a wait that the stop ends
        self.is_script = False  # it has been in such a wait, or has awaited work that has
        self.began_at = self.ended_at = self.task = self.frame = None

    def __repr__(self):
        return f"{self.name} in {self.place}"

    def lineage(self):
        return [self, *(self.waiter.lineage() if self.waiter else ())]

    def runner(self):
        """Itself, or the job, task or hook around a block."""
        return next(each for each in self.lineage() if each.kind != "block")

    def stems_from_service(self):
        first = self.lineage()[-1]
        return first.is_service or first.is_from_service

    def note_script(self):
        self.is_script = True
        if waiter := self.waiter or self.shielded_from:
            waiter.note_script()

    def cancel(self):
        self.is_cancelled_by_program = lambda: True

    def was_cancelled_by_program(self):
        return any(each.is_cancelled_by_program() for each in self.lineage())

    @contextlib.contextmanager
    def awaiting(self, *others):
        try:
            yield
        except BaseException:
            self.awaited += others
            raise

    @contextlib.contextmanager
    def standing_still_behind(self, *others):
        """A script may outlive the cancellation of its waiter, and so never get a reason of its own."""
        try:
            yield
        except asyncio.CancelledError:
            left = [each for each in others if not each.task.done()]
            self.has_own_reason |= bool(left) and all(each.is_script for each in left)
            raise

    @contextlib.contextmanager
    def excusing(self, errors):
        try:
            yield
        except errors:
            self.has_own_reason = True
            raise


def level(name):
    return name and ka.Priority[name]


class Steps:
    """A method for each kind of step. Its first argument is the work that takes the step."""

    def __init__(self, program):
        self.program, self.loop = program, program.loop
        self.locks, self.limit = {"ka": ka.Lock(), "asyncio": asyncio.Lock()}, ka.Limit(1)

    async def follow(self, work, script):
        for kind, *arguments in script:
            self.program.count_step()
            await getattr(self, kind)(work, *arguments)

    async def perform(self, work, script, on_error=None):
        """Be the whole of a job, task or hook."""
        work.task, work.is_running, work.began_at = asyncio.current_task(), True, self.loop.time()
        try:
            await self.follow(work, script)
            work.is_done = True
        except Exception:
            if on_error:
                on_error()
            raise
        finally:
            work.is_running, work.ended_at = False, self.loop.time()

    def start_job(self, spawn, place, script, waiter=None, on_error=None, **options):
        work = Work(self.program, "job", place, waiter)
        work.task = spawn(self.perform(work, script, on_error), name=work.name, **options)
        return self.program.hand_over(work)

    def start_task(self, create_task, waiter, script, on_error=None):
        work = Work(self.program, "task", waiter.place, waiter)
        work.task = create_task(self.perform(work, script, on_error), name=work.name)
        return self.program.hand_over(work)

    def start(self, kind, waiter, script):
        if kind == "job":
            return self.start_job(ka.spawn, waiter.place, script, waiter)
        return self.start_task(asyncio.create_task, waiter, script)

    def block_in(self, work):
        return Work(self.program, "block", work.place, work)

    def target(self, work, where):
        """Another module may have stopped, or have yet to start. Its refusal is the caller's own affair."""
        modules = [each for each in self.program.modules if each.ctx]
        place = modules[self.program.steps_taken % len(modules)] if where == "other module" else work.place
        is_later = place.lineage()[-1].made_at > work.place.lineage()[-1].made_at
        return place, work.excusing(ka.ClosedError if is_later else ())

    # Handing work over

    async def spawn(self, work, where, priority, is_limited, cancel_after, script):
        place, refusals = self.target(work, where)
        options = {"priority": level(priority), "limit": self.limit if is_limited else None}
        spawn = ka.spawn if where == "ka" else place.ctx.spawn
        if where == "frame" and work.frame:
            spawn, refusals = work.frame.spawn, work.excusing(ka.ClosedError)  # the frame may have ended
            del options["limit"]
        elif where == "scheduler":
            spawn = self.program.engine.scheduler.spawn
        with refusals:
            child = self.start_job(spawn, place, script, **options)
        child.is_from_service = work.stems_from_service()
        if cancel_after is not None:
            self.loop.call_later(cancel_after, lambda: (child.cancel(), child.task.cancel()))

    async def service(self, work, kind, priority, script):
        place, name, runs = work.place, self.program.new_name("service"), itertools.count()

        async def run():
            each = self.program.hand_over(Work(self.program, "job", place, name=name))
            each.is_service = each.is_expendable = kind != "periodic" or self.program.is_closing(place)
            on_error = place.close if kind == "plain" else None
            await self.perform(each, script if next(runs) < 3 else [], on_error)

        def note_end(job):
            """It has failed if something that it awaited was cancelled."""
            if job.cancelled() and not self.program.is_closing(place):
                place.close()

        if kind == "periodic":
            place.ctx.periodic(name, run, 0.15, priority=level(priority))
        elif kind == "restart":
            place.ctx.service(name, run, priority=level(priority), restart=ka.Restart())
        else:
            place.ctx.service(name, run(), priority=level(priority)).add_done_callback(note_end)

    async def enqueue(self, work, where, count, seconds):
        place, refusals = self.target(work, where)

        async def consume():
            while True:
                item = await place.backlog.get()
                await asyncio.sleep(item.seconds)
                item.is_done = True
                place.backlog.task_done()

        if self.program.grace == 0 and place.kind == "module":
            return  # such a drain is refused
        if place.consumer is None or place.consumer.done() or place.consumer.cancelling():
            name, backlog = self.program.new_name("consumer"), asyncio.Queue()
            with refusals:
                place.consumer = place.ctx.service(name, consume(), drain=backlog.join)
            place.backlog = backlog
        for _ in range(count):
            item = self.program.hand_over(Work(self.program, "item", place, name=place.consumer.get_name()))
            item.seconds = seconds
            # No drain can outlast a service that goes on feeding it, and a grace does not wait for one.
            item.is_expendable = work.stems_from_service() and self.program.is_closing(place)
            place.backlog.put_nowait(item)

    def pool_for(self, work, which):
        """The pool, and whether its calls run beside the loop. With no workers, that takes an executor."""
        place, refusals = self.target(work, which)
        is_slow = which != "own"
        if is_slow not in place.pools:
            with refusals:
                executor = VirtualExecutor() if is_slow else None
                place.pools[is_slow] = place.ctx.pool(self.program.new_name("pool"), 1, executor=executor)
        return place.pools[is_slow], is_slow

    def new_call(self, work, pool_name, is_slow, seconds):
        """The record of a call, and the function to give to the pool."""
        call = Work(self.program, "call", work.place, name=pool_name[pool_name.rfind("pool") :])
        seconds = seconds if is_slow else min(seconds, BUSY_STEP)
        self.program.allow_for_call(pool_name, seconds)

        def run():
            call.began_at = self.loop.time()
            if is_slow:
                return seconds, finish
            self.loop.advance(seconds)
            finish()

        def finish():
            call.is_done = True

        return call, run

    async def submit(self, work, which, priority, seconds):
        pool, is_slow = self.pool_for(work, which)
        call, function = self.new_call(work, pool.name, is_slow, seconds)
        with work.excusing(ka.ClosedError if which == "other module" else ()):
            pool.submit(function, priority=level(priority))
        self.program.calls.append(call)

    async def scope(self, work, script, delay, how, successor):
        place = Place(self.program, "scope", work.place)
        place.open(work.place.ctx.scope(place.name), self.loop.time)
        self.start_job(place.ctx.spawn, place, script)
        self.end_later(work, place, delay, how, successor)

    async def scene(self, work, hooks, delay, how, successor):
        place = Place(self.program, "scene", work.place)
        work.note_script()  # if a stop cuts the start short, this waits for the scene's close
        # A scene can fail to start, and a stopping engine starts none.
        with contextlib.suppress(ka.ModuleError), work.excusing((ka.ClosedError, asyncio.CancelledError)):
            try:
                await work.place.ctx.start(ScriptedScene(self.program, place, hooks))
            except asyncio.CancelledError:
                if work.was_cancelled_by_program():
                    place.close()
                raise
            self.end_later(work, place, delay, how, successor)

    def end_later(self, work, place, delay, how, successor):
        if how:
            script = [("sleep", delay), ("close", how, successor, place)]
            self.start_job(work.place.ctx.spawn, work.place, script)

    async def close(self, work, how, successor, place=None):
        place = place or work.place
        if place.kind == "module":
            return
        if how == "replace":
            scene = Place(self.program, "scene", place.parent)
            with contextlib.suppress(ka.ClosedError):
                scene.ctx = place.ctx.replace(ScriptedScene(self.program, scene, successor))
                place.close()
            return
        place.close(has_grace=how == "aclose with grace")
        if how == "close":
            place.ctx.close()
        else:
            work.note_script()  # a stop may hold this close for a last save
            with work.excusing((asyncio.CancelledError, ka.ClosedError)):
                await place.ctx.aclose(0 if how == "aclose" else 0.3)

    # Waiting

    async def pause(self, work, how):
        await (asyncio.sleep(0) if how == "turn" else ka.maybe_yield())

    async def sleep(self, work, seconds):
        await asyncio.sleep(seconds)

    async def forever(self, work):
        await forever()

    async def spin(self, work):
        self.program.spinners += 1
        while True:
            self.loop.advance(BUSY_STEP)
            await ka.maybe_yield()

    async def stubborn(self, work):
        with contextlib.suppress(asyncio.CancelledError):
            await forever()
        self.program.note_delay(work)
        with anyio.CancelScope(shield=True):
            while True:
                with contextlib.suppress(asyncio.CancelledError):
                    await forever()

    async def fail(self, work):
        work.has_own_reason = True
        raise Boom

    async def halted(self, work, how):
        """A wait that only a running engine can end. A hook or a frame's job gets RuntimeError from some."""
        work.note_script()
        with work.excusing((asyncio.CancelledError, ka.ClosedError, RuntimeError)):
            await self.wait_for_engine(work, how)

    async def wait_for_engine(self, work, how):
        if how == "frame":
            await ka.next_frame()
        elif how == "sleep":
            await ka.sleep(0.1)
        elif how in ("wait_closed", "wait_stopped"):
            engine, ctx = self.program.engine, work.place.ctx
            await (ctx.scope("never closed").wait_closed() if how == "wait_closed" else engine.wait_stopped())
            work.has_own_reason = work.runner().has_own_reason = True  # that close cancels the job too
        elif how == "timeout":
            async with ka.timeout(1000):
                await ka.sleep(100)
        while how == "frames":
            await ka.next_frame()

    async def call(self, work, which, priority, seconds):
        if which in ("streaming", "load"):
            streaming = work.place.ctx.streaming
            run = streaming.run if which == "streaming" else functools.partial(streaming.load, seconds)
            await run(self.new_call(work, "streaming", False, seconds)[1], priority=level(priority))
        else:
            pool, is_slow = self.pool_for(work, which)
            with work.excusing(ka.ClosedError if which == "other module" else ()):
                await pool.run(self.new_call(work, pool.name, is_slow, seconds)[1], priority=level(priority))

    # Blocks

    async def clean_up(self, work, script, chores):
        task = asyncio.current_task()
        try:
            await self.follow(work, script)
        except asyncio.CancelledError:
            cancels = task.cancelling()
            self.program.note_delay(work)
            with anyio.CancelScope(shield=True):
                try:
                    await self.follow(work, chores)
                except asyncio.CancelledError:
                    if 0 < cancels < task.cancelling() and not work.was_cancelled_by_program():
                        self.program.note_second_cancellation(work)
                    raise
            raise

    async def absorb(self, work, script):
        """Swallow one cancellation, and carry on."""
        try:
            await self.follow(work, script)
        except asyncio.CancelledError:
            self.program.note_delay(work)

    async def group(self, work, library, children, body):
        block, group = self.block_in(work), GROUPS[library]()
        with work.awaiting(block):
            async with group:
                try:
                    for priority, script in children:
                        block.awaited.append(self.start_member(library, group, block, priority, script))
                    await self.follow(block, body)
                except BaseException as error:  # which makes the group cancel its members
                    for member in block.awaited:
                        member.is_expendable = True
                    if isinstance(error, Exception):
                        block.cancel()
                    raise

    def start_member(self, library, group, block, priority, script):
        """If it fails, the group cancels the whole block."""
        if library == "ka":
            return self.start_job(
                group.spawn, block.place, script, block, block.cancel, priority=level(priority)
            )
        if library == "asyncio":
            return self.start_task(group.create_task, block, script, block.cancel)
        block.is_cancelled_by_program = lambda: group.cancel_scope.cancel_called
        member = Work(self.program, "task", block.place, block)
        group.start_soon(self.perform_for_anyio, member, script, name=member.name)
        return self.program.hand_over(member)

    async def perform_for_anyio(self, work, script):
        """anyio never closes this coroutine if its task ends before its first step."""
        await self.perform(work, script)

    async def gather(self, work, how, children):
        block = self.block_in(work)
        with work.awaiting(block):
            if how in ("map", "race"):
                await getattr(self, how)(block, [script for _, script in children])
                return
            members = block.awaited = []
            try:
                for kind, script in children:
                    members.append(self.start(kind, block, script))
                tasks = [member.task for member in members]
                if how == "gather":
                    await asyncio.gather(*tasks)
                else:
                    with work.standing_still_behind(*members):
                        await asyncio.wait(tasks)
            except Exception:  # the program leaves the other tasks to themselves
                for member in members:
                    member.is_expendable = member.kind == "task"
                raise

    def member_of(self, block):
        member = self.program.hand_over(Work(self.program, "job", block.place, block))
        block.awaited.append(member)
        asyncio.current_task().set_name(member.name)
        return member

    async def map(self, block, scripts):
        async def run(script):
            await self.perform(self.member_of(block), script, block.cancel)

        await ka.map(run, scripts)

    async def race(self, block, scripts):
        async def run(script):
            try:
                await self.perform(self.member_of(block), script)
            finally:
                block.cancel()

        await ka.race(*map(run, scripts))

    async def join(self, work, kind, is_shielded, script):
        child = self.start(kind, work, script)
        if is_shielded and kind == "job":
            child.waiter, child.shielded_from = None, work
        with work.awaiting(child), work.standing_still_behind(child):
            await (asyncio.shield(child.task) if is_shielded else child.task)

    async def lock(self, work, library, script):
        async with self.locks[library]:
            await self.follow(work, script)

    async def timeout(self, work, library, seconds, script):
        block = self.block_in(work)
        with work.awaiting(block):
            if library == "anyio":
                with anyio.move_on_after(seconds) as scope:
                    block.is_cancelled_by_program = lambda: scope.cancel_called
                    await self.follow(block, script)
                return
            try:
                async with asyncio.timeout(seconds) as timeout:
                    block.is_cancelled_by_program = timeout.expired
                    await self.follow(block, script)
            except TimeoutError:
                if not timeout.expired():
                    raise

    async def asset(self, work, key, priority, is_awaited, script):
        place, program = work.place, self.program
        place.assets = place.assets or place.ctx.assets(1000, limit=1)

        def load():
            program.loaded.append(value := object())
            return value

        async def load_slowly():
            each = program.hand_over(Work(program, "job", place))
            asyncio.current_task().set_name(each.name)
            each.is_expendable = True  # it only fills a cache
            await self.perform(each, script)
            return load()

        loader = load_slowly if script else load
        handle = place.assets.request(
            key, loader, size=1, unload=program.unloaded.append, priority=level(priority)
        )
        if is_awaited:
            with work.excusing(Exception):  # the load has failed, or was in a wait that the stop ends
                await handle

    async def pool_block(self, work, durations, script):
        async with ka.Pool(self.program.new_name("pool"), 1, executor=VirtualExecutor()) as pool:
            for seconds in durations:
                call, function = self.new_call(work, pool.name, True, seconds)
                pool.submit(function)
                call.task = asyncio.current_task()
                self.program.calls.append(call)
            await self.follow(work, script)


class Scripted:
    """The hooks of a module, a game or a scene."""

    def __init__(self, program, place, scripts):
        self.program, self.place, self.scripts, self.name = program, place, dict(scripts), place.name

    async def preload(self, ctx):
        self.place.open(ctx, self.program.loop.time)
        await self.program.run_hook(self.place, "preload", self.scripts.get("preload", []))

    async def start(self, ctx):
        await self.program.run_hook(self.place, "start", self.scripts.get("start", []))
        self.place.started_at = self.program.loop.time()

    async def update(self, frame):
        self.program.has_run = True
        if self.place is self.program.modules[0] and self.program.plan["options"]["fps"] == math.inf:
            self.program.loop.advance(BUSY_STEP)
        if script := self.scripts.pop("update", None):
            await self.program.run_hook(self.place, "update", script, frame)

    async def stop(self, ctx):
        await self.program.run_hook(self.place, "stop", self.scripts.get("stop", []))


class ScriptedModule(Scripted, ka.Module):
    pass


class ScriptedGame(Scripted, ka.Game):
    pass


class ScriptedScene(Scripted, ka.Scene):
    pass
