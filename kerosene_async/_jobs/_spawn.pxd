cimport cython

from . cimport _dispatcher, _fast, _limit, _promise, _queue, _relations, _share
from ._counter cimport Counter
from ._dispatcher cimport Dispatcher
from ._job cimport Job
from ._job_set cimport JobSet
from ._limit cimport Limit, Slot
from ._owner cimport Owner
from ._turns cimport Turns

cdef object _OWNER, _SHARE, _NATIVE, _USER, _open_here, _running_loop, _SENTRY
cdef dict _modules

cdef class Spawner:
    cdef public Owner _owner

@cython.locals(dispatcher=Dispatcher, owner=Owner)
cpdef Owner current_owner()
@cython.locals(dispatcher=Dispatcher, callers=Owner, root=Owner, best=Owner)
cdef Owner _owner_on_this_loop()
@cython.locals(job=Job)
cpdef current_priority()
@cython.locals(job=Job)
cpdef Job users_job()
@cython.locals(running=Dispatcher, caller=Job)
cpdef int default_level() except -1
@cython.locals(caller=Job)
cdef int level_for_a_child(Dispatcher running) except -1
cpdef Job start(Owner owner, object coro, object priority, object name, object counter=*, object limit=*, object share=*)
@cython.locals(job=Job)
cpdef start_in_frame(JobSet jobs, Owner owner, object coro, object name, object context)
cpdef tie(Job job)
@cython.locals(job=Job)
cpdef tie_running_job()
@cython.locals(running=Dispatcher, dispatcher=Dispatcher, inherited=Owner, job=Job, slot=Slot, level=int, caller=Job)
cdef Job _start(Owner owner, bint or_callers, object coro, object priority, object counter, object limit, object name, object share)
cdef _inherited_share(Owner owner, Owner callers_owner)
@cython.locals(dispatcher=Dispatcher, job=Job, slot=Slot)
cdef Job _new_job_with_extras(Owner owner, object coro, object context, int level, object name, object limit, object share)
@cython.locals(turns=Turns, job=Job)
cdef Job new_job(Owner owner, object coro, object context, int level, object name)
cdef Owner _owner_outside_jobs(object coro)
cdef int _checked_level(object priority, object coro) except -1
cdef Slot _take_slot(Dispatcher dispatcher, Limit limit, object context, object coro)
cdef _check(Owner owner, object coro, object counter, object limit)
