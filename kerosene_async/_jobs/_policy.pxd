cimport cython

from . cimport _queue
from ._promise cimport Promise
from ._queue cimport JobQueue, Lane, Node

cdef int POLLING_PATIENCE

@cython.final
cdef class Policy:
    cdef readonly JobQueue ready, polling
    cdef readonly double busy, time_slice, frame_due_at
    cdef double yield_at, _pays_from, _relief, _relief_at, _relief_interval
    cdef public double scripts_until
    cdef Promise _frame_start
    cdef Lane _picked
    cdef long long _polls
    cdef int _held_back
    cdef bint _frame_is_new, _is_held, _holds_back, _defers_to_polling

    cpdef bint is_idle(self) noexcept
    cdef bint is_urgent(self, double now) noexcept
    cdef int begin_slice(self) except -1
    @cython.locals(level=int, lane=Lane, node=Node)
    cdef Node pick(self, double now)
    cdef void charge(self, double seconds) noexcept
    cdef void end_slice(self, bint used_up) noexcept
    cpdef clear_frame_due(self)
    @cython.locals(promise=Promise)
    cpdef start_frame(self)
    cdef void _owe(self, double seconds, double pays_from) noexcept
    @cython.locals(level=int, lane=Lane)
    cdef int _level_owed(self) except -1
