cimport cython

from . cimport _promise, _queue, _spawn
from ._job cimport Job
from ._latch cimport Latch
from ._owner cimport Owner

@cython.final
cdef class JobGroup:
    cdef object __weakref__
    cdef object _priority, _parent, _on_end
    cdef Owner _owner
    cdef dict _jobs
    cdef list _failures
    cdef Latch _emptied
    cdef readonly bint _aborting
    cdef bint _finished, _cancelled_parent
    cdef int _cancelling_at_entry

    cdef Job _adopt(self, Job job)
    cpdef _job_ended(self, Job job)
    @cython.locals(job=Job)
    cpdef _abort(self)
