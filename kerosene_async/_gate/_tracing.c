/* A trap for Python 3.11, where only C can trace another thread. _trap.py says what a trap does.

   It stands in for the thread's trace function until the next event, which it then passes on to that
   function. It asks for an event at the next opcode: the next line may be in the middle of what is atomic. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#ifdef _MSC_VER
#define _Thread_local __declspec(thread)
#endif

typedef struct {
    PyObject_HEAD
    PyThreadState *thread; /* NULL once it has ended */
    Py_tracefunc tracer;   /* the thread's own, while the trap stands in for it */
    PyObject *action;
    PyObject *frame; /* whose opcodes are traced only for the trap's sake */
} Trap;

static _Thread_local Trap *this_threads; /* the thread's dictionary holds the reference */

static int spring(PyObject *, PyFrameObject *, int, PyObject *);

static bool is_set(Trap *self) { return self->thread != NULL && self->thread->c_tracefunc == spring; }

static void set_tracer(PyThreadState *thread, Py_tracefunc tracer) {
    thread->c_tracefunc = tracer;
    PyThreadState_EnterTracing(thread); /* to leave again makes the interpreter notice the change */
    PyThreadState_LeaveTracing(thread);
}

static void take_away(Trap *self) {
    if (is_set(self)) set_tracer(self->thread, self->tracer);
    if (self->frame != NULL && PyObject_SetAttrString(self->frame, "f_trace_opcodes", Py_False) < 0)
        PyErr_Clear();
    Py_CLEAR(self->frame);
    Py_CLEAR(self->action);
}

static int spring(PyObject *unused, PyFrameObject *frame, int event, PyObject *argument) {
    Trap *self = this_threads;
    if (self == NULL) return 0;
    bool is_ours_alone = event == PyTrace_OPCODE && self->frame == (PyObject *)frame;
    PyObject *action = Py_XNewRef(self->action);
    take_away(self);
    if (action != NULL) {
        PyObject *result = PyObject_CallNoArgs(action);
        Py_DECREF(action);
        if (result == NULL && !PyErr_ExceptionMatches(PyExc_RecursionError)) return -1;
        PyErr_Clear(); /* the program was near its limit, and must not be pushed over it */
        Py_XDECREF(result);
    }
    PyThreadState *thread = PyThreadState_Get();
    if (is_ours_alone || thread->c_tracefunc == NULL) return 0;
    return thread->c_tracefunc(thread->c_traceobj, frame, event, argument);
}

/* To make the frame's object could start a collection, whose finalisers could let the thread move on. */
static PyFrameObject *top_frame(Trap *self) {
    if (self->thread == NULL) return NULL;
    int was_enabled = PyGC_Disable();
    PyFrameObject *frame = PyThreadState_GetFrame(self->thread);
    if (was_enabled) PyGC_Enable();
    return frame;
}

static PyObject *set(Trap *self, PyObject *action) {
    if (is_set(self)) Py_RETURN_FALSE;
    take_away(self);
    /* A thread that is inside a trace function has no events. */
    PyObject *frame = self->thread == NULL || self->thread->tracing ? NULL : (PyObject *)top_frame(self);
    if (frame == NULL) Py_RETURN_FALSE;
    PyObject *was_traced = PyObject_GetAttrString(frame, "f_trace_opcodes");
    bool failed = was_traced == NULL || PyObject_SetAttrString(frame, "f_trace_opcodes", Py_True) < 0;
    if (!failed) {
        Py_XSETREF(self->frame, was_traced == Py_True ? NULL : Py_NewRef(frame));
        Py_XSETREF(self->action, Py_NewRef(action));
        self->tracer = self->thread->c_tracefunc;
        set_tracer(self->thread, spring);
    }
    Py_XDECREF(was_traced);
    Py_DECREF(frame);
    return failed ? NULL : Py_NewRef(Py_True);
}

static PyObject *lift(Trap *self, PyObject *unused) {
    take_away(self);
    Py_RETURN_NONE;
}

static PyObject *place(Trap *self, PyObject *unused) {
    PyFrameObject *frame = top_frame(self);
    if (frame == NULL) Py_RETURN_NONE;
    PyObject *code = (PyObject *)PyFrame_GetCode(frame), *globals = PyFrame_GetGlobals(frame);
    int offset = PyFrame_GetLasti(frame);
    Py_DECREF(frame); /* first, so that the thread's variables are never freed on this one */
    return Py_BuildValue("NiN", code, offset, globals);
}

static PyObject *get_is_set(Trap *self, void *unused) { return PyBool_FromLong(is_set(self)); }

static void thread_has_ended(PyObject *capsule) {
    Trap *self = PyCapsule_GetPointer(capsule, NULL);
    take_away(self);
    self->thread = NULL;
    if (this_threads == self) this_threads = NULL;
    Py_DECREF(self);
}

static PyObject *new_trap(PyTypeObject *type, PyObject *args, PyObject *options) {
    if (this_threads != NULL) return Py_NewRef(this_threads);
    PyObject *locals = PyThreadState_GetDict();
    Trap *self = locals == NULL ? NULL : (Trap *)type->tp_alloc(type, 0);
    if (self == NULL) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(self, NULL, thread_has_ended);
    if (capsule != NULL) Py_INCREF(self);
    if (capsule == NULL || PyDict_SetItem(locals, (PyObject *)type, capsule) < 0) Py_CLEAR(self);
    Py_XDECREF(capsule);
    if (self != NULL) self->thread = PyThreadState_Get();
    return (PyObject *)(this_threads = self);
}

static PyMethodDef methods[] = {
    {"set", (PyCFunction)set, METH_O, NULL},
    {"lift", (PyCFunction)lift, METH_NOARGS, NULL},
    {"place", (PyCFunction)place, METH_NOARGS, NULL},
    {NULL},
};
static PyGetSetDef properties[] = {{"is_set", (getter)get_is_set, NULL, NULL, NULL}, {NULL}};

static PyTypeObject trap_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "kerosene_async._gate._tracing.TracingTrap",
    .tp_basicsize = sizeof(Trap),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = new_trap,
    .tp_methods = methods,
    .tp_getset = properties,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_tracing", .m_size = -1};

PyMODINIT_FUNC PyInit__tracing(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && PyModule_AddType(module, &trap_type) < 0) Py_CLEAR(module);
    return module;
}
