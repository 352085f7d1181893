"""Admission for a server's requests: finish what has begun before beginning more.

A request is *busy* while it is ready to run, computes on a thread, or stands in line for a thread or a lock.
One that waits for I/O is not. Each priority of each share begins a request only while fewer than `MOST_BUSY`
of its own are busy. So a backlog stays where its time can be bounded, and where a refusal undoes nothing.
The loop's thread only.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from concurrent.futures import Future as ThreadsFuture
from typing import TYPE_CHECKING, Any, final

from .._time import MILLISECOND
from ._current import REQUEST, SHARE, acting_job
from ._fast import read_variable, thread_id
from ._job import Job, end_now
from ._lines import Stay
from ._owner import JobSet
from ._queue import HIGH, LIMITED, JobQueue, Lane, ShareLanes

if TYPE_CHECKING:
    from ._run_loop import Dispatcher

MOST_BUSY = 8
_MOST_SEARCHED = 256  # of the ready jobs of a level, for those of requests
_MOST_PATHS = 1024  # that are remembered


@final
class ServerRequest:
    """A request, from its arrival until its job has ended.

    While it is kept waiting, `protocol.watch_client()` is called, which may lead to `turn_away`.
    """

    job: Job[Any] | None = None
    max_wait: float = 0
    is_turned_away: bool = False  # its job never started
    _line: RequestLine | None = None  # while it waits there or is under way
    _stay: Stay | None = None
    _is_under_way: bool = False
    _place: Any = None  # its latest in a line for a thread or a lock: an object with `is_queued()`
    _lacks_only_gil: bool = False  # in that line
    _has_queued: bool = False  # for more than the GIL

    def __init__(self, admission: Admission, protocol: Any, path: object, priority: object) -> None:
        self.admission = admission
        self.protocol = protocol
        self.path = path
        self.priority = priority

    def is_waiting(self) -> bool:
        """Whether its job is in a line, and has not started."""
        return self.job is not None and self.job._place == LIMITED

    def turn_away(self) -> None:
        """End its job, if that is still in a line."""
        if self.job is not None and self.is_waiting():
            self.is_turned_away = True
            end_now(self.job)
            self.release()

    def release(self) -> None:
        """Its answer is complete. Whatever its job does from now on holds up no other request."""
        line, self._line, self._place = self._line, None, None
        if line is not None:
            line.remove(self)
        job = self.job
        if job is not None and job._slot is not None and job._slot.held:
            slot, job._slot = job._slot, None
            slot.give_back()

    def end(self) -> None:
        """Its job has ended. The contexts of the jobs that it spawned still hold this object."""
        self.release()
        self.job = self.protocol = None

    def call_on_loop(self, fn: Callable[[], Any]) -> Any:
        """For a handler on another thread: block until the loop has called `fn`, and return its result."""
        outcome: Any = ThreadsFuture()
        self.admission.dispatcher.loop.call_soon_threadsafe(_call_into, outcome, fn)
        return outcome.result()


def _call_into(outcome: Any, fn: Callable[[], Any]) -> None:
    try:
        outcome.set_result(fn())
    except BaseException as error:
        outcome.set_exception(error)


@final
class RequestLine:
    """The requests of one priority and share.

    Those that are busy in line for a thread or a lock do not hold up a request for a path that has been
    answered without such a wait. Or a stuck database would make every other route fail too.
    """

    def __init__(self, admission: Admission, level: int, share: ShareLanes | None) -> None:
        self.admission = admission
        self.level = level
        self.share = share
        self.members = 0  # waiting or under way
        self.under_way = 0
        self.placed: dict[ServerRequest, None] = {}  # those whose `_place` is set
        self.waiting = JobQueue(LIMITED)
        self.passing = JobQueue(LIMITED)
        self.is_stuck = False  # threads or locks were what last kept it from beginning a request

    def add(self, request: ServerRequest, job: Job[Any]) -> None:
        request._line = self
        self.members += 1
        if self.members <= MOST_BUSY and not self.waiting.size():
            self._begin(request, job)
            return
        may_pass = self.is_stuck and request.path in self.admission.prompt_paths
        queue = self.passing if may_pass else self.waiting
        request._stay = self.admission.dispatcher.lines.join(job, queue, request.max_wait, request)
        self.admission.backed_up[self] = None

    def remove(self, request: ServerRequest) -> None:
        admission = self.admission
        self.members -= 1
        if self.placed:
            self.placed.pop(request, None)
        if request._stay is not None:
            admission.dispatcher.lines.leave(request._stay, False)
            request._stay = None
        if request._is_under_way:
            self.under_way -= 1
            if not request._has_queued:
                if len(admission.prompt_paths) >= _MOST_PATHS:
                    admission.prompt_paths.clear()
                admission.prompt_paths.add(request.path)
        if self.share is not None and not self.members:
            del admission.lines[self.level, self.share]

    def begin_some(self) -> None:
        request: ServerRequest
        running: set[ServerRequest] = set()
        queued: set[ServerRequest] = set()
        if self.under_way:
            policy = self.admission.dispatcher.policy
            self._find_in(policy.ready.lanes[self.level], running)
            self._find_in(policy.polling.lanes[self.level], running)
            for context in self.admission.computing:
                self._find(context, running)
            for request in list(self.placed):
                if not request._place.is_queued():
                    request._place = None
                    del self.placed[request]
                elif request._lacks_only_gil:
                    running.add(request)
                elif request not in running:
                    queued.add(request)
        room = self._begin_from(self.passing, MOST_BUSY - len(running))
        self._begin_from(self.waiting, room - len(queued))
        self.is_stuck = bool(queued) and self.waiting.size() > 0

    def _find_in(self, lane: Lane, found: set[ServerRequest]) -> None:
        job: Job[Any] | None
        if lane.rounds is not None:
            lane = lane.rounds.lane_of(self.share)
        for job in lane._members[max(lane._head, len(lane._members) - _MOST_SEARCHED) :]:
            if job is not None:
                self._find(job._context, found)

    def _find(self, context: Any, found: set[ServerRequest]) -> None:
        request: ServerRequest | None = context.get(REQUEST)
        if request is not None and request._line is self:
            found.add(request)

    def _begin_from(self, queue: JobQueue, room: int) -> int:
        """Return the room that is left."""
        while room > 0 and queue.size():
            job: Job[Any] = queue.take_next()
            request: ServerRequest = request_of(job)
            if request._stay is not None:
                self.admission.dispatcher.lines.leave(request._stay, True)
                request._stay = None
            self._begin(request, job)
            room -= 1
        return room

    def _begin(self, request: ServerRequest, job: Job[Any]) -> None:
        request._is_under_way = True
        self.under_way += 1
        job._wake()


@final
class Admission:
    """The requests of one dispatcher. `computing` has the context of each thread that computes."""

    def __init__(self, dispatcher: Dispatcher, computing: list[Any]) -> None:
        self.dispatcher = dispatcher
        self.computing = computing
        self.jobs = JobSet()
        self.lines: dict[tuple[int, ShareLanes | None], RequestLine] = {}
        self.backed_up: dict[RequestLine, None] = {}
        self.prompt_paths: set[Any] = set()  # answered with no wait for a thread or a lock
        self._has_timer = False
        dispatcher.turns.admission = self

    def is_open_here(self) -> bool:
        dispatcher = self.dispatcher
        return not dispatcher.is_closed and dispatcher.thread == thread_id() and dispatcher.loop.is_running()

    def enter(self, request: ServerRequest, job: Job[Any]) -> None:
        """The request has its slot, or needs none."""
        key = job._level, job._share
        line: RequestLine | None = self.lines.get(key)
        if line is None:
            line = self.lines[key] = RequestLine(self, job._level, job._share)
        line.add(request, job)
        self.dispatcher.turns.request()

    def begin_requests(self) -> None:
        line: RequestLine
        for line in list(self.backed_up):
            line.begin_some()
            if not (line.waiting.size() or line.passing.size()):
                del self.backed_up[line]
        if self.backed_up and not self._has_timer and self.dispatcher.policy.is_idle():
            self._has_timer = True  # a thread that begins its call, or stops computing, tells nobody
            self.dispatcher.call_later(MILLISECOND, self.look_again)

    def after_step(self, job: Job[Any]) -> None:
        lane: Lane = self.dispatcher.policy.ready.lanes[job._level]
        if not lane.count:
            self.begin_requests()

    def has_high_waiting(self) -> bool:
        return bool(self.backed_up) and min([line.level for line in self.backed_up]) <= HIGH

    def look_again(self) -> None:
        self._has_timer = False
        self.dispatcher.turns.request()


def request_of(job: Job[Any]) -> Any:
    return job._context[REQUEST]


def note_queued(place: Any, lacks_only_gil: bool) -> None:
    """The calling code has joined a line for a thread or a lock, and is in it while `place.is_queued()`."""
    request: ServerRequest | None = read_variable(REQUEST)
    if request is not None and request._line is not None and acting_job() is not None:
        request._place, request._lacks_only_gil = place, lacks_only_gil
        request._line.placed[request] = None
        if not lacks_only_gil:
            request._has_queued = True
            request.admission.prompt_paths.discard(request.path)


def enter_server() -> Any:
    """Before the `send` or `receive` of a server. Pass the result to `leave_server` after it.

    In those, a server starts the task of a pipelined request, and registers the reader that starts later
    ones. They would be adopted, and be charged to this share.
    """
    job = acting_job()
    if job is not None:
        job._is_in_server = True
    return job if read_variable(SHARE) is None else (job, SHARE.set(None))


def leave_server(entered: Any) -> None:
    if type(entered) is tuple:
        entered, share = entered
        with contextlib.suppress(ValueError):  # the coroutine is being collected, in some other context
            SHARE.reset(share)
    job: Job[Any] | None = entered
    if job is not None:
        job._is_in_server = False
