// Decodes the entries of a send ring, delivers them and completes them.
#include "nic.h"

#include <string.h>

enum { SEGMENT = 16, BLOCK = MLX5_SEND_WQE_BB, RNR_FOREVER = 7 };

union entry {
    struct mlx5_wqe_ctrl_seg control;
    char bytes[MAX_ENTRY];
};

void break_qp(struct qp *qp) {
    if (qp->state == IBV_QPS_ERR)
        return;
    qp->state = IBV_QPS_ERR;
    wake(qp);
    if (qp->srq)
        raise_event(&qp->object, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static int malformed(const struct qp *qp, const char *what) {
    violation("queue pair %#x, entry %u: %s", qp->object.handle, qp->executed, what);
    return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
}

static int segments_of(const union entry *e) { return be32toh(e->control.qpn_ds) & 0x3f; }

// Reads the next entry, round the ring's end, and returns its length in blocks; or 0 if the process is gone.
static int fetch(const struct qp *qp, union entry *e) {
    int blocks = 0;
    do {
        uint64_t address = qp->ring + ((qp->executed + blocks) & (qp->count - 1)) * BLOCK;
        if (!peek(qp->object.context, address, e->bytes + blocks++ * BLOCK, BLOCK))
            return 0;
    } while (blocks * BLOCK < segments_of(e) * SEGMENT);
    return blocks;
}

static bool is_atomic(uint8_t opcode) { return opcode == MLX5_OPCODE_ATOMIC_CS || opcode == MLX5_OPCODE_ATOMIC_FA; }
static bool fetches(uint8_t opcode) { return opcode == MLX5_OPCODE_RDMA_READ || is_atomic(opcode); }

static int decode_data(const struct qp *qp, const char *at, const char *end, struct request *r) {
    for (; at < end; at += SEGMENT) {
        const struct mlx5_wqe_data_seg *s = (const void *)at;
        uint32_t length = be32toh(s->byte_count);
        if (length & MLX5_INLINE_SEG) {
            length &= ~MLX5_INLINE_SEG;
            if (fetches(r->opcode) || r->local.count)
                return malformed(qp, "inline data in a read, in an atomic or after a pointer");
            if ((sizeof s->byte_count + length + SEGMENT - 1) / SEGMENT * SEGMENT != (size_t)(end - at))
                return malformed(qp, "the inline length disagrees with the entry's size");
            memcpy(r->data, at + sizeof s->byte_count, length);
            r->in_data = true;
            r->local.length = length;
            break;
        }
        if (!length)
            return malformed(qp, "a data segment of length zero, which means 2 GiB");
        uint32_t access = fetches(r->opcode) ? IBV_ACCESS_LOCAL_WRITE : 0;
        if (!add_piece(&r->local, qp->object.pd, be32toh(s->lkey), be64toh(s->addr), length, access))
            return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    }
    bool fits = is_atomic(r->opcode) ? r->local.length == sizeof(uint64_t) : r->local.length <= MAX_MESSAGE;
    return fits ? SUCCESS : MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
}

static int decode(const struct qp *qp, const union entry *e, struct request *r) {
    const struct mlx5_wqe_ctrl_seg *c = &e->control;
    const uint8_t flags = MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_SOLICITED | MLX5_WQE_CTRL_FENCE;
    if (be32toh(c->opmod_idx_opcode) >> 8 != qp->executed)
        return malformed(qp, "wrong index or opcode modifier");
    if (be32toh(c->qpn_ds) >> 6 != qp->object.handle << 2)
        return malformed(qp, "wrong queue pair number");
    if (c->signature || c->dci_stream_channel_id || c->fm_ce_se & ~flags)
        return malformed(qp, "reserved bits are set");
    r->solicited = c->fm_ce_se & MLX5_WQE_CTRL_SOLICITED;
    r->immediate = c->imm;

    const char *at = e->bytes + SEGMENT, *end = e->bytes + segments_of(e) * SEGMENT;
    switch (r->opcode) {
    case MLX5_OPCODE_SEND:
    case MLX5_OPCODE_SEND_IMM:
        break;
    case MLX5_OPCODE_ATOMIC_CS:
    case MLX5_OPCODE_ATOMIC_FA:
        memcpy(&r->atomic, at + SEGMENT, SEGMENT);
        // fall through
    case MLX5_OPCODE_RDMA_WRITE:
    case MLX5_OPCODE_RDMA_WRITE_IMM:
    case MLX5_OPCODE_RDMA_READ:
        memcpy(&r->remote, at, SEGMENT);
        at += is_atomic(r->opcode) ? 2 * SEGMENT : SEGMENT;
        break;
    default:
        return malformed(qp, "unknown opcode");
    }
    if (at > end || r->remote.reserved)
        return malformed(qp, "too short for its opcode, or reserved bits are set");
    return decode_data(qp, at, end, r);
}

// Returns the queue pair that would acknowledge qp's packets, if there is one.
static struct qp *find_responder(const struct qp *qp) {
    struct qp *peer = find_object(NULL, QP, qp->peer);
    bool listens = peer && (peer->state == IBV_QPS_RTR || peer->state == IBV_QPS_RTS);
    return listens && peer->object.context->lid == qp->peer_lid && peer->peer == qp->object.handle &&
                   peer->peer_lid == qp->object.context->lid && peer->recv_psn == qp->send_psn
               ? peer
               : NULL;
}

// Returns the syndrome once the entry has been tried for timeout nanoseconds.
static int retry(struct qp *qp, uint64_t timeout, int syndrome) {
    if (!qp->waiting_since)
        qp->waiting_since = now();
    return now() - qp->waiting_since >= timeout ? syndrome : NOT_READY;
}

static int deliver(struct qp *qp, struct request *r) {
    struct qp *peer = find_responder(qp);
    if (!peer)
        return qp->timeout ? retry(qp, (4096ull << qp->timeout) * (qp->retries + 1), MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR) : NOT_READY;
    if (peer->mtu != qp->mtu)
        return malformed(qp, "the two ends disagree on the path MTU");
    int outcome = respond(peer, r);
    if (outcome != NOT_READY || qp->rnr_retries == RNR_FOREVER)
        return outcome;
    return retry(qp, qp->rnr_retries * 1000000ull, MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);
}

// Executes or flushes one entry, unless it has to wait for the peer.
bool execute_next(struct qp *qp) {
    union entry e;
    int blocks = fetch(qp, &e);
    if (!blocks)
        return false;
    struct request r = {.opcode = be32toh(e.control.opmod_idx_opcode)};
    bool signalled = e.control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE, scatters = false;
    struct fault fault = {0};

    int outcome;
    if (blocks > (uint16_t)(qp->posted - qp->executed)) {
        outcome = malformed(qp, "it runs past the doorbell record");
        blocks = (uint16_t)(qp->posted - qp->executed);
    } else if (qp->state == IBV_QPS_ERR) {
        outcome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    } else if ((outcome = decode(qp, &e, &r)) == SUCCESS) {
        r.drops_data = take_fault(r.opcode, &fault);
        scatters = fetches(r.opcode) && signalled && qp->scatters && qp->send_cq->size == 64 && r.local.length <= 32 && chooses_scatter();
        r.in_data |= scatters;
        outcome = fault.syndrome ?: deliver(qp, &r);
    }
    if (outcome == NOT_READY)
        return false;

    uint16_t index = qp->executed;
    qp->executed += blocks;
    qp->waiting_since = 0;
    if (outcome != SUCCESS || signalled)
        qp->reported = qp->executed;
    if (outcome != SUCCESS) {
        complete_error(qp, MLX5_CQE_REQ_ERR, r.opcode, index, outcome, fault.vendor);
        break_qp(qp);
    } else if (signalled) {
        struct mlx5_cqe64 cqe = {.srqn_uidx = htobe32(qp->user_index),
                                 .byte_cnt = htobe32(r.opcode == MLX5_OPCODE_RDMA_READ ? r.local.length : 0),
                                 .sop_drop_qpn = htobe32((uint32_t)r.opcode << 24 | qp->object.handle),
                                 .wqe_counter = htobe16(index),
                                 .op_own = MLX5_CQE_REQ << 4};
        complete(qp->send_cq, &cqe, r.data, scatters ? r.local.length : 0, false);
    }
    return true;
}
