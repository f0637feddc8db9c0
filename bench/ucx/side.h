// What the files of the UCX side share. Each has a counterpart in cmd/gocxside that does the
// same workload: change both or neither.
#pragma once
#include "../harness/harness.h"
#include <sched.h>
#include <ucp/api/ucp.h>

extern const struct workload tag_workloads[], concurrent_workloads[], active_workloads[], rma_workloads[], atomic_workloads[], batch_workloads[], channel_workloads[], datatype_workloads[];

// connect.c
extern ucp_context_h context;
extern ucp_worker_h worker;
extern ucp_ep_h ep;
void connect_to_peer(uint64_t features);
void connect_worker(ucp_worker_h *w, ucp_ep_h *to_peer);
void progress_until_done(void);
void exchange(const void *mine, size_t length, void *theirs, size_t capacity);

// memory.c
extern ucp_request_param_t local; // for an operation on the buffers
extern ucp_rkey_h rkey;
extern uint64_t peer_memory;
extern char *flags; // two lines that follow the mapped buffers
void map_memory(int slots, int by_library);
void exchange_keys(void);

// Returns the address of the peer's counterpart of mapped memory.
static inline uint64_t remote(const char *mine) { return peer_memory + (mine - buffers[0]); }

static const ucp_request_param_t plain;

// Returns whether there was a request to wait for.
static inline int await(void *request) {
    if (!request) return 0;
    CHECK(!UCS_PTR_IS_ERR(request));
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        if (!ucp_worker_progress(worker) && yielding) sched_yield();
    CHECK(status == UCS_OK);
    return 1;
}

static inline void wait_request(void *request) {
    if (await(request)) ucp_request_free(request);
}

static inline void flush(void) { wait_request(ucp_ep_flush_nbx(ep, &plain)); }
static inline void *post_send(const void *b, size_t n, ucp_tag_t tag) { return ucp_tag_send_nbx(ep, b, n, tag, &plain); }
static inline void *post_recv(void *b, size_t n, ucp_tag_t tag, ucp_tag_t mask) { return ucp_tag_recv_nbx(worker, b, n, tag, mask, &plain); }

// Stamps only the first line and the last.
static inline void mark(char *b, long seq) { *(word *)(b + (size - WORD) / LINE * LINE) = *(word *)b = seq; }
static inline void verify_marks(const char *b, long seq) { CHECK(*(const word *)b == seq && *(const word *)(b + (size - WORD) / LINE * LINE) == seq); }

// What fills the source of a put or get: negative, unlike a mark, and different for each slot and pass.
static inline long fill_value(int slot) { return -1 - slot - base * PIECES; }

// Checks a buffer that was filled, and then marked with seq.
static inline void verify_marked(char *b, long fill, long seq) {
    verify_marks(b, seq);
    mark(b, fill);
    verify(b, size, fill);
}

// active.c
void set_handler(ucp_am_recv_callback_t handler);

// pattern.c
// A channel is the API through which a two-sided workload sends and receives its messages.
extern struct channel {
    void *(*send)(int slot), *(*recv)(int slot);
    void (*wait_request)(void *request);
    void (*stamp)(int slot, long seq), (*verify)(int slot, long seq);
} channel;
void channel_lat(long n);
void channel_bw(long n);
#define CHANNEL_WORKLOADS(name, features, unit, use) \
    {name "_lat", channel_lat, 2, features, unit, .setup = use}, {name "_bw", channel_bw, 1, features, unit, .setup = use}
