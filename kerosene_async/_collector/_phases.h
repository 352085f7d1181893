/* The phases of a pass, in order, each with what holds after it. Each `_next` function does a little work. */

#include "_state.h"

/* ---- Walking the old generation, and traversing one object. */

static bool is_head(Slicer *self, Link link) { return link - (self->heads[0] - HEADS_SPAN) <= 2 * HEADS_SPAN; }

static bool is_immutable(PyObject *object) { return PyTuple_CheckExact(object) || PyFrozenSet_CheckExact(object); }

/* C code that is filling a tuple raises SystemError if it finds a second reference to it. Nothing that the
   collector knows refers to such a tuple, so only a walk can come upon it. `ours` of its references are. */
static bool may_be_unfinished(Slicer *self, PyObject *object, Py_ssize_t ours) {
    if (!is_immutable(object) || Py_REFCNT(object) != 1 + ours) return false;
    Cell *cell = find_cell(self, object);
    return cell == NULL || (*cell & (NUMBER | CANDIDATE)) == 0;
}

/* Move the cursor on, and return its object and cell. At the end of the walk, go to the `following` phase.
   A walk that meets a head has been led astray, because its cursor was untracked or the lists were merged. */
static inline PyObject *walk(Slicer *self, Phase following, Cell **cell) {
    Link link = link_after(self->cursor == NULL ? self->heads[2] : link_of(self->cursor));
    while (link != 0 && !is_head(self, link) && Py_REFCNT(object_at(link)) == 0) link = link_after(link);
    PyObject *before = self->cursor;
    self->cursor = NULL;
    self->work++;
    if (link == 0 || is_head(self, link)) self->phase = RELEASE;
    else if (object_at(link) == self->last) self->phase = following;
    else self->cursor = Py_NewRef(object_at(link));
    READ_AHEAD(link);
    Py_XDECREF(before);
    if (self->cursor == NULL || link_after(link_of(self->cursor)) == 0) return NULL;
    *cell = make_cell(self, self->cursor);
    return *cell == NULL ? NULL : self->cursor;
}

static inline Py_ssize_t item_count(PyObject *object) {
    if (PyList_Check(object) || PyTuple_Check(object)) return Py_SIZE(object);
    if (PyDict_Check(object)) return PyDict_GET_SIZE(object);
    PySequenceMethods *methods = Py_TYPE(object)->tp_as_sequence;
    if (methods == NULL || methods->sq_length == NULL) return 0; /* quicker than the two checks below */
    if (PyObject_TypeCheck(object, deque_type)) return Py_SIZE(object);
    return PyAnySet_Check(object) ? PySet_GET_SIZE(object) : 0;
}

static int visit_prefix(PyObject *referent, void *argument) {
    Slicer *self = argument;
    self->visit(referent, self);
    return --self->position == 0;
}

static bool has_only_items(PyObject *object) {
    return PyList_CheckExact(object) || PyTuple_CheckExact(object) || PyDict_CheckExact(object) ||
           PyAnySet_CheckExact(object) || Py_IS_TYPE(object, deque_type);
}

/* A subclass visits its own fields first, so to reach them a few items are visited twice. To count too many
   references is safe: it can only make a live object a candidate, where too few would keep a dead one. */
static inline void traverse(Slicer *self, PyObject *object, visitproc visit) {
    if (item_count(object) <= LARGE || may_be_unfinished(self, object, 1)) {
        Py_TYPE(object)->tp_traverse(object, visit, self);
        return;
    }
    self->visit = visit;
    self->position = PREFIX;
    if (!has_only_items(object)) Py_TYPE(object)->tp_traverse(object, visit_prefix, self);
    self->position = 0;
    self->large = Py_NewRef(object);
}

/* Visit one more item of the large container. One that changes meanwhile is live, so any may be missed. */
static void traverse_further(Slicer *self) {
    PyObject *large = self->large, *key, *value;
    self->work++;
    if (PyDict_Check(large)) {
        if (PyDict_Next(large, &self->position, &key, &value)) {
            if (PyODict_Check(large)) self->visit(key, self); /* its list of keys has a reference too */
            self->visit(key, self);
            self->visit(value, self);
            return;
        }
    } else if (PyList_Check(large) || PyTuple_Check(large)) {
        if (self->position < Py_SIZE(large)) {
            value = PySequence_Fast_ITEMS(large)[self->position++];
            if (value != NULL) self->visit(value, self);
            return;
        }
    } else if (self->items == NULL) {
        Py_INCREF(large); /* to make an iterator, or its exception, can start a collection */
        PyObject *items = (PyAnySet_Check(large) ? &PySet_Type : deque_type)->tp_iter(large);
        if (items == NULL) give_up(self);
        if (self->large != NULL) self->items = Py_XNewRef(items);
        PyErr_Clear();
        Py_XDECREF(items);
        Py_DECREF(large);
        return;
    } else {
        PyObject *items = Py_NewRef(self->items);
        value = PyIter_Next(items);
        PyErr_Clear();
        if (value != NULL) self->visit(value, self);
        Py_XDECREF(value);
        Py_DECREF(items);
        if (value != NULL) return;
    }
    Py_CLEAR(self->items);
    Py_CLEAR(self->large);
}

/* ---- COUNT. After it, an object that was dead when the pass began has all of its references counted. */

static inline void add_one(Cell *cell) {
    if (cell != NULL && (*cell & NUMBER) != NUMBER) ++*cell;
}

/* To make a region is slow, and one object may refer into thousands. So that is left for `count_later`. */
static int count_reference(PyObject *referent, void *argument) {
    Slicer *self = argument;
    self->work++;
    if (!PyType_IS_GC(Py_TYPE(referent))) return 0;
    Cell *cell = find_cell(self, referent);
    void **address = cell == NULL ? PUSH(void *, self, self->uncounted) : NULL;
    if (address != NULL) *address = referent;
    add_one(cell);
    return 0;
}

static void count_later(Slicer *self) {
    void *address = *LAST(void *, self->uncounted);
    self->uncounted.length--;
    self->work++;
    add_one(make_cell(self, address));
}

static void count_next(Slicer *self) {
    Cell *cell;
    PyObject *object = walk(self, MARK, &cell);
    if (object == NULL) return;
    *cell |= WALKED;
    self->walked++;
    traverse(self, object, count_reference);
}

/* ---- MARK. An object with more references than were counted is a root. Only what a root led to is marked,
   so after this no object that was dead when the pass began is. */

static int mark_reference(PyObject *referent, void *argument) {
    Slicer *self = argument;
    self->work++;
    Cell *cell = find_cell(self, referent);
    if (cell == NULL || (*cell & (WALKED | MARKED)) != WALKED || !PyObject_GC_IsTracked(referent)) return 0;
    *cell |= MARKED;
    PyObject **item = PUSH(PyObject *, self, self->unscanned);
    if (item != NULL) *item = Py_NewRef(referent);
    return 0;
}

static PyObject *pop_unscanned(Slicer *self) {
    PyObject *object = *LAST(PyObject *, self->unscanned);
    self->unscanned.length--;
    self->work++;
    return object;
}

static void mark_next(Slicer *self) {
    Cell *cell;
    PyObject *object;
    if (self->unscanned.length) {
        object = pop_unscanned(self);
        if (PyObject_GC_IsTracked(object)) traverse(self, object, mark_reference);
        Py_DECREF(object);
    } else if ((object = walk(self, PICK, &cell)) != NULL) {
        if ((*cell & MARKED) || Py_REFCNT(object) - 1 <= (Py_ssize_t)(*cell & NUMBER)) return;
        *cell |= MARKED;
        traverse(self, object, mark_reference);
    }
}

/* ---- PICK. After it, every unmarked object is a candidate and is held, so that to free one frees no other. */

static void pick_next(Slicer *self) {
    Cell *cell;
    PyObject *object = walk(self, LINK, &cell);
    if (object == NULL || (*cell & (WALKED | MARKED | CANDIDATE)) != WALKED) return;
    Candidate *candidate = PUSH(Candidate, self, self->candidates);
    if (candidate == NULL) return;
    candidate->object = Py_NewRef(object);
    *cell = CANDIDATE | (Cell)(self->candidates.length - 1);
}

/* ---- LINK. After it, `edges` has every reference from one candidate to another. */

static int link_reference(PyObject *referent, void *argument) {
    Slicer *self = argument;
    self->work++;
    Cell *cell = find_cell(self, referent);
    if (cell != NULL && (*cell & CANDIDATE)) push_index(self, &self->edges, *cell & NUMBER);
    Candidate *source = AT(Candidate, self->candidates, self->next - 1);
    source->end = (uint32_t)self->edges.length;
    source->weight += source->weight < NUMBER;
    return 0;
}

static void link_next(Slicer *self) {
    self->work++;
    if (self->next == self->candidates.length) {
        self->next = 0;
        self->phase = SORT;
        return;
    }
    Candidate *candidate = AT(Candidate, self->candidates, self->next);
    self->next++;
    candidate->edge = candidate->end = (uint32_t)self->edges.length;
    candidate->weight = 1;
    if (PyObject_GC_IsTracked(candidate->object)) traverse(self, candidate->object, link_reference);
}

/* ---- SORT, by Tarjan's algorithm. After it, each cycle lies within one of `components`, and no component
   refers to a later one. It touches no object. */

static void descend(Slicer *self, size_t index) {
    Candidate *candidate = AT(Candidate, self->candidates, index);
    candidate->rank = candidate->low = ++self->ranks;
    push_index(self, &self->path, index);
    push_index(self, &self->open, index);
}

static void close_member(Slicer *self) {
    uint32_t index = *LAST(uint32_t, self->open);
    Candidate *member = AT(Candidate, self->candidates, index);
    self->open.length--;
    member->rank = SORTED;
    LAST(Component, self->components)->weight += member->weight;
    push_index(self, &self->order, index);
    if (index == *LAST(uint32_t, self->path)) {
        self->path.length--;
        self->is_closing = false;
    }
}

static void follow_edge(Slicer *self, Candidate *source) {
    uint32_t index = *AT(uint32_t, self->edges, source->edge);
    Candidate *target = AT(Candidate, self->candidates, index);
    if (target->rank == 0) {
        descend(self, index); /* and come back to this edge */
        return;
    }
    source->edge++;
    if (target->rank != SORTED) { /* it is still open, so the two are in one component */
        source->low = Py_MIN(source->low, target->low);
        target->inside++;
    }
}

static void sort_next(Slicer *self) {
    self->work++;
    if (self->is_closing) {
        close_member(self);
    } else if (self->path.length) {
        Candidate *current = AT(Candidate, self->candidates, *LAST(uint32_t, self->path));
        Component *component;
        if (current->edge < current->end) {
            follow_edge(self, current);
        } else if (current->low < current->rank) {
            self->path.length--;
        } else if ((component = PUSH(Component, self, self->components)) != NULL) {
            component->start = self->order.length;
            self->is_closing = true;
        }
    } else if (self->next < self->candidates.length) {
        if (AT(Candidate, self->candidates, self->next)->rank == 0) descend(self, self->next);
        self->next++;
    } else {
        self->next = 0;
        self->phase = FREE;
    }
}

/* ---- FREE, from the last component to the first. All that referred to a dead component has gone by its turn,
   so a young collection frees it, while the candidates that it refers to are still held. */

static void drop_last_member(Slicer *self, bool makes_young) {
    Candidate *member = AT(Candidate, self->candidates, *LAST(uint32_t, self->order));
    if (--self->order.length == LAST(Component, self->components)->start) {
        self->components.length--;
        self->next = 0;
        self->is_live = false;
    }
    self->work++;
    if (makes_young && PyObject_GC_IsTracked(member->object)) {
        PyObject_GC_UnTrack(member->object);
        PyObject_GC_Track(member->object);
        self->freed++;
    }
    Py_CLEAR(member->object);
}

static size_t last_weight(Slicer *self) {
    return self->components.length ? LAST(Component, self->components)->weight : 0;
}

/* Either one heavy component, or light ones up to that weight. */
static int hand_over(Slicer *self) {
    size_t weight = 0;
    do {
        weight += last_weight(self);
        size_t start = LAST(Component, self->components)->start;
        while (self->phase == FREE && self->order.length > start) drop_last_member(self, true);
    } while (self->phase == FREE && self->components.length && weight + last_weight(self) <= 2 * LARGE &&
             last_weight(self) <= LARGE);
    self->work += 4 * weight;
    PyObject *outcome = PyObject_CallFunction(self->collect, "i", 0);
    Py_XDECREF(outcome);
    return outcome == NULL ? -1 : 0;
}

static size_t unchecked_members(Slicer *self) {
    return self->order.length - LAST(Component, self->components)->start - self->next;
}

/* A heavy component is checked first. If it is live, to collect it would be a long pause for nothing. */
static int free_next(Slicer *self) {
    if (self->components.length == 0) {
        self->candidates.length = 0;
        self->passes++;
        self->phase = RELEASE;
    } else if (self->is_live) {
        drop_last_member(self, false);
    } else if (last_weight(self) > LARGE && unchecked_members(self)) {
        size_t position = self->order.length - ++self->next;
        Candidate *member = AT(Candidate, self->candidates, *AT(uint32_t, self->order, position));
        self->is_live = Py_REFCNT(member->object) - 1 > (Py_ssize_t)member->inside;
        self->work++;
    } else {
        return hand_over(self);
    }
    return 0;
}

static size_t heavy_work_ahead(Slicer *self) {
    bool is_heavy = self->phase == FREE && !self->is_live && last_weight(self) > LARGE;
    return is_heavy && unchecked_members(self) == 0 ? last_weight(self) : 0;
}

/* ---- RELEASE, where a pass that is abandoned also goes. After it, no object is held. */

static void release_next(Slicer *self) {
    self->work++;
    if (self->items != NULL) {
        Py_CLEAR(self->items);
    } else if (self->large != NULL) {
        Py_CLEAR(self->large);
    } else if (self->cursor != NULL) {
        Py_CLEAR(self->cursor);
    } else if (self->unscanned.length) {
        PyObject *object = pop_unscanned(self);
        Py_DECREF(object);
    } else if (self->candidates.length) {
        Candidate *candidate = LAST(Candidate, self->candidates);
        self->candidates.length--;
        Py_CLEAR(candidate->object);
    } else {
        self->phase = WIPE;
        Py_CLEAR(self->last);
    }
}

static void let_go(Slicer *self) {
    if (self->phase == IDLE) return;
    self->phase = RELEASE;
    while (self->phase == RELEASE) release_next(self);
}

/* ---- WIPE. After it, no memory is held, and each field of the pass is zero. */

static void wipe_next(Slicer *self) {
    Array *arrays[] = {&self->cells, &self->uncounted, &self->unscanned, &self->candidates, &self->edges,
                       &self->path,  &self->open,      &self->order,     &self->components};
    self->work += BLOCK_WORK;
    for (size_t each = 0; each < Py_ARRAY_LENGTH(arrays); each++) {
        Array *array = arrays[each];
        if (array->block_count) {
            system_memory.free(system_memory.ctx, array->blocks[--array->block_count], BLOCK_SIZE);
            self->size -= BLOCK_SIZE;
            return;
        }
        free(array->blocks);
        *array = (Array){0};
    }
    free(self->regions);
    self->regions = NULL;
    self->region_count = self->region_slots = self->next = self->ranks = 0;
    self->is_closing = self->is_live = false;
    self->phase = IDLE;
}
