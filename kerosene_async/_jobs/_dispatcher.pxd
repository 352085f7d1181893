cimport cython

from . cimport _fast, _queue
from ._instruments cimport Instruments
from ._policy cimport Policy
from ._queue cimport Node
from ._turns cimport Turns

cdef bint _EAGER_TASKS
cdef object _current_task

@cython.final
cdef class Dispatcher:
    cdef object __weakref__
    cdef readonly object loop, failures, owners
    cdef readonly unsigned long thread
    cdef readonly Policy policy
    cdef readonly Turns turns
    cdef readonly Instruments instruments
    cdef readonly dict locals
    cdef readonly long long spawned
    cdef public long long failed, refused, restarts
    cdef public bint stopping, has_extras, is_closed, lists_jobs
    cdef public object root, on_exit, wrap, adoption
    cdef Node current
    cdef object cancel_wave, carried
    cdef double quiet_from, quiet_until

    @cython.locals(job=Node)
    cpdef bint has_frame_work(self) except -1

cpdef Dispatcher running()
cdef void set_running(Dispatcher dispatcher) noexcept
@cython.locals(dispatcher=Dispatcher)
cpdef Node calling_job()
@cython.locals(dispatcher=Dispatcher, job=Node)
cpdef Node acting_job()
cpdef tuple carry(Dispatcher dispatcher, Node job, object task)
cpdef make_ready(Dispatcher dispatcher, object job)
