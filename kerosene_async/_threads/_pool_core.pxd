cimport cython

from . cimport _calls
from .._jobs cimport _counter, _dispatcher, _fast, _queue, _relations, _spawn
from .._jobs._counter cimport Counter
from .._jobs._dispatcher cimport Dispatcher
from .._jobs._owner cimport Owner
from ._calls cimport Batch, Call, CallQueue

cdef object _OWNER, _swap_tag, _check_function

# Workers read only fields that are never rebound: compiled without a GIL, that would not be safe.
@cython.final
cdef class PoolCore:
    cdef readonly object name, finished, failures, threads, jobs, processes
    cdef readonly Dispatcher dispatcher
    cdef readonly CallQueue queue
    cdef readonly dict pending
    cdef readonly Py_ssize_t at_once, workers, completed, failed
    cdef readonly bint opened, is_inline, shares_gil
    cdef bint _wants_processes
    cdef double _ran_at
    cdef object _executor, _limit, _loop, _waker, _has_high, _runner
    cdef Py_ssize_t _workers_started
    cdef unsigned long _thread

    @cython.locals(call=Call, owner=Owner, level=int)
    cpdef Call add(self, object fn, tuple args, object priority, Counter counter)
    @cython.locals(call=Call)
    cdef bint _run_next(self) except -1
    @cython.locals(traced=bint, started=double, ended=double)
    cdef _execute(self, Call call)
    cdef _hand_over(self, Call call)
    cdef _end(self, Call call, object failure, bint running)
    cpdef withdraw(self, Call call)
    cpdef move(self, Call call, int level)
    cpdef requeue(self, Call call)
