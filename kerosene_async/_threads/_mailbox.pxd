cimport cython

# Other threads read only fields that are never rebound: compiled without a GIL, that would not be safe.
@cython.final
cdef class MailQueue:
    cdef readonly object dispatcher, thread, queue, waker, meter, ids
    cdef readonly bint direct, closed, behind
    cdef readonly Py_ssize_t capacity
    cdef readonly double seconds
    cdef readonly set loaded, known
    cdef public object may_deliver
    cdef object _once_handled, _room, _held
    cdef set _ticks
    cdef dict _handlers, _routes, _types_by_owner
    cdef Py_ssize_t _blocked, _dropped, _owed
    cdef long long _taken
    cdef double _frame_seconds, _turn_seconds, _stop_seconds
    cdef bint _delivering

    @cython.locals(
        handled=Py_ssize_t, done=Py_ssize_t, check_at=Py_ssize_t, now=double, checked=double, is_timed=bint,
        was_stopping=bint, loaded=set, routes=dict,
    )
    cdef Py_ssize_t _hand_out(self, Py_ssize_t count, double until, Py_ssize_t at_least) except -1

cdef class Mailbox:
    cdef readonly MailQueue _mail
    cdef object _owner
