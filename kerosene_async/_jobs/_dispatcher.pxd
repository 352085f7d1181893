cimport cython

from . cimport _fast, _promise, _queue, _ready
from ._alarm cimport Alarm
from ._job cimport Job
from ._owner cimport Account, Owner
from ._promise cimport Promise
from ._queue cimport JobQueue, Lane
from ._ready cimport ReadyQueue

cdef int BREATHING_TURNS, POLLING_PATIENCE
cdef object GIVE_WAY, _CancelledError, _Future, _add_done_callback, _loop_of
cdef object _leave_task, _swap_current_task, _swap_tag
cdef dict _current_tasks

@cython.final
cdef class Dispatcher(ReadyQueue):
    cdef object __weakref__
    cdef readonly double time_slice, stamp
    cdef readonly Alarm alarm
    cdef readonly Owner root
    cdef readonly object owners
    cdef readonly tuple listeners
    cdef public object on_exit, parts
    cdef readonly long long spawned
    cdef JobQueue _polling
    cdef int _held_back, _breaths
    cdef bint _expects_wake
    cdef list _box

    @cython.locals(now=double)
    cpdef turn(self)
    @cython.locals(outer=ReadyQueue)
    cdef _run(self, double now, bint one_step)
    cdef bint _stays_in_line(self) noexcept
    cpdef bint is_idle(self) noexcept
    cdef bint _keeps_breathing(self, double now) noexcept
    @cython.locals(
        alarm=Alarm, polling=JobQueue, account=Account, job=Job, lane=Lane, level=int, patient=bint,
        held_back=bint, polls=cython.longlong, ends_at=double, yield_at=double, started=double, elapsed=double,
    )
    cdef _run_slice(self, double now, bint one_step)
    @cython.locals(level=int)
    cdef _requeue_polling(self)
    @cython.locals(box=list)
    cdef _step(self, Job job)
    cdef _end_by(self, Job job, object error)
    @cython.locals(promise=Promise)
    cdef _suspend(self, Job job, object yielded)
    cdef _refuse(self, Job job, object yielded)
