cimport cython

from . cimport _fast, _limit, _job_set, _dispatcher, _promise, _queue, _relations, _spawn
from ._dispatcher cimport Dispatcher
from ._job cimport Job
from ._job_set cimport JobSet
from ._owner cimport Owner
from ._queue cimport Node

cdef object _CancelledError, _SLOTS

@cython.final
cdef class JobGroup:
    cdef object __weakref__
    cdef object _priority, _parent
    cdef readonly Owner _owner
    cdef readonly JobSet _jobs
    cdef readonly Job _leader
    cdef list _failures
    cdef readonly bint _aborting, _was_stopped
    cdef public bint _needs_every_result
    cdef bint _finished, _cancelled_parent, _is_tied, _is_cancelled
    cdef int _cancelling_at_entry

    @cython.locals(job=Job, leader=Job)
    cdef _enter(self)
    @cython.locals(dispatcher=Dispatcher, caller=Node)
    cdef bint _is_callers_priority_the_leaders(self) except -1
    cdef _abort(self, bint evicts)
