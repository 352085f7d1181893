cimport cython

from . cimport _dispatcher, _fast, _latch, _limit, _promise
from ._coroutine_like cimport CoroutineLike
from ._dispatcher cimport Dispatcher
from ._latch cimport Latch
from ._promise cimport Promise
from ._queue cimport Node

cdef object _SLOTS

cdef class CounterWait

@cython.final
cdef class Counter:
    cdef object __weakref__
    cdef object _lock
    cdef long long _value, _spawned
    cdef Latch _latch
    cdef dict _failures
    cdef bint _delivered, _stopped
    cdef int _old

    @cython.locals(wait=CounterWait)
    cpdef wait(self)
    cdef int _increase(self, long long n, bint spawned) except -1
    cdef int _note_stop(self) except -1
    @cython.locals(latch=Latch, spare=dict, failures=dict, stopped=bint)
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
    @cython.locals(running=Dispatcher, job=Node)
    cdef int _refuse_if_counted(self) except -1
    cdef bint _is_unawaited(self) except -1

cdef count_in(Counter counter)
cdef count_out(Counter counter, object failure)
