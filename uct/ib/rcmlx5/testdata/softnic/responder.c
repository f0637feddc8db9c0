// The target's side of a request: receive queues, remote keys and the copy itself.
#include "nic.h"

#include <string.h>
#include <sys/param.h>

// Copies between the request's local side and the target.
static bool transfer(struct request *r, const struct pieces *target, bool to_target) {
    static char chunk[1 << 18];
    if (r->drops_data)
        return true;
    if (r->in_data)
        return move_pieces(target, 0, r->data, r->local.length, to_target);
    for (uint64_t at = 0, n; (n = MIN(sizeof chunk, r->local.length - at)); at += n)
        if (!move_pieces(to_target ? &r->local : target, at, chunk, n, false) ||
            !move_pieces(to_target ? target : &r->local, at, chunk, n, true))
            return false;
    return true;
}

// Takes the next posted receive, and gives the counter for its completion.
static bool take_receive(struct qp *qp, struct mlx5_wqe_data_seg *segments, int *count, uint16_t *counter) {
    struct rq *rq = qp->srq ? &qp->srq->rq : &qp->rq;
    uint32_t posted;
    if (!read_record(qp->object.context, rq->record, &posted) || (uint16_t)posted == rq->consumed)
        return false;
    *counter = qp->srq ? rq->next : rq->consumed;
    // A list keeps one entry back, as its tail.
    if ((uint16_t)(posted - rq->consumed) > rq->count - !!qp->srq || (qp->srq && rq->next >= rq->count)) {
        violation("queue pair %#x: its receive queue of %u overran: posted %u, consumed %u, next %u", qp->object.handle, rq->count,
                  posted, rq->consumed, *counter);
        return false;
    }
    if (!peek(qp->object.context, rq->ring + (*counter & (rq->count - 1)) * rq->stride, segments, rq->stride))
        return false;
    rq->consumed++;
    *count = rq->stride / sizeof *segments;
    if (qp->srq) {
        struct mlx5_wqe_srq_next_seg link;
        memcpy(&link, segments, sizeof link);
        rq->next = be16toh(link.next_wqe_index);
        memmove(segments, segments + 1, --*count * sizeof *segments);
    }
    return true;
}

bool flush_receives(struct qp *qp) {
    struct mlx5_wqe_data_seg segments[MAX_SEGMENTS];
    int count, flushed = 0;
    for (uint16_t counter; take_receive(qp, segments, &count, &counter); flushed++)
        complete_error(qp, MLX5_CQE_RESP_ERR, 0, counter, MLX5_CQE_SYNDROME_WR_FLUSH_ERR, 0);
    return flushed;
}

static int fail_receive(struct qp *qp, uint16_t counter, int own_syndrome, int syndrome) {
    complete_error(qp, MLX5_CQE_RESP_ERR, 0, counter, own_syndrome, 0);
    break_qp(qp);
    return syndrome;
}

static void complete_receive(struct qp *qp, const struct request *r, int kind, uint16_t counter, bool scatters) {
    struct mlx5_cqe64 cqe = {.srqn_uidx = htobe32(qp->user_index),
                             .imm_inval_pkey = kind == MLX5_CQE_RESP_SEND ? 0 : r->immediate,
                             .byte_cnt = htobe32(r->local.length),
                             .sop_drop_qpn = htobe32(qp->object.handle),
                             .wqe_counter = htobe16(counter),
                             .op_own = kind << 4};
    complete(qp->recv_cq, &cqe, r->data, scatters ? r->local.length : 0, r->solicited);
}

static int receive(struct qp *qp, struct request *r) {
    struct mlx5_wqe_data_seg segments[MAX_SEGMENTS];
    int count;
    uint16_t counter;
    if (!take_receive(qp, segments, &count, &counter))
        return NOT_READY;
    struct pieces target = {0};
    const struct object *pd = qp->srq ? qp->srq->object.pd : qp->object.pd;
    for (const struct mlx5_wqe_data_seg *s = segments; s < segments + count && be32toh(s->lkey) != MLX5_INVALID_LKEY; s++)
        if (!add_piece(&target, pd, be32toh(s->lkey), be64toh(s->addr), be32toh(s->byte_count) ?: 1u << 31, IBV_ACCESS_LOCAL_WRITE))
            return fail_receive(qp, counter, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, MLX5_CQE_SYNDROME_REMOTE_OP_ERR);
    if (r->local.length > target.length)
        return fail_receive(qp, counter, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);

    // A scattered payload goes to the completion alone, and the buffer keeps what it held.
    bool scatters = qp->scatters && !r->drops_data && r->local.length <= qp->recv_cq->size / 2 && chooses_scatter();
    if (scatters ? !r->in_data && !move_pieces(&r->local, 0, r->data, r->local.length, false) : !transfer(r, &target, true))
        return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    complete_receive(qp, r, r->opcode == MLX5_OPCODE_SEND ? MLX5_CQE_RESP_SEND : MLX5_CQE_RESP_SEND_IMM, counter, scatters);
    return SUCCESS;
}

// A refused request breaks the target's queue pair too.
static int refuse(struct qp *qp, enum ibv_event_type event, int syndrome) {
    raise_event(&qp->object, event);
    break_qp(qp);
    return syndrome;
}

// The word is in the host's byte order. As on a device with IBV_ATOMIC_HCA, the CPU can come in between.
static bool apply_atomic(struct request *r, const struct pieces *target) {
    uint64_t old, operand = be64toh(r->atomic.swap_add);
    if (!move_pieces(target, 0, &old, sizeof old, false))
        return false;
    bool adds = r->opcode == MLX5_OPCODE_ATOMIC_FA;
    if ((adds || old == be64toh(r->atomic.compare)) && !move_pieces(target, 0, &(uint64_t){adds ? old + operand : operand}, sizeof old, true))
        return false;
    memcpy(r->data, &old, sizeof old);
    return r->in_data || move_pieces(&r->local, 0, &old, sizeof old, true);
}

int respond(struct qp *qp, struct request *r) {
    if (r->opcode == MLX5_OPCODE_SEND || r->opcode == MLX5_OPCODE_SEND_IMM)
        return receive(qp, r);

    bool writes = r->opcode == MLX5_OPCODE_RDMA_WRITE || r->opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
    bool atomic = !writes && r->opcode != MLX5_OPCODE_RDMA_READ;
    uint32_t access = writes ? IBV_ACCESS_REMOTE_WRITE : atomic ? IBV_ACCESS_REMOTE_ATOMIC : IBV_ACCESS_REMOTE_READ;
    uint64_t address = be64toh(r->remote.raddr);
    if (!(qp->access & access) || (atomic && address % sizeof(uint64_t)))
        return refuse(qp, IBV_EVENT_QP_REQ_ERR, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
    // InfiniBand does not check the key of an empty read or write.
    struct pieces target = {0};
    if (r->local.length && !add_piece(&target, qp->object.pd, be32toh(r->remote.rkey), address, r->local.length, access))
        return refuse(qp, IBV_EVENT_QP_ACCESS_ERR, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);

    struct mlx5_wqe_data_seg unused[MAX_SEGMENTS];
    int count;
    uint16_t counter = 0;
    bool notifies = r->opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
    if (notifies && !take_receive(qp, unused, &count, &counter))
        return NOT_READY;
    // Registered memory is out of reach only if its process is dying, or has unmapped it.
    if (!(atomic ? apply_atomic(r, &target) : transfer(r, &target, writes)))
        return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    if (notifies)
        complete_receive(qp, r, MLX5_CQE_RESP_WR_IMM, counter, false);
    return SUCCESS;
}
