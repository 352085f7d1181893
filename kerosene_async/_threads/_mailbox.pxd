from ._mail_queue cimport MailQueue

cdef class Mailbox:
    cdef readonly MailQueue _mail
    cdef object _owner
