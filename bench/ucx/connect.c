// Connects the two ranks, and synchronises them.
#include "side.h"

ucp_context_h context;
ucp_worker_h worker;
ucp_ep_h ep;
static char peer_address[8192];

static void create_worker(ucp_worker_h *w) {
    CHECK(!ucp_worker_create(context, &(ucp_worker_params_t){.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
          .thread_mode = get_option("multi") ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE}, w));
}

static void create_endpoint(ucp_worker_h w, ucp_ep_h *to_peer) {
    CHECK(!ucp_ep_create(w, &(ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (void *)peer_address}, to_peer));
}

// Makes a further worker, with an endpoint to the peer's first.
void connect_worker(ucp_worker_h *w, ucp_ep_h *to_peer) { create_worker(w), create_endpoint(*w, to_peer); }

void connect_to_peer(uint64_t features) {
    ucp_address_t *mine;
    size_t length;
    CHECK(!ucp_init(&(ucp_params_t){.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | features}, NULL, &context));
    create_worker(&worker);
    CHECK(!ucp_worker_get_address(worker, &mine, &length));
    exchange_out_of_band(mine, length, peer_address, sizeof peer_address);
    create_endpoint(worker, &ep);
}

void progress(void) { ucp_worker_progress(worker); }

// The kernel frees everything when the process ends.
void tear_down(void) {}

static void send_recv(ucp_tag_t tag, const void *mine, size_t length, void *theirs, size_t capacity) {
    void *r = post_recv(theirs, capacity, tag, -1);
    wait_request(post_send(mine, length, tag));
    wait_request(r);
}

void barrier(void) { send_recv(ACK, NULL, 0, NULL, 0); }
void exchange(const void *mine, size_t length, void *theirs, size_t capacity) { send_recv(SETUP, mine, length, theirs, capacity); }

// Has the target of one-sided operations poll its worker until the initiator has called this too.
void progress_until_done(void) { wait_request(rank == 0 ? post_send(NULL, 0, DONE) : post_recv(NULL, 0, DONE, -1)); }
