# The C twins of _fast.py, which documents them.

from cpython.object cimport PyObject

cdef extern from "Python.h":
    """
    #include "pythread.h"

    static inline double ka_now(void) {
    #if PY_VERSION_HEX >= 0x030D0000
        PyTime_t ticks;
        (void)PyTime_PerfCounterRaw(&ticks);
    #else
        _PyTime_t ticks = _PyTime_GetPerfCounter();
    #endif
        return (double)ticks * 1e-9;
    }

    static inline PyObject *ka_resume(PyObject *context, PyObject *coro, PyObject *box) {
        PyObject *value;
        if (PyContext_Enter(context) < 0) return NULL;
        PySendResult outcome = PyIter_Send(coro, Py_None, &value);
        if (PyContext_Exit(context) < 0) {
            Py_XDECREF(value);
            return NULL;
        }
        if (outcome != PYGEN_NEXT) return value;
        int failed = PyList_Append(box, value);
        Py_DECREF(value);
        return failed ? NULL : Py_NewRef(box);
    }

    static inline PyObject *ka_read_variable(PyObject *variable) {
        PyObject *value;
        return PyContextVar_Get(variable, NULL, &value) < 0 ? NULL : value;
    }

    #ifdef _MSC_VER
    static __declspec(thread) PyObject *ka_local;
    #else
    static _Thread_local PyObject *ka_local __attribute__((unused));
    #endif

    #ifdef Py_GIL_DISABLED
    #define KA_FREE_THREADED 1
    #else
    #define KA_FREE_THREADED 0
    #endif
    """
    double now "ka_now"() noexcept
    unsigned long thread_id "PyThread_get_thread_ident"() noexcept
    object copy_context "PyContext_CopyCurrent"()
    object read_variable "ka_read_variable"(object variable)
    bint is_native_coroutine "PyCoro_CheckExact"(object value) noexcept
    object resume "ka_resume"(object context, object coro, object box)
    PyObject *ka_local
    const bint KA_FREE_THREADED


cdef inline bint is_compiled() noexcept:
    return True

cdef inline object new_lock():
    return __import__("_thread").allocate_lock() if KA_FREE_THREADED else None

cdef inline int acquire(object lock) except -1:
    if KA_FREE_THREADED:
        lock.acquire()
    return 0

cdef inline int release(object lock) except -1:
    if KA_FREE_THREADED:
        lock.release()
    return 0

cdef inline object get_local():
    return None if ka_local == NULL else <object>ka_local

cdef inline void set_local(object value) noexcept:
    (&ka_local)[0] = <PyObject *>value
