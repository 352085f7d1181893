cimport cython

from . cimport _promise, _queue, _spawn
from ._dispatcher cimport Dispatcher
from ._job cimport Job
from ._job_set cimport JobSet
from ._owner cimport Owner
from ._promise cimport Promise
from ._scripts cimport FrameSet

cdef object _swap_tag

cdef class HookChain(JobSet):
    cdef readonly object name
    cdef Dispatcher _dispatcher
    cdef object _hooks, _call
    cdef Job _driver
    cdef double _until

    cdef int remove(self, Promise job) except -1
    cdef bint _may_go_on(self) except -1
    @cython.locals(owner=Owner, job=Job)
    cdef bint _start_next(self) except -1

cdef object _HIGH

@cython.final
cdef class FrameJobs:
    cdef Owner root
    cdef public object open_index
    cdef readonly HookChain hook
    cdef readonly FrameSet high, medium, last_medium

    @cython.locals(job=Job)
    cpdef Job start(self, object coro, object priority, object name)

cdef class FrameSpawner:
    pass
