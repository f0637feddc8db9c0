// The verbs commands, as the kernel's mlx5 driver answers them for an InfiniBand
// ConnectX-5 with one port. Only reliable connections exist.
#include "nic.h"

#include <errno.h>
#include <rdma/mlx5-abi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

// A command's response is a core part followed by the driver's. Both start zeroed.
struct call {
    struct context *context;
    const void *in;
    void *out;
    int channel;
};

static uint32_t power_of_two(uint32_t least) {
    uint32_t n = 1;
    while (n < least)
        n *= 2;
    return n;
}

static int get_context(struct call *c) {
    struct ib_uverbs_get_context_resp *r = c->out;
    r->num_comp_vectors = 1;
    *(struct mlx5_ib_alloc_ucontext_resp *)(r + 1) = (struct mlx5_ib_alloc_ucontext_resp){
        .qp_tab_size = 1 << 18,
        .bf_reg_size = REGISTER_SIZE,
        .tot_bfregs = STATIC_PAGES * REGISTERS_PER_PAGE,
        .num_dyn_bfregs = (DYNAMIC_PAGES - 1) * REGISTERS_PER_PAGE, // libmlx5 takes a page more than it is offered
        .cache_line_size = 64,
        .max_sq_desc_sz = MAX_ENTRY,
        .max_rq_desc_sz = 512,
        .max_send_wqebb = MAX_QUEUE,
        .max_recv_wr = MAX_QUEUE,
        .max_srq_recv_wr = MAX_QUEUE,
        .num_ports = 1,
        .response_length = sizeof(struct mlx5_ib_alloc_ucontext_resp),
        .cqe_version = 1,
        .log_uar_size = 12,
        .num_uars_per_page = 1,
    };
    return 0;
}

static int query_device(struct call *c) {
    __be64 guid = htobe64(0x0002c90300000010 + c->context->lid - 1); // as in sysfs
    *(struct ib_uverbs_query_device_resp *)c->out = (struct ib_uverbs_query_device_resp){
        .node_guid = guid,
        .sys_image_guid = guid,
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~0xfffull,
        .vendor_id = 0x02c9,
        .vendor_part_id = 0x1017,
        .device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN,
        .max_qp = 1 << 18,
        .max_qp_wr = MAX_QUEUE,
        .max_sge = 30,
        .max_sge_rd = 30,
        .max_cq = 1 << 18,
        .max_cqe = (1 << 22) - 1,
        .max_mr = 1 << 18,
        .max_pd = 1 << 18,
        .max_qp_rd_atom = MAX_READS,
        .max_qp_init_rd_atom = MAX_READS,
        .max_res_rd_atom = MAX_READS << 18,
        .atomic_cap = IBV_ATOMIC_HCA,
        .max_srq = 1 << 18,
        .max_srq_wr = MAX_QUEUE - 1,
        .max_srq_sge = 31,
        .max_pkeys = 1,
        .phys_port_cnt = 1,
    };
    return 0;
}

static int query_port(struct call *c) {
    if (((const struct ib_uverbs_query_port *)c->in)->port_num != 1)
        return EINVAL;
    *(struct ib_uverbs_query_port_resp *)c->out = (struct ib_uverbs_query_port_resp){
        .max_msg_sz = MAX_MESSAGE,
        .gid_tbl_len = 1,
        .pkey_tbl_len = 1,
        .lid = c->context->lid,
        .sm_lid = 1,
        .state = IBV_PORT_ACTIVE,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = IBV_MTU_4096,
        .active_width = 2,  // four lanes
        .active_speed = 32, // of 25 Gb/s
        .phys_state = 5,    // link up
        .link_layer = IBV_LINK_LAYER_INFINIBAND,
    };
    return 0;
}

static int alloc_pd(struct call *c) {
    struct object *pd = new_object(c->context, PD, sizeof *pd, NULL, 0);
    struct ib_uverbs_alloc_pd_resp *r = c->out;
    r->pd_handle = ((struct mlx5_ib_alloc_pd_resp *)(r + 1))->pdn = pd->handle;
    return 0;
}

static bool is_valid_access(uint32_t access) {
    uint32_t writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    return !(access & IBV_ACCESS_ON_DEMAND) && (access & IBV_ACCESS_LOCAL_WRITE || !(access & writes));
}

static int reg_mr(struct call *c) {
    const struct ib_uverbs_reg_mr *in = c->in;
    struct object *pd = find_object(c->context, PD, in->pd_handle);
    if (!pd || !in->length || !is_valid_access(in->access_flags) || (in->start ^ in->hca_va) % getpagesize())
        return EINVAL;
    struct mr *mr = new_object(c->context, MR, sizeof *mr, pd, 0);
    mr->start = in->start;
    mr->length = in->length;
    mr->iova = in->hca_va;
    mr->access = in->access_flags;
    mr->key = mr->object.handle << 8 | (mr->object.handle * 37 & 0xff);
    *(struct ib_uverbs_reg_mr_resp *)c->out = (struct ib_uverbs_reg_mr_resp){mr->object.handle, mr->key, mr->key};
    return 0;
}

static int create_cq(struct call *c) {
    const struct ib_uverbs_create_cq *in = c->in;
    const struct mlx5_ib_create_cq *driver = (const void *)(in + 1);
    struct cq *cq = new_object(c->context, CQ, sizeof *cq, NULL, in->user_handle);
    cq->ring = driver->buf_addr;
    cq->record = driver->db_addr;
    cq->size = driver->cqe_size;
    cq->count = power_of_two(in->cqe + 1);
    cq->channel = c->channel < 0 ? -1 : reopen_events(c->channel);
    LIST_INSERT_HEAD(&c->context->cqs, cq, link);
    // Zero is a valid request for an event: see poll_arm_bell.
    poke(c->context, cq->record + sizeof(__be32), &(__be32){UINT32_MAX}, sizeof(__be32));
    struct ib_uverbs_create_cq_resp *r = c->out;
    r->cq_handle = ((struct mlx5_ib_create_cq_resp *)(r + 1))->cqn = cq->object.handle;
    r->cqe = cq->count - 1;
    return 0;
}

static int create_srq(struct call *c) {
    const struct ib_uverbs_create_srq *in = c->in;
    const struct mlx5_ib_create_srq *driver = (const void *)(in + 1);
    struct object *pd = find_object(c->context, PD, in->pd_handle);
    if (!pd || in->max_wr >= MAX_QUEUE)
        return EINVAL;
    struct srq *srq = new_object(c->context, SRQ, sizeof *srq, pd, in->user_handle);
    srq->rq = (struct rq){.ring = driver->buf_addr,
                          .record = driver->db_addr,
                          .count = power_of_two(in->max_wr + 1),
                          .stride = power_of_two(MAX(32, 16 + 16 * in->max_sge))};
    struct ib_uverbs_create_srq_resp *r = c->out;
    *r = (struct ib_uverbs_create_srq_resp){.srq_handle = srq->object.handle, .max_wr = srq->rq.count - 1, .max_sge = in->max_sge};
    ((struct mlx5_ib_create_srq_resp *)(r + 1))->srqn = srq->object.handle;
    return 0;
}

static int create_qp(struct call *c) {
    const struct ib_uverbs_create_qp *in = c->in;
    const struct mlx5_ib_create_qp *driver = (const void *)(in + 1);
    struct object *pd = find_object(c->context, PD, in->pd_handle);
    struct cq *send_cq = find_object(c->context, CQ, in->send_cq_handle), *recv_cq = find_object(c->context, CQ, in->recv_cq_handle);
    struct srq *srq = in->is_srq ? find_object(c->context, SRQ, in->srq_handle) : NULL;
    if (in->qp_type != IBV_QPT_RC || driver->flags & MLX5_QP_FLAG_SIGNATURE)
        return EOPNOTSUPP;
    if (!pd || !send_cq || !recv_cq || (in->is_srq && !srq))
        return EINVAL;

    struct qp *qp = new_object(c->context, QP, sizeof *qp, pd, in->user_handle);
    (qp->send_cq = send_cq)->object.users++;
    (qp->recv_cq = recv_cq)->object.users++;
    if ((qp->srq = srq))
        srq->object.users++;
    qp->user_index = driver->uidx;
    qp->scatters = driver->flags & MLX5_QP_FLAG_SCATTER_CQE;
    qp->rq = (struct rq){.ring = driver->buf_addr,
                         .record = driver->db_addr + MLX5_RCV_DBR * sizeof(__be32),
                         .count = driver->rq_wqe_count,
                         .stride = 1 << driver->rq_wqe_shift};
    qp->ring = driver->buf_addr + qp->rq.count * qp->rq.stride;
    qp->record = driver->db_addr + MLX5_SND_DBR * sizeof(__be32);
    qp->count = driver->sq_wqe_count;

    // Outside a thread domain, all share the first register that allows BlueFlame.
    enum { SHARED_REGISTER = 1 };
    bool dedicated = driver->flags & MLX5_QP_FLAG_BFREG_INDEX;
    attach_bell(qp, dedicated ? STATIC_PAGES * REGISTERS_PER_PAGE + driver->bfreg_index : SHARED_REGISTER);
    struct ib_uverbs_create_qp_resp *r = c->out;
    *r = (struct ib_uverbs_create_qp_resp){qp->object.handle, qp->object.handle,  in->max_send_wr,     in->max_recv_wr,
                                           in->max_send_sge,  in->max_recv_sge, in->max_inline_data, 0};
    ((struct mlx5_ib_create_qp_resp *)(r + 1))->bfreg_index = SHARED_REGISTER;
    return 0;
}

// Reports whether the attributes are those that the InfiniBand specification requires for the step.
static bool is_valid_step(enum ibv_qp_state from, enum ibv_qp_state to, uint32_t mask) {
    static const struct {
        enum ibv_qp_state from, to;
        uint32_t required, optional;
    } steps[] = {
        {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, 0},
        {IBV_QPS_INIT, IBV_QPS_RTR,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
         IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
        {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
         IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER},
    };
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
        if (steps[i].from == from && steps[i].to == to)
            return (mask & ~steps[i].optional) == (steps[i].required | IBV_QP_STATE);
    return mask == IBV_QP_STATE && (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET));
}

static int modify_qp(struct call *c) {
    const struct ib_uverbs_modify_qp *in = c->in;
    struct qp *qp = find_object(c->context, QP, in->qp_handle);
    if (!qp || !is_valid_step(qp->state, in->qp_state, in->attr_mask))
        return EINVAL;
    switch (in->qp_state) {
    case IBV_QPS_INIT:
        if (in->port_num != 1 || in->pkey_index)
            return EINVAL;
        break;
    case IBV_QPS_RTR:
        if (in->dest.port_num != 1 || in->path_mtu < IBV_MTU_256 || in->path_mtu > IBV_MTU_4096 || in->max_dest_rd_atomic > MAX_READS)
            return EINVAL;
        qp->peer = in->dest_qp_num;
        qp->peer_lid = in->dest.dlid;
        qp->recv_psn = in->rq_psn & 0xffffff;
        qp->mtu = in->path_mtu;
        break;
    case IBV_QPS_RTS:
        if (in->max_rd_atomic > MAX_READS || in->timeout > 31 || in->retry_cnt > 7 || in->rnr_retry > 7)
            return EINVAL;
        qp->send_psn = in->sq_psn & 0xffffff;
        qp->timeout = in->timeout;
        qp->retries = in->retry_cnt;
        qp->rnr_retries = in->rnr_retry;
        break;
    case IBV_QPS_ERR:
        break_qp(qp);
        break;
    case IBV_QPS_RESET:
        rest(qp);
        qp->posted = qp->executed = qp->reported = qp->rq.consumed = qp->waiting_since = 0;
        break;
    }
    if (in->attr_mask & IBV_QP_ACCESS_FLAGS)
        qp->access = in->qp_access_flags;
    qp->state = in->qp_state;
    return 0;
}

static int query_qp(struct call *c) {
    const struct qp *qp = find_object(c->context, QP, ((const struct ib_uverbs_query_qp *)c->in)->qp_handle);
    if (!qp)
        return EINVAL;
    *(struct ib_uverbs_query_qp_resp *)c->out = (struct ib_uverbs_query_qp_resp){
        .qp_state = qp->state, .cur_qp_state = qp->state, .dest_qp_num = qp->peer, .path_mtu = qp->mtu, .port_num = 1};
    return 0;
}

void destroy_object(struct object *o) {
    if (o->kind == CQ) {
        struct cq *cq = (struct cq *)o;
        LIST_REMOVE(cq, link);
        close(cq->channel);
    } else if (o->kind == QP) {
        struct qp *qp = (struct qp *)o;
        rest(qp);
        detach_bell(qp);
        qp->send_cq->object.users--;
        qp->recv_cq->object.users--;
        if (qp->srq)
            qp->srq->object.users--;
    }
    free_object(o);
}

// libibverbs waits until as many events have been acknowledged as the response
// says were read. Those still unread are dropped.
static int destroy(struct call *c, enum kind kind, uint32_t handle) {
    struct object *o = find_object(c->context, kind, handle);
    if (!o || o->users)
        return o ? EBUSY : EINVAL;
    uint32_t *reported = c->out;
    if (kind == CQ) {
        struct cq *cq = (struct cq *)o;
        *reported++ = cq->notices - forget_events(cq->channel, sizeof(struct ib_uverbs_comp_event_desc), o->user_handle);
    }
    if (o->events)
        *reported = o->events - forget_events(c->context->events, sizeof(struct ib_uverbs_async_event_desc), o->user_handle);
    destroy_object(o);
    return 0;
}

static int dispatch(struct call *c, uint32_t command) {
    switch (command) {
    case IB_USER_VERBS_CMD_GET_CONTEXT: return get_context(c);
    case IB_USER_VERBS_CMD_QUERY_DEVICE: return query_device(c);
    case IB_USER_VERBS_CMD_QUERY_PORT: return query_port(c);
    case IB_USER_VERBS_CMD_ALLOC_PD: return alloc_pd(c);
    case IB_USER_VERBS_CMD_REG_MR: return reg_mr(c);
    case IB_USER_VERBS_CMD_CREATE_CQ: return create_cq(c);
    case IB_USER_VERBS_CMD_CREATE_SRQ: return create_srq(c);
    case IB_USER_VERBS_CMD_CREATE_QP: return create_qp(c);
    case IB_USER_VERBS_CMD_MODIFY_QP: return modify_qp(c);
    case IB_USER_VERBS_CMD_QUERY_QP: return query_qp(c);
    case IB_USER_VERBS_CMD_DEALLOC_PD: return destroy(c, PD, ((const struct ib_uverbs_dealloc_pd *)c->in)->pd_handle);
    case IB_USER_VERBS_CMD_DEREG_MR: return destroy(c, MR, ((const struct ib_uverbs_dereg_mr *)c->in)->mr_handle);
    case IB_USER_VERBS_CMD_DESTROY_CQ: return destroy(c, CQ, ((const struct ib_uverbs_destroy_cq *)c->in)->cq_handle);
    case IB_USER_VERBS_CMD_DESTROY_SRQ: return destroy(c, SRQ, ((const struct ib_uverbs_destroy_srq *)c->in)->srq_handle);
    case IB_USER_VERBS_CMD_DESTROY_QP: return destroy(c, QP, ((const struct ib_uverbs_destroy_qp *)c->in)->qp_handle);
    }
    return EOPNOTSUPP;
}

int run_command(struct context *context, const void *message, int channel) {
    const struct ib_uverbs_cmd_hdr *header = message;
    uint64_t out[MAX_COMMAND / 8] = {0};
    size_t length = header->out_words * 4;
    int failure = length > sizeof out ? EINVAL : dispatch(&(struct call){context, header + 1, out, channel}, header->command);
    if (failure || !length)
        return failure;
    // A command that has a response starts with its address.
    return poke(context, *(const uint64_t *)(header + 1), out, length) ? 0 : EFAULT;
}
