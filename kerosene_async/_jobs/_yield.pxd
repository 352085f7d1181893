cimport cython

from . cimport _dispatcher, _fast, _stepper
from ._dispatcher cimport Dispatcher

cdef object _SPENT, _IN_JOB, _CARRY_ON, _GIVE_WAY

@cython.locals(dispatcher=Dispatcher)
cpdef bint should_yield() except -1
@cython.locals(cycles=double, remaining=double)
cdef bint _is_due(Dispatcher dispatcher) noexcept

cdef class _CarryOn:
    pass

cdef class _GiveWay:
    pass
