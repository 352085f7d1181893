cimport cython

from . cimport _adoption, _dispatcher, _fast, _promise, _queue
from ._dispatcher cimport Dispatcher
from ._job cimport Job
from ._owner cimport Account, Owner
from ._policy cimport Policy
from ._promise cimport Promise
from ._turns cimport SliceRunner, Turns

cdef object GIVE_WAY, _CancelledError, _Future, _add_done_callback, _loop_of
cdef object _leave_task, _swap_current_task, _swap_tag, _MISC, _NATIVE, _TASK_GROUP_EXIT, _USER
cdef dict _current_tasks

@cython.final
cdef class Stepper(SliceRunner):
    cdef Dispatcher _dispatcher
    cdef Policy _policy
    cdef Turns _turns
    cdef object _loop
    cdef list _box

    @cython.locals(
        dispatcher=Dispatcher, outer=Dispatcher, policy=Policy, turns=Turns, account=Account, job=Job,
        used_up=bint, ends_at=double, started=double, high_steps=Py_ssize_t,
    )
    cdef bint _run_slice(self, double now, bint one_step, double high_until) except -1
    cdef _leave_last_job(self)
    @cython.locals(box=list)
    cdef _step(self, Job job)
    cdef _end_by(self, Job job, object error)
    @cython.locals(dispatcher=Dispatcher, owner=Owner)
    cdef _fail(self, Job job, object error)
    @cython.locals(promise=Promise)
    cdef _suspend(self, Job job, object yielded)
    cdef _refuse(self, Job job, object yielded)

cdef _without_own_frames(object error)
@cython.locals(job=Job)
cdef bint _has_callbacks_to_run_first(Promise promise) except -1
cdef bint _is_leaving_a_task_group(Job job) except -1
