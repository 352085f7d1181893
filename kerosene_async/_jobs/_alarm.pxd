cimport cython

from . cimport _queue
from ._promise cimport Promise
from ._queue cimport JobQueue, Lane

@cython.final
cdef class Alarm:
    cdef JobQueue ready
    cdef Promise promise
    cdef readonly double due_at
    cdef double closing_at
    cdef bint fresh

    cpdef clear(self)
    @cython.locals(level=int, lane=Lane)
    cdef int level_owed(self) except -1
    @cython.locals(promise=Promise)
    cpdef ring(self)
