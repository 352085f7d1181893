cimport cython

from . cimport _dispatcher, _promise, _queue, _relations
from ._job cimport Job
from ._promise cimport Promise
from ._queue cimport JobQueue

cdef class Permits

@cython.final
cdef class Waiter(Promise):
    cdef readonly Job job
    cdef Permits permits
    cdef bint is_for_task

    cdef _init_waiter(self, Permits permits, Job job)

@cython.final
cdef class Permits:
    cdef readonly object free
    cdef readonly JobQueue waiting
    cdef object _loop
    cdef double _minimum_share
    cdef object _holders
    cdef readonly int _lent_level

    cpdef bint take_if_free(self, Job job) except -1
    @cython.locals(waiter=Waiter)
    cpdef Waiter join(self, Job job)
    cdef withdraw(self, Waiter waiter)
    cpdef give_up(self, Waiter waiter)
    @cython.locals(waiter=Waiter)
    cpdef release(self, Job job)
    @cython.locals(job=Job, level=int)
    cdef list holders_to_update(self, bint may_have_lost_a_lender)
    cdef _has_left(self, Waiter waiter)
    cdef _add_holder(self, Job job)
    cdef _remove_holder(self, Job job)
