// Concurrency: many senders to one worker, and many threads on one. Each sender or thread has a tag of its own.
#include "side.h"
#include <pthread.h>

enum { SENDERS = 8, THREADS = 64 };

// The senders are workers of rank 0. As processes on one CPU they would time the scheduler.
static ucp_worker_h senders[SENDERS];
static ucp_ep_h to_target[SENDERS];

static void connect_senders(long n) {
    for (int i = 0; rank == 0 && i < SENDERS; i++) connect_worker(&senders[i], &to_target[i]);
}

static void wait_polling_senders(void *request) {
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS)
        for (int i = 0; i < SENDERS; i++) ucp_worker_progress(senders[i]);
    wait_request(request);
}

// A stream whose messages come from each sender in turn.
static void fan_in(long n) {
    void *in_flight[MAX_WINDOW] = {0};
    for (long i = 0, slot = 0; i < n + window; i++, slot = next_slot(slot)) {
        char *b = buffers[slot];
        int sender = i % SENDERS;
        if (rank == 0) wait_polling_senders(in_flight[slot]);
        else if (i >= window) wait_request(in_flight[slot]), verify(b, touched, i - window);
        if (i >= n) continue;
        if (rank == 0) stamp(b, touched, i);
        in_flight[slot] = rank == 0 ? ucp_tag_send_nbx(to_target[sender], b, size, DATA + sender, &local) : post_recv(b, size, DATA + sender, -1);
    }
    // A send that UCX calls complete may still wait in its worker for room in the socket.
    void *done = rank == 0 ? post_recv(NULL, 0, DONE, -1) : post_send(NULL, 0, DONE);
    while (rank == 0 && UCS_PTR_IS_PTR(done) && ucp_request_check_status(done) == UCS_INPROGRESS)
        for (int i = 0; i <= SENDERS; i++) ucp_worker_progress(i < SENDERS ? senders[i] : worker);
    wait_request(done);
}

// Each thread runs a ping-pong. The threads outlive a pass, since starting one costs far more than starting a goroutine.
static pthread_barrier_t pass_barrier;
static long iterations;

static void receive(char *b, ucp_tag_t tag, long seq) {
    wait_request(post_recv(b, size, tag, -1));
    verify(b, touched, seq);
}

static void *run_thread(void *index) {
    long t = (long)index;
    char *out = buffers[2 * t], *in = buffers[2 * t + 1];
    for (;;) {
        pthread_barrier_wait(&pass_barrier);
        for (long i = t; i < iterations; i += THREADS) {
            if (rank == 1) receive(in, DATA + t, i);
            stamp(out, touched, i), wait_request(post_send(out, size, DATA + t));
            if (rank == 0) receive(in, DATA + t, i);
        }
        pthread_barrier_wait(&pass_barrier);
    }
    return NULL;
}

// Without yielding, a waiting thread would keep the others from their CPU for a time slice.
static void start_threads(long n) {
    CHECK(get_option("multi") && !local.memh && !pthread_barrier_init(&pass_barrier, NULL, THREADS + 1));
    yielding = 1;
    add_buffers(2 * THREADS - window, size);
    for (long t = 0; t < THREADS; t++) CHECK(!pthread_create(&(pthread_t){0}, NULL, run_thread, (void *)t));
}

static void concurrent_ping_pong(long n) {
    iterations = n;
    pthread_barrier_wait(&pass_barrier);
    pthread_barrier_wait(&pass_barrier);
}

const struct workload concurrent_workloads[] = {
    {"fanin", fan_in, 1, .setup = connect_senders},
    {"threads", concurrent_ping_pong, 2, .setup = start_threads},
    {0}};
