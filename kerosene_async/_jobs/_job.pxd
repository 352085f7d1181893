cimport cython

from . cimport _dispatcher, _fast, _limit, _promise, _queue, _relations
from ._job_set cimport CancelWave
from ._counter cimport Counter
from ._dispatcher cimport Dispatcher
from ._job_set cimport JobSet
from ._limit cimport Slot
from ._owner cimport Owner
from ._promise cimport Promise
from ._queue cimport Node
from ._turns cimport Turns

cdef object _Future, _name_lock, _list_task, _unlist_task, _reference
cdef set _task_references

@cython.final
cdef class Job(Promise):
    cdef dict __dict__
    cdef readonly Owner _owner
    cdef object _coroutine
    cdef readonly object _context, _fut_waiter
    cdef readonly double _spawned_at
    cdef object _name, _throw
    cdef Counter _counter
    cdef readonly Slot _slot
    cdef int _cancels
    cdef unsigned char _cancel_pending
    cdef readonly unsigned char _has_stepped, _is_task, _starts_first
    cdef public unsigned char _evicted, _evicted_directly, _adopts, _is_service, _log_destroy_pending

    cdef void _init_job(self, Owner owner, object coro, object context, int level) noexcept
    cdef _check_thread(self, str action)
    cpdef bint _was_stopped(self) except -1
    cdef _read_outcome(self)
    cdef _take_throw(self)
    @cython.locals(dispatcher=Dispatcher)
    cdef _request_cancel(self, object message)
    @cython.locals(is_cleaning_up=bint)
    cpdef _take_cancel(self, object message, set together, bint evicts)
    cdef bint _cancel_waiter(self, object message) except -1
    @cython.locals(promise=Promise)
    cdef bint _is_parked_with_others(self) noexcept
    cpdef _interrupt(self, object error)
    @cython.locals(promise=Promise)
    cdef _detach(self)
    @cython.locals(slot=Slot, counter=Counter, job_set=JobSet)
    cdef int _end(self, int state, object value) except -1
    cdef _join_all_tasks(self)
    cdef _leave_all_tasks(self)

cpdef bint was_evicted(object task) except -1
cpdef Owner owner_of(Job job)
cpdef str state_of(Job job)
