// Tagged messages through libfabric's shm provider: the same workload as ucx/tag.c.
#include "../harness/harness.h"
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

enum { BARRIER_OUT = 2 * MAX_WINDOW, BARRIER_IN, CREDIT_OUT, CREDIT_IN, OPERATIONS };

static struct fid_ep *ep;
static struct fid_cq *completions;
static fi_addr_t peer;
static size_t inject_size;
static int pending[OPERATIONS]; // an operation's context is its flag; those of the buffers come first

void print_version(void) { printf("%u.%u\n", FI_MAJOR(fi_version()), FI_MINOR(fi_version())); }

// The hints ask for no more than the workload needs, which lets the provider drop its locks.
static struct fi_info *find_provider(void) {
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup("shm");
    CHECK(!fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints, &info));
    return info;
}

void set_up(void) {
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    char mine[256] = {0}, theirs[sizeof mine];
    start_ranks();
    struct fi_info *info = find_provider();
    inject_size = info->tx_attr->inject_size;
    CHECK(!fi_fabric(info->fabric_attr, &fabric, NULL) && !fi_domain(fabric, info, &domain, NULL));
    CHECK(!fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_NONE}, &completions, NULL));
    CHECK(!fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &addresses, NULL));
    CHECK(!fi_endpoint(domain, info, &ep, NULL) && !fi_ep_bind(ep, &addresses->fid, 0));
    CHECK(!fi_ep_bind(ep, &completions->fid, FI_TRANSMIT | FI_RECV) && !fi_enable(ep));
    CHECK(!fi_getname(&ep->fid, mine, &(size_t){sizeof mine}));
    exchange_out_of_band(mine, sizeof mine, theirs, sizeof theirs);
    CHECK(fi_av_insert(addresses, theirs, 1, &peer, 0, NULL) == 1);
    add_buffers(window, size);
}

// This removes the endpoint's file from /dev/shm.
void tear_down(void) { CHECK(!fi_close(&ep->fid)); }

void progress(void) {
    struct fi_cq_entry done[MAX_WINDOW];
    ssize_t n = fi_cq_read(completions, done, MAX_WINDOW);
    CHECK(n > 0 || n == -FI_EAGAIN);
    while (n-- > 0) *(int *)done[n].op_context = 0;
}

static inline void await(int op) {
    while (pending[op]) progress();
}

// A short message is injected, which needs no completion.
static inline void post_send(int op, const void *b, size_t n, uint64_t tag) {
    ssize_t result;
    pending[op] = n > inject_size;
    while ((result = n > inject_size ? fi_tsend(ep, b, n, NULL, peer, tag, &pending[op]) : fi_tinject(ep, b, n, peer, tag)) == -FI_EAGAIN) progress();
    CHECK(!result);
}

static inline void post_recv(int op, void *b, size_t n, uint64_t tag) {
    pending[op] = 1;
    CHECK(!fi_trecv(ep, b, n, NULL, FI_ADDR_UNSPEC, tag, 0, &pending[op]));
}

void barrier(void) {
    post_recv(BARRIER_IN, NULL, 0, ACK);
    post_send(BARRIER_OUT, NULL, 0, ACK);
    await(BARRIER_IN);
}

static inline void send_slot(int slot, long seq) { stamp(buffers[slot], touched, seq), post_send(slot, buffers[slot], size, DATA); }
static inline void recv_slot(int slot) { post_recv(slot, buffers[slot], size, DATA); }
static inline void check_slot(int slot, long seq) { await(slot), verify(buffers[slot], touched, seq); }

static void lat(long n) {
    for (long i = 0; i < n; i++) {
        recv_slot(1);
        if (rank == 1) check_slot(1, i);
        send_slot(0, i), await(0);
        if (rank == 0) check_slot(1, i);
    }
}

// Receives go into the window of buffers that starts at first_in.
static inline void stream(long n, int sending, int receiving, int first_in) {
    for (long i = 0, slot = 0; i < n + window; i++, slot = next_slot(slot)) {
        if (receiving && i >= window) check_slot(first_in + slot, i - window);
        if (receiving && i < n) recv_slot(first_in + slot);
        if (sending) await(slot);
        if (sending && i < n) send_slot(slot, i);
    }
}

// The provider has no flow control, and is slow once unexpected messages pile up. Here the
// receiver reports every so many messages, and the sender keeps within twice as many of it.
static void paced_stream(long n, long every) {
    CHECK(every > 0);
    for (long i = 0, slot = 0, left = every; rank == 0 && i < n + window; i++, slot = next_slot(slot)) {
        await(slot);
        if (i >= n) continue;
        if (left-- == 0) {
            left = every - 1;
            await(CREDIT_IN);
            if (i + every < n) post_recv(CREDIT_IN, NULL, 0, DONE);
        }
        send_slot(slot, i);
    }
    for (long i = 0, slot = 0, left = every; rank == 1 && i < n + window; i++, slot = next_slot(slot)) {
        if (i >= window) check_slot(slot, i - window);
        if (i < n) recv_slot(slot);
        if (i < window || --left > 0) continue;
        left = every;
        if (i - window + 1 + every < n) post_send(CREDIT_OUT, NULL, 0, DONE);
    }
}

static void bw(long n) {
    if (get_option("pace")) paced_stream(n, atol(get_option("pace")));
    else stream(n, rank == 0, rank == 1, 0);
}

static void bibw(long n) { stream(n, 1, 1, window); }
static void second_window(long n) { add_buffers(window, size); }

static const struct workload workloads[] = {{"lat", lat, 2}, {"bw", bw, 1}, {"bibw", bibw, 2, .setup = second_window}, {0}};
const struct workload *const workload_lists[] = {workloads, NULL};
