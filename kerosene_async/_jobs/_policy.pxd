cimport cython

from . cimport _queue, _share
from ._queue cimport Minimum
from ._promise cimport Promise
from ._queue cimport JobQueue, Lane, Node
from ._share cimport Allotment, Share

cdef double _UNSEEN_STEP, _POLLING_TURN

@cython.final
cdef class Policy:
    cdef object __weakref__
    cdef readonly JobQueue ready, polling
    cdef readonly double busy, time_slice, frame_due_at
    cdef double yield_at, _gap, _patience, _scripts_until
    cdef Promise _frame_start
    cdef readonly Minimum minimum
    cdef Lane _picked, _booked
    cdef object _shares
    cdef long long _polls
    cdef bint _frame_is_new, _is_held, _is_out_of_turn, _has_shares

    cpdef bint is_idle(self) noexcept
    cdef bint is_urgent(self, double now) noexcept
    cdef double needs_loop_from(self) noexcept
    cdef int begin_slice(self, bint loop_has_turned) except -1
    @cython.locals(node=Node)
    cdef Node pick(self, double now)
    @cython.locals(lane=Lane, owed=Lane, node=Node, has_polled=bint, best_level=int)
    cdef Node _take(self, double now, double until)
    cdef bint _frame_goes_first(self, int best_level) noexcept
    @cython.locals(seconds=double)
    cdef void _wait_for_poller(self) noexcept
    @cython.locals(ready=JobQueue)
    cdef void note_waiting(self) noexcept
    @cython.locals(ready=JobQueue)
    cdef void _count_wait(self, double seconds) noexcept
    @cython.locals(level=int)
    cdef int loop_has_turned(self, double seconds) except -1
    @cython.locals(counted=double)
    cdef int charge(self, Node node, double seconds) except -1
    @cython.locals(allotment=Allotment)
    cdef int _charge_share(self, Node node, double seconds, double counted) except -1
    @cython.locals(allotment=Allotment, level=int)
    cdef Allotment allotment_of(self, Share share)
    @cython.locals(share=Share, allotment=Allotment)
    cpdef dict seconds_by_share(self)
    @cython.locals(share=Share)
    cpdef release_shares(self)
    cpdef begin_frame(self, double now, double patience)
    cpdef end_frame(self)
    cpdef clear_frame_due(self)
    @cython.locals(promise=Promise)
    cpdef start_frame(self)
