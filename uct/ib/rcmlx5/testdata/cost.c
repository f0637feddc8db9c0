// The yardstick of BenchmarkPost: libmlx5, called from C. One call does a whole
// batch and times itself, so the way in from Go is not counted.
#include <infiniband/verbs.h>
#include <time.h>

static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000 + t.tv_nsec;
}

// Posts count sends of a header and 8 bytes, and signals one in every. Returns nanoseconds, or -1.
long cost_post(struct ibv_qp *qp, long count, long every) {
    uint64_t message[2] = {0};
    struct ibv_sge data = {(uintptr_t)message, sizeof message, 0};
    struct ibv_send_wr wr = {.sg_list = &data, .num_sge = 1, .opcode = IBV_WR_SEND_WITH_IMM}, *bad;
    long start = now();
    for (long i = 1; i <= count; i++) {
        wr.wr_id = i;
        wr.send_flags = IBV_SEND_INLINE | (i & (every - 1) ? 0 : IBV_SEND_SIGNALED);
        if (ibv_post_send(qp, &wr, &bad))
            return -1;
    }
    return now() - start;
}

// Polls count completions, which must be there, one at a time.
long cost_poll(struct ibv_qp *qp, long count) {
    struct ibv_wc wc;
    long start = now();
    for (long i = 0; i < count; i++)
        if (ibv_poll_cq(qp->send_cq, 1, &wc) != 1 || wc.status != IBV_WC_SUCCESS)
            return -1;
    return now() - start;
}
