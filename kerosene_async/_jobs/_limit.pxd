cimport cython

from . cimport _fast, _minimum, _queue
from ._queue cimport JobQueue, Node

@cython.final
cdef class Limit:
    cdef object __weakref__
    cdef Py_ssize_t _size, _taken, _jobs
    cdef object _lock, _max_waiting
    cdef unsigned long _thread
    cdef double _minimum_share
    cdef JobQueue _waiting

    cdef _check_room(self)
    @cython.locals(is_free=bint)
    cdef _claim_thread(self, int jobs)
    cdef _admit(self, Node node, double minimum_share)
    @cython.locals(node=Node)
    cdef _release(self)

@cython.final
cdef class Slot:
    cdef Limit limit
    cdef bint held

    cdef lend(self)
    cdef give_back(self)

@cython.locals(slot=Slot, held=list, length=Py_ssize_t)
cdef Slot take_slot(Limit limit, object context)
@cython.locals(line=JobQueue)
cpdef Node last_in_line(Limit limit)
