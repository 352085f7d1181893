cimport cython

from . cimport _dispatcher
from ._dispatcher cimport Dispatcher
from ._job_set cimport JobSet
from ._queue cimport Node

@cython.final
cdef class Account:
    cdef readonly object module, tag
    cdef readonly double seconds

@cython.final
cdef class Owner(JobSet):
    cdef object __weakref__
    cdef readonly Dispatcher dispatcher
    cdef readonly object label, role
    cdef readonly Account account
    cdef public bint closed, is_evicting, is_in_grace
    cdef readonly bint is_users
    cdef public object share, timelines
    cdef Node _newest
    cdef object _eviction

    cpdef bint refuses_jobs(self) except -1
    @cython.locals(newest=Node)
    cdef void link(self, Node job) noexcept
    @cython.locals(older=Node, newer=Node)
    cdef int unlink(self, Node job) except -1
    @cython.locals(node=Node, now=list, later=list)
    cdef _begin_gradually(self)
