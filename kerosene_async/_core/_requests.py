"""Admission for a server's requests: finish what has begun before beginning more.

A request is *busy* while it is ready to run, computes on a thread, or stands in line for a thread or a lock.
One that waits for I/O is not. A request begins only while fewer than `MOST_BUSY` others of its priority and
share are busy. So a backlog stays where its time can be bounded, and where a refusal undoes nothing.

Those that stand in line, or that began long ago, count only against requests for the same route. Or a stuck
database, or a few long exports, would make every other route fail too.

The loop's thread only.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, final

from .._time import MILLISECOND
from ._current import OWNER, REQUEST, SHARE, SLOTS, acting_job
from ._fast import read_variable, thread_id
from ._job import Job
from ._lines import Stay
from ._owner import JobSet
from ._queue import HIGH, LIMITED, JobQueue, Lane, ShareLanes
from ._stopping import end_now

if TYPE_CHECKING:
    from ._run_loop import Dispatcher

MOST_BUSY = 8
_MOST_SEARCHED = 256  # of the ready jobs of a level, for those of requests
_LONG_AGO = 0.1
_OWN_VARIABLES = (REQUEST, OWNER, SHARE, SLOTS)


@final
class ServerRequest:
    """A request, from its arrival until its job has ended.

    While it is kept waiting, `protocol.watch_client()` is called, which may lead to `turn_away`. Once it has
    begun, `protocol.route()` gives a key, and before that `protocol.is_for(route)` tests one.
    """

    job: Job[Any] | None = None
    max_wait: float = 0
    is_turned_away: bool = False  # its job never started
    has_met_refusal: bool = False  # in a spawn of its own
    _line: RequestLine | None = None  # while it waits there or is under way
    _stay: Stay | None = None
    _began_at: float = 0
    _route: Any = None
    _call: Any = None  # its latest to a thread
    _place: Any = None  # its latest in a line for a thread or a lock: an object with `is_queued()`
    _lacks_only_gil: bool = False  # in that line

    def __init__(self, admission: Admission, protocol: Any, priority: object) -> None:
        self.admission = admission
        self.protocol = protocol
        self.priority = priority

    def is_waiting(self) -> bool:
        """Whether its job is in a line, and has not started."""
        return self.job is not None and self.job._place == LIMITED

    def has_started(self) -> bool:
        return self.job is not None and self.job._has_stepped and not self.is_turned_away

    def is_on_thread(self) -> bool:
        """Whether it has a call running there, which no cancellation would stop."""
        return self._call is not None and not (self._call.is_queued() or self._call.done())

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
        """Its job has ended. The caller gets the context variables that it set, as if it had run inline."""
        self.release()
        job = self.job
        self.job = self.protocol = self._call = None  # the jobs that it spawned still hold this object
        if job is not None and job.done():
            for variable, value in job._context.items():
                if variable not in _OWN_VARIABLES and variable.get(self) is not value:
                    variable.set(value)


@final
class RequestLine:
    """The requests of one priority and share."""

    def __init__(self, admission: Admission, level: int, share: ShareLanes | None) -> None:
        self.admission = admission
        self.level = level
        self.share = share
        self.members = 0  # waiting or under way
        self.placed: dict[ServerRequest, None] = {}  # those whose `_place` is set
        self.waiting = JobQueue(LIMITED)
        self.held: dict[Any, JobQueue] = {}  # those that have left `waiting` for the line of their route

    def add(self, request: ServerRequest, job: Job[Any]) -> None:
        request._line = self
        self.members += 1
        if self.members <= MOST_BUSY and not self.waiting.size():
            self._begin(request, job)
        else:
            request._stay = self.admission.dispatcher.lines.join(job, self.waiting, request.max_wait, request)
            self.admission.backed_up[self] = None

    def remove(self, request: ServerRequest) -> None:
        self.members -= 1
        if self.placed:
            self.placed.pop(request, None)
        if request._stay is not None:
            self.admission.dispatcher.lines.leave(request._stay, False)
        if self.share is not None and not self.members:
            del self.admission.lines[self.level, self.share]

    def begin_some(self) -> None:
        job: Job[Any]
        queue: JobQueue
        busy: dict[Any, int] = {}
        room = MOST_BUSY - self._count_busy(busy)
        for route, queue in list(self.held.items()) if self.held else ():
            for _ in range(min(room, MOST_BUSY - busy.get(route, 0), queue.size())):
                job = queue.take_next()
                self._begin(request_of(job), job)
                room -= 1
            stands_until = queue.lanes[self.level].stands_until
            if not queue.size() and self.admission.dispatcher.loop.time() >= stands_until:
                del self.held[route]
        full = [route for route in busy if busy[route] >= MOST_BUSY] + list(self.held)
        while room > 0 and self.waiting.size():
            job = self.waiting.take_next()
            if not (full and self._hold(request_of(job), full)):
                self._begin(request_of(job), job)
                room -= 1

    def _hold(self, request: ServerRequest, full_routes: list[Any]) -> bool:
        for route in full_routes:
            if request._stay is not None and request.protocol.is_for(route):
                if route not in self.held:
                    self.held[route] = JobQueue(LIMITED)
                self.admission.dispatcher.lines.move(request._stay, self.held[route])
                return True
        return False

    def _count_busy(self, by_route: dict[Any, int]) -> int:
        """Return how many count against every route, and count the others in `by_route`."""
        dispatcher = self.admission.dispatcher
        busy: set[ServerRequest] = set()
        self._find_in(dispatcher.policy.ready.lanes[self.level], busy)
        self._find_in(dispatcher.policy.polling.lanes[self.level], busy)
        for context in self.admission.computing:
            self._find(context, busy)
        for request in list(self.placed) if self.placed else ():
            if request._place.is_queued():
                busy.add(request)
            else:
                request._place = None
                del self.placed[request]
        against_all = 0
        for request in busy:
            is_recent = dispatcher.turns.stamp - request._began_at < _LONG_AGO
            is_in_line = request._place is not None and not request._lacks_only_gil
            if (is_recent or not request.has_started()) and not is_in_line:
                against_all += 1
                continue
            if request._route is None:
                request._route = request.protocol.route()
            by_route[request._route] = by_route.get(request._route, 0) + 1
        return against_all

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

    def _begin(self, request: ServerRequest, job: Job[Any]) -> None:
        dispatcher = self.admission.dispatcher
        if request._stay is not None:
            dispatcher.lines.leave(request._stay, True)
        request._began_at = dispatcher.turns.stamp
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
        """The scheduler's `stamp` must be fresh."""
        for line in list(self.backed_up):
            line.begin_some()
            if not (line.waiting.size() or line.held):
                del self.backed_up[line]
        if self.backed_up and not self._has_timer and self.dispatcher.policy.is_idle():
            self._has_timer = True  # a thread that begins its call, or stops computing, tells nobody
            self.dispatcher.call_later(MILLISECOND, self.look_again)

    def after_step(self, job: Job[Any]) -> None:
        if not self.dispatcher.policy.ready.lanes[job._level].count:
            self.begin_requests()

    def has_high_waiting(self) -> bool:
        return bool(self.backed_up) and min([line.level for line in self.backed_up]) <= HIGH

    def look_again(self) -> None:
        self._has_timer = False
        self.dispatcher.turns.request()


def request_of(job: Job[Any]) -> Any:
    return job._context[REQUEST]


def note_queued(place: Any, is_call: bool, lacks_only_gil: bool) -> None:
    """The calling code has joined a line for a thread or a lock, and is in it while `place.is_queued()`."""
    request: ServerRequest | None = read_variable(REQUEST)
    if request is not None and request._line is not None and acting_job() is not None:
        request._place, request._lacks_only_gil = place, lacks_only_gil
        request._line.placed[request] = None
        if is_call:
            request._call = place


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
