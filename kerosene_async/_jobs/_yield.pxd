cimport cython

from . cimport _dispatcher, _ready
from ._ready cimport ReadyQueue

cdef object _SPENT, _IN_JOB, _IN_TASK, _CARRY_ON, _GIVE_WAY

@cython.locals(ready=ReadyQueue)
cpdef bint should_yield() except -1

cdef class _CarryOn:
    pass

cdef class _GiveWay:
    pass
