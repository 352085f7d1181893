cimport cython

from . cimport _fast, _queue
from ._policy cimport Policy
from ._queue cimport JobQueue, Node

@cython.final
cdef class LoopUsers:
    cdef object __weakref__
    cdef object _loop
    cdef list _policies
    cdef readonly double job_seconds

    @cython.locals(first=double, policy=Policy)
    cdef double loop_is_needed_from(self) except? -1.0

cdef int BREATHING_TURNS, HIGH_TIME_PER_HOST_TIME
cdef double BUSY_TURN

cdef class SliceRunner:
    cdef bint run_slice(self, double now, bint one_step, double high_until) except -1

@cython.final
cdef class Turns:
    cdef public SliceRunner runner
    cdef readonly object timer
    cdef readonly JobQueue awaiting
    cdef readonly bint scheduled, is_reentrant
    cdef readonly double stamp
    cdef readonly long long wakes, lulls
    cdef public double longest_step
    cdef public str longest_stepper
    cdef Policy _policy
    cdef object _loop, _call_soon, _on_turn
    cdef double _unspent, _unspent_for_high, _asked_at, _job_seconds_at_ask, _last_host_time
    cdef LoopUsers _users
    cdef int _breaths
    cdef bint _expects_wake, _in_slice, _may_be_patched

    cpdef double now(self) except? -1.0
    cdef int make_ready(self, Node node) except -1
    cpdef request(self)
    cdef _schedule(self)
    cdef int notice_nesting(self) except -1
    cdef int await_future(self, Node node) except -1
    cdef bint may_step_at_once(self, Node node) noexcept
    cdef bint must_step_at_once(self, Node node) except -1
    cdef step_at_once(self)
    @cython.locals(now=double)
    cpdef turn(self)
    @cython.locals(latest=double, host_time=double, is_busy=bint)
    cdef _measure_host(self, double waited)
    @cython.locals(is_in_line=bint, high_until=double)
    cdef _run(self, double now, bint one_step)
    cdef bint _wants_next_turn(self) noexcept
