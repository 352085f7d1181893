cimport cython

from . cimport _fast, _ready
from ._promise cimport Promise

@cython.final
cdef class Latch:
    cdef readonly bint is_open
    cdef readonly object value
    cdef dict _waiters
    cdef Promise _common

    @cython.locals(promise=Promise, here=object)
    cpdef open(self, object value=*)
    @cython.locals(job=Promise, promise=Promise)
    cdef Promise join(self)
    cdef leave(self, Promise promise)
