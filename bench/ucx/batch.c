// Batches, as KV-cache movers post them: every piece, a flush, and then an active message.
// Rank 1 answers each notification, so that it can check one batch before the next begins.
#include "side.h"

enum { LAST = PIECES - 1, SCATTER = 37 }; // SCATTER is coprime with PIECES

static long notified;

// Returns the buffer at rank 1 for rank 0's buffer i. Consecutive pieces are not adjacent, so that no pieces can be merged.
static char *remote_buffer(int i) { return buffers[i * SCATTER % PIECES]; }

static ucs_status_t on_notice(void *arg, const void *header, size_t header_length, void *data, size_t length, const ucp_am_recv_param_t *param) {
    notified++;
    return UCS_OK;
}

static void setup(long n) { set_handler(on_notice); }

static void post_batch(int put) {
    static void *in_flight[PIECES];
    for (int i = 0; i < PIECES; i++)
        in_flight[i] = put ? ucp_put_nbx(ep, buffers[i], size, remote(remote_buffer(i)), rkey, &local)
                      : ucp_get_nbx(ep, buffers[i], size, remote(remote_buffer(i)), rkey, &local);
    flush();
    wait_request(ucp_am_send_nbx(ep, 0, NULL, 0, NULL, 0, &plain));
    for (int i = 0; i < PIECES; i++) wait_request(in_flight[i]);
}

// The last piece carries the marks.
static void batches(long n, int put) {
    for (long seq = base; seq < base + n; seq++) {
        if (rank == 0) {
            mark(buffers[LAST], seq);
            post_batch(put);
            if (!put) verify_marks(buffers[LAST], fill_value(LAST));
            wait_request(post_recv(NULL, 0, DATA, -1));
        } else {
            while (notified <= seq) ucp_worker_progress(worker);
            if (put) verify_marks(remote_buffer(LAST), seq);
            wait_request(post_send(NULL, 0, DATA));
        }
    }
}
static void put_batch(long n) { batches(n, 1); }
static void get_batch(long n) { batches(n, 0); }

static void before_put(void) {
    for (int i = 0; rank == 0 && i < PIECES; i++) stamp(buffers[i], size, fill_value(i));
}

static void before_get(void) {
    for (int i = 0; rank == 1 && i < PIECES; i++) stamp(remote_buffer(i), size, fill_value(i));
}

static void after_put(long n) {
    for (int i = 0; rank == 1 && i < LAST; i++) verify(remote_buffer(i), size, fill_value(i));
    if (rank == 1) verify_marked(remote_buffer(LAST), fill_value(LAST), base + n - 1);
}

static void after_get(long n) {
    for (int i = 0; rank == 0 && i < PIECES; i++) verify(buffers[i], size, fill_value(i));
}

const struct workload batch_workloads[] = {
    {"put_batch", put_batch, 1, UCP_FEATURE_RMA | UCP_FEATURE_AM, WORD, PIECES, setup, before_put, after_put},
    {"get_batch", get_batch, 1, UCP_FEATURE_RMA | UCP_FEATURE_AM, WORD, PIECES, setup, before_get, after_get},
    {0}};
