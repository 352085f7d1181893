cimport cython

from ._queue cimport JobQueue, Lane, Node

cdef double _USUAL_SHARE, _USUAL_SLICE

@cython.final
cdef class Minimum:
    cdef readonly double share
    cdef double slice, _rate
    cdef int waits
    cdef JobQueue _ready, _polling

    cpdef begin_wait(self)
    cpdef end_wait(self)
    @cython.locals(ready=JobQueue, owed=Lane, most=double)
    cdef Lane most_owed(self)
    @cython.locals(lane=Lane, seconds=double)
    cpdef double seconds_owed(self) except? -1.0
    @cython.locals(ready=JobQueue, polling=JobQueue, earned=double)
    cdef void earn(self, double seconds, Lane running) noexcept
    cdef void charge(self, Lane lane, double seconds, bint was_out_of_turn) noexcept

@cython.locals(lane=Lane, owed=Lane)
cdef Node next_in_line(JobQueue line, double rate)
cdef void _earn_a_turn(Lane lane, Lane best, double rate) noexcept
