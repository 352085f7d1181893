# The C twins of _fast.py, which documents them.

cdef extern from "Python.h":
    """
    #include "pythread.h"

    #ifdef _MSC_VER
    #define KA_PER_THREAD static __declspec(thread)
    #else
    #define KA_PER_THREAD static _Thread_local
    #endif

    KA_PER_THREAD PyObject *ka_running;
    #define ka_get_running() Py_NewRef(ka_running ? ka_running : Py_None)
    #define ka_set_running(dispatcher) (ka_running = (dispatcher))
    #define ka_thread_id() ((long long)PyThread_get_thread_ident())
    #define ka_no_lock() Py_NewRef(Py_None)

    static inline double ka_exact_now(void) {
    #if PY_VERSION_HEX >= 0x030D0000
        PyTime_t ticks;
        (void)PyTime_PerfCounterRaw(&ticks);
    #else
        _PyTime_t ticks = _PyTime_GetPerfCounter();
    #endif
        return (double)ticks * 1e-9;
    }

    #if defined(__linux__) && defined(__x86_64__)
    /* An estimate covers few cycles, so that a counter which jumps or changes its rate does little harm.
       The rate is taken a little low, so that the next true reading is not before the last estimate. */
    static inline double ka_quick_now(void) {
        KA_PER_THREAD struct { unsigned long long cycles; double time, per_cycle; } last;
        unsigned long long cycles = __builtin_ia32_rdtsc(), passed = cycles - last.cycles;
        if (passed < 20000) return last.time + (long long)passed * last.per_cycle;
        double now = ka_exact_now();
        last.per_cycle = fmin(0.97 * (now - last.time) / passed, 1e-9);
        last.cycles = __builtin_ia32_rdtsc();
        return last.time = now;
    }
    #else
    #define ka_quick_now ka_exact_now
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

    static inline PyObject *ka_call_in(PyObject *context, PyObject *fn, PyObject *argument) {
        if (PyContext_Enter(context) < 0) return NULL;
        PyObject *result = PyObject_CallOneArg(fn, argument);
        if (PyContext_Exit(context) < 0) Py_CLEAR(result);
        return result;
    }

    /* The first half of `raise StopIteration(value)`, which the build splits so that it adds no traceback. */
    static inline void ka_set_await_result(PyObject *value) {
    #if PY_VERSION_HEX < 0x030C0000  /* there an await takes the bare value, and no exception is made */
        int is_bare = !PyTuple_Check(value) && !PyExceptionInstance_Check(value);
    #else
        int is_bare = 0;
    #endif
        PyObject *stop = is_bare ? Py_NewRef(value) : PyObject_CallOneArg(PyExc_StopIteration, value);
        if (stop != NULL) PyErr_Restore(Py_NewRef(PyExc_StopIteration), stop, NULL);
    }

    static inline PyObject *ka_read_variable(PyObject *variable) {
        PyObject *value;
        return PyContextVar_Get(variable, NULL, &value) < 0 ? NULL : value;
    }

    /* Copying a blank job skips its constructors and the __dict__, which Python makes if it is ever used.
       With a GIL, the copy is not yet tracked by the collector.
       The first call makes the blank, and must not race with another: _spawn.py makes it on import. */
    static inline PyObject *ka_allocate_job(PyObject *kind) {
        PyTypeObject *type = (PyTypeObject *)kind;
        static PyObject *blank;
        static Py_ssize_t nones;
        if (blank == NULL) {
            PyObject *no_arguments = PyTuple_New(0);
            blank = no_arguments ? type->tp_new(type, no_arguments, NULL) : NULL;
            Py_XDECREF(no_arguments);
            if (blank == NULL) return NULL;
            PyObject_GC_UnTrack(blank);
            Py_CLEAR(*(PyObject **)((char *)blank + type->tp_dictoffset));
            for (size_t at = 0; at < type->tp_basicsize / sizeof(PyObject *); at++)
                nones += ((PyObject **)blank)[at] == Py_None;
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

    /* Adopted tasks can share a context, and a coroutine can be spawned twice by mistake. */
    static inline void ka_show(PyObject *job, PyObject *coro, PyObject *context) {
    #ifndef Py_GIL_DISABLED
        if (!PyObject_GC_IsTracked(job)) PyObject_GC_Track(job);
        if (!PyObject_GC_IsTracked(context)) PyObject_GC_Track(context);
        if (PyCoro_CheckExact(coro) && !PyObject_GC_IsTracked(coro)) PyObject_GC_Track(coro);
    #endif
    }
    """
    ctypedef bint Flag "signed char"
    const bint COMPILED "1"
    object allocate_job "ka_allocate_job"(object kind)
    long long thread_id "ka_thread_id"() noexcept
    object copy_context "PyContext_CopyCurrent"()
    object empty_context "PyContext_New"()
    object read_variable "ka_read_variable"(object variable)
    double exact_now "ka_exact_now"() noexcept
    double quick_now "ka_quick_now"() noexcept
    object new_lock "ka_no_lock"()
    object running "ka_get_running"()
    void set_running "ka_set_running"(object dispatcher) noexcept
    object resume "ka_resume"(object context, object coro, object box)
    object bind "PyMethod_New"(object function, object instance)
    object weak_reference "PyWeakref_NewRef"(object target, object callback)
    object call_in "ka_call_in"(object context, object fn, object argument)
    void set_await_result "ka_set_await_result"(object value) noexcept
    void hide_from_collector "ka_hide"(object coro, object context) noexcept
    void show_to_collector "ka_show"(object job, object coro, object context) noexcept
