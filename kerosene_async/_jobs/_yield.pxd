cimport cython

from . cimport _dispatcher, _fast, _ready
from ._ready cimport ReadyQueue

cdef object _SPENT, _IN_JOB, _IN_TASK, _CARRY_ON, _GIVE_WAY

@cython.locals(ready=ReadyQueue)
cpdef bint should_yield() except -1
@cython.locals(cycles=double, remaining=double)
cdef bint _is_due(ReadyQueue ready) noexcept

cdef class _CarryOn:
    pass

cdef class _GiveWay:
    pass
