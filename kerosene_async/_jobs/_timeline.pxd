cimport cython

from . cimport _promise
from ._promise cimport Promise

cdef double EPSILON

cdef class Timeline

@cython.final
cdef class Moment(Promise):
    cdef double _at
    cdef long long _order
    cdef Py_ssize_t _index, _waiting
    cdef Timeline _timeline
    cdef object _owner, _waiter

    @cython.locals(timeline=Timeline)
    cpdef leave(self)

@cython.final
cdef class Timeline:
    cdef public double now
    cdef readonly Py_ssize_t waiting
    cdef readonly list _heap
    cdef object _loop, _on_first
    cdef Moment _newest
    cdef long long _made

    @cython.locals(moment=Moment)
    cpdef Moment shared_moment(self, double distance, object owner)
    @cython.locals(moment=Moment)
    cpdef Moment own_moment(self, double distance, object owner, object waiter)
    @cython.locals(moment=Moment)
    cpdef advance(self, double distance, list passed)
    @cython.locals(moment=Moment)
    cpdef list waiters(self)
    @cython.locals(moment=Moment)
    cpdef refuse_tasks(self, dict errors)
    @cython.locals(moment=Moment)
    cpdef refuse_all(self, object make_error)
    @cython.locals(moment=Moment)
    cdef Moment _add(self, double distance, object owner)
    cdef int _insert(self, Moment moment) except -1
    @cython.locals(moment=Moment, moving=list)
    cpdef hand_over(self, Timeline other, set owners)
    @cython.locals(heap=list, last=Moment, child=Moment, gap=Py_ssize_t, index=Py_ssize_t)
    cdef _remove(self, Moment moment)
    @cython.locals(heap=list, parent=Moment)
    cdef int _sift_up(self, Moment moment, Py_ssize_t index) except -1

@cython.final
cdef class Timelines:
    cdef readonly Timeline fixed_steps, frames, seconds

    cpdef Py_ssize_t waiting(self) except -1

cdef bint _is_before(Moment one, Moment other) noexcept
cpdef long long _order(Moment moment) except -1
