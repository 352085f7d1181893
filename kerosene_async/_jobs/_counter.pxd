cimport cython

from . cimport _fast
from ._latch cimport Latch
from ._promise cimport Promise

cdef class Counter:
    cdef object __weakref__
    cdef object _lock
    cdef long long _value, _spawned
    cdef Latch _latch
    cdef list _failures
    cdef bint _delivered

    cpdef _increase(self, long long n, bint spawned)
    @cython.locals(latch=Latch, spare=list, failures=list)
    cpdef _decrease(self, bint spawned, object failure)
    @cython.locals(latch=Latch, spare=Latch)
    cdef Latch _next_zero(self)
    cdef _raise_failures(self, Latch latch)
