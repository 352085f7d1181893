cimport cython

cdef int HIGH, MEDIUM, LOW, NO_LEVEL
cdef object _HIGH, _MEDIUM, _LOW

cpdef int level_of(object priority) except -1

cdef class Lane
cdef class JobQueue

cdef class Node:
    cdef Node _prev, _next, _older, _newer
    cdef readonly Lane _lane
    cdef long long _age
    cdef unsigned int _seat
    cdef readonly unsigned char _level
    cdef public unsigned char _first

    cdef _wake(self)

@cython.final
cdef class AgeHeap:
    cdef Py_ssize_t count
    cdef list seats, tickets

    @cython.locals(age=object, seat=Py_ssize_t)
    cdef add(self, Node node)
    cdef remove(self, Node node)
    cdef Node oldest(self)
    cdef _close_ranks(self)

@cython.final
cdef class Lane:
    cdef readonly JobQueue queue
    cdef Node head, tail
    cdef readonly Py_ssize_t count
    cdef AgeHeap moved
    cdef readonly double seconds
    cdef double owed

    @cython.locals(tail=Node)
    cdef void append(self, Node node) noexcept
    @cython.locals(head=Node, tail=Node)
    cdef insert(self, Node node)
    @cython.locals(before=Node, after=Node)
    cdef remove(self, Node node)
    @cython.locals(node=Node, moved=Node, after=Node)
    cdef Node pop(self)

cdef class JobQueue:
    cdef readonly Lane high, medium, low
    cdef long long pushes

    @cython.final
    cdef Lane lane(self, int level)
    @cython.final
    cdef int best_level(self) noexcept
    @cython.final
    cdef bint is_mixed(self) noexcept
    @cython.locals(level=int)
    cdef void push(self, Node node) noexcept
    cdef push_front(self, Node node)

@cython.locals(lane=Lane)
cdef set_level(Node node, int level)
