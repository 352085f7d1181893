cimport cython

from . cimport _dispatcher, _queue
from ._dispatcher cimport Dispatcher
from ._job cimport Job
from ._job_set cimport JobSet
from ._owner cimport Owner
from ._queue cimport JobQueue, Node
from ._timeline cimport Moment, Timeline, Timelines
from ._turns cimport Turns

@cython.final
cdef class FrameSet(JobSet):
    pass

@cython.final
cdef class Scripts:
    cdef readonly Timelines engines
    cdef readonly long long behind, woken
    cdef Turns _turns
    cdef JobQueue _ready
    cdef list _held
    cdef long long _first_low, _last_low

    @cython.locals(oldest=Node)
    cpdef begin_frame(self)
    cpdef Timelines timelines_of(self, Owner owner)
    cpdef advance(self, Timelines timelines, double dt)
    @cython.locals(passed=list)
    cpdef Py_ssize_t end_fixed_step(self, Timelines timelines) except -1
    @cython.locals(moment=Moment)
    cpdef release_one(self, Job job)
    @cython.locals(moment=Moment)
    cpdef list held(self)
    @cython.locals(moment=Moment, node=Node, last=Node, following=Node, count=Py_ssize_t)
    cpdef Py_ssize_t release_high(self) except -1
    @cython.locals(ready=JobQueue, moment=Moment, node=Node, count=Py_ssize_t)
    cdef Py_ssize_t _release(self, list moments) except -1
    @cython.locals(count=Py_ssize_t)
    cpdef Py_ssize_t release_all(self) except -1

cpdef Moment after_frames(object n)
cpdef Moment after_seconds(object seconds)
@cython.locals(job=Job, dispatcher=Dispatcher, scripts=Scripts, timelines=Timelines, timeline=Timeline)
cdef Moment callers_moment(bint counts_frames, double distance)
cdef bint is_in_job() noexcept
