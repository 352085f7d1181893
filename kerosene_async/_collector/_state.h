/* What a slicer knows: Python's lists of objects, and its own tables. */

#include <Python.h>
#include <stdbool.h>
#include <stddef.h>

/* ---- Python's lists. The one private layout: each tracked object follows a pair of links, which are only
   ever read here. A list is a ring through a head that is no object, and the heads lie side by side. */

typedef uintptr_t Link;

#define LINKS_SIZE (2 * sizeof(void *))
#define HEADS_SPAN 256 /* bytes on either side of the youngest head, within which the others lie */

static Link link_of(PyObject *object) { return (Link)object - LINKS_SIZE; }
static PyObject *object_at(Link link) { return (PyObject *)(link + LINKS_SIZE); }
static Link link_after(Link link) { return ((Link *)link)[0] & ~(Link)3; } /* 0 if it is not tracked */
static Link link_before(Link link) { return ((Link *)link)[1] & ~(Link)3; }

/* Objects that are neighbours in a list are mostly so in memory too. */
#ifdef __GNUC__
#define READ_AHEAD(link) __builtin_prefetch((char *)(link) + 512)
#else
#define READ_AHEAD(link)
#endif

/* ---- Memory. It comes in blocks, straight from the system, so that no step has to copy or free much. */

#define BLOCK_SIZE 32768
#define BLOCK_WORK 1024 /* a unit of work is about one visit of one reference */

typedef struct {
    void **blocks;
    size_t block_count, capacity, length;
} Array;

#define PER_BLOCK(Type) (BLOCK_SIZE / sizeof(Type))
#define AT(Type, array, index) ((Type *)(array).blocks[(index) / PER_BLOCK(Type)] + (index) % PER_BLOCK(Type))
#define LAST(Type, array) AT(Type, array, (array).length - 1)
#define PUSH(Type, self, array) ((Type *)push(self, &(array), sizeof(Type)))

/* One cell for each place where an object can begin. Its low bits count references, or index a candidate. */
typedef uint32_t Cell;
#define WALKED 0x80000000u
#define MARKED 0x40000000u
#define CANDIDATE 0x20000000u
#define NUMBER 0x1FFFFFFFu
#define SMALLEST_OBJECT (LINKS_SIZE + 2 * sizeof(void *))
#define REGION_SIZE (PER_BLOCK(Cell) * SMALLEST_OBJECT)

typedef struct {
    uintptr_t number; /* its address divided by REGION_SIZE */
    Cell *cells;      /* NULL in a free slot */
} Region;

typedef struct {
    PyObject *object;    /* held; NULL once it has been let go of */
    uint32_t edge, end;  /* its range in `edges`, which SORT consumes from the front */
    uint32_t weight;     /* the work of traversing it, which stands for that of freeing it */
    uint32_t rank, low;  /* Tarjan's numbers: 0 before its visit, and SORTED once its component is known */
    uint32_t inside;     /* the references to it from its own component */
} Candidate;
#define SORTED UINT32_MAX

typedef struct {
    size_t start, weight; /* its members are `order[start:]`, up to the next component */
} Component;

#define LARGE 2048  /* a container of more items is traversed in parts; a heavier component is freed alone */
#define PREFIX 64   /* the references of a large container that cover the fields of any subclass */
#define OVERRUN 100000 /* how far a step goes on to avoid resting on a tuple */

typedef enum { IDLE, COUNT, MARK, PICK, LINK, SORT, FREE, RELEASE, WIPE } Phase;

typedef struct {
    PyObject_HEAD
    PyObject *collect, *now; /* gc.collect, and the clock */
    Link heads[3];
    unsigned long thread;
    double guarded_until;
    PyObject *spared; /* a list of the young objects, during another thread's collection */

    Phase phase;
    bool is_stepping;
    size_t work, size, most_size, walked, freed, passes;
    PyObject *cursor; /* the object that a walk has come to */
    PyObject *last;   /* ends each walk, so that what is promoted during the pass is left for the next */

    PyObject *large, *items; /* the container being traversed in parts, and its iterator if it needs one */
    Py_ssize_t position;
    visitproc visit;

    Region *regions; /* a hash table */
    size_t region_count, region_slots;
    Array cells;     /* owns the blocks of the regions */
    Array uncounted; /* addresses that have had no cell yet, one for each reference */
    Array unscanned; /* held objects that are marked, but whose references are not yet */
    Array candidates, edges, path, open, order, components;
    size_t next;     /* in LINK and SORT the next candidate; in FREE the members that have been checked */
    uint32_t ranks;
    bool is_closing; /* in SORT: the last of `path` is the root of a component, whose members are moving */
    bool is_live;    /* in FREE: the last component has turned out to be live */
} Slicer;

static PyObjectArenaAllocator system_memory;
static PyTypeObject *deque_type;

/* Abandon the pass, as when memory has run out. */
static void *give_up(Slicer *self) {
    if (self->phase != IDLE && self->phase < RELEASE) self->phase = RELEASE;
    return NULL;
}

static void *add_block(Slicer *self, Array *array) {
    if (array->block_count == array->capacity) {
        size_t capacity = 2 * array->capacity + 16;
        void **blocks = realloc(array->blocks, capacity * sizeof(void *));
        if (blocks == NULL) return give_up(self);
        array->blocks = blocks;
        array->capacity = capacity;
    }
    void *block = self->size < self->most_size ? system_memory.alloc(system_memory.ctx, BLOCK_SIZE) : NULL;
    if (block == NULL) return give_up(self);
    self->size += BLOCK_SIZE;
    self->work += BLOCK_WORK;
    return array->blocks[array->block_count++] = memset(block, 0, BLOCK_SIZE);
}

static inline void *push(Slicer *self, Array *array, size_t size) {
    size_t per_block = BLOCK_SIZE / size, index = array->length;
    if (index == NUMBER) return give_up(self);
    if (index == array->block_count * per_block && add_block(self, array) == NULL) return NULL;
    array->length++;
    return (char *)array->blocks[index / per_block] + index % per_block * size;
}

static inline void push_index(Slicer *self, Array *array, size_t index) {
    uint32_t *item = PUSH(uint32_t, self, *array);
    if (item != NULL) *item = (uint32_t)index;
}

static inline Region *slot_for(Region *regions, size_t slots, uintptr_t number) {
    size_t index = (size_t)((uint64_t)number * 0x9E3779B97F4A7C15u >> 32) & (slots - 1);
    while (regions[index].cells != NULL && regions[index].number != number) index = (index + 1) & (slots - 1);
    return &regions[index];
}

static inline Cell *find_cell(Slicer *self, PyObject *object) {
    Cell *cells = slot_for(self->regions, self->region_slots, (uintptr_t)object / REGION_SIZE)->cells;
    return cells == NULL ? NULL : cells + (uintptr_t)object % REGION_SIZE / SMALLEST_OBJECT;
}

static bool grow_regions(Slicer *self) {
    size_t slots = self->region_slots ? 2 * self->region_slots : 256;
    Region *regions = calloc(slots, sizeof(Region));
    if (regions == NULL) return false;
    for (Region *each = self->regions; each != NULL && each < self->regions + self->region_slots; each++)
        if (each->cells != NULL) *slot_for(regions, slots, each->number) = *each;
    free(self->regions);
    self->regions = regions;
    self->region_slots = slots;
    return true;
}

static Cell *add_region(Slicer *self, PyObject *object) {
    if (2 * self->region_count >= self->region_slots && !grow_regions(self)) return give_up(self);
    Region region = {(uintptr_t)object / REGION_SIZE, add_block(self, &self->cells)};
    if (region.cells == NULL) return NULL;
    *slot_for(self->regions, self->region_slots, region.number) = region;
    self->region_count++;
    return find_cell(self, object);
}

static inline Cell *make_cell(Slicer *self, PyObject *object) {
    Cell *cell = find_cell(self, object);
    return cell != NULL ? cell : add_region(self, object);
}
