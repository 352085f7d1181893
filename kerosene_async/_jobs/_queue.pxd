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
    cdef readonly unsigned char _level
    cdef public unsigned char _first

    cdef _wake(self)

@cython.final
cdef class Lane:
    cdef readonly JobQueue queue
    cdef Node head, tail
    cdef readonly Py_ssize_t count
    cdef dict moved
    cdef list ages
    cdef readonly double seconds
    cdef double owed

    @cython.locals(tail=Node)
    cdef void append(self, Node node) noexcept
    @cython.locals(head=Node, tail=Node, age=object)
    cdef insert(self, Node node)
    @cython.locals(before=Node, after=Node)
    cdef remove(self, Node node)
    @cython.locals(node=Node, moved=Node)
    cdef Node pop(self)

cdef class JobQueue:
    cdef readonly Lane high, medium, low
    cdef long long pushes

    @cython.final
    cdef Lane lane(self, int level)
    @cython.final
    cdef int best_level(self) noexcept
    @cython.locals(level=int)
    cdef void push(self, Node node) noexcept
    cdef push_front(self, Node node)

@cython.locals(lane=Lane)
cdef set_level(Node node, int level)
