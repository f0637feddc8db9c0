// Completion rings, their events, and asynchronous events.
#include "nic.h"

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// Opens a process's event pipe anew, so that the NIC's side alone is non-blocking.
int reopen_events(int fd) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int events = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (events < 0)
        err(1, "open an event pipe");
    return events;
}

void raise_event(struct object *o, enum ibv_event_type type) {
    struct ib_uverbs_async_event_desc event = {.element = o->user_handle, .event_type = type};
    o->events += write(o->context->events, &event, sizeof event) == sizeof event;
}

// Takes an object's events out of a pipe, and returns how many there were. Both
// kinds of event start with the object's handle.
uint32_t forget_events(int fd, size_t size, uint64_t user_handle) {
    static char events[1 << 20];
    uint32_t forgotten = 0;
    ssize_t length = read(fd, events, sizeof events);
    for (ssize_t at = 0; at < length; at += size)
        if (!memcmp(events + at, &user_handle, sizeof user_handle))
            forgotten++;
        else if (write(fd, events + at, size) < 0)
            err(1, "put an event back");
    return forgotten;
}

static void notify(struct cq *cq) {
    cq->armed = false;
    if (cq->channel >= 0)
        cq->notices += write(cq->channel, &cq->object.user_handle, sizeof cq->object.user_handle) > 0;
}

static bool has_room(struct cq *cq) {
    if (((cq->produced - cq->consumed) & 0xffffff) < cq->count)
        return true;
    if (!read_record(cq->object.context, cq->record, &cq->consumed))
        return false;
    if (cq->consumed <= 0xffffff && ((cq->produced - cq->consumed) & 0xffffff) < cq->count)
        return true;
    violation("completion queue %#x of %u entries overran: produced %u, consumed %u", cq->object.handle, cq->count, cq->produced,
              cq->consumed);
    cq->overrun = true;
    raise_event(&cq->object, IBV_EVENT_CQ_ERR);
    return false;
}

// Writes an entry, whose op_own holds only the opcode so far.
void complete(struct cq *cq, struct mlx5_cqe64 *cqe, const void *scattered, size_t length, bool solicited) {
    if (cq->overrun || !has_room(cq))
        return;
    struct mlx5_cqe64 entry[2] = {[1] = *cqe}; // the first half exists only in rings of 128-byte entries
    if (length) {
        memcpy(length <= 32 ? &entry[1] : &entry[0], scattered, length);
        entry[1].op_own |= length <= 32 ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
    }
    entry[1].op_own |= cq->produced & cq->count ? MLX5_CQE_OWNER_MASK : 0;

    uint64_t address = cq->ring + (uint64_t)(cq->produced++ & (cq->count - 1)) * cq->size;
    poke(cq->object.context, address, (char *)(entry + 2) - cq->size, cq->size - 1);
    poke(cq->object.context, address + cq->size - 1, &entry[1].op_own, 1);
    if (cq->armed && (solicited || !cq->solicited_only))
        notify(cq);
}

void complete_error(struct qp *qp, int kind, uint8_t opcode, uint16_t counter, uint8_t syndrome, uint8_t vendor) {
    union {
        struct mlx5_err_cqe error;
        struct mlx5_cqe64 cqe;
    } entry = {.error = {.srqn = htobe32(qp->user_index),
                         .vendor_err_synd = vendor,
                         .syndrome = syndrome,
                         .s_wqe_opcode_qpn = htobe32((uint32_t)opcode << 24 | qp->object.handle),
                         .wqe_counter = htobe16(counter),
                         .op_own = kind << 4}};
    complete(kind == MLX5_CQE_REQ_ERR ? qp->send_cq : qp->recv_cq, &entry.cqe, NULL, 0, true);
}

// A context's completion queues share one register, in which a request may
// overwrite another before it is seen. So a ring makes the NIC read the copy of
// the request in every queue's record. One with a stale sequence number is ignored.
bool poll_arm_bell(struct context *c) {
    uint64_t rung = be64toh(__atomic_exchange_n((uint64_t *)(c->registers + MLX5_CQ_DOORBELL), 0, __ATOMIC_ACQ_REL));
    if (!rung)
        return false;
    const uint32_t request_bits = 3 << 28 | MLX5_CQ_DB_REQ_NOT_SOL | 0xffffff;
    if (rung >> 32 & ~request_bits || rung & 0xff000000)
        violation("malformed request for a completion event: %#018lx", rung);
    struct cq *cq;
    LIST_FOREACH(cq, &c->cqs, link) {
        uint32_t request;
        if (!cq->armed && read_record(c, cq->record + sizeof(__be32), &request) && request >> 28 == (cq->notices & 3)) {
            cq->armed = true;
            cq->solicited_only = request & MLX5_CQ_DB_REQ_NOT_SOL;
            if (!cq->solicited_only && (request ^ cq->produced) & 0xffffff)
                notify(cq);
        }
    }
    return true;
}
