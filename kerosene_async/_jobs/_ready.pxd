cimport cython

from . cimport _fast
from ._queue cimport JobQueue, Node

cdef class ReadyQueue(JobQueue):
    cdef readonly object loop, context, failures, timer
    cdef readonly unsigned long thread
    cdef readonly bint scheduled
    cdef readonly Node current
    cdef object call_soon, on_turn, step_at_once
    cdef double yield_at, quiet_from, quiet_until, unspent
    cdef JobQueue awaiting
    cdef readonly long long wakes

    cpdef double now(self) except? -1.0
    cdef make_ready(self, Node node)
    cdef bint may_step_at_once(self, Node node) except -1
    cpdef schedule(self)

cpdef ReadyQueue running()
cdef void set_running(ReadyQueue ready) noexcept
@cython.locals(ready=ReadyQueue)
cpdef Node calling_job()
cpdef bint is_ready(Node node, ReadyQueue ready) noexcept
