cimport cython

from . cimport _dispatcher, _fast, _relations, _spawn
from ._dispatcher cimport Dispatcher
from ._job cimport Job
from ._job_set cimport JobSet
from ._owner cimport Account, Owner
from ._relations cimport Relations

cdef object _NATIVE, _Task, _USER
cdef bint _HAS_CALL_GRAPHS

cdef class TaskFactory

@cython.final
cdef class Adoption:
    cdef Dispatcher _dispatcher
    cdef TaskFactory _factory
    cdef dict _owners
    cdef list _unshown
    cdef object _holder, _holders_cancels
    cdef bint _is_open

    cpdef enrol(self, Job job)
    cpdef notice_cancellation(self, Job job)
    @cython.locals(account=Account, owner=Owner, job=Job, relations=Relations, tasks=JobSet)
    cdef Job start(self, Job creator, object coro, object context, object name)

@cython.final
cdef class TaskFactory:
    cdef public int users
    cdef object _constructor, _installed, _previous

    @cython.locals(creator=Job, dispatcher=Dispatcher, adoption=Adoption, job=Job)
    cdef _make(self, object loop, object coro, dict options)
    cpdef _make_real(self, object loop, object coro, dict options)

cpdef adopt_tasks_of(Job job)
cdef bint adopts(Job job) except -1
@cython.locals(job=Job)
cpdef release_jobs(Dispatcher dispatcher)
