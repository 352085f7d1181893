cimport cython

from . cimport _fast, _queue
from ._queue cimport JobQueue, Node

@cython.final
cdef class Limit:
    cdef object __weakref__
    cdef Py_ssize_t _size, _taken
    cdef unsigned long _thread
    cdef JobQueue _waiting

    cdef _claim_thread(self)
    cdef _admit(self, Node node)
    @cython.locals(level=int)
    cdef _release(self)

@cython.final
cdef class Slot:
    cdef Limit limit
    cdef bint held
    cdef Slot outer

@cython.locals(slot=Slot, innermost=Slot)
cdef Slot take_slot(Limit limit, object context)
