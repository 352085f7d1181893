from ._post_office cimport PostOffice

cdef class Mailbox:
    cdef readonly PostOffice _office
    cdef object _owner
