cimport cython

from . cimport _latch, _promise, _relations
from ._dispatcher cimport Dispatcher
from ._latch cimport Latch
from ._promise cimport Promise
from ._queue cimport Node

@cython.final
cdef class CancelWave:
    cdef Dispatcher _dispatcher
    cdef set _reached, _together
    cdef list _next
    cdef bint _evicts

    cdef spread(self, object first, object message)
    @cython.locals(path=set, stack=list)
    cdef _walk(self, object first, object message)

@cython.locals(wave=CancelWave)
cpdef cancel_together(list jobs, bint evicts)

cdef class JobSet:
    cdef public object on_no_result
    cdef public Node leader
    cdef readonly Py_ssize_t count
    cdef public JobSet led_before
    cdef Node _newest_member
    cdef Latch _latch
    cdef Py_ssize_t _wakes_below

    @cython.locals(newest=Node)
    cpdef add(self, Node job)
    cdef void set_leader(self, Node leader) noexcept
    cpdef int follow(self, Node job, Node leader) except -1
    @cython.locals(newer_set=JobSet)
    cdef dismiss_leader(self)
    @cython.locals(older=Node, newer=Node)
    cdef int remove(self, Promise job) except -1
    @cython.locals(node=Node)
    cpdef list jobs(self)
    cpdef Promise join_below(self, Py_ssize_t count)
    cpdef leave(self, Promise promise)
    @cython.locals(latch=Latch)
    cdef int _wake_waiters(self) except -1

cpdef int _level(Node node) except -1
