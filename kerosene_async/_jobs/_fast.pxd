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

    #if defined(__linux__) && defined(__x86_64__)
    #define KA_HAS_CYCLES 1
    #define ka_cycles() ((double)(long long)__builtin_ia32_rdtsc())
    #else
    #define KA_HAS_CYCLES 0
    #define ka_cycles() 0.0
    #endif

    static inline PyObject *ka_resume(PyObject *context, PyObject *coro, PyObject *box) {
        PyObject *value;
        if (PyContext_Enter(context) < 0) return NULL;
        PySendResult outcome = PyIter_Send(coro, Py_None, &value);
        if (PyContext_Exit(context) < 0) {
            Py_XDECREF(value);
            return NULL;
        }
        if (outcome != PYGEN_NEXT) return value;
        PyObject *before = PyList_GET_ITEM(box, 0);
        PyList_SET_ITEM(box, 0, value);
        Py_DECREF(before);
        return Py_NewRef(box);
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
    static inline void ka_free_lock(PyObject *lock) {
        PyMem_Free(PyCapsule_GetPointer(lock, NULL));
    }

    static inline PyObject *ka_new_lock(void) {
        PyMutex *mutex = PyMem_Calloc(1, sizeof(PyMutex));
        if (mutex == NULL) return PyErr_NoMemory();
        PyObject *lock = PyCapsule_New(mutex, NULL, ka_free_lock);
        if (lock == NULL) PyMem_Free(mutex);
        return lock;
    }

    static inline int ka_acquire(PyObject *lock) {
        PyMutex *mutex = PyCapsule_GetPointer(lock, NULL);
        if (mutex == NULL) return -1;
        PyMutex_Lock(mutex);
        return 0;
    }

    #define ka_release(lock) PyMutex_Unlock(PyCapsule_GetPointer(lock, NULL))
    #else
    #define ka_new_lock() Py_NewRef(Py_None)
    #define ka_acquire(lock) 0
    #define ka_release(lock) ((void)0)
    #endif

    /* Copying a blank job skips three constructors and the __dict__, which Python makes if it is ever used.
       With a GIL, the copy is not yet tracked by the collector.
       The first call makes the blank, and must not race with another: _spawn.py makes it on import. */
    static inline PyObject *ka_new_job(PyObject *kind) {
        PyTypeObject *type = (PyTypeObject *)kind;
        static PyObject *blank;
        static Py_ssize_t nones;
        if (blank == NULL) {
            PyObject *no_arguments = PyTuple_New(0);
            PyObject *made = no_arguments ? type->tp_new(type, no_arguments, NULL) : NULL;
            Py_XDECREF(no_arguments);
            if (made == NULL) return NULL;
            PyObject_GC_UnTrack(made);
            Py_CLEAR(*(PyObject **)((char *)made + type->tp_dictoffset));
            nones = 0;
            for (size_t at = 0; at < type->tp_basicsize / sizeof(PyObject *); at++)
                nones += ((PyObject **)made)[at] == Py_None;
            blank = made;
        }
        PyObject *job = PyObject_GC_New(PyObject, type);
        if (job == NULL) return NULL;
        memcpy(job + 1, blank + 1, type->tp_basicsize - sizeof(PyObject));
    #if PY_VERSION_HEX < 0x030C0000  /* None is immortal from 3.12 */
        Py_SET_REFCNT(Py_None, Py_REFCNT(Py_None) + nones);
    #endif
    #ifdef Py_GIL_DISABLED
        PyObject_GC_Track(job);
    #endif
        return job;
    }

    static inline void ka_hide(PyObject *coro, PyObject *context) {
    #ifndef Py_GIL_DISABLED  /* there the collector must see every frame, for its deferred references */
        PyObject_GC_UnTrack(context);
        if (PyCoro_CheckExact(coro)) PyObject_GC_UnTrack(coro);
    #endif
    }

    /* A coroutine that was spawned twice by mistake is shown by whichever job ends first. */
    static inline void ka_show_coroutine(PyObject *coro) {
        if (PyCoro_CheckExact(coro) && !PyObject_GC_IsTracked(coro)) PyObject_GC_Track(coro);
    }

    static inline void ka_show(PyObject *job, PyObject *coro, PyObject *context) {
    #ifndef Py_GIL_DISABLED
        if (!PyObject_GC_IsTracked(job)) PyObject_GC_Track(job);  /* release_jobs() may have come first */
        if (!PyObject_GC_IsTracked(context)) PyObject_GC_Track(context);  /* adopted tasks can share one */
        ka_show_coroutine(coro);
    #endif
    }
    """
    double now "ka_now"() noexcept
    const bint HAS_CYCLES "KA_HAS_CYCLES"
    const double CYCLES_PER_SECOND "5e8"
    double cycles "ka_cycles"() noexcept
    unsigned long thread_id "PyThread_get_thread_ident"() noexcept
    object copy_context "PyContext_CopyCurrent"()
    object empty_context "PyContext_New"()
    object read_variable "ka_read_variable"(object variable)
    object new_job "ka_new_job"(object kind)
    const bint COMPILED "1"
    void hide_from_collector "ka_hide"(object coro, object context) noexcept
    void show_to_collector "ka_show"(object job, object coro, object context) noexcept
    void show_coroutine "ka_show_coroutine"(object coro) noexcept
    object resume "ka_resume"(object context, object coro, object box)
    PyObject *ka_local
    object new_lock "ka_new_lock"()
    int acquire "ka_acquire"(object lock) except -1
    void release "ka_release"(object lock) noexcept


cdef inline object get_local():
    return None if ka_local == NULL else <object>ka_local

cdef inline void set_local(object value) noexcept:
    (&ka_local)[0] = <PyObject *>value
