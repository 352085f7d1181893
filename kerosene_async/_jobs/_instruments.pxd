cimport cython

@cython.final
cdef class Instruments:
    cdef object _attached
    cdef readonly bint want_spans, want_steps
