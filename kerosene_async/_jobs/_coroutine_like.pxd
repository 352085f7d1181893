cdef class CoroutineLike:
    pass
