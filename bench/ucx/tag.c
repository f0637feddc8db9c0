// Plain tagged messages: the grid, and matching against a deep queue.
#include "side.h"

// Like gocx's, these requests are the caller's. That saves UCX its pool, and in thread mode "multi" a lock.
static ucp_request_param_t own[2 * MAX_WINDOW];

static void make_requests(long n) {
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    CHECK(!ucp_context_query(context, &attr));
    size_t stride = round_up_to_lines(attr.request_size);
    char *memory = aligned_alloc(LINE, 2 * MAX_WINDOW * stride);
    CHECK(memory);
    for (int i = 0; i < 2 * MAX_WINDOW; i++) {
        own[i] = local;
        own[i].op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST;
        own[i].request = memory + i * stride + attr.request_size; // UCX's part lies before the pointer
    }
}

static inline void *send_slot(int slot, long seq) {
    stamp(buffers[slot], touched, seq);
    return ucp_tag_send_nbx(ep, buffers[slot], size, DATA, &own[slot]);
}

static inline void *recv_slot(int slot) { return ucp_tag_recv_nbx(worker, buffers[slot], size, DATA, -1, &own[slot]); }

static inline void check_slot(void *request, int slot, long seq) {
    await(request);
    verify(buffers[slot], touched, seq);
}

// UCX has no blocking calls. As an MPI library does, these start one operation and wait for it.
static void blocking_lat(long n) {
    for (long i = 0; i < n; i++) {
        if (rank == 1) check_slot(recv_slot(1), 1, i);
        await(send_slot(0, i));
        if (rank == 0) check_slot(recv_slot(1), 1, i);
    }
}

static void blocking_bw(long n) {
    for (long i = 0, slot = 0; i < n; i++, slot = next_slot(slot)) {
        if (rank == 0) await(send_slot(slot, i));
        else check_slot(recv_slot(slot), slot, i);
    }
}

static void lat(long n) {
    if (get_option("blocking")) return blocking_lat(n);
    for (long i = 0; i < n; i++) {
        void *r = recv_slot(1);
        if (rank == 1) check_slot(r, 1, i);
        await(send_slot(0, i));
        if (rank == 0) check_slot(r, 1, i);
    }
}

static void bw(long n) {
    if (get_option("blocking")) return blocking_bw(n);
    void *in_flight[MAX_WINDOW] = {0};
    for (long i = 0, slot = 0; rank == 0 && i < n + window; i++, slot = next_slot(slot)) {
        await(in_flight[slot]);
        in_flight[slot] = i < n ? send_slot(slot, i) : NULL;
    }
    for (long i = 0, slot = 0; rank == 1 && i < n + window; i++, slot = next_slot(slot)) {
        if (i >= window) check_slot(in_flight[slot], slot, i - window);
        if (i < n) in_flight[slot] = recv_slot(slot);
    }
}

// Each rank streams to the other, and receives into a second window of buffers.
static void bibw(long n) {
    void *out[MAX_WINDOW] = {0}, *in[MAX_WINDOW] = {0};
    for (long i = 0, slot = 0; i < n + window; i++, slot = next_slot(slot)) {
        if (i >= window) check_slot(in[slot], window + slot, i - window);
        if (i < n) in[slot] = recv_slot(window + slot);
        await(out[slot]);
        out[slot] = i < n ? send_slot(slot, i) : NULL;
    }
}

static void set_up_bibw(long n) {
    CHECK(!local.memh);
    add_buffers(window, size);
    make_requests(n);
}

// n receives are posted, then matched last to first.
static void deep(long n, ucp_tag_t mask) {
    void **in_flight = calloc(n, sizeof *in_flight);
    for (long i = 0; rank == 1 && i < n; i++) in_flight[i] = post_recv(buffers[0], size, i, mask);
    barrier();
    for (long i = n - 1; i >= 0; i--) wait_request(rank == 0 ? post_send(buffers[0], size, i) : in_flight[i]);
    free(in_flight);
}
static void deep_exact(long n) { deep(n, -1); }
static void deep_wild(long n) { deep(n, 0xffffffff); }

const struct workload tag_workloads[] = {
    {"lat", lat, 2, .setup = make_requests},
    {"bw", bw, 1, .setup = make_requests},
    {"bibw", bibw, 2, .setup = set_up_bibw},
    {"deep", deep_exact, 1},
    {"deepwild", deep_wild, 1},
    {0}};
