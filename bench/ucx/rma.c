// Put and get, from rank 0 on rank 1's memory. Each transfer carries marks, and whole buffers are checked after the pass.
#include "side.h"

static void *post_put(char *from, size_t length, char *to) { return ucp_put_nbx(ep, from, length, remote(to), rkey, &local); }

static void *put_marked(int slot, long seq) {
    mark(buffers[slot], seq);
    return post_put(buffers[slot], size, buffers[slot]);
}

static void *get_marked(int slot) {
    mark(buffers[slot], 0);
    return ucp_get_nbx(ep, buffers[slot], size, remote(buffers[slot]), rkey, &local);
}

static void put_lat(long n) {
    for (long i = 0; rank == 0 && i < n; i++) {
        void *r = put_marked(0, base + i);
        flush();
        wait_request(r);
    }
    progress_until_done();
}

static void put_bw(long n) {
    void *in_flight[MAX_WINDOW] = {0};
    for (long i = 0, slot = 0; rank == 0 && i < n + window; i++, slot = next_slot(slot)) {
        wait_request(in_flight[slot]);
        if (i == n - window) CHECK(!ucp_worker_fence(worker)); // so that the last puts are the ones that stay
        in_flight[slot] = i < n ? put_marked(slot, base + i) : NULL;
    }
    if (rank == 0) flush();
    progress_until_done();
}

static void get_lat(long n) {
    for (long i = 0; rank == 0 && i < n; i++) {
        wait_request(get_marked(0));
        verify_marks(buffers[0], fill_value(0));
    }
    progress_until_done();
}

static void get_bw(long n) {
    void *in_flight[MAX_WINDOW] = {0};
    for (long i = 0, slot = 0; rank == 0 && i < n + window; i++, slot = next_slot(slot)) {
        wait_request(in_flight[slot]);
        if (i >= window) verify_marks(buffers[slot], fill_value(slot));
        in_flight[slot] = i < n ? get_marked(slot) : NULL;
    }
    if (rank == 0) flush();
    progress_until_done();
}

static void fill_on(int source) {
    for (int slot = 0; rank == source && slot < window; slot++) stamp(buffers[slot], size, fill_value(slot));
}
static void before_put(void) { fill_on(0); }
static void before_get(void) { fill_on(1); }

// Checks the last put to each of the first slots.
static void check_puts(long n, int slots) {
    for (long i = n > slots ? n - slots : 0; rank == 1 && i < n; i++) verify_marked(buffers[i % slots], fill_value(i % slots), base + i);
}
static void after_put_lat(long n) { check_puts(n, 1); }
static void after_put_bw(long n) { check_puts(n, window); }

static void after_get_bw(long n) {
    for (int slot = 0; rank == 0 && slot < window && slot < n; slot++) verify(buffers[slot], size, fill_value(slot));
}
static void after_get_lat(long n) { after_get_bw(1); }

// Polls for the peer's flag, and then expects its data.
static void await_flag(long seq) {
    while (__atomic_load_n((long *)flags, __ATOMIC_ACQUIRE) != seq) ucp_worker_progress(worker);
    verify(buffers[1], size, seq);
}

// A ping-pong of put, fence and a put of a flag, as OpenSHMEM programs signal.
static void fence_lat(long n) {
    char *out = buffers[0], *flag_out = flags + LINE;
    for (long seq = base + 1; seq <= base + n; seq++) {
        if (rank == 1) await_flag(seq);
        stamp(out, size, seq);
        stamp(flag_out, WORD, seq);
        void *data = post_put(out, size, buffers[1]);
        CHECK(!ucp_worker_fence(worker));
        wait_request(post_put(flag_out, WORD, flags));
        wait_request(data);
        if (rank == 0) await_flag(seq);
    }
}

const struct workload rma_workloads[] = {
    {"put_lat", put_lat, 1, UCP_FEATURE_RMA, WORD, .before = before_put, .after = after_put_lat},
    {"put_bw", put_bw, 1, UCP_FEATURE_RMA, WORD, .before = before_put, .after = after_put_bw},
    {"get_lat", get_lat, 1, UCP_FEATURE_RMA, WORD, .before = before_get, .after = after_get_lat},
    {"get_bw", get_bw, 1, UCP_FEATURE_RMA, WORD, .before = before_get, .after = after_get_bw},
    {"fence_lat", fence_lat, 2, UCP_FEATURE_RMA, WORD},
    {0}};
