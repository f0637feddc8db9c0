// The table of objects, memory keys, and access to a process's memory.
#include "nic.h"

#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

// Handles go round, so that a stale one stays invalid for long. They fill all
// three bytes of a queue pair's number.
enum { FIRST_HANDLE = 0xa1b2c3, HANDLES = 1 << 20 };
static struct object *table[HANDLES];
// But the kernel's mlx5 driver keeps a freed memory key, and hands it out again as it is.
static uint32_t freed_key_slot;

void *new_object(struct context *context, enum kind kind, size_t size, struct object *pd, uint64_t user_handle) {
    static uint32_t next;
    while (table[next])
        next = (next + 1) % HANDLES;
    uint32_t slot = kind == MR && !table[freed_key_slot] ? freed_key_slot : next;
    struct object *o = table[slot] = calloc(1, size);
    *o = (struct object){.kind = kind, .handle = FIRST_HANDLE + slot, .context = context, .pd = pd, .user_handle = user_handle};
    if (slot == next)
        next = (next + 1) % HANDLES;
    LIST_INSERT_HEAD(&context->objects, o, link);
    if (pd)
        pd->users++;
    return o;
}

void *find_object(const struct context *context, enum kind kind, uint32_t handle) {
    struct object *o = handle - FIRST_HANDLE < HANDLES ? table[handle - FIRST_HANDLE] : NULL;
    return o && o->kind == kind && (!context || o->context == context) ? o : NULL;
}

void free_object(struct object *o) {
    if (o->pd)
        o->pd->users--;
    if (o->kind == MR)
        freed_key_slot = o->handle - FIRST_HANDLE;
    table[o->handle - FIRST_HANDLE] = NULL;
    LIST_REMOVE(o, link);
    free(o);
}

// Like DMA, these work while the process is stopped. They fail once it is dead.
bool peek(const struct context *c, uint64_t address, void *to, size_t length) {
    return pread(c->memory, to, length, address) == (ssize_t)length;
}

bool poke(const struct context *c, uint64_t address, const void *from, size_t length) {
    return pwrite(c->memory, from, length, address) == (ssize_t)length;
}

// The kernel may copy a word byte by byte, so read until two reads agree.
bool read_record(const struct context *c, uint64_t address, uint32_t *value) {
    __be32 first, second;
    do {
        if (!peek(c, address, &first, sizeof first) || !peek(c, address, &second, sizeof second))
            return false;
    } while (first != second);
    *value = be32toh(first);
    return true;
}

// Appends a range, if the key belongs to the protection domain, covers the range and grants the access.
bool add_piece(struct pieces *p, const struct object *pd, uint32_t key, uint64_t address, uint64_t length, uint32_t access) {
    const struct mr *mr = find_object(pd->context, MR, key >> 8);
    if (!mr || mr->key != key || mr->object.pd != pd || (mr->access & access) != access)
        return false;
    uint64_t offset = address - mr->iova;
    if (address < mr->iova || offset > mr->length || length > mr->length - offset)
        return false;
    p->context = pd->context;
    p->piece[p->count++] = (struct piece){mr->start + offset, length};
    p->length += length;
    return true;
}

bool move_pieces(const struct pieces *p, uint64_t offset, void *data, uint64_t length, bool store) {
    for (const struct piece *piece = p->piece; length; piece++) {
        uint64_t skipped = MIN(offset, piece->length), n = MIN(length, piece->length - skipped);
        if (n && !(store ? poke(p->context, piece->address + skipped, data, n) : peek(p->context, piece->address + skipped, data, n)))
            return false;
        offset -= skipped;
        data = (char *)data + n;
        length -= n;
    }
    return true;
}
