// Finds the work that software has posted. Nothing runs until a doorbell rings.
#include "nic.h"

#include <stdlib.h>
#include <unistd.h>

// The queue pairs that have entries to execute or to flush.
static LIST_HEAD(, qp) busy;

void wake(struct qp *qp) {
    if (!qp->busy)
        LIST_INSERT_HEAD(&busy, qp, on_busy);
    qp->busy = true;
}

void rest(struct qp *qp) {
    if (qp->busy)
        LIST_REMOVE(qp, on_busy);
    qp->busy = false;
}

void attach_bell(struct qp *qp, uint32_t index) {
    struct context *c = qp->object.context;
    char *address = c->registers + index / REGISTERS_PER_PAGE * getpagesize() + REGISTER_OFFSET + index % REGISTERS_PER_PAGE * REGISTER_SIZE;
    LIST_FOREACH(qp->bf_register, &c->bf_registers, link)
        if (qp->bf_register->address == address)
            break;
    if (!qp->bf_register) {
        qp->bf_register = calloc(1, sizeof *qp->bf_register);
        qp->bf_register->address = address;
        LIST_INSERT_HEAD(&c->bf_registers, qp->bf_register, link);
    }
    LIST_INSERT_HEAD(&qp->bf_register->qps, qp, on_bf_register);
}

void detach_bell(struct qp *qp) {
    LIST_REMOVE(qp, on_bf_register);
    if (LIST_EMPTY(&qp->bf_register->qps)) {
        LIST_REMOVE(qp->bf_register, link);
        free(qp->bf_register);
    }
}

static void read_posted(struct qp *qp) {
    uint32_t posted;
    if (qp->state == IBV_QPS_RESET || !read_record(qp->object.context, qp->record, &posted) || posted == qp->posted)
        return;
    if (qp->state != IBV_QPS_RTS && qp->state != IBV_QPS_ERR)
        violation("queue pair %#x: work posted before it is ready to send", qp->object.handle);
    else if (posted > 0xffff || (uint16_t)(posted - qp->reported) < (uint16_t)(qp->posted - qp->reported))
        violation("queue pair %#x: the doorbell record went from %#x to %#x", qp->object.handle, qp->posted, posted);
    else if ((uint16_t)(posted - qp->reported) > qp->count)
        violation("queue pair %#x: the send ring of %u blocks overran: posted %u, reported %u", qp->object.handle, qp->count, posted,
                  qp->reported);
    else {
        qp->posted = posted;
        wake(qp);
    }
}

// A doorbell is the first eight bytes of an entry, and comes after its record.
static void check_doorbell(const struct bf_register *bf_register, uint64_t rung) {
    const struct qp *qp = find_object(NULL, QP, rung >> 8 & 0xffffff);
    uint16_t index = rung >> 40;
    if (!qp || qp->state != IBV_QPS_RTS)
        return;
    if (qp->bf_register != bf_register)
        violation("queue pair %#x: its doorbell rang on another's register", qp->object.handle);
    else if ((int16_t)(qp->posted - index) <= 0 && peek(qp->object.context, qp->record, &(char){0}, 1))
        violation("queue pair %#x: the doorbell for entry %u rang while the record said %u", qp->object.handle, index, qp->posted);
}

// A doorbell may overwrite another before it is seen, so one makes the NIC read
// the record of every queue pair on that register.
static bool poll_bf_register(struct bf_register *bf_register) {
    uint64_t rung[2];
    for (int i = 0; i < 2; i++) {
        uint64_t *buffer = (uint64_t *)(bf_register->address + i * REGISTER_SIZE / 2);
        rung[i] = __atomic_load_n(buffer, __ATOMIC_RELAXED) ? be64toh(__atomic_exchange_n(buffer, 0, __ATOMIC_ACQ_REL)) : 0;
    }
    if (!rung[0] && !rung[1])
        return false;
    struct qp *qp;
    LIST_FOREACH(qp, &bf_register->qps, on_bf_register)
        read_posted(qp);
    check_doorbell(bf_register, rung[0]);
    check_doorbell(bf_register, rung[1]);
    return true;
}

// Gives every queue pair a turn, and reports whether anything happened.
bool run_rings(void) {
    enum { TURN = 32 };
    bool worked = false;
    struct context *c;
    LIST_FOREACH(c, &contexts, link) {
        struct bf_register *bf_register;
        LIST_FOREACH(bf_register, &c->bf_registers, link)
            worked |= poll_bf_register(bf_register);
        worked |= poll_arm_bell(c);
    }
    for (struct qp *qp = LIST_FIRST(&busy), *next; qp; qp = next) {
        for (int i = 0; i < TURN && qp->executed != qp->posted && execute_next(qp); i++)
            worked = true;
        // Receives have no doorbell, so a broken queue pair's own are watched permanently.
        bool flushes = qp->state == IBV_QPS_ERR && !qp->srq;
        worked |= flushes && flush_receives(qp);
        next = LIST_NEXT(qp, on_busy);
        if (qp->executed == qp->posted && !flushes)
            rest(qp);
    }
    return worked;
}
