/* The figures. Each thread writes to a ledger of its own, and a reader adds the ledgers up.
 *
 * Nothing here locks or relies on the GIL: the raw allocator is called without it, a subinterpreter has another,
 * and a lock that some thread held during a fork would hang the child.
 *
 * A block is debited in the ledger of whichever thread frees it, so only sums over all ledgers mean anything.
 * Ledgers are therefore never freed or cleared: a thread that ends leaves its own to the next one that starts. */

#ifndef KEROSENE_LEDGER_H
#define KEROSENE_LEDGER_H

#include "_shadow.h"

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

#endif
