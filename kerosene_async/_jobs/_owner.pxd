cimport cython

from ._latch cimport Latch
from ._queue cimport Node
from ._ready cimport ReadyQueue

@cython.final
cdef class Account:
    cdef readonly object module, tag
    cdef readonly double seconds

@cython.final
cdef class Owner:
    cdef object __weakref__
    cdef readonly ReadyQueue ready
    cdef readonly object label
    cdef readonly Account account
    cdef readonly bint internal
    cdef public bint closed
    cdef readonly Py_ssize_t count
    cdef Node newest
    cdef Latch _idle
    cdef object _deadline

    @cython.locals(newest=Node)
    cdef void add(self, Node node) noexcept
    @cython.locals(older=Node, newer=Node)
    cdef remove(self, Node node)
    @cython.locals(idle=Latch)
    cdef _became_idle(self)
    @cython.locals(node=Node)
    cpdef list jobs(self)

@cython.final
cdef class Bound:
    cdef object fn, tag, context

cdef object _swap_tag
