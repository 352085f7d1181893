cimport cython

cdef int FRAME, TIED, HIGH, MEDIUM, LOW, NO_LEVEL
cdef int NOWHERE, LIMITED, READY, POLLING, RUNNING, PARKED, AWAITING
cdef object _HIGH, _MEDIUM, _LOW

cpdef int level_of(object priority) except -1

cdef class Lane
cdef class JobQueue

cdef class Node:
    cdef Node _prev, _next, _older, _newer, _older_in_set, _newer_in_set
    cdef readonly object _set, _led
    cdef Lane _lane
    cdef readonly long long _age
    cdef object _relations, _share
    cdef unsigned char _level, _place, _own_level, _follows
    cdef unsigned int _chooser, _serial

    cdef int _wake(self) except -1
    cdef _set_level(self, int level)
    cdef int _begin_wait(self, Node awaited, object callback) except -1
    cdef bint _is_counted_in(self, object counter) except -1
    cdef bint _lends_to(self, Node awaited) except -1
    cdef bint _can_be_evicted_later(self) except -1

cdef class LaneSplitter:
    cdef Lane lane_for(self, Node node)
    cdef Node pop(self, bint may_wait)
    cdef int loop_has_turned(self, double seconds) except -1
    cdef Node oldest(self)
    cdef int charge(self, Node node, double seconds) except -1

@cython.final
cdef class Lane:
    cdef readonly JobQueue queue
    cdef readonly Node head, tail
    cdef readonly Py_ssize_t count
    cdef readonly dict moved
    cdef list ages
    cdef readonly double seconds, waited
    cdef readonly long long steps
    cdef double credit
    cdef Py_ssize_t waiting
    cdef readonly int level
    cdef LaneSplitter splitter
    cdef Lane whole

    cdef Node take_next(self)
    cdef Node oldest(self)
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
    @cython.locals(lane=Lane)
    cdef int push(self, Node node) except -1
    cdef bint discard(self, Node node) except -1

@cython.locals(lane=Lane, before=int)
cdef set_level(Node node, int level)

cdef double _USUAL_SHARE, _USUAL_SLICE

@cython.final
cdef class Minimum:
    cdef readonly double share
    cdef double slice, _rate
    cdef int waits
    cdef JobQueue _ready, _polling

    cpdef begin_wait(self)
    cpdef end_wait(self)
    @cython.locals(ready=JobQueue, owed=Lane, most=double)
    cdef Lane most_owed(self)
    @cython.locals(lane=Lane, seconds=double)
    cpdef double seconds_owed(self) except? -1.0
    @cython.locals(ready=JobQueue, polling=JobQueue, earned=double)
    cdef void earn(self, double seconds, Lane running) noexcept
    cdef void charge(self, Lane lane, double seconds, bint was_out_of_turn) noexcept

@cython.locals(lane=Lane, owed=Lane)
cdef Node next_in_line(JobQueue line, double rate)
cdef void _earn_a_turn(Lane lane, Lane best, double rate) noexcept
