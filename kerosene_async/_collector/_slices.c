/* Finds the garbage in Python's old generation, a little at a time. _slices.pyi describes the interface.

   It only chooses. What it takes for garbage is made young again through the public API, and Python's own
   collector then decides. That is right on any set of objects, so a wrong choice costs only time. The program
   may therefore change anything between two steps, and needs no write barrier.

   Two rules keep it safe:
   - Between two steps it follows a pointer only to an object that it holds a reference to. Any other address
     is just a key in its table of cells.
   - To drop a reference can run any code, including `let_go` and other threads. So each drop comes after the
     state is whole again, and no pointer is used after it without being read anew. */

#include "_phases.h"

static int work_once(Slicer *self) {
    if (self->phase == COUNT && self->uncounted.length) count_later(self);
    else if (self->large != NULL && self->phase < RELEASE) traverse_further(self);
    else if (self->phase == COUNT) count_next(self);
    else if (self->phase == MARK) mark_next(self);
    else if (self->phase == PICK) pick_next(self);
    else if (self->phase == LINK) link_next(self);
    else if (self->phase == SORT) sort_next(self);
    else if (self->phase == FREE) return free_next(self);
    else if (self->phase == RELEASE) release_next(self);
    else wipe_next(self);
    return 0;
}

/* After a long run of doubtful tuples, one that has no empty place left is taken to be finished. */
static bool may_rest(Slicer *self, size_t overrun) {
    PyObject *cursor = self->cursor;
    if (cursor == NULL || !may_be_unfinished(self, cursor, 1)) return true;
    Py_ssize_t size = PyTuple_CheckExact(cursor) ? Py_SIZE(cursor) : 0;
    return overrun > OVERRUN && (size == 0 || PyTuple_GET_ITEM(cursor, size - 1) != NULL);
}

static PyObject *step(Slicer *self, PyObject *argument) {
    size_t work = PyLong_AsSize_t(argument);
    if (PyErr_Occurred()) return NULL;
    if (self->is_stepping) return PyLong_FromLong(0);
    int status = 0;
    self->is_stepping = true;
    self->work = 0;
    while (self->phase != IDLE && (status = work_once(self)) == 0 && !heavy_work_ahead(self))
        if (self->work >= work && may_rest(self, self->work - work)) break;
    self->is_stepping = false;
    return status < 0 ? NULL : PyLong_FromSize_t(heavy_work_ahead(self));
}

/* A new list that has been through a collection of `generation`, unless another is under way. */
static PyObject *promoted(Slicer *self, int generation) {
    PyObject *list = PyList_New(0);
    PyObject *outcome = list == NULL ? NULL : PyObject_CallFunction(self->collect, "i", generation);
    if (outcome == NULL) Py_CLEAR(list);
    Py_XDECREF(outcome);
    return list;
}

static PyObject *begin(Slicer *self, PyObject *argument) {
    size_t most_size = PyLong_AsSize_t(argument);
    PyObject *last = PyErr_Occurred() ? NULL : promoted(self, 1);
    if (last == NULL) return NULL;
    if (self->phase == IDLE && !self->is_stepping && grow_regions(self)) {
        self->phase = COUNT;
        self->most_size = most_size;
        self->walked = self->freed = 0;
        self->last = Py_NewRef(last);
    }
    Py_DECREF(last);
    Py_RETURN_NONE;
}

static PyObject *abandon(Slicer *self, PyObject *unused) {
    give_up(self);
    Py_RETURN_NONE;
}

static PyObject *close_slicer(Slicer *self, PyObject *unused) {
    self->guarded_until = -Py_HUGE_VAL;
    Py_CLEAR(self->spared);
    let_go(self);
    while (self->phase == WIPE && !self->is_stepping) wipe_next(self);
    Py_RETURN_NONE;
}

/* Hold what this collection covers, so that it finds nothing dead. A cycle cannot consist of immutable objects
   alone, so those are left out. */
static int spare_young(Slicer *self, long generation) {
    Py_XSETREF(self->spared, PyList_New(0));
    if (self->spared == NULL) return -1;
    PyObject_GC_UnTrack(self->spared);
    for (Link *head = self->heads; head <= self->heads + generation; head++) {
        for (Link link = link_after(*head); link != *head; link = link_after(link)) {
            PyObject *object = object_at(link);
            if (Py_REFCNT(object) > 0 && !is_immutable(object) && PyList_Append(self->spared, object) < 0) return -1;
        }
    }
    return 0;
}

static PyObject *on_collection(Slicer *self, PyObject *arguments) {
    PyObject *phase, *info;
    if (!PyArg_ParseTuple(arguments, "UO!", &phase, &PyDict_Type, &info)) return NULL;
    PyObject *number = PyDict_GetItemString(info, "generation");
    long generation = number == NULL ? 2 : PyLong_AsLong(number);
    if (PyUnicode_CompareWithASCIIString(phase, "start") != 0) {
        Py_CLEAR(self->spared);
    } else if (generation == 2) {
        let_go(self);
    } else if ((generation == 0 || generation == 1) && PyThread_get_thread_ident() != self->thread) {
        PyObject *now = PyObject_CallNoArgs(self->now);
        if (now != NULL && PyFloat_AsDouble(now) < self->guarded_until) spare_young(self, generation);
        Py_XDECREF(now);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* The self-test. It follows no link before it has seen that two new objects are linked to each other. */
static int find_youngest_head(Slicer *self) {
    int was_enabled = PyGC_Disable();
    PyObject *first = PyList_New(0), *second = PyList_New(0);
    if (first != NULL && second != NULL && link_after(link_of(first)) == link_of(second) &&
        link_before(link_of(second)) == link_of(first)) {
        Link head = link_after(link_of(second));
        if (head != 0 && link_before(head) == link_of(second)) self->heads[0] = head;
    }
    Py_XDECREF(first);
    Py_XDECREF(second);
    if (was_enabled) PyGC_Enable();
    return PyErr_Occurred() ? -1 : 0;
}

/* A list that has just been promoted is near the end of its generation, unless the collection reordered many. */
static int find_older_head(Slicer *self, int generation) {
    for (int attempt = 0; attempt < 3 && self->heads[generation] == 0; attempt++) {
        PyObject *list = promoted(self, generation - 1);
        if (list == NULL) return -1;
        Link link = link_of(list);
        for (int steps = 0; steps < LARGE && link != 0 && !is_head(self, link); steps++) link = link_after(link);
        if (is_head(self, link) && link != self->heads[0] && link != self->heads[1]) self->heads[generation] = link;
        Py_DECREF(list);
    }
    return 0;
}

static PyObject *new_slicer(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *collect, *now;
    if (!PyArg_ParseTuple(arguments, "OO", &collect, &now)) return NULL;
    Slicer *self = (Slicer *)type->tp_alloc(type, 0);
    if (self == NULL) return NULL;
    self->collect = Py_NewRef(collect);
    self->now = Py_NewRef(now);
    self->thread = PyThread_get_thread_ident();
    self->guarded_until = -Py_HUGE_VAL;
    int status = find_youngest_head(self);
    for (int generation = 1; generation <= 2 && status == 0 && self->heads[generation - 1] != 0; generation++)
        status = find_older_head(self, generation);
    if (status == 0 && self->heads[2] == 0)
        PyErr_SetString(PyExc_RuntimeError, "the collector's lists are not laid out as expected");
    if (PyErr_Occurred()) Py_CLEAR(self);
    return (PyObject *)self;
}

static void free_slicer(Slicer *self) {
    Py_XDECREF(close_slicer(self, NULL));
    Py_XDECREF(self->collect);
    Py_XDECREF(self->now);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *guard_until(Slicer *self, PyObject *time) {
    self->guarded_until = PyFloat_AsDouble(time);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *get_is_at_work(Slicer *self, void *unused) { return PyBool_FromLong(self->phase != IDLE); }

static PyObject *get_size_field(Slicer *self, void *offset) {
    return PyLong_FromSize_t(*(size_t *)((char *)self + (size_t)offset));
}

static PyMethodDef methods[] = {
    {"begin", (PyCFunction)begin, METH_O},
    {"step", (PyCFunction)step, METH_O},
    {"abandon", (PyCFunction)abandon, METH_NOARGS},
    {"close", (PyCFunction)close_slicer, METH_NOARGS},
    {"guard_until", (PyCFunction)guard_until, METH_O},
    {"on_collection", (PyCFunction)on_collection, METH_VARARGS},
    {NULL},
};

static PyGetSetDef fields[] = {
    {"is_at_work", (getter)get_is_at_work},
    {"size", (getter)get_size_field, NULL, NULL, (void *)offsetof(Slicer, size)},
    {"walked", (getter)get_size_field, NULL, NULL, (void *)offsetof(Slicer, walked)},
    {"freed", (getter)get_size_field, NULL, NULL, (void *)offsetof(Slicer, freed)},
    {"passes", (getter)get_size_field, NULL, NULL, (void *)offsetof(Slicer, passes)},
    {NULL},
};

/* The collector does not know this type, so what a slicer holds counts as live. */
static PyTypeObject SlicerType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "kerosene_async._collector._slices.Slicer",
    .tp_basicsize = sizeof(Slicer),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = new_slicer,
    .tp_dealloc = (destructor)free_slicer,
    .tp_methods = methods,
    .tp_getset = fields,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_slices", .m_size = -1};

PyMODINIT_FUNC PyInit__slices(void) {
#ifdef Py_GIL_DISABLED
    PyErr_SetString(PyExc_ImportError, "a free-threaded Python keeps no lists of objects");
    return NULL;
#endif
    PyObject_GetArenaAllocator(&system_memory);
    PyObject *collections = PyImport_ImportModule("collections");
    deque_type = collections == NULL ? NULL : (PyTypeObject *)PyObject_GetAttrString(collections, "deque");
    Py_XDECREF(collections);
    PyObject *module = deque_type == NULL ? NULL : PyModule_Create(&definition);
    if (module != NULL && PyModule_AddType(module, &SlicerType) < 0) Py_CLEAR(module);
    return module;
}
