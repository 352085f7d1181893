"""The referee: a thread that finds the workers which compute in Python, and lets one of them run at a time.

1. A worker that waits, or runs C code without the GIL, is left alone.
2. Of the others, the highest runs, and equals take turns. None runs while a loop has higher work. A frame is
   higher than all but HIGH calls.
3. Nothing starves: after `LONGEST_WAIT` a level gets a turn, and frames with no gaps have to share the GIL.
4. A parked worker may hold a lock. So while a loop's thread is blocked they are woken, the latest first.
   While a HIGH call waits, and in a stop, levels do not count among them.

The GIL belongs to the process, so there is one referee. It takes no lock, which a parked worker could hold.
Any thread may apply the rules. What two of them get wrong between them is put right at the next look.
"""

from __future__ import annotations

import contextlib
import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import Any, NamedTuple, TypeVar

from .. import _platform, _time
from .._core import HIGH, LOW, MEDIUM, NO_LEVEL, TIED, Job
from ._trap import remove_all_traps
from ._watched import LOOK, LoopThread, Worker, under_way

T = TypeVar("T")

TURN = 0.01  # among equals; shorter turns cost much of the processor's caches
LONGEST_WAIT = 0.05
_MINIMUM = 0.0025  # for a level that has waited that long; a call that keeps the GIL for more is long
_BESIDE_FRAMES = LONGEST_WAIT / 4  # for workers that frames have kept waiting that long
_SWITCH_INTERVAL = 0.00005  # while a worker computes. A request makes a loop wait for the GIL several times

GIL_ADVICE = (
    "Below HIGH, Python code on the engine's threads gives way by itself. One long call to C, such as "
    "pickle.dumps, json.loads or sort, cannot: split its input, or have a worker process load the data "
    "itself, since pickling it for the process takes as long. A save can use ctx.autosave(fork=True)."
)

engine_threads: list[int] = []  # one entry for each open engine


class LongCall(NamedTuple):
    """A time for which a worker kept the GIL in one call to C."""

    name: str
    began: float
    ended: float


class Hunger:
    """It is owed a `meal` of seconds once it has been kept waiting for `LONGEST_WAIT`."""

    def __init__(self, meal: float) -> None:
        self.is_owed = False
        self._meal = meal
        self._waited = 0.0

    def note(self, seconds: float, waits: bool) -> None:
        if waits:
            self._waited = min(self._waited + seconds, LONGEST_WAIT)
        else:
            self._waited -= seconds * LONGEST_WAIT / (self._meal if self.is_owed else _MINIMUM)
            self._waited = max(self._waited, 0.0)
        self.is_owed = self._waited >= LONGEST_WAIT or (self.is_owed and self._waited > 0)


class Referee:
    """Its thread runs for as long as there are workers."""

    def __init__(self) -> None:
        self.workers: dict[Worker, None] = {}
        self.computing: list[Context] = []  # of those that did at the last look; never rebound
        self.is_dozing = False  # a worker that begins a call must `ring`
        self.report_from = math.inf  # one that ends a call after this time must tell `call_ended`
        self._long_calls: deque[LongCall] = deque(maxlen=16)
        self._workers_hunger = Hunger(_BESIDE_FRAMES)
        self._hunger = {MEDIUM: Hunger(_MINIMUM), LOW: Hunger(_MINIMUM)}
        self._runner: Worker | None = None
        self._turn_ends_at = -math.inf
        self._looked_at = -math.inf
        self._expects_guests_until = -math.inf  # it keeps looking, since a ring for each would cost too much
        self._look_due_at = math.inf
        self._bell = threading.Lock()  # it rings when it is released
        self._hears_bell = False
        self._thread: threading.Thread | None = None
        self._joining = threading.Lock()  # guards the start and the end of the thread, which never takes it
        self._is_busy = False  # at the last look

    @contextlib.contextmanager
    def watching(self, loop: LoopThread, call: object = None, *, parks: bool = True) -> Iterator[Worker]:
        """Watch the calling thread, whenever it has a `call`."""
        worker = Worker(loop, self.may_sleep)
        worker.call = call
        if not parks:
            worker.trap = None
        if _platform.has_gil():
            self._add(worker)
        try:
            yield worker
        finally:
            self._remove(worker)

    def run_as_guest(self, worker: Worker, job: Job[Any], fn: Callable[..., T], args: tuple[Any, ...]) -> T:
        """Call `fn` on a thread that is not ours, while some other is being watched.

        Most such calls are short, and to watch them would cost more than they do. So after a short call, the
        next is exempt until it has proved long.
        """
        began = _time.thread_cpu()
        worker.job, worker.call = job, fn
        worker.exempt_until = began + _MINIMUM if worker.was_brief and worker.cpu is not None else 0.0
        self.workers[worker] = None
        if (now := _time.now()) > self._expects_guests_until or (self.is_dozing and not worker.was_brief):
            self._expects_guests_until = now + 1
            self.ring()
        try:
            return fn(*args)
        finally:
            if _time.now() > self.report_from:
                self.call_ended(worker, has_next=False)
            self.workers.pop(worker, None)
            worker.job = worker.call = None
            worker.was_brief = _time.thread_cpu() - began < _MINIMUM
            if worker.was_brief:
                worker.evidence = 0

    def _add(self, worker: Worker) -> None:
        with self._joining:
            self.workers[worker] = None
            self.ring()
            if self._thread is None or not self._thread.is_alive():
                self._look_due_at = self.report_from = _time.now()
                self._thread = threading.Thread(
                    None, Context().run, "kerosene-referee", [self._run], daemon=True
                )
                try:
                    self._thread.start()
                except RuntimeError:  # the system has no thread to give, so this worker is never parked
                    self._thread, self.workers = None, {}

    def _remove(self, worker: Worker) -> None:
        worker.call = None
        with self._joining:
            self.workers.pop(worker, None)
            if self._thread is not None and not self.workers:
                self.ring()
                self._thread.join()
                self._thread = self._runner = None

    def may_sleep(self, worker: Worker) -> bool:
        """The worker has lain down. So whatever changes from now on will wake it, if this does not."""
        if worker not in self.workers:
            return False
        self.report_from = -math.inf
        self.apply_rules()
        self.ring()
        return True

    def ring(self) -> None:
        if self._hears_bell:
            self._hears_bell = self.is_dozing = False
            self._look_due_at = now = _time.now()
            self.report_from = min(self.report_from, now + _MINIMUM)
            with contextlib.suppress(RuntimeError):  # another thread has just rung
                self._bell.release()

    def forget_threads(self) -> None:
        """In a forked child."""
        self._watch_closely(False)
        self.__init__()  # type: ignore[misc]
        remove_all_traps()
        under_way.clear()
        engine_threads.clear()

    # On any thread.

    def apply_rules(self) -> tuple[int, dict[Worker, int]]:
        """Return the level of the loops' work, and that of each worker that computes."""
        workers, loops = list(self.workers), self._loops()
        looping = {loop.ident for loop in loops}  # a call may run an engine of its own
        rivals = {each: each.level() for each in workers if each.is_computing() and each.ident not in looping}
        bar = min([loop.level() for loop in loops], default=NO_LEVEL)
        if bar > TIED and any(loop.is_stuck for loop in loops):
            self._wake_latest(workers)
            return NO_LEVEL, {}
        if any(loop.is_stopping() for loop in loops):  # each call then has a deadline, whatever its level
            rivals, bar = dict.fromkeys(rivals, MEDIUM), bar if bar <= TIED else NO_LEVEL
        elif any(each.call is not None and each not in rivals and each.level() == HIGH for each in workers):
            rivals = {each: min(level, MEDIUM) for each, level in rivals.items()}
        if bar <= TIED and self.frames_must_share():
            bar = NO_LEVEL
        self._runner = runner = self._choose(rivals, bar)
        for worker in workers:
            if worker in rivals and worker is not runner:
                worker.stop()
            elif worker not in rivals and not (worker.is_held and bar <= TIED and under_way):
                worker.wake()
        # The last to stop wakes the runner, or for a while they would all compete with the loop.
        if runner is not None and not any(each.is_stopping() for each in rivals if each is not runner):
            runner.wake()
        return bar, rivals

    def _wake_latest(self, workers: list[Worker]) -> None:
        """As many again as are awake. All at once would crowd out the loop, and pass its lock among them."""
        asleep = sorted((each for each in workers if each.sleeps_on), key=lambda each: -each.changed_at)
        awake = sum(each.is_computing() and not each.sleeps_on for each in workers)
        for worker in asleep[: max(1, awake)]:
            worker.wake()

    def _choose(self, rivals: dict[Worker, int], bar: int) -> Worker | None:
        owed = [
            level for level, hunger in self._hunger.items() if hunger.is_owed and level in rivals.values()
        ]
        if owed and bar > TIED:
            level = owed[0]
        elif not rivals or (level := min(rivals.values())) > max(bar, HIGH):
            return None
        equals = [each for each in rivals if rivals[each] == level]
        if (now := _time.now()) < self._turn_ends_at and not owed:
            # If the runner has begun to wait, then most likely for the worker that was stopped last.
            return self._runner if self._runner in equals else max(equals, key=lambda each: each.changed_at)
        if owed and self._runner in equals:
            return self._runner
        runner = min(equals, key=lambda each: each.turn_began_at)
        runner.turn_began_at = now
        if not owed:
            self._turn_ends_at = now + TURN
        return runner

    def _loops(self) -> set[LoopThread]:
        return {worker.loop for worker in list(self.workers)}.union(under_way)

    def frames_must_share(self) -> bool:
        """The clock ends this too: the looks that would may have stopped, along with the last call."""
        return self._workers_hunger.is_owed and _time.now() < self._looked_at + _BESIDE_FRAMES

    def frame_began(self) -> None:
        if not self.frames_must_share():
            for worker in list(self.workers):
                if worker.evidence and worker.call is not None and worker.level() > HIGH:
                    worker.stop()

    def call_ended(self, worker: Worker, has_next: bool) -> None:
        self._note_long_call()
        worker.call = None
        if not has_next and worker is self._runner:
            self.apply_rules()

    def long_calls(self, began: float, ended: float) -> tuple[float, str]:
        """For how much of that time single calls to C kept the GIL on workers, and their names."""
        self._note_long_call()  # the caller may have got the GIL before the referee
        calls = [call for call in self._long_calls.copy() if call.began < ended and call.ended > began]
        seconds = sum(min(call.ended, ended) - max(call.began, began) for call in calls)
        return min(seconds, ended - began), ", ".join({call.name: None for call in calls})

    def _note_long_call(self) -> None:
        """If a look is well overdue, the GIL was kept, and by whoever used the processor meanwhile."""
        now = _time.now()
        if (late := now - self._look_due_at) < _MINIMUM + 2 * sys.getswitchinterval():
            return
        if all((loop.cpu_since_look() or 0.0) < late / 4 for loop in self._loops()):
            for worker in list(self.workers):
                if (call := worker.call) is not None and (used := worker.cpu_since_look() or 0.0) > late / 4:
                    name, began = worker.name(), max(now - max(used, late), self._looked_at)
                    if worker.call is call:  # otherwise the name is wrong, and the worker has told of it
                        self._long_calls.append(LongCall(name, began, now))
        self._look_due_at = now

    # On its own thread.

    def _run(self) -> None:
        try:
            nap = self._look(math.inf, False)
            while self.workers:
                nap = self._look(*self._nap(nap))
        finally:
            stranded, self.workers = self.workers, {}  # there are none, unless this thread has failed
            for worker in stranded:
                worker.wake()
            self._watch_closely(False)
            self.computing.clear()
            self.is_dozing, self.report_from, self._look_due_at = False, math.inf, math.inf
            remove_all_traps()

    def _nap(self, seconds: float) -> tuple[float, bool]:
        """Return the length of the nap, 0 if the bell ended it, and whether the GIL was then taken."""
        self._hears_bell, self.is_dozing = seconds > LOOK, seconds > 4 * LOOK
        workers = list(self.workers)  # read after those flags, as the workers read them after their changes
        if any(worker.sleeps_on for worker in workers):
            seconds, self._hears_bell, self.is_dozing = min(seconds, LOOK), False, False
        elif self.is_dozing and workers and all(worker.call is None for worker in workers):
            seconds = threading.TIMEOUT_MAX if _time.now() > self._expects_guests_until else seconds
        is_any_parked, is_last = any(worker.sleeps_on for worker in workers), not workers
        del workers
        self._look_due_at = due = _time.now() + seconds
        self.report_from = -math.inf if is_any_parked else due + _MINIMUM
        sleeps = _platform.thread_sleeps()
        if seconds <= LOOK:
            _time.nap(seconds)  # exact on every system, unlike the timeout of a lock
        elif is_last or self._bell.acquire(timeout=seconds):
            return 0.0, False
        # To wait for the GIL is a second sleep. Where sleeps are not counted, only a long wait shows.
        sleeps = _platform.thread_sleeps() - sleeps
        return seconds, sleeps > 1 if sleeps else _time.now() - due >= sys.getswitchinterval()

    def _look(self, nap: float, gil_was_taken: bool) -> float:
        """Return the length of the next nap."""
        self._note_long_call()
        now, loops, was_close = _time.now(), self._loops(), 0 < nap <= LOOK
        seconds, self._looked_at, self._look_due_at = now - self._looked_at, now, now
        for loop in loops:
            loop.look(now, closely=was_close)
        is_busy = nap > 0 and sum(worker.look(now, gil_was_taken) for worker in list(self.workers)) > 0
        self._watch_closely(is_busy)
        bar, rivals = self.apply_rules() if is_busy else (NO_LEVEL, {})
        self.computing[:] = [context for each in rivals if (context := each.context()) is not None]
        are_parked = any(worker.sleeps_on for worker in list(self.workers))
        self._workers_hunger.note(seconds, was_close and are_parked and bar <= TIED)
        if bar > TIED:
            served = rivals.get(self._runner)  # type: ignore[arg-type]
            for level, hunger in self._hunger.items():
                hunger.note(seconds, was_close and level != served and level in rivals.values())
        if not is_busy:
            return min(4 * max(nap, LOOK), 16 * LOOK)
        is_gil_spare = are_parked and not gil_was_taken and any(loop.may_have_stopped for loop in loops)
        return LOOK / 4 if is_gil_spare else LOOK

    def _watch_closely(self, is_busy: bool) -> None:
        if is_busy != self._is_busy:  # so that the interval's lock is seldom taken
            self._is_busy = is_busy
            _platform.switch_interval.limit(self, _SWITCH_INTERVAL if is_busy else None)


referee = Referee()
_platform.in_forked_child(referee.forget_threads)


class FrameGate:
    """An engine's frames call `begin` and `end`, on the loop's thread. To call either again does nothing."""

    def __init__(self, loop: LoopThread) -> None:
        self.loop = loop
        self._in_frame = False

    def begin(self) -> None:
        if not self._in_frame and _platform.has_gil():
            self._in_frame = True
            under_way.append(self.loop)
            self.loop.is_still = self.loop.is_stuck = False
            if referee.workers:
                referee.frame_began()

    def end(self) -> None:
        if self._in_frame:
            self._in_frame = False
            if self.loop in under_way:  # not in a forked child
                under_way.remove(self.loop)
            if referee.report_from == -math.inf:
                referee.apply_rules()


def frame_is_computing() -> LoopThread | None:
    """The thread of such a frame, if the calling thread should wait for it."""
    if under_way and not referee.frames_must_share() and threading.get_ident() not in engine_threads:
        for loop in under_way.copy():
            if loop.level() <= TIED:
                return loop
    return None


def give_way() -> None:
    """Block while a frame computes. For threads that are not paused unasked: tickers, HIGH calls, your own.

    It blocks for about 50 ms at most. It returns at once between frames, while the frame waits, on an
    engine's own thread, in a worker process, and on a Python without a GIL. Any thread; it notices no
    cancellation or stop.
    """
    if under_way and (loop := frame_is_computing()) is not None:
        here = threading.get_ident()
        known = [worker for worker in list(referee.workers) if worker.ident == here]
        with contextlib.nullcontext(known[0]) if known else referee.watching(loop) as worker:
            worker.sleep(is_held=True)
