cimport cython

from . cimport _cancel_wave, _job_set, _promise, _queue, _spawn
from ._job cimport Job
from ._job_set cimport JobSet
from ._owner cimport Owner

@cython.final
cdef class JobGroup:
    cdef object __weakref__
    cdef object _priority, _parent
    cdef readonly Owner _owner
    cdef readonly JobSet _jobs
    cdef list _failures
    cdef readonly bint _aborting
    cdef public bint _needs_every_result
    cdef bint _finished, _cancelled_parent, _is_tied
    cdef int _cancelling_at_entry

    cdef _abort(self, bint evicts)
