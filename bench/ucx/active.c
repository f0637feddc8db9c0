// Active messages. Eager data is checked in place; rendezvous data is received into a buffer.
#include "side.h"

static long received_count, checked; // messages, in all passes

void set_handler(ucp_am_recv_callback_t handler) {
    CHECK(!ucp_worker_set_am_recv_handler(worker, &(ucp_am_handler_param_t){
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS | UCP_AM_HANDLER_PARAM_FIELD_CB,
        .id = 0, .flags = UCP_AM_FLAG_WHOLE_MSG, .cb = handler}));
}

// In a ping-pong, the first buffer is the one that is sent.
static int ping_pong;
static char *receive_buffer(long seq) { return buffers[ping_pong ? 1 : seq % window]; }

static void consume_message(const char *data, size_t length, long seq) {
    CHECK(length == size);
    verify(data, touched, seq);
    checked++;
}

static void on_fetched(void *request, ucs_status_t status, size_t length, void *seq) {
    CHECK(status == UCS_OK);
    consume_message(receive_buffer((long)seq), length, (long)seq);
    ucp_request_free(request);
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_length, void *data, size_t length, const ucp_am_recv_param_t *param) {
    long seq = received_count++;
    if (!(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        consume_message(data, length, seq);
        return UCS_OK;
    }
    CHECK(!UCS_PTR_IS_ERR(ucp_am_recv_data_nbx(worker, data, receive_buffer(seq), size, &(ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv_am = on_fetched, .user_data = (void *)seq})));
    return UCS_INPROGRESS;
}

static void setup_bw(long n) { set_handler(on_message); }
static void setup_lat(long n) { ping_pong = 1, set_handler(on_message); }

static void await_messages(long total) {
    while (checked < total) ucp_worker_progress(worker);
}

static void *post_message(int slot, long seq) {
    stamp(buffers[slot], touched, seq);
    return ucp_am_send_nbx(ep, 0, NULL, 0, buffers[slot], size, &local);
}

static void am_lat(long n) {
    for (long seq = base; seq < base + n; seq++) {
        if (rank == 1) await_messages(seq + 1);
        wait_request(post_message(0, seq));
        if (rank == 0) await_messages(seq + 1);
    }
}

static void am_bw(long n) {
    void *in_flight[MAX_WINDOW] = {0};
    for (long i = 0, slot = 0; rank == 0 && i < n + window; i++, slot = next_slot(slot)) {
        wait_request(in_flight[slot]);
        in_flight[slot] = i < n ? post_message(slot, base + i) : NULL;
    }
    if (rank == 1) await_messages(base + n);
}

const struct workload active_workloads[] = {
    {"am_lat", am_lat, 2, UCP_FEATURE_AM, WORD, .setup = setup_lat},
    {"am_bw", am_bw, 1, UCP_FEATURE_AM, WORD, .setup = setup_bw},
    {0}};
