cimport cython

from ._dispatcher cimport Dispatcher

@cython.final
cdef class CancelWave:
    cdef Dispatcher _dispatcher
    cdef set _reached, _together
    cdef list _next
    cdef bint _evicts

    cdef spread(self, object first, object message)
    @cython.locals(path=set, stack=list)
    cdef _walk(self, object first, object message)

@cython.locals(wave=CancelWave)
cpdef cancel_together(list jobs, bint evicts)
