cimport cython

# Other threads read only fields that are never rebound: compiled without a GIL, that would not be safe.
@cython.final
cdef class MailQueue:
    cdef readonly object dispatcher, thread, queue, waker, meter
    cdef readonly bint direct, closed
    cdef readonly Py_ssize_t capacity
    cdef readonly set loaded, known
    cdef public object may_deliver
    cdef object _ids, _once_handled, _room
    cdef dict _handlers, _routes, _types_by_owner
    cdef Py_ssize_t _blocked, _dropped
    cdef bint _delivering

    @cython.locals(handled=Py_ssize_t, loaded=set, routes=dict)
    cdef Py_ssize_t _hand_out(self, Py_ssize_t count) except -1
