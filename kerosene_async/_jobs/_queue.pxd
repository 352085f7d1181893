cimport cython

cdef int FRAME, TIED, HIGH, MEDIUM, LOW, NO_LEVEL
cdef int NOWHERE, LIMITED, READY, POLLING, RUNNING, PARKED, AWAITING
cdef object _HIGH, _MEDIUM, _LOW

cpdef int level_of(object priority) except -1

cdef class Lane
cdef class JobQueue

cdef class Node:
    cdef Node _prev, _next, _older, _newer
    cdef readonly object _set
    cdef Lane _lane
    cdef readonly long long _age
    cdef unsigned char _level, _place

    cdef int _wake(self) except -1
    cdef bint _can_be_evicted_later(self) except -1

@cython.final
cdef class Lane:
    cdef readonly JobQueue queue
    cdef Node head, tail
    cdef readonly Py_ssize_t count
    cdef dict moved
    cdef list ages
    cdef readonly double seconds
    cdef double owed
    cdef int level

    @cython.locals(tail=Node)
    cdef void append(self, Node node) noexcept
    @cython.locals(head=Node, tail=Node)
    cdef insert(self, Node node)
    @cython.locals(before=Node, after=Node)
    cdef remove(self, Node node)
    @cython.locals(node=Node, moved=Node, after=Node)
    cdef Node pop(self)
    cdef void _count_in(self, Node node) noexcept
    cdef void _count_out(self, Node node) noexcept

@cython.final
cdef class JobQueue:
    cdef readonly Lane frame, tied, high, medium, low
    cdef readonly long long pushes
    cdef unsigned char place

    cdef Lane lane(self, int level)
    cdef Lane best_lane(self)
    cdef int best_level(self) noexcept
    cdef bint is_mixed(self) noexcept
    cdef int push(self, Node node) except -1
    cdef bint discard(self, Node node) except -1

@cython.locals(lane=Lane, before=int)
cdef set_level(Node node, int level)
