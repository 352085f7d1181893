/* Counts the blocks of Python's three allocators. The shadow remembers the blocks, the ledgers keep the figures,
 * the hook wraps the allocators, and the module lets Python start, stop and read all that. */

#include "_platform.h"

/* 1. The shadow: the size and tag of each counted block, found from its address with no lock and no search.
 *
 * Every 8 bytes of address space have one 16-bit cell, in leaves that are made on first use and never freed.
 * The cell of a block's first byte is its header:
 *
 *     bit 15: COUNTED     bits 14-5: the tag     bits 4-0: the size, or LONG_SIZE
 *
 * A block of LONG_SIZE bytes or more also covers the next three cells, which hold its size, 15 bits in each. They
 * never have COUNTED set, so one that is left behind cannot pass for a header.
 *
 * Invariant: a cell is touched only by the thread that holds its block, after the allocator has handed the block
 * out and before it takes it back. Touch it any later and another thread may already own the address.
 *
 * The blocks themselves are left alone, so one may be freed through the hook that was not allocated through it,
 * and the reverse. */

typedef uint16_t Cell;

enum {
    TAG_LIMIT = 1024,
    TAG_SHIFT = 5,
    LONG_SIZE = 31,
    COUNTED = 0x8000,
    SIZE_CELLS = 3,
    SIZE_BITS = 15,
    SIZE_MASK = (1 << SIZE_BITS) - 1,

    /* An address, from its low end. Bits above these 52 are zero, or a hardware tag. */
    CELL_BITS = 3,
    LEAF_BITS = 19,
    BRANCH_BITS = 14,
    ROOT_BITS = 16,
};

/* The spare cells hold the size of a block that starts at the very end of a leaf. */
#define LEAF_BYTES ((((size_t)1 << LEAF_BITS) + SIZE_CELLS) * sizeof(Cell))
#define BRANCH_BYTES (((size_t)1 << BRANCH_BITS) * sizeof(void *))

static void *shadow_root[1 << ROOT_BITS];

COLD void *shadow_grow(void **slot, size_t size)
{
    void *node = pages_new(size);
    if (node != NULL && !replace_pointer(slot, NULL, node))
        pages_free(node, size);
    return load_pointer(slot);
}

HOT void *shadow_child(void **node, uint64_t index, int bits, size_t size, int create)
{
    void **slot = node + (index & (((uint64_t)1 << bits) - 1));
    void *child = load_pointer(slot);
    return child == NULL && create ? shadow_grow(slot, size) : child;
}

/* The block's header, or NULL if it has none: no leaf yet, no memory for one, or a cell shared with a neighbour. */
HOT Cell *shadow_find(void *block, int create)
{
    uint64_t address = (uintptr_t)block;
    uint64_t cell = address >> CELL_BITS;
    if (cell << CELL_BITS != address)
        return NULL;
    void **branch = shadow_child(shadow_root, cell >> (LEAF_BITS + BRANCH_BITS), ROOT_BITS, BRANCH_BYTES, create);
    if (branch == NULL)
        return NULL;
    Cell *leaf = shadow_child(branch, cell >> LEAF_BITS, BRANCH_BITS, LEAF_BYTES, create);
    return leaf == NULL ? NULL : leaf + (cell & ((1 << LEAF_BITS) - 1));
}

HOT void shadow_write(Cell *header, unsigned tag, uint64_t size)
{
    if (size < LONG_SIZE) {
        header[0] = (Cell)(COUNTED | tag << TAG_SHIFT | size);
        return;
    }
    header[0] = (Cell)(COUNTED | tag << TAG_SHIFT | LONG_SIZE);
    header[1] = (Cell)(size & SIZE_MASK);
    header[2] = (Cell)(size >> SIZE_BITS & SIZE_MASK);
    header[3] = (Cell)(size >> 2 * SIZE_BITS & SIZE_MASK);
}

HOT unsigned shadow_tag(const Cell *header) { return header[0] >> TAG_SHIFT & (TAG_LIMIT - 1); }

HOT int64_t shadow_size(const Cell *header)
{
    int64_t size = header[0] & LONG_SIZE;
    if (size < LONG_SIZE)
        return size;
    return header[1] | (int64_t)header[2] << SIZE_BITS | (int64_t)header[3] << 2 * SIZE_BITS;
}

/* 2. The ledgers: each thread writes its figures to a ledger of its own, and a reader adds the ledgers up.
 *
 * Nothing here locks or relies on the GIL: the raw allocator is called without it, a subinterpreter has another,
 * and a lock that some thread held during a fork would hang the child.
 *
 * A block is debited in the ledger of whichever thread frees it, so only sums over all ledgers mean anything.
 * Ledgers are therefore never freed or cleared: a thread that ends leaves its own to the next one that starts. */

/* The peak needs the total at every allocation, but a total that all threads wrote each time would be slow. A
 * thread settles up once it is this many bytes out, which bounds the peak's error for each other thread. */
enum { SLACK = 4096 };

enum { MAX_WALKS = 8 };

typedef struct Ledger {
    struct Ledger *next; /* fixed before the ledger is published */
    void *owner;         /* NULL while vacant */
    int64_t unsettled;   /* the owner alone: bytes not yet in `settled` */
    int64_t peak;        /* the owner raises it, ledgers_reset_peak clears it */
    int64_t allocations; /* from here on the owner writes, and any thread reads */
    int64_t frees;
    int64_t live[TAG_LIMIT];
} Ledger;

typedef struct {
    int64_t live, peak, allocations, frees;
    int64_t tags[TAG_LIMIT];
} Totals;

static void *ledgers;   /* the newest; the list only grows */
static int64_t settled; /* live bytes, less what is unsettled */
static int64_t highest; /* the highest peak reported since the last reset; readers take turns */

static Ledger *ledger_claim(void *owner)
{
    Ledger *ledger;
    for (ledger = load_pointer(&ledgers); ledger != NULL; ledger = ledger->next)
        if (load_pointer(&ledger->owner) == NULL && replace_pointer(&ledger->owner, NULL, owner))
            return ledger;
    if ((ledger = calloc(1, sizeof(Ledger))) == NULL)
        return NULL;
    ledger->owner = owner;
    do
        ledger->next = load_pointer(&ledgers);
    while (!replace_pointer(&ledgers, ledger->next, ledger));
    return ledger;
}

HOT void ledger_settle(Ledger *ledger)
{
    add_shared(&settled, ledger->unsettled);
    ledger->unsettled = 0;
}

static void ledger_vacate(Ledger *ledger)
{
    ledger_settle(ledger);
    store_pointer(&ledger->owner, NULL);
}

HOT void ledger_allocated(Ledger *ledger, unsigned tag, int64_t size)
{
    add_own(&ledger->allocations, 1);
    add_own(&ledger->live[tag], size);
    ledger->unsettled += size;
    int64_t live = load(&settled) + ledger->unsettled;
    if (live > load(&ledger->peak))
        store(&ledger->peak, live);
    if (ledger->unsettled > SLACK)
        ledger_settle(ledger);
}

HOT void ledger_freed(Ledger *ledger, unsigned tag, int64_t size)
{
    add_own(&ledger->frees, 1);
    add_own(&ledger->live[tag], -size);
    ledger->unsettled -= size;
    if (ledger->unsettled < -SLACK)
        ledger_settle(ledger);
}

/* Returns how far `settled` may rightly be from the sum. */
static int64_t ledgers_walk(Totals *totals)
{
    Ledger *ledger;
    int64_t slack = 0;
    memset(totals, 0, sizeof(Totals));
    /* Frees first: each one seen then has its allocation seen too, so frees never exceed allocations. */
    for (ledger = load_pointer(&ledgers); ledger != NULL; ledger = ledger->next)
        totals->frees += load(&ledger->frees);
    for (ledger = load_pointer(&ledgers); ledger != NULL; ledger = ledger->next) {
        int64_t peak = load(&ledger->peak);
        highest = Py_MAX(highest, peak);
        slack += SLACK;
        totals->allocations += load(&ledger->allocations);
        for (int tag = 0; tag < TAG_LIMIT; tag++)
            totals->tags[tag] += load(&ledger->live[tag]);
    }
    for (int tag = 0; tag < TAG_LIMIT; tag++) {
        totals->tags[tag] = Py_MAX(totals->tags[tag], 0);
        totals->live += totals->tags[tag];
    }
    return slack;
}

/* One caller at a time, here and in ledgers_reset_peak.
 *
 * Writers carry on meanwhile, so a block that changes threads during the walk can show its allocation without its
 * free, or the reverse. If the reader loses its core halfway, that error can be any size. `settled` is read in one
 * step and gives it away: walk again, and never let such a sum stay on as the peak. */
static void ledgers_sum(Totals *totals)
{
    int64_t least, most;
    int walks = 0;
    do {
        int64_t slack = ledgers_walk(totals);
        least = load(&settled) - slack;
        most = least + 2 * slack;
    } while ((totals->live < least || totals->live > most) && ++walks < MAX_WALKS);
    highest = Py_MAX(highest, Py_MIN(totals->live, most));
    totals->peak = Py_MAX(highest, totals->live);
}

static void ledgers_reset_peak(void)
{
    Totals totals;
    for (Ledger *ledger = load_pointer(&ledgers); ledger != NULL; ledger = ledger->next)
        store(&ledger->peak, 0);
    highest = 0;
    ledgers_sum(&totals); /* raises `highest` to what is live now */
}

/* 3. The hook.
 *
 * The hook is installed once and never removed, because other threads may be inside it, or inside a tool that has
 * since wrapped it. Stopping only ends the counting of new blocks. Frees are always followed: a header that
 * outlived its block would be taken for the next block at that address. */

typedef struct {
    Ledger *ledger;
    unsigned tag;
    int nested;  /* inside a wrapped allocator, which may pass a large request on to the raw one */
    int resized; /* set by every realloc, for in_place() */
} Thread;

static THREAD_LOCAL Thread this_thread;
static PyMemAllocatorEx wrapped_raw, wrapped_mem, wrapped_object; /* fixed before the hook is installed */
static int64_t wrapped_known;                                     /* set once those three are */
static int64_t counting;
static int installed, displaced; /* under the module's critical section */

/* In a shared library, finding a thread-local takes a call, which compilers would repeat at each use. */
HOT Thread *current_thread(void)
{
    Thread *thread = &this_thread;
#ifdef __GNUC__
    __asm__("" : "+r"(thread));
#endif
    return thread;
}

/* Python sets and reads an allocator with plain accesses, and the raw one is called without the GIL. So on ARM a
 * thread can reach the hook before it sees what was written earlier, and would call a null pointer. The flag was
 * stored before the hook was, so the wait is only for that store to arrive. */
HOT void wait_for_wrapped(void)
{
    while (!load(&wrapped_known))
        continue;
}

static void EXIT_CALLBACK thread_ended(void *ledger)
{
    this_thread.ledger = NULL;
    if (ledger != NULL)
        ledger_vacate(ledger);
}

COLD Ledger *first_ledger(Thread *thread)
{
    thread->ledger = ledger_claim(thread);
    exit_key_set(thread->ledger);
    return thread->ledger;
}

HOT Ledger *ledger_of(Thread *thread) { return thread->ledger != NULL ? thread->ledger : first_ledger(thread); }

/* With no memory for the books, the block goes uncounted; the allocation itself still succeeds. */
HOT void *remember(Thread *thread, void *block, size_t size)
{
    if (block == NULL || thread->nested)
        return block;
    Ledger *ledger = ledger_of(thread);
    Cell *header = shadow_find(block, 1);
    if (ledger != NULL && header != NULL) {
        shadow_write(header, thread->tag, size);
        ledger_allocated(ledger, thread->tag, (int64_t)size);
    }
    return block;
}

HOT Cell *counted_header(void *block)
{
    Cell *header = shadow_find(block, 0);
    return header != NULL && *header & COUNTED ? header : NULL;
}

HOT void credit(Thread *thread, unsigned tag, int64_t size)
{
    Ledger *ledger = ledger_of(thread);
    if (ledger != NULL)
        ledger_freed(ledger, tag, size);
}

HOT void *hook_malloc(PyMemAllocatorEx *inner, size_t size)
{
    wait_for_wrapped();
    if (!load(&counting))
        return inner->malloc(inner->ctx, size);
    Thread *thread = current_thread();
    thread->nested++;
    void *block = inner->malloc(inner->ctx, size);
    thread->nested--;
    return remember(thread, block, size);
}

HOT void *hook_calloc(PyMemAllocatorEx *inner, size_t count, size_t size)
{
    wait_for_wrapped();
    if (!load(&counting))
        return inner->calloc(inner->ctx, count, size);
    Thread *thread = current_thread();
    thread->nested++;
    void *block = inner->calloc(inner->ctx, count, size);
    thread->nested--;
    return remember(thread, block, count * size); /* had this overflowed, the block would be NULL */
}

/* Counts as a free and an allocation, so a buffer belongs to whoever last resized it. */
HOT void *hook_realloc(PyMemAllocatorEx *inner, void *old, size_t size)
{
    wait_for_wrapped();
    Thread *thread = current_thread();
    Cell *header = counted_header(old);
    unsigned old_tag = 0;
    int64_t old_size = 0;
    if (header != NULL) {
        old_tag = shadow_tag(header);
        old_size = shadow_size(header);
        *header = 0; /* now: once the block has moved, its cells may be another thread's */
    }
    thread->resized = 1;
    thread->nested++;
    void *block = inner->realloc(inner->ctx, old, size);
    thread->nested--;
    if (header != NULL && block == NULL)
        shadow_write(header, old_tag, old_size); /* it failed, and the old block lives on */
    else if (header != NULL)
        credit(thread, old_tag, old_size);
    return load(&counting) ? remember(thread, block, size) : block;
}

HOT void hook_free(PyMemAllocatorEx *inner, void *block)
{
    wait_for_wrapped();
    Cell *header = counted_header(block);
    if (header != NULL) {
        credit(current_thread(), shadow_tag(header), shadow_size(header));
        *header = 0;
    }
    inner->free(inner->ctx, block);
}

/* Python copies an allocator in field by field, while other threads call it. The hook keeps the wrapped one's
 * `ctx` and has functions for each domain instead, so that any mix of old and new fields works. */
#define DEFINE_DOMAIN(name, domain)                                                                                \
    static void *name##_malloc(void *Py_UNUSED(ctx), size_t size) { return hook_malloc(&wrapped_##name, size); }   \
    static void *name##_calloc(void *Py_UNUSED(ctx), size_t count, size_t size)                                    \
    {                                                                                                              \
        return hook_calloc(&wrapped_##name, count, size);                                                          \
    }                                                                                                              \
    static void *name##_realloc(void *Py_UNUSED(ctx), void *old, size_t size)                                      \
    {                                                                                                              \
        return hook_realloc(&wrapped_##name, old, size);                                                           \
    }                                                                                                              \
    static void name##_free(void *Py_UNUSED(ctx), void *block) { hook_free(&wrapped_##name, block); }              \
    static void name##_install(void)                                                                               \
    {                                                                                                              \
        PyMemAllocatorEx hook = {wrapped_##name.ctx, name##_malloc, name##_calloc, name##_realloc, name##_free};   \
        PyMem_SetAllocator(domain, &hook);                                                                         \
    }

DEFINE_DOMAIN(raw, PYMEM_DOMAIN_RAW)
DEFINE_DOMAIN(mem, PYMEM_DOMAIN_MEM)
DEFINE_DOMAIN(object, PYMEM_DOMAIN_OBJ)

/* 4. The module. */

#ifndef Py_BEGIN_CRITICAL_SECTION /* before 3.13 the GIL does this */
#define Py_BEGIN_CRITICAL_SECTION(object) { (void)(object);
#define Py_END_CRITICAL_SECTION() }
#endif

/* Whether a call reaches the hook, through whatever has wrapped it. The trial block is not counted. */
static int in_place(void *(*resize)(void *, size_t), void (*release)(void *))
{
    this_thread.resized = 0;
    this_thread.nested++;
    release(resize(NULL, 1));
    this_thread.nested--;
    return this_thread.resized;
}

/* Why counting cannot go on, or NULL. A tool that hooked the allocators first removes this hook with its own when
 * it stops. Frees are missed from then on, so the figures can never be trusted again. */
static const char *find_obstacle(void)
{
    if (!installed)
        return PyTraceMalloc_Untrack(0, 0) == -2 ? NULL : "tracemalloc"; /* -2: it is not running */
    if (displaced || !in_place(PyObject_Realloc, PyObject_Free) || !in_place(PyMem_Realloc, PyMem_Free) ||
        !in_place(PyMem_RawRealloc, PyMem_RawFree)) {
        displaced = 1;
        store(&counting, 0);
        return "displaced";
    }
    return NULL;
}

static PyObject *obstacle(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    const char *found;
    Py_BEGIN_CRITICAL_SECTION(module);
    found = find_obstacle();
    Py_END_CRITICAL_SECTION();
    return Py_BuildValue("z", found == NULL && !load(&counting) ? "off" : found);
}

static int install(void)
{
    if (!exit_key_create(thread_ended)) {
        PyErr_SetString(PyExc_OSError, "cannot track memory: the process has no thread-local keys left");
        return 0;
    }
    installed = 1;
    PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &wrapped_raw);
    PyMem_GetAllocator(PYMEM_DOMAIN_MEM, &wrapped_mem);
    PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &wrapped_object);
    store(&wrapped_known, 1);
    raw_install();
    mem_install();
    object_install();
    return 1;
}

static PyObject *start(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    const char *found;
    Py_BEGIN_CRITICAL_SECTION(module);
    found = find_obstacle();
    if (found == NULL && !load(&counting) && (installed || install())) {
        ledgers_reset_peak();
        store(&counting, 1); /* last: a block counted before every `free` is hooked could be freed unseen */
    }
    Py_END_CRITICAL_SECTION();
    return PyErr_Occurred() ? NULL : Py_BuildValue("z", found);
}

static PyObject *stop(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    store(&counting, 0);
    Py_RETURN_NONE;
}

static PyObject *reset_peak(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    Py_BEGIN_CRITICAL_SECTION(module);
    ledgers_reset_peak();
    Py_END_CRITICAL_SECTION();
    Py_RETURN_NONE;
}

static PyObject *figures(PyObject *module, PyObject *Py_UNUSED(ignored))
{
    Totals totals;
    Py_BEGIN_CRITICAL_SECTION(module);
    ledgers_sum(&totals);
    Py_END_CRITICAL_SECTION();
    PyObject *tags = PyBytes_FromStringAndSize((const char *)totals.tags, sizeof totals.tags);
    if (tags == NULL)
        return NULL;
    return Py_BuildValue("LLLLN", (long long)totals.live, (long long)totals.peak, (long long)totals.allocations,
                         (long long)totals.frees, tags);
}

static PyObject *swap(PyObject *Py_UNUSED(module), PyObject *argument)
{
    int overflow;
    long tag = PyLong_AsLongAndOverflow(argument, &overflow);
    if (tag < 0 || tag >= TAG_LIMIT) {
        if (!PyErr_Occurred())
            PyErr_Format(PyExc_ValueError, "%R is not a memory tag; get one from tag_for(name)", argument);
        return NULL;
    }
    Thread *thread = current_thread();
    PyObject *previous = PyLong_FromLong(thread->tag);
    if (previous != NULL)
        thread->tag = (unsigned)tag;
    return previous;
}

static PyMethodDef methods[] = {
    {"start", start, METH_NOARGS, "Count new blocks, installing the hook if need be; or return the obstacle."},
    {"stop", stop, METH_NOARGS, "Stop counting new blocks."},
    {"obstacle", obstacle, METH_NOARGS, "Why nothing is counted, or None. Finding the hook displaced stops it."},
    {"reset_peak", reset_peak, METH_NOARGS, "Start the peak over from what is live."},
    {"figures", figures, METH_NOARGS, "Return live, peak, allocations, frees and an int64 of live bytes for each tag."},
    {"swap", swap, METH_O, "Set the calling thread's tag and return the previous one."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_mod_multiple_interpreters /* the allocators, and so the tags, belong to the whole process */
    {Py_mod_multiple_interpreters, Py_MOD_MULTIPLE_INTERPRETERS_NOT_SUPPORTED},
#endif
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "kerosene_async.memory._hook",
    .m_doc = "The allocation hook.",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__hook(void) { return PyModuleDef_Init(&definition); }
