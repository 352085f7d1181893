cimport cython

from . cimport _dispatcher, _promise, _queue
from ._promise cimport Promise
from ._queue cimport Node

cdef object _serials

@cython.final
cdef class Relations:
    cdef readonly list at_end, locks, watchers
    cdef object tasks
    cdef public object stand_in
    cdef readonly dict waiters, callbacks, awaits, loans

cpdef Relations of(Node job)
cpdef int level_as_seen(Node job) except -1
cdef int note_chooser(Node work, Node chooser) except -1
cpdef act_for(Node job, Node caller)
cdef unsigned int _serial_of(Node job) except 0
@cython.locals(waiter=Promise, theirs=Relations, ours=Relations)
cdef note_callback(Promise awaited, object callback)
cdef begin_wait(Node waiter, Node awaited, object key)
cdef end_wait(Node awaited, object key)
@cython.locals(waiter=Node, relations=Relations)
cdef review_waits(Promise awaited)
@cython.locals(family=list, job=Promise)
cdef set_own_level(Node first, int level)
cdef raise_for_clean_up(Node job)
@cython.locals(level=int, job=Node)
cdef raise_to_waiter(list jobs, Node waiter)
cpdef update(Node job)
@cython.locals(job=Node, level=int)
cpdef update_all(list pending)
@cython.locals(seen=set, unfinished=list)
cpdef bint is_backed(object lenders, int level) except -1
@cython.locals(relations=Relations, follower=Node)
cdef end(Node job)
cdef end_call(Node call)
@cython.locals(had_one=bint, level=int, relations=Relations)
cdef bint _file_loan(Node waiter, Node awaited, object key) except -1
@cython.locals(relations=Relations)
cdef bint _drop_loan(Node awaited, object key) except -1
@cython.locals(awaited=Promise)
cdef list _move(Node job, int level)
@cython.locals(relations=Relations, jobs=list)
cdef list _borrowers_to_update(Node job)
@cython.locals(job=Node, circle=dict, reached=list)
cdef list _take_back(Node first)
cdef tuple _sources_of_loans(Node job)
cdef int _own_level_of(Node job) except -1
@cython.locals(level=int, relations=Relations)
cdef int _best_level(Node job) except -1
@cython.locals(found=list, member=Node)
cdef list _followers(Node job)
