cimport cython

from . cimport _fast, _queue
from ._queue cimport Node

cdef int PENDING, RESOLVED, FAILED, CANCELLED

cdef class Promise(Node):
    cdef object __weakref__
    cdef readonly object _loop
    cdef object _value
    cdef tuple _last_hold  # after `_value`, so that it is dropped later
    cdef Node _parked
    cdef readonly list _callbacks
    cdef unsigned char _state, _blocking, _shared, _had_high

    cdef void _init_promise(self, object loop) noexcept
    cdef _result(self)
    cdef _add_callback(self, object fn, object context)
    cpdef _resolve(self, object value)
    @cython.locals(node=Node)
    cdef int _settle(self, int state, object value) except -1
    @cython.locals(callbacks=list)
    cdef _schedule_callbacks(self)
    @cython.locals(oldest=Node)
    cdef int _park(self, Node node) except -1
    @cython.locals(node=Node)
    cpdef list _parked_jobs(self)
    cdef int _follow_waiter(self) except -1
    cdef void _unpark(self, Node node) noexcept

cpdef bint is_awaited(Promise promise) except -1
cpdef object failure_of(Promise promise)
cdef object cancelled_error(object message)
@cython.locals(promise=Promise)
cdef set_job_level(Node job, int level)
