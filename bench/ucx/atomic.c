// Atomics, from rank 0 on a word of SIZE bytes at rank 1. Each adds one, so the word counts the iterations of all passes.
#include "side.h"

static ucp_request_param_t posting, fetching;
static union value { uint32_t narrow; uint64_t wide; } one, result, expected;

static void set(union value *v, uint64_t to) {
    if (size == 4) v->narrow = to;
    else v->wide = to;
}

static void expect(const union value *v, uint64_t count) { CHECK(size == 4 ? v->narrow == (uint32_t)count : v->wide == count); }

static void setup(long n) {
    CHECK(size == 4 || size == 8);
    posting = fetching = (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = ucp_dt_make_contig(size)};
    fetching.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    fetching.reply_buffer = &result;
    set(&one, 1);
}

static void add_bw(long n) {
    void *in_flight[MAX_WINDOW] = {0};
    for (long i = 0, slot = 0; rank == 0 && i < n + window; i++, slot = next_slot(slot)) {
        wait_request(in_flight[slot]);
        in_flight[slot] = i < n ? ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, peer_memory, rkey, &posting) : NULL;
    }
    if (rank == 0) flush();
    progress_until_done();
}

static void fadd_lat(long n) {
    for (long seq = base; rank == 0 && seq < base + n; seq++) {
        wait_request(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, peer_memory, rkey, &fetching));
        expect(&result, seq);
    }
    progress_until_done();
}

static void cswap_lat(long n) {
    for (long seq = base; rank == 0 && seq < base + n; seq++) {
        set(&expected, seq);
        set(&result, seq + 1); // the new value goes in where the old one comes out
        wait_request(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_CSWAP, &expected, 1, peer_memory, rkey, &fetching));
        expect(&result, seq);
    }
    progress_until_done();
}

static void after(long n) {
    if (rank == 1) expect((union value *)buffers[0], base + n);
}

enum { ATOMICS = UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 };

const struct workload atomic_workloads[] = {
    {"add_bw", add_bw, 1, ATOMICS, 4, .setup = setup, .after = after},
    {"fadd_lat", fadd_lat, 1, ATOMICS, 4, .setup = setup, .after = after},
    {"cswap_lat", cswap_lat, 1, ATOMICS, 4, .setup = setup, .after = after},
    {0}};
