cimport cython

from . cimport _fast, _queue
from ._queue cimport JobQueue, Lane, Node

cdef class Slot

@cython.final
cdef class Limit:
    cdef object __weakref__
    cdef Py_ssize_t _size, _taken, _jobs
    cdef object _lock, _max_waiting
    cdef unsigned long _thread
    cdef double _minimum_share
    cdef JobQueue _waiting
    cdef set _descendants
    cdef dict _counted

    cdef _check_room(self)
    @cython.locals(is_free=bint)
    cdef _claim_thread(self, int jobs)
    @cython.locals(slot=Slot)
    cdef _admit(self, Node job, object counter, double minimum_share)
    @cython.locals(slot=Slot)
    cdef _release(self)

@cython.final
cdef class Applicant(Node):
    cdef Slot slot

@cython.final
cdef class Slot:
    cdef Limit limit
    cdef Node job
    cdef object counter
    cdef bint held
    cdef tuple _ancestor
    cdef Slot _lender, _borrower
    cdef JobQueue _line
    cdef dict _applications

    @cython.locals(slot=Slot)
    cdef Slot nearest_held(self)
    cdef start(self)
    @cython.locals(applicant=Applicant)
    cdef apply_to(self, Slot holder)
    @cython.locals(applicant=Applicant)
    cdef follow_job(self)
    @cython.locals(holder=Slot, applicant=Applicant)
    cdef leave_lines(self)
    @cython.locals(place=int, borrower=Slot)
    cdef lend(self)
    @cython.locals(was_held=bint, ancestor=Slot, orphan=Slot, shorter=tuple)
    cdef give_back(self)
    @cython.locals(applicant=Applicant)
    cdef Slot _next_applicant(self, double minimum_share)
    @cython.locals(lender=Slot, borrower=Slot)
    cdef _pass_on(self)

@cython.locals(slot=Slot, ancestor=Slot, others=list, length=Py_ssize_t)
cdef Slot take_slot(Limit limit, object context)
@cython.locals(slot=Slot, holder=Slot)
cdef note_waiter(object job, object slots)
cdef note_joiners(object job)
@cython.locals(holder=Slot)
cdef note_counter_wait(object counter, object slots)
@cython.locals(line=JobQueue, lane=Lane, job=Node)
cpdef Node last_in_line(Limit limit)
