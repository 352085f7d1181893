cimport cython

from . cimport _fast, _promise, _queue
from ._counter cimport Counter
from ._limit cimport Slot
from ._owner cimport Owner
from ._promise cimport Promise
from ._queue cimport Lane

cdef object _Future

cdef class Job(Promise):
    cdef dict __dict__
    cdef readonly Owner _owner
    cdef readonly object _coro, _context, _fut_waiter
    cdef public object _on_end
    cdef readonly double _spawned_at
    cdef object _name, _throw
    cdef readonly Counter _counter
    cdef Slot _slot
    cdef int _cancels
    cdef bint _cancel_pending

    cdef void _init_job(self, Owner owner, object coro, object context, int level) noexcept
    cdef _check_thread(self, str action)
    cdef bint _is_behind_limit(self) noexcept
    cdef _wake(self)
    cdef _read_outcome(self)
    cdef _take_throw(self)
    @cython.locals(job=Job, awaited=Job, passed=set)
    cdef _cancel_chain(self, object message)
    cdef _deliver_cancel(self, object message)
    @cython.locals(promise=Promise)
    cdef bint _is_parked_with_others(self) noexcept
    cpdef _interrupt(self, object error)
    @cython.locals(promise=Promise, lane=Lane)
    cdef _detach(self)
    cpdef _evict(self)
    cdef _cancel_with_others(self, bint awaits_one_of_them)
    cdef _fail(self, object error)
    @cython.locals(slot=Slot, counter=Counter)
    cdef _end(self, int state, object value)
