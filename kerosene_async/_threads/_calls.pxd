cimport cython

from .._jobs cimport _fast, _queue, _relations
from .._jobs._counter cimport Counter
from .._jobs._promise cimport Promise
from .._jobs._queue cimport JobQueue

@cython.final
cdef class Call(Promise):
    cdef object tag, job
    cdef readonly object core, fn, args, context
    cdef Counter counter
    cdef public object on_end, outcome, owner
    cdef public bint failed, is_overdue
    cdef bint follows_waiter
    cdef public double seconds

    cdef _init_call(self, object core, object loop, int level, object fn, object args)
    cdef _succeed(self, object result)
    cdef _fail(self, object failure)

cpdef tuple outcome_of(object context, object fn, tuple args)

@cython.final
cdef class CallQueue:
    cdef object _lock
    cdef public object _wake_ups
    cdef JobQueue _calls
    cdef list frames
    cdef double minimum_share
    cdef Py_ssize_t _idle
    cdef readonly bint closed
    cdef readonly Py_ssize_t size

    cdef bint put(self, Call call) except -1
    cdef Call take(self)
    cdef Call take_if_any(self)
    cpdef bint remove(self, Call call) except -1
    cdef Call _pop(self, double minimum_share)

cdef double _GLANCE

@cython.final
cdef class Batch:
    cdef dict __dict__
    cdef readonly object fn
    cdef readonly double seconds
    cdef public bint gives_way, stopped

    @cython.locals(results=list, ends_at=double, glance_at=double)
    @cython.locals(cycles=double, quiet_from=double, quiet_until=double)
    cdef list _for_a_time(self, list items, double now)
    @cython.locals(results=list)
    cdef list _for_a_slice(self, list items)
