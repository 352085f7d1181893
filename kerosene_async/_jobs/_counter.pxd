cimport cython

from . cimport _fast, _latch, _promise
from ._coroutine_like cimport CoroutineLike
from ._latch cimport Latch
from ._promise cimport Promise

cdef class CounterWait

@cython.final
cdef class Counter:
    cdef object __weakref__
    cdef object _lock
    cdef long long _value, _spawned
    cdef Latch _latch
    cdef dict _failures
    cdef bint _delivered
    cdef int _old

    @cython.locals(wait=CounterWait)
    cpdef wait(self)
    cdef int _increase(self, long long n, bint spawned) except -1
    @cython.locals(latch=Latch, spare=dict, failures=dict)
    cdef int _decrease(self, bint spawned, object failure) except -1
    @cython.locals(latch=Latch, spare=Latch)
    cdef Latch _next_zero(self)
    @cython.locals(latch=Latch)
    cdef Latch _current_latch(self)
    cdef int _raise_failures(self, Latch latch) except -1

@cython.final
cdef class CounterWait(CoroutineLike):
    cdef Counter _counter
    cdef Latch _latch
    cdef Promise _promise

    @cython.locals(counter=Counter, latch=Latch, promise=Promise)
    cdef Promise _advance(self)
    cdef bint _is_unawaited(self) except -1

cdef count_in(Counter counter)
cdef count_out(Counter counter, object failure)
