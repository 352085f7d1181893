/* The size and tag of each counted block, found from its address with no lock and no search.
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

#ifndef KEROSENE_SHADOW_H
#define KEROSENE_SHADOW_H

#include "_platform.h"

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

#endif
