cimport cython

from . cimport _dispatcher, _fast
from ._promise cimport Promise

@cython.final
cdef class Latch:
    cdef readonly bint is_open
    cdef readonly object value
    cdef object _lock
    cdef Promise _common
    cdef unsigned long _common_thread
    cdef dict _others

    cdef int _init_latch(self) except -1
    @cython.locals(common=Promise, others=dict)
    cpdef open(self, object value=*)
    @cython.locals(job=Promise, promise=Promise)
    cdef Promise join(self)
    cdef bint _add_other(self, object waiter, object thread) except -1
    cdef leave(self, object waiter)
    @cython.locals(promise=Promise)
    cdef Promise _common_promise(self)
    cpdef bint has_waiters(self) except -1

@cython.locals(latch=Latch)
cdef Latch new_latch()
@cython.locals(waiter=object)
cdef _wake(Promise promise, unsigned long thread)
